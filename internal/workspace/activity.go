package workspace

import (
	"slices"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/watch"
)

// maxUnwatchedOpen is how long a file that inotify cannot watch may stay open before another writer is assumed.
const maxUnwatchedOpen = 50 * time.Millisecond

// An activity is the period in which a tree may be writing one inode through a descriptor. The
// listener does not see those writes, so until the file is closed, its content proves no authorship.
// The changes of all of the inode's names share one activity.
type activity struct {
	userCount int
	threads   []container.Thread // whose system calls on the file may be incomplete
	lastOpen  time.Time
	openCount int
	isRacing  bool // two threads changed the path at once, so its version cannot be predicted

	monitor *writerMonitor // nil until another writer is plausible
}

func (c *trackedChange) setActivity(next *activity) {
	if next != nil {
		next.userCount++
	}
	if previous := c.activity; previous != nil {
		previous.userCount--
		if previous.userCount == 0 && previous.monitor != nil {
			previous.monitor.watcher.Close()
		}
	}
	c.activity = next
}

func (t *tracker) ensureActivity(c *trackedChange) *activity {
	if c.activity == nil {
		c.setActivity(&activity{lastOpen: time.Now()})
	}
	t.scheduleObservation(c)
	return c.activity
}

func (t *tracker) shareActivity(c, source *trackedChange) {
	if source.activity != nil {
		c.setActivity(source.activity)
		t.scheduleObservation(c)
	}
}

func (a *activity) addThread(thread container.Thread) {
	a.threads = append(slices.DeleteFunc(slices.Clone(a.threads), container.Thread.Completed), thread)
	a.lastOpen = time.Now()
}

// noteOpen precedes the tree's opening of file for writing.
func (op *operation) noteOpen(c *trackedChange, file *liveFile) {
	isFirstOpen := c.activity == nil
	a := op.ensureActivity(c)
	c.wasOpened = true
	if isFirstOpen && file.Kind == File && c.isObserved() && (c.Old.Kind == File || c.isUserContent || file.node.CheckWriters() == beneath.InUse) {
		a.startMonitor(file, false)
		if file.node.CheckWriters() == beneath.InUse {
			a.monitor.holders, a.monitor.hasHolders = op.holders.find(file.ID), true
			a.monitor.isHolderOwn = c.preempted != nil
		}
	}
	if op.write.Op == container.Open {
		a.openCount++
		a.monitor.expectOpen()
	}
}

// startMonitor begins to watch for other writers. isOpen says that the tree already has the file open.
func (a *activity) startMonitor(file *liveFile, isOpen bool) {
	m := &writerMonitor{started: time.Now(), lastSampled: time.Now(), isPreexisting: !isOpen}
	m.watcher = watch.New(m.handleEvent)
	if opened, err := file.node.Open(); err == nil {
		m.isWatched = m.watcher.AddFile(int(opened.Fd()))
	}
	if isOpen {
		m.ownOpens = max(a.openCount, 1)
	}
	a.monitor = m
}

// resetMonitor discards the evidence that an earlier change of the same tree has accounted for.
func (a *activity) resetMonitor(file *liveFile) {
	previous := a.monitor
	if previous == nil || file.Kind != File {
		return
	}
	previous.watcher.Close()
	previous.mu.Lock()
	a.openCount = previous.ownOpens - previous.writerCloses
	previous.mu.Unlock()
	a.startMonitor(file, true)
	a.monitor.hasHolders, a.monitor.isHolderOwn, a.monitor.isPreexisting = previous.hasHolders, previous.isHolderOwn, previous.isPreexisting
	for _, h := range previous.holders {
		a.monitor.holders = append(a.monitor.holders, readHolder(h.pid))
	}
}

// findOtherWriter returns who else may have written file during the activity, or "".
// stillRunning is false once none of the tree's processes can have the file open.
func (a *activity) findOtherWriter(file *liveFile, stillRunning bool) Writer {
	m := a.monitor
	if m == nil {
		return ""
	}
	recorderOpens := 0 // this process's, among otherOpens
	if _, err := file.node.Open(); err == nil {
		recorderOpens = 1
	}
	watch.Flush()
	if stillRunning && m.addLateHolders(file, recorderOpens) {
		return ExternalWriter
	}
	if m.hasHolders && m.mayHolderHaveWritten(file.ID) {
		if m.isHolderOwn && !m.hasThirdWriter(file) {
			return SessionWriter
		}
		return ExternalWriter
	}
	isHeldByAnother := !stillRunning && !m.hasHolders && file.node.CheckWriters() == beneath.InUse
	m.mu.Lock()
	defer m.mu.Unlock()
	// If each of the tree's opens has a close and the file is still open, one of them was another program's.
	hasExtraWriter := m.isModifiedWhileShared && !m.hasHolders && m.writerCloses == m.ownOpens && file.node.CheckWriters() == beneath.InUse
	wasOpenedByAnother := isHeldByAnother || hasExtraWriter || m.writerCloses > m.ownOpens
	wasOnlyRead := m.otherOpens > recorderOpens && !m.isModifiedWhileShared
	if wasOpenedByAnother && !wasOnlyRead || m.hasOverflowed || m.wasOpenUnwatched {
		return ExternalWriter
	}
	return ""
}

