package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/pkoukk/tiktoken-go"
	vocabularies "github.com/pkoukk/tiktoken-go-loader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ListedTools returns what a server with these flags shows a model.
func (f *fixture) ListedTools(flags ...string) (tools []*mcp.Tool, instructions string) {
	c := f.connect(&mcp.CommandTransport{Command: f.Command(binary, append([]string{"serve"}, flags...)...)}, route{})
	defer c.Close()
	for tool, err := range c.Tools(f.t.Context(), nil) {
		require.NoError(f.t, err)
		tools = append(tools, tool)
	}
	return tools, c.InitializeResult().Instructions
}

func argumentsOf(t *testing.T, tool *mcp.Tool) (schema *jsonschema.Schema) {
	require.NoError(t, json.Unmarshal([]byte(asJSON(tool.InputSchema)), &schema))
	return schema
}

func TestToolDefinitionsAreSmallAndFlat(t *testing.T) {
	t.Parallel()
	tools, instructions := newFixture(t).ListedTools()
	tiktoken.SetBpeLoader(vocabularies.NewOfflineLoader())
	tokenizer, err := tiktoken.GetEncoding("o200k_base")
	require.NoError(t, err)
	definitions, told := len(tokenizer.EncodeOrdinary(asJSON(tools))), len(tokenizer.EncodeOrdinary(instructions))
	t.Logf("%d tools take %d tokens, and the instructions %d", len(tools), definitions, told)
	assert.Less(t, definitions+told, 3000)
	assert.Less(t, told, 100)

	var writers, openWorld []string
	for _, tool := range tools {
		if !tool.Annotations.ReadOnlyHint {
			writers = append(writers, tool.Name)
		}
		if *tool.Annotations.OpenWorldHint {
			openWorld = append(openWorld, tool.Name)
		}
		for name, argument := range argumentsOf(t, tool).Properties {
			for _, inner := range []*jsonschema.Schema{argument.Items, argument.AdditionalProperties} {
				assert.True(t, inner == nil || inner.Type == "string", "%s.%s holds more than text", tool.Name, name)
			}
			assert.True(t, argument.Type != "" && argument.Properties == nil, "%s.%s needs one plain type", tool.Name, name)
		}
	}
	assert.ElementsMatch(t, strings.Fields("bash_run bash_exec bash_job fs_write fs_edit fs_patch lsp_rename hooks_format hooks_check hooks_test session_undo"), writers)
	assert.ElementsMatch(t, strings.Fields("bash_run bash_exec bash_job hooks_check hooks_test"), openWorld)
}
