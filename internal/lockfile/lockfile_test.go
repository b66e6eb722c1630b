package lockfile

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUpdatesKeepEachOtherAndUnknownSections(t *testing.T) {
	path := Beside(filepath.Join(t.TempDir(), "config.yaml"))
	require.NoError(t, os.WriteFile(path, []byte("\ufeff"+`{"version":1,"pins":{"images":{"a":{"n":9007199254740993}}}}`), 0o600))
	var writers sync.WaitGroup
	for i := range 10 {
		writers.Go(func() {
			assert.NoError(t, Update(path, func(f *File) error { return f.Set("tools", strconv.Itoa(i), i) }))
		})
	}
	writers.Wait()
	file, err := Read(path)
	require.NoError(t, err)
	require.Len(t, file.Pins["tools"], 10)
	require.Contains(t, string(file.Pins["images"]["a"]), "9007199254740993")

	require.NoError(t, os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	require.ErrorContains(t, Update(path, func(*File) error { return nil }), "upgrade mcp-runtime")
}
