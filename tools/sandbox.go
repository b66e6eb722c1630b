package tools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
)

// SandboxPrefix starts the names of a harness's tools.
const SandboxPrefix = "sandbox_"

// RetryAfter is the hint that a full server gives.
const RetryAfter = time.Second

// SandboxTools are listed only with --harness.
func SandboxTools() []Tool {
	return []Tool{
		define[createArgs]("sandbox_create", "Start a sandbox on a private copy of a workspace, in an image, or from a snapshot. Give its `session` to any tool."),
		define[listArgs]("sandbox_list", "List the sandboxes and snapshots.").readOnly(),
		define[snapshotArgs]("sandbox_snapshot", "Store a sandbox's files and shell state, for sandbox_create to start from."),
		define[forkArgs]("sandbox_fork", "Start a sandbox from another's files and shell state."),
		define[destroyArgs]("sandbox_destroy", "Remove a sandbox with all its work, or a snapshot."),
		define[uploadArgs]("sandbox_upload", "Copy a file or folder from the host into a sandbox."),
		define[downloadArgs]("sandbox_download", "Copy a file or folder from a sandbox to the host."),
	}
}

// A Harness is a caller that may make and reach any of its sandboxes.
type Harness struct {
	Sessions *session.Manager
	Asker    call.SessionKey // the session that the call would otherwise be in
	Transfer *Transfer       // nil unless the call is for the HTTP route to files
	Failure  error           // set by the call
}

type harnessKey struct{}

// AsHarness returns the only kind of context in which the sandbox_* tools work.
func AsHarness(ctx context.Context, h *Harness) context.Context {
	return context.WithValue(ctx, harnessKey{}, h)
}

// HarnessIn returns what [AsHarness] was given, or nil.
func HarnessIn(ctx context.Context) *Harness {
	h, _ := ctx.Value(harnessKey{}).(*Harness)
	return h
}

func forHarness(ctx context.Context, run func(*Harness) (call.Result, error)) (result call.Result, err error) {
	h := HarnessIn(ctx)
	if h == nil {
		return result, errors.New("the sandbox_* tools are only for the client of `serve --harness`")
	}
	result, h.Failure = run(h)
	return WithRetryHint(result, h.Failure), h.Failure
}

// WithRetryHint adds one if err says that the server is full.
func WithRetryHint(result call.Result, err error) call.Result {
	if errors.Is(err, session.ErrFull) {
		result.Harness = &call.Harness{RetryAfterMS: int(RetryAfter.Milliseconds())}
	}
	return result
}

func (h *Harness) key(name string) call.SessionKey {
	return call.SessionKey{Caller: h.Asker.Caller, Name: cmp.Or(name, h.Asker.Name)}
}

// in runs use on a sandbox's session, with takeTurn between its commands.
func (h *Harness) in(ctx context.Context, name string, takeTurn bool, use func(*session.Session) (call.Result, error)) (call.Result, error) {
	s, release, err := h.Sessions.Reach(h.key(name))
	if err != nil {
		return call.Result{}, err
	}
	defer release()
	if takeTurn {
		endTurn, err := s.TakeTurn(ctx)
		if err != nil {
			return call.Result{}, err
		}
		defer endTurn()
	}
	result, err := use(s)
	result.Notes = append(s.TakeNotices(), result.Notes...)
	return result, err
}

func (h *Harness) announce(created session.Created, err error) (call.Result, error) {
	if err != nil {
		return call.Result{}, err
	}
	return call.Result{
		Text: "session " + created.Name, Notes: created.TakeNotices(), Session: created.Name,
		Harness: &call.Harness{Token: created.Token, Sandbox: new(created.Describe())},
	}, nil
}

type createArgs struct {
	Workspace string            `json:"workspace,omitempty" jsonschema:"host folder under sandbox.workspaces; default: the server's, or with image a folder of that"`
	Ref       string            `json:"ref,omitempty" jsonschema:"commit, branch or tag to check out, in place of the folder as it is"`
	Image     string            `json:"image,omitempty"`
	Workdir   string            `json:"workdir,omitempty" jsonschema:"folder of the image that becomes the workspace"`
	Snapshot  string            `json:"snapshot,omitempty"`
	User      string            `json:"user,omitempty" jsonschema:"in the image, such as root"`
	Agent     string            `json:"agent,omitempty"`
	Rules     []map[string]any  `json:"rules,omitzero" jsonschema:"as in the configuration; they can only tighten"`
	Network   map[string]any    `json:"network,omitzero" jsonschema:"allow, forward and publish, out of the server's; {} means none"`
	Limits    map[string]any    `json:"limits,omitempty" jsonschema:"memory, pids, cpus and so on, at most the server's"`
	Env       map[string]string `json:"env,omitempty"`
}

func (a *createArgs) Summary() string {
	return oneLine(strings.Join(strings.Fields(strings.Join([]string{a.Snapshot, a.Workspace, a.Ref, a.Image, a.Workdir}, " ")), " "))
}

func (a *createArgs) check() error {
	if a.Snapshot != "" && a.Workspace+a.Ref+a.Image+a.Workdir != "" {
		return errors.New("a snapshot has its own workspace and image; drop workspace, ref, image and workdir")
	}
	return (&commandArgs{Env: a.Env}).check()
}

