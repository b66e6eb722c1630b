package tools

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/patch"
)

// An outsideWrite is one file of an edit that undo does not cover.
type outsideWrite struct {
	root     *beneath.Root
	path     string
	previous *patch.File     // nil if it did not exist
	staged   *beneath.Staged // nil deletes it

	createdDirs []string // deepest first
}

// editOutsideWorkspace changes files in /tmp, or in a directory that was granted, all of them or none.
func (c *Call) editOutsideWorkspace(plan Plan) (call.Result, error) {
	files, err := c.dryRunPlan(plan)
	if err != nil {
		return call.Result{}, err
	}
	writes := make([]outsideWrite, len(files.written))
	for index, path := range files.written {
		change := files.changes[path]
		root, _ := c.rootFor(path) // Read has checked it
		writes[index] = outsideWrite{root: root, path: path, previous: change.Old}
		if change.New == nil {
			continue
		}
		if writes[index].staged, err = root.Stage(path, bytes.NewReader(change.New.Data), uint32(change.New.Mode)); err != nil {
			return call.Result{}, c.explainFileError(path, err)
		}
		defer writes[index].staged.Close()
	}
	if err := commitOutsideWrites(writes); err != nil {
		return call.Result{}, err
	}
	return call.Result{Text: "[changed " + listSome(files.written, c.relative) + ", outside the workspace, so in no diff or undo]"}, nil
}

func commitOutsideWrites(writes []outsideWrite) error {
	for index := range writes {
		err := writes[index].commit()
		if err == nil {
			continue
		}
		rollbackErr := writes[index].removeCreatedDirs()
		for _, committed := range slices.Backward(writes[:index]) {
			rollbackErr = errors.Join(rollbackErr, committed.rollBack(), committed.removeCreatedDirs())
		}
		if rollbackErr != nil {
			return fmt.Errorf("%w; rolling back the other files failed too: %w", err, rollbackErr)
		}
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

func (w *outsideWrite) commit() error {
	if w.staged == nil {
		return w.root.Remove(w.path)
	}
	for dir := filepath.Dir(w.path); dir != "/"; dir = filepath.Dir(dir) {
		if _, err := w.root.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		w.createdDirs = append(w.createdDirs, dir)
	}
	dir, err := w.root.MkdirAll(filepath.Dir(w.path), 0o777)
	dir.Close()
	if err != nil {
		return err
	}
	return w.staged.Commit()
}

func (w *outsideWrite) removeCreatedDirs() error {
	for _, dir := range w.createdDirs {
		if err := w.root.Remove(dir); err != nil && !beneath.Missing(err) {
			return err
		}
	}
	return nil
}

func (w *outsideWrite) rollBack() error {
	if w.previous == nil {
		return w.root.Remove(w.path)
	}
	return w.root.Replace(w.path, w.previous.Data, uint32(w.previous.Mode))
}
