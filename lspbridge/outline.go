package lspbridge

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sourcegraph/go-lsp"
)

const (
	maxOutlines     = 256 // that are remembered for one server
	maxOutlineDepth = 32
)

// A qualifiedName is a symbol's name after those of what holds it.
type qualifiedName []string

// parseName reads the ways in which people and servers write one:
// Parser.Parse, (*Parser[T]).Parse, Parser::parse, Parser#parse, parse(String), impl Read for Parser.
func parseName(text string) (name qualifiedName) {
	if rest, ok := strings.CutPrefix(text, "("); ok {
		text = strings.Replace(rest, ")", "", 1)
	}
	var plain strings.Builder
	depth := 0
	for _, r := range text {
		switch {
		case strings.ContainsRune("(<[", r):
			depth++
		case strings.ContainsRune(")>]", r) && depth > 0:
			depth--
		case depth == 0:
			plain.WriteRune(r)
		}
	}
	for _, part := range strings.FieldsFunc(plain.String(), func(r rune) bool { return strings.ContainsRune(".:#/", r) }) {
		if words := strings.FieldsFunc(part, func(r rune) bool { return r == '*' || r == '&' || unicode.IsSpace(r) }); len(words) > 0 {
			name = append(name, words[len(words)-1])
		}
	}
	return name
}

func (n qualifiedName) last() string {
	if len(n) == 0 {
		return ""
	}
	return n[len(n)-1]
}

func (n qualifiedName) String() string { return strings.Join(n, ".") }

// names reports whether n can mean a symbol. Its first parts may be folders or the file, as packages and modules are.
func (n qualifiedName) names(s symbol, path string) bool {
	shared := min(len(n), len(s.name))
	if shared == 0 || !slices.Equal(n[len(n)-shared:], s.name[len(s.name)-shared:]) {
		return false
	}
	folders := strings.Split(strings.TrimSuffix(path, filepath.Ext(path)), "/")
	return !slices.ContainsFunc(n[:len(n)-shared], func(part string) bool { return !slices.Contains(folders, part) })
}

// A symbol is one declaration in a file.
type symbol struct {
	name  qualifiedName
	kind  lsp.SymbolKind
	at    lsp.Position // of its name
	whole lsp.Range
	depth int
	local bool // within a function
}

func isFunction(kind lsp.SymbolKind) bool {
	return kind == lsp.SKFunction || kind == lsp.SKMethod || kind == lsp.SKConstructor
}

// An outline is the symbols of one text, in its order.
type outline struct {
	text    string
	symbols []symbol
}

// outlineOf returns the symbols of a file as it is now.
func (q *query) outlineOf(path string) (*source, []symbol, error) {
	s, err := q.open(path)
	if err != nil {
		return nil, nil, err
	}
	symbols, err := q.symbolsIn(s)
	return s, symbols, err
}

// symbolsIn may leave the server with s in place of the file.
func (q *query) symbolsIn(s *source) ([]symbol, error) {
	if known, ok := q.outlines[s.path]; ok && known.text == s.text {
		return known.symbols, nil
	}
	doc := q.show(s)
	var replies []symbolReply
	if err := q.call("textDocument/documentSymbol", lsp.DocumentSymbolParams{TextDocument: identifier(s.path)}, &replies); err != nil {
		return nil, err
	}
	symbols := flatten(s, replies, symbol{depth: -1})
	if len(q.outlines) >= maxOutlines {
		clear(q.outlines)
	}
	if doc.parsed = true; len(symbols) > 0 { // none may mean that it is not ready
		q.outlines[s.path] = outline{s.text, symbols}
	}
	return symbols, nil
}

func flatten(s *source, replies []symbolReply, parent symbol) (symbols []symbol) {
	for i, reply := range replies {
		if reply.Location != nil { // the flat form, which does not say where the name is
			replies[i].Range, replies[i].SelectionRange = reply.Location.Range, reply.Location.Range
		}
	}
	slices.SortStableFunc(replies, func(a, b symbolReply) int { return comparePositions(a.Range.Start, b.Range.Start) })
	for _, reply := range replies {
		own := symbol{
			name: slices.Concat(parent.name, parseName(reply.ContainerName), parseName(reply.Name)), kind: reply.Kind,
			whole: reply.Range, depth: parent.depth + 1, local: parent.local || isFunction(parent.kind),
		}
		own.at = s.find(own.name.last(), reply.SelectionRange)
		symbols = append(symbols, own)
		if own.depth < maxOutlineDepth {
			symbols = append(symbols, flatten(s, reply.Children, own)...)
		}
	}
	return symbols
}

func (s symbol) item(in *source) Item {
	item := in.place(s.at)
	item.Name, item.Kind, item.Depth = brief(s.name.String(), 200), kindName(s.kind), s.depth
	return item
}

func kindName(kind lsp.SymbolKind) string { return strings.ToLower(kind.String()) }
