package text

import (
	"bytes"
	"slices"
	"sort"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const (
	// lcs is exact up to about this many changed lines. Past that it gives up on the middle.
	exactLines = 100
	// maxAnchorDepth bounds how often a range is split again at its unique lines.
	maxAnchorDepth = 4
)

// A Span is the lines from Start up to but not including End, counted from 0.
type Span struct{ Start, End int }

// A Change replaces some lines of one text by some lines of another.
type Change struct{ Old, New Span }

// Diff returns the changes that turn a into b, in order.
func Diff(a, b []byte) []Change {
	skipped, oldLines, newLines := Differing(a, b, 0)
	changes := DiffLines(oldLines, newLines)
	for i, c := range changes {
		changes[i] = c.Shift(skipped, skipped)
	}
	return changes
}

// Differing returns the lines of a and b from the first difference to the last,
// with context more on each side, and the number of lines before them.
// It is what makes a small change to a large file cheap.
func Differing(a, b []byte, context int) (skipped int, oldLines, newLines []string) {
	start := bytes.LastIndexByte(a[:commonPrefix(a, b)], '\n') + 1
	tail := a[len(a)-commonSuffix(a[start:], b[start:]):]
	startsLine := func(s []byte) bool { return len(s)-len(tail) == start || s[len(s)-len(tail)-1] == '\n' }
	if !startsLine(a) || !startsLine(b) {
		_, tail, _ = bytes.Cut(tail, newline)
	}
	for range context {
		start = bytes.LastIndexByte(a[:max(start-1, 0)], '\n') + 1
		_, tail, _ = bytes.Cut(tail, newline)
	}
	return bytes.Count(a[:start], newline), SplitLines(a[start : len(a)-len(tail)]), SplitLines(b[start : len(b)-len(tail)])
}

// DiffLines returns the changes that turn the lines a into the lines b, in order.
func DiffLines(a, b []string) []Change {
	return appendDiff(nil, a, b, Change{Span{0, len(a)}, Span{0, len(b)}}, maxAnchorDepth)
}

func appendDiff(changes []Change, a, b []string, within Change, depth int) []Change {
	a1, b1 := a[within.Old.Start:within.Old.End], b[within.New.Start:within.New.End]
	switch {
	case slices.Equal(a1, b1):
		return changes
	case len(a1) == 0 || len(b1) == 0:
		return append(changes, within)
	}
	diffs := lcs.DiffLines(a1, b1)
	size := 0
	for _, d := range diffs {
		size += d.End - d.Start + d.ReplEnd - d.ReplStart
	}
	if size > exactLines && depth > 0 {
		if fixed := anchors(a1, b1); len(fixed) > 0 {
			var from pair
			for _, to := range append(fixed, pair{len(a1), len(b1)}) {
				gap := Change{Span{from.a, to.a}, Span{from.b, to.b}}
				changes = appendDiff(changes, a, b, gap.Shift(within.Old.Start, within.New.Start), depth-1)
				from = pair{to.a + 1, to.b + 1}
			}
			return changes
		}
	}
	for _, d := range diffs {
		change := Change{Span{d.Start, d.End}, Span{d.ReplStart, d.ReplEnd}}
		changes = append(changes, change.Shift(within.Old.Start, within.New.Start))
	}
	return changes
}

// Shift returns the change moved down by a old and b new lines.
func (c Change) Shift(a, b int) Change {
	return Change{Span{c.Old.Start + a, c.Old.End + a}, Span{c.New.Start + b, c.New.End + b}}
}

type pair struct{ a, b int }

// anchors returns the longest run, in the same order on both sides, of lines
// that occur exactly once in each: the skeleton of a patience diff.
func anchors(a, b []string) []pair {
	type seen struct{ inA, inB, atB int }
	lines := make(map[string]seen, len(a))
	for _, line := range a {
		lines[line] = seen{inA: lines[line].inA + 1}
	}
	for i, line := range b {
		if s, ok := lines[line]; ok {
			lines[line] = seen{s.inA, s.inB + 1, i}
		}
	}
	var unique []pair
	var previous, tails []int // indexes into unique; tails[n] ends the best run of n+1
	for i, line := range a {
		s := lines[line]
		if s.inA != 1 || s.inB != 1 {
			continue
		}
		n := sort.Search(len(tails), func(n int) bool { return unique[tails[n]].b > s.atB })
		if n == len(tails) {
			tails = append(tails, 0)
		}
		tails[n] = len(unique)
		unique, previous = append(unique, pair{i, s.atB}), append(previous, tails[max(n-1, 0)])
	}
	if len(tails) == 0 {
		return nil
	}
	run := make([]pair, len(tails))
	for n, i := len(run)-1, tails[len(run)-1]; n >= 0; n, i = n-1, previous[i] {
		run[n] = unique[i]
	}
	return run
}

// compareBlock is large enough for bytes.Equal's vector instructions to pay.
const compareBlock = 512

func commonPrefix(a, b []byte) int {
	n, limit := 0, min(len(a), len(b))
	for n+compareBlock <= limit && bytes.Equal(a[n:n+compareBlock], b[n:n+compareBlock]) {
		n += compareBlock
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b []byte) int {
	i, j := len(a), len(b)
	for min(i, j) >= compareBlock && bytes.Equal(a[i-compareBlock:i], b[j-compareBlock:j]) {
		i, j = i-compareBlock, j-compareBlock
	}
	for min(i, j) > 0 && a[i-1] == b[j-1] {
		i, j = i-1, j-1
	}
	return len(a) - i
}
