package workspace

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace/content"
	"mcp-runtime/internal/xdg"
)

const (
	pendingLogName = "pending.json" // one pendingEntry on each line
	pendingVersion = 2
	// heartbeatInterval is how precisely the time of a kill is known, which separates a command's writes from later ones.
	heartbeatInterval = 200 * time.Millisecond
)

// A pendingLog is the write-ahead log of a live workspace. It is truncated once the
// history has every change in it, so what a killed server left can still be undone.
// Its methods do nothing on nil.
type pendingLog struct {
	path     string
	contents *content.Store

	mu          sync.Mutex // guards the rest
	file        *os.File
	isRecovered bool // what an earlier process left has been read
	isTorn      bool // the file may end in an incomplete line
	lastStep    int
	hasEntries  bool
	openSteps   map[int]time.Time    // when each step that has not ended wrote its first entry
	unrecorded  map[string]time.Time // the same for each patch that the history lacks, by hash
	syncWaits   int                  // patches whose entries are on the disk, but whose records are not yet
	heartbeat   *time.Timer
}

// A pendingEntry is about one step: a transaction, or a process tree between two collections.
type pendingEntry struct {
	Version int     `json:"v"`
	Step    int     `json:"step"`
	Change  *Change `json:"change,omitempty"` // about to be made, or with At already made
	// External is a path that another program has written during the step.
	External Name           `json:"foreign,omitempty"`
	Ended    bool           `json:"ended,omitempty"` // with Step zero, every earlier step has
	Patch    *history.Patch `json:"patch,omitempty"` // of an ended step
}

func newPendingLog(dir string, contents *content.Store) *pendingLog {
	return &pendingLog{path: filepath.Join(dir, pendingLogName), contents: contents, openSteps: map[int]time.Time{}, unrecorded: map[string]time.Time{}}
}

// HasPending reports whether the session in sessionDir may have made changes that its history lacks.
func HasPending(sessionDir string) bool {
	info, err := os.Lstat(filepath.Join(sessionDir, StoreDirName, pendingLogName))
	return err == nil && info.Size() > 0
}

func (p *pendingLog) beginStep() (step int) {
	if p == nil {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastStep++
	return p.lastStep
}

// logChanges returns once changes would survive the death of this process.
func (p *pendingLog) logChanges(step int, changes ...*Change) error {
	if p == nil || len(changes) == 0 {
		return nil
	}
	entries := make([]pendingEntry, len(changes))
	for index, change := range changes {
		entries[index] = pendingEntry{Step: step, Change: change}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, isOpen := p.openSteps[step]; !isOpen {
		p.openSteps[step] = time.Now()
	}
	if p.heartbeat == nil {
		p.heartbeat = time.AfterFunc(heartbeatInterval, p.updateHeartbeat)
	}
	return p.append(entries...)
}

// append requires p.mu.
func (p *pendingLog) append(entries ...pendingEntry) error {
	lines := []byte{'\n'}
	for _, entry := range entries {
		entry.Version = pendingVersion
		line, err := json.Marshal(entry)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	return p.contents.RetryWithReserve(func() error {
		if err := p.openFile(); err != nil {
			return err
		}
		data := lines
		if !p.isTorn {
			data = lines[1:]
		}
		_, err := p.file.Write(data)
		p.hasEntries, p.isTorn = true, err != nil
		durable.Schedule(p.path)
		return err
	})
}

func (p *pendingLog) openFile() (err error) {
	if p.file != nil && !content.IsUnlinked(p.file) {
		return nil
	}
	p.file.Close()
	p.file = nil
	if err := p.contents.CreateDir(); err != nil {
		return err
	}
	p.file, err = xdg.Open(p.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	durable.Schedule(filepath.Dir(p.path), filepath.Dir(filepath.Dir(p.path)))
	return err
}

func (p *pendingLog) updateHeartbeat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.openSteps) == 0 {
		p.heartbeat = nil
		return
	}
	_ = os.Chtimes(p.path, time.Time{}, time.Now()) // an older time only makes more paths conflicts
	p.heartbeat.Reset(heartbeatInterval)
}

// end closes a step. patch is nil if it changed nothing.
func (p *pendingLog) end(step int, patch *history.Patch) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	started, isOpen := p.openSteps[step]
	if !isOpen {
		return
	}
	delete(p.openSteps, step)
	if patch != nil {
		p.unrecorded[patch.Hash] = started
	}
	if !p.truncateIfComplete() {
		_ = p.append(pendingEntry{Step: step, Ended: true, Patch: patch}) // without it, recovery records the step again
	}
}

func (p *pendingLog) markRecorded(patches []history.Patch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, patch := range patches {
		if started, isLogged := p.unrecorded[patch.Hash]; isLogged && time.Since(started) > durable.Delay {
			p.syncWaits++
			durable.AfterSync(p.finishSyncWait)
		}
		delete(p.unrecorded, patch.Hash)
	}
	p.truncateIfComplete()
}

func (p *pendingLog) finishSyncWait() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.syncWaits--
	p.truncateIfComplete()
}

// truncateIfComplete empties the log if the history has everything in it. It requires p.mu.
func (p *pendingLog) truncateIfComplete() (isEmpty bool) {
	if p.hasEntries && p.isRecovered && len(p.openSteps)+len(p.unrecorded)+p.syncWaits == 0 {
		p.hasEntries = p.file.Truncate(0) != nil
	}
	return !p.hasEntries
}

func (p *pendingLog) close() {
	p.mu.Lock()
	isWaiting := p.syncWaits > 0
	p.mu.Unlock()
	if isWaiting {
		durable.Flush()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isRecovered = false // what is still open is left for the next process
	clear(p.openSteps)
	p.file.Close()
}
