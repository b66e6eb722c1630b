package text

import "slices"

// Merge applies to base both the changes that lead to first and those that lead
// to second. It fails if two different changes overlap or touch adjacent lines.
func Merge(base, first, second []byte) (merged []byte, ok bool) {
	baseLines := SplitLines(base)
	replacements := slices.Concat(listReplacements(base, first), listReplacements(base, second))
	slices.SortStableFunc(replacements, func(a, b replacement) int { return a.span.Start - b.span.Start })
	replacements = slices.CompactFunc(replacements, func(a, b replacement) bool { return a.span == b.span && slices.Equal(a.lines, b.lines) })

	merged = make([]byte, 0, max(len(first), len(second)))
	appendLines := func(lines []string) {
		for _, line := range lines {
			merged = append(merged, line...)
		}
	}
	position := 0
	for index, next := range replacements {
		if index > 0 && next.span.Start <= position {
			return nil, false
		}
		appendLines(baseLines[position:next.span.Start])
		appendLines(next.lines)
		position = next.span.End
	}
	appendLines(baseLines[position:])
	return merged, true
}

// A replacement substitutes lines for a span of the base.
type replacement struct {
	span  Span
	lines []string
}

// listReplacements returns the differences from base to changed, with adjacent ones joined.
func listReplacements(base, changed []byte) (replacements []replacement) {
	lines := SplitLines(changed)
	for _, change := range Diff(base, changed) {
		inserted := lines[change.New.Start:change.New.End:change.New.End]
		if last := len(replacements) - 1; last >= 0 && replacements[last].span.End == change.Old.Start {
			replacements[last].span.End = change.Old.End
			replacements[last].lines = append(replacements[last].lines, inserted...)
		} else {
			replacements = append(replacements, replacement{change.Old, inserted})
		}
	}
	return replacements
}
