package lspbridge

import (
	"cmp"
	"errors"
	"iter"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sourcegraph/go-lsp"
)

// A source is a file's text as servers get it. It is the one place where
// positions are converted: the protocol counts UTF-16 units from 0, and
// results count characters from 1.
type source struct {
	path   string
	text   string // without a byte-order mark
	starts []int  // of each line; made on first use
}

// line returns a line, counted from 0, without its ending, and its offset. Past the end it is empty.
func (s *source) line(number int) (line string, offset int) {
	if number < 0 || number >= s.lineCount() {
		return "", len(s.text)
	}
	offset = s.starts[number]
	line, _, _ = strings.Cut(s.text[offset:], "\n")
	return strings.TrimSuffix(line, "\r"), offset
}

func (s *source) lineCount() int {
	if s.starts == nil {
		s.starts = append(make([]int, 0, strings.Count(s.text, "\n")+1), 0)
		for line := range strings.Lines(s.text) {
			if strings.HasSuffix(line, "\n") {
				s.starts = append(s.starts, s.starts[len(s.starts)-1]+len(line))
			}
		}
	}
	return len(s.starts)
}

// offset turns a position into bytes. One past the end of its line means that end, as the protocol says.
func (s *source) offset(at lsp.Position) int {
	line, start := s.line(at.Line)
	units := 0
	for i, r := range line {
		if units >= at.Character {
			return start + i
		}
		units += utf16.RuneLen(r)
	}
	return start + len(line)
}

func (s *source) position(offset int) (at lsp.Position) {
	s.lineCount()
	after, _ := slices.BinarySearch(s.starts, offset+1)
	at.Line = after - 1
	for _, r := range s.text[s.starts[at.Line]:offset] {
		at.Character += utf16.RuneLen(r)
	}
	return at
}

// place is how results name a position, with its line of source.
func (s *source) place(at lsp.Position) Item {
	line, start := s.line(at.Line)
	return Item{Path: s.path, Line: at.Line + 1, Column: utf8.RuneCountInString(s.text[start:s.offset(at)]) + 1, Source: line}
}

// atColumn is the reverse of place. It fails for a column that the line does not have.
func (s *source) atColumn(number, column int) (lsp.Position, bool) {
	line, start := s.line(number - 1)
	for i := range line + " " {
		if column--; column == 0 {
			return s.position(start + i), true
		}
	}
	return lsp.Position{}, false
}

func isWordRune(r rune) bool {
	return r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
}

// wordAt returns the identifier that holds a position, or ends at it.
func (s *source) wordAt(at lsp.Position) string {
	offset := s.offset(at)
	start, rest := len(strings.TrimRightFunc(s.text[:offset], isWordRune)), strings.TrimLeftFunc(s.text[offset:], isWordRune)
	return s.text[start : len(s.text)-len(rest)]
}

// occurrences yields the offsets at which word stands in text, and is no part of a longer one.
func occurrences(text, word string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for from := 0; word != ""; {
			i := strings.Index(text[from:], word)
			if i < 0 {
				return
			}
			start := from + i
			from = start + len(word)
			before, _ := utf8.DecodeLastRuneInString(text[:start])
			after, _ := utf8.DecodeRuneInString(text[from:])
			if !isWordRune(before) && !isWordRune(after) && !yield(start) {
				return
			}
		}
	}
}

// find returns where word first stands within a range, or else the range's start.
func (s *source) find(word string, within lsp.Range) lsp.Position {
	start := s.offset(within.Start)
	for i := range occurrences(s.text[start:max(start, s.offset(within.End))], word) {
		return s.position(start + i)
	}
	return within.Start
}

// apply returns the text after edits, all of which refer to the text before.
func (s *source) apply(edits []lsp.TextEdit) (string, error) {
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b lsp.TextEdit) int {
		return cmp.Or(comparePositions(a.Range.Start, b.Range.Start), comparePositions(a.Range.End, b.Range.End))
	})
	var out strings.Builder
	done := 0
	for i, edit := range edits {
		start, end := s.offset(edit.Range.Start), s.offset(edit.Range.End)
		if i > 0 && edit == edits[i-1] && start < end { // a file in two projects is reported twice
			continue
		}
		if start < done || end < start || edit.Range.Start.Line < 0 || edit.Range.Start.Line > s.lineCount() {
			return "", errors.New("the server's edits overlap or lie outside the file")
		}
		out.WriteString(s.text[done:start])
		out.WriteString(edit.NewText)
		done = end
	}
	return out.String() + s.text[done:], nil
}

func comparePositions(a, b lsp.Position) int {
	return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Character, b.Character))
}

func uriOf(path string) lsp.DocumentURI {
	return lsp.DocumentURI((&url.URL{Scheme: "file", Path: path}).String())
}

// pathOf returns "" for what is no file, such as a class inside an archive.
func pathOf(uri lsp.DocumentURI) string {
	parsed, err := url.Parse(string(uri))
	if err != nil || parsed.Scheme != "file" || !filepath.IsAbs(parsed.Path) {
		return ""
	}
	return filepath.Clean(parsed.Path)
}

func identifier(path string) lsp.TextDocumentIdentifier {
	return lsp.TextDocumentIdentifier{URI: uriOf(path)}
}
