package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

// errRetryLater means that a write must wait for another thread's rename to the same path.
var errRetryLater = errors.New("a rename to this path is in progress")

var errTooManyChanges = fmt.Errorf("one call may change at most %d paths", maxChanges)

// BeforeWrite is for [container.Spec].
func (w *Workspace) BeforeWrite(write container.Write) container.Verdict {
	var err error
	decision := w.Guard.Check(write, func() error {
		err = w.Record(write)
		return err
	})
	if err != nil {
		return DecisionFor(err)
	}
	if decision.Done { // the guard has written the file itself, as a new inode
		w.tracker.mu.Lock()
		defer w.tracker.mu.Unlock()
		w.tracker.expectAnyFile(w.NameOf(write.Path))
	}
	return decision
}

// DecisionFor returns the response to a write for which [Workspace.Record] returned err.
func DecisionFor(err error) container.Verdict {
	switch err {
	case errRetryLater:
		return container.Verdict{Later: true}
	case syscall.EXDEV:
		return container.Verdict{Errno: syscall.EXDEV}
	}
	return container.Verdict{Errno: syscall.EACCES}
}

func (t *tracker) expectAnyFile(name Name) {
	if c := t.changes[name]; c != nil {
		c.expected = append(c.expected, Version{Kind: File})
		t.ensureActivity(c)
	}
}

// Record precedes a write that a guard has allowed, and which must not proceed if it returns an error.
// A write from another sandbox requires a Tree that no command has.
func (w *Workspace) Record(write container.Write) error {
	isRename := write.Op == container.Rename || write.Op == container.Exchange
	if isRename && w.Contains(write.From) != w.Contains(write.Path) {
		return syscall.EXDEV // as between any two mounts; the caller then copies and deletes
	}
	if !w.Contains(write.Path) {
		return nil
	}
	if affectsIgnoreRules(write.Path) {
		w.saveIgnoreBaseline(w.NameOf(write.Path))
		defer w.ignorer.Forget()
	}
	w.store.contents.YieldIfDiskLow()
	t := w.tracker
	t.observeEarly(write.Tree)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosed {
		return container.ErrGone
	}
	op := &operation{tracker: t, write: write, set: t.openSet(write.Tree)}
	err := op.record()
	if err == nil {
		err = op.logChanges()
	}
	if err == nil || err == errRetryLater {
		return err
	}
	name := w.NameOf(write.Path)
	op.set.denial = cmp.Or(op.set.denial, &StoreError{Cause: err})
	if paths := op.set.denial.Paths; len(paths) < maxChanges && (len(paths) == 0 || paths[len(paths)-1] != name) {
		op.set.denial.Paths = append(paths, name)
	}
	return err
}

// An operation is one system call that is being recorded. It requires the tracker's lock.
type operation struct {
	*tracker
	write    container.Write
	set      *changeSet
	affected []*trackedChange // whose entries in the pending log may be missing or outdated
}

func (op *operation) record() error {
	name := op.w.NameOf(op.write.Path)
	if err := op.unshare(); err != nil {
		return err
	}
	existing := op.changes[name]
	if op.isRenamePending(existing) {
		return errRetryLater
	}
	file := &liveFile{w: op.w, name: name}
	if !op.write.Missing || existing != nil {
		file = op.w.inspect(name)
	}
	defer file.close()
	if file.Kind == Unknown {
		return op.tolerate(file.err)
	}
	isCreation := op.write.Op == container.Mkdir || op.write.Op == container.Make || op.write.Op == container.HardLink
	if existing == nil && file.Kind != Absent && (op.write.Exclusive || isCreation) {
		return nil // the kernel returns EEXIST
	}
	switch {
	case isCreation:
		return op.recordCreation(file)
	case op.write.Op == container.Open || op.write.Op == container.Truncate:
		return op.recordOverwrite(file)
	case op.write.Op == container.Rename || op.write.Op == container.Exchange:
		return op.recordRename(file)
	case existing == nil && file.Kind == Absent:
		return nil // the kernel returns ENOENT
	case op.write.Op == container.Remove:
		return op.recordRemoval(file)
	}
	return op.forEachLink(file, func(c *trackedChange, _ *liveFile) error {
		for index := range c.expected {
			c.expected[index].changeTime = 0 // its metadata is about to be outdated
		}
		c.lastThread, c.lastWrite = op.write.Thread, time.Now()
		c.generation++
		return nil
	})
}

