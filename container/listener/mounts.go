package listener

import (
	"slices"
	"sync"

	"mcp-runtime/internal/beneath"
)

// Mounts is the set of mount points that a [Listener] treats specially.
// The zero value is empty, and it is safe for concurrent use.
type Mounts struct {
	mu      sync.Mutex // guards the rest
	watched []string
	layered []string
}

// AddWatched sends each write under dir to BeforeWrite.
func (m *Mounts) AddWatched(dir string) { m.add(&m.watched, dir) }

// AddLayered records that dir is an overlay with lower layers.
func (m *Mounts) AddLayered(dir string) { m.add(&m.layered, dir) }

func (m *Mounts) add(dirs *[]string, dir string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Contains(*dirs, dir) {
		*dirs = append(*dirs, dir)
	}
}

func (m *Mounts) isWatched(path string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.watched, func(dir string) bool { return beneath.Contains(dir, path) })
}

func (m *Mounts) isLayered(path string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.layered, func(dir string) bool { return beneath.Contains(dir, path) })
}

// containsWatched reports whether renaming dir would change the path of a watched mount.
func (m *Mounts) containsWatched(dir string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return dir != "" && slices.ContainsFunc(m.watched, func(watched string) bool { return beneath.Contains(dir, watched) })
}
