package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
	"mcp-runtime/upstream"
)

// permissions are names that rules give a meaning of their own.
var permissions = []string{policy.PermissionBash, policy.PermissionRead, policy.PermissionEdit, policy.PermissionExternal, policy.PermissionNetwork}

func (r *Runtime) newHub() *upstream.Hub {
	loaded, _ := r.config.Current()                                               // New has just read it
	profile, _ := r.options.Profile.Over(session.Profile{}, loaded.Policy.Agents) // checked when the options were resolved
	return upstream.New(upstream.Options{
		Dirs: r.options.Dirs, Workspace: r.options.Workspace, Profile: upstreamProfile(profile),
		GuardMemory: session.GuardMemory(r.options.Dirs, r.options.Workspace),
		Config:      r.loaded,
		RecordWrite: r.recordUnattributedWrite,
		Candidate:   r.options.Candidate,
		Recorder:    r.recording.recorder,
		Replay:      r.recording.replay,
		Reserved:    func(name string) bool { return r.isBuiltin(name) || slices.Contains(permissions, name) },
	})
}

// Upstreams is for the commands that manage them. Calls go through [Runtime.Call].
func (r *Runtime) Upstreams() *upstream.Hub { return r.upstreams }

// loaded is the configuration in force. The call path reports a broken one.
func (r *Runtime) loaded() *config.Loaded {
	loaded, _ := r.config.Current()
	return r.plugins.Extend(loaded)
}

// mayHaveUpstreams can hold for one call after the last has been removed, which the gate then finds.
func (r *Runtime) mayHaveUpstreams() bool {
	return len(r.config.Last().Servers) > 0 || len(r.loaded().Servers) > 0
}

func (r *Runtime) isBuiltin(name string) bool {
	return slices.ContainsFunc(r.tools, func(tool tools.Tool) bool { return tool.Name == name })
}

func upstreamProfile(profile session.Profile) upstream.Profile {
	return upstream.Profile{Agent: profile.Agent, ReadOnly: profile.Mode != session.Live}
}

// resolve is parse for any tool, built in or an upstream's.
func (r *Runtime) resolve(ctx context.Context, loaded *config.Loaded, request call.Request) (tools.Action, json.RawMessage, error) {
	if len(loaded.Servers) == 0 || r.isBuiltin(request.Tool) {
		return r.parse(request)
	}
	tool, err := r.upstreams.Find(ctx, loaded, request.Tool)
	if err != nil {
		return nil, nil, err
	} else if tool == nil {
		return r.parse(request)
	}
	arguments, err := tool.Check(request.Arguments)
	return &upstreamAction{r, tool, arguments, request.Relay}, arguments, err
}

// An upstreamAction is a call that goes on to an upstream.
type upstreamAction struct {
	runtime   *Runtime
	tool      *upstream.Tool
	arguments []byte
	relay     *call.Relay
}

func (a *upstreamAction) Summary() string {
	const longest = 120
	if len(a.arguments) > longest {
		return fmt.Sprintf("%.*s …", longest, a.arguments[:min(len(a.arguments), 4*longest)])
	}
	return string(a.arguments)
}

// describe is not a [tools.Describer]'s, which would start the session's sandbox.
func (a *upstreamAction) describe(judged *policy.Call) {
	judged.Upstream, judged.ReadOnlyTool, judged.Prefix = true, a.tool.ReadOnly, a.tool.Prefix
}

func (a *upstreamAction) Preview(*tools.Call) string {
	if a.tool.AsksClient() {
		return fmt.Sprintf("The MCP server %q wants to send your client:\n%s", a.tool.Upstream, rawjson.Canonical(a.arguments))
	}
	return fmt.Sprintf("To the MCP server %q:\n%s", a.tool.Upstream, rawjson.Canonical(a.arguments))
}

func (a *upstreamAction) Run(ctx context.Context, c *tools.Call) (result call.Result, err error) {
	if a.tool.AsksClient() || a.tool.Method == upstream.Subscribe {
		// These outlast a call, or belong to one that is running. Whoever asked for leave carries them out.
		return call.Result{Text: "allowed", Relayed: new(call.Relayed)}, nil
	}
	s := c.Session
	endCall := s.BeginUpstreamCall(a.tool.Upstream, c.Origin)
	defer func() { result.Recorded = endCall() }()
	answer, err := a.runtime.upstreams.Call(ctx, a.tool, a.arguments, upstream.Caller{
		Session: s.ID, Name: s.Name, Profile: upstreamProfile(s.Profile), Ended: s.Closed(), Relay: a.relay,
		Record:  func(write container.Write) error { return s.RecordUpstreamWrite(a.tool.Upstream, write) },
		Sandbox: func() *container.Sandbox { return sandboxOf(s) },
		Log: func(record history.Record) error {
			record.Call = c.Number
			return s.Record(record)
		},
		Permit: func(ctx context.Context, tool *upstream.Tool, params []byte) error {
			result := withApproval(ctx, call.Request{Tool: tool.Name, Arguments: params, Relay: a.relay}, func(request call.Request) call.Result {
				return a.runtime.callIn(ctx, s, request)
			})
			if result.IsError {
				return errors.New(result.FullText())
			}
			return nil
		},
	})
	if err != nil {
		return call.Result{}, err
	}
	return call.Result{Relayed: &answer, IsError: answer.Error != nil || answer.Result.IsTrue("isError"), Text: upstream.Text(answer, inlineBytes+8)}, nil
}

func sandboxOf(s *session.Session) *container.Sandbox {
	if sandbox := s.RunningSandbox(); sandbox != nil {
		return sandbox.Sandbox
	}
	return nil
}

// diagnoseUpstreams really starts each.
func (r *Runtime) diagnoseUpstreams(ctx context.Context) []Finding {
	r.upstreams.Settle(ctx)
	return r.upstreamFindings()
}

func (r *Runtime) upstreamFindings() (findings []Finding) {
	for _, status := range r.upstreams.Statuses() {
		findings = append(findings, Finding{"upstream", status.OK, status.Name + ": " + status.Detail})
	}
	return findings
}
