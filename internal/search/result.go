package search

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// DefaultBudget is the size of a result's text in bytes, when the caller names none.
const DefaultBudget = 20 << 10

// A Result is the first matches, in the byte order of their paths, and a count of all.
type Result struct {
	Text    string // valid UTF-8, in whole lines
	Shown   int    // matches in Text
	Matches int    // all matches: lines for grep, files for glob
	Files   int    // files that have one
	Skipped int    // files and folders that could not be read, or are past a limit
}

// String returns the text, and then what it leaves out.
func (r Result) String() string {
	s := r.Text
	switch rest := r.Matches - r.Shown; {
	case r.Matches == 0:
		s = "(no matches)\n"
	case rest > 0 && r.Files == r.Matches:
		s += fmt.Sprintf("(%d more files; narrow the pattern or the path)\n", rest)
	case rest > 0:
		s += fmt.Sprintf("(%d more matches, of %d in %d files; narrow the pattern or the path)\n", rest, r.Matches, r.Files)
	}
	if r.Skipped > 0 {
		s += fmt.Sprintf("(%d files or folders could not be searched)\n", r.Skipped)
	}
	return s
}

// A collector keeps the findings that sort first and fit the budget, in whatever order they arrive.
type collector struct {
	budget int

	mu             sync.Mutex
	kept           []finding // sorted; only the last may pass the budget
	size           int
	matches, files int
	names          []string // of all the files
}

type finding struct {
	rel   string
	texts []string // one for each match, until they pass the budget
	size  int
}

func newCollector(budget int) *collector { return &collector{budget: cmp.Or(budget, DefaultBudget)} }

// wants reports whether a match in rel could still be shown.
func (c *collector) wants(rel string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size <= c.budget || rel < c.kept[len(c.kept)-1].rel
}

func (c *collector) add(rel string, matches int, texts []string) {
	f := finding{rel: rel, texts: texts}
	for _, s := range texts {
		f.size += len(s)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.matches, c.files, c.names = c.matches+matches, c.files+1, append(c.names, rel)
	i, _ := slices.BinarySearchFunc(c.kept, rel, func(f finding, rel string) int { return strings.Compare(f.rel, rel) })
	c.kept, c.size = slices.Insert(c.kept, i, f), c.size+f.size
	for last := len(c.kept) - 1; c.size-c.kept[last].size > c.budget; last-- {
		c.kept, c.size = c.kept[:last], c.size-c.kept[last].size
	}
}

func (c *collector) result(skipped int) Result {
	r := Result{Matches: c.matches, Files: c.files, Skipped: skipped}
	var b strings.Builder
	for _, f := range c.kept {
		for _, s := range f.texts {
			if r.Shown > 0 && b.Len()+len(s) > c.budget {
				break
			}
			b.WriteString(s)
			r.Shown++
		}
	}
	r.Text = b.String()
	return r
}

// printable quotes a name that could otherwise pass for several results.
func printable(rel string) string {
	if !utf8.ValidString(rel) || strings.ContainsFunc(rel, unicode.IsControl) {
		return strconv.Quote(rel)
	}
	return rel
}
