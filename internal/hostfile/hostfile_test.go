package hostfile

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadRefusesWhatWouldBlockOrIsTooLarge(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(syscall.Mkfifo(dir+"/fifo", 0o600), Write(dir+"/fits", make([]byte, 1<<20)), Write(dir+"/large", make([]byte, 1<<20+1))))
	data, err := Read(dir+"/fits", 1)
	require.NoError(t, err)
	assert.Len(t, data, 1<<20)
	for _, name := range []string{"fifo", "large", "."} {
		_, err := Read(dir+"/"+name, 1)
		assert.ErrorContains(t, err, "not a regular file of at most 1 MiB", name)
	}
}

func TestFailedReplaceLeavesOnlyTheOldFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Write(dir+"/file", []byte("old")))
	before := StampOf(dir + "/file")
	assert.ErrorIs(t, Replace(dir+"/file", func(draft *os.File) error {
		_, err := draft.WriteString("half")
		return errors.Join(err, syscall.ENOSPC)
	}), syscall.ENOSPC)
	entries, _ := os.ReadDir(dir)
	assert.Len(t, entries, 1)
	assert.Equal(t, before, StampOf(dir+"/file"))

	require.NoError(t, Write(dir+"/file", []byte("new")))
	assert.NotEqual(t, before, StampOf(dir+"/file"))
}
