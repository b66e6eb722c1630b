package clientconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"mcp-runtime/internal/text"
)

type tomlSyntax struct{}

func (tomlSyntax) decode(source []byte) (settings map[string]any, err error) {
	native := map[string]any{}
	if err := toml.Unmarshal(source, &native); err != nil {
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := located.Position()
			return nil, fmt.Errorf("line %d, column %d: %w", line, column, err)
		}
		return nil, err
	}
	_, decoded, err := encode(native)
	settings, _ = decoded.(map[string]any)
	return settings, err
}

// A statement is a table's header or an assignment.
type statement struct {
	key        Key // from the root
	table      Key // the one it opens or is in
	header     bool
	start, end int // of an assignment, without its comment
}

func statementsOf(source []byte) (statements []statement, err error) {
	var parser unstable.Parser
	var table Key
	for parser.Reset(source); parser.NextExpression(); {
		node := parser.Expression()
		s := statement{header: node.Kind != unstable.KeyValue}
		var key Key
		for parts := node.Key(); parts.Next(); {
			key, s.start = append(key, string(parts.Node().Data)), int(parts.Node().Raw.Offset)
		}
		if s.header {
			table, s.key, s.end = key, key, s.start
		} else {
			s.key, s.start, s.end = slices.Concat(table, key), int(node.Raw.Offset), int(node.Raw.Offset+node.Raw.Length)
		}
		s.table = table
		statements = append(statements, s)
	}
	return statements, parser.Error()
}

// reassign writes again the assignment that holds key, if there is one, with the change made.
func (t tomlSyntax) reassign(source []byte, statements []statement, key Key, value any) ([]byte, bool) {
	i := slices.IndexFunc(statements, func(s statement) bool { return !s.header && key.within(s.key) })
	if i < 0 {
		return nil, false
	}
	s := statements[i]
	settings, _ := t.decode(source) // its statements have just been parsed
	changed, kept := lookup(with(settings, key, value), s.key)
	if !kept {
		return nil, false
	}
	return replace(source, s.start, s.end, tomlAssignment(s.key[len(s.table):], changed)), true
}

func (t tomlSyntax) set(source []byte, key Key, raw json.RawMessage) ([]byte, error) {
	var value any
	statements, err := statementsOf(source)
	if err := errors.Join(err, decodeJSON(raw, &value)); err != nil {
		return nil, err
	}
	if changed, ok := t.reassign(source, statements, key, value); ok {
		return changed, nil
	}
	if slices.ContainsFunc(statements, func(s statement) bool { return s.key.within(key) }) {
		return t.set(dropStatements(source, statements, key), key, raw)
	}
	if table, ok := value.(map[string]any); ok {
		return appendTable(source, key, table), nil
	}
	for _, s := range slices.Backward(statements) {
		if s.key.within(key.parent()) && key.parent().within(s.table) {
			return insertLines(source, lineEnd(source, s.end), tomlAssignment(key[len(s.table):], value)), nil
		}
	}
	if len(key) == 1 {
		return insertLines(source, 0, tomlAssignment(key, value)), nil
	}
	return appendTable(source, key.parent(), map[string]any{key[len(key)-1]: value}), nil
}

func (t tomlSyntax) delete(source []byte, key Key) ([]byte, error) {
	statements, err := statementsOf(source)
	if changed, ok := t.reassign(source, statements, key, absent{}); ok {
		return changed, err
	}
	return dropStatements(source, statements, key), err
}

func (t tomlSyntax) append(source []byte, key Key, value json.RawMessage) ([]byte, error) {
	return t.changeList(source, key, func(list []any) []any { return append(list, value) })
}

func (t tomlSyntax) remove(source []byte, key Key, index int) ([]byte, error) {
	return t.changeList(source, key, func(list []any) []any { return slices.Delete(list, index, index+1) })
}

func (t tomlSyntax) changeList(source []byte, key Key, change func([]any) []any) ([]byte, error) {
	settings, err := t.decode(source)
	if err != nil {
		return nil, err
	}
	list, _ := lookup(settings, key)
	raw, _, err := encode(change(list.([]any)))
	if err != nil {
		return nil, err
	}
	return t.set(source, key, raw)
}

// dropStatements removes the lines of all that lies within key. Comments on lines of their own stay.
func dropStatements(source []byte, statements []statement, key Key) []byte {
	for _, s := range slices.Backward(statements) {
		if !s.key.within(key) {
			continue
		}
		start, end := lineStart(source, s.start), lineEnd(source, s.end)
		if s.header && start > 0 && len(bytes.TrimSpace(source[end:lineEnd(source, end)])) == 0 {
			if above := lineStart(source, start-1); len(bytes.TrimSpace(source[above:start])) == 0 {
				start = above // or two blank lines would meet
			}
		}
		source = replace(source, start, end, "")
	}
	return source
}

func appendTable(source []byte, key Key, table map[string]any) []byte {
	var lines []string
	if len(source) > 0 {
		lines = append(lines, "")
	}
	lines = append(lines, "["+tomlKey(key)+"]")
	return insertLines(source, len(source), append(lines, tomlAssignments(table)...)...)
}

func insertLines(source []byte, at int, lines ...string) []byte {
	newline := text.EndingAt(source, 0)
	added := strings.Join(lines, newline) + newline
	if at > 0 && source[at-1] != '\n' {
		added = newline + added
	}
	return replace(source, at, at, added)
}

// lineEnd returns where the line after offset's starts.
func lineEnd(source []byte, offset int) int {
	if i := bytes.IndexByte(source[offset:], '\n'); i >= 0 {
		return offset + i + 1
	}
	return len(source)
}

func tomlAssignments(table map[string]any) (assignments []string) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		assignments = append(assignments, tomlAssignment(Key{name}, table[name]))
	}
	return assignments
}

func tomlAssignment(key Key, value any) string { return tomlKey(key) + " = " + tomlValue(value) }

func tomlKey(key Key) string {
	const bare = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
	parts := slices.Clone(key)
	for i, part := range parts {
		if part == "" || strings.Trim(part, bare) != "" {
			parts[i] = tomlValue(part)
		}
	}
	return strings.Join(parts, ".")
}

func tomlValue(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return "{ " + strings.Join(tomlAssignments(value), ", ") + " }"
	case []any:
		elements := make([]string, len(value))
		for i, element := range value {
			elements[i] = tomlValue(element)
		}
		return "[" + strings.Join(elements, ", ") + "]"
	}
	raw, _, _ := encode(value) // JSON's strings, numbers and booleans are TOML's too, but for a bare DEL
	return strings.ReplaceAll(string(raw), "\x7f", `\u007f`)
}
