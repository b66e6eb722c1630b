package tools

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// These are the work of `mcp-runtime apply`, `export` and `diff`. No MCP client can call them.
const (
	SessionApply  = "session_apply"
	SessionExport = "session_export"
	SessionFlush  = "session_flush"
)

// CommandTool returns the tool of one of those names.
func CommandTool(name string) (tool Tool, found bool) {
	switch name {
	case SessionApply:
		return define[applyArgs](name, ""), true
	case SessionExport:
		return define[exportArgs](name, ""), true
	case SessionFlush:
		return define[flushArgs](name, ""), true
	}
	return tool, false
}

type applyArgs struct {
	Patches *int `json:"patches,omitempty"` // how many the caller has shown; nil means those of the last diff

	work session.Unapplied
}

func (*applyArgs) Summary() string { return "" }
func (*applyArgs) TakesTurn() bool { return true }

// Describe has the changes judged as an edit of the host's own files.
func (a *applyArgs) Describe(c *Call, judged *policy.Call) (err error) {
	if a.work, err = c.Session.Unapplied(); err != nil {
		return err
	}
	if err := c.Session.CheckReviewed(a.Patches); err != nil {
		return err
	}
	host, err := c.Session.OpenHost(c.sandbox)
	if err != nil {
		return err
	}
	defer host.Close()
	hostRuns := map[string]bool{}
	for _, change := range a.work.Changes {
		write := c.describeWrite(change)
		hostRuns[write.Path] = host.Guard.HostRuns(write.Path)
		judged.Paths = append(judged.Paths, write)
	}
	judged.Mode, judged.HostRuns = session.Live, func(path string) bool { return hostRuns[path] }
	judged.Args = fmt.Appendf(nil, `{"patches":%d}`, a.work.Patches) // an approval is for no later work
	return nil
}

func (a *applyArgs) Preview(c *Call) string { return c.previewChanges(a.work.Changes) }

func (a *applyArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	report, err := c.Session.Apply(c.sandbox, a.work)
	if err != nil {
		return call.Result{}, err
	}
	result := call.Result{Text: "applied to " + c.Session.Workspace}
	if len(report.Changes) == 0 {
		result.Text = "the host has all this session's changes already"
	}
	c.addChanges(&result, report)
	if _, ignored := workspace.Summarize(a.work.Staying); ignored > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("ignored files that stay in the session: %d", ignored))
	}
	if slices.ContainsFunc(a.work.Staying, func(change workspace.Change) bool { return strings.Contains("/"+string(change.Path), "/.git/objects/") }) {
		result.Notes = append(result.Notes, "commits and git's index stay in the session; the host gets only the files")
	}
	return result, nil
}

type exportArgs struct{}

func (*exportArgs) Summary() string { return "" }
func (*exportArgs) TakesTurn() bool { return true }

func (*exportArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	return call.Result{}, c.Session.Export(c.Streams.Stdout)
}
