package workspace

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

// A treeSizeCache has recent results of [Workspace.Undoable] for large trees.
type treeSizeCache struct {
	mu      sync.Mutex // guards results
	results map[string]treeSizeResult
}

type treeSizeResult struct {
	isWithinLimits bool
	measured       time.Time
}

// Undoable reports whether deleting path, and everything under it, is within the limits of one call.
func (w *Workspace) Undoable(path string) bool {
	// `rm *.o` queries the whole workspace, which in a large tree is too slow to measure each time.
	const minCachedCount, cacheTTL = 5000, time.Minute
	if !w.Contains(path) {
		return false
	}
	cache := &w.treeSizes
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cached := cache.results[path]; time.Since(cached.measured) < cacheTTL {
		return cached.isWithinLimits
	}
	measurement := treeMeasurement{w: w, remainingBytes: w.getBudget()}
	top := w.stat(w.NameOf(path))
	defer top.close()
	switch top.Kind {
	case Dir:
		measurement.addDir(top.name)
	case File:
		measurement.addFile(top.name, &top.node.Stat)
	}
	if measurement.pathCount > minCachedCount {
		if cache.results == nil {
			cache.results = map[string]treeSizeResult{}
		}
		cache.results[path] = treeSizeResult{measurement.isWithinLimits(), time.Now()}
	}
	return measurement.isWithinLimits()
}

// A treeMeasurement sums the user's content in a tree.
type treeMeasurement struct {
	w              *Workspace
	remainingBytes int64
	pathCount      int
}

func (m *treeMeasurement) isWithinLimits() bool {
	return m.remainingBytes >= 0 && m.pathCount <= maxChanges
}

func (m *treeMeasurement) addFile(name Name, stat *unix.Statx_t) {
	// Classifying costs more than a stat, and only large files decide the result.
	if stat.Size < minSupersededBytes || !m.w.isRegenerable(name, m.w.classify(name, false), versionFromStat(stat)) {
		m.remainingBytes -= content.AllocatedBytes(stat)
	}
}

func (m *treeMeasurement) addDir(name Name) {
	if m.w.classify(name, true).isGeneratedDir {
		return
	}
	var entries []beneath.Entry
	dir, err := m.w.raw.OpenExact(m.w.pathOf(name), unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		entries, _ = m.w.raw.List(m.w.pathOf(name), nil) // a command cannot delete what it cannot list
		for _, entry := range entries {
			var stat unix.Statx_t
			if entry.Type.IsRegular() && unix.Statx(int(dir.Fd()), entry.Name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) == nil {
				m.addFile(name.join(entry.Name), &stat)
			}
		}
		dir.Close()
	}
	m.pathCount += len(entries)
	for _, entry := range entries {
		if entry.Type.IsDir() && m.isWithinLimits() {
			m.addDir(name.join(entry.Name))
		}
	}
}
