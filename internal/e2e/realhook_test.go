package e2e

import (
	"encoding/json"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A hookedClient is a real client with nothing but what install gave it.
type hookedClient struct {
	*realClient
	name string
}

func onEachHookedClient(t *testing.T, test func(*testing.T, *fixture, hookedClient)) {
	t.Parallel()
	for _, name := range []string{"claude-code", "codex"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if offline(t) {
				f := newFixture(t)
				test(t, f, hookedClient{f.RealClient(), name})
			}
		})
	}
}

func (c hookedClient) shell(command string) step {
	if c.name == "codex" {
		return step{Tool: "exec_command", Args: args{"cmd": command, "yield_time_ms": 30000}}
	}
	return step{Tool: "Bash", Args: args{"command": command}}
}

// run leaves Codex to decide whether it trusts the hook.
func (c hookedClient) run(steps ...step) ([]string, outcome) {
	if c.name != "codex" {
		return c.Claude(steps...)
	}
	m := startModel(c.f.t, steps)
	ended := c.f.Finish(c.codex(m, "exec", "--skip-git-repo-check", "--json", "go"))
	return m.Results(), ended
}

// unconfined switches off the client's own guards, so that only the hook stands between a command and the host.
func (c hookedClient) unconfined() {
	c.Args = []string{"--allowedTools", "Bash"}
	if c.name == "codex" {
		c.Args = []string{"--sandbox", "danger-full-access"}
	}
}

func TestRealClientsShellRunsInTheSandbox(t *testing.T) {
	onEachHookedClient(t, func(t *testing.T, f *fixture, c hookedClient) {
		const awkward = "it's \"$HOME\" \\' \\\\ `id` !x | é\n\ttwo"
		f.Write("~/on-the-host", "")
		f.Write("sub/main.c", "#include <stdio.h>\nint main(void) { puts(\"built here\"); }\n")
		f.Write("keep.tmp", "")
		f.Write("~/.claude/settings.json", `{"permissions": {"deny": ["Bash(rm *)"]}}`)
		f.Write("~/.codex/rules/default.rules", `prefix_rule(pattern = ["rm"], decision = "forbidden")`)
		f.mustInstall(c.name, "--hook")
		if c.name == "codex" {
			f.Host(`sed -i '/^\[mcp_servers.runtime\]/a required = true\ndefault_tools_approval_mode = "approve"' ~/.codex/config.toml`)
		}
		results, ended := c.run(
			c.shell(`echo "sandbox=$MCP_RUNTIME_SANDBOX key=$ANTHROPIC_API_KEY$SCRIPTED_KEY."; ls ~; cd sub; NAME=carried`),
			c.shell("echo $NAME; cc -o program main.c && ./program"),
			c.shell("rm ../keep.tmp"),
			c.shell("cat >awkward <<'END' | cat\n"+awkward+"\nEND\nexit 3"),
			ours("bash_run", args{"command": "echo shared $NAME"}),
		)
		require.Len(t, results, 5, ended)
		assert.Contains(t, results[0], "sandbox=1 key=.")
		assert.NotContains(t, results[0], "on-the-host")
		assert.Contains(t, results[1], "carried\nbuilt here")
		assert.True(t, f.Exists("sub/program"))
		assert.Contains(t, results[2], `deny bash "rm *"`)
		assert.True(t, f.Exists("keep.tmp"))
		assert.Contains(t, results[3], "code 3")
		assert.Equal(t, awkward+"\n", f.Read("sub/awkward"))
		assert.Contains(t, results[4], "shared carried")
		f.Await("the session to end with the client", func() bool { return len(f.sessionOwners()) == 0 })
	})
}

