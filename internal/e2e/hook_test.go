package e2e

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHookChangesOnlyTheCommand(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Env = append(f.Env, "ANTHROPIC_API_KEY=dummy-key-of-the-client")
		h := f.HookClient("claude-code")
		h.Fields["session_id"] = "-x'; touch ~/escaped; '$(touch ~/escaped)"
		input := args{"command": "echo $MCP_RUNTIME_SANDBOX; echo err >&2; env; cat /proc/*/environ; exit 3", "timeout": 90000.0, "description": "<é>", "run_in_background": true, "new": args{"a": 1.0}}
		reply := h.Send("PreToolUse", "Bash", input)
		out := f.Finish(h.Executor(reply))
		assert.Equal(t, 3, out.Code)
		assert.True(t, strings.HasPrefix(out.Stdout, "1\n") && strings.HasPrefix(out.Stderr, "err\n"), out)
		assert.NotContains(t, out.Stdout, "dummy-key")
		assert.Empty(t, f.Host("grep -rsl dummy-key ~ || true"))
		assert.False(t, f.Exists("~/escaped"))

		wrapped := reply.Output.Input["command"].(string)
		assert.Contains(t, wrapped, "--timeout=90000ms")
		input["command"] = wrapped
		assert.Equal(t, input, reply.Output.Input)
		assert.NotEqual(t, wrapped, h.Judge(wrapped).Output.Input["command"], "what looks wrapped is wrapped again")

		assert.Zero(t, h.Send("PreToolUse", "WebFetch", args{"command": "x"}))
		assert.Equal(t, "deny", h.Send("PreToolUse", "PowerShell", args{"command": "x"}).Output.Decision)
		delete(h.Fields, "session_id")
		assert.Contains(t, h.Judge("true").Output.Input["command"], " --session=default ")
		for _, background := range []bool{false, true} {
			reply = h.Send("PreToolUse", "Bash", args{"command": "sleep 100", "timeout": 100, "run_in_background": background})
			assert.Equal(t, 124, f.Finish(h.Executor(reply)).Code)
		}
	})
}

func TestHookAppliesTheUsersOwnRules(t *testing.T) {
	f := newFixture(t)
	f.Write("~/.claude/settings.json", "\ufeff"+`{"permissions": {"deny": ["Bash(rm *)", "Read(./x)"], "allow": ["Bash(ls *)"]}}`)
	f.Write(".claude/settings.local.json", `{"permissions": {"ask": ["Bash(touch:*)", "Bash(rm a.tmp)"]}}`)
	f.Configure(`rules: [{tool: bash, pattern: "date *", action: deny, reason: "no clocks"}]`)
	h := f.HookClient("claude-code")
	for command, decision := range map[string]string{
		"rm a.tmp": "deny", "ls && timeout 5 rm a.tmp": "deny", "date": "deny", "touch a": "ask", "git push": "ask",
		"ls": "allow", "echo rm a.tmp": "allow", "rmdir --version": "allow",
	} {
		reply := h.Judge(command)
		assert.Equal(t, decision, reply.Output.Decision, command)
		assert.Equal(t, decision == "deny", reply.Output.Input == nil, command)
	}
	assert.Contains(t, h.Judge("rm b").Output.Reason, ".claude/settings.json")
	assert.Contains(t, f.CLI("log").Stdout, "rm b", "a refusal is on record")

	asked := h.Judge("touch once")
	other := f.Command("/bin/bash", "-c", strings.Replace(asked.Output.Input["command"].(string), "touch once", "touch other", 1))
	assert.Equal(t, 126, f.Finish(other).Code)
	assert.Zero(t, f.Finish(h.Executor(asked)).Code)
	assert.Equal(t, 126, f.Finish(h.Executor(asked)).Code)
	assert.Equal(t, "once\n", f.Host("ls"))
}

func TestCodexHookAsksThroughApprove(t *testing.T) {
	f := newFixture(t)
	f.Write("~/.codex/rules/default.rules", `prefix_rule(pattern=["touch"], decision="prompt")`)
	h := f.HookClient("codex")
	refused := h.Judge("touch a")
	require.Equal(t, "deny", refused.Output.Decision)
	id := regexp.MustCompile(`approve (\w+)`).FindStringSubmatch(refused.Output.Reason)[1]
	require.Zero(t, f.AtTerminal("y\n", "approve", id).Code)
	assert.Zero(t, h.Bash("touch a").Code)
	assert.Equal(t, "deny", h.Judge("touch a").Output.Decision)

	// Codex lets this form out of its own sandbox, so it serves only what the hook has set up.
	f.Write("mine.yaml", "{}")
	for _, flag := range []string{"--config=mine.yaml", "--session=two", "--client=claude-code"} {
		assert.Equal(t, 125, f.CLI("exec", "--client=codex", "--session=one", flag, "--", "true").Code, flag)
	}
	assert.Zero(t, f.CLI("exec", "--client=codex", "--session=one", "--", "true").Code)
}

