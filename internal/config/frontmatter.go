package config

import (
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// SplitFrontMatter splits Markdown into the YAML between its first two --- lines, and the rest.
// front keeps its line numbers.
func SplitFrontMatter(text []byte) (front, body string, err error) {
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil || !utf8.Valid(text) {
		return "", "", errors.New("it is not UTF-8 text; save it as that")
	}
	whole := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	offset, opened := 0, -1
	for line := range strings.Lines(whole) {
		switch trimmed := strings.TrimRight(line, " \t\n\u00a0"); {
		case trimmed == "---" && opened >= 0:
			return strings.Repeat("\n", strings.Count(whole[:opened], "\n")) + whole[opened:offset], strings.TrimSpace(whole[offset+len(line):]), nil
		case trimmed == "---":
			opened = offset + len(line)
		case trimmed != "" && opened < 0:
			return "", strings.TrimSpace(whole), nil
		}
		offset += len(line)
	}
	if opened >= 0 {
		return "", "", errors.New("its front matter never ends; close it with a --- line")
	}
	return "", "", nil
}
