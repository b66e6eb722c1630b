package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// inlineBytes is the most that a record holds of arguments or of a result. More goes to a blob.
const inlineBytes = 16 << 10

// Call runs a call in its session, here or in the process that owns that.
func (r *Runtime) Call(ctx context.Context, request call.Request) call.Result {
	if refused := r.refuseAtDoor(); refused != nil {
		return *refused
	}
	ctx, err := r.direct(ctx, &request)
	if err != nil {
		return call.Failure(err)
	}
	// The owner may be just starting or just ending.
	for deadline := time.Now().Add(ownerPatience); ; time.Sleep(ownerRetry) {
		s, release, err := r.sessions.Acquire(request.Session, r.options.Profile)
		if err == nil {
			defer release()
			return r.callInFamily(ctx, s, request)
		}
		if errors.Is(err, session.ErrOwnedElsewhere) {
			if err := r.checkForwarding(request); err != nil {
				return call.Failure(err)
			}
			var result call.Result
			if result, err = forward(ctx, r.forwarding(request.Session), request); err == nil {
				return result
			}
		}
		if !errors.Is(err, errNoOwner) || time.Now().After(deadline) {
			return tools.WithRetryHint(call.Failure(err), err)
		}
	}
}

// A passage is one call on its way through the gate.
type passage struct {
	runtime *Runtime
	request call.Request
	call    *tools.Call
	record  history.Record // grows from the call's start to its result
	started time.Time
	hooks   hooks
	broken  error // why the configuration is an older one
}

// callIn is the one call path: check arguments, plugins, judge, get approval, record the start, run, plugins, record the result.
func (r *Runtime) callIn(ctx context.Context, s *session.Session, request call.Request) call.Result {
	return r.newPassage(s, request).pass(ctx)
}

func (r *Runtime) newPassage(s *session.Session, request call.Request) *passage {
	loaded, err := r.config.Current()
	if err != nil {
		s.Notify("the configuration is broken, so the last good one stays in force: %v", err)
	}
	request = tools.Unwrap(request)
	p := &passage{
		runtime: r, request: request, started: time.Now(), broken: err,
		call: &tools.Call{Session: s, Config: loaded, Streams: request.Streams, Hooked: request.Hooked, Upstreams: r.upstreams},
	}
	p.record = history.Record{Tool: request.Tool[:min(len(request.Tool), 256)], Agent: s.Agent, Arguments: []byte("null")}
	if !p.foresees() {
		p.number()
	}
	r.lastLoaded.Store(loaded)
	if set := r.plugins.For(loaded); set != nil {
		p.hooks.Set, p.call.Config, p.record.Plugins = set, set.Loaded, set.Versions
		p.holdOutput()
	}
	p.call.Config, p.call.TextOnly = s.Narrow(p.call.Config), request.TextOnly && p.hooks.Set == nil
	return p
}

func (p *passage) number() {
	p.call.Number = p.call.Session.NextCall()
	p.record.Call = p.call.Number
}

func (p *passage) pass(ctx context.Context) call.Result {
	defer reportProgress(p.request.Progress, p.call)()
	result := p.run(ctx)
	if p.foresees() && !result.IsError {
		return result
	} else if p.foresees() {
		p.number()
	}
	if p.hooks.Set == nil {
		return p.finish(result)
	}
	p.after(ctx, &result)
	result = p.finish(result)
	p.makeEdits(ctx, &result) // only now, so that the history has the patches in their order
	return result
}

func (p *passage) run(ctx context.Context) (result call.Result) {
	defer func() {
		if fault := recover(); fault != nil {
			slog.Error("a call panicked", "tool", p.request.Tool, "panic", fault, "stack", string(debug.Stack()))
			result = call.Failuref("internal error in %s: %v; this is a bug in mcp-runtime", p.record.Tool, fault)
		}
		slog.Debug("call finished", "session", p.call.Session.Name, "call", p.call.Number, "tool", p.request.Tool, "is_error", result.IsError)
	}()
	if p.request.Hooked != nil && p.broken != nil {
		return call.Failure(p.broken) // a hooked client may never show a note
	}
	action, arguments, err := p.runtime.resolve(ctx, p.call.Config, p.request)
	if err != nil {
		return call.Failure(err)
	}
	p.record.Summary = action.Summary()
	if err := p.recordArguments(arguments); err != nil {
		return unrecorded(err)
	}
	s := p.call.Session
	hooked := p.request.Hooked
	if taker, ok := action.(tools.TurnTaker); ok && taker.TakesTurn() && !p.foresees() {
		if p.call.EndTurn, err = s.TakeTurn(ctx); err != nil {
			return call.Failure(err)
		}
		defer func() { p.call.EndTurn() }() // enterHooked may replace it
		p.call.Config = s.Config()          // the wait may have been long
		s.DropOutdatedSandbox(p.call.Config.Sandbox)
	}
	authorize := p.authorize
	if hooked != nil {
		leave, err := p.enterHooked()
		if err != nil {
			return call.Failure(err)
		}
		defer leave()
		authorize = p.authorizeHooked
	}

	if p.hooks.Set != nil && p.request.Tool != call.ClientEdited { // which is too late to refuse
		if refused := p.before(ctx, &action, &arguments); refused != nil {
			return *refused
		}
	}
	judged, err := judge(p.call, p.request.Tool, action, arguments)
	if err == nil {
		err = p.hooks.confine(judged)
	}
	if err != nil {
		return call.Failure(err)
	}
	decision := p.call.Decision
	p.record.Decision, p.record.Rule, p.record.Source = string(decision.Action), decision.Rule, decision.Source
	p.call.PlanNetwork()
	if refused := authorize(action, judged); refused != nil {
		return *refused
	} else if p.foresees() {
		return call.Result{}
	}

	p.record.Kind, p.record.Decision = history.Start, string(policy.Allow)
	if err := s.Record(p.record); err != nil {
		return unrecorded(err)
	}
	p.record.Arguments, p.record.ArgumentsBlob = nil, ""
	p.call.Origin = p.describeOrigin(judged)
	if result, err = action.Run(ctx, p.call); err != nil {
		result.IsError, result.Text = true, err.Error()
	}
	return result
}

