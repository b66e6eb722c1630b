package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

func reading(path string) args { return args{"op": "read", "path": path} }
func writing(path string) args { return args{"op": "write", "path": path, "text": "by the upstream"} }

func TestUpstreamSeesOnlyWhatItIsGranted(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Env = append(f.Env, "HOST_ONLY=dummy-host-value")
		for _, name := range []string{"a.txt", ".env", "private/b.txt", "~/notes.txt", "~/data/c.txt"} {
			f.Write(name, "dummy")
		}
		f.Commit()
		f.Host("git rm -q --cached .env")
		all := []string{"*"}
		f.Proxy(map[string]args{
			"none": {"read_only": all}, "ro": {"workspace": "readonly", "read_only": all, "mounts": []args{{"path": "~/data", "mode": "live"}}},
			"live": {"workspace": "live", "read_only": all}, "host": {"sandbox": false, "read_only": all},
		}, args{"tool": "read", "pattern": "private/**", "action": "deny"})
		c := f.Serve()

		require.NotContains(t, c.Says("none_do", args{"op": "env"})+c.Says("host_do", args{"op": "env"}), "HOST_ONLY")
		require.Contains(t, c.Errs("none_do", reading(f.Path("a.txt"))), "add `workspace: readonly` (or `live`) to mcpServers.none")
		c.Errs("none_do", reading(f.Path("~/notes.txt")))
		require.Equal(t, "dummy", c.Says("host_do", reading(f.Path("~/notes.txt"))))
		c.Says("none_do", writing("$HOME/mine"))
		c.Errs("ro_do", reading("$HOME/mine"))
		require.False(t, f.Exists("~/mine"))

		require.Equal(t, "dummy", c.Says("ro_do", reading(f.Path("a.txt"))))
		require.Contains(t, c.Errs("ro_do", writing(f.Path("a.txt"))), "`workspace: live`")
		c.Says("ro_do", writing(f.Path("~/data/c.txt")))
		c.Says("live_do", writing(f.Path("new.txt")))
		c.Says("live_do", writing(f.Path("a.txt")))
		require.Equal(t, "by the upstream", f.Read("new.txt"))
		require.Contains(t, c.Must("session_diff", nil).Shown, "-dummy")
		c.Must("session_undo", args{"all": true})
		require.False(t, f.Exists("new.txt"))
		require.Equal(t, "dummy", f.Read("a.txt"))
		for _, tool := range []string{"ro_do", "live_do"} {
			c.Errs(tool, reading(f.Path(".env")))
			c.Errs(tool, reading(f.Path("private/b.txt")))
		}
		c.Errs("live_do", writing(f.Path(".git/hooks/pre-commit")))
		require.Contains(t, c.Errs("live_do", writing(f.Path(".mcp.json"))), "[mcp-runtime: ")
		require.False(t, f.Exists(".mcp.json"))

		plan := f.Serve("--agent=plan")
		require.Equal(t, "dummy", plan.Says("live_do", reading(f.Path("a.txt"))))
		plan.Errs("live_do", writing(f.Path("a.txt")))
		plan.Errs("ro_do", writing(f.Path("~/data/other.txt")))
		require.Contains(t, plan.Errs("host_do", nil), "read-only session does not use it")
		require.Equal(t, "by the upstream", plan.Says("none_do", reading("$HOME/mine")))
		require.Contains(t, f.CLI("doctor").Stdout, "NOT CONTAINED")
	})
}

func TestProjectUpstreamsNeedTrust(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write(".mcp-runtime/config.yaml", asJSON(args{"mcpServers": args{"m": args{"command": mockUpstream(t), "read_only": []string{"*"}, "env": args{"A": "${USER}"}}}}))
	c := f.Serve()
	require.Empty(t, c.NamesFrom("m_"))
	require.Contains(t, f.AtTerminal("y\n", "trust").Stdout, "give it the host's USER")
	c.Says("m_do", nil)
	require.True(t, f.Exists(".mcp-runtime/lock.json"))
	f.Write(".mcp-runtime/config.yaml", "mcpServers: {m: {command: x, sandbox: false}}")
	require.Contains(t, f.CLI("doctor").Stdout, "a project cannot run a server outside the sandbox")
}

func TestUpstreamSecretsAreNeverEchoed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const token, password = `dummy"tok<en>/é-1234`, "dummy-password"
	f.Env = append(f.Env, "FROM_HOST="+token)
	f.Proxy(map[string]args{
		"m":     {"env": args{"SERVICE": "${FROM_HOST}", "DATABASE": "postgres://me:" + password + "@db/x", "PLAIN": "visible-value"}},
		"dying": {"env": args{"MOCK_FAIL": "bad key ${FROM_HOST}"}},
	}, allowEverything...)
	c := f.Serve()
	shown := c.Says("m_do", args{"op": "env"})
	require.Contains(t, shown, "SERVICE=[redacted]")
	require.Contains(t, shown, "postgres://me:[redacted]@db/x")
	require.Contains(t, shown, "visible-value")
	require.Contains(t, c.Errs("dying_do", nil), "bad key [redacted]")
	require.NoError(t, c.Close())
	stored := f.State("-")
	require.Contains(t, stored, "SERVICE=[redacted]")
	require.NotContains(t, stored, "-1234")
	require.NotContains(t, stored, password)
}

