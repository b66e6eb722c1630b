package tools

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/workspace"
)

// dryRunFiles are [Files] that only collect what a plan would write.
type dryRunFiles struct {
	call    *Call
	changes map[string]*patch.Change // by path
	written []string
}

func (c *Call) dryRunPlan(plan Plan) (*dryRunFiles, error) {
	files := &dryRunFiles{call: c, changes: map[string]*patch.Change{}}
	return files, plan(files)
}

func (d *dryRunFiles) Read(path string) (*patch.File, error) {
	root, err := d.call.rootFor(path)
	if err != nil {
		return nil, err
	}
	d.changes[path] = new(patch.Change)
	file := patch.File{Path: d.call.relative(path)}
	if target, err := root.Readlink(path); err == nil && d.call.sandbox.Files.Contains(path) {
		file.Mode, file.Data = fs.ModeSymlink, []byte(target)
	} else if data, stat, err := root.ReadFile(path, workspace.MaxDiffedBytes); err == nil {
		file.Mode, file.Data = fs.FileMode(stat.Mode&0o777), data
	} else if beneath.Missing(err) {
		return nil, nil
	} else {
		return nil, d.call.explainFileError(path, err)
	}
	d.changes[path].Old = &file
	return new(file), nil
}

func (d *dryRunFiles) CheckFresh(string) error { return nil }

func (d *dryRunFiles) Write(path string, file *patch.File) error {
	if file != nil {
		if file.Mode&fs.ModeSymlink != 0 && !d.call.sandbox.Files.Contains(path) {
			return errors.New("links can be made only in the workspace; use bash_run")
		}
		file.Path, file.Mode = d.call.relative(path), cmp.Or(file.Mode, 0o644)
	}
	d.changes[path].New, d.written = file, append(d.written, path)
	return nil
}

// previewEdit is the diff that a plan would make, for the person who is asked.
func (c *Call) previewEdit(plan Plan, path string) string {
	files, err := c.dryRunPlan(plan)
	if err != nil {
		return fmt.Sprintf("a change to %s, which as things are would fail: %v", c.relative(path), err)
	}
	var diff strings.Builder
	for _, path := range files.written {
		change := files.changes[path]
		diff.Write(patch.Diff(*change))
		c.sandbox.Files.MarkPreviewed(path, cmp.Or(change.Old, &patch.File{}).Data)
	}
	return cmp.Or(diff.String(), "no change to "+c.relative(path))
}

func hashFile(file *patch.File) string {
	if file == nil {
		return "absent"
	}
	return history.Hash(file.Data)
}

// fingerprintEdit identifies the contents that a plan reads. The call then makes its edit only to those.
func (c *Call) fingerprintEdit(plan Plan) string {
	files, _ := c.dryRunPlan(plan) // a plan that fails on these contents fails again when it runs
	c.approvedContents = map[string]string{}
	for path, change := range files.changes {
		c.approvedContents[path] = hashFile(change.Old)
	}
	return fmt.Sprintf("%q", c.approvedContents)
}

// bindToApproval makes plan fail if a file is not what the person who approved it was shown.
func (c *Call) bindToApproval(plan Plan) Plan {
	if c.approvedContents == nil {
		return plan
	}
	return func(files Files) error { return plan(approvedFiles{files, c}) }
}

type approvedFiles struct {
	Files
	call *Call
}

func (a approvedFiles) Read(path string) (*patch.File, error) {
	file, err := a.Files.Read(path)
	if err == nil && hashFile(file) != a.call.approvedContents[path] {
		return nil, fmt.Errorf("%s has changed since the user approved this edit, so nothing was written; repeat the call", a.call.relative(path))
	}
	return file, err
}
