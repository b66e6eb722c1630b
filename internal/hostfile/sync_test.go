package hostfile

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func replaceSync(t *testing.T, replacement func(*os.File) error) {
	original := syncFile
	syncFile = replacement
	t.Cleanup(func() { syncFile = original })
}

func readText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestWriteSyncsFileBeforeRenameAndDirectoryAfter(t *testing.T) {
	dir := t.TempDir()
	path := dir + "/file"
	var events []string
	replaceSync(t, func(file *os.File) error {
		synced := "directory"
		if file.Name() != dir {
			synced = "file with " + readText(t, file.Name())
		}
		events = append(events, synced+", path has "+readText(t, path))
		return nil
	})
	require.NoError(t, WriteUnsynced(path, []byte("old")))
	assert.Empty(t, events)
	require.NoError(t, Write(path, []byte("new")))
	assert.Equal(t, []string{"file with new, path has old", "directory, path has new"}, events)
}

func TestWriteRetainsOldFileWhenSyncFails(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Write(dir+"/file", []byte("old")))
	replaceSync(t, func(*os.File) error { return syscall.EIO })
	require.ErrorIs(t, Write(dir+"/file", []byte("new")), syscall.EIO)
	assert.Equal(t, "old", readText(t, dir+"/file"))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestSyncDirectoryIgnoresOnlyUnsupportedFilesystems(t *testing.T) {
	for injected, expected := range map[error]error{syscall.EINVAL: nil, syscall.ENOTSUP: nil, syscall.EIO: syscall.EIO} {
		replaceSync(t, func(*os.File) error { return injected })
		assert.Equal(t, expected, syncDirectory(t.TempDir()))
	}
}

func TestMkdirAllSyncsParentOfEachNewDirectory(t *testing.T) {
	dir := t.TempDir()
	var synced []string
	replaceSync(t, func(file *os.File) error {
		synced = append(synced, file.Name())
		return nil
	})
	for range 2 {
		require.NoError(t, MkdirAll(dir+"/a/b", 0o700))
		assert.Equal(t, []string{dir + "/a", dir}, synced)
	}
}
