package content

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
)

func openStore(t *testing.T, stateDir, name string, budget int64) *Store {
	store := Open(filepath.Join(stateDir, name), Limits{StateDir: stateDir, StoreGlob: "*", Budget: func() int64 { return budget }})
	t.Cleanup(store.Close)
	return store
}

// putFile creates a file with data at path, and stores it with put.
func putFile(t *testing.T, path string, data []byte, class Class, put func(Class, *beneath.Node) (Ref, error)) Item {
	require.NoError(t, os.WriteFile(path, data, 0o644))
	path, err := filepath.EvalSymlinks(path)
	require.NoError(t, err)
	node, err := beneath.Host().OpenNode(path)
	require.NoError(t, err)
	defer node.Close()
	ref, err := put(class, node)
	require.NoError(t, err)
	return Item{Ref: ref, Size: int64(len(data)), ModTime: node.ModTime().UnixNano()}
}

func TestReadItemDetectsDamage(t *testing.T) {
	data := bytes.Repeat([]byte("content"), 1000)
	stateDir, path := t.TempDir(), filepath.Join(t.TempDir(), "file")
	store := openStore(t, stateDir, "store", 0)
	ref, err := store.PutBytes(User, data, history.Hash(data))
	require.NoError(t, err)
	items := map[string]Item{"pack": {Ref: ref, Size: int64(len(data)), Hash: history.Hash(data)}, "copy": putFile(t, path, data, User, store.PutCopy)}
	items["link"] = putFile(t, path, data, User, store.PutLink)
	require.NoError(t, os.Remove(path))
	store.Flush()
	for name, item := range items {
		actual, err := store.ReadItem(item)
		require.NoError(t, err, name)
		assert.Equal(t, data, actual, name)

		stored := store.ObjectPath(item.Ref)
		info, err := os.Stat(stored)
		require.NoError(t, err)
		storedData, err := os.ReadFile(stored)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(stored, bytes.Replace(storedData, []byte("content"), []byte("cOntent"), 1), 0o600))
		require.NoError(t, os.Chtimes(stored, info.ModTime(), info.ModTime()))
		_, err = store.ReadItem(item)
		assert.ErrorIs(t, err, ErrDamaged, name)
	}
}

func TestDetachedLinkKeepsItsContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	store := openStore(t, t.TempDir(), "store", 0)
	item := putFile(t, path, []byte("old"), User, store.PutLink)
	require.NoError(t, store.Detach(item.Ref))
	require.NoError(t, os.WriteFile(path, []byte("new"), 0o644))
	actual, err := store.ReadItem(item)
	require.NoError(t, err)
	assert.Equal(t, "old", string(actual))
}

func TestEvictionSpansStoresAndSparesUserContent(t *testing.T) {
	const budget = 256 << 10
	stateDir, path := t.TempDir(), filepath.Join(t.TempDir(), "file")
	data := bytes.Repeat([]byte("x"), budget/4)
	first, second := openStore(t, stateDir, "first", budget), openStore(t, stateDir, "second", budget)
	user, oldest := putFile(t, path, data, User, first.PutCopy), putFile(t, path, data, Regenerable, first.PutCopy)
	first.Flush()
	require.True(t, first.Has(oldest))
	var newest Item
	for range 8 {
		newest = putFile(t, path, data, Regenerable, second.PutCopy)
		second.Flush()
	}
	assert.Equal(t, []bool{true, false, true}, []bool{first.Has(user), first.Has(oldest), second.Has(newest)})

	_, err := second.PutBytes(Regenerable, make([]byte, budget+1), "")
	assert.ErrorIs(t, err, ErrNoBudget)
}
