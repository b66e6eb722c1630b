package importer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

func TestImportKeepsARuleForAnAgentInItsOwnFile(t *testing.T) {
	home := t.TempDir()
	i := Import{Client: clientconfig.Cursor, Dirs: xdg.Dirs{Home: home, Config: home, State: home + "/state"}, ConfigFile: home + "/config.yaml"}
	for path, text := range map[string]string{
		i.ConfigFile:                    "rules: [{agent: docs, tool: bash, action: deny}]\n",
		i.Dirs.Agents() + "/docs.md":    "---\ndescription: writes\n---\n",
		i.Client.UserServers(home).Path: `{"mcpServers": {"notes": {"command": "notes"}}}`,
	} {
		require.NoError(t, writeConfig(path, []byte(text)))
	}
	moved, _, err := i.Move()
	require.NoError(t, err)
	assert.Equal(t, []string{"notes"}, moved)
}
