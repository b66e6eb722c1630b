package tools

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/text"
	"mcp-runtime/policy"
)

func fileTools() []Tool {
	return []Tool{
		define[readArgs]("fs_read", "Read a file as numbered lines, or an image.").readOnly(),
		define[writeArgs]("fs_write", "Create or overwrite a file."),
		define[editArgs]("fs_edit", "Replace exact text that occurs once in a file."),
		define[patchArgs]("fs_patch", "Apply a unified diff or a *** Begin Patch block to one or more files, whole or not at all."),
	}
}

// A target is the one file that a call changes.
type target struct {
	Path string `json:"path"`

	path string // resolved
}

func (t *target) Summary() string { return oneLine(t.Path) }

func (t *target) Describe(c *Call, judged *policy.Call) (err error) {
	if strings.HasSuffix(t.Path, "/") {
		return fmt.Errorf("%s names a folder; give a file's path, and its folders are made as needed", t.Path)
	}
	t.path, err = c.resolve(t.Path)
	judged.Paths = []policy.PathUse{{Path: t.path, Write: true}}
	return err
}

type writeArgs struct {
	target
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" enum:"base64"`
}

func (a *writeArgs) plan(files Files) error {
	old, err := files.Read(a.path)
	if err == nil {
		err = files.CheckFresh(a.path)
	}
	if err != nil {
		return err
	}
	file := &patch.File{Data: []byte(a.Content)}
	if old != nil {
		file.Mode = old.Mode &^ fs.ModeSymlink
	}
	if a.Encoding != "" {
		if file.Data, err = base64.StdEncoding.DecodeString(a.Content); err != nil {
			return fmt.Errorf("content: %w", err)
		}
	} else if old != nil {
		if file.Data, err = text.Overwrite(old.Data, a.Content); err != nil {
			return err
		}
	}
	return files.Write(a.path, file)
}

func (a *writeArgs) Preview(c *Call) string     { return c.previewEdit(a.plan, a.path) }
func (a *writeArgs) Fingerprint(c *Call) string { return c.fingerprintEdit(a.plan) }

func (a *writeArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	if a.Encoding != "" { // exact bytes are wanted
		return c.edit(ctx, a.plan, false, []string{a.path})
	}
	return c.Edit(ctx, a.plan, a.path)
}

type editArgs struct {
	target
	OldText    string `json:"old_text"`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all,omitempty"`

	done text.Edit
}

func (a *editArgs) plan(files Files) error {
	file, err := files.Read(a.path)
	if err != nil {
		return err
	} else if file == nil {
		return fmt.Errorf("%s does not exist; fs_write creates a file", a.Path)
	}
	if a.done, err = text.Replace(file.Data, a.OldText, a.NewText, a.ReplaceAll); err != nil {
		return fmt.Errorf("%s: %w", a.Path, err)
	}
	return files.Write(a.path, &patch.File{Mode: file.Mode, Data: a.done.Content})
}

func (a *editArgs) Preview(c *Call) string     { return c.previewEdit(a.plan, a.path) }
func (a *editArgs) Fingerprint(c *Call) string { return c.fingerprintEdit(a.plan) }

func (a *editArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	result, err := c.Edit(ctx, a.plan, a.path)
	if a.done.Count > 1 {
		result.Text = fmt.Sprintf("replaced %d places, the first at line %d\n%s", a.done.Count, a.done.Line, result.Text)
	} else {
		result.Text = fmt.Sprintf("replaced at line %d\n%s", a.done.Line, result.Text)
	}
	return result, err
}

type patchArgs struct {
	Patch string `json:"patch"`

	parsed   *patch.Patch
	resolved map[string]string // by the patch's own names
	paths    []string
}

func (a *patchArgs) check() (err error) {
	a.parsed, err = patch.Parse(a.Patch)
	return err
}

func (a *patchArgs) Summary() string {
	return oneLine(listSome(a.parsed.Paths(), func(name string) string { return name }))
}

func (a *patchArgs) Describe(c *Call, judged *policy.Call) error {
	a.resolved, a.paths = map[string]string{}, nil
	seen := map[string]string{}
	for _, name := range a.parsed.Paths() {
		path, err := c.lookUp(name, beneath.Lookup{KeepLastLink: true})
		if err == nil && !a.changesLink(c, name, path) {
			path, err = c.resolve(name)
		}
		if err != nil {
			return err
		} else if other, twice := seen[path]; twice {
			return fmt.Errorf("%s and %s are the same file; patch it under one name", other, name)
		}
		a.resolved[name], a.paths, seen[path] = path, append(a.paths, path), name
		judged.Paths = append(judged.Paths, policy.PathUse{Path: path, Write: true})
	}
	return nil
}

// changesLink reports whether the patch is about a link itself, rather than the file that it leads to.
func (a *patchArgs) changesLink(c *Call, name, path string) bool {
	_, err := c.sandbox.Root().Readlink(path)
	return err == nil && a.parsed.Replaces(name)
}

func (a *patchArgs) plan(files Files) error {
	changes, err := a.parsed.Apply(func(name string) (*patch.File, error) {
		file, err := files.Read(a.resolved[name])
		if file != nil {
			file.Path = name
		}
		return file, err
	})
	final := map[string]*patch.File{}
	for _, change := range changes {
		if change.Old != nil {
			final[change.Old.Path] = nil
		}
	}
	for _, change := range changes {
		if change.New != nil {
			final[change.New.Path] = change.New
		}
	}
	for _, name := range a.parsed.Paths() {
		if file, changed := final[name]; changed {
			err = errors.Join(err, files.Write(a.resolved[name], file))
		}
	}
	return err
}

func (a *patchArgs) Preview(*Call) string       { return a.Patch }
func (a *patchArgs) Fingerprint(c *Call) string { return c.fingerprintEdit(a.plan) }

func (a *patchArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return c.Edit(ctx, a.plan, a.paths...)
}
