package clienthook

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"mcp-runtime/internal/config"
)

// quoteWords writes a command line that sh, bash, zsh and fish all read as
// exactly these words. It uses only quotes that Codex can match against its rules.
func quoteWords(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./=:"
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || word[0] == '=' || strings.Trim(word, plain) != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// unquoteWords is the inverse of quoteWords. It fails on any line that quoteWords does not write.
func unquoteWords(line string) ([]string, bool) {
	var words []string
	var word strings.Builder
	var closing byte
	for _, c := range []byte(line) {
		switch {
		case closing != 0 && c == closing:
			closing = 0
		case closing == 0 && (c == '\'' || c == '"'):
			closing = c
		case closing == 0 && c == ' ':
			words = append(words, word.String())
			word.Reset()
		default:
			word.WriteByte(c)
		}
	}
	words = append(words, word.String())
	return words, quoteWords(words) == line
}

// executor returns the words with which each of a session's commands starts.
func (h *Hook) executor(b binding) []string {
	return slices.Concat([]string{h.Binary, "exec", "--client=" + string(h.Client), "--workspace=" + b.Workspace, "--session=" + b.Session}, h.Flags)
}

// callFlags are those that differ from one command to the next.
var callFlags = []string{"--cwd", "--timeout", "--background", "--read-only", "--pass"}

// isExecutor reports whether line runs one command in b's sandbox, and nothing else.
func (h *Hook) isExecutor(line string, b binding) bool {
	words, ok := unquoteWords(line)
	start := h.executor(b)
	if !ok || len(words) < len(start)+2 || !slices.Equal(words[:len(start)], start) || words[len(words)-2] != "--" {
		return false
	}
	return !slices.ContainsFunc(words[len(start):len(words)-2], func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return !slices.Contains(callFlags, name)
	})
}

// timeoutMS returns a client's time-out, or zero unless it is a positive number within the limit.
func timeoutMS(value json.RawMessage) int64 {
	ms, err := strconv.ParseFloat(string(value), 64)
	if err != nil || ms <= 0 || ms > float64(config.MaxTimeout.Milliseconds()) {
		return 0
	}
	return int64(math.Ceil(ms))
}
