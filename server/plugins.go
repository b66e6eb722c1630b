package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/capped"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/plugin"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// heldStreamBytes is how much of each of a command's streams can wait for an after hook.
const heldStreamBytes = 16 << 20

// hooks is the plugins' part in one call. The zero value has no plugins.
type hooks struct {
	*plugin.Set
	input   rawjson.Object // what every hook is told of the call
	notes   []string       // from before hooks
	streams *call.Streams  // the caller's own, while the command's are held back
	held    [2]*capped.Buffer
	edits   []pluginEdit

	// only is set for a plugin's own edit, and holds the paths that it may change.
	only []string
}

type pluginEdit struct {
	plugin.Edit
	by *plugin.Running
}

// holdOutput keeps a call's output from reaching the caller before an after hook has seen it.
func (p *passage) holdOutput() {
	if !p.hooks.Has(plugin.After, p.request.Tool) {
		return
	}
	p.request.Progress = nil
	if relay := p.request.Relay; relay != nil {
		p.request.Relay = new(*relay)
		p.request.Relay.Notify = func(string, []byte) {} // an upstream's progress and log
	}
	if streams := p.request.Streams; streams != nil {
		p.hooks.streams, p.hooks.held = streams, [2]*capped.Buffer{{Limit: heldStreamBytes}, {Limit: heldStreamBytes}}
		p.call.Streams = &call.Streams{Stdin: streams.Stdin, Stdout: p.hooks.held[0], Stderr: p.hooks.held[1]}
	}
}

// noteOn puts what a plugin did to the call in the history.
func (p *passage) noteOn(by *plugin.Running, text string, failed bool) {
	if p.foresees() {
		return
	}
	record := history.Record{Kind: history.Plugin, Call: p.record.Call, Tool: p.record.Tool, Plugin: by.String(), Summary: text, IsError: failed}
	_ = p.call.Session.Record(record) // the call's own record reports a history that cannot be written
}

// skip deals with a plugin that has failed, and reports whether the call can do without it.
func (p *passage) skip(by *plugin.Running, err error) bool {
	if !by.Critical {
		p.noteOn(by, "skipped: "+err.Error(), true)
	}
	return !by.Critical
}

func refusedBy(by *plugin.Running, reason, advice string) *call.Result {
	decision := policy.Decision{Rule: "plugin " + by.Name, Reason: reason}
	return refuse(decision, policy.Deny, fmt.Sprintf("Refused by the plugin %s: %s\n%s", by.Name, reason, advice))
}

// confine holds a plugin's own edit to its paths.
func (h *hooks) confine(judged policy.Call) error {
	if h.only != nil && slices.ContainsFunc(judged.Paths, func(use policy.PathUse) bool { return !slices.Contains(h.only, use.Path) }) {
		return errors.New("a plugin may edit only the files that the call before has changed")
	}
	return nil
}

// before lets each plugin refuse or narrow the call.
func (p *passage) before(ctx context.Context, action *tools.Action, arguments *json.RawMessage) *call.Result {
	s := p.call.Session
	about := rawjson.Object{}.WithText("id", s.ID).WithText("name", s.Name).WithText("workspace", s.Workspace).WithText("agent", s.Agent).WithText("mode", s.Mode)
	p.hooks.input = rawjson.Object{}.WithText("tool", p.request.Tool).With("arguments", *arguments).With("call", rawjson.Number(int64(p.record.Call))).With("session", about.JSON())
	for _, by := range p.hooks.Plugins {
		answer, err := p.askBefore(ctx, by)
		if err == nil && answer.Refuse != "" {
			p.record.Rule, p.record.Source = "plugin "+by.Name, by.String()
			return refusedBy(by, fmt.Sprintf("%.2000s", answer.Refuse), "Nothing ran.")
		}
		if err != nil && !p.skip(by, err) {
			p.record.Rule, p.record.Source = "plugin "+by.Name, by.String()
			return refusedBy(by, "it is critical, and "+err.Error(), "Nothing ran. Ask the user to mend it; `mcp-runtime doctor` shows its state.")
		}
		p.hooks.notes = append(p.hooks.notes, by.Label(answer.Notes...)...)
		if changed := answer.Arguments; changed != nil && string(changed) != "null" && !bytes.Equal(rawjson.Canonical(changed), rawjson.Canonical(*arguments)) {
			// Running the original instead would pass over what the plugin took for a danger.
			if err := p.narrow(ctx, by, changed, action, arguments); err != nil {
				p.record.Rule, p.record.Source = "plugin "+by.Name, by.String()
				return refusedBy(by, "it changed the call, and "+err.Error(), "Nothing ran. A plugin may only narrow a call; tell the user.")
			}
		}
	}
	return nil
}

func (p *passage) askBefore(ctx context.Context, by *plugin.Running) (answer plugin.BeforeAnswer, err error) {
	agent := p.call.Session.Agent
	if !p.foresees() {
		if err := by.TakeLapse(); err != nil && !p.skip(by, err) {
			return answer, err
		}
	}
	if !by.Has(plugin.Before, p.request.Tool) {
		if by.Critical || by.Problem() != nil { // or the call would run unseen
			err = by.Ready(ctx, agent)
		}
		return answer, err
	}
	object, err := by.Call(ctx, plugin.Before, agent, p.hooks.input.JSON())
	if err != nil {
		return answer, err
	}
	return plugin.Decode[plugin.BeforeAnswer](object)
}