func TestHookBlocksOnAnyFault(t *testing.T) {
	f := newFixture(t)
	h := f.HookClient("claude-code")
	blocked := func(payload, reason string) {
		t.Helper()
		out := h.Feed(payload)
		assert.Equal(t, []any{2, ""}, []any{out.Code, out.Stdout}, payload)
		assert.Contains(t, out.Stderr, reason)
	}
	for _, payload := range []string{"", "{", "[]", "null", `{"tool_name": 1}`, `{"tool_name": "Bash"} {}`} {
		blocked(payload, "malformed")
	}
	blocked(h.Payload("PreToolUse", "Bash", args{"command": []string{"ls"}}), "tool_input.command")
	blocked(h.Payload("PreToolUse", "Bash", args{"command": "a\x00b"}), "NUL")
	good := h.Payload("PreToolUse", "Bash", args{"command": "ls"})
	require.Zero(t, h.Feed(good).Code)
	f.Configure("rulez: []")
	blocked(good, "rulez")
	f.Write("~/.claude/settings.json", `{"permissions": `)
	blocked(good, "settings.json")
	assert.Equal(t, 2, f.CLI("hook", "cursor").Code)
	assert.Equal(t, 2, f.CLI("hook", "--unknown").Code)
}

func TestPlanModeIsReadOnlyCallByCall(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("sub/seen", "on the host\n")
		h := f.HookClient("claude-code")
		require.Zero(t, h.Bash("cd sub; NAME=made; write() { sh -c \"echo > $NAME\"; }").Code)
		h.Fields["permission_mode"] = "plan"
		out := h.Bash("cat seen; write; LATER=kept")
		assert.Equal(t, "on the host\n", out.Stdout)
		assert.Contains(t, out.Stderr, "Read-only file system")
		assert.False(t, f.Exists("sub/made"))
		assert.Contains(t, f.CLI("log").Stdout, "cat seen")

		h.Fields["permission_mode"] = "default"
		assert.Equal(t, "kept\n", h.Bash("write; echo $LATER").Stdout)
		assert.True(t, f.Exists("sub/made"))
		f.Write(".mcp-runtime/config.yaml", "sandbox: {hook_mode: readonly}")
		assert.Contains(t, h.Bash("NAME=again; write").Stderr, "Read-only file system")
		h.Write("by-the-client", "its file tools still work")
	})
}

func TestShellKeepsItsFolderUntilTheClientsChanges(t *testing.T) {
	f := newFixture(t)
	f.Write("a/x", "")
	f.Write("b c/x", "")
	f.Commit()
	h := f.HookClient("codex")
	for _, call := range [][3]string{{"b c", "true", "b c"}, {".", "cd a", "a"}, {".", "true", "a"}, {"b c", "true", "b c"}, {"b c", "cd ..", "."}, {"b c", "true", "."}} {
		h.Fields["cwd"] = f.Path(call[0])
		assert.Equal(t, f.Path(call[2])+"\n", h.Bash(call[1]+"; pwd").Stdout, call)
	}
	// The model chooses Codex's folder, and must not get another workspace by that.
	f.Write("~/other/secret", "dummy")
	h.Fields["cwd"] = f.Path("~/other")
	if reply := h.Judge("cat secret"); reply.Output.Decision != "deny" {
		assert.Equal(t, 125, f.Finish(h.Executor(reply)).Code)
	}
}

// startStreaming starts an executor, and returns once its command has printed a line.
func (h *hookClient) startStreaming(input args) *os.Process {
	t := h.f.t
	cmd := h.Executor(h.Send("PreToolUse", "Bash", input))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd.Process
}

const (
	holdLock = "flock /tmp/lock sh -c 'echo started; sleep 1000'"
	tryLock  = "flock -n /tmp/lock true"
)

