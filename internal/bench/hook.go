package main

import (
	"encoding/json"
	"fmt"
	"strings"
)

var _ = register("hook", hookAndExecutor)

func (b *bench) hook(session, event, command string) []byte {
	cmd := b.Command(b.Binary, "hook", "claude-code")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"hook_event_name": %q, "session_id": %q, "cwd": %q, "tool_name": "Bash", "tool_input": {"command": %q}}`, event, session, b.Workspace, command))
	return must(cmd.Output())
}

// runHooked leaves out the shells that the client starts around hook and executor, with a hook or without.
func (b *bench) runHooked(session string) (rewritten string) {
	var reply struct {
		HookSpecificOutput struct{ UpdatedInput struct{ Command string } }
	}
	check(json.Unmarshal(b.hook(session, "PreToolUse", echoHi), &reply))
	rewritten = reply.HookSpecificOutput.UpdatedInput.Command
	start, command, _ := strings.Cut(rewritten, " -- ")
	words := strings.Fields(start)
	expect(b.Output(words[0], append(words[1:], "--", strings.Trim(command, "'"))...), "hi\n")
	return rewritten
}

func hookAndExecutor(b *bench) {
	b.Output(b.Binary, "install", "claude-code", "--hook")
	b.Cleanup(func() { _ = b.Command(b.Binary, "reset", "--session", "hooked").Run() }) // ends the detached owner
	run := func() string { return b.runHooked("hooked") }
	bubblewrap, ours := b.Bubblewrap(), timed("ours", func() { run() })
	b.Compare("Hook plus executor, warm", bubblewrap, ours,
		timed("ours, with the check afterwards", func() {
			if objection := b.hook("hooked", "PostToolUse", run()); len(objection) > 0 {
				check(fmt.Errorf("the check failed: %s", objection))
			}
		}),
		timed("two process starts", func() {
			b.Output(b.Binary, "--version")
			b.Output(b.Binary, "--version")
		}),
		b.CodexSandbox())
	b.Target(ours, bubblewrap, 3, 1.5)
}
