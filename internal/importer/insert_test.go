package importer

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/config"
)

func TestInsertChangesNoOtherByte(t *testing.T) {
	e := entry{Command: "my server", Args: []string{"--x: y", "#", "é\n"}, Env: map[string]string{"A": "${A}", "B": "no"}}
	for _, before := range []string{
		"", "# only a comment", "rules: [] # mine\n", "\ufeffrules: []\r\n", "{}", "\ufeff{\"rules\": []}", "mcpServers:", "mcpServers: {} # none\n",
		"mcpServers: # mine\n    old:\n        command: x\nrules: []\n", `{"rules": [{"tool": "x", "reason": "é", "action": "deny"}], "mcpServers": {"old": {"command": "x"}}}`,
	} {
		text, added, err := insert([]byte(before), "new: one", e)
		require.NoError(t, err, before)
		parsed, err := config.Parse(text, config.Origin{})
		require.NoError(t, err, string(text))
		require.Equal(t, e.Args, parsed.Servers["new: one"].Args, string(text))
		require.Equal(t, e.Env, parsed.Servers["new: one"].Env)
		for _, addition := range slices.Backward(added) {
			text = bytes.Replace(text, []byte(addition), nil, 1)
		}
		require.Equal(t, before, string(text))
	}
}