func (a *createArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		order, err := a.order(c.Config.Policy.Agents)
		if err != nil {
			return call.Result{}, err
		}
		group := "sandbox"
		if h.Asker.By == call.ByHeader {
			group = h.Asker.Name
		}
		return h.announce(h.Sessions.Create(ctx, h.key(session.NewName(group)), order))
	})
}

func (a *createArgs) order(agents *policy.AgentSet) (session.Order, error) {
	order := session.Order{Ref: a.Ref, Image: a.Image, User: a.User, Workspace: a.Workspace, Workdir: a.Workdir, Agent: a.Agent, Snapshot: a.Snapshot}
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		order.Env = append(order.Env, name+"="+a.Env[name])
	}
	if a.Rules != nil || a.Limits != nil {
		parsed, err := asConfig(map[string]any{"rules": a.Rules, "sandbox": map[string]any{"limits": a.Limits}}, agents)
		if err != nil {
			return order, err
		}
		if order.Limits = parsed.Sandbox.Limits; a.Rules != nil {
			order.Rules = append([]policy.Rule{}, parsed.Rules...)
		}
	}
	if a.Network != nil {
		parsed, err := asConfig(map[string]any{"sandbox": map[string]any{"network": a.Network}}, agents)
		if err != nil {
			return order, fmt.Errorf("network: %w", err)
		}
		order.Network = &session.Reach{Network: parsed.Sandbox.Network}
		for _, rule := range parsed.Rules {
			order.Network.Allow = append(order.Network.Allow, rule.Pattern)
		}
	}
	return order, nil
}

// asConfig reads arguments as the same keys of a configuration file are read.
func asConfig(settings map[string]any, agents *policy.AgentSet) (*config.Config, error) {
	text, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	origin := config.Origin{File: "sandbox_create", Agents: map[string]policy.Agent{}}
	for _, agent := range agents.All() {
		origin.Agents[agent.Name] = agent
	}
	parsed, err := config.Parse(text, origin)
	if fault, ok := errors.AsType[*config.Error](err); ok {
		err = errors.New(fault.Message) // its place is in no text that the caller has
	}
	return parsed, err
}

type listArgs struct{}

func (*listArgs) Summary() string { return "" }

func (*listArgs) Run(ctx context.Context, _ *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		sandboxes, snapshots := h.Sessions.Sandboxes(h.Asker.Caller)
		var lines []string
		for _, entry := range slices.Concat(sandboxes, snapshots) {
			lines = append(lines, printable.Line(strings.TrimSpace(fmt.Sprintf("%s%s %s %s %s", entry.Session, entry.Snapshot, entry.State, entry.Workspace, entry.Image))))
		}
		return call.Result{Text: cmp.Or(strings.Join(lines, "\n"), "no sandboxes"), Harness: &call.Harness{Sandboxes: sandboxes, Snapshots: snapshots}}, nil
	})
}

type sandboxArgs struct {
	Session string `json:"session,omitempty" jsonschema:"default: the call's own"`
}

func (a *sandboxArgs) Summary() string { return oneLine(a.Session) }

func noteJobs(s *session.Session) []string {
	if s.RunningJobs() == 0 {
		return nil
	}
	return []string{"its running jobs were paused while the files were copied, and are not in the copy"}
}

type snapshotArgs struct{ sandboxArgs }

func (a *snapshotArgs) Run(ctx context.Context, _ *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		return h.in(ctx, a.Session, true, func(s *session.Session) (call.Result, error) {
			id, err := h.Sessions.Snapshot(s)
			if err != nil {
				return call.Result{}, err
			}
			return call.Result{Text: id, Notes: noteJobs(s), Harness: &call.Harness{Snapshot: id}}, nil
		})
	})
}

type forkArgs struct{ sandboxArgs }

func (a *forkArgs) Run(ctx context.Context, _ *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		return h.in(ctx, a.Session, false, func(s *session.Session) (call.Result, error) {
			result, err := h.announce(h.Sessions.Fork(ctx, s))
			if err == nil {
				result.Notes = append(result.Notes, noteJobs(s)...)
			}
			return result, err
		})
	})
}

type destroyArgs struct {
	sandboxArgs
	Snapshot    string `json:"snapshot,omitempty" jsonschema:"remove this in place of a sandbox"`
	KeepHistory bool   `json:"keep_history,omitempty" jsonschema:"keep the history, diff and artifacts until it is destroyed again"`
}

func (a *destroyArgs) Summary() string { return oneLine(a.Session + a.Snapshot) }

func (a *destroyArgs) check() error {
	if a.Snapshot != "" && (a.Session != "" || a.KeepHistory) {
		return errors.New("snapshot goes with no other argument")
	}
	return nil
}

func (a *destroyArgs) Run(ctx context.Context, _ *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		if a.Snapshot != "" {
			return call.Result{Text: "removed " + a.Snapshot}, h.Sessions.DropSnapshot(a.Snapshot, h.Asker.Caller)
		}
		key := h.key(a.Session)
		outputs, kept, err := h.Sessions.Destroy(key, a.KeepHistory)
		result := call.Result{Text: "destroyed " + key.Name, Session: key.Name, Artifacts: outputs}
		if kept {
			result.Notes = []string{"its history, diff and artifacts are kept until it is destroyed again"}
		}
		return result, err
	})
}
