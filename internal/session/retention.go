package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

// RetentionInterval is the minimum time between two complete runs of [EnforceRetention], across all processes.
const RetentionInterval = time.Hour

// EnforceRetention removes the ended sessions that were last used at least retention ago, as [Collect] does.
// It does nothing if another process is running it, or completed it within [RetentionInterval].
func EnforceRetention(ctx context.Context, dirs xdg.Dirs, retention time.Duration) error {
	lockedFile, err := xdg.TryLock(filepath.Join(dirs.State, "retention.lock"))
	if errors.Is(err, xdg.ErrLocked) || errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lockedFile.Close()
	timestampFile := filepath.Join(dirs.State, "retention.completed")
	// Abs, so that a timestamp from before a clock correction does not suspend retention.
	if info, err := os.Lstat(timestampFile); err == nil && time.Since(info.ModTime()).Abs() < RetentionInterval {
		return nil
	}
	c := newCollector(dirs, CollectOptions{OlderThan: &retention})
	failures := c.emptyTrash(ctx)
	for _, dir := range listSessionDirs(dirs) {
		if ctx.Err() == nil && c.isExpired(getLastUse(dir)) {
			failures = errors.Join(failures, c.collectSession(ctx, dir))
		}
	}
	if err := ctx.Err(); err != nil {
		return err // without a new timestamp, the next process continues
	}
	return errors.Join(failures, hostfile.WriteUnsynced(timestampFile, nil))
}
