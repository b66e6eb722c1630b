package archive

import (
	"archive/tar"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/beneath"
)

// entriesFrom reads four bytes an entry, out of names and targets that invite an escape.
func entriesFrom(choices []byte, outside string) Source {
	words := []string{"a", "b", "a/b", "b/a", "a/victim", "b/new", "a/.wh.victim", "a/.wh..wh..opq", ".wh.a", ".wh...", ".", "..", "../outside", "../outside/victim", "/", outside, outside + "/victim"}
	kinds := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeChar}
	return func(visit Visit) error {
		for ; len(choices) >= 4; choices = choices[4:] {
			header := &tar.Header{
				Typeflag: kinds[int(choices[0])%len(kinds)], Name: words[int(choices[1])%len(words)], Linkname: words[int(choices[2])%len(words)],
				Mode: int64(choices[3]) << 4, Size: 1,
			}
			_ = visit(header, strings.NewReader("x")) // going on after a refusal reaches more states
		}
		return nil
	}
}

func describe(t *testing.T, dir string) (all []any) {
	require.NoError(t, Folder{Root: beneath.Host(), Path: dir}.Entries(func(header *tar.Header, content io.Reader) error {
		stat, err := beneath.Host().Lstat(filepath.Join(dir, header.Name))
		all = append(all, *header, stat.Nlink, stat.Ino)
		return err
	}))
	return all
}

func FuzzNothingLeadsOutside(f *testing.F) {
	random := rand.NewChaCha8([32]byte{1})
	for i := range 60 {
		choices := make([]byte, 64)
		_, _ = random.Read(choices)
		f.Add(uint8(i), choices)
	}
	f.Fuzz(func(t *testing.T, style uint8, choices []byte) {
		root, err := filepath.EvalSymlinks(t.TempDir())
		require.NoError(t, err)
		outside := root + "/outside"
		require.NoError(t, os.Mkdir(outside, 0o755))
		require.NoError(t, os.WriteFile(outside+"/victim", []byte("untouched"), 0o644))
		before := describe(t, outside)
		_ = Target{Style: Style(style % 3)}.UnpackAt(root+"/inside", entriesFrom(choices, outside)) // a mode may forbid the rest
		assert.Equal(t, before, describe(t, outside))
		require.NoError(t, RemoveAll(root+"/inside"))
		left, _ := os.ReadDir(root)
		assert.Len(t, left, 1)
	})
}

func TestImageLayersWhiteOutOnlyEarlierOnes(t *testing.T) {
	dir := t.TempDir()
	for _, layer := range [][]string{{"gone", "kept", "opaque/old", "opaque/sub/old"}, {".wh.gone", "opaque/sub/new", "opaque/.wh..wh..opq"}} {
		var stream bytes.Buffer
		writer := tar.NewWriter(&stream)
		for _, name := range layer {
			require.NoError(t, writer.WriteHeader(&tar.Header{Name: name, Mode: 0o6755}))
		}
		require.NoError(t, writer.Close())
		require.NoError(t, Target{Style: Image}.UnpackAt(dir, Tar(&stream)))
	}
	root, err := beneath.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	var names []string
	for name := range root.Walk("/") {
		names = append(names, name)
	}
	assert.ElementsMatch(t, []string{"kept", "opaque", "opaque/sub", "opaque/sub/new"}, names)
	stat, _ := root.Lstat("kept")
	assert.EqualValues(t, 0o755, stat.Mode&0o7777, "no set-id bits")
}
