package text

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestDiffTurnsOneTextIntoTheOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.OneOf(rapid.StringMatching(`[ab\n]{0,12}`), rapid.StringMatching(`([a-m]{0,2}\n){100,300}a?`))
		a, b := []byte(file.Draw(t, "a")), []byte(file.Draw(t, "b"))
		oldLines, newLines := SplitLines(a), SplitLines(b)
		var got []byte
		next := 0
		for _, c := range Diff(a, b) {
			got = appendLines(appendLines(got, oldLines[next:c.Old.Start]), newLines[c.New.Start:c.New.End])
			next = c.Old.End
		}
		require.Equal(t, string(b), string(appendLines(got, oldLines[next:])))
	})
}

func TestDiffKeepsThousandsOfChangesApart(t *testing.T) {
	var a, b []byte
	for i := range 50_000 {
		a = fmt.Appendf(a, "line %d\n", i)
		if i%10 == 0 {
			b = append(b, "changed "...)
		}
		b = fmt.Appendf(b, "line %d\n", i)
	}
	assert.Len(t, Diff(a, b), 5000)
}
