package upstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/rawjson"
)

const maxDefinitionBytes = 1 << 20

// A definition is a tool as its upstream describes it. It is also the tool's pin.
type definition struct {
	Name string          `json:"name"`
	Hash string          `json:"sha256"`
	JSON json.RawMessage `json:"definition"`
}

func hashOf(tool []byte) string { return history.Hash(rawjson.Canonical(tool)) }

// checkTools keeps the tools that a client would accept. Many refuse a whole list for one that they do not.
func checkTools(items [][]byte) (sound []definition, problems []string) {
	seen := map[string]bool{}
	for _, item := range items {
		tool, _ := rawjson.Parse(item)
		name := tool.Text("name")
		checked, err := checkTool(tool)
		switch _, repeats := rawjson.RepeatedKey(item); {
		case name == "":
			err = errors.New("it has no name")
		case seen[name]:
			err = errors.New("it is listed twice")
		case len(item) > maxDefinitionBytes:
			err = errors.New("its definition is larger than 1 MiB")
		case repeats: // one of the two would escape the hash
			err = errors.New("its definition repeats a key")
		}
		if seen[name] = true; err != nil {
			problems = append(problems, fmt.Sprintf("the tool %.60q is left out, because %v", name, err))
			continue
		}
		text := checked.JSON()
		sound = append(sound, definition{name, hashOf(text), text})
	}
	return sound, problems
}

// checkTool adds nothing but a missing type.
func checkTool(tool rawjson.Object) (rawjson.Object, error) {
	if err := checkKinds(tool, map[string]byte{"description": '"', "title": '"', "inputSchema": '{', "outputSchema": '{', "annotations": '{', "_meta": '{', "icons": '['}); err != nil {
		return nil, err
	}
	schema := tool.Object("inputSchema")
	if err := checkKinds(schema, map[string]byte{"properties": '{', "required": '['}); err != nil {
		return nil, fmt.Errorf("in its inputSchema %w", err)
	}
	switch {
	case schema.Get("type") == nil:
		return tool.With("inputSchema", schema.WithText("type", "object").JSON()), nil
	case schema.Text("type") != "object":
		return nil, errors.New(`the type of its inputSchema is not "object"`)
	}
	var err error
	mirrored(schema, nil, func(header string, _ []byte) {
		if !httpguts.ValidHeaderFieldName(header) {
			err = errors.New("an x-mcp-header is no header's name")
		}
	})
	return tool, err
}

// checkKinds looks at the first byte of each value.
func checkKinds(object rawjson.Object, kinds map[string]byte) error {
	for _, member := range object {
		if kind, known := kinds[member.Key]; known && member.Value[0] != kind && member.Value[0] != 'n' {
			return fmt.Errorf("%s is of the wrong type", member.Key)
		}
	}
	return nil
}

// mirrored visits the arguments that a schema wants repeated in headers.
func mirrored(schema, arguments rawjson.Object, visit func(header string, value []byte)) {
	properties := schema.Object("properties")
	for _, member := range properties {
		property, _ := rawjson.Parse(member.Value)
		if header := property.Get("x-mcp-header"); header != nil {
			visit(rawjson.Text(header), arguments.Get(member.Key))
		}
		mirrored(property, arguments.Object(member.Key), visit)
	}
}

// Headers returns the Mcp-Param headers that go with a call over HTTP in the new era.
func (t *Tool) Headers(arguments rawjson.Object) (header http.Header) {
	if !t.mirrors {
		return nil
	}
	header = http.Header{}
	mirrored(t.schema, arguments, func(name string, value []byte) {
		if len(value) > 0 && value[0] == '"' {
			header.Set("Mcp-Param-"+name, HeaderValue(rawjson.Text(value)))
		} else if len(value) > 0 && value[0] != '{' && value[0] != '[' {
			header.Set("Mcp-Param-"+name, string(value))
		}
	})
	return header
}

// Check returns arguments ready to be judged and sent. It refuses those that
// the rules and the upstream could read differently, and leaves the rest to the upstream.
func (t *Tool) Check(arguments []byte) ([]byte, error) {
	if len(arguments) == 0 || string(arguments) == "null" {
		return []byte("{}"), nil
	}
	object, err := rawjson.Parse(arguments)
	if err != nil {
		return nil, fmt.Errorf("%s: the arguments: %w", t.Name, err)
	}
	if key, found := rawjson.RepeatedKey(arguments); found {
		return nil, fmt.Errorf("%s: the arguments have the key %.60q twice", t.Name, key)
	}
	// Servers written in Go or C# take "Owner" for "owner".
	known := t.schema.Object("properties")
	for _, member := range object {
		i := slices.IndexFunc(known, func(property rawjson.Member) bool { return strings.EqualFold(property.Key, member.Key) })
		if i >= 0 && known.Get(member.Key) == nil {
			return nil, fmt.Errorf("%s: there is no argument %.60q; it is spelt %.60q", t.Name, member.Key, known[i].Key)
		}
	}
	return rawjson.Flatten(slices.Clone(arguments)), nil
}
