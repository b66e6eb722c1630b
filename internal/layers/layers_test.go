package layers

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
)

func TestEveryChangeOfTheHostMakesANewBase(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	dir, file := root+"/work", root+"/work/sub/file"
	require.NoError(t, os.MkdirAll(dir+"/sub", 0o755))
	require.NoError(t, os.WriteFile(dir+"/linked", []byte("one"), 0o644))
	require.NoError(t, os.Link(dir+"/linked", root+"/elsewhere"))
	open, err := os.Create(file)
	require.NoError(t, err)
	defer open.Close()
	store, err := Open(root + "/state")
	require.NoError(t, err)
	base := func() string {
		id, notes, err := store.CopyBase(root+"/holder", dir)
		require.NoError(t, err)
		require.Empty(t, notes)
		return id
	}
	for _, change := range []struct {
		name string
		make func() error
	}{
		{"a write to a file that stays open", func() error { _, err := open.WriteString("text"); return err }},
		{"a mode", func() error { return os.Chmod(file, 0o700) }},
		{"a time", func() error { return os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)) }},
		{"a write by another name", func() error { return os.WriteFile(root+"/elsewhere", []byte("two"), 0) }},
		{"a rename", func() error { return os.Rename(file, file+"2") }},
		{"another folder in its place", func() error { return errors.Join(os.Rename(dir, dir+".old"), os.Mkdir(dir, 0o755)) }},
	} {
		before := base()
		require.Equal(t, before, base(), "sessions share a base")
		require.NoError(t, change.make())
		after := base()
		assert.NotEqual(t, before, after, change.name)
		assert.Equal(t, listing(t, dir), listing(t, store.Files(after)), change.name)
	}
}

func listing(t *testing.T, dir string) (all []any) {
	require.NoError(t, archive.Folder{Root: beneath.Host(), Path: dir}.Entries(func(header *tar.Header, content io.Reader) (err error) {
		var data []byte
		if content != nil {
			data, err = io.ReadAll(content)
		}
		all = append(all, *header, string(data))
		return err
	}))
	return all
}

func TestChangesMadeAfterASyncAreNotTrustedAfterAReboot(t *testing.T) {
	store, err := Open(t.TempDir())
	require.NoError(t, err)
	idle, resumed := t.TempDir(), t.TempDir()
	require.NoError(t, errors.Join(Begin(idle), Begin(resumed)))
	resting := []Resting{Rest(idle), Rest(resumed)}
	require.NoError(t, errors.Join(Begin(resumed), store.Sync(resting...)))
	for holder, wanted := range map[string]bool{idle: true, resumed: false} {
		require.NoError(t, os.Remove(filepath.Join(changesIn(holder), bootLink)))
		_, whole := HasChanges(holder)
		assert.Equal(t, wanted, whole)
	}
}