// tolerate drops err if a person has approved writes that cannot be undone, or if nothing of the user's is at stake.
func (op *operation) tolerate(err error) error {
	if op.set.allowsUnstored || op.w.staged {
		return nil
	}
	return err
}

func (op *operation) isRenamePending(c *trackedChange) bool {
	if c == nil || c.renameFrom == "" || c.lastThread == nil || c.isTrusted && !c.isUserContent || hasCompleted(c.lastThread, c.lastWrite) {
		return false
	}
	source := op.w.stat(c.renameFrom)
	defer source.close()
	return source.Kind != Absent && slices.ContainsFunc(c.expected[1:], func(v Version) bool { return v.ID == source.ID })
}

// track returns the change of file's path in the operation's set, starting one if required.
func (op *operation) track(file *liveFile, isDir bool) (*trackedChange, error) {
	c := op.changes[file.name]
	if c == nil || !op.canExtend(c, file) {
		if len(op.set.changes) >= maxChanges {
			op.set.overflow = true
			if err := op.tolerate(errTooManyChanges); err != nil || !op.w.Guard.NeedsReview(op.w.pathOf(file.name)) {
				return &trackedChange{set: op.set, isTrusted: true, isLogged: true}, err
			}
		}
		c = op.startChange(file, isDir)
	}
	c.isContinuation = false
	if c.review.isRequired {
		c.review.hasWaited = false
		op.scheduleReview()
	}
	op.affected = append(op.affected, c)
	// A review may have to restore the file. In an overlay, any write gives the file another identity.
	if c.review.isRequired || op.w.staged {
		return c, op.storeContent(file, false)
	}
	return c, nil
}

// canExtend reports whether the current version of c's path is the operation's tree's own work.
func (op *operation) canExtend(c *trackedChange, file *liveFile) bool {
	if c.set != op.set || c.isContinuation && !c.review.isRequired && !c.Old.Same(file.Version) {
		return false
	}
	if c.activity != nil && file.Kind == File {
		c.noteOtherWriter(c.activity.findOtherWriter(file, true))
	}
	_, isOwn := c.findOwnVersion(file.Version)
	return isOwn && c.OtherWriter == ""
}

func (op *operation) startChange(file *liveFile, isDir bool) *trackedChange {
	previous := op.changes[file.name]
	c := &trackedChange{Path: file.name, set: op.set, preempted: op.preempt(file.name)}
	if c.preempted != nil && c.preempted.set == op.set { // the tree itself still has the file open
		c.setActivity(c.preempted.activity)
		c.activity.resetMonitor(file)
		c.preempted = c.preempted.preempted
	}
	if previous != nil {
		previous.setActivity(nil)
	}
	class := op.w.classifyVersion(file.name, isDir || file.Kind == Dir, file.Version)
	c.Ignored, c.Regenerable = class.isIgnored, op.w.isRegenerable(file.name, class, file.Version)
	c.review.isRequired = op.w.Guard.NeedsReview(op.w.pathOf(file.name))
	c.isTrusted = op.w.staged || class.isGeneratedDir && c.Regenerable || c.review.isRequired
	if previous != nil && (previous.isOverwritten || previous.OtherWriter != "") && !c.isTrusted {
		c.Regenerable = false
	}
	file.addIndexDigest()
	c.Old, c.expected = file.Version, append(make([]Version, 0, 2), file.Version)
	// Recovery finds everything under a directory that the tree has created.
	parent := op.changes[file.name.parent()]
	c.isLogged = previous == nil && file.Kind == Absent && parent != nil && parent.set == op.set && parent.Old.Kind == Absent
	// Undo never removes an object from an existing repository.
	c.isLogged = c.isLogged || file.Kind == Absent && file.name.isGitObject()
	op.add(c)
	return c
}

