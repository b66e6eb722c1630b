package search

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func write(t require.TestingT, dir string, files map[string]string) {
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

func plant(t *testing.T, files map[string]string) Tree {
	dir := t.TempDir()
	write(t, dir, files)
	root, err := os.OpenFile(dir, unix.O_PATH, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, root.Close()) })
	return Tree{Root: root}
}

func TestGlob(t *testing.T) {
	tree := plant(t, map[string]string{
		".gitignore": "out/\n*.log\n", ".git/HEAD": "", "a.go": "", "x.log": "", "out/o.go": "",
		"src/b.go": "", "src/b.ts": "", "src/y.log": "", "src/deep/c.go": "", "nested/.git/HEAD": "", "nested/n.log": "",
	})
	for _, c := range []struct{ start, pattern, want string }{
		{"", "*.go", "a.go src/b.go src/deep/c.go"},
		{"", "./*.go", "a.go"},
		{"", "*/*.{go,ts}", "src/b.go src/b.ts"},
		{"", "src/**/*.go", "src/b.go src/deep/c.go"},
		{"", "!src", ".gitignore a.go nested/n.log"},
		{"src", "*", "src/b.go src/b.ts src/deep/c.go"},
		{"src", "deep/", "src/deep/c.go"},
		{"src/b.go", "*.go", "src/b.go"},
		{"out", "*", "out/o.go"},
		{"src", "missing/*", ""},
	} {
		tree.Start = c.start
		result, err := Glob(t.Context(), tree, c.pattern, 0)
		require.NoError(t, err)
		assert.Equal(t, c.want, strings.Join(strings.Fields(result.Text), " "), c)
	}
	tree.Start = "missing"
	_, err := Glob(t.Context(), tree, "*", 0)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestGrepStaysInsideAndSkipsWhatItMust(t *testing.T) {
	outside := plant(t, map[string]string{"f": "needle\n"}).Root.Name()
	tree := plant(t, map[string]string{
		"plain": "needle\n", "crlf": "\ufeffneedle\r\n", "wide": "\xff\xfen\x00e\x00e\x00d\x00l\x00e\x00",
		"binary": "needle\n\x00", "hidden/f": "needle\n",
	})
	tree.Hide = func(rel string, isDir bool) bool { return rel == "hidden" && isDir }
	require.NoError(t, os.Symlink(outside, tree.Root.Name()+"/folder"))
	require.NoError(t, os.Symlink(outside+"/f", tree.Root.Name()+"/link"))
	require.NoError(t, unix.Mkfifo(tree.Root.Name()+"/.gitignore", 0o644))
	result, err := Grep(t.Context(), tree, Query{Pattern: "^needle$"})
	require.NoError(t, err)
	assert.Equal(t, "crlf:1:needle\nplain:1:needle\nwide:1:needle\n", result.String())
	for _, tree.Start = range []string{"folder", "folder/f", "link", "hidden/f", ".gitignore", "..", outside} {
		_, err := Grep(t.Context(), tree, Query{Pattern: "needle"})
		assert.Error(t, err, tree.Start)
	}
}

func TestGrepShowsTheMatchInALongLine(t *testing.T) {
	tree := plant(t, map[string]string{"f": strings.Repeat("é", 200_000) + "needle" + strings.Repeat("é", 1000)})
	result, err := Grep(t.Context(), tree, Query{Pattern: "needle"})
	require.NoError(t, err)
	assert.Regexp(t, `^f:1:…é{50}needleé{147}…\n$`, result.Text)
}

func TestBudgetKeepsTheFirstMatches(t *testing.T) {
	files := map[string]string{}
	for i := range 300 {
		files[fmt.Sprintf("d%d/f%03d", i/100, i)] = "x\nx\n"
	}
	result, err := Grep(t.Context(), plant(t, files), Query{Pattern: "x", Budget: 40})
	require.NoError(t, err)
	assert.Equal(t, "d0/f000:1:x\nd0/f000:2:x\nd0/f001:1:x\n(597 more matches, of 600 in 300 files; narrow the pattern or the path)\n", result.String())
}

func TestGrepErrors(t *testing.T) {
	tree := plant(t, map[string]string{"f": "x"})
	for want, q := range map[string]Query{
		"the character itself": {Pattern: "f("}, "line break": {Pattern: `a\nb`}, "unclosed": {Glob: "[a"}, "leaves": {Glob: "../*"},
	} {
		_, err := Grep(t.Context(), tree, q)
		assert.ErrorContains(t, err, want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Grep(ctx, tree, Query{Pattern: "x"})
	assert.ErrorIs(t, err, context.Canceled)
}

// plainGrep is the obvious, slow way to the same result.
func plainGrep(content, pattern string, context int) string {
	re, lines := regexp.MustCompile(pattern), slices.Collect(strings.Lines(content))
	hits := make([]bool, len(lines))
	for i, line := range lines {
		lines[i] = strings.TrimSuffix(line, "\n")
		hits[i] = re.MatchString(lines[i])
	}
	var b strings.Builder
	for i, line := range lines {
		if hits[i] {
			fmt.Fprintf(&b, "f:%d:%s\n", i+1, line)
		} else if slices.Contains(hits[max(i-context, 0):min(i+context+1, len(hits))], true) {
			fmt.Fprintf(&b, "f-%d-%s\n", i+1, line)
		}
	}
	return b.String()
}

func TestGrepAgreesWithPackageRegexp(t *testing.T) {
	tree := plant(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`(\(\?i\))?\^?(([qZké .]|\\b|\\w|\[\^q\]|\(qZ\|kq\)|[qZ][*+?])\|?){1,4}\$?`).Draw(t, "pattern")
		content := rapid.StringMatching(`([qQzZkK\x{212a}éÉ ]{0,8}\n){0,12}[qZ]{0,2}`).Draw(t, "content")
		// Padding moves the drawn lines across the edge of a chunk.
		content = strings.Repeat(strings.Repeat("-", 255)+"\n", rapid.SampledFrom([]int{0, 255}).Draw(t, "padding")) +
			strings.Repeat("-", rapid.IntRange(200, 255).Draw(t, "shift")) + "\n" + content
		context := rapid.IntRange(0, 3).Draw(t, "context")
		write(t, tree.Root.Name(), map[string]string{"f": content})
		result, err := Grep(t.Context(), tree, Query{Pattern: pattern, Context: context, Budget: 1 << 20})
		require.NoError(t, err)
		require.Equal(t, plainGrep(content, pattern, context), result.Text)
	})
}

func TestGrepSurvivesAPatternWithTooManyStates(t *testing.T) {
	var content strings.Builder
	for i := range 1 << 13 {
		content.WriteString(strings.NewReplacer("0", "a", "1", "b").Replace(fmt.Sprintf("%016b\n", i*7)))
	}
	const pattern = `[ac][ab]{12}$`
	result, err := Grep(t.Context(), plant(t, map[string]string{"f": content.String()}), Query{Pattern: pattern, Budget: 1 << 20})
	require.NoError(t, err)
	assert.Equal(t, plainGrep(content.String(), pattern, 0), result.Text)
}
