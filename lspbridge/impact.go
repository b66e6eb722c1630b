package lspbridge

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sourcegraph/go-lsp"

	"mcp-runtime/internal/text"
)

// Checking a whole project after each edit costs as much as building it. What
// an edit can break elsewhere is nearly always a file that names something
// whose declaration it touched.

const (
	maxDependents   = 24
	maxChangedNames = 200
)

// changedNames returns the words that a file which the changes could break would hold.
func (c *check) changedNames() (words []string, err error) {
	defer c.restore()
	for _, path := range c.paths {
		old := c.old(path)
		now, err := c.read(path)
		if err != nil {
			if now = (&source{path: path}); c.view.Hides(path, false) || c.guard.Hides(path, false) {
				continue
			}
		}
		var removed, added []text.Span
		for _, change := range text.Diff([]byte(old.text), []byte(now.text)) {
			removed, added = append(removed, change.Old), append(added, change.New)
		}
		for _, side := range []struct {
			*source
			spans []text.Span
		}{{old, removed}, {now, added}} {
			if side.text == "" {
				continue
			}
			var symbols []symbol
			if c.capabilities.has("documentSymbolProvider") {
				if c.outlines[path].text != side.text {
					c.substitute(side.source)
				}
				if symbols, err = c.symbolsIn(side.source); err != nil && !isRefusal(err) {
					return nil, err
				}
			}
			names, beyond := touched(side.source, symbols, side.spans, c.server.privateBodies)
			if words = append(words, names...); beyond && side.source == old || now.text == "" {
				words = append(words, moduleName(path))
			}
		}
	}
	slices.Sort(words)
	words = slices.DeleteFunc(slices.Compact(words), func(word string) bool { return word == "" || len(word) > 60 })
	return words[:min(len(words), maxChangedNames)], nil
}

// moduleName is the word by which other files import one.
func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	if slices.Contains([]string{"index", "__init__", "mod"}, name) {
		return filepath.Base(filepath.Dir(path))
	}
	return name
}

// touched returns the names of the declarations that changed lines belong to,
// and whether some such line, an import or a macro perhaps, belongs to none.
func touched(s *source, symbols []symbol, spans []text.Span, privateBodies bool) (names []string, beyond bool) {
	for _, span := range spans {
		first, last := span.Start, span.End-1
		claimed := map[int]bool{}
		var found []string
		for _, symbol := range symbols {
			// An empty span lies between two lines, and so within only what holds both.
			start, end := symbol.whole.Start.Line, symbol.whole.End.Line
			if symbol.local || start > last || end < first {
				continue
			}
			for line := max(first, start); line <= min(last, end); line++ {
				claimed[line] = true
			}
			if privateBodies && isFunction(symbol.kind) && first > bodyStart(s, symbol) && last < end {
				found = nil // nor does it change what holds the function
				break
			}
			found = append(found, symbol.name...)
			if symbol.kind == lsp.SKConstructor && len(symbol.name) > 1 {
				found = found[:len(found)-1]
			}
		}
		names = append(names, found...)
		for number := first; number <= last && !beyond; number++ {
			line, _ := s.line(number)
			line = strings.TrimSpace(line)
			beyond = !claimed[number] && line != "" && !strings.HasPrefix(line, "//") && !strings.HasPrefix(line, "# ")
		}
	}
	return names, beyond
}

// bodyStart returns the line that opens a function's body, or else its last.
func bodyStart(s *source, function symbol) int {
	depth := 0
	for number := max(function.at.Line, 0); number < min(function.whole.End.Line, s.lineCount()); number++ {
		line, _ := s.line(number)
		if depth += strings.Count(line, "(") - strings.Count(line, ")"); depth <= 0 && strings.HasSuffix(strings.TrimSpace(line), "{") {
			return number
		}
	}
	return function.whole.End.Line
}

// usersOf returns the project's other files that hold any of words, the likeliest to be broken first.
func (c *check) usersOf(words []string) ([]string, error) {
	paths, err := c.view.mentions(c.ctx, c.root, wordPattern(words...), c.server)
	if err != nil {
		return nil, c.interrupted()
	}
	paths = slices.DeleteFunc(paths, func(path string) bool {
		_, changed := c.before[path]
		return changed
	})
	if len(paths) <= maxDependents {
		return paths, nil
	}
	c.note("%d more files use what changed and were not checked; hooks_check covers all", len(paths)-maxDependents)
	score := map[string]int{}
	for _, path := range paths[:min(len(paths), 20*maxDependents)] {
		if s, err := c.read(path); err == nil {
			for _, word := range words {
				for range occurrences(s.text, word) {
					score[path] += 2
					break
				}
			}
		}
		if filepath.Dir(path) == filepath.Dir(c.paths[0]) {
			score[path]++
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return score[b] - score[a] })
	return paths[:maxDependents], nil
}
