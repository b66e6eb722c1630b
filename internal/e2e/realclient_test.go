package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// serverName is what real clients call our server.
const serverName = "runtime"

// builtVariable names a binary to test in place of a fresh build. [offline] passes ours on in it.
const builtVariable = "MCP_RUNTIME_TEST_BINARY"

// offline runs the calling test again in a network namespace that has only
// loopback, and reports whether this is that run:
//
//	if !offline(t) {
//		return
//	}
func offline(t *testing.T) bool {
	t.Helper()
	if testtools.IsOffline() {
		return true
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run="+pattern)
	again.Env = append(os.Environ(), builtVariable+"="+binary)
	testtools.Offline(again)
	output, err := again.CombinedOutput()
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

// A realClient runs Claude Code or Codex in the fixture's home against a scripted model.
type realClient struct {
	f      *fixture
	server args // ours, in the shape that both clients nearly share; nil for none
	Args   []string
}

// RealClient is for a test that is [offline].
func (f *fixture) RealClient() *realClient {
	require.True(f.t, testtools.IsOffline(), "real clients run only offline")
	return &realClient{f: f}
}

// Stdio makes the client start our server.
func (c *realClient) Stdio(serveArgs ...string) *realClient {
	c.server = args{"command": binary, "args": append([]string{"serve"}, serveArgs...)}
	return c
}

// HTTP starts our server, and points the client at it.
func (c *realClient) HTTP(serveArgs ...string) *realClient {
	url, _ := c.f.ServeHTTP(serveArgs...)
	c.server = args{"url": url}
	return c
}

// Claude runs `claude -p` through steps, and returns what the model was shown for each, and how the client ended.
func (c *realClient) Claude(steps ...step) ([]string, outcome) {
	c.f.t.Helper()
	m := startModel(c.f.t, steps)
	ended := c.f.Finish(c.claude(m, "go"))
	return m.Results(), ended
}

func (c *realClient) claude(m *model, prompt string) *exec.Cmd {
	f := c.f
	flags := []string{"-p", prompt, "--permission-mode", "manual", "--output-format", "stream-json", "--verbose", "--allowedTools", "mcp__" + serverName}
	if c.server != nil {
		if c.server["url"] != nil {
			c.server["type"], c.server["headers"] = "http", args{"Authorization": "Bearer " + testToken}
		}
		flags = append(flags, "--strict-mcp-config", "--mcp-config", asJSON(args{"mcpServers": args{serverName: c.server}}))
	}
	cmd := f.Command(testtools.Path(f.t, "claude"), append(flags, c.Args...)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+c.tempDir(), "CLAUDE_CODE_TMPDIR="+c.tempDir(),
		"ANTHROPIC_BASE_URL="+m.URL, "ANTHROPIC_API_KEY=dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	return cmd
}

func (c *realClient) tempDir() string {
	c.f.Write(c.f.Root+"/tmp/.keep", "")
	return c.f.Root + "/tmp"
}

// codex passes its settings as flags, which leaves ~/.codex to the test.
func (c *realClient) codex(m *model, words ...string) *exec.Cmd {
	settings := []string{
		`model="scripted"`, `model_provider="scripted"`,
		fmt.Sprintf(`model_providers.scripted={name="scripted", base_url="%s/v1", wire_api="responses", env_key="SCRIPTED_KEY"}`, m.URL),
	}
	if c.server != nil {
		place := fmt.Sprintf("command=%s, args=%s", asJSON(c.server["command"]), asJSON(c.server["args"]))
		if url := c.server["url"]; url != nil {
			place = fmt.Sprintf(`url=%s, http_headers={Authorization="Bearer %s"}`, asJSON(url), testToken)
		}
		settings = append(settings, fmt.Sprintf(`mcp_servers.%s={%s, required=true, default_tools_approval_mode="approve"}`, serverName, place))
	}
	for _, setting := range settings {
		words = append(words, "-c", setting)
	}
	cmd := c.f.Command(testtools.NativeCodex(testtools.Path(c.f.t, "codex")), append(words, c.Args...)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+c.tempDir(), "SCRIPTED_KEY=dummy")
	return cmd
}

// Codex is Claude for `codex exec`.
func (c *realClient) Codex(steps ...step) ([]string, outcome) {
	c.f.t.Helper()
	m := startModel(c.f.t, steps)
	ended := c.f.Finish(c.codex(m, "exec", "--skip-git-repo-check", "--json", "--dangerously-bypass-hook-trust", "go"))
	return m.Results(), ended
}

// CodexWithPerson runs Codex as its editor plugins do, which is the only way
// to answer its elicitations. person gets each one's message and returns the form's content.
func (c *realClient) CodexWithPerson(person func(message string) args, steps ...step) []string {
	t := c.f.t
	t.Helper()
	m := startModel(t, steps)
	cmd := c.codex(m, "app-server")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer cmd.Wait() //nolint:errcheck // the results tell
	defer stdin.Close()
	send := func(message args) { fmt.Fprintln(stdin, asJSON(message)) }

	send(args{"id": "initialize", "method": "initialize", "params": args{"clientInfo": args{"name": "e2e", "version": "1"}}})
	for lines := bufio.NewReader(stdout); ; {
		line, err := lines.ReadBytes('\n')
		require.NoError(t, err)
		var message struct {
			ID     any
			Method string
			Error  any
			Params struct{ Message string }
			Result struct{ Thread struct{ ID string } }
		}
		_ = json.Unmarshal(line, &message) // other events have other shapes
		require.Nil(t, message.Error, "%s", line)
		switch {
		case message.ID == "initialize":
			send(args{"method": "initialized"})
			send(args{"id": "thread", "method": "thread/start", "params": args{"cwd": c.f.Workspace, "approvalPolicy": "on-request"}})
		case message.ID == "thread":
			send(args{"id": "turn", "method": "turn/start", "params": args{"threadId": message.Result.Thread.ID, "input": []args{{"type": "text", "text": "go"}}}})
		case message.Method == "mcpServer/elicitation/request":
			send(args{"id": message.ID, "result": args{"action": "accept", "content": person(message.Params.Message)}})
		case message.Method == "turn/completed":
			return m.Results()
		}
	}
}
