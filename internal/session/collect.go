package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/reclaim"
	"mcp-runtime/internal/xdg"
)

// incompleteTimeout is the age at which a directory without session.json or a history is considered abandoned.
const incompleteTimeout = 24 * time.Hour

// CollectOptions select what [Collect] removes. With the zero value it removes no history.
type CollectOptions struct {
	OlderThan *time.Duration // ended sessions last used at least this long ago are removed; nil means none
	Discard   *Info          // a session that is removed with its unapplied work; nil means none
	DryRun    bool           // if true, nothing is modified
}

// A CollectReport describes what [Collect] removed, or would remove in a dry run.
type CollectReport struct {
	FreedBytes int64
	Removed    []Info
	Retained   []RetainedSession
	Orphaned   OrphanedSessions
}

// A RetainedSession is one whose layers or history were not removed, for Reason.
type RetainedSession struct {
	Info
	Reason   string
	Orphaned bool // its workspace no longer exists
}

// OrphanedSessions summarizes the remaining sessions of deleted workspaces that [CollectOptions.OlderThan] can remove.
type OrphanedSessions struct {
	Count  int
	Bytes  int64
	MinAge time.Duration // since the most recent use of any of them
}

// A collector is the state of one garbage collection.
type collector struct {
	dirs    xdg.Dirs
	options CollectOptions
	layers  layers.Store
	remover *reclaim.Remover
	report  CollectReport
	orphans []stored
}

func newCollector(dirs xdg.Dirs, options CollectOptions) *collector {
	c := &collector{dirs: dirs, options: options, layers: layers.Locate(dirs.State), remover: reclaim.NewRemover()}
	if options.DryRun {
		c.remover = reclaim.NewDryRun()
	}
	return c
}

// Collect removes regenerable undo data, unreferenced layers and the sessions that options select, in all workspaces.
// It continues after a failure, so the report is valid with an error too. Snapshots and images are retained.
func Collect(ctx context.Context, dirs xdg.Dirs, options CollectOptions) (CollectReport, error) {
	c := newCollector(dirs, options)
	if options.Discard != nil {
		if err := c.discardSession(ctx, *options.Discard); err != nil {
			return c.report, err
		}
	}
	failures := c.emptyTrash(ctx)
	for _, dir := range listSessionDirs(dirs) {
		failures = errors.Join(failures, c.collectSession(ctx, dir), c.removeRegenerable(ctx, dir), c.removeIncomplete(ctx, dir))
	}
	for _, dir := range subfolders(snapshotsDir(dirs)) {
		failures = errors.Join(failures, c.removeIncomplete(ctx, dir))
	}
	failures = errors.Join(failures, c.layers.Collect(ctx, c.remover))
	c.report.FreedBytes = c.remover.FreedBytes()
	failures = errors.Join(failures, c.measureOrphans(ctx))
	return c.report, failures
}

// collectSession removes the session in dir if it has expired, and otherwise its layers, unless either is still needed.
func (c *collector) collectSession(ctx context.Context, dir string) error {
	if !isStored(dir) && history.Modified(dir).IsZero() {
		return nil // it is being created
	}
	unlock, lockErr := c.lockSession(dir)
	if lockErr == nil {
		defer unlock()
	} else if !errors.Is(lockErr, ErrOwnedElsewhere) {
		return lockErr
	}
	s, err := loadForCollection(dir)
	if err != nil {
		return err
	}
	expired := c.isExpired(s.Used)
	if lockErr != nil {
		if expired && isStored(dir) {
			c.report.Retained = append(c.report.Retained, RetainedSession{Info: s.Info, Reason: "a running process owns it"})
		}
		return nil
	}
	orphaned := isOrphaned(s)
	hasCollectableLayers := s.Task == nil && len(s.Disk.Bases) > 0
	if !expired && !orphaned && !hasCollectableLayers {
		return nil
	}
	reason, err := findRetainReason(s)
	switch {
	case err != nil:
		return fmt.Errorf("session %q in %s was not removed: %w", s.Name, s.Workspace, err)
	case reason != "":
		c.report.Retained = append(c.report.Retained, RetainedSession{Info: s.Info, Reason: reason, Orphaned: orphaned})
		return nil
	case expired:
		return c.removeSession(ctx, s)
	}
	if orphaned {
		c.orphans = append(c.orphans, s)
	}
	if hasCollectableLayers {
		return c.detachLayers(ctx, s)
	}
	return nil
}

func (c *collector) isExpired(lastUse time.Time) bool {
	return c.options.OlderThan != nil && time.Since(lastUse) >= *c.options.OlderThan
}

// lockSession is [lock], except that a dry run does not create the lock file.
func (c *collector) lockSession(dir string) (unlock func(), err error) {
	if c.options.DryRun {
		if _, err := os.Lstat(lockFile(dir)); errors.Is(err, fs.ErrNotExist) {
			return func() {}, nil
		}
	}
	file, err := lock(dir)
	return func() { file.Close() }, err
}

// detachLayers drops the layers of a locked session, which then starts from the host's files when it resumes.
func (c *collector) detachLayers(ctx context.Context, s stored) error {
	ids := s.Disk.IDs()
	s.Disk = storedDisk{ImageName: s.Disk.ImageName, Image: s.Disk.Image, Replay: s.Disk.Image != ""}
	s.Used = time.Time{} // not stored
	if s.Mode == Staged {
		all, err := changesSince(s.Dir, 0)
		if err != nil {
			return err
		}
		s.Disk.Applied, s.Disk.Since = all.Patches, all.Patches
	}
	if !c.options.DryRun {
		if err := s.write(); err != nil {
			return err
		}
	}
	return layers.Detach(ctx, c.remover, s.Dir, ids...)
}

// removeIncomplete removes a session or snapshot whose creation was interrupted.
func (c *collector) removeIncomplete(ctx context.Context, dir string) error {
	info, err := os.Lstat(dir)
	isAbandoned := err == nil && time.Since(info.ModTime()) > incompleteTimeout && !isStored(dir) && history.Modified(dir).IsZero()
	if !isAbandoned {
		return nil
	}
	return c.remover.RemoveAll(ctx, dir)
}

func (c *collector) measureOrphans(ctx context.Context) (failures error) {
	dryRun := c.remover.ForkDryRun()
	summary := &c.report.Orphaned
	for _, s := range c.orphans {
		failures = errors.Join(failures, dryRun.RemoveAll(ctx, s.Dir))
		if age := max(time.Since(s.Used), 0); summary.Count == 0 || age < summary.MinAge {
			summary.MinAge = age
		}
		summary.Count++
	}
	summary.Bytes = dryRun.FreedBytes()
	return failures
}

func listWorkspaceDirs(dirs xdg.Dirs) []string {
	return subfolders(filepath.Dir(WorkspaceDir(dirs, "")))
}

func listSessionDirs(dirs xdg.Dirs) (sessionDirs []string) {
	for _, workspaceDir := range listWorkspaceDirs(dirs) {
		sessionDirs = append(sessionDirs, subfolders(filepath.Join(workspaceDir, "sessions"))...)
	}
	return sessionDirs
}
