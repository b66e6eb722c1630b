// Package printable keeps text that others wrote from steering a terminal or deceiving its reader.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Line escapes every character that could move a cursor, hide text or reorder it.
func Line(text string) string { return Keeping(text, "") }

// Keeping is [Line], but leaves the characters in keep as they are.
func Keeping(text, keep string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
