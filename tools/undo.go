package tools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// maxListedUnrestored bounds the paths that the text of a failed undo names. An artifact has them all.
const maxListedUnrestored = 100

type undoArgs struct {
	Call  int      `json:"call,omitempty" jsonschema:"number from session_history"`
	All   bool     `json:"all,omitempty" jsonschema:"undo the whole session"`
	Paths []string `json:"paths,omitempty"`
	Force bool     `json:"force,omitempty" jsonschema:"also overwrite conflicts"`

	plan *workspace.UndoPlan
}

func (*undoArgs) TakesTurn() bool { return true }

func (a *undoArgs) Summary() string {
	var words []string
	if a.Call != 0 {
		words = append(words, fmt.Sprint(a.Call))
	}
	if a.All {
		words = append(words, "all")
	}
	if a.Force {
		words = append(words, "force")
	}
	return oneLine(strings.Join(append(words, a.Paths...), " "))
}

func (a *undoArgs) check() error {
	if a.All && a.Call != 0 {
		return errors.New("give call or all, not both")
	}
	return nil
}

func (a *undoArgs) Describe(c *Call, input *policy.Call) error {
	names, err := ParsePathFilters(c.Session.Workspace, a.Paths)
	if err != nil {
		return err
	}
	if err := c.Session.FlushChanges(); err != nil {
		return err
	}
	request := workspace.UndoRequest{Call: a.Call, All: a.All, Paths: names, Force: a.Force}
	for _, job := range c.Session.Jobs() {
		if _, hasEnded := job.Exit(); !hasEnded {
			request.RunningJobs = append(request.RunningJobs, job.Call)
		}
	}
	if a.plan, err = c.sandbox.Files.PlanUndo(request); err != nil {
		return err
	}
	// Only a person's own command has streams, and typing --force is that person's approval.
	input.OverwritesConflicts = a.Force && c.Streams == nil
	for _, change := range a.plan.Changes() {
		// Git's own files were all guarded when they were written.
		if !change.IsInGitDir() {
			input.Paths = append(input.Paths, c.describeWrite(change))
		}
	}
	return nil
}

func (c *Call) describeWrite(change workspace.Change) policy.PathUse {
	return policy.PathUse{Path: strings.TrimSuffix(c.Session.Workspace+"/"+string(change.Path), "/."), Write: true, IsDir: change.IsDir()}
}

func (a *undoArgs) Preview(c *Call) string {
	preview, changes := "undo "+a.plan.Description()+"\n", a.plan.Preview()
	if forced := a.plan.ForcedPaths(); len(forced) > 0 {
		preview += "overwrites later changes to " + listSome(forced, func(name workspace.Name) string { return string(name) }) + "\n"
	}
	return preview + c.previewChanges(changes)
}

func (a *undoArgs) Fingerprint(*Call) string { return a.plan.Fingerprint() }

func (a *undoArgs) Run(_ context.Context, c *Call) (result call.Result, err error) {
	report, err := c.sandbox.Files.Undo(a.plan, c.Origin.AllowsUnstored)
	if err != nil {
		return result, err
	}
	target := a.plan.Description()
	if len(a.Paths) > 0 {
		target = listSome(a.Paths, func(path string) string { return path }) + " of " + target
	}
	switch {
	case len(report.Unrestored) > 0:
		result = a.describeFailure(c, report, target)
	case len(report.Changes) == 0:
		result.Text = "the workspace is already as it was before " + target
	default:
		result.Text = fmt.Sprintf("undid %s; undoing call %d brings it back", target, c.Number)
	}
	c.addChanges(&result, report.Report)
	if len(report.Changes) > 0 && c.Session.HasApplied() {
		result.Notes = append(result.Notes, "only the session's staged copy has changed; the host keeps what was applied until the next `mcp-runtime apply`")
	}
	if report.Denial != nil {
		result.Notes = append(result.Notes, c.Session.OfferUnstored(c.Origin, report.Denial))
	}
	return result, nil
}

// describeFailure names what was not restored first, then what was, then what to do.
func (a *undoArgs) describeFailure(c *Call, report workspace.UndoReport, target string) call.Result {
	result := call.Result{IsError: true, Unrestored: report.Unrestored[:min(len(report.Unrestored), maxResultChanges)]}
	lines := make([]string, len(report.Unrestored))
	for index, item := range report.Unrestored {
		lines[index] = printable.Line(fmt.Sprintf("%s: %s (%s)", item.Path, item.Detail, strings.ReplaceAll(item.Reason, "_", " ")))
	}
	result.Text = "not restored: " + strings.Join(lines[:min(len(lines), maxListedUnrestored)], "\nnot restored: ") + "\n"
	if omittedCount := len(lines) - maxListedUnrestored; omittedCount > 0 {
		result.Text += fmt.Sprintf("not restored: %d more", omittedCount)
		if artifact, err := c.Session.Blobs.Put("unrestored", strings.NewReader(strings.Join(lines, "\n"))); err == nil {
			result.Artifacts, result.Text = append(result.Artifacts, artifact), result.Text+", listed in artifact "+artifact.ID()
		}
		result.Text += "\n"
	}
	if len(report.Changes) == 0 {
		result.Text += "Nothing of " + target + " was undone."
	} else {
		result.Text += fmt.Sprintf("The rest of %s was undone; undoing call %d brings that back.", target, c.Number)
	}
	if slices.ContainsFunc(report.Unrestored, func(item call.Unrestored) bool { return item.Reason == workspace.ReasonConflict }) && !a.Force {
		result.Text += " Repeat this with force to overwrite the conflicts, which can be undone too."
	}
	if previous := a.plan.PreviousCall(); previous != 0 {
		result.Text += fmt.Sprintf(" To leave them and go further back, undo call %d.", previous)
	}
	return result
}
