package workspace

import (
	"slices"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
)

const (
	// observeInterval is how soon after a tree has closed a file its version is known, so that a later write is another program's.
	observeInterval = 2 * time.Millisecond
	// maxObserveInterval bounds the backoff for a file that stays open.
	maxObserveInterval = time.Second
	// maxEarlyObservations is the size up to which a change set is also observed before each of its writes.
	maxEarlyObservations = 32
	// maxSnapshotBytes is the largest file whose content is stored before its tree is collected.
	maxSnapshotBytes = 1 << 20
)

// An observer takes a snapshot of each written file once it has been closed. Its fields are guarded by the tracker's lock.
type observer struct {
	queue     map[*trackedChange]time.Time // when each is due
	isRunning bool
	wake      chan struct{}
	running   sync.WaitGroup
}

// An observation is the input and the result of one attempt at a snapshot, which is made without the tracker's lock.
type observation struct {
	change     *trackedChange
	generation int
	threads    []container.Thread
	lastOpen   time.Time
	stores     bool // the file's content is to be stored

	usage    beneath.Usage
	snapshot Version
}

// isObserved is false where no snapshot is required to notice another writer. Git
// replaces each file that matters by renaming a new one over it, which changes its inode.
func (c *trackedChange) isObserved() bool { return !c.isTrusted && !c.IsInGitDir() }

// scheduleObservation requires t.mu.
func (t *tracker) scheduleObservation(c *trackedChange) {
	o := &t.observer
	if !c.isObserved() {
		return
	}
	if o.queue == nil {
		o.queue, o.wake = map[*trackedChange]time.Time{}, make(chan struct{}, 1)
	}
	o.queue[c] = time.Time{}
	if !o.isRunning {
		o.isRunning = true
		o.running.Go(t.runObserver)
	}
	t.wakeObserver()
}

func (t *tracker) wakeObserver() {
	select {
	case t.observer.wake <- struct{}{}:
	default:
	}
}

func (t *tracker) runObserver() {
	for {
		time.Sleep(observeInterval)
		t.observeDue()
		t.mu.Lock()
		next := time.Now().Add(maxObserveInterval)
		for _, due := range t.observer.queue {
			if due.Before(next) {
				next = due
			}
		}
		isRunning := len(t.observer.queue) > 0 && !t.isClosed
		t.observer.isRunning = isRunning
		t.mu.Unlock()
		if !isRunning {
			return
		}
		select {
		case <-t.observer.wake:
		case <-time.After(time.Until(next)):
		}
	}
}

// observeEarly makes a small command's earlier writes known before its next write takes effect.
func (t *tracker) observeEarly(tree uint64) {
	t.mu.Lock()
	set := t.sets[tree]
	isSmall := set != nil && len(set.changes) <= maxEarlyObservations && len(t.observer.queue) > 0
	t.mu.Unlock()
	if isSmall {
		t.observeDue()
	}
}

func (t *tracker) observeDue() {
	t.observing.Lock()
	defer t.observing.Unlock()
	observations := t.startObservations()
	for _, o := range observations {
		t.takeSnapshot(o)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range observations {
		if o.change.generation == o.generation && o.change.activity != nil {
			t.finishObservation(o)
		}
	}
}

func (t *tracker) startObservations() (observations []*observation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for c, due := range t.observer.queue {
		if c.isFinished || c.activity == nil || t.isClosed {
			delete(t.observer.queue, c)
		} else if due.Before(now) {
			t.observer.queue[c] = now.Add(min(max(now.Sub(c.activity.lastOpen)/4, observeInterval), maxObserveInterval))
			// Only the first snapshot has the content, or a file that is appended to would be stored each time.
			observations = append(observations, &observation{
				change: c, generation: c.generation, threads: c.activity.threads, lastOpen: c.activity.lastOpen, stores: c.isDiffed() && !c.wasSnapshotted,
			})
		}
	}
	return observations
}

func (t *tracker) takeSnapshot(o *observation) {
	if slices.ContainsFunc(o.threads, func(thread container.Thread) bool { return !hasCompleted(thread, o.lastOpen) }) {
		return
	}
	file := t.w.statPreservingModes(o.change.Path)
	defer file.close()
	file.readXattrs()
	switch file.Kind {
	case Unknown:
		return
	case File:
		// The version was read first, so it is final only if the file is unchanged once it has no writer.
		if o.usage = file.node.CheckWriters(); o.usage == beneath.Unused && !file.node.IsUnchanged() {
			o.usage = beneath.UsageUnknown
		}
	default:
		o.usage = beneath.Unused
	}
	if o.usage == beneath.Unused && o.stores && file.Size <= maxSnapshotBytes {
		file.storeForDiff(&o.change.set.diffQuota)
	}
	o.snapshot = file.Version
}

// finishObservation requires t.mu.
func (t *tracker) finishObservation(o *observation) {
	c, a := o.change, o.change.activity
	if _, isOwn := c.findOwnVersion(o.snapshot); !isOwn {
		return
	}
	if o.usage == beneath.UsageUnknown { // such as a file without read permission
		c.identifyCreatedFile(o.snapshot)
		return
	}
	if o.snapshot.Kind == File && (a.monitor != nil || o.usage == beneath.InUse) {
		file := t.w.statPreservingModes(c.Path)
		defer file.close()
		switch {
		case file.ID != o.snapshot.ID:
			return
		case o.usage == beneath.Unused:
			c.noteOtherWriter(a.findOtherWriter(file, true))
		case a.monitor == nil:
			a.startMonitor(file, true)
		default:
			a.monitor.noteStillOpen()
		}
	}
	c.identifyCreatedFile(o.snapshot)
	if o.usage == beneath.Unused {
		c.expected, c.lastThread, c.wasSnapshotted = append(c.expected[:0], o.snapshot), nil, true
		c.setActivity(nil)
		delete(t.observer.queue, c)
	}
}

// identifyCreatedFile takes snapshot as the file that the tree has created, so that one that replaces it is another program's.
func (c *trackedChange) identifyCreatedFile(snapshot Version) {
	for index, expected := range c.expected {
		if snapshot.Kind == File && expected.Kind == File && expected.ID.IsZero() {
			c.expected[index].ID = snapshot.ID
		}
	}
}
