package workspace

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace/content"
)

// A Report is what one step changed.
type Report struct {
	Patch   *history.Patch // nil if nothing changed
	Changes []Change
	Notes   []string

	// Quarantined are changes to files that the host runs, which were rolled back. [Workspace.RestoreQuarantined] makes them again.
	Quarantined []Change
	// Denial is set if writes failed because what they would destroy could not be stored.
	Denial *StoreError
}

// CollectChanges turns what a process tree has changed since it was last collected
// into a patch. stillRunning says that some of its processes may still write.
func (w *Workspace) CollectChanges(source string, tree uint64, stillRunning bool) (report Report) {
	w.store.contents.YieldIfDiskLow()
	w.reviewing.Lock()
	set := w.tracker.detachSet(tree, stillRunning)
	if set != nil {
		set.notes = append(set.notes, w.review(set.changes)...)
	}
	w.reviewing.Unlock()
	if set != nil {
		report = w.buildReport(set)
		if err := w.saveReport(source, &report, Patch{}); err != nil {
			report.Notes = append(report.Notes, "the record of these changes could not be written, so diff and undo lack them until it can be: "+err.Error())
			w.store.addToBacklog(backlogEntry{step: set.step, changes: report.Changes})
		} else {
			w.tracker.log.end(set.step, report.Patch)
		}
	}
	report.Notes = append(w.Guard.TakeNotes(tree), report.Notes...)
	return report
}

// detachSet finishes every change of a tree, and returns its set, or nil if it has none.
// If the tree is still running, the paths that it may yet write without a system call stay tracked.
func (t *tracker) detachSet(tree uint64, stillRunning bool) *changeSet {
	t.observing.Lock()
	defer t.observing.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	set := t.sets[tree]
	if set == nil {
		return nil
	}
	open := slices.DeleteFunc(slices.Clone(set.changes), func(c *trackedChange) bool { return c.isFinished })
	forEachConcurrently(open, func(c *trackedChange) { t.readResult(c, stillRunning, &set.diffQuota) })

	delete(t.sets, tree)
	for _, c := range set.changes {
		t.remove(c)
		t.unstored[c.Old.ID] = slices.DeleteFunc(t.unstored[c.Old.ID], func(other *trackedChange) bool { return other == c })
		if len(t.unstored[c.Old.ID]) == 0 {
			delete(t.unstored, c.Old.ID)
		}
	}
	if stillRunning {
		t.openSet(tree).allowsUnstored = set.allowsUnstored
	}
	for _, c := range open {
		if stillRunning {
			t.continueChange(c, t.sets[tree])
		}
		t.resume(c.preempted, c.Path, c.New)
	}
	for _, c := range set.changes {
		c.setActivity(nil)
	}
	t.releaseUnusedContent(set)
	return set
}

func forEachConcurrently[T any](items []T, visit func(T)) {
	const minChunkLength = 128
	if len(items) <= minChunkLength {
		for _, item := range items {
			visit(item)
		}
		return
	}
	var workers sync.WaitGroup
	for chunk := range slices.Chunk(items, max(minChunkLength, len(items)/runtime.GOMAXPROCS(0)+1)) {
		workers.Go(func() {
			for _, item := range chunk {
				visit(item)
			}
		})
	}
	workers.Wait()
}

// continueChange tracks the path of the finished c in set if its file is open, or its latest write may be incomplete.
func (t *tracker) continueChange(c *trackedChange, set *changeSet) *trackedChange {
	isIncomplete := time.Since(c.lastWrite) < maxWriteDelay && (c.lastThread == nil || !c.lastThread.Completed())
	if c.activity == nil && !isIncomplete {
		return nil
	}
	file := t.w.stat(c.Path)
	defer file.close()
	// The result was read before this check, so a file that has been closed since may have changed too.
	isOpen := c.activity != nil && file.Kind == File && (file.node.CheckWriters() != beneath.Unused || !file.hasSameContent(c.New))
	if c.isOverwritten || !isOpen && !isIncomplete && file.Kind == c.New.Kind {
		return nil
	}
	old := c.New
	if old.needsContent() && c.Old.revision() == old.revision() {
		old.copyContentFrom(c.Old)
	}
	next := c.newContinuation(set, old)
	t.add(next)
	t.shareActivity(next, c)
	if next.activity != nil {
		next.activity.resetMonitor(file)
	}
	_ = t.log.logChanges(set.step, &next.Change) // the write has been allowed already
	return next
}

// releaseUnusedContent deletes the objects that were stored for writes that then changed nothing.
func (t *tracker) releaseUnusedContent(set *changeSet) {
	unused := map[content.Ref]bool{}
	for _, c := range set.changes {
		delete(t.linked, c.Old.ID)
		if c.Old.IsObject() && c.ownsOldContent && !c.review.isRequired && c.isNoOp() {
			unused[c.Old.Ref] = true
		}
	}
	for _, c := range set.changes {
		if len(unused) == 0 {
			return
		}
		if next := t.changes[c.Path]; !c.isNoOp() || next != nil && next.Old.Ref == c.Old.Ref {
			delete(unused, c.Old.Ref)
		}
	}
	for ref := range unused {
		t.w.store.contents.Delete(ref)
	}
}

