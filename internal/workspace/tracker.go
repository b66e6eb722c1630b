package workspace

import (
	"slices"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/watch"
	"mcp-runtime/internal/workspace/content"
)

const (
	// maxChanges is the most paths that one process tree may change between two collections.
	maxChanges = 1_000_000
	// maxWriteDelay is how long after it was allowed a system call may still be incomplete.
	maxWriteDelay = 2 * time.Second
	// maxRecheckedChanges is the size up to which a change set's files are compared with their snapshots when it is collected.
	maxRecheckedChanges = 1000
)

// A tracker has the paths that process trees have changed since their changes were last collected.
//
// For each path it records the version before the first write, and the versions that the
// tree's own writes can have produced. Any other version is another program's work.
type tracker struct {
	w *Workspace

	// observing is held while files are opened for snapshots or results. Overlapping opens would look like another program's.
	observing sync.Mutex

	mu      sync.Mutex // guards the rest, and every changeSet and trackedChange
	changes map[Name]*trackedChange
	sets    map[uint64]*changeSet // by process tree
	// unstored lists, for each inode, the changes whose Old content exists only in that inode.
	// Renames and changes of mode destroy nothing, so content is stored only before a write that does.
	unstored map[FileID][]*trackedChange
	// linked has the inodes that were stored by hard link. If the unlink failed, they are still in the workspace.
	linked map[FileID]content.Ref
	log    *pendingLog // nil until [Workspace.Resume]

	observer    observer
	holders     holderCache
	isReviewDue bool
	isClosed    bool
}

// A changeSet is what one process tree has changed since it was last collected.
type changeSet struct {
	tree     uint64
	step     int              // in the pending log
	changes  []*trackedChange // in the order of their first writes
	notes    []string
	links    *linkIndex // nil until a file with several names is written
	denial   *StoreError
	overflow bool

	userQuota, regenerableQuota quota // for Old content
	diffQuota                   quota // for New content
	allowsUnstored              bool  // a person has approved writes that cannot be undone
	needsReview                 bool
}

// A trackedChange is a path that a tree may have changed.
type trackedChange struct {
	Change
	set *changeSet

	// expected lists the versions that the tree's writes can have left, the most likely last.
	// A file or link without an ID stands for any that the tree has created.
	expected   []Version
	activity   *activity        // not nil while the tree may be writing the file
	lastThread container.Thread // made the latest write; nil if unknown
	lastWrite  time.Time
	generation int            // counts writes, so that an outdated observation is discarded
	renameFrom Name           // the source of the latest write, if that is a rename
	preempted  *trackedChange // of another tree, which still has the file open

	isLogged       bool
	isFinished     bool
	isTrusted      bool // no check for other writers: in a staged workspace or a generated directory, or under review
	isContinuation bool // it goes on from a collected change, and the tree has not written since
	isUserContent  bool // the user's file was renamed to this path
	isOverwritten  bool // another program changed the path after the tree did
	isOldLost      bool // Old was destroyed although it could not be stored
	ownsOldContent bool // no change of another set refers to the stored Old
	wasOpened      bool
	wasSnapshotted bool

	review reviewState
}

func newTracker(w *Workspace) *tracker {
	return &tracker{
		w: w, changes: map[Name]*trackedChange{}, sets: map[uint64]*changeSet{},
		unstored: map[FileID][]*trackedChange{}, linked: map[FileID]content.Ref{},
	}
}

func (t *tracker) close() {
	t.mu.Lock()
	t.isClosed = true
	for _, change := range t.changes {
		change.setActivity(nil)
	}
	t.wakeObserver()
	t.mu.Unlock()
	t.observer.running.Wait()
}

// openSet returns the tree's change set. It requires t.mu.
func (t *tracker) openSet(tree uint64) *changeSet {
	set := t.sets[tree]
	if set == nil {
		set = &changeSet{tree: tree, step: t.log.beginStep()}
		set.userQuota.limit = t.w.getBudget()
		set.diffQuota.limit = set.userQuota.limit
		set.regenerableQuota.limit = t.w.store.contents.RegenerableBudget()
		t.sets[tree] = set
	}
	return set
}

// SetAllowUnstored decides whether a process tree may destroy content that cannot be stored, until the tree ends.
func (w *Workspace) SetAllowUnstored(tree uint64, isAllowed bool) {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	w.tracker.openSet(tree).allowsUnstored = isAllowed
}

// IsFullyCollected reports whether every change that a command began is in a patch.
func (w *Workspace) IsFullyCollected() bool {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	for _, set := range w.tracker.sets {
		if len(set.changes) > 0 {
			return false
		}
	}
	return true
}

