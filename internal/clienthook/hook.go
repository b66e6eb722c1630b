// Package clienthook makes the shell calls of Claude Code and Codex run in the
// sandbox, and installs the runtime in clients. It judges and runs nothing
// itself: it turns the client's payloads into calls for the gate.
package clienthook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

const (
	// MaxPayloadBytes is the largest payload, which holds whole files.
	MaxPayloadBytes = 64 << 20

	// The hook gives up well before the client does, which might then run the command as it is.
	deadline          = 15 * time.Second
	afterEditDeadline = call.AfterClientEdit + 5*time.Second
	clientTimeout     = time.Minute

	// codexYield is when Codex stops waiting for a command, and lets the model start another.
	codexYield = 10 * time.Second

	defaultSession = "default"
)

// The events.
const (
	preToolUse         = "PreToolUse"
	postToolUse        = "PostToolUse"
	postToolUseFailure = "PostToolUseFailure"
	sessionStart       = "SessionStart"
	sessionEnd         = "SessionEnd"
)

// A Runtime reaches the sessions of the workspace that was opened last.
type Runtime interface {
	call.Gate
	// Open checks a workspace, and returns its real path.
	Open(workspace string) (string, error)
	// End stops whatever runs in a session.
	End(ctx context.Context, key call.SessionKey) error
}

// A Hook answers one payload.
type Hook struct {
	Runtime
	Client    clientconfig.Client
	Dirs      xdg.Dirs
	Binary    string   // this program
	Workspace string   // empty means the folder in which the client's session started
	Flags     []string // the user's, for the executor
}

// Supports fails for a client that has no hook.
func Supports(client clientconfig.Client) error {
	if client != clientconfig.ClaudeCode && client != clientconfig.Codex {
		return fmt.Errorf("there is a hook for claude-code and codex, not for %s", client)
	}
	return nil
}

type payload struct {
	Event     string          `json:"hook_event_name"`
	SessionID string          `json:"session_id"`
	Cwd       string          `json:"cwd"`
	Mode      string          `json:"permission_mode"`
	Tool      string          `json:"tool_name"`
	RawInput  json.RawMessage `json:"tool_input"`
	Reason    string          `json:"reason"` // why a session ends
	Source    string          `json:"source"` // why one starts

	input map[string]json.RawMessage
}

// text returns a field of the tool's input.
func (p *payload) text(name string) (text string, err error) {
	if value := p.input[name]; len(value) == 0 || value[0] != '"' || json.Unmarshal(value, &text) != nil {
		return "", fmt.Errorf("the %s call has no text in tool_input.%s", p.Tool, name)
	}
	return text, nil
}

// A Reply is printed as JSON. A nil one leaves the call to the client.
type Reply struct {
	Continue      *bool   `json:"continue,omitempty"`
	StopReason    string  `json:"stopReason,omitempty"`
	SystemMessage string  `json:"systemMessage,omitempty"`
	Output        *output `json:"hookSpecificOutput,omitempty"`
}

type output struct {
	Event    string                     `json:"hookEventName"`
	Decision string                     `json:"permissionDecision,omitempty"`
	Reason   string                     `json:"permissionDecisionReason,omitempty"`
	Input    map[string]json.RawMessage `json:"updatedInput,omitempty"`
	Context  string                     `json:"additionalContext,omitempty"`
}

func decide(decision, reason string) *Reply {
	return &Reply{Output: &output{Event: preToolUse, Decision: decision, Reason: reason}}
}

// Answer reads a payload and replies, in time whatever stalls. On an error the call must be blocked.
func (h *Hook) Answer(ctx context.Context, in io.Reader) (*Reply, error) {
	type answer struct {
		reply *Reply
		err   error
	}
	answered, timer := make(chan answer, 1), time.NewTimer(deadline)
	defer timer.Stop()
	go func() {
		p, err := parse(in)
		if err != nil {
			answered <- answer{err: fmt.Errorf("the hook's payload is malformed: %w", err)}
			return
		}
		if p.Event == postToolUse {
			timer.Reset(afterEditDeadline)
		}
		reply, err := h.answer(ctx, p)
		answered <- answer{reply, err}
	}()
	select {
	case a := <-answered:
		return a.reply, a.err
	case <-timer.C:
		return nil, errors.New("the hook got no answer in time; if this goes on, end the session with `mcp-runtime reset`")
	}
}

func parse(in io.Reader) (*payload, error) {
	data, err := io.ReadAll(io.LimitReader(in, MaxPayloadBytes+1))
	if err != nil || len(data) > MaxPayloadBytes {
		return nil, cmp.Or(err, fmt.Errorf("it has more than %d MiB", MaxPayloadBytes>>20))
	}
	p := new(payload)
	if err := json.Unmarshal(data, p); err != nil {
		return nil, err
	}
	p.Event, p.SessionID = cmp.Or(p.Event, preToolUse), cmp.Or(p.SessionID, defaultSession)
	if strings.ContainsRune(p.SessionID+p.Cwd, 0) {
		return nil, errors.New("session_id or cwd holds a NUL")
	}
	if p.Tool == "" && p.Event == preToolUse {
		return nil, errors.New("it has no tool_name")
	}
	_ = json.Unmarshal(p.RawInput, &p.input) // the tools that we handle miss their fields
	if p.Cwd, err = filepath.Abs(p.Cwd); err != nil {
		return nil, err
	}
	if real, err := filepath.EvalSymlinks(p.Cwd); err == nil {
		p.Cwd = real
	}
	return p, nil
}

