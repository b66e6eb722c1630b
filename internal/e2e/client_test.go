package e2e

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
)

// The two eras of the protocol.
const (
	oldEra = "2025-11-25"
	newEra = "2026-07-28"
)

const testToken = "dummy-token"

// A route is one way for a client to reach the server.
type route struct {
	HTTP    bool
	Era     string // empty means newEra
	Options *mcp.ClientOptions
}

// onEachRoute runs test over both transports, in both eras.
func onEachRoute(t *testing.T, test func(*testing.T, *fixture, route)) {
	for name, r := range map[string]route{
		"stdio old": {Era: oldEra}, "stdio new": {Era: newEra},
		"http old": {HTTP: true, Era: oldEra}, "http new": {HTTP: true, Era: newEra},
	} {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t), r) })
	}
}

// A client is the SDK's, connected to `mcp-runtime serve --structured`.
type client struct {
	*mcp.ClientSession
	t      *testing.T
	Server *exec.Cmd // nil if the client did not start it
}

// Serve connects over stdio.
func (f *fixture) Serve(args ...string) *client { return f.Connect(route{}, args...) }

// Connect starts a server and connects to it.
func (f *fixture) Connect(r route, args ...string) *client {
	f.t.Helper()
	args = append([]string{"--structured"}, args...)
	if r.HTTP {
		url, server := f.ServeHTTP(args...)
		c := f.Dial(url, r, nil)
		c.Server = server
		return c
	}
	server := f.Command(binary, append([]string{"serve"}, args...)...)
	server.Stderr = os.Stderr
	c := f.connect(&mcp.CommandTransport{Command: server}, r)
	c.Server = server
	return c
}

// ServeHTTP starts a server on loopback that takes testToken, unless the fixture's Env says otherwise.
func (f *fixture) ServeHTTP(args ...string) (url string, server *exec.Cmd) {
	f.t.Helper()
	server = f.Command(binary, append([]string{"serve", "--http", "127.0.0.1:0"}, args...)...)
	server.Env = append([]string{"MCP_RUNTIME_TOKEN=" + testToken}, server.Env...)
	stderr, err := server.StderrPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, server.Start())
	f.t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM)
		_ = server.Wait()
	})
	lines := bufio.NewReader(stderr)
	banner, _ := lines.ReadString('\n')
	go io.Copy(os.Stderr, lines) //nolint:errcheck // ends with the server
	url = regexp.MustCompile(`http://\S+/mcp`).FindString(banner)
	require.NotEmpty(f.t, url, banner)
	return url, server
}

// Dial connects to a running server with testToken and more headers.
func (f *fixture) Dial(url string, r route, headers map[string]string) *client {
	f.t.Helper()
	return f.connect(&mcp.StreamableClientTransport{Endpoint: url, MaxRetries: -1, HTTPClient: &http.Client{Transport: withHeaders(headers)}}, r)
}

type withHeaders map[string]string

func (h withHeaders) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+testToken)
	for name, value := range h {
		req.Header.Set(name, value)
	}
	return http.DefaultTransport.RoundTrip(req)
}

func (f *fixture) connect(transport mcp.Transport, r route) *client {
	f.t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "e2e", Version: "1"}, r.Options).
		Connect(f.t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: cmp.Or(r.Era, newEra)})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { session.Close() })
	return &client{ClientSession: session, t: f.t}
}

// args are a tool's arguments.
type args = map[string]any

// A reply is a result in both its forms.
type reply struct {
	call.Result
	Shown string // the text that a model sees
}

// Call calls a built-in tool. The result may be an error or a refusal.
func (c *client) Call(tool string, arguments args) reply {
	c.t.Helper()
	needSystemPrograms(c.t, arguments)
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	require.NoError(c.t, err)
	return replyOf(c.t, result)
}

func replyOf(t *testing.T, result *mcp.CallToolResult) (r reply) {
	structured, err := json.Marshal(result.StructuredContent)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(structured, &r.Result))
	r.IsError = result.IsError
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			r.Shown += text.Text
		}
	}
	return r
}

// Must is Call for a call that must not fail.
func (c *client) Must(tool string, arguments args) reply {
	c.t.Helper()
	r := c.Call(tool, arguments)
	require.False(c.t, r.IsError, "%s %v\n%s", tool, arguments, r.Shown)
	return r
}

// Run calls bash_run.
func (c *client) Run(command string) reply {
	c.t.Helper()
	return c.Call("bash_run", args{"command": command})
}

// Out runs a command that must exit with 0, and returns its trimmed stdout.
func (c *client) Out(command string) string {
	c.t.Helper()
	r := c.Must("bash_run", args{"command": command})
	require.Zero(c.t, *r.ExitCode, "%s\n%s", command, r.Shown)
	return strings.TrimSpace(r.Stdout)
}

// Fails runs a command that must run and exit with another code than 0.
func (c *client) Fails(command string) reply {
	c.t.Helper()
	r := c.Must("bash_run", args{"command": command})
	require.NotZero(c.t, *r.ExitCode, "%s\n%s", command, r.Shown)
	return r
}

// Unseen runs a script that the rules cannot read, so that only the sandbox stands in its way.
func (c *client) Unseen(script string) reply {
	c.t.Helper()
	return c.Must("bash_run", args{"command": `bash -c "$SCRIPT"`, "env": args{"SCRIPT": script}})
}

// Refused calls a tool that must be refused with decision.
func (c *client) Refused(decision, tool string, arguments args) reply {
	c.t.Helper()
	r := c.Call(tool, arguments)
	require.NotNil(c.t, r.Refusal, "%s %v\n%s", tool, arguments, r.Shown)
	require.Equal(c.t, decision, r.Decision, r.Shown)
	require.True(c.t, r.IsError)
	return r
}

// ToolNames lists the tools.
func (c *client) ToolNames() (names []string) {
	c.t.Helper()
	for tool, err := range c.Tools(c.t.Context(), nil) {
		require.NoError(c.t, err)
		names = append(names, tool.Name)
	}
	return names
}
