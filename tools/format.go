package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/hooks"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/text"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

const (
	// formatBudget is for all the files of one edit.
	formatBudget = 20 * time.Second
	// shownFormatBytes is how much of the formatter's diff a model is shown.
	shownFormatBytes = 4000
)

// A formatJob is one file to format. With before empty, all of it is.
type formatJob struct {
	name string
	load func() (before, now []byte, err error)
}

func (c *Call) formatEdited(ctx context.Context, result *call.Result, changes []workspace.Change) {
	var jobs []formatJob
	for _, change := range changes {
		if change.New.Kind == workspace.File && !change.Ignored {
			jobs = append(jobs, formatJob{string(change.Path), func() (before, now []byte, err error) {
				before, beforeErr := c.Session.Store.Read(change.Old)
				now, err = c.Session.Store.Read(change.New)
				return before, now, errors.Join(beforeErr, err)
			}})
		}
	}
	ctx, cancel := c.withBudget(ctx, formatBudget)
	defer cancel()
	c.format(ctx, result, jobs)
}

// format makes one patch of all that the formatters change, and counts the files that had one.
func (c *Call) format(ctx context.Context, result *call.Result, jobs []formatJob) (formattable int) {
	project := c.project(result)
	type rewrite struct {
		path     string
		from, to []byte
	}
	var rewrites []rewrite
	var failures []string
	for _, job := range jobs {
		formatter, err := project.Formatter(job.name)
		if formatter != nil {
			formattable++
			r := rewrite{path: c.Session.Workspace + "/" + job.name}
			if r.from, r.to, err = formatFile(ctx, formatter, job); err == nil && !bytes.Equal(r.from, r.to) {
				rewrites = append(rewrites, r)
			}
		}
		if err != nil {
			failures = append(failures, fmt.Sprintf("%s is not formatted: %v", job.name, err))
		}
	}
	c.addFailures(result, failures)
	if len(rewrites) == 0 {
		return formattable
	}
	report, err := c.sandbox.Files.Edit(workspace.EditOptions{Source: workspace.ByFormatter}, func(e *workspace.Edit) error {
		for _, r := range rewrites {
			file, err := e.Read(r.path)
			if err == nil && file != nil && bytes.Equal(file.Data, r.from) { // else somebody has saved it meanwhile
				err = e.Write(r.path, &patch.File{Mode: file.Mode, Data: r.to})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		result.Notes = append(result.Notes, "not formatted: "+err.Error())
	} else if c.addEdit(result, report); report.Patch != nil {
		shown := &workspace.DiffStart{Room: shownFormatBytes}
		_, _ = shown.Write([]byte(result.Patches[len(result.Patches)-1].Diff))
		if result.Text = endLine(result.Text) + "the formatter changed:\n" + shown.String(); shown.Cut {
			result.Text += fmt.Sprintf("[and more; see session_diff for call %d]", c.Number)
		}
	}
	return formattable
}

func formatFile(ctx context.Context, formatter *hooks.Formatter, job formatJob) (now, formatted []byte, err error) {
	before, now, err := job.load()
	if err == nil {
		formatted, err = text.FormatEdit(before, now, func(source []byte) ([]byte, error) { return formatter.Format(ctx, source) })
	}
	return now, formatted, err
}

// addFailures shows the first few, and keeps them all as an artifact.
func (c *Call) addFailures(result *call.Result, failures []string) {
	const shown = 3
	if len(failures) == 0 {
		return
	}
	result.Notes = append(result.Notes, failures[:min(len(failures), shown)]...)
	if artifact, err := c.Session.Blobs.Put("formatter", strings.NewReader(strings.Join(failures, "\n"))); err == nil {
		if result.Artifacts = append(result.Artifacts, artifact); len(failures) > shown {
			result.Notes = append(result.Notes, fmt.Sprintf("artifact %s has %d more like these", artifact.ID(), len(failures)-shown))
		}
	}
}

type formatArgs struct{ hookArgs }

func (a *formatArgs) Describe(c *Call, judged *policy.Call) (err error) {
	if a.names, err = a.resolve(c); err == nil && len(a.Paths) == 0 {
		a.names, err = c.sessionChanges()
		a.names = slices.DeleteFunc(a.names, func(name string) bool { return c.sandbox.Files.Absent(c.Session.Workspace + "/" + name) })
	}
	for _, name := range a.names {
		path := c.Session.Workspace + "/" + name
		// The result shows lines of it.
		judged.Paths = append(judged.Paths, policy.PathUse{Path: path, Write: true}, policy.PathUse{Path: path})
	}
	return err
}

func (a *formatArgs) Run(ctx context.Context, c *Call) (result call.Result, err error) {
	var jobs []formatJob
	for _, name := range a.names {
		jobs = append(jobs, formatJob{name, func() (_, now []byte, err error) {
			now, _, err = c.sandbox.Files.Raw().ReadFile(c.Session.Workspace+"/"+name, hooks.MaxFormatBytes)
			return nil, now, err
		}})
	}
	ctx, cancel := c.withBudget(ctx, c.Config.Sandbox.Timeout)
	defer cancel()
	defer c.sandbox.Files.HoldEdits()()
	formattable := c.format(ctx, &result, jobs)
	if len(result.Patches) == 0 {
		result.Text = fmt.Sprintf("no change; %d of %d files have a formatter that is canonical or that the project configures", formattable, len(jobs))
	}
	return result, nil
}