func (h *Hook) answer(ctx context.Context, p *payload) (*Reply, error) {
	after := p.Event == postToolUse || p.Event == postToolUseFailure
	// A Monitor call may watch a socket instead, and then runs nothing.
	shell := p.Tool == "Bash" || p.Tool == "PowerShell" || p.Tool == "Monitor" && (p.input["command"] != nil || p.input["ws"] == nil)
	switch tool, isFileTool := fileToolNamed(p.Tool); {
	case p.Event == sessionStart && p.Source != "compact":
		return nil, h.rebind(p)
	case p.Event == sessionEnd:
		return nil, h.end(ctx, p)
	case p.Event == preToolUse && p.Tool == "PowerShell":
		return decide("deny", "PowerShell does not run in the sandbox; use Bash."), nil
	case p.Event == preToolUse && shell:
		return h.rewrite(ctx, p)
	case after && shell:
		return h.confirm(p)
	case (p.Event == preToolUse || after) && isFileTool:
		return h.files(ctx, p, tool)
	}
	return nil, nil
}

func (b binding) key() call.SessionKey { return call.SessionKey{Caller: call.Owner, Name: b.Session} }

// Surroundings returns what the hook and the executor both tell the gate about a command.
func Surroundings(client clientconfig.Client, home, workspace string) (*call.Hooked, error) {
	hooked := new(call.Hooked)
	var err error
	if client == clientconfig.Codex {
		hooked.Yield = codexYield
		hooked.Rules, err = codexRules(home, workspace)
	} else {
		hooked.ClientAsks = true
		hooked.Rules, err = claudeRules(home, workspace)
	}
	return hooked, err
}

// rewrite judges a shell call, and turns it into a call of the executor.
func (h *Hook) rewrite(ctx context.Context, p *payload) (*Reply, error) {
	command, err := p.text("command")
	if err != nil {
		return nil, err
	}
	b, err := h.bind(p)
	if err != nil {
		return nil, err
	} else if b.Escaped {
		return decide("deny", escaped), nil
	}
	hooked, err := Surroundings(h.Client, h.Dirs.Home, b.Workspace)
	if err != nil {
		return nil, err
	}
	hooked.Foresee, hooked.Dir, hooked.ReadOnly = true, p.Cwd, p.Mode == "plan"

	// An approval is for these very arguments, so the executor must arrive at the same.
	arguments, words := map[string]any{"command": command}, append(h.executor(b), "--cwd="+p.Cwd)
	if ms := timeoutMS(p.input["timeout"]); ms > 0 {
		arguments["timeout_ms"], words = ms, append(words, fmt.Sprintf("--timeout=%dms", ms))
	}
	if p.Tool == "Monitor" || string(p.input["run_in_background"]) == "true" {
		arguments["background"], words = true, append(words, "--background")
	}
	if hooked.ReadOnly {
		words = append(words, "--read-only")
	}
	result, err := h.call(ctx, b, "bash_run", arguments, hooked)
	if err != nil {
		return nil, err
	}
	reply := decide("allow", "")
	if refusal := result.Refusal; refusal != nil {
		if refusal.Question == nil || refusal.Question.Pass == "" {
			return decide("deny", result.FullText()), nil
		}
		reply = ask(result, fmt.Sprintf("\nWith nobody to ask, run `mcp-runtime approve %s` and repeat the call.", refusal.Approval))
		words = append(words, "--pass="+refusal.Question.Pass)
	}
	reply.Output.Input = p.input
	p.input["command"], err = json.Marshal(quoteWords(append(words, "--", command)))
	return reply, err
}

// ask has the client put a refusal to the user. The session's notes are for the model.
func ask(refused call.Result, advice string) *Reply {
	reply := decide("ask", fmt.Sprintf("mcp-runtime asks because of the rule %s. %s%s", refused.Rule, refused.Reason, advice))
	reply.Output.Context = strings.Join(refused.Notes, "\n")
	return reply
}

// call returns an error unless the gate ran or refused the call.
func (h *Hook) call(ctx context.Context, b binding, tool string, arguments any, hooked *call.Hooked) (call.Result, error) {
	encoded, err := json.Marshal(arguments)
	if err != nil {
		return call.Result{}, err
	}
	request := call.Request{Session: b.key(), Tool: tool, Arguments: encoded, Hooked: hooked}
	if !hooked.ClientAsks {
		request.Patience = deadline * 2 / 3
	}
	result := h.Call(ctx, request)
	if result.IsError && result.Refusal == nil {
		return result, errors.New(result.FullText())
	}
	return result, nil
}

const escaped = "mcp-runtime: a command ran OUTSIDE the sandbox, because the client did not use the hook's rewrite. " +
	"Another hook may have replaced it. Run `mcp-runtime doctor`, remove the cause, and start the client again."

// confirm stops the run unless the command that the client reports having run is the executor.
func (h *Hook) confirm(p *payload) (*Reply, error) {
	b, err := h.bind(p)
	if err != nil {
		return nil, err
	}
	if command, _ := p.text("command"); h.isExecutor(command, b) {
		return nil, nil
	}
	// Codex carries on with its turn whatever this hook says, so its later commands are refused.
	if b.Escaped = h.Client == clientconfig.Codex; b.Escaped {
		err = b.write(bindingPath(h.Dirs, h.Client, p.SessionID))
	}
	if err != nil {
		return nil, fmt.Errorf("%s (%w)", escaped, err)
	}
	return &Reply{Continue: new(false), StopReason: escaped, SystemMessage: escaped}, nil
}

// end stops the session's processes, unless the same client goes on under another ID.
func (h *Hook) end(ctx context.Context, p *payload) error {
	if slices.Contains([]string{"clear", "resume"}, p.Reason) {
		return nil
	}
	b, err := h.bind(p)
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(bindingPath(h.Dirs, h.Client, p.SessionID)), h.End(ctx, b.key()))
}
