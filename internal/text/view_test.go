package text

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestView(t *testing.T) {
	for name, c := range map[string]struct {
		file string
		opts ViewOptions
		want string
	}{
		"no final newline":   {file: "a\nb", want: "1\ta\n2\tb\n"},
		"empty":              {want: "empty file"},
		"BOM and CRLF":       {file: BOM + "a\r\n\r\n", want: "1\ta\n2\t\n"},
		"UTF-16":             {file: "\xff\xfea\x00\n\x00\xe9\x00", want: "1\ta\n2\té\n"},
		"starts like bitmap": {file: "BMW\n", want: "1\tBMW\n"},
		"window":             {"a\nb\nc\nd", ViewOptions{Offset: 2, Limit: 2}, "2\tb\n3\tc\nlines 2-3 of 4; continue with offset 4"},
		"limit at the end":   {"a\nb\n", ViewOptions{Limit: 2}, "1\ta\n2\tb\n"},
	} {
		t.Run(name, func(t *testing.T) {
			page, err := View(iotest.OneByteReader(strings.NewReader(c.file)), c.opts)
			require.NoError(t, err)
			assert.Equal(t, c.want, page.Lines+strings.Join(page.Notes(), ""))
		})
	}
}

func TestViewMarksLegacyBytes(t *testing.T) {
	page, err := View(strings.NewReader("caf\xe9\n"), ViewOptions{})
	require.NoError(t, err)
	assert.Equal(t, "1\tcaf\ufffd\n", page.Lines)
	assert.Contains(t, page.Notes()[0], "not UTF-8")
}

func TestViewPastTheEndGivesTheLength(t *testing.T) {
	_, err := View(strings.NewReader("a\nb"), ViewOptions{Offset: 9})
	assert.ErrorContains(t, err, "has 2 lines")
}

func TestViewNamesImagesAndOtherBinaries(t *testing.T) {
	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1))))
	var binary *BinaryError
	_, err := View(&picture, ViewOptions{})
	require.ErrorAs(t, err, &binary)
	assert.True(t, binary.IsImage())
	_, err = View(strings.NewReader("\x7fELF\x00"), ViewOptions{})
	require.ErrorAs(t, err, &binary)
	assert.False(t, binary.IsImage())
}

func TestLongLineIsCutUnlessReadAlone(t *testing.T) {
	long := "x" + strings.Repeat("é", 50_000)
	page, err := View(strings.NewReader(long+"\nnext\n"), ViewOptions{})
	require.NoError(t, err)
	assert.Equal(t, "1\t"+long[:1999]+"… [98002 more bytes]\n2\tnext\n", page.Lines)
	page, err = View(strings.NewReader(long+"\nnext\n"), ViewOptions{Limit: 1, Budget: 200_000})
	require.NoError(t, err)
	assert.Equal(t, "1\t"+long+"\n", page.Lines)
}

func TestViewOfHugeFileTakesLittleMemory(t *testing.T) {
	for _, unit := range []string{"123456789\n", "one line.."} {
		block := strings.Repeat(unit, 100_000)
		var parts []io.Reader
		for range 100 {
			parts = append(parts, strings.NewReader(block))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		page, err := View(io.MultiReader(parts...), ViewOptions{})
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Equal(t, max(100*strings.Count(block, "\n"), 1), page.Total)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

func TestPagesAddUpToTheFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.StringMatching(`([aé\t ]{0,20}\r?\n){1,40}a?`).Draw(t, "file")
		var plain strings.Builder
		opts := ViewOptions{Budget: rapid.IntRange(110, 400).Draw(t, "budget"), Limit: rapid.IntRange(0, 9).Draw(t, "limit"), Plain: &plain}
		for more := true; more; {
			page, err := View(strings.NewReader(file), opts)
			require.NoError(t, err)
			require.LessOrEqual(t, len(page.Lines), opts.Budget)
			require.True(t, utf8.ValidString(page.Lines))
			require.Len(t, SplitLines([]byte(file)), page.Total)
			more, opts.Offset = page.More, page.Last+1
		}
		require.Equal(t, file, plain.String())
	})
}

func sourceOf80KB() []byte {
	var b []byte
	for i := 0; len(b) < 80<<10; i++ {
		b = fmt.Appendf(b, "\tvalue%d := compute(input, %d) // a step\n", i, i)
	}
	return b
}

func BenchmarkView80KB(b *testing.B) {
	src := sourceOf80KB()
	for b.Loop() {
		page, err := View(bytes.NewReader(src), ViewOptions{Budget: 100 << 10})
		require.NoError(b, err)
		_ = page.Notes()
	}
}
