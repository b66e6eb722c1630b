package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryRouteRunsCommandsInOneSession(t *testing.T) {
	onEachRoute(t, func(t *testing.T, f *fixture, r route) {
		c := f.Connect(r)
		require.Equal(t, r.Era, c.InitializeResult().ProtocolVersion)
		require.Contains(t, c.ToolNames(), "bash_run")
		c.Out("greeting=hello")
		require.Equal(t, "hello sandbox", c.Out("echo $greeting $(hostname)"))
	})
}

func TestBothErasShareOneURLAndNoState(t *testing.T) {
	f := newFixture(t)
	url, _ := f.ServeHTTP("--structured")
	older, newer := f.Dial(url, route{Era: oldEra}, nil), f.Dial(url, route{Era: newEra}, nil)
	older.Out("who=old; echo old >/tmp/a")
	require.Equal(t, "none", newer.Out("echo ${who-none}; test ! -e /tmp/a"))

	named := map[string]string{"Mcp-Runtime-Session": "../ours"}
	f.Dial(url, route{Era: oldEra}, named).Out("who=named")
	require.Equal(t, "named", f.Dial(url, route{Era: newEra}, named).Out("echo $who"))
}

func pingOverHTTP(t *testing.T, url string, headers map[string]string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"e2e","version":"1"}}}`))
	require.NoError(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	request.Host = headers["Host"]
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	response.Body.Close()
	return response.StatusCode
}

func TestHTTPChecksTokenOriginAndHost(t *testing.T) {
	f := newFixture(t)
	url, _ := f.ServeHTTP()
	const bearer = "Bearer " + testToken
	for _, c := range []struct {
		headers map[string]string
		status  int
	}{
		{map[string]string{"Authorization": bearer}, 200},
		{map[string]string{"Authorization": bearer, "Origin": strings.TrimSuffix(url, "/mcp")}, 200},
		{nil, 401},
		{map[string]string{"Authorization": bearer + "x"}, 401},
		{map[string]string{"Authorization": bearer, "Origin": "https://other.example"}, 403},
		{map[string]string{"Authorization": bearer, "Origin": "null"}, 403},
		{map[string]string{"Authorization": bearer, "Host": "other.example", "Origin": "http://other.example"}, 403},
		{map[string]string{"Authorization": bearer, "Host": "other.example", "Mcp-Protocol-Version": newEra}, 403},
	} {
		assert.Equal(t, c.status, pingOverHTTP(t, url, c.headers), c.headers)
	}
}

func TestHTTPMakesAndKeepsAToken(t *testing.T) {
	f := newFixture(t)
	f.Env = append(f.Env, "MCP_RUNTIME_TOKEN=")
	const stored = "~/.local/state/mcp-runtime/token"
	first, _ := f.ServeHTTP()
	bearer := map[string]string{"Authorization": "Bearer " + strings.TrimSpace(f.Read(stored))}
	second, _ := f.ServeHTTP()
	for _, url := range []string{first, second} {
		require.Equal(t, 401, pingOverHTTP(t, url, map[string]string{"Authorization": "Bearer "}))
		require.Equal(t, 200, pingOverHTTP(t, url, bearer))
	}
	info, err := os.Stat(f.Path(stored))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())
}

func TestNoAuthIsOnlyForLoopback(t *testing.T) {
	if !offline(t) {
		return
	}
	f := newFixture(t)
	url, _ := f.ServeHTTP("--no-auth")
	require.Equal(t, 200, pingOverHTTP(t, url, nil))
	refused := f.CLI("serve", "--http", "0.0.0.0:0", "--no-auth")
	require.Equal(t, 1, refused.Code)
	require.Contains(t, refused.Stderr, "only on loopback")
}

func TestCancellingKillsTheCommandAndSparesJobs(t *testing.T) {
	onEachRoute(t, func(t *testing.T, f *fixture, r route) {
		t.Parallel()
		c := f.Connect(r)
		c.Must("bash_run", args{"command": "exec sleep 301", "background": true})
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := c.CallTool(ctx, &mcp.CallToolParams{Name: "bash_run", Arguments: args{"command": "echo early; setsid sleep 300 & touch started; sleep 300"}})
			ended <- err
		}()
		f.Await("the command to start", func() bool { return f.Exists("started") })
		cancel()
		require.Error(t, <-ended)
		require.Equal(t, "301", c.Out(listSleeps))
		require.Regexp(t, `(?s)early.*cancelled`, c.Must("session_history", args{"call": 2}).Shown)
	})
}

// listSleeps prints the argument of each sleep in the sandbox.
const listSleeps = `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep -oP 'sleep \K[0-9]+' || true`

func TestLongCallsSendProgressWithRecentOutput(t *testing.T) {
	onEachRoute(t, func(t *testing.T, f *fixture, r route) {
		t.Parallel()
		r.Options = &mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			if req.Params.ProgressToken == "mine" && strings.Contains(req.Params.Message, "step two") {
				assert.NoError(t, os.WriteFile(f.Path("seen"), nil, 0o644))
			}
		}}
		params := &mcp.CallToolParams{Name: "bash_run", Arguments: args{"command": "echo step two; until test -e seen; do sleep 0.05; done"}}
		params.SetProgressToken("mine")
		result, err := f.Connect(r).CallTool(t.Context(), params)
		require.NoError(t, err)
		require.False(t, result.IsError)
	})
}

func TestStdioCarriesOnlyTheProtocolAndSurvivesBadLines(t *testing.T) {
	f := newFixture(t).Unruled("")
	server := f.Command(binary, "serve")
	stdin, err := server.StdinPipe()
	require.NoError(t, err)
	stdout, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	lines := bufio.NewScanner(stdout)
	exchange := func(replies int, messages ...string) (all string) {
		_, err := fmt.Fprintln(stdin, strings.Join(messages, "\r\n"))
		require.NoError(t, err)
		for range replies {
			require.True(t, lines.Scan())
			require.True(t, json.Valid(lines.Bytes()), lines.Text())
			require.Contains(t, lines.Text(), `"jsonrpc":"2.0"`)
			all += lines.Text()
		}
		return all
	}
	exchange(1, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`,
		`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	require.Contains(t, exchange(1, "", "not json"), "-32700")

	// If cat had our stdin, it would eat the ping.
	both := exchange(2, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"bash_run","arguments":{"command":"cat; echo noise >/dev/stdout; echo more >&2"}}}`,
		`{"jsonrpc":"2.0","id":3,"method":"ping"}`)
	require.Contains(t, both, `"id":3`)
	require.Contains(t, both, `noise\n[stderr]\nmore\n[exit 0]`)
	require.NotContains(t, both, "structuredContent")

	stdin.Close()
	require.False(t, lines.Scan(), lines.Text())
	require.NoError(t, server.Wait())
}