// A writerMonitor collects evidence that another process wrote a file which a tree has open.
// The kernel names no process in an event, so the evidence can raise doubt but not assign bytes.
type writerMonitor struct {
	watcher       *watch.Watcher
	started       time.Time
	isWatched     bool
	isPreexisting bool // the file has content that the tree did not write

	hasHolders  bool     // the file was open for writing before the tree opened it
	holders     []holder // those processes
	isHolderOwn bool     // they belong to another tree of the session

	lastSampled      time.Time
	hasHolderWritten bool

	mu                    sync.Mutex // guards the rest; acquired inside the watcher's lock
	ownOpens              int
	awaitedOpens          int  // own opens whose events have not arrived
	otherOpens            int  // opens that are not the tree's for writing, less those that were closed read-only
	hasUncheckedOpen      bool // addLateHolders has not run since the latest of those
	writerCloses          int
	lastModified          time.Time
	isModifiedWhileShared bool
	hasOverflowed         bool
	wasOpenUnwatched      bool
}

// hasThirdWriter reports whether a process other than the tree and the holders has opened, modified and closed file.
func (m *writerMonitor) hasThirdWriter(file *liveFile) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.isModifiedWhileShared && m.writerCloses > m.ownOpens && file.node.CheckWriters() == beneath.InUse
}

// expectOpen does nothing on nil.
func (m *writerMonitor) expectOpen() {
	if m == nil {
		return
	}
	watch.Flush()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ownOpens++
	m.awaitedOpens++
}

// addLateHolders finds host processes that opened file for writing after the tree did, and
// reports whether one may have written it already. While the tree has it open, a lease cannot detect them.
func (m *writerMonitor) addLateHolders(file *liveFile, recorderOpens int) bool {
	m.mu.Lock()
	// inotify merges consecutive opens, so a reader's close can hide a writer's open. Then the file outlives the tree's own opens.
	otherOpens := m.otherOpens
	isDue := m.hasUncheckedOpen && (otherOpens > recorderOpens || m.writerCloses >= m.ownOpens)
	isModified := m.isModifiedWhileShared || otherOpens <= recorderOpens
	m.hasUncheckedOpen = false
	m.mu.Unlock()
	if !isDue || file.node.CheckWriters() != beneath.InUse {
		return false
	}
	var scan holderCache
	if m.addHostHolders(scan.find(file.ID)) {
		return isModified
	}
	watch.Flush()
	m.mu.Lock()
	defer m.mu.Unlock()
	// An open that no reader accounts for may be a writer's that has closed the file, or that /proc does not show.
	if min(otherOpens, m.otherOpens) > scan.readerCounts[file.ID[0]] {
		m.addUnknownHolder()
	}
	return false
}

// addUnknownHolder adds a holder that always counts as having written.
func (m *writerMonitor) addUnknownHolder() {
	m.holders, m.hasHolders, m.isHolderOwn = append(m.holders, holder{}), true, false
}

// addHostHolders adds those of holders that are outside every sandbox, and reports whether there are any.
func (m *writerMonitor) addHostHolders(holders []holder) (found bool) {
	for _, h := range holders {
		if !isInOtherPIDNamespace(h.pid) {
			m.holders, m.hasHolders, m.isHolderOwn, found = append(m.holders, h), true, false, true
		}
	}
	return found
}

// noteStillOpen is called when the file is found open for writing.
func (m *writerMonitor) noteStillOpen() {
	if m.hasHolders {
		m.sampleHolders()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isWatched && m.isPreexisting && time.Since(m.started) > maxUnwatchedOpen {
		m.wasOpenUnwatched = true
	}
}

func (m *writerMonitor) handleEvent(event watch.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch event.Op {
	case watch.Opened:
		if m.awaitedOpens > 0 {
			m.awaitedOpens--
		} else {
			m.otherOpens++
			m.hasUncheckedOpen = true
		}
	case watch.ClosedReadOnly:
		m.otherOpens = max(0, m.otherOpens-1)
	case watch.Modified:
		m.lastModified = time.Now()
		m.isModifiedWhileShared = m.isModifiedWhileShared || m.otherOpens > 0
	case watch.Written:
		m.writerCloses++
	default:
		m.hasOverflowed = true
	}
}
