package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	// undoDirName is the subdirectory of a session that contains its undo data.
	undoDirName = "packs"
	// regenerablePrefix starts the names of its subdirectories that may be removed at any time.
	regenerablePrefix = "regenerable-"
	// trashPrefix starts the name of a directory that is being deleted, in a [WorkspaceDir].
	trashPrefix = "trash-"
)

// discardSession removes a session regardless of its age and its unapplied work.
func (c *collector) discardSession(ctx context.Context, info Info) error {
	unlock, err := c.lockSession(info.Dir)
	if err != nil {
		return fmt.Errorf("%w; stop what uses it first", err)
	}
	defer unlock()
	s, err := loadForCollection(info.Dir)
	if err != nil {
		return err
	}
	return c.removeSession(ctx, s)
}

// removeSession removes a locked session, and the layers that only it references.
func (c *collector) removeSession(ctx context.Context, s stored) error {
	if !c.options.DryRun {
		os.Remove(filepath.Join(SocketDir(c.dirs), filepath.Base(s.Dir))) // exists if the owner was killed
	}
	trashDir, err := c.moveToTrash(s.Dir, s.Dir)
	if err != nil {
		return err
	}
	c.report.Removed = append(c.report.Removed, s.Info)
	err = c.remover.RemoveAll(ctx, trashDir)
	for _, id := range s.Disk.IDs() {
		err = errors.Join(err, c.layers.Free(ctx, c.remover, id))
	}
	return err
}

// removeRegenerable removes the regenerable undo data of a session, which needs no lock.
func (c *collector) removeRegenerable(ctx context.Context, sessionDir string) (failures error) {
	for _, dir := range listRegenerableDirs(sessionDir) {
		trashDir, err := c.moveToTrash(sessionDir, dir)
		if err == nil {
			err = c.remover.RemoveAll(ctx, trashDir)
		}
		// The owner may remove dir first, or add a file through an open descriptor. The next collection removes that file.
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTEMPTY) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func listRegenerableDirs(sessionDir string) []string {
	return listSubdirectories(filepath.Join(sessionDir, undoDirName), regenerablePrefix)
}

func listSubdirectories(parent, namePrefix string) []string {
	return slices.DeleteFunc(subfolders(parent), func(dir string) bool { return !strings.HasPrefix(filepath.Base(dir), namePrefix) })
}

// moveToTrash renames dir, which is sessionDir or is under it, and returns its new path.
// The rename is atomic, so an interrupted deletion never leaves part of a session.
func (c *collector) moveToTrash(sessionDir, dir string) (trashDir string, err error) {
	if c.options.DryRun {
		return dir, nil
	}
	workspaceDir := filepath.Dir(filepath.Dir(sessionDir))
	trashDir = filepath.Join(workspaceDir, trashPrefix+rand.Text())
	return trashDir, os.Rename(dir, trashDir)
}

// emptyTrash completes interrupted deletions.
func (c *collector) emptyTrash(ctx context.Context) (failures error) {
	for _, workspaceDir := range listWorkspaceDirs(c.dirs) {
		for _, dir := range listSubdirectories(workspaceDir, trashPrefix) {
			failures = errors.Join(failures, c.remover.RemoveAll(ctx, dir))
		}
	}
	return failures
}
