package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// beside returns another path of the server at url.
func beside(url, path string) string { return strings.TrimSuffix(url, "/mcp") + path }

// fetched returns a page's status and text, or the error.
func fetched(transport http.RoundTripper, url string) string {
	response, err := (&http.Client{Transport: transport, Timeout: patience}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a short text fails the comparison
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

// freeAddress returns one on a loopback host of its own, from which no connection takes a port.
func freeAddress(t *testing.T, host string) string {
	listener, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestProbesAndMetrics(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(`rules: [{tool: bash, pattern: "rm *", action: deny}]`)
	scraped := freeAddress(t, "127.0.9.1")
	url, _ := f.ServeHTTP("--structured", "--metrics", scraped)
	assert.Equal(t, "200 ok\n", fetched(nil, beside(url, "/healthz")))
	assert.Equal(t, "200 ready\n", fetched(nil, beside(url, "/readyz")))
	assert.Regexp(t, "^401", fetched(nil, beside(url, "/metrics")))
	assert.Regexp(t, "^404", fetched(nil, "http://"+scraped+"/mcp"))
	assert.Equal(t, "[]\n", f.CLI("sessions", "--json").Stdout, "the trial leaves no trace")

	c := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "private"})
	c.Out("true")
	c.Fails("false")
	c.Refused("deny", "bash_run", args{"command": "rm x"})
	c.Call("bash_run", args{"command": "sleep 60", "timeout_ms": 1})
	c.Call("fs_read", args{"path": "absent"})
	c.Call("tool_call", args{"name": "private"})
	for _, page := range []string{fetched(nil, "http://"+scraped+"/metrics"), fetched(withHeaders{}, beside(url, "/metrics"))} {
		assert.Subset(t, strings.Split(page, "\n"), []string{
			`mcp_runtime_calls_total{tool="bash_run",outcome="ok"} 2`,
			`mcp_runtime_calls_total{tool="bash_run",outcome="deny"} 1`,
			`mcp_runtime_calls_total{tool="bash_run",outcome="timeout"} 1`,
			`mcp_runtime_calls_total{tool="fs_read",outcome="error"} 1`,
			`mcp_runtime_calls_total{tool="other",outcome="error"} 1`,
			`mcp_runtime_call_duration_seconds_bucket{tool="bash_run",le="+Inf"} 4`,
			`mcp_runtime_draining 0`,
		})
		assert.NotContains(t, page, "private")
	}
}

func TestAServerThatCannotStartASandboxIsAliveButNotReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Launcher = launcher("-Urm", "mount --bind /dev/null /proc/uptime")
	url, _ := f.ServeHTTP()
	assert.Equal(t, "200 ok\n", fetched(nil, beside(url, "/healthz")))
	assert.Regexp(t, "^503 no sandbox can start", fetched(nil, beside(url, "/readyz")))
}

var listening = &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {}}

// midCall starts a command that runs until the workspace has a file "go", and returns what waits for its text.
func midCall(f *fixture, c *client) (text func() string) {
	done := make(chan string, 1)
	go func() {
		result, err := c.CallTool(f.t.Context(), &mcp.CallToolParams{Name: "bash_run", Arguments: args{"command": "touch started; until [ -e go ]; do sleep 0.02; done; echo finished"}})
		done <- fmt.Sprint(asJSON(result), err)
	}()
	f.Await("the command to start", func() bool { return f.Exists("started") })
	return func() string { return <-done }
}

func terminate(f *fixture, server *exec.Cmd, url string) {
	require.NoError(f.t, server.Process.Signal(syscall.SIGTERM))
	f.Await("the drain to begin", func() bool { return fetched(nil, beside(url, "/readyz")) == "503 draining\n" })
}

func TestSIGTERMLetsARunningCallFinish(t *testing.T) {
	t.Parallel()
	for _, era := range []string{oldEra, newEra} {
		f := newFixture(t).Unruled("")
		url, server := f.ServeHTTP("--structured", "--drain", "1h")
		// It listens for changes, on a stream that must not hold up the drain.
		// With the SDK's usual retries, or that stream's end could overtake the result.
		c := f.connect(&mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: withHeaders{}}}, route{Era: era, Options: listening})
		text := midCall(f, c)
		terminate(f, server, url)
		assert.Equal(t, "200 ok\n", fetched(nil, beside(url, "/healthz")))
		late := c.Call("fs_write", args{"path": "late", "content": ""})
		assert.Contains(t, late.Shown, "shutting down, and nothing ran")
		assert.Positive(t, late.RetryAfterMS)
		assert.False(t, f.Exists("late"))
		f.Write("go", "")
		assert.Contains(t, text(), `"stdout":"finished\n"`)
		require.NoError(t, server.Wait())
	}
}

func TestADrainEndsAtItsLimitOrASecondSignal(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"10ms", "1h"} {
		f := newFixture(t).Unruled("")
		url, server := f.ServeHTTP("--drain", limit)
		text := midCall(f, f.Dial(url, route{}, nil))
		if limit == "1h" {
			terminate(f, server, url)
		}
		require.NoError(t, server.Process.Signal(syscall.SIGTERM))
		require.NoError(t, server.Wait())
		assert.NotContains(t, text(), `finished\n`)
		assert.Contains(t, f.CLI("log").Stdout, "its server stopped")
	}
}

func TestAFullServerRefusesWithAHintAndStaysReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	url, _ := f.ServeHTTP("--harness", "--max-sandboxes=1")
	c := f.Dial(url, route{}, nil)
	only := c.Must("sandbox_create", nil).Session
	for tool, arguments := range map[string]args{"sandbox_create": nil, "sandbox_fork": {"session": only}, "bash_run": {"session": "other", "command": "true"}} {
		refused := c.Call(tool, arguments)
		require.True(t, refused.IsError, tool)
		assert.Equal(t, 1000, refused.RetryAfterMS, tool)
	}
	assert.Equal(t, "200 ready\n", fetched(nil, beside(url, "/readyz")))
	assert.Subset(t, strings.Split(fetched(withHeaders{}, beside(url, "/metrics")), "\n"), []string{"mcp_runtime_sandboxes 1", "mcp_runtime_sandboxes_limit 1"})
	c.Must("sandbox_destroy", args{"session": only})
	c.Must("sandbox_create", nil)
}
