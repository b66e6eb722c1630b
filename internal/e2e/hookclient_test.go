package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// A hookClient does by hand what Claude Code or Codex does with our hook.
type hookClient struct {
	f      *fixture
	name   string
	Fields args // of every payload
}

func (f *fixture) HookClient(name string) *hookClient {
	return &hookClient{f, name, args{"session_id": "one", "cwd": f.Workspace, "permission_mode": "default"}}
}

type hookReply struct {
	Continue   *bool
	StopReason string
	Output     struct {
		Decision string `json:"permissionDecision"`
		Reason   string `json:"permissionDecisionReason"`
		Input    args   `json:"updatedInput"`
		Context  string `json:"additionalContext"`
	} `json:"hookSpecificOutput"`
}

// Feed gives the hook any text.
func (h *hookClient) Feed(payload string) outcome {
	cmd := h.f.Command(binary, "hook", h.name)
	cmd.Stdin = strings.NewReader(payload)
	return h.f.Finish(cmd)
}

// Payload is an event with the usual fields.
func (h *hookClient) Payload(event, tool string, input args) string {
	payload := args{"hook_event_name": event, "tool_name": tool, "tool_input": input}
	maps.Copy(payload, h.Fields)
	return asJSON(payload)
}

// Send gives the hook an event, which it must answer.
func (h *hookClient) Send(event, tool string, input args) (reply hookReply) {
	h.f.t.Helper()
	out := h.Feed(h.Payload(event, tool, input))
	require.Zero(h.f.t, out.Code, out.Stderr)
	if out.Stdout != "" {
		require.NoError(h.f.t, json.Unmarshal([]byte(out.Stdout), &reply), out.Stdout)
	}
	return reply
}

// Judge is the hook's reply to a shell command.
func (h *hookClient) Judge(command string) hookReply {
	h.f.t.Helper()
	return h.Send("PreToolUse", "Bash", args{"command": command})
}

// Executor prepares the rewritten command in the host's shell.
func (h *hookClient) Executor(reply hookReply) *exec.Cmd {
	h.f.t.Helper()
	require.Contains(h.f.t, reply.Output.Input, "command", reply.Output.Reason)
	return h.f.Command("/bin/bash", "-c", reply.Output.Input["command"].(string))
}

// Bash runs a command that must be allowed.
func (h *hookClient) Bash(command string) outcome {
	h.f.t.Helper()
	reply := h.Judge(command)
	require.Equal(h.f.t, "allow", reply.Output.Decision, reply.Output.Reason)
	return h.f.Finish(h.Executor(reply))
}

// Write is the client's Write tool, between the two hooks.
func (h *hookClient) Write(name, content string) hookReply {
	h.f.t.Helper()
	input := args{"file_path": h.f.Path(name), "content": content}
	require.Empty(h.f.t, h.Send("PreToolUse", "Write", input).Output.Decision)
	h.f.Write(name, content)
	return h.Send("PostToolUse", "Write", input)
}

// sessionOwners returns the processes that own the fixture's sessions.
func (f *fixture) sessionOwners() (owners []*os.Process) {
	sockets, _ := filepath.Glob(f.Home + "/.local/state/mcp-runtime/owners/*")
	for _, socket := range sockets {
		if owner := f.ownerAt(socket); owner != nil {
			owners = append(owners, owner)
		}
	}
	return owners
}
