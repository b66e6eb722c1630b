package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"mcp-runtime/policy"
)

// Redacted stands where a plugin has taken text out.
const Redacted = "[redacted]"

// CheckNarrowing says how changed goes beyond original, or returns nil if it does not.
func CheckNarrowing(original, changed policy.Call) error {
	if more := policy.Widening(original, changed); more != "" {
		return fmt.Errorf("the call would also touch %s", more)
	}
	before, after := decode(original.Args), decode(changed.Args)
	switch {
	case len(original.Paths) > 0 && original.Script == "" && original.Argv == nil && original.Programs == nil:
		return nil // a file tool does nothing but to its paths
	case original.Script != changed.Script:
		if err := checkStatements(original.Script, changed.Script); err != nil {
			return err
		}
		after["command"] = before["command"]
	}
	if original.Script != "" || original.Argv != nil {
		if isShorter(after["timeout_ms"], before["timeout_ms"]) {
			after["timeout_ms"] = before["timeout_ms"]
		}
		// Redacted input or a shorter list of arguments is another command.
		return compare(before, after, reflect.DeepEqual)
	}
	return compare(before, after, isPartOf)
}

func decode(arguments []byte) map[string]any {
	object := map[string]any{}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	_ = decoder.Decode(&object) // the tool has accepted them
	return object
}

func isShorter(changed, original any) bool {
	now, _ := changed.(json.Number)
	was, limited := original.(json.Number)
	a, err := now.Int64()
	b, _ := was.Int64()
	return err == nil && (!limited || a <= b)
}

func compare(before, after map[string]any, allowed func(changed, original any) bool) error {
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		if !allowed(after[key], before[key]) {
			return fmt.Errorf("the change to the argument %.60q is more than a narrowing", key)
		}
	}
	return nil
}

// isPartOf compares arguments whose meaning is unknown, where even a missing key or
// a lower number may name something else. A list may lose items, and prose may be redacted.
func isPartOf(changed, original any) bool {
	switch was := original.(type) {
	case map[string]any:
		now, ok := changed.(map[string]any)
		return ok && compare(was, now, isPartOf) == nil
	case []any:
		now, ok := changed.([]any)
		rest := now
		for _, item := range was {
			if len(rest) > 0 && isPartOf(rest[0], item) {
				rest = rest[1:]
			}
		}
		return ok && len(rest) == 0 && (len(now) > 0 || len(was) == 0) // an empty list often means all
	case string:
		now, ok := changed.(string)
		return ok && (now == was || strings.ContainsFunc(was, unicode.IsSpace) && isRedactionOf(now, was))
	}
	return reflect.DeepEqual(changed, original)
}

func isRedactionOf(changed, original string) bool {
	parts := strings.Split(changed, Redacted)
	rest, ok := strings.CutPrefix(original, parts[0])
	if len(parts) == 1 || !ok {
		return false
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, parts[len(parts)-1])
}

// checkStatements lets a script lose its end. A statement from before that may be
// the condition, folder or variable without which a later one does something else.
func checkStatements(original, changed string) error {
	before, beforeErr := syntax.NewParser().Parse(strings.NewReader(original), "")
	after, afterErr := syntax.NewParser().Parse(strings.NewReader(changed), "")
	if beforeErr != nil || afterErr != nil {
		return errors.New("a script that does not parse cannot be narrowed")
	}
	for i, statement := range after.Stmts {
		if i >= len(before.Stmts) || !isStartOf(printed(statement), before.Stmts[i], i == len(after.Stmts)-1) {
			return fmt.Errorf("a script may only be cut short, and %.80q is new or has moved", printed(statement))
		}
	}
	return nil
}

// isStartOf reports whether text is statement, or if mayCut the start of that list of && and ||.
func isStartOf(text string, statement *syntax.Stmt, mayCut bool) bool {
	list, ok := statement.Cmd.(*syntax.BinaryCmd)
	mayCut = mayCut && ok && (list.Op == syntax.AndStmt || list.Op == syntax.OrStmt) && !statement.Background && !statement.Negated
	return printed(statement) == text || mayCut && isStartOf(text, list.X, true)
}

func printed(statement *syntax.Stmt) string {
	var text strings.Builder
	_ = syntax.NewPrinter().Print(&text, &syntax.File{Stmts: []*syntax.Stmt{statement}}) // fails only if text does
	return strings.TrimSpace(text.String())
}