// narrow replaces the call. An approval is bound to the arguments, so one for the original does not carry over.
func (p *passage) narrow(ctx context.Context, by *plugin.Running, changed json.RawMessage, action *tools.Action, given *json.RawMessage) error {
	if tools.IsClientTool(p.request.Tool) {
		return errors.New("the client does this one itself, as it was")
	}
	judged, err := judge(p.call, p.request.Tool, *action, *given)
	if err != nil {
		return err
	}
	request := p.request
	request.Arguments = changed
	narrowed, arguments, err := p.runtime.resolve(ctx, p.hooks.Loaded, request)
	if err != nil {
		return err
	}
	rejudged, err := judge(p.call, request.Tool, narrowed, arguments)
	if err == nil {
		err = plugin.CheckNarrowing(judged, rejudged)
	}
	if err != nil {
		return err
	}
	original := p.record
	original.Kind, original.Plugin, original.Summary = history.Plugin, by.String(), "narrowed the call, which was: "+p.record.Summary
	if !p.foresees() {
		err = p.call.Session.Record(original)
	}
	if err := errors.Join(err, p.recordArguments(arguments)); err != nil {
		return err
	}
	*action, *given, p.record.Summary = narrowed, arguments, narrowed.Summary()
	p.hooks.input = p.hooks.input.With("arguments", arguments)
	p.hooks.notes = append(p.hooks.notes, by.Label("narrowed the call's arguments to "+string(arguments))...)
	return nil
}

// after lets each plugin annotate, redact or rewrite the result of a call that has run.
func (p *passage) after(ctx context.Context, result *call.Result) {
	defer recoverInto(p.record.Tool, func(fault any) { *result = withheld(*result, fmt.Sprint("internal error: ", fault)) })
	var streams [2]string
	for i, held := range p.hooks.held {
		if held == nil {
			continue
		}
		data, cut := held.Take()
		if streams[i] = string(data); cut {
			result.IsError = true
			result.Notes = append(result.Notes, fmt.Sprintf("a plugin has to see the output first, so only %d MiB of it are passed on; write it to a file instead", heldStreamBytes>>20))
		}
	}
	plugin.Annotate(result, p.hooks.notes)
	for _, by := range p.hooks.Plugins {
		if p.record.Kind != history.Start || !by.Has(plugin.After, p.request.Tool) {
			continue
		}
		answer, err := p.askAfter(context.WithoutCancel(ctx), by, *result, streams) // the history gets the result all the same
		if err != nil && !p.skip(by, err) {
			*result, streams, p.hooks.edits = withheld(*result, fmt.Sprintf("the plugin %s is critical, and %v", by.Name, err)), [2]string{}, nil
			break
		}
		if answer.Apply(result, &streams); answer.Text != nil || len(answer.Redact) > 0 {
			p.noteOn(by, fmt.Sprintf("changed the result, with %d redactions", len(answer.Redact)), false)
		}
		plugin.Annotate(result, by.Label(answer.Notes...))
		for _, edit := range answer.Edits {
			p.hooks.edits = append(p.hooks.edits, pluginEdit{edit, by})
		}
	}
	if to := p.hooks.streams; to != nil {
		_, _ = io.WriteString(to.Stdout, streams[0]) // the caller may have left
		_, _ = io.WriteString(to.Stderr, streams[1])
	}
}

func withheld(result call.Result, reason string) call.Result {
	failed := call.Failuref("The call ran, but its result is withheld: %s", reason)
	failed.Recorded, failed.Changes, failed.Artifacts = result.Recorded, result.Changes, result.Artifacts
	return failed
}

func (p *passage) askAfter(ctx context.Context, by *plugin.Running, result call.Result, streams [2]string) (answer plugin.AfterAnswer, err error) {
	result.Image = nil
	if result.Command != nil && p.hooks.streams != nil {
		result.Command = new(*result.Command)
		result.Stdout, result.Stderr = streams[0], streams[1]
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return answer, err
	}
	input := p.hooks.input.With("result", encoded)
	if relayed := result.Relayed; relayed != nil {
		input = input.With("upstream_result", relayed.Result.JSON()).With("upstream_error", relayed.Error)
	}
	object, err := by.Call(ctx, plugin.After, p.call.Session.Agent, input.JSON())
	if err != nil {
		return answer, err
	}
	return plugin.Decode[plugin.AfterAnswer](object)
}

// makeEdits passes the edits that after hooks asked for through the gate, each as a call of its own.
func (p *passage) makeEdits(ctx context.Context, result *call.Result) {
	if p.hooks.only != nil || len(p.hooks.edits) == 0 {
		return // or two formatters could go on for ever
	}
	s, only := p.call.Session, []string{}
	for _, change := range result.Changes {
		only = append(only, s.Workspace+"/"+change.Path)
	}
	for _, edit := range p.hooks.edits {
		inner := p.runtime.newPassage(s, call.Request{Tool: edit.Tool, Arguments: edit.Arguments})
		if inner.hooks.Set == nil {
			return // the plugins have just been removed
		}
		inner.hooks.only, inner.record.Plugin = only, edit.by.String()
		made := inner.pass(ctx)
		result.Patches = append(result.Patches, made.Patches...)
		note := fmt.Sprintf("edited further, as call %d: %s", made.Call, made.FullText())
		if made.IsError {
			note = fmt.Sprintf("its %s was not made (session_history has it as call %d): %s", edit.Tool, made.Call, made.FullText())
		}
		plugin.Annotate(result, edit.by.Label(strings.Join(strings.Fields(note), " ")))
	}
}