// buildReport lists the changes of a set that has been reviewed.
func (w *Workspace) buildReport(set *changeSet) Report {
	report := Report{Notes: set.notes, Denial: set.denial, Changes: make([]Change, 0, len(set.changes))}
	w.reclassify(set.changes)
	var conflicts, lost []Name
	for _, c := range set.changes {
		if c.isOldLost && !c.isNoOp() {
			lost = append(lost, c.Path)
		}
		c.MovedIDs = slices.DeleteFunc(c.MovedIDs, func(id FileID) bool { return id == c.New.ID })
		switch {
		case c.isNoOp():
		case c.review.isQuarantined:
			report.Quarantined = append(report.Quarantined, c.Change)
		default:
			report.Changes = append(report.Changes, c.Change)
			if (c.OtherWriter != "" || c.isOverwritten) && !c.IsInGitDir() {
				conflicts = append(conflicts, c.Path)
			}
		}
	}
	w.store.completeOldVersions(report.Changes)
	report.Changes = slices.DeleteFunc(report.Changes, Change.isNoOp)
	if len(report.Quarantined) > 0 {
		report.Quarantined = Net(report.Quarantined)
		report.Notes = append(report.Notes, "the host later runs these outside the sandbox, and no earlier commit has this content, so it was set aside and they are as they were: "+listNames(namesOf(report.Quarantined)))
	}
	if len(conflicts) > 0 {
		slices.Sort(conflicts)
		report.Notes = append(report.Notes, "another program may also have written these while the command ran, so undo may report them as conflicts: "+listNames(slices.Compact(conflicts)))
	}
	if len(lost) > 0 {
		report.Notes = append(report.Notes, "cannot be undone, since the old content was not stored: "+listNames(lost))
	}
	if set.overflow && set.denial == nil {
		report.Notes = append(report.Notes, fmt.Sprintf("only the first %d changed paths were recorded and can be undone", maxChanges))
	}
	return report
}

// reclassify is for a command that changes what is ignored, as one that starts a project does.
func (w *Workspace) reclassify(changes []*trackedChange) {
	if !slices.ContainsFunc(changes, func(c *trackedChange) bool { return !c.Ignored && strings.HasSuffix(string(c.Path), ".gitignore") }) {
		return
	}
	w.ignorer.Forget()
	for _, c := range changes {
		if c.Old.Kind == Absent && !c.Ignored && !c.isUserContent {
			class := w.classify(c.Path, c.New.Kind == Dir)
			c.Ignored = class.isIgnored
			c.Regenerable = !c.isOverwritten && c.OtherWriter == "" && w.isRegenerable(c.Path, class, Version{})
		}
	}
}

// saveReport stores the changes of report, with the other fields of patch, and sets report.Patch.
func (w *Workspace) saveReport(source string, report *Report, patch Patch) error {
	if len(report.Changes) == 0 && source != ByUndo {
		return nil
	}
	patch.Changes = report.Changes
	saved, err := w.store.savePatch(source, patch)
	if err != nil {
		return err
	}
	report.Patch = &saved
	w.store.seen.followOwnChanges(source, report.Changes)
	w.store.origins.add(report.Changes)
	for _, ref := range w.store.origins.supersede(report.Changes, saved.Incidental) {
		w.store.contents.Delete(ref)
	}
	w.store.contents.CreateReserve()
	return nil
}

// ObserveEdit is for a change that a program outside the sandbox makes on the session's behalf.
// Call it before that, and finish afterwards. It fails with a [StoreError] unless the file is stored or allowUnstored is set.
func (w *Workspace) ObserveEdit(path string, allowUnstored bool) (finish func() Report, err error) {
	name := w.NameOf(path)
	change := Change{Path: name, Ignored: w.isIgnored(name, false)}
	w.tracker.mu.Lock()
	preempted := w.tracker.preemptForRuntime(name)
	w.tracker.mu.Unlock()
	if change.Old, err = w.capture(name, &quota{limit: w.getBudget()}); err != nil && !allowUnstored {
		return nil, &StoreError{Paths: []Name{name}, Cause: err}
	}
	return func() (report Report) {
		change.New, _ = w.capture(name, &quota{limit: MaxDiffedBytes}) // a diff names it if it is not stored
		change.At = time.Now().UnixNano()
		w.tracker.mu.Lock()
		w.tracker.resume(preempted, name, change.New)
		w.tracker.mu.Unlock()
		if !change.isNoOp() {
			report.Changes = []Change{change}
		}
		if err := w.saveReport(ByEdit, &report, Patch{}); err != nil {
			report.Notes = append(report.Notes, "the record of this edit could not be written, so diff and undo lack it until it can be: "+err.Error())
			w.store.addToBacklog(backlogEntry{changes: report.Changes})
		}
		return report
	}, nil
}
