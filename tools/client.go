package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// IsClientTool reports whether name stands for one of the client's own file
// tools. The client does the work, on the host; these judge it and take notes.
func IsClientTool(name string) bool {
	return name == call.ClientRead || name == call.ClientEdit || name == call.ClientEdited
}

// ClientTool returns a tool for which [IsClientTool] holds. It is in no catalogue.
func ClientTool(name string) Tool {
	switch name {
	case call.ClientRead:
		return define[clientReadArgs](name, "")
	case call.ClientEdit:
		return define[clientEditArgs](name, "")
	}
	return define[clientEditedArgs](name, "")
}

// UseSandbox makes the call run in another sandbox than its session's own.
func (c *Call) UseSandbox(sandbox *session.Sandbox) { c.sandbox = sandbox }

type clientFiles struct{ call.ClientFiles }

func (a *clientFiles) Summary() string { return oneLine(strings.Join(a.Paths, " ")) }

func (a *clientFiles) check() error {
	if len(a.Paths) == 0 {
		return errors.New("the call names no file")
	}
	return nil
}

func (a *clientFiles) describe(c *Call, judged *policy.Call, write bool) {
	// Whether the client may leave the project is for its own prompts: its plans and memory lie outside.
	judged.Inside = func(path string) bool {
		return !slices.ContainsFunc(c.Hooked.Guarded, func(guarded string) bool { return beneath.Contains(guarded, path) })
	}
	judged.Tool, judged.Absent = a.Tool, missingOnHost
	for _, path := range a.Paths {
		info, err := os.Stat(path)
		judged.Paths = append(judged.Paths, policy.PathUse{Path: path, Write: write, IsDir: err == nil && info.IsDir()})
	}
}

func missingOnHost(path string) bool {
	_, err := os.Lstat(path)
	return beneath.Missing(err)
}

func (a *clientFiles) Preview(*Call) string { return cmp.Or(a.Patch, strings.Join(a.Paths, "\n")) }

// verdict is empty, unless the client has yet to ask the user.
func (a *clientFiles) verdict(c *Call) call.Result {
	if d := c.Decision; d.Action == policy.Ask && c.Hooked.ClientAsks {
		return call.Result{Refusal: &call.Refusal{Decision: string(d.Action), Rule: d.Rule, Reason: d.Reason}}
	}
	return call.Result{}
}

// isScratch reports whether the sandbox has a private file where the host has path.
func (c *Call) isScratch(path string) bool {
	return !beneath.Contains(c.Session.Workspace, path) && !beneath.Contains(c.sandbox.Home(), path) &&
		slices.ContainsFunc([]string{"/tmp", "/var/tmp", os.TempDir()}, func(dir string) bool { return beneath.Contains(dir, path) })
}

type clientReadArgs struct{ clientFiles }

func (a *clientReadArgs) Describe(c *Call, judged *policy.Call) error {
	a.describe(c, judged, false)
	return nil
}

func (a *clientReadArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	for _, path := range a.Paths {
		if missingOnHost(path) && c.isScratch(path) {
			if _, err := c.sandbox.Root().Lstat(path); err == nil {
				return call.Result{}, fmt.Errorf("%s is in the sandbox's own temporary folder; read it with a command, or copy it to the workspace first", path)
			}
		}
	}
	return a.verdict(c), nil
}

type clientEditArgs struct{ clientFiles }

func (a *clientEditArgs) Describe(c *Call, judged *policy.Call) error {
	a.describe(c, judged, true)
	return nil
}

func (a *clientEditArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	for _, path := range a.Paths {
		if c.sandbox.Files.Contains(path) {
			if err := c.sandbox.ExpectEdit(path, c.Origin.AllowsUnstored); err != nil {
				return call.Result{}, c.offerUnstored(err)
			}
		} else if c.isScratch(path) {
			if err := c.Session.ExpectScratch(path); err != nil {
				c.Session.Notify("%v", err)
			}
		}
	}
	return a.verdict(c), nil
}

type clientEditedArgs struct{ clientFiles }

func (a *clientEditedArgs) Run(ctx context.Context, c *Call) (result call.Result, err error) {
	if _, err := c.Sandbox(); err != nil {
		return result, err
	}
	c.Session.ShareScratch(c.sandbox)
	ctx, cancel := context.WithTimeout(ctx, call.AfterClientEdit)
	defer cancel()
	if changes := a.recordAndFormat(ctx, c, &result); len(changes) > 0 {
		c.afterEdit(ctx, &result, changes)
	}
	return result, nil
}

func (a *clientEditedArgs) recordAndFormat(ctx context.Context, c *Call, result *call.Result) (changes []workspace.Change) {
	defer c.sandbox.Files.HoldEdits()()
	for _, path := range a.Paths {
		if report, expected := c.sandbox.FinishEdit(path); expected {
			c.addChanges(result, report)
			changes = append(changes, report.Changes...)
		} else if c.sandbox.Files.Contains(path) {
			result.Notes = append(result.Notes, "the edit of "+c.relative(path)+" is in no diff or undo, since the sandbox ended while it waited")
		}
	}
	result.Text = "" // the client has said what it changed
	if len(changes) > 0 && c.runsAfterEdit("format") {
		c.formatEdited(ctx, result, changes)
	}
	return changes
}
