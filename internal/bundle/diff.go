package bundle

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
)

// Diff shows a person how b differs from old, which may be empty. It is not safe to print as it is.
func (b Bundle) Diff(old Bundle) string {
	const largestFile, longest = 256 << 10, 1 << 20
	pairs := map[string][2]File{}
	for side, files := range [][]File{old.Files, b.Files} {
		for _, f := range files {
			pair := pairs[f.Name]
			pair[side] = f
			pairs[f.Name] = pair
		}
	}
	var diff strings.Builder
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		pair := pairs[name]
		if pair[0] == pair[1] {
			continue
		}
		var labels, texts [2]string
		readable := diff.Len() < longest
		for side, from := range []Bundle{old, b} {
			if labels[side] = fmt.Sprintf("%q (%s %.12s)", name, pair[side].Kind, pair[side].Hash); pair[side].Name == "" {
				labels[side] = "nothing"
			} else if readable {
				data, err := from.ReadFile(name, largestFile)
				texts[side], readable = string(data), err == nil && utf8.Valid(data) && !slices.Contains(data, 0)
			}
		}
		if readable && texts[0] != texts[1] {
			diff.WriteString(udiff.Unified(labels[0], labels[1], texts[0], texts[1]))
		} else {
			fmt.Fprintf(&diff, "%s -> %s, not shown\n", labels[0], labels[1])
		}
	}
	return diff.String()
}
