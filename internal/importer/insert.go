package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// insert adds an entry to a configuration's text, and changes no other byte.
// It returns what it added, in order. The caller checks the outcome by parsing it.
func insert(text []byte, name string, e entry) (_ []byte, added []string, err error) {
	root, key, servers, err := findServers(text)
	if err != nil {
		return nil, nil, err
	}
	add := func(offset int, addition string) {
		if bytes.Contains(text, []byte("\r\n")) {
			addition = strings.ReplaceAll(addition, "\n", "\r\n")
		}
		text, added = slices.Concat(text[:offset], []byte(addition), text[offset:]), append(added, addition)
	}
	if key == nil {
		switch {
		case root != nil && root.Style == yaml.FlowStyle:
			add(offsetOf(text, root)+1, "\n  \"mcpServers\": {}"+commaBefore(root))
		case len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")):
			add(len(text), "\nmcpServers:\n")
		default:
			add(len(text), "mcpServers:\n")
		}
		if _, key, servers, err = findServers(text); err != nil || key == nil {
			return nil, nil, errors.Join(err, errors.New("mcpServers cannot be added to it"))
		}
	}
	if servers.Style == yaml.FlowStyle {
		member, err := json.Marshal(map[string]entry{name: e})
		add(offsetOf(text, servers)+1, "\n    "+string(member[1:len(member)-1])+commaBefore(servers))
		return text, added, err
	}
	var block bytes.Buffer
	encoder := yaml.NewEncoder(&block)
	encoder.SetIndent(2)
	err = encoder.Encode(map[string]entry{name: e})
	indent := key.Column + 1
	if len(servers.Content) > 0 {
		indent = servers.Content[0].Column - 1
	}
	var indented string
	for line := range strings.Lines(block.String()) {
		indented += strings.Repeat(" ", indent) + line
	}
	at := offsetOf(text, &yaml.Node{Line: key.Line + 1, Column: 1})
	if text[at-1] != '\n' {
		indented = "\n" + indented
	}
	add(at, indented)
	return text, added, err
}

func findServers(text []byte) (root, key, servers *yaml.Node, err error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil || len(document.Content) == 0 {
		return nil, nil, nil, err
	}
	root = document.Content[0]
	for i := 0; i+1 < len(root.Content); i += 2 {
		if root.Content[i].Value == "mcpServers" {
			return root, root.Content[i], root.Content[i+1], nil
		}
	}
	return root, nil, nil, nil
}

func commaBefore(mapping *yaml.Node) string {
	if len(mapping.Content) > 0 {
		return ","
	}
	return ""
}

// offsetOf turns a node's line and column, which counts characters, into bytes.
func offsetOf(text []byte, node *yaml.Node) int {
	line, column := 1, 1
	for offset, c := range string(text) {
		switch {
		case offset == 0 && c == '\ufeff':
		case line == node.Line && column == node.Column:
			return offset
		case c == '\n':
			line, column = line+1, 1
		default:
			column++
		}
	}
	return len(text)
}
