package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/patch"
	"mcp-runtime/lspbridge"
	"mcp-runtime/policy"
)

type renameArgs struct {
	symbolArgs
	NewName string `json:"new_name"`

	renaming lspbridge.Renaming
	failure  error // waits for Run, since it quotes files and only an allowed call may
}

func (a *renameArgs) Summary() string { return oneLine(a.symbolArgs.Summary() + " -> " + a.NewName) }

func (a *renameArgs) check() error {
	if a.NewName == "" || len(a.NewName) > maxSymbolBytes || strings.ContainsAny(a.NewName, " \t\r\n\x00.;,(){}") {
		return errors.New("new_name is one name, without what qualifies it")
	}
	return a.symbolArgs.check()
}

// Describe works the rename out, so that the rules judge every file that it will write.
func (a *renameArgs) Describe(c *Call, judged *policy.Call) error {
	if err := a.symbolArgs.Describe(c, judged); err != nil {
		return err
	}
	if c.Policy.Decide(*judged).Action == policy.Deny {
		a.failure = errors.New("the rules deny this rename")
		return nil
	}
	view, err := c.view()
	if err != nil {
		return err
	}
	// The view's own time limit ends it.
	if a.renaming, a.failure = c.Session.Languages().Rename(context.Background(), view, a.target, a.NewName); a.failure == nil {
		for _, file := range a.renaming.Files {
			judged.Paths = append(judged.Paths, policy.PathUse{Path: file.Path, Write: true})
		}
	}
	return nil
}

func (a *renameArgs) plan(c *Call) Plan {
	return func(files Files) error {
		for _, rewrite := range a.renaming.Files {
			file, err := files.Read(rewrite.Path)
			if err != nil {
				return err
			} else if file == nil || !bytes.Equal(file.Data, rewrite.Old) {
				return fmt.Errorf("%s changed during this call, so nothing was renamed; try again", c.relative(rewrite.Path))
			}
			if err := files.Write(rewrite.Path, &patch.File{Mode: file.Mode, Data: rewrite.New}); err != nil {
				return err
			}
		}
		return nil
	}
}

func (a *renameArgs) Preview(c *Call) string {
	if a.failure != nil {
		return "a rename, which as things are would fail: " + a.failure.Error()
	}
	return c.previewEdit(a.plan(c), a.renaming.Files[0].Path)
}

func (a *renameArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	if a.failure != nil {
		return c.failedQuestion(a.renaming.Notes, a.failure), nil
	}
	var paths []string
	for _, file := range a.renaming.Files {
		paths = append(paths, file.Path)
	}
	result, err := c.Edit(ctx, a.plan(c), paths...)
	result.Text = fmt.Sprintf("renamed %s to %s at %s in %s\n%s",
		a.renaming.OldName, a.NewName, counted(a.renaming.Places, "place"), counted(len(paths), "file"), result.Text)
	result.Notes = append(a.renaming.Notes, result.Notes...)
	return result, err
}
