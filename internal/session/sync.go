package session

import (
	"sync"
	"time"

	"mcp-runtime/internal/layers"
)

// syncDelay is how soon what has come to rest is made to outlast a reboot. Waiting for the disk at once would cost as much as copying.
const syncDelay = 5 * time.Second

// unsynced is what the next sync is for.
type unsynced struct {
	syncing sync.Mutex // held while it runs; taken first

	sync.Mutex // guards the rest
	resting    []layers.Resting
	timer      *time.Timer // nil if none is due
}

// syncSoon covers all sealed layers, and the changes of any sessions that are resting.
func (m *Manager) syncSoon(resting ...layers.Resting) {
	m.unsynced.Lock()
	defer m.unsynced.Unlock()
	if m.unsynced.resting = append(m.unsynced.resting, resting...); m.unsynced.timer == nil {
		m.unsynced.timer = time.AfterFunc(syncDelay, m.syncNow)
	}
}

func (m *Manager) syncNow() {
	m.unsynced.syncing.Lock()
	defer m.unsynced.syncing.Unlock()
	m.unsynced.Lock()
	resting, timer := m.unsynced.resting, m.unsynced.timer
	m.unsynced.resting, m.unsynced.timer = nil, nil
	m.unsynced.Unlock()
	if timer == nil {
		return
	}
	timer.Stop()
	if store, err := m.layers(); err == nil {
		_ = store.Sync(resting...) // then a reboot falls back on the patches
	}
}

// rest is for a session that is being given up.
func (s *Session) rest() {
	if len(s.storedDisk().Bases) > 0 {
		s.manager.syncSoon(layers.Rest(s.Dir))
	}
}