// add starts tracking a change. It requires t.mu.
func (t *tracker) add(change *trackedChange) {
	t.changes[change.Path] = change
	change.set.changes = append(change.set.changes, change)
	if change.Old.needsContent() {
		t.unstored[change.Old.ID] = append(t.unstored[change.Old.ID], change)
	}
	if change.review.isRequired {
		change.set.needsReview = true
		t.scheduleReview()
	}
}

// findOwnVersion returns the expected version that current is, if the tree's own writes account for current.
func (c *trackedChange) findOwnVersion(current Version) (own Version, found bool) {
	for _, expected := range slices.Backward(c.expected) {
		switch {
		case expected.Kind != current.Kind:
		case expected.Kind == Link && !expected.ID.IsZero() && expected.Target != current.Target:
		case expected.Kind != File || expected.ID.IsZero():
			return expected, true
		case expected.ID != current.ID:
		// A write advances the modification time. An earlier one was set explicitly, as tar and cp -p do.
		case c.activity != nil || expected.Size == current.Size && current.ModTime <= expected.ModTime:
			return expected, true
		}
	}
	return Version{}, c.isTrusted || c.activity != nil && c.activity.isRacing
}

// getLastOwnVersion returns what the tree left at the path before another program made it current.
func (c *trackedChange) getLastOwnVersion(current Version) Version {
	own := c.expected[len(c.expected)-1]
	for _, expected := range c.expected {
		if !current.ID.IsZero() && expected.ID == current.ID { // so the tree's unlink or rename failed
			own = expected
		}
	}
	if own.Kind != Absent && (own.ID.IsZero() || c.activity != nil) {
		return Version{Kind: Unknown}
	}
	return own
}

// expect notes a write that turns current into predicted, unless it fails.
func (t *tracker) expect(c *trackedChange, write container.Write, current, predicted Version) {
	if len(c.expected) > 0 && c.expected[len(c.expected)-1].revision() == current.revision() && current.Kind == File {
		current.copyContentFrom(c.expected[len(c.expected)-1])
	}
	isRacing := !c.isTrusted && c.lastThread != nil && !hasCompleted(c.lastThread, c.lastWrite)
	c.expected = append(c.expected[:0], current, predicted)
	c.lastThread, c.renameFrom = write.Thread, ""
	c.generation++
	if isRacing {
		t.ensureActivity(c).isRacing = true
	}
	if c.activity != nil && write.Thread != nil && c.isObserved() {
		c.activity.addThread(write.Thread)
	}
	c.lastWrite = time.Now()
}

func hasCompleted(thread container.Thread, allowed time.Time) bool {
	return time.Since(allowed) > maxWriteDelay || thread.Completed()
}

// finish stops tracking a change, and records its New version. It requires t.mu.
func (t *tracker) finish(c *trackedChange, stillRunning bool, limit *quota) {
	t.readResult(c, stillRunning, limit)
	t.remove(c)
}

func (t *tracker) remove(c *trackedChange) {
	if t.changes[c.Path] == c {
		delete(t.changes, c.Path)
	}
	c.isFinished = true
	c.generation++
}

// readResult sets c.New. It modifies only c, so it may run concurrently for different changes.
func (t *tracker) readResult(c *trackedChange, stillRunning bool, limit *quota) {
	c.At = time.Now().UnixNano()
	snapshot, hasSnapshot := c.getCompleteSnapshot()
	// A later change of the file is another program's, which undo detects by the hash. Looking now only adds a note.
	if hasSnapshot && snapshot.Hash != "" && len(c.set.changes) > maxRecheckedChanges {
		c.New = snapshot
		return
	}
	file := t.w.stat(c.Path)
	defer file.close()
	if hasSnapshot && snapshot.revision() == file.revision() && snapshot.changeTime == file.changeTime {
		c.New = snapshot
		return
	}
	own, isOwn := c.findOwnVersion(file.Version)
	if c.activity != nil && c.activity.monitor != nil {
		watch.Flush() // otherwise inotify merges the next open with the caller's, which hides another program's
	}
	file.readXattrs()
	if !isOwn && file.Kind != Unknown {
		own = c.getLastOwnVersion(file.Version)
		if own.Kind == File && own.ID == file.ID && own.changeTime == 0 { // the tree has changed its metadata
			own.Mode, own.Xattrs = file.Mode, file.Xattrs
		}
		if own.Hash != "" && own.Size == file.Size {
			file.addHash()
		}
		if !own.hasSameContent(file.Version) {
			c.New, c.isOverwritten, c.Regenerable = own, true, false
			return
		}
	}
	if c.activity != nil && file.Kind == File {
		c.noteOtherWriter(c.activity.findOtherWriter(file, stillRunning))
	}
	c.captureResult(file, limit)
	c.New = file.Version
}