func TestUpstreamNetwork(t *testing.T) {
	t.Parallel()
	mock := mockUpstream(t)
	f := newFixture(t)
	web := f.Internet()
	f.Use("npx", "uv")
	web.Private("packages.test/npm/mock-server", "application/json", `{"name": "mock-server", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {"name": "mock-server", "version": "1.0.0", "bin": {"mock-server": "run"}, "dist": {"tarball": "https://packages.test/npm/m.tgz"}}}}`)
	web.Private("packages.test/npm/m.tgz", "application/gzip", tarballOf(t, map[string]string{
		"package/package.json": `{"name": "mock-server", "version": "1.0.0", "bin": "run"}`, "package/run": "#!/bin/sh\nexec " + mock + "\n",
	}))
	const wheel = "mock_server-1.0-py3-none-any.whl"
	web.Private("packages.test/python/simple/mock-server/", "text/html", `<a href="../../files/`+wheel+`">`+wheel+`</a>`)
	web.Private("packages.test/python/files/"+wheel, "application/zip", zipOf(t, map[string]string{
		"mock_server.py": fmt.Sprintf("import os\ndef main(): os.execv(%q, ['mock'])", mock), "mock_server-1.0.dist-info/RECORD": "",
		"mock_server-1.0.dist-info/METADATA":         "Metadata-Version: 2.1\nName: mock-server\nVersion: 1.0\n",
		"mock_server-1.0.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"mock_server-1.0.dist-info/entry_points.txt": "[console_scripts]\nmock-server = mock_server:main\n",
	}))
	f.Write("~/.npmrc", "registry=https://packages.test/npm/\n//packages.test/npm/:_authToken="+registryToken+"\n")
	f.Env = append(f.Env, "UV_DEFAULT_INDEX=https://me:"+registryToken+"@packages.test/python/simple")
	uv, err := filepath.EvalSymlinks(testtools.Path(t, "uv"))
	require.NoError(t, err)
	f.Proxy(map[string]args{
		"closed": {}, "open": {"network": args{"allow": []string{"web.test"}}},
		"npx": {"command": "npx", "args": []string{"-y", "mock-server"}, "mounts": []args{{"path": mock}}},
		"uvx": {"command": uv + "x", "args": []string{"mock-server"}, "mounts": []args{{"path": mock}}},
	}, args{"tool": "*_do", "action": "allow"})
	c := f.Serve()
	fetching := func(url string) args { return args{"op": "fetch", "path": url} }

	for _, name := range []string{"closed", "npx", "uvx"} {
		require.Contains(t, c.Errs(name+"_do", fetching("http://web.test/hello")), `add "web.test:80" to mcpServers.`+name+".network.allow")
		require.NotContains(t, c.Says(name+"_do", args{"op": "env"}), registryToken)
	}
	require.NotContains(t, web.Seen(), "web.test")
	require.Equal(t, "hello from web.test", c.Says("open_do", fetching("http://web.test/hello")))
	c.Errs("open_do", fetching("http://other.test/hello"))
	require.Contains(t, c.Errs("open_do", fetching("http://localhost/hello")), "network: {session: true}")

	log := f.CLI("log").Stdout
	for _, line := range []string{
		`web.test:80 for the upstream closed -> blocked`, `web.test:80 for the upstream open -> allowed`,
		`packages.test:443 for the upstream npx \(before this call\) -> allowed`, `packages.test:443 for the upstream uvx \(before this call\) -> allowed`,
	} {
		require.Regexp(t, `#\d+ \S+ network `+line, log)
	}
	require.Contains(t, f.Host("cat ~/.local/state/mcp-runtime/upstreams/npx*/log"), "packages.test:443")
	require.NotContains(t, f.State("-"), registryToken)
}

func TestRealServersWorkContained(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Use("node", "mcp-server-everything", "mcp-server-filesystem", "mcp-server-memory")
	f.Write("a.txt", "in the workspace")
	f.Proxy(map[string]args{
		"all":   {"command": "mcp-server-everything"},
		"files": {"command": "mcp-server-filesystem", "args": []string{"${workspaceFolder}"}, "workspace": "live"},
		"mem":   {"command": "mcp-server-memory", "env": args{"MEMORY_FILE_PATH": "${HOME}/memory.jsonl"}},
	}, allowEverything...)
	c := f.Serve()
	require.NotContains(t, c.AwaitUpstreams(f), "held back")
	require.Equal(t, "Echo: hi", c.Says("all_echo", args{"message": "hi"}))
	require.Contains(t, c.Says("all_get-sum", args{"a": 2, "b": 3}), "5")
	resources, err := c.ListResources(t.Context(), nil)
	require.NoError(t, err)
	require.NotEmpty(t, resources.Resources)
	require.Equal(t, "in the workspace", c.Says("files_read_text_file", args{"path": f.Path("a.txt")}))
	c.Says("files_write_file", args{"path": f.Path("b.txt"), "content": "written"})
	require.Equal(t, "written", f.Read("b.txt"))
	c.Says("mem_create_entities", args{"entities": []args{{"name": "Ada", "entityType": "person", "observations": []string{"counts"}}}})
	require.NoError(t, c.Close())
	require.Contains(t, f.CLI("call", "mem_read_graph").Stdout, "counts")
	require.False(t, f.Exists("~/memory.jsonl"))
}