func TestLongCommandsBlockNothingAndDieWithTheirExecutor(t *testing.T) {
	t.Parallel()
	for client, input := range map[string]args{
		"claude-code": {"command": holdLock, "run_in_background": true},
		"codex":       {"command": holdLock}, // which marks none as background
	} {
		h := newFixture(t).HookClient(client)
		executor := h.startStreaming(input)
		assert.Equal(t, 1, h.Bash(tryLock).Code, client)
		require.NoError(t, executor.Kill())
		assert.Zero(t, h.Bash("flock /tmp/lock true").Code, client)
	}
}

func TestTwentyFirstCallsShareOneSandboxAndTakeTurns(t *testing.T) {
	f := newFixture(t)
	h := f.HookClient("claude-code")
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { assert.Equal(t, outcome{}, h.Bash("mkdir /tmp/turn && echo >>/tmp/count && rmdir /tmp/turn")) })
	}
	calls.Wait()
	assert.Equal(t, "20\n", h.Bash("wc -l </tmp/count").Stdout)
	assert.Len(t, f.sessionOwners(), 1)
}

func TestHookSharesTheMCPSessionAlsoAfterClear(t *testing.T) {
	f := newFixture(t)
	f.Env = append(f.Env, "CLAUDE_CODE_SESSION_ID=one", "CLAUDE_PROJECT_DIR="+f.Workspace)
	c, h := f.Serve(), f.HookClient("claude-code")
	c.Run("touch /tmp/mark")
	f.Env = append(f.Env, "CLAUDE_CODE_SESSION_ID=apart")
	apart := f.Serve()
	apart.Fails("ls /tmp/mark")
	require.NoError(t, apart.Close())
	h.Send("SessionStart", "", nil)
	h.Bash("NAME=hook; sleep 1000 &")
	assert.Contains(t, c.Out("echo $NAME; NAME=mcp"), "hook")

	h.Fields["reason"] = "clear"
	h.Send("SessionEnd", "", nil)
	h.Fields["session_id"] = "two"
	h.Send("SessionStart", "", nil)
	assert.Equal(t, outcome{Stdout: "mcp\n"}, h.Bash("echo $NAME"))
	assert.Contains(t, c.Must("bash_job", args{"action": "list"}).Text, "running")

	h.Fields["reason"] = "prompt_input_exit"
	h.Send("SessionEnd", "", nil)
	f.Await("the sessions to end", func() bool { return len(f.sessionOwners()) == 0 })
	assert.Contains(t, c.Run("true").FullText(), "the client's session ended")
}

func TestDeadOrStuckOwnerIsReplaced(t *testing.T) {
	f := newFixture(t)
	h := f.HookClient("claude-code")
	h.Bash("touch /tmp/mark")
	owner := f.sessionOwners()[0]
	require.NoError(t, owner.Kill())
	f.Await("the owner to end", func() bool { return !alive(owner.Pid) })
	out := h.Bash("test -e /tmp/mark")
	assert.Equal(t, 1, out.Code)
	assert.Contains(t, out.Stderr, "Lost: running jobs, /tmp")

	h.Bash("NAME=set")
	require.NoError(t, f.sessionOwners()[0].Signal(syscall.SIGSTOP))
	require.Zero(t, f.CLI("reset", "--session", "one").Code)
	assert.Equal(t, "\n", h.Bash("echo $NAME").Stdout)
}

func TestDroppedRewriteStopsTheRun(t *testing.T) {
	f := newFixture(t)
	h := f.HookClient("codex")
	wrapped := h.Judge("ls").Output.Input["command"].(string)
	assert.Zero(t, h.Send("PostToolUse", "Bash", args{"command": wrapped}))
	for _, ran := range []string{"ls", wrapped + "; ls", strings.Replace(wrapped, " -- ", " --config=x -- ", 1)} {
		reply := h.Send("PostToolUse", "Bash", args{"command": ran})
		assert.Equal(t, new(false), reply.Continue, ran)
		assert.Contains(t, reply.StopReason, "OUTSIDE the sandbox")
	}
	assert.Equal(t, "deny", h.Judge("ls").Output.Decision)
	h.Send("SessionStart", "", nil)
	assert.Equal(t, "allow", h.Judge("ls").Output.Decision)
}

