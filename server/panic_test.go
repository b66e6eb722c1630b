package server

import (
	"encoding/json"
	"io"
	"log/slog"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
	"mcp-runtime/tools"
)

func TestAPanicFailsOneCall(t *testing.T) {
	for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	options, err := Options{Workspace: t.TempDir(), Session: "one"}.Resolve()
	require.NoError(t, err)
	r, err := New(options)
	require.NoError(t, err)
	defer r.Close()
	broken := r.tools[0]
	broken.Name, broken.Parse = "broken", func(json.RawMessage) (tools.Action, json.RawMessage, error) { panic("on purpose") }
	r.tools = append(r.tools, broken)

	fromClient, toServer := io.Pipe()
	fromServer, toClient := io.Pipe()
	go r.ServeStdio(t.Context(), fromClient, toClient) //nolint:errcheck // the calls tell
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.IOTransport{Reader: fromServer, Writer: toServer}, nil)
	require.NoError(t, err)
	defer client.Close()

	result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: "broken"})
	require.NoError(t, err)
	require.True(t, result.IsError)
	require.Contains(t, result.Content[0].(*mcp.TextContent).Text, "on purpose")

	result, err = client.CallTool(t.Context(), &mcp.CallToolParams{Name: "session_status"})
	require.NoError(t, err)
	require.False(t, result.IsError)
	require.Contains(t, r.Call(t.Context(), call.Request{Session: options.SessionKey(), Tool: "session_history"}).Text, "broken")
}