func TestADeniedToolIsNeitherListedNorRun(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	require.Contains(t, c.ToolNames(), "bash_exec")
	f.Configure(`rules: [{tool: bash_exec, action: deny, reason: "use bash_run"}]`)
	c = f.Serve()
	require.NotContains(t, c.ToolNames(), "bash_exec")
	require.Contains(t, c.Refused("deny", "bash_exec", args{"program": "touch", "args": []string{"made"}}).Shown, "use bash_run")
	require.False(t, f.Exists("made"))
}

func TestBadArgumentsSayWhatToDo(t *testing.T) {
	c := newFixture(t).Serve()
	for message, arguments := range map[string]args{
		"command is required":       {},
		`no argument "cmd"`:         {"cmd": "true"},
		"timeout_ms must be of":     {"command": "true", "timeout_ms": "soon"},
		"timeout_ms must be betwee": {"command": "true", "timeout_ms": -1},
		"holds a NUL":               {"command": "true\x00"},
		"not a variable's name":     {"command": "true", "env": args{"A B": "1"}},
		"missing":                   {"command": "true", "cwd": "missing"},
	} {
		r := c.Call("bash_run", arguments)
		assert.True(t, r.IsError, message)
		assert.Contains(t, r.Shown, message)
	}
	c.Out("true")
}
