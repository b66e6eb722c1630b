package text

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMergeCombinesSeparateChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	createLines := func(prefix string, count int) (lines []string) {
		for index := range count {
			lines = append(lines, fmt.Sprintln(prefix, index))
		}
		return lines
	}
	join := func(parts ...[]string) []byte { return []byte(strings.Join(slices.Concat(parts...), "")) }
	for range 500 {
		head, separator, tail := createLines("head", random.IntN(4)), createLines("separator", 1+random.IntN(3)), createLines("tail", random.IntN(4))
		newHead, newTail := createLines("new head", random.IntN(4)), createLines("new tail", random.IntN(4))
		base, first, second := join(head, separator, tail), join(newHead, separator, tail), join(head, separator, newTail)
		for _, sides := range [][2][]byte{{first, second}, {second, first}} {
			merged, ok := Merge(base, sides[0], sides[1])
			require.True(t, ok)
			require.Equal(t, string(join(newHead, separator, newTail)), string(merged))
		}
	}
}

func TestMergeRejectsOverlappingChanges(t *testing.T) {
	for name, sides := range map[string][2]string{
		"same line":      {"a\n1\nc\n", "a\n2\nc\n"},
		"adjacent lines": {"1\nb\nc\n", "a\n2\nc\n"},
		"two appends":    {"a\nb\nc\n1\n", "a\nb\nc\n2\n"},
		"deleted line":   {"a\nc\n", "a\n2\nc\n"},
	} {
		_, ok := Merge([]byte("a\nb\nc\n"), []byte(sides[0]), []byte(sides[1]))
		assert.False(t, ok, name)
	}
}

func FuzzMergeIdentities(f *testing.F) {
	f.Add([]byte("a\r\nb\nc"), []byte("a\nc\n"))
	f.Fuzz(func(t *testing.T, base, changed []byte) {
		for _, sides := range [][2][]byte{{base, changed}, {changed, base}, {changed, changed}} {
			merged, ok := Merge(base, sides[0], sides[1])
			require.True(t, ok)
			require.Equal(t, string(changed), string(merged))
		}
	})
}