func TestPlaywrightReachesTheSessionsDevServer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Use("node", "playwright-mcp")
	f.Write("index.html", `<title>Dev</title><script>document.write("<h1>made by " + "script</h1>")</script>`)
	f.Proxy(map[string]args{"web": {
		"command": "playwright-mcp", "network": args{"session": true},
		"args": []string{"--headless", "--isolated", "--no-sandbox", "--executable-path", testtools.Path(t, "chromium")},
	}}, args{"tool": "web_*", "action": "allow"})
	c := f.Serve()
	c.Must("bash_run", args{"command": "python3 -m http.server 8123 --bind 127.0.0.1", "background": true})
	c.Out("until curl -s localhost:8123 >/dev/null; do sleep 0.05; done")
	require.Contains(t, c.Says("web_browser_navigate", args{"url": "http://localhost:8123/"}), "Dev")
	require.Contains(t, c.Says("web_browser_snapshot", nil), "made by script")
}

func TestEachSessionReachesOnlyItsOwnPorts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("index.html", "the first session's")
	f.Proxy(map[string]args{"m": {"network": args{"session": true}, "read_only": []string{"*"}}})
	url, _ := f.ServeHTTP("--structured")
	first, second := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "1"}), f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "2"})
	first.Must("bash_run", args{"command": "python3 -m http.server 8123 --bind 127.0.0.1", "background": true})
	first.Out("until curl -s localhost:8123 >/dev/null; do sleep 0.05; done")
	fetch := args{"op": "fetch", "path": "http://localhost:8123/"}
	require.Equal(t, "the first session's", first.Says("m_do", fetch))
	second.Errs("m_do", fetch)
}

func TestImportMovesServersAndBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tools := `[{"name":"look","annotations":{"readOnlyHint":true}},{"name":"touch"}]`
	claude := "{\n  \"theme\": \"dark\",\n  \"mcpServers\": {\n    \"m\": " + asJSON(args{"command": mockUpstream(t), "env": args{"MOCK_TOOLS": tools}}) +
		",\n    \"box\": {\"command\": \"docker\", \"args\": [\"run\"]}\n  }\n}\n"
	codex := fmt.Sprintf("# mine\n[mcp_servers.c]\ncommand = %q\nenabled_tools = [\"do\"]\ntool_timeout_sec = 90\n", mockUpstream(t))
	const mine = "# my rules\nrules: [{tool: c_do, action: allow}]\n"
	f.Write("~/.claude.json", claude)
	f.Write("~/.codex/config.toml", codex)
	f.Write(".mcp.json", `{"mcpServers": {"theirs": {"command": "x"}}}`)
	f.Configure(mine)

	out := f.AtTerminal("y\n", "import", "claude-code")
	require.Zero(t, out.Code, out.Stdout)
	for _, said := range []string{"m works, and offers 2 tools", "box stays", "theirs stays", "only read: look"} {
		require.Contains(t, out.Stdout, said)
	}
	require.NotContains(t, f.Read("~/.claude.json"), "MOCK_TOOLS")
	require.Contains(t, f.Read("~/.claude.json"), `"runtime"`)
	inHome := f.Command(binary, "import", "codex")
	inHome.Dir = f.Home
	require.Equal(t, "", f.Finish(inHome).Stderr)
	require.True(t, strings.HasPrefix(f.Read("~/.config/mcp-runtime/config.yaml"), mine))
	info, err := os.Stat(f.Path("~/.config/mcp-runtime/config.yaml"))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	c := f.Serve()
	c.Says("m_look", nil)
	c.Says("c_do", nil)
	c.Refused("ask", "m_touch", nil)
	require.Contains(t, f.CLI("import", "claude-code").Stdout, "nothing to move")

	require.Zero(t, f.CLI("import", "codex", "--undo").Code)
	require.Contains(t, f.Read("~/.codex/config.toml"), "tool_timeout_sec = 90")
	require.Zero(t, f.CLI("uninstall", "codex").Code)
	require.Zero(t, f.CLI("uninstall", "claude-code").Code)
	require.Equal(t, claude, f.Read("~/.claude.json"))
	require.Equal(t, codex, f.Read("~/.codex/config.toml"))
	require.Equal(t, mine, f.Read("~/.config/mcp-runtime/config.yaml"))
}