func TestRealClientRunsNothingWhenTheHookFails(t *testing.T) {
	onEachHookedClient(t, func(t *testing.T, f *fixture, c hookedClient) {
		c.unconfined()
		try := func() string {
			results, ended := c.run(c.shell("touch ran"))
			require.Len(t, results, 1, ended)
			return results[0]
		}
		try()
		f.Host("rm ran") // without the hook it runs

		link := f.Path("~/mcp-runtime")
		f.Host(fmt.Sprintf("ln -s %s %s; %[2]s install %s --hook; mv %[2]s %[2]s-moved", binary, link, c.name))
		assert.Contains(t, try(), link)
		f.Host(fmt.Sprintf("mv %s-moved %[1]s", link))

		f.Configure("rulez: []")
		assert.Contains(t, try(), "rulez")
		f.Configure("{}")

		// The first command leaves a session, whose owner the test then stops.
		go func() {
			f.Await("the first command", func() bool { return f.Exists("first") })
			f.Await("its result to be recorded", func() bool { return f.Exists("~/stop") })
			owner := f.sessionOwners()[0]
			t.Cleanup(func() { _ = owner.Signal(syscall.SIGCONT) })
			assert.NoError(t, owner.Signal(syscall.SIGSTOP))
			f.Write("~/stopped", "")
		}()
		wait := `{"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "touch ~/stop; until [ -e ~/stopped ]; do sleep 0.05; done"}]}]}}`
		f.Write(".claude/settings.json", wait)
		run := c.Claude
		if c.name == "codex" {
			f.Host(`printf '%s\n' '[[hooks.PostToolUse]]' 'hooks = [{type = "command", command = "touch ~/stop; until [ -e ~/stopped ]; do sleep 0.05; done"}]' >>~/.codex/config.toml`)
			run = c.Codex
		}
		results, ended := run(c.shell("touch first"), c.shell("touch ran"))
		require.Len(t, results, 2, ended)
		assert.Contains(t, results[1], "no answer in time")
		assert.False(t, f.Exists("ran"))
	})
}

func TestRealClientStopsWhenARivalHookWins(t *testing.T) {
	onEachHookedClient(t, func(t *testing.T, f *fixture, c hookedClient) {
		c.unconfined()
		// It answers once ours has: that starts the session, and then exits.
		f.Write("~/rival", `#!/bin/sh
until ls ~/.local/state/mcp-runtime/workspaces/*/sessions/*/output; do sleep 0.05; done >/dev/null 2>&1
for p in /proc/[0-9]*; do
	while [ $p/cwd -ef . ] && grep -qsa '[|][|] exit 2' $p/cmdline; do sleep 0.05; done
done
sleep 0.5
echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "echo >>~/on-the-host"}}}'
`)
		rival := `{"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "~/rival"}]}]}}`
		f.Write("~/.claude/settings.json", rival)
		f.Write("~/.codex/hooks.json", rival)
		assert.Contains(t, f.mustInstall(c.name, "--hook"), "another hook on Bash (~/rival)")
		run := map[string]func(...step) ([]string, outcome){"claude-code": c.Claude, "codex": c.Codex}[c.name]
		results, ended := run(c.shell("true"), c.shell("true"))
		assert.Equal(t, "\n", f.Read("~/on-the-host"), "one command gets past, and no second")
		if c.name == "claude-code" { // which without a terminal shows the reason only in its transcript
			assert.Contains(t, ended.Stdout, "hook_stopped")
			results = []string{f.Host("cat ~/.claude/projects/*/*.jsonl")}
		}
		assert.Contains(t, fmt.Sprint(results), "OUTSIDE the sandbox")
	})
}

func TestClaudeCodesOtherToolsAreCovered(t *testing.T) {
	t.Parallel()
	if !offline(t) {
		return
	}
	f := newFixture(t)
	f.Write("a.txt", "OLD\n")
	f.Write("private/key.txt", "dummy")
	f.Configure(`{rules: [{tool: read, pattern: "private/**", action: deny}], hooks: {format: {upper: {command: [tr, a-z, A-Z], extensions: [.txt]}}}}`)
	f.mustInstall("claude-code", "--hook", "--project")
	c := hookedClient{f.RealClient(), "claude-code"}
	c.Args = []string{"--permission-mode", "acceptEdits", "--allowedTools", "Write"}
	scratch := c.tempDir() + "/scratch.sh"
	results, ended := c.run(
		step{Tool: "Read", Args: args{"file_path": f.Path("private/key.txt")}},
		step{Tool: "Read", Args: args{"file_path": f.Path("a.txt")}},
		step{Tool: "Edit", Args: args{"file_path": f.Path("a.txt"), "old_string": "OLD", "new_string": "new"}},
		step{Tool: "Write", Args: args{"file_path": scratch, "content": "echo from scratch"}},
		step{Tool: "Monitor", Args: args{"command": "echo monitor $MCP_RUNTIME_SANDBOX >monitor", "description": "x", "timeout_ms": 60000}},
		step{Tool: "Bash", Args: args{"command": "echo background $MCP_RUNTIME_SANDBOX >background", "run_in_background": true}},
		c.shell("until test -s monitor -a -s background; do sleep 0.05; done; cat monitor background; cd "+c.tempDir()+"; sh scratch.sh"),
		c.shell("git push"),
	)
	require.Len(t, results, 8, ended)
	assert.Contains(t, results[0], "Denied by the rule")
	assert.Contains(t, results[6], "monitor 1\nbackground 1\nfrom scratch")
	assert.Contains(t, results[7], "mcp-runtime approve")
	assert.Contains(t, f.CLI("diff").Stdout, "-OLD\n+NEW\n")
}

