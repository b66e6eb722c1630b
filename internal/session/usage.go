package session

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/reclaim"
	"mcp-runtime/internal/xdg"
)

// DiskUsage is the size of the stored state of all workspaces.
type DiskUsage struct {
	SessionCount int
	History      Size // records, blobs and $OUTPUT_DIR
	UserContent  Size // undo data that cannot be regenerated
	Regenerable  Size
	Layers       Size // including the unsealed changes of sessions
}

// A Size is the number of allocated bytes that removing some files would free.
type Size struct {
	Bytes   int64
	Partial bool // Bytes is a lower bound, because the scan was canceled or failed
}

// MeasureDiskUsage scans the state directory without locking any session, until ctx is done.
func MeasureDiskUsage(ctx context.Context, dirs xdg.Dirs) DiskUsage {
	sessionDirs := listSessionDirs(dirs)
	usage := DiskUsage{SessionCount: len(sessionDirs)}
	// The scans are concurrent, so that a large category does not use up the deadline of the others.
	var scans sync.WaitGroup
	startScan := func(size *Size, listPaths func(sessionDir string) []string, sharedPaths ...string) {
		scans.Go(func() {
			dryRun := reclaim.NewDryRun()
			measurePaths := func(paths []string) {
				for _, path := range paths {
					if dryRun.RemoveAll(ctx, path) != nil {
						size.Partial = true
					}
				}
			}
			measurePaths(sharedPaths)
			for _, dir := range sessionDirs {
				if ctx.Err() != nil {
					size.Partial = true
					break
				}
				measurePaths(listPaths(dir))
			}
			size.Bytes = dryRun.FreedBytes()
		})
	}
	startScan(&usage.History, listHistoryPaths)
	startScan(&usage.UserContent, listUserContentPaths)
	startScan(&usage.Regenerable, listRegenerableDirs)
	startScan(&usage.Layers, layers.HolderDirs, subfolders(layers.Locate(dirs.State).Dir())...)
	scans.Wait()
	return usage
}

func listHistoryPaths(sessionDir string) []string {
	return []string{historyFile(sessionDir), filepath.Join(sessionDir, "blobs"), filepath.Join(sessionDir, "output")}
}

func listUserContentPaths(sessionDir string) (paths []string) {
	undoDir := filepath.Join(sessionDir, undoDirName)
	entries, _ := os.ReadDir(undoDir) // it does not exist before the first change
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), regenerablePrefix) {
			paths = append(paths, filepath.Join(undoDir, entry.Name()))
		}
	}
	return paths
}
