package history

import (
	"bytes"
	"strings"

	"mcp-runtime/internal/rawjson"
)

// A Filter picks the lines that may hold a wanted record. That is far cheaper
// than decoding each line, and lets through a few others too.
type Filter func(line []byte) bool

// holding picks the lines that hold any of texts.
func holding(texts ...string) Filter {
	return func(line []byte) bool {
		for _, text := range texts {
			if bytes.Contains(line, []byte(text)) {
				return true
			}
		}
		return false
	}
}

// WithPatches picks the records that changed the workspace.
func WithPatches(line []byte) bool { return holding(`"patches":[`)(line) }

// WithRefusal picks the calls that asked or were denied.
func WithRefusal(line []byte) bool { return holding(`"decision":"ask"`, `"decision":"deny"`)(line) }

// WithFailure picks the calls that failed, or exited with another code than 0.
func WithFailure(line []byte) bool {
	return bytes.Count(line, []byte(`"exit_code":`)) > bytes.Count(line, []byte(`"exit_code":0`)) || holding(`"is_error":true`)(line)
}

// WithText picks the records that hold text, in any case.
func WithText(text string) Filter {
	quoted, _ := rawjson.Marshal(strings.ToLower(text)) // any string can be
	wanted := quoted[1 : len(quoted)-1]
	return func(line []byte) bool { return bytes.Contains(bytes.ToLower(line), wanted) }
}
