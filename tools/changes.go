package tools

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace"
)

const (
	// maxResultChanges bounds the changes in a structured result. The patch has them all.
	maxResultChanges = 1000
	// shownDiffBytes is how much of a diff a result holds. An artifact has the rest.
	shownDiffBytes = 36_000
	// maxPathFilters bounds the paths argument of diff and undo.
	maxPathFilters = 1000
)

func changeTools() []Tool {
	return []Tool{
		define[diffArgs]("session_diff", "Show what this session's commands and edits changed, as a git diff.").readOnly(),
		define[undoArgs]("session_undo", "Undo the last change to the workspace, by a command or an edit. Repeat to go further back."),
	}
}

// addChanges puts a step's changes into a result.
func (c *Call) addChanges(result *call.Result, report workspace.Report) {
	result.Notes = append(result.Notes, report.Notes...)
	if report.Patch != nil {
		result.Recorded = append(result.Recorded, *report.Patch)
	}
	if len(report.Changes) == 0 {
		return
	}
	changes, ignoredCount := workspace.Summarize(report.Changes)
	result.Changes = append(result.Changes, changes[:min(len(changes), maxResultChanges)]...)
	var parts []string
	for _, kind := range []string{"created", "modified", "renamed", "deleted"} {
		var ofKind []call.Change
		for _, change := range changes {
			if change.Kind == kind {
				ofKind = append(ofKind, change)
			}
		}
		if len(ofKind) > 0 {
			parts = append(parts, kind+" "+listSome(ofKind, func(change call.Change) string {
				return strings.TrimPrefix(change.From+" -> "+change.Path, " -> ")
			}))
		}
	}
	if ignoredCount > 0 {
		parts = append(parts, fmt.Sprintf("ignored files changed: %d", ignoredCount))
	}
	if len(parts) > 0 {
		result.Text = endLine(result.Text) + "[" + strings.Join(parts, "; ") + "]"
	}
}

// ParsePathFilters converts paths, which are absolute or relative to workspaceDir, to the names that patches have.
// It follows no link, since a path may name a link itself or no longer exist.
func ParsePathFilters(workspaceDir string, paths []string) (names []workspace.Name, err error) {
	if len(paths) > maxPathFilters {
		return nil, fmt.Errorf("paths may have at most %d entries; name their directories instead", maxPathFilters)
	}
	for _, path := range paths {
		name := filepath.Clean(path)
		if filepath.IsAbs(name) {
			name, _ = filepath.Rel(workspaceDir, name) // both are absolute
		}
		if path == "" || !filepath.IsLocal(name) {
			return nil, fmt.Errorf("the path %q is not in the workspace %s", path, printable.Line(workspaceDir))
		}
		names = append(names, workspace.Name(name))
	}
	return names, nil
}

type diffArgs struct {
	Call  int      `json:"call,omitempty" jsonschema:"number from session_history; default: the whole session"`
	Paths []string `json:"paths,omitempty"`
	Stat  bool     `json:"stat,omitempty" jsonschema:"only line counts"`
}

func (*diffArgs) Summary() string { return "" }

func (a *diffArgs) Run(_ context.Context, c *Call) (result call.Result, err error) {
	names, err := ParsePathFilters(c.Session.Workspace, a.Paths)
	if err != nil {
		return result, err
	}
	changes, err := c.loadChanges(a.Call)
	if err != nil {
		return result, err
	}
	return c.showDiff(workspace.FilterPaths(changes, names), a.Stat)
}

type flushArgs struct{}

func (*flushArgs) Summary() string { return "" }

func (*flushArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	return call.Result{}, c.flushChanges()
}

// flushChanges brings the history up to date with the workspace.
func (c *Call) flushChanges() error {
	if workspace.HasPending(c.Session.Dir) { // a new sandbox records what a killed server left
		if _, err := c.Sandbox(); err != nil {
			return err
		}
	}
	return c.Session.FlushChanges()
}

// loadChanges returns the changes of one call, or with zero those of the whole session.
func (c *Call) loadChanges(callNumber int) ([]workspace.Change, error) {
	if err := c.flushChanges(); err != nil {
		return nil, err
	}
	patches, err := c.Session.Store.PatchesOf(callNumber)
	if err != nil {
		return nil, err
	}
	return c.Session.Store.Load(patches)
}

func (c *Call) showPatches(patches []history.Patch) (call.Result, error) {
	changes, err := c.Session.Store.Load(patches)
	if err != nil {
		return call.Result{}, err
	}
	return c.showDiff(changes, false)
}

func (c *Call) showDiff(changes []workspace.Change, isStat bool) (result call.Result, err error) {
	blob, err := c.Session.Blobs.Create()
	if err != nil {
		return result, err
	}
	writeDiff, start := c.Session.Store.Diff, &workspace.DiffStart{Room: shownDiffBytes}
	if isStat {
		writeDiff = c.Session.Store.DiffStat
	}
	result.Notes, err = writeDiff(io.MultiWriter(blob, start), changes)
	if err != nil || !start.Cut {
		blob.Discard()
	} else {
		var artifact history.Artifact
		artifact, err = blob.Commit("diff")
		result.Artifacts = append(result.Artifacts, artifact)
		result.Notes = append(result.Notes, fmt.Sprintf("cut short; artifact %.12s has all %d bytes", artifact.Hash, artifact.Size))
	}
	if err != nil {
		return call.Result{}, err
	}
	listed, _ := workspace.Summarize(changes)
	result.Changes, result.Diff, result.Text = listed[:min(len(listed), maxResultChanges)], new(start.String()), cmp.Or(start.String(), "no changes")
	return result, nil
}

// previewChanges is the whole diff, for the person who is asked.
func (c *Call) previewChanges(changes []workspace.Change) string {
	var diff strings.Builder
	notes, err := c.Session.Store.Diff(&diff, changes)
	if err != nil {
		notes = append(notes, err.Error())
	}
	return diff.String() + strings.Join(notes, "\n")
}
