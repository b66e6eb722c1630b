package search

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxBraceChoices bounds a glob's {a,b} groups, whose cost multiplies.
const maxBraceChoices = 1 << 12

// Glob lists the files and links whose path below the tree's start matches
// pattern, within budget bytes; zero means [DefaultBudget]. A pattern with no
// slash matches names at any depth, and one that starts with "!" excludes.
func Glob(ctx context.Context, tree Tree, pattern string, budget int) (Result, error) {
	if pattern == "" {
		return Result{}, errors.New(`the pattern is empty; "*" lists every file`)
	}
	found := newCollector(budget)
	skipped, err := tree.walk(ctx, pattern, func() visitor {
		return func(e entry) { found.add(e.rel, 1, []string{printable(e.rel) + "\n"}) }
	})
	if err != nil {
		return Result{}, err
	}
	return found.result(skipped), nil
}

// A filter is a glob, ready to judge paths relative to the root.
type filter struct {
	prefix   string // the start of the search, which the glob is relative to
	base     string // the glob's leading folders, which need no search
	glob     string // empty passes everything
	anywhere bool   // it matches a name, not a path
	excludes bool
}

func newFilter(start, glob string) (filter, error) {
	var f filter
	if len(glob) > MaxPatternBytes {
		return f, fmt.Errorf("the glob is over %d bytes; shorten it with *", MaxPatternBytes)
	}
	if start != "." {
		f.prefix = start + "/"
	}
	glob, f.excludes = strings.CutPrefix(glob, "!")
	f.anywhere = !strings.Contains(glob, "/")
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	choices := 1
	for _, group := range strings.Split(glob, "{")[1:] {
		choices = min(choices*(strings.Count(group, ",")+1), maxBraceChoices+1)
	}
	switch {
	case glob == "":
		return filter{prefix: f.prefix}, nil
	case path.IsAbs(glob) || slices.Contains(strings.Split(glob, "/"), ".."):
		return f, fmt.Errorf("glob %.200q leaves the folder searched; put the folder in path, and the rest in the glob", glob)
	case !doublestar.ValidatePattern(glob):
		return f, fmt.Errorf(`glob %.200q has an unclosed [ or {; write \[ or \{ for the character itself`, glob)
	case choices > maxBraceChoices:
		return f, fmt.Errorf("glob %.200q has over %d alternatives; use fewer braces", glob, maxBraceChoices)
	}
	f.glob = path.Clean(glob)
	if base, _ := doublestar.SplitPattern(f.glob); base != "." && !f.excludes {
		f.base = base
	}
	return f, nil
}

func (f filter) file(rel string) bool { return f.glob == "" || f.matches(rel) != f.excludes }

// folder reports whether a file below rel could pass.
func (f filter) folder(rel string) bool {
	switch {
	case f.excludes:
		return !f.matches(rel)
	case f.glob == "" || f.anywhere || strings.Contains(f.glob, "**"):
		return true
	}
	return strings.Count(rel[len(f.prefix):], "/") < strings.Count(f.glob, "/")
}

func (f filter) matches(rel string) bool {
	if f.anywhere {
		return doublestar.MatchUnvalidated(f.glob, path.Base(rel))
	}
	return doublestar.MatchUnvalidated(f.glob, rel[len(f.prefix):])
}
