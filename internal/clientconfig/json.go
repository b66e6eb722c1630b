package clientconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tailscale/hujson"

	"mcp-runtime/internal/text"
)

// maxBrackets bounds the depth to which the parser can be made to recurse.
const maxBrackets = 1 << 20

// jsonSyntax is JSON with comments and trailing commas.
type jsonSyntax struct{}

func (jsonSyntax) decode(source []byte) (map[string]any, error) {
	settings := map[string]any{}
	if len(bytes.TrimSpace(source)) == 0 {
		return settings, nil
	}
	if !json.Valid(source) {
		root, err := parseJSON(source)
		if err != nil {
			return nil, err
		}
		root.Standardize()
		source = root.Pack()
	}
	if err := decodeJSON(source, &settings); err != nil || settings == nil {
		return nil, errors.Join(errors.New("it must hold one JSON object"), err)
	}
	return settings, nil
}

func parseJSON(source []byte) (hujson.Value, error) {
	if bytes.Count(source, []byte("["))+bytes.Count(source, []byte("{")) > maxBrackets {
		return hujson.Value{}, fmt.Errorf("it has more than %d lists and objects", maxBrackets)
	}
	// A copy, which Standardize may write to, and in which a last comment has its line end.
	return hujson.Parse(append(slices.Clip(source), '\n'))
}

// descend follows key as far as it exists, and returns the rest.
func descend(source []byte, key Key) (*hujson.Value, Key, error) {
	root, err := parseJSON(source)
	value := &root
	for ; err == nil && len(key) > 0; key = key[1:] {
		object, ok := value.Value.(*hujson.Object)
		if !ok {
			return nil, nil, fmt.Errorf("what should hold %q is not an object", key[0])
		}
		i := memberIndex(object, key[0])
		if i < 0 {
			break
		}
		value = &object.Members[i].Value
	}
	return value, key, err
}

// memberIndex finds the last member of that name, which is the one that counts.
func memberIndex(object *hujson.Object, name string) int {
	for i, member := range slices.Backward(object.Members) {
		if member.Name.Value.(hujson.Literal).String() == name {
			return i
		}
	}
	return -1
}

func (jsonSyntax) set(source []byte, key Key, value json.RawMessage) ([]byte, error) {
	if len(bytes.TrimSpace(source)) == 0 {
		source = []byte("{}\n")
	}
	found, missing, err := descend(source, key)
	if err != nil {
		return nil, err
	}
	if len(missing) == 0 {
		return replace(source, found.StartOffset, found.EndOffset, layOut(source, value, indentAt(source, found.StartOffset))), nil
	}
	for _, name := range slices.Backward(missing[1:]) {
		value = fmt.Appendf(nil, "{%s:%s}", []byte(hujson.String(name)), value)
	}
	return addItem(source, found, string(hujson.String(missing[0]))+": ", value), nil
}

func (jsonSyntax) delete(source []byte, key Key) ([]byte, error) {
	parent, _, err := descend(source, key.parent())
	if err != nil {
		return nil, err
	}
	return dropItem(source, parent, memberIndex(parent.Value.(*hujson.Object), key[len(key)-1])), nil
}

func (jsonSyntax) append(source []byte, key Key, value json.RawMessage) ([]byte, error) {
	list, _, err := descend(source, key)
	if err != nil {
		return nil, err
	}
	return addItem(source, list, "", value), nil
}

func (jsonSyntax) remove(source []byte, key Key, index int) ([]byte, error) {
	list, _, err := descend(source, key)
	if err != nil {
		return nil, err
	}
	return dropItem(source, list, index), nil
}

// An item is where a member or an element lies. comma is -1 if none follows.
type item struct{ start, end, comma int }

func itemsOf(source []byte, container *hujson.Value) (items []item) {
	add := func(start int, value hujson.Value) {
		comma := value.EndOffset + len(value.AfterExtra)
		if source[comma] != ',' {
			comma = -1
		}
		items = append(items, item{start, value.EndOffset, comma})
	}
	switch container := container.Value.(type) {
	case *hujson.Object:
		for _, member := range container.Members {
			add(member.Name.StartOffset, member.Value)
		}
	case *hujson.Array:
		for _, element := range container.Elements {
			add(element.StartOffset, element)
		}
	}
	return items
}

// addItem adds a last item, after any comment on the present one, in the manner of its neighbours.
func addItem(source []byte, container *hujson.Value, label string, value json.RawMessage) []byte {
	closing, newline := container.EndOffset-1, text.EndingAt(source, container.EndOffset-1)
	at := len(bytes.TrimRight(source[:closing], " \t\r\n"))
	items, outer := itemsOf(source, container), indentAt(source, container.StartOffset)
	indent, oneLine := outer+indentUnit(source), !bytes.Contains(source[container.StartOffset:closing], []byte("\n"))
	if len(items) == 0 {
		added := newline + indent + label + layOut(source, value, indent)
		if oneLine {
			added += newline + outer
		}
		return replace(source, at, at, added)
	}
	last, added := items[len(items)-1], " "+label+string(value)
	if !oneLine {
		if bytes.Contains(source[container.StartOffset:last.start], []byte("\n")) {
			indent = indentAt(source, last.start)
		}
		added = newline + indent + label + layOut(source, value, indent)
	}
	if last.comma >= 0 {
		return replace(source, at, at, added+",")
	}
	return replace(replace(source, at, at, added), last.end, last.end, ",")
}

// dropItem removes an item and one comma, and leaves the comments around them.
func dropItem(source []byte, container *hujson.Value, index int) []byte {
	items := itemsOf(source, container)
	dropped := items[index]
	if dropped.comma >= 0 {
		source = replace(source, dropped.comma, dropped.comma+1, "")
	}
	start := len(bytes.TrimRight(source[:dropped.start], " \t"))
	if rest := bytes.TrimLeft(source[dropped.end:], " \t\r"); source[start-1] == '\n' && rest[0] == '\n' {
		dropped.end = len(source) - len(rest) + 1 // it had its lines to itself
	}
	source = replace(source, start, dropped.end, "")
	if dropped.comma < 0 && index > 0 {
		source = replace(source, items[index-1].comma, items[index-1].comma+1, "")
	}
	return source
}

// layOut indents value for a line that starts with indent.
func layOut(source []byte, value json.RawMessage, indent string) string {
	var out bytes.Buffer
	_ = json.Indent(&out, value, indent, indentUnit(source)) // value was marshalled by us
	return string(bytes.ReplaceAll(out.Bytes(), []byte("\n"), []byte(text.EndingAt(source, 0))))
}

func indentUnit(source []byte) string {
	for line := range bytes.Lines(source) {
		if bytes.HasPrefix(bytes.TrimLeft(line, " \t"), []byte(`"`)) {
			return cmp.Or(indentAt(line, 0), "  ")
		}
	}
	return "  "
}

// indentAt returns the blanks that start the line in which offset lies.
func indentAt(source []byte, offset int) string {
	line := source[lineStart(source, offset):]
	return string(line[:len(line)-len(bytes.TrimLeft(line, " \t"))])
}

func lineStart(source []byte, offset int) int {
	return bytes.LastIndexByte(source[:offset], '\n') + 1
}

func replace(source []byte, start, end int, with string) []byte {
	return slices.Concat(source[:start], []byte(with), source[end:])
}
