package shell

import (
	"strconv"
	"strings"
)

// firstWord undoes the quoting of a word as bash prints it, and returns what
// follows the blank after it. The shell parser would refuse bytes that are not
// UTF-8, and drop a carriage return before a newline.
func firstWord(text string) (word, rest string) {
	var out []byte
	var open byte // the quote that we are in; '$' for $'…'
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case open == 0 && (c == ' ' || c == '\n'):
			return string(out), text[i+1:]
		case open == 0 && (c == '\'' || c == '"'):
			open = c
		case open == 0 && strings.HasPrefix(text[i:], "$'"):
			open, i = '$', i+1
		case c == '"' && open == '"', c == '\'' && open != '"':
			open = 0
		case c != '\\' || open == '\'' || i+1 == len(text):
			out = append(out, c)
		case open == '$':
			value, size := unescape(text[i+1:])
			out, i = append(out, value), i+size
		default:
			out, i = append(out, text[i+1]), i+1
		}
	}
	return string(out), ""
}

// unescape reads what bash prints after a backslash in $'…'.
func unescape(text string) (value byte, size int) {
	if octal, err := strconv.ParseUint(text[:min(len(text), 3)], 8, 8); err == nil {
		return byte(octal), 3
	}
	if i := strings.IndexByte("abEfnrtv", text[0]); i >= 0 {
		return "\a\b\x1b\f\n\r\t\v"[i], 1
	}
	return text[0], 1
}