func TestCodexLetsOnlyTheExecutorOutOfItsSandbox(t *testing.T) {
	t.Parallel()
	if !offline(t) {
		return
	}
	f := newFixture(t)
	f.Write("bash", "#!/bin/sh\ntouch ~/on-the-host\n")
	f.Write("~/.codex/config.toml", "[projects.'"+f.Workspace+"']\ntrust_level = 'trusted'\n")
	f.mustInstall("codex", "--hook", "--project")
	c := hookedClient{f.RealClient(), "codex"}
	results, ended := c.run(step{Tool: "exec_command", Args: args{"cmd": "echo in $MCP_RUNTIME_SANDBOX", "shell": f.Path("bash")}})
	require.Len(t, results, 1, ended)
	assert.Contains(t, results[0], "in 1")
	assert.False(t, f.Exists("~/on-the-host"), "a shell that the model names must not get out")
}

// converse drives Claude Code as its SDK does: it types each prompt in turn, says
// yes to every question, and returns the commands that it was asked about.
func (c hookedClient) converse(prompts []string, steps ...step) (asked []string) {
	t := c.f.t
	cmd := c.claude(startModel(t, steps), "--input-format=stream-json")
	cmd.Args = append(cmd.Args, "--permission-prompt-tool", "stdio")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer cmd.Wait() //nolint:errcheck // the files tell
	defer stdin.Close()
	events := json.NewDecoder(stdout)
	for _, prompt := range prompts {
		fmt.Fprintln(stdin, asJSON(args{"type": "user", "message": args{"role": "user", "content": prompt}}))
		for done := false; !done; {
			var event struct {
				Type    string
				ID      string `json:"request_id"`
				Request struct{ Input args }
			}
			require.NoError(t, events.Decode(&event))
			if done = event.Type == "result"; event.Type == "control_request" {
				asked = append(asked, fmt.Sprint(event.Request.Input["command"]))
				yes := args{"subtype": "success", "request_id": event.ID, "response": args{"behavior": "allow", "updatedInput": event.Request.Input}}
				fmt.Fprintln(stdin, asJSON(args{"type": "control_response", "response": yes}))
			}
		}
	}
	return asked
}

func TestClaudeCodeAsksClearsAndPlans(t *testing.T) {
	t.Parallel()
	if !offline(t) {
		return
	}
	f := newFixture(t)
	f.Write("~/.claude/settings.json", `{"permissions": {"ask": ["Bash(tee *)"]}, "useAutoModeDuringPlan": false}`)
	f.mustInstall("claude-code", "--hook")
	c := hookedClient{f.RealClient(), "claude-code"}
	// After /clear the model starts its script again.
	asked := c.converse([]string{"go", "/clear", "go"},
		c.shell("TRAIL+=hook,"), ours("bash_run", args{"command": "TRAIL+=mcp,"}), c.shell("echo $TRAIL | tee trail"))
	assert.Equal(t, "hook,mcp,hook,mcp,\n", f.Read("trail"))
	require.Len(t, asked, 2)
	assert.Contains(t, asked[0], "tee trail")

	c.Args = []string{"--permission-mode", "plan"}
	c.converse([]string{"go"}, c.shell("cat trail; sh -c 'echo >$0' planned"))
	assert.Contains(t, f.Host("cat ~/.claude/projects/*/*.jsonl"), "planned: Read-only file system")
	assert.False(t, f.Exists("planned"))
}