// storeContent stores file if it is the only copy of some change's Old content.
func (op *operation) storeContent(file *liveFile, isUnlink bool) error {
	dependents := slices.DeleteFunc(op.unstored[file.ID], func(c *trackedChange) bool {
		return !c.Old.needsContent() || c.Old.revision() != file.revision()
	})
	if file.Kind != File || len(dependents) == 0 {
		delete(op.unstored, file.ID)
		return nil
	}
	class, limit := content.Regenerable, &op.set.regenerableQuota
	if slices.ContainsFunc(dependents, func(c *trackedChange) bool { return !c.Regenerable }) {
		class, limit = content.User, &op.set.userQuota
	}
	if dependents[0].review.isRequired && file.Size <= MaxDiffedBytes {
		class, limit = content.User, nil
	}
	var err error
	if !isUnlink || !file.storeByLink(class, limit) {
		err = file.storeByCopy(class, limit)
	} else if class == content.User || file.Links == 0 {
		op.linked[file.ID] = file.Ref
	}
	if err != nil && class == content.User && op.tolerate(err) != nil {
		op.unstored[file.ID] = dependents
		return err
	}
	delete(op.unstored, file.ID)
	for _, c := range dependents {
		c.Old.Ref, c.Old.Hash, c.isLogged = file.Ref, file.Hash, false
		c.isOldLost = err != nil && class == content.User
		c.ownsOldContent = !slices.ContainsFunc(dependents, func(other *trackedChange) bool { return other.set != c.set })
	}
	op.affected = append(op.affected, dependents...)
	return nil
}

// logChanges writes ahead of the operation. A failure denies it only if the user's files are at stake.
func (op *operation) logChanges() error {
	var unlogged []*trackedChange
	var changes []*Change
	for _, c := range op.affected {
		if !c.isLogged && c.set == op.set {
			c.isLogged = true
			unlogged, changes = append(unlogged, c), append(changes, &c.Change)
		}
	}
	err := op.log.logChanges(op.set.step, changes...)
	if err == nil {
		return nil
	}
	for _, c := range unlogged {
		c.isLogged = false
	}
	if !slices.ContainsFunc(changes, func(c *Change) bool { return c.Old.Kind != Absent && !c.Regenerable }) {
		return nil
	}
	return op.tolerate(err)
}

