package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
)

// buildBeside builds a Go program where any user can run it.
func buildBeside(name, pkg string) func(*testing.T) string {
	build := sync.OnceValues(func() (string, error) {
		path := filepath.Join(filepath.Dir(binary), name)
		cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, pkg)
		cmd.Stderr = os.Stderr
		return path, cmd.Run()
	})
	return func(t *testing.T) string {
		path, err := build()
		require.NoError(t, err)
		return path
	}
}

var (
	mockUpstream       = buildBeside("mock-upstream", "./testdata/upstream")
	conformanceFixture = buildBeside("everything-server", "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
)

var allowEverything = []args{{"tool": "*", "action": "allow"}}

// Proxy configures upstreams, as JSON like a client's. An entry with neither a command nor a url runs the mock.
func (f *fixture) Proxy(servers map[string]args, rules ...args) {
	f.t.Helper()
	for _, entry := range servers {
		if entry["command"] == nil && entry["url"] == nil {
			entry["command"] = mockUpstream(f.t)
		}
	}
	f.Configure(asJSON(args{"mcpServers": servers, "rules": rules}))
}

// mockTools is MOCK_TOOLS for tools with these names.
func mockTools(names ...string) string {
	var tools []args
	for _, name := range names {
		tools = append(tools, args{"name": name, "description": "is " + name, "inputSchema": args{"type": "object"}})
	}
	return asJSON(tools)
}

// Upstream calls an upstream's tool, and returns the result and its text.
func (c *client) Upstream(tool string, arguments args) (*mcp.CallToolResult, string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	require.NoError(c.t, err)
	var texts []string
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	return result, strings.Join(texts, "\n")
}

// Says calls an upstream's tool that must succeed.
func (c *client) Says(tool string, arguments args) string {
	c.t.Helper()
	result, text := c.Upstream(tool, arguments)
	require.False(c.t, result.IsError, "%s %v\n%.2000s", tool, arguments, text)
	return text
}

// Errs calls an upstream's tool that must fail.
func (c *client) Errs(tool string, arguments args) string {
	c.t.Helper()
	result, text := c.Upstream(tool, arguments)
	require.True(c.t, result.IsError, "%s %v\n%.2000s", tool, arguments, text)
	return text
}

// AwaitUpstreams waits until none is starting any more, and returns the session's status.
func (c *client) AwaitUpstreams(f *fixture) (status string) {
	c.t.Helper()
	f.Await("the upstreams to start", func() bool {
		c.ToolNames()
		status = c.Must("session_status", nil).Shown
		return !strings.Contains(status, ": starting")
	})
	return status
}

// NamesFrom lists the tools whose names start with prefix.
func (c *client) NamesFrom(prefix string) []string {
	return slices.DeleteFunc(c.ToolNames(), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// State returns all that the runtime has stored, apart from the files whose names start with except.
func (f *fixture) State(except string) string {
	return f.Host(fmt.Sprintf("find ~/.local/state/mcp-runtime ~/.config/mcp-runtime/lock.json -type f ! -name '%s*' -exec cat {} +", except))
}
