package text

import (
	"bytes"
	"errors"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A FormatFunc returns UTF-8 source in its language's usual style.
type FormatFunc func(src []byte) ([]byte, error)

// ErrEntangled says that an edit was left as it is, to spare the lines around it.
var ErrEntangled = errors.New("the edited lines cannot be formatted without changing others; format the whole file if that is wanted")

// FormatEdit formats edited, a file that held before until just now. If before
// was formatted, or empty, the whole result is; otherwise only the edited lines
// are. The encoding, byte-order mark and line endings stay.
func FormatEdit(before, edited []byte, format FormatFunc) ([]byte, error) {
	doc, err := Decode(edited)
	if err != nil || !utf8.Valid(doc.Body) {
		return nil, errors.New("the file is not UTF-8 or UTF-16 text, so a formatter would damage it")
	}
	formatLF := func(src []byte) ([]byte, error) {
		out, err := format(src)
		return toLF(out), err
	}
	src := toLF(doc.Body)
	result, err := formatLF(src)
	if err != nil {
		return nil, err
	}
	if old, err := Decode(before); err == nil && len(old.Body) > 0 && !bytes.Equal(result, src) {
		if result, err = spareUntouched(toLF(old.Body), src, result, formatLF); err != nil {
			return nil, err
		}
	}
	if bytes.Equal(result, src) {
		return edited, nil
	}
	return doc.Encode(keepEndings(doc.Body, result, usualEnding(doc.Body)))
}

func spareUntouched(before, edited, formatted []byte, format FormatFunc) ([]byte, error) {
	partial := keepTouching(Diff(before, edited), SplitLines(edited), SplitLines(formatted))
	if bytes.Equal(partial, formatted) {
		return formatted, nil
	}
	// An error here only means that before was not formatted.
	if again, err := format(before); err == nil && bytes.Equal(again, before) {
		return formatted, nil
	}
	if bytes.Equal(partial, edited) {
		return edited, nil
	}
	// Half of a re-indentation can change what a program means. If the part
	// formats to the same text as the whole, it is the same program.
	if again, err := format(partial); err != nil || !bytes.Equal(again, formatted) {
		return nil, ErrEntangled
	}
	return partial, nil
}

// keepTouching returns src with those of the formatter's changes that touch the edits.
func keepTouching(edits []Change, src, formatted []string) []byte {
	var out []byte
	for _, piece := range align(src, formatted) {
		lines := src[piece.Old.Start:piece.Old.End]
		for len(edits) > 0 && edits[0].New.End < piece.Old.Start {
			edits = edits[1:]
		}
		// Blank lines come and go between lines, so being next to an edit is enough.
		spacing := !slices.ContainsFunc(lines, func(line string) bool { return !isBlank(line) })
		for _, edit := range edits {
			if edit.New.Start > piece.Old.End {
				break
			}
			if spacing || edit.New.Start < piece.Old.End && piece.Old.Start < edit.New.End {
				lines = formatted[piece.New.Start:piece.New.End]
				break
			}
		}
		out = appendLines(out, lines)
	}
	return out
}

// align cuts src and formatted into the smallest pieces that say the same thing.
// A line diff is too coarse: it joins an edited line to its unformatted neighbours.
func align(src, formatted []string) []Change {
	changes := DiffLines(src, formatted)
	var pieces []Change
	for at := (pair{}); at.a < len(src) || at.b < len(formatted); {
		size, ok := samePiece(src[at.a:], formatted[at.b:])
		end := pair{at.a + size.a, at.b + size.b}
		if !ok {
			// Words moved, as when imports are sorted: resume where the diff agrees again.
			i := sort.Search(len(changes), func(i int) bool {
				c := changes[i]
				return c.Old.End >= at.a && c.New.End >= at.b && c.Old.End+c.New.End > at.a+at.b
			})
			end = pair{len(src), len(formatted)}
			if i < len(changes) {
				end = pair{changes[i].Old.End, changes[i].New.End}
			}
		}
		pieces = append(pieces, Change{Span{at.a, end.a}, Span{at.b, end.b}})
		at = end
	}
	return pieces
}

// samePiece returns how many leading lines of a and b hold the same words and brackets.
func samePiece(a, b []string) (size pair, ok bool) {
	blankA, blankB := len(a) > 0 && isBlank(a[0]), len(b) > 0 && isBlank(b[0])
	switch {
	case blankA && !blankB:
		return pair{1, 0}, true
	case blankB && !blankA:
		return pair{0, 1}, true
	case len(a) == 0 || len(b) == 0:
		return pair{}, false
	case a[0] == b[0]:
		return pair{1, 1}, true
	}
	size = pair{1, 1}
	restA, restB := words(a[0]), words(b[0])
	excess := nesting(a[0]) - nesting(b[0])
	// closes reports whether the next line is only punctuation that evens the brackets out.
	closes := func(lines []string, next, sign int) bool {
		return next < len(lines) && sign*nesting(lines[next])*excess < 0 && words(lines[next]) == ""
	}
	for {
		n := min(len(restA), len(restB))
		if restA[:n] != restB[:n] {
			return pair{}, false
		}
		restA, restB = restA[n:], restB[n:]
		even := restA == restB
		switch {
		case restB != "" && size.a < len(a), even && closes(a, size.a, 1):
			restA, excess = words(a[size.a]), excess+nesting(a[size.a])
			size.a++
		case restA != "" && size.b < len(b), even && closes(b, size.b, -1):
			restB, excess = words(b[size.b]), excess-nesting(b[size.b])
			size.b++
		default:
			return size, even
		}
	}
}

// words returns what formatters leave alone: letters, whatever their case, and digits.
func words(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, line)
}

func nesting(line string) (depth int) {
	for _, r := range line {
		switch r {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		}
	}
	return depth
}

func isBlank(line string) bool { return strings.TrimSpace(line) == "" }