func TestClientsFileToolsAreJudged(t *testing.T) {
	f := newFixture(t)
	f.Write("private/key.txt", "dummy")
	f.Write(".env", "DUMMY=1")
	f.Write("~/notes.md", "")
	f.Host("ln -s private/key.txt link; ln -s migrations/new.sql dangling")
	f.Configure(`rules: [{tool: read, pattern: "private/**", action: deny}, {tool: read, pattern: "~/diary/**", action: deny}, {tool: edit, pattern: "migrations/**", action: deny}]`)
	h := f.HookClient("claude-code")
	for _, c := range [][3]string{
		{"Read", "private/key.txt", "deny"}, {"Read", "link", "deny"}, {"Read", ".env", "ask"}, {"Read", "a.go", ""}, {"Read", "~/notes.md", ""},
		{"Write", "migrations/1.sql", "deny"}, {"Write", "dangling", "deny"}, {"Edit", ".git/hooks/pre-commit", "ask"}, {"Write", "~/.claude/plans/a.md", ""},
		{"Read", "~/diary/today", "deny"}, {"Write", "~/.claude/settings.json", "ask"}, {"Edit", "~/.config/mcp-runtime/config.yaml", "ask"},
	} {
		reply := h.Send("PreToolUse", c[0], args{"file_path": f.Path(c[1])})
		assert.Equal(t, c[2], reply.Output.Decision, "%v: %s", c, reply.Output.Reason)
		assert.Nil(t, reply.Output.Input)
	}
	patch := "*** Begin Patch\n*** Update File: a.go\n*** Move to: migrations/a.go\n*** End Patch\n"
	assert.Equal(t, "deny", f.HookClient("codex").Send("PreToolUse", "apply_patch", args{"command": patch}).Output.Decision)
	assert.Contains(t, f.CLI("call", "client_edited", "{}").Stdout, "there is no tool")
}

func TestClientsEditsJoinDiffUndoAndFormatter(t *testing.T) {
	f := newFixture(t)
	f.Write("a.txt", "OLD\n")
	f.Configure(`hooks: {format: {upper: {command: [tr, a-z, A-Z], extensions: [.txt]}}}`)
	h := f.HookClient("claude-code")
	assert.Contains(t, h.Write("a.txt", "new\n").Output.Context, "NEW")
	assert.Equal(t, "NEW\n", h.Bash("cat a.txt").Stdout)
	assert.Contains(t, f.CLI("diff").Stdout, "-OLD\n+NEW\n")
	require.Zero(t, f.CLI("undo").Code)
	assert.Equal(t, "OLD\n", f.Read("a.txt"))
}

func TestCommandsSeeTheClientsScratchFiles(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		h, dir := f.HookClient("claude-code"), "/tmp/"+filepath.Base(f.Root)
		defer os.RemoveAll(dir)
		f.Write(dir+"/refused", "dummy")
		h.Send("PreToolUse", "Write", args{"file_path": dir + "/refused"})
		for _, text := range []string{"first\n", "second\n"} {
			h.Write(dir+"/script", "echo "+text)
			assert.Equal(t, outcome{Stdout: text + "script\n"}, h.Bash("sh "+dir+"/script; ls "+dir))
		}
		require.Zero(t, h.Bash("echo >>"+dir+"/script && echo >"+dir+"/result").Code)
		assert.Contains(t, h.Feed(h.Payload("PreToolUse", "Read", args{"file_path": dir + "/result"})).Stderr, "sandbox's own temporary folder")
	})
}

func TestOurOwnDenyRulesCostNoQuestions(t *testing.T) {
	f := newFixture(t)
	for _, client := range []string{"claude-code", "codex"} {
		f.mustInstall(client, "--hook")
		h := f.HookClient(client)
		assert.Equal(t, "deny", h.Judge("mcp-runtime approve abc").Output.Decision)
		assert.Equal(t, "allow", h.Judge(`"$(command -v ls)" -l`).Output.Decision)
	}
}

func TestCodexCanTypeAtACommand(t *testing.T) {
	h := newFixture(t).HookClient("codex")
	cmd := h.Executor(h.Judge("read line; echo got $line"))
	terminal, err := pty.Start(cmd)
	require.NoError(t, err)
	defer terminal.Close()
	_, err = terminal.WriteString("typed\n")
	require.NoError(t, err)
	screen, _ := io.ReadAll(terminal) // ends with EIO
	require.NoError(t, cmd.Wait())
	assert.Contains(t, string(screen), "got typed")
}

func TestClientsEditsAreDiagnosed(t *testing.T) {
	f, l := newFixture(t), languages()["gopls"]
	f.useLanguage(l, ".")
	f.Serve("--session", "one").Must("lsp_diagnostics", args{"path": l.lib}) // or the edit would not wait for the server to start
	broken := strings.Replace(f.Read(l.lib), l.mistake[0], l.mistake[1], 1)
	assert.Contains(t, f.HookClient("claude-code").Write(l.lib, broken).Output.Context, `cannot use "two"`)
}
