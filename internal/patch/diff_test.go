package patch

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
)

func TestDiffLooksLikeGits(t *testing.T) {
	got := Diff(Change{&File{"f", 0o644, []byte("1\n2\n3\n4\n5\n6")}, &File{"f", 0o755, []byte("1\n2\n3\n4\nx\n6")}})
	assert.Equal(t, "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n--- a/f\n+++ b/f\n"+
		"@@ -2,5 +2,5 @@\n 2\n 3\n 4\n-5\n+x\n 6\n\\ No newline at end of file\n", string(got))
}

var oddNames = []string{"f", "d/g", "a b", "b/ x ", " lead", "é", "q\"\\", "tab\t", "line\n", "-r", "\xff", "x b/y", "a/a"}

func drawFile(t *rapid.T, path string, like *File) *File {
	mode := rapid.SampledFrom([]fs.FileMode{0o644, 0o644, 0o644, 0o755, fs.ModeSymlink | 0o777}).Draw(t, "mode")
	if mode.Type() != 0 {
		return &File{path, mode, []byte(rapid.StringMatching(`t[a-c /]{0,3}`).Draw(t, "target"))}
	}
	line := rapid.SampledFrom([]string{"a\n", "a\n", "b\n", "c\n", "\n", "c\r\n", "-- x\n", "++ y\n", "@@\n", "é \n", "end", "\r"})
	pieces := rapid.SliceOfN(rapid.OneOf(line, line, line, line, rapid.SampledFrom([]string{"a\n", "b\n", "\x00", "\xe9"})), 0, 30)
	var data []byte
	if like != nil {
		data = slices.Clone(like.Data)
	}
	for range rapid.IntRange(0, 3).Draw(t, "edits") {
		at := rapid.IntRange(0, len(data)).Draw(t, "at")
		end := rapid.IntRange(at, len(data)).Draw(t, "end")
		for _, piece := range pieces.Draw(t, "pieces") {
			data = slices.Insert(data, end, []byte(piece)...)
		}
		data = slices.Delete(data, at, end)
	}
	return &File{path, mode, data}
}

func drawChanges(t *rapid.T) (changes []Change) {
	paths := rapid.Permutation(oddNames).Draw(t, "paths")
	for i := range rapid.IntRange(1, 6).Draw(t, "files") {
		old := drawFile(t, paths[2*i], nil)
		changed := drawFile(t, old.Path, old)
		moved := &File{paths[2*i+1], changed.Mode, changed.Data}
		changes = append(changes, rapid.SampledFrom([]Change{{old, changed}, {old, moved}, {old, nil}, {nil, changed}}).Draw(t, "change"))
	}
	return changes
}

type tree map[string]string

func (tr tree) add(f *File) {
	if f != nil {
		tr[f.Path] = fmt.Sprintf("%s %q", gitMode(f.Mode), f.Data)
	}
}

func readFile(dir, path string) (*File, error) {
	name := filepath.Join(dir, path)
	info, err := os.Lstat(name)
	if err != nil {
		return nil, nil
	}
	if target, err := os.Readlink(name); err == nil {
		return &File{path, info.Mode(), []byte(target)}, nil
	}
	data, err := os.ReadFile(name)
	return &File{path, info.Mode(), data}, err
}

func TestGitAndApplyBothAcceptEveryDiff(t *testing.T) {
	git, base := testtools.Path(t, "git"), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		require.NoError(t, err)
		changes, want := drawChanges(t), tree{}
		for _, c := range changes {
			want.add(c.New)
			if c.Old == nil {
				continue
			}
			name := filepath.Join(dir, c.Old.Path)
			require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
			if c.Old.Mode.Type() != 0 {
				require.NoError(t, os.Symlink(string(c.Old.Data), name))
			} else {
				require.NoError(t, os.WriteFile(name, c.Old.Data, c.Old.Mode))
			}
		}
		onDisk := func() tree {
			found := tree{}
			for _, path := range oddNames {
				file, err := readFile(dir, path)
				require.NoError(t, err)
				found.add(file)
			}
			return found
		}
		diff := Diff(changes...)
		require.True(t, utf8.Valid(diff))
		if len(diff) == 0 {
			require.Equal(t, want, onDisk())
			return
		}

		p, err := Parse(string(diff))
		require.NoError(t, err, "%s", diff)
		applied, err := p.Apply(func(path string) (*File, error) { return readFile(dir, path) })
		if err != nil {
			require.ErrorContains(t, err, "only ASCII", "%s", diff) // unlike git, it will not mix encodings
		} else {
			ours := onDisk()
			for _, c := range applied {
				if c.Old != nil {
					delete(ours, c.Old.Path)
				}
				ours.add(c.New)
			}
			require.Equal(t, want, ours, "%s", diff)
		}

		cmd := exec.Command(git, "apply")
		cmd.Dir, cmd.Stdin, cmd.Env = dir, bytes.NewReader(diff), []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + base}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s\n%s", out, diff)
		require.Equal(t, want, onDisk(), "%s", diff)
	})
}

func BenchmarkDiff(b *testing.B) {
	for name, c := range map[string]struct{ lines, every int }{
		"one line of 80KB": {2000, 1500}, "each tenth line of 8MB": {200_000, 10}, "all of 8MB": {200_000, 1},
	} {
		var before, after []byte
		for i := 1; i <= c.lines; i++ {
			line := fmt.Sprintf("\tvalue%d := compute(input) // a step\n", i)
			if before = append(before, line...); i%c.every == 0 {
				line = "//" + line
			}
			after = append(after, line...)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Diff(Change{&File{"f", 0, before}, &File{"f", 0, after}})
			}
		})
	}
}
