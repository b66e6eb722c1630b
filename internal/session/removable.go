package session

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/workspace"
)

// loadForCollection is [readStored] with Used set. It also accepts a history whose session.json was deleted.
func loadForCollection(dir string) (stored, error) {
	s, err := readStored(dir)
	if errors.Is(err, fs.ErrNotExist) {
		id := filepath.Base(dir)
		s.Info, err = Info{ID: id, Name: id, Workspace: filepath.Dir(dir), Dir: dir}, nil
	}
	s.Used = getLastUse(dir)
	return s, err
}

// getLastUse returns the modification time of a session's history.
// Without a history or session.json, as during a restore, a later modification of dir counts too.
func getLastUse(dir string) time.Time {
	modified := history.Modified(dir)
	if !modified.IsZero() && isStored(dir) {
		return modified
	}
	if info, err := os.Lstat(dir); err == nil && info.ModTime().After(modified) {
		return info.ModTime()
	}
	return modified
}

// MarkUsed sets a session's last use to now, which restarts its retention period.
func MarkUsed(info Info) error {
	err := os.Chtimes(historyFile(info.Dir), time.Time{}, time.Now())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func historyFile(sessionDir string) string { return filepath.Join(sessionDir, "history.jsonl") }

// isOrphaned reports whether a session's workspace was a host directory that no longer exists.
func isOrphaned(s stored) bool {
	if s.Task != nil && s.Task.InImage {
		return false
	}
	_, err := os.Stat(s.Workspace)
	return beneath.Missing(err)
}

// findRetainReason returns why a locked session and its layers must not be removed, or "" if they may be.
func findRetainReason(s stored) (reason string, err error) {
	switch {
	case !isStored(s.Dir):
		if slices.ContainsFunc(layers.HolderDirs(s.Dir), hasEntries) {
			return "it has layers but no session.json, so it may have changes that are not applied", nil
		}
		return "", nil
	case s.Disk.Destroyed, s.Task != nil && isControl(s.Name):
		return "", nil
	case s.Task != nil:
		return "it is a harness sandbox that has not been destroyed", nil
	case s.Mode == Staged || s.Disk.Bases[workspacePart] != "":
		return findUnappliedWork(s)
	}
	return "", nil
}

func hasEntries(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)
}

// findUnappliedWork describes what a staged session has that the host does not, or returns "".
func findUnappliedWork(s stored) (reason string, err error) {
	unapplied, err := changesSince(s.Dir, s.Disk.Applied)
	if err != nil {
		return "", err
	} else if len(unapplied.Changes) > 0 || s.Disk.Unsettled {
		return "it has changes that are not applied", nil
	}
	all, err := changesSince(s.Dir, s.Disk.Since)
	hasGitDir := slices.ContainsFunc(slices.Collect(maps.Keys(s.Disk.Bases)), func(part string) bool { return part != "/" && part != workspacePart })
	if hasGitDir || slices.ContainsFunc(all.Staying, func(c workspace.Change) bool { return !strings.HasSuffix("/"+string(c.Path), "/.git/index") }) {
		reason = "it may have commits or ignored files, which apply leaves behind"
	}
	return reason, err
}
