package tools

import (
	"context"
	"fmt"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/lspbridge"
	"mcp-runtime/policy"
)

type diagnosticsArgs struct {
	Path string `json:"path,omitempty"`

	path string
}

func (a *diagnosticsArgs) Summary() string { return oneLine(a.Path) }

func (a *diagnosticsArgs) Describe(c *Call, judged *policy.Call) (err error) {
	name, _, _ := splitPlace(a.Path)
	a.path, err = c.describeReading(name, judged)
	return err
}

func (a *diagnosticsArgs) Run(ctx context.Context, c *Call) (result call.Result, err error) {
	view, err := c.view()
	if err != nil {
		return result, err
	}
	var report lspbridge.Report
	if a.path != "" {
		report, err = c.Session.Languages().Diagnose(ctx, view, a.path)
	} else if changes, failed := c.loadChanges(0); failed != nil {
		err = failed
	} else {
		report = c.Session.Languages().DiagnoseChanges(ctx, view, c.sourceChanges(view, changes))
	}
	switch {
	case err != nil:
		return result, err
	case report.Failure != nil && len(report.Problems) == 0:
		return c.failedQuestion(report.Notes, report.Failure), nil
	case report.Failure != nil:
		report.Notes = append(report.Notes, "there may be more: "+report.Failure.Error())
	case report.Checked == 0 && a.path == "":
		result.Text = "this session has changed no source file that could be checked; pass a path"
	case report.Checked == 0:
		result.Text = "there is no source file there that could be checked"
	case len(report.Problems) == 0:
		result.Text = "no problems in " + counted(report.Checked, "file")
	}
	c.addProblems(&result, report, answerBytes)
	return result, nil
}

// sourceChanges returns the changed files that some language server takes, each as it was before its first change.
func (c *Call) sourceChanges(view *lspbridge.View, changes []workspace.Change) (sources []lspbridge.Change) {
	seen := map[workspace.Name]bool{}
	for _, change := range changes {
		path := c.Session.Workspace + "/" + string(change.Path)
		if seen[change.Path] || change.Ignored || change.Old.Kind != workspace.File && change.New.Kind != workspace.File || !view.Knows(path) {
			continue
		}
		seen[change.Path] = true
		sources = append(sources, lspbridge.Change{Path: path, Before: func() []byte {
			if change.Old.Kind != workspace.File || change.Old.Size > lspbridge.MaxFileBytes {
				return nil
			}
			before, _ := c.Session.Store.Read(change.Old) // without it, every problem counts as new
			return before
		}})
	}
	return sources
}

// diagnoseEdit adds the problems that an edit has caused.
func (c *Call) diagnoseEdit(ctx context.Context, result *call.Result, changes []workspace.Change) {
	view, err := c.view()
	if err != nil {
		return
	}
	report := c.Session.Languages().AfterEdit(ctx, view, c.sourceChanges(view, changes))
	if len(report.Problems) > 0 {
		result.Text = endLine(result.Text) + counted(len(report.Problems), "new problem") + ":\n"
	} else if report.Failure == nil && report.Checked > 0 {
		result.Text = endLine(result.Text) + "[no new problems]"
	}
	if c.addProblems(result, report, afterEditBytes); report.Failure != nil {
		lack := "no diagnostics"
		if report.Checked > 0 {
			lack = "diagnostics are incomplete"
		}
		result.Notes = append(result.Notes, fmt.Sprintf("%s: %v", lack, report.Failure))
	}
}
