package content

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/xdg"
)

const (
	// diskShare is the inverse of the fraction of a filesystem that regenerable content may
	// occupy. The disk is low when less than that fraction, and less than lowDiskBytes, is free.
	diskShare    = 10
	lowDiskBytes = 4 << 30
	// batchesPerBudget determines how much one eviction removes.
	batchesPerBudget = 8
	// diskCheckInterval is how long a reading of the free space and the budget is used.
	diskCheckInterval = 100 * time.Millisecond

	// The reserve is a file whose deletion makes room to record and undo the command that filled the disk.
	reserveName  = "reserve"
	reserveBytes = 1 << 20
)

// ErrNoBudget means that regenerable content exceeds the budget, or that the disk is low.
var ErrNoBudget = errors.New("regenerable content is over its budget")

// Limits say how much regenerable content all sessions may store together. The zero value stores none.
type Limits struct {
	StateDir  string       // contains every store
	StoreGlob string       // matches the stores' directories, relative to StateDir
	Budget    func() int64 // in bytes
}

// A spaceManager enforces the [Limits].
type spaceManager struct {
	limits Limits

	evicting   sync.Mutex           // held during an eviction; guards batchSizes; acquired before mu
	batchSizes map[string]batchSize // by directory

	mu          sync.Mutex // guards the rest
	checked     time.Time
	budget      int64
	isDiskLow   bool
	addedBytes  int64 // since the budget was last enforced
	wasEnforced bool
	pauseCount  int
	lastYield   time.Time
}

type batchSize struct {
	modified  time.Time
	byteCount int64
}

// refresh updates budget and isDiskLow. It requires m.mu.
func (m *spaceManager) refresh() {
	if m.limits.Budget == nil || time.Since(m.checked) < diskCheckInterval {
		return
	}
	var stat unix.Statfs_t
	if unix.Statfs(m.limits.StateDir, &stat) != nil {
		m.budget = 0
		return
	}
	m.checked, m.budget = time.Now(), m.limits.Budget()
	if stat.Blocks > 0 { // zero where the filesystem has no fixed size
		share := int64(stat.Blocks) * stat.Bsize / diskShare
		m.budget = min(m.budget, share)
		m.isDiskLow = int64(stat.Bavail)*stat.Bsize < min(share, lowDiskBytes)
	}
}

// RegenerableBudget returns how many bytes of regenerable content may be stored now.
func (s *Store) RegenerableBudget() int64 {
	m := s.space
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.getAvailableBudget()
}

func (m *spaceManager) getAvailableBudget() int64 {
	m.refresh()
	if m.isDiskLow {
		return 0
	}
	return m.budget
}

func (m *spaceManager) admit(byteCount int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if budget := m.getAvailableBudget(); budget == 0 || byteCount > budget {
		return ErrNoBudget
	}
	m.addedBytes += max(byteCount, blockSize)
	return nil
}

func (m *spaceManager) isBatchFull(byteCount int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return byteCount > m.budget/batchesPerBudget
}

// PauseEviction keeps this store from evicting until resume is called, so that
// what an undo stores does not displace what it is about to restore.
func (s *Store) PauseEviction() (resume func()) {
	addPause := func(delta int) {
		s.space.mu.Lock()
		defer s.space.mu.Unlock()
		s.space.pauseCount += delta
	}
	addPause(+1)
	return func() { addPause(-1) }
}

// enforceBudget evicts if enough has been added since it last did. It returns false while eviction is paused.
func (m *spaceManager) enforceBudget() bool {
	m.mu.Lock()
	isDue := m.addedBytes > 0 && (!m.wasEnforced || m.addedBytes > m.budget/(2*batchesPerBudget))
	if !isDue || m.pauseCount > 0 {
		m.mu.Unlock()
		return !isDue
	}
	m.addedBytes, m.wasEnforced = 0, true
	budget := m.getAvailableBudget()
	m.mu.Unlock()
	m.evict(budget)
	return true
}

// YieldIfDiskLow evicts the regenerable content of all sessions if the disk is low.
func (s *Store) YieldIfDiskLow() {
	m := s.space
	m.mu.Lock()
	m.refresh()
	isDue := m.isDiskLow && m.pauseCount == 0 && time.Since(m.lastYield) > time.Second
	if isDue {
		m.lastYield = time.Now()
	}
	m.mu.Unlock()
	if isDue {
		m.evict(0)
	}
}

// evict removes the oldest regenerable batches of all sessions until the rest fit in budget.
func (m *spaceManager) evict(budget int64) {
	if m.limits.StateDir == "" {
		return
	}
	m.evicting.Lock()
	defer m.evicting.Unlock()
	names, _ := fs.Glob(os.DirFS(m.limits.StateDir), m.limits.StoreGlob+"/"+regenerablePrefix+"*") // the pattern is valid
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(path.Base(b), path.Base(a)) })
	retained := map[string]batchSize{}
	for index, name := range names {
		dir := filepath.Join(m.limits.StateDir, name)
		if budget > 0 {
			size := m.measureBatch(dir)
			budget -= size.byteCount
			if budget >= 0 || index == 0 { // the newest may exceed the budget by its last object
				retained[dir] = size
				continue
			}
		}
		os.RemoveAll(dir)
	}
	m.batchSizes = retained
}

func (m *spaceManager) measureBatch(dir string) (size batchSize) {
	info, err := os.Lstat(dir)
	if err != nil {
		return size
	}
	size.modified = info.ModTime()
	if pack, err := os.Lstat(filepath.Join(dir, regenerablePack)); err == nil && pack.ModTime().After(size.modified) {
		size.modified = pack.ModTime()
	}
	if cached := m.batchSizes[dir]; cached.modified.Equal(size.modified) && time.Since(size.modified) > time.Second {
		return cached
	}
	entries, _ := os.ReadDir(dir) // another process may have evicted it
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size.byteCount += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return size
}

// IsDiskFull reports whether err means that a filesystem or a quota has no space left.
func IsDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// RetryAfterEviction calls write, and if the disk is full, again after evicting all regenerable content.
func (s *Store) RetryAfterEviction(write func() error) error {
	err := write()
	if IsDiskFull(err) {
		s.space.evict(0)
		err = write()
	}
	return err
}

// RetryWithReserve is [Store.RetryAfterEviction] for a small record, which may also use the reserve.
func (s *Store) RetryWithReserve(write func() error) error {
	err := s.RetryAfterEviction(write)
	if IsDiskFull(err) && s.space.limits.StateDir != "" && os.Remove(filepath.Join(s.space.limits.StateDir, reserveName)) == nil {
		err = write()
	}
	return err
}

// CreateReserve allocates the reserve if it is missing and the disk has room for it.
func (s *Store) CreateReserve() {
	dir := s.space.limits.StateDir
	path := filepath.Join(dir, reserveName)
	var stat unix.Statfs_t
	if dir == "" || unix.Access(path, unix.F_OK) == nil || unix.Statfs(dir, &stat) != nil || int64(stat.Bavail)*stat.Bsize < diskShare*reserveBytes {
		return
	}
	if file, err := xdg.Open(path, os.O_WRONLY|os.O_CREATE); err == nil {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes) // without it, undo on a full disk reports the error
		file.Close()
	}
}
