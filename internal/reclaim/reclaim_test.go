package reclaim

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mebibyte = 1 << 20

func writeMebibyte(path string) error {
	data := make([]byte, mebibyte)
	rand.Read(data) // incompressible
	return os.WriteFile(path, data, 0o600)
}

func TestFreedBytesCountsAllocatedBlocksAtLastLink(t *testing.T) {
	root := t.TempDir()
	first, second := root+"/first", root+"/second"
	require.NoError(t, errors.Join(
		os.Mkdir(first, 0o700), os.Mkdir(second, 0o700),
		writeMebibyte(first+"/shared"), os.Link(first+"/shared", first+"/duplicate"), os.Link(first+"/shared", second+"/shared"),
		writeMebibyte(root+"/external"), os.Link(root+"/external", first+"/external"), os.Symlink(root, first+"/symlink"),
		os.WriteFile(first+"/sparse", nil, 0o600), os.Truncate(first+"/sparse", 700*mebibyte), os.Chmod(second, 0o500),
	))
	var totals []int64
	for _, remover := range []*Remover{NewDryRun(), NewRemover()} {
		require.NoError(t, remover.RemoveAll(t.Context(), first))
		require.NoError(t, remover.RemoveAll(t.Context(), first))
		assert.Less(t, remover.FreedBytes(), int64(mebibyte/10))
		linkCount, err := remover.CountLinks(second + "/shared")
		require.NoError(t, err)
		assert.EqualValues(t, 1, linkCount)
		require.NoError(t, remover.RemoveAll(t.Context(), second))
		assert.InDelta(t, mebibyte, remover.FreedBytes(), mebibyte/10)
		totals = append(totals, remover.FreedBytes())
	}
	assert.Equal(t, totals[0], totals[1], "the dry run must predict the total")
	assert.NoDirExists(t, second)
	assert.FileExists(t, root+"/external")
}

func TestRemoveAllHandlesPathsLongerThanPathMax(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, root.MkdirAll("tree"+strings.Repeat("/"+strings.Repeat("x", 200), 30), 0o700))
	require.NoError(t, NewRemover().RemoveAll(t.Context(), dir+"/tree"))
	assert.NoDirExists(t, dir+"/tree")
}

func TestRemoveAllStopsWhenCanceled(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, NewRemover().RemoveAll(ctx, dir), context.Canceled)
	assert.DirExists(t, dir)
}