func (c *trackedChange) noteOtherWriter(writer Writer) {
	if writer != "" && c.OtherWriter != ExternalWriter {
		c.OtherWriter, c.Regenerable = writer, false
	}
}

func (c *trackedChange) isDiffed() bool { return !c.Ignored || c.review.isRequired }

// getCompleteSnapshot returns the file as the tree left it, if that is known with everything that captureResult would add.
func (c *trackedChange) getCompleteSnapshot() (snapshot Version, found bool) {
	if !c.wasSnapshotted || c.activity != nil || len(c.expected) != 1 {
		return snapshot, false
	}
	snapshot = c.expected[0]
	hasContent := snapshot.Hash != "" && !snapshot.needsContent() || !c.isDiffed() && c.Old.Kind == Absent
	return snapshot, snapshot.Kind == File && snapshot.changeTime != 0 && hasContent
}

// captureResult adds to file the content or hash that a diff, or the comparison with c.Old, requires.
func (c *trackedChange) captureResult(file *liveFile, limit *quota) {
	if file.Kind != File {
		return
	}
	if c.review.isRequired {
		limit = nil
	}
	file.addIndexDigest()
	if c.isDiffed() {
		file.storeForDiff(limit)
	}
	if c.Old.Kind == Dir { // it was classified as a directory, and as a file it may not be ignored
		file.addHash()
	}
	if c.Regenerable || c.Old.Kind != File || c.Old.Size != file.Size || file.Hash != "" || file.IndexDigest != "" {
		return
	}
	// Size and time are not enough if the file was written and its time was then set back.
	isTimeAmbiguous := c.Old.ModTime == file.ModTime && c.Old.changeTime != file.changeTime && c.Old.Pack != "" && c.wasOpened
	if c.Old.Hash == "" && isTimeAmbiguous {
		c.Old.Hash = file.w.store.computeHash(c.Old)
	}
	if c.Old.Hash != "" {
		file.addHash()
	}
}

// preempt finishes the change that some tree is making to name, because another writer begins. It requires t.mu.
// It returns that change if its tree may still write through an open descriptor.
func (t *tracker) preempt(name Name) *trackedChange {
	c := t.changes[name]
	if c == nil {
		return nil
	}
	t.finish(c, true, nil)
	if !c.isNoOp() || c.isLogged {
		_ = t.log.logChanges(c.set.step, &c.Change) // without it, recovery merges the two writers' changes
	}
	if c.activity == nil {
		return c.preempted
	}
	return c
}

// preemptForRuntime is preempt for a write that the runtime makes itself.
func (t *tracker) preemptForRuntime(name Name) *trackedChange {
	previous := t.changes[name]
	preempted := t.preempt(name)
	if previous != nil {
		previous.setActivity(nil)
	}
	return preempted
}

// resume continues to track the file of a preempted change, which is now at name in the version current.
// It requires t.mu.
func (t *tracker) resume(preempted *trackedChange, name Name, current Version) {
	if preempted == nil {
		return
	}
	set := t.sets[preempted.set.tree]
	if set == nil || current.Kind != File || t.changes[name] != nil {
		return
	}
	if current.needsContent() && preempted.Old.revision() == current.revision() { // the tree's next write is not seen
		current.copyContentFrom(preempted.Old)
	}
	next := preempted.newContinuation(set, current)
	next.Path, next.expected = name, []Version{current}
	file := t.w.stat(name)
	defer file.close()
	if file.Kind == File && file.node.CheckWriters() != beneath.Unused {
		t.add(next)
		t.ensureActivity(next).startMonitor(file, true)
		if preempted.OtherWriter == ExternalWriter {
			next.activity.monitor.addUnknownHolder()
		}
		// No monitor has seen the opens since the preemption.
		if next.activity.monitor.addHostHolders(t.holders.findSince(file.ID, observeInterval)) && !file.hasSameContent(current) {
			next.noteOtherWriter(ExternalWriter)
		}
		_ = t.log.logChanges(set.step, &next.Change) // the descriptor is open, so its writes cannot be denied
	}
}

// newContinuation returns a change that goes on from the finished c, whose path is now at current.
func (c *trackedChange) newContinuation(set *changeSet, current Version) *trackedChange {
	return &trackedChange{
		Path: c.Path, Old: current, Ignored: c.Ignored, Regenerable: c.Regenerable, set: set,
		expected: append([]Version{current}, c.expected...), lastThread: c.lastThread, lastWrite: c.lastWrite, renameFrom: c.renameFrom,
		isLogged: true, isTrusted: c.isTrusted, isContinuation: true, isUserContent: c.isUserContent, review: reviewState{isRequired: c.review.isRequired},
	}
}