// forEachLink tracks file and its other names in the workspace, and calls visit for each.
func (op *operation) forEachLink(file *liveFile, visit func(*trackedChange, *liveFile) error) error {
	if ref, isLinked := op.linked[file.ID]; isLinked { // an unlink has failed
		if err := op.w.store.contents.Detach(ref); err != nil && !beneath.Missing(err) && ref.Class() == content.User && op.tolerate(err) != nil {
			return err
		}
		delete(op.linked, file.ID)
	}
	files := []*liveFile{file}
	if file.Links > 0 && !op.w.staged && !isSharedWithCache(file.name) {
		for _, name := range op.findOtherNames(file) {
			files = append(files, &liveFile{Version: file.Version, w: op.w, name: name, node: file.node})
		}
	}
	changes := make([]*trackedChange, len(files))
	for index, link := range files {
		var err error
		if changes[index], err = op.track(link, false); err != nil {
			return err
		}
	}
	// All names of the user's file are the user's, or undo would separate them.
	if slices.ContainsFunc(changes, func(c *trackedChange) bool { return !c.Regenerable }) {
		for _, c := range changes {
			c.Regenerable = c.Regenerable && c.isTrusted
		}
	}
	for index, link := range files {
		if err := visit(changes[index], link); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) recordOverwrite(file *liveFile) error {
	if file.Kind != File && file.Kind != Absent {
		return nil
	}
	var first *trackedChange
	return op.forEachLink(file, func(c *trackedChange, link *liveFile) error {
		if op.write.Exclusive && link.Kind != Absent { // it fails, unless another thread's unlink comes first
			op.expect(c, op.write, link.Version, link.Version)
			return nil
		}
		if first != nil {
			op.shareActivity(c, first)
		} else {
			if err := op.storeContent(link, false); err != nil {
				return err
			}
			op.noteOpen(c, link)
		}
		first = cmp.Or(first, c)
		op.expect(c, op.write, link.Version, Version{Kind: File, ID: link.ID})
		return nil
	})
}

func (op *operation) recordCreation(file *liveFile) error {
	c, err := op.track(file, op.write.Op == container.Mkdir)
	if err != nil {
		return err
	}
	if op.write.Op == container.Mkdir {
		op.expect(c, op.write, file.Version, Version{Kind: Dir})
		if file.Kind == Absent && !c.IsInGitDir() {
			op.w.ignorer.AddEmptyDir(string(file.name))
		}
		return nil
	}
	if op.write.Op == container.HardLink {
		if source := op.changes[op.w.NameOf(op.write.From)]; source != nil {
			op.shareActivity(c, source)
			if source.set != op.set && source.activity != nil { // that tree's writes change the new name too
				c.preempted = cmp.Or(c.preempted, source)
			}
		}
		c.review.hasOtherName = true
		op.set.invalidateLinks()
	}
	op.ensureActivity(c)
	op.expect(c, op.write, file.Version, Version{Kind: File})
	c.expected = append(c.expected, Version{Kind: Link}, Version{Kind: Fifo}, Version{Kind: Special})
	return nil
}

func (op *operation) recordRemoval(file *liveFile) error {
	c, err := op.track(file, false)
	if err == nil {
		err = op.storeContent(file, true)
	}
	if err != nil {
		return err
	}
	op.expect(c, op.write, file.Version, Version{})
	return nil
}

func (op *operation) recordRename(target *liveFile) error {
	sourceName := op.w.NameOf(op.write.From)
	if op.isRenamePending(op.changes[sourceName]) {
		return errRetryLater
	}
	source := op.w.inspect(sourceName)
	defer source.close()
	if source.Kind == Absent && op.changes[sourceName] == nil || sourceName.contains(target.name) || target.name.contains(sourceName) {
		return nil // the kernel fails it, or does nothing
	}
	var relativeNames []Name
	for _, dir := range []*liveFile{source, target} {
		if dir.Kind == Dir && (dir == source || op.write.Op == container.Exchange) {
			names, err := op.w.listTree(dir.name)
			if op.tolerate(err) != nil {
				return err
			}
			for _, name := range names {
				relativeNames = append(relativeNames, name[len(dir.name):])
			}
		}
	}
	if err := op.recordMove(source, target); err != nil {
		return err
	}
	if len(relativeNames) > 0 {
		defer op.w.ignorer.Forget() // ignore files may move with the directory
	}
	slices.Sort(relativeNames)
	for _, suffix := range slices.Compact(relativeNames) {
		from, to := op.w.inspect(sourceName+suffix), op.w.inspect(target.name+suffix)
		err := op.recordMove(from, to)
		from.close()
		to.close()
		if err != nil {
			return err
		}
	}
	op.set.invalidateLinks()
	return nil
}

// recordMove records that source takes the name of target, and in an exchange also the reverse.
func (op *operation) recordMove(source, target *liveFile) error {
	if err := cmp.Or(source.err, target.err); err != nil {
		return op.tolerate(err)
	}
	from, err := op.track(source, target.Kind == Dir)
	if err != nil {
		return err
	}
	to, err := op.track(target, source.Kind == Dir)
	if err != nil {
		return err
	}
	if from.preempted != nil { // another tree can still write the file through its descriptor
		if err := op.storeContent(source, false); err != nil {
			return err
		}
	}
	isExchange := op.write.Op == container.Exchange
	var leftBehind Version
	if isExchange {
		leftBehind = target.Version
	}
	if isExchange && to.preempted != nil || !isExchange && !op.write.Exclusive {
		if err := op.storeContent(target, !isExchange); err != nil {
			return err
		}
	}
	sourceBefore, targetBefore := *from, *to
	op.expect(from, op.write, source.Version, leftBehind)
	op.expect(to, op.write, target.Version, from.expected[0])
	op.inherit(to, &sourceBefore, source.Version)
	if isExchange {
		op.inherit(from, &targetBefore, target.Version)
	}
	return nil
}

// inherit gives c the state of source, whose file moved is about to be renamed to c's path.
func (op *operation) inherit(c, source *trackedChange, moved Version) {
	c.renameFrom, c.review.hasOtherName = source.Path, true
	c.preempted = cmp.Or(source.preempted, c.preempted)
	if source.isUserContent || source.Old.Kind != Absent && !source.Regenerable {
		c.isUserContent, c.Regenerable = true, false
		if moved.Kind == File && !c.IsInGitDir() {
			c.MovedIDs = slices.Concat(c.MovedIDs, source.MovedIDs, []FileID{moved.ID})
			if source.Old.Kind == File { // moved may be an edited copy of it
				c.MovedIDs = append(c.MovedIDs, source.Old.ID)
			}
			slices.SortFunc(c.MovedIDs, func(a, b FileID) int { return slices.Compare(a[:], b[:]) })
			c.MovedIDs = slices.Compact(c.MovedIDs)
		}
		// Otherwise the diff would show only a deletion, and an apply would make only that.
		if c.Ignored && !source.Ignored && !c.IsInGitDir() && !op.w.Guard.Hides(op.w.pathOf(c.Path), false) {
			c.Ignored = false
		}
	}
	op.shareActivity(c, source)
	if c.activity != nil && op.write.Thread != nil { // a snapshot must wait for the rename, also if source is trusted
		c.activity.addThread(op.write.Thread)
	}
}
