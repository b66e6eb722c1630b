package guard

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

func TestNothingRunsUntilTheMemoryCanBeRead(t *testing.T) {
	workspace, file := t.TempDir(), t.TempDir()+"/secrets.json"
	require.NoError(t, os.WriteFile(file, []byte(`{"version":1,"untr`), 0o600))
	g := New(Options{Workspace: workspace, Rules: policy.Policy{}.Paths("", workspace, "/home/a"), Memory: file})
	defer g.Close()
	g.mu.Lock()
	defer g.mu.Unlock()
	assert.ErrorContains(t, g.failure, "damaged")

	require.NoError(t, xdg.WriteJSON(file, memory{memoryVersion, []string{workspace + "/.env"}}))
	g.rescan()
	assert.NoError(t, g.failure)
	assert.True(t, g.untracked[workspace+"/.env"])
}