// describeOrigin identifies the call to change tracking, and consumes an approval to run it without undo.
func (p *passage) describeOrigin(input policy.Call) session.Origin {
	origin := session.Origin{
		Call: p.call.Number, Summary: cmp.Or(p.record.Summary, p.record.Tool),
		Key: sync.OnceValue(func() string { return xdg.Key(input.Tool, string(input.Args), input.Cwd) }),
	}
	origin.AllowsUnstored = p.call.Session.ConsumeUnstoredApproval(origin.Key) ||
		slices.ContainsFunc(p.call.Decision.Parts, func(part policy.Part) bool { return part.Rule == policy.RuleIrreversibleDelete })
	return origin
}

func unrecorded(err error) call.Result {
	return call.Failuref("the call cannot be recorded, so it did not run: %w", err)
}

func (r *Runtime) parse(request call.Request) (tools.Action, json.RawMessage, error) {
	if request.Hooked != nil && tools.IsClientTool(request.Tool) {
		return tools.ClientTool(request.Tool).Parse(request.Arguments)
	}
	if tool, found := tools.CommandTool(request.Tool); found && request.Streams != nil { // which no MCP client has
		return tool.Parse(request.Arguments)
	}
	i := slices.IndexFunc(r.tools, func(tool tools.Tool) bool { return tool.Name == request.Tool })
	if i < 0 {
		var names []string
		for _, tool := range r.tools {
			names = append(names, tool.Name)
		}
		return nil, nil, fmt.Errorf("there is no tool %.80q; there are: %s", request.Tool, strings.Join(names, ", "))
	}
	return r.tools[i].Parse(request.Arguments)
}

// judge sets c.Decision, and returns what was judged.
func judge(c *tools.Call, tool string, action tools.Action, arguments json.RawMessage) (policy.Call, error) {
	s := c.Session
	c.Policy = s.Policy(c.Config)
	judged := policy.Call{Tool: tool, Agent: s.Agent, Mode: s.Mode, Args: arguments, Workspace: s.Workspace, Session: s.Past()}
	if relayed, ok := action.(*upstreamAction); ok {
		relayed.describe(&judged)
	}
	if describer, ok := action.(tools.Describer); ok {
		sandbox, err := c.Sandbox()
		if err != nil {
			return judged, err
		}
		judged.Home, judged.Inside, judged.Absent = sandbox.Home(), sandbox.Owns, sandbox.Files.Absent
		judged.Undoable, judged.Tracked, judged.HostRuns = sandbox.Files.Undoable, sandbox.Files.Guard.ShowsTracked, sandbox.Files.Guard.HostRuns
		if err := describer.Describe(c, &judged); err != nil {
			return judged, err
		}
	}
	if c.Hooked != nil {
		return judged, decideHooked(c, judged)
	}
	c.Decision = c.Policy.Decide(judged)
	return judged, nil
}

func (p *passage) recordArguments(arguments json.RawMessage) error {
	if len(arguments) <= inlineBytes {
		p.record.Arguments = arguments
		return nil
	}
	blob, err := p.call.Session.Blobs.Put("arguments", bytes.NewReader(arguments))
	p.record.Arguments, p.record.ArgumentsBlob = nil, blob.Hash
	return err
}

// finish records a result, and adds what the session has to say.
func (p *passage) finish(result call.Result) call.Result {
	s, record := p.call.Session, p.record
	p.call.AnnouncePorts()
	if result.Call = record.Call; result.Relayed == nil { // an upstream's answer goes on as it is
		result.Notes = append(s.TakeNotices(), result.Notes...)
	}
	record.Kind, record.IsError, record.DurationMS = history.Result, result.IsError, call.Milliseconds(time.Since(p.started))
	record.Text, record.Artifacts, record.Patches = result.FullText(), result.Artifacts, result.Recorded
	if command := result.Command; command != nil {
		record.ExitCode, record.Signal, record.TimedOut = command.ExitCode, command.Signal, command.TimedOut
	}
	for _, run := range result.Tests {
		if run.ExitCode != 0 { // or a person would read failing tests as "ok"
			record.ExitCode = &run.ExitCode
		}
	}
	if refusal := result.Refusal; refusal != nil {
		record.Decision, record.Reason, record.Approval = refusal.Decision, refusal.Reason, refusal.Approval
	}
	if len(record.Text) > inlineBytes {
		// What is this long came from a file, a blob or an upstream.
		record.Text = strings.ToValidUTF8(record.Text[:inlineBytes], "") + "\n[…]"
	}
	if err := s.Record(record); err != nil {
		result.Notes = append(result.Notes, "this result could not be recorded: "+err.Error())
	}
	return result
}
