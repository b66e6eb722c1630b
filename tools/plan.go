package tools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/workspace"
)

// Files are what a plan reads and writes. It is [workspace.Edit], or a stand-in for it.
type Files interface {
	Read(path string) (*patch.File, error)
	CheckFresh(path string) error
	Write(path string, file *patch.File) error
}

// A Plan works out an edit. It may be run for a preview first.
type Plan func(Files) error

// Edit makes an edit to paths, which the call has been allowed, and then runs the steps that follow one.
func (c *Call) Edit(ctx context.Context, plan Plan, paths ...string) (call.Result, error) {
	return c.edit(ctx, plan, c.runsAfterEdit("format"), paths)
}

func (c *Call) edit(ctx context.Context, plan Plan, format bool, paths []string) (result call.Result, err error) {
	plan = c.bindToApproval(plan)
	if !slices.ContainsFunc(paths, c.sandbox.Files.Contains) {
		return c.editOutsideWorkspace(plan)
	}
	if i := slices.IndexFunc(paths, func(path string) bool { return !c.sandbox.Files.Contains(path) }); i >= 0 {
		return result, fmt.Errorf("%s is outside the workspace, so it cannot change together with files inside; use two calls", paths[i])
	}
	changes, err := c.editAndFormat(ctx, &result, plan, format)
	if len(changes) > 0 {
		c.afterEdit(ctx, &result, changes)
	} else {
		result.Text = "no change"
	}
	return result, err
}

// editAndFormat lets no other edit come between the two, which would then go unformatted.
func (c *Call) editAndFormat(ctx context.Context, result *call.Result, plan Plan, format bool) ([]workspace.Change, error) {
	defer c.sandbox.Files.HoldEdits()()
	options := workspace.EditOptions{Source: workspace.ByEdit, AllowUnstored: c.Origin.AllowsUnstored}
	report, err := c.sandbox.Files.Edit(options, func(e *workspace.Edit) error { return plan(e) })
	if c.addEdit(result, report); format && len(report.Changes) > 0 {
		c.formatEdited(ctx, result, report.Changes)
	}
	return report.Changes, c.offerUnstored(err)
}

// offerUnstored adds an approval to err if that says that content could not be stored.
func (c *Call) offerUnstored(err error) error {
	if denial, isDenial := errors.AsType[*workspace.StoreError](err); isDenial {
		return errors.New("nothing was changed, because " + c.Session.OfferUnstored(c.Origin, denial))
	}
	return err
}

// addEdit is addChanges, with the diff for a program to read.
func (c *Call) addEdit(result *call.Result, report workspace.Report) {
	if report.Patch != nil && report.Patch.Source == workspace.ByFormatter {
		result.Recorded = append(result.Recorded, *report.Patch) // its diff says more than a list
	} else {
		c.addChanges(result, report)
	}
	if report.Patch != nil {
		diff := &workspace.DiffStart{Room: largestPage}
		notes, _ := c.Session.Store.Diff(diff, report.Changes) // fails only if diff does
		result.Notes = append(result.Notes, notes...)
		result.Patches = append(result.Patches, call.Patch{Source: report.Patch.Source, Diff: diff.String(), Hash: report.Patch.Hash})
	}
}
