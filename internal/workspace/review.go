package workspace

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/printable"
)

// reviewDelay is how long a command's change to a file that the host runs stays
// unreviewed. Some clients reload their settings as soon as those change.
const reviewDelay = 50 * time.Millisecond

// reviewState is the progress of a change to a file that the host runs.
type reviewState struct {
	isRequired    bool
	hasWaited     bool // one round of reviews has skipped it
	isDone        bool
	hasOtherName  bool // it came from another name, by which it may still be open
	isQuarantined bool // it failed its review, and was rolled back
}

// scheduleReview requires t.mu.
func (t *tracker) scheduleReview() {
	if !t.isReviewDue {
		t.isReviewDue = true
		time.AfterFunc(reviewDelay, t.w.reviewRunningTrees)
	}
}

// NeedsCollection reports whether a running tree has done something that the user must be told of promptly:
// it has written a file that the host runs, or has had a write denied.
func (w *Workspace) NeedsCollection(tree uint64) bool {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	set := w.tracker.sets[tree]
	return set != nil && (set.needsReview || set.denial != nil)
}

// reviewRunningTrees reviews the host-run files of trees that have not been collected yet.
func (w *Workspace) reviewRunningTrees() {
	w.reviewing.Lock()
	defer w.reviewing.Unlock()
	t := w.tracker
	t.mu.Lock()
	t.isReviewDue = false
	due := map[*changeSet][]*trackedChange{}
	for _, set := range t.sets {
		if !set.needsReview || t.isClosed {
			continue
		}
		for _, c := range slices.Clone(set.changes) {
			if c.review.isRequired && !c.isFinished {
				t.finishForReview(c)
			}
			if c.isFinished && !c.review.isDone {
				due[set] = append(due[set], c)
			}
		}
	}
	t.mu.Unlock()
	for set, changes := range due {
		set.notes = append(set.notes, w.review(changes)...)
	}
}

// finishForReview finishes a change, unless it is so new that its write may not have happened yet.
func (t *tracker) finishForReview(c *trackedChange) {
	if !c.review.hasWaited {
		c.review.hasWaited = true
		t.scheduleReview()
		return
	}
	if c.isContinuation && c.activity != nil && t.isUnchanged(c) {
		t.scheduleReview()
		return
	}
	t.finish(c, true, nil)
	if next := t.continueChange(c, c.set); next != nil {
		next.review.hasWaited = true
	}
	c.setActivity(nil)
}

func (t *tracker) isUnchanged(c *trackedChange) bool {
	file := t.w.stat(c.Path)
	defer file.close()
	return file.ID == c.Old.ID && file.changeTime == c.Old.changeTime
}

// review rolls back the changes that may not stay, and returns a note for each failure. It requires w.reviewing.
func (w *Workspace) review(changes []*trackedChange) (notes []string) {
	for _, c := range changes {
		if c.review.isDone || !c.review.isRequired && !c.linksGitDir() || c.isNoOp() && !c.review.hasOtherName {
			continue
		}
		c.review.isDone = true
		c.review.isQuarantined = c.linksGitDir() || !w.passesReview(c.Change)
		// A copy is out of reach of the descriptors and other names that the file came with.
		retained := c.New
		if c.review.isQuarantined {
			retained = c.Old
		} else if !c.review.hasOtherName || retained.Kind != File || c.IsInGitDir() {
			continue
		}
		if err := w.replaceReviewed(c.Path, retained); err != nil {
			notes = append(notes, fmt.Sprintf("tell the user to check %s, which the host runs: it could not be restored (%v)", printable.Line(string(c.Path)), err))
		}
	}
	return notes
}

// linksGitDir is true for a link that would put a submodule's or a worktree's hooks where nothing guards them.
func (c *trackedChange) linksGitDir() bool {
	if c.New.Kind != Link || !c.IsInGitDir() {
		return false
	}
	inner := strings.TrimPrefix(string(c.Path), string(c.Path.gitDir())) + "/"
	return strings.HasPrefix(inner, "/modules/") || strings.HasPrefix(inner, "/worktrees/")
}

func (w *Workspace) passesReview(change Change) bool {
	path := w.pathOf(change.Path)
	before, _ := w.store.Read(change.Old) // then nothing is known of it
	if !change.New.hasContent() {
		if before != nil {
			w.Guard.Knew(path, before)
		}
		return change.New.Kind == Absent || change.New.Kind == Dir
	}
	after, err := w.store.Read(change.New)
	return err == nil && w.Guard.Review(path, before, after)
}

// replaceReviewed puts a new inode at name. What the tree has written there
// since is dropped with the old one, as it builds on content that was not allowed.
func (w *Workspace) replaceReviewed(name Name, replacement Version) (err error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	t := w.tracker
	t.mu.Lock()
	if c := t.changes[name]; c != nil {
		t.remove(c)
		c.New, c.review.isDone = c.Old, true
		c.setActivity(nil)
	}
	t.mu.Unlock()
	if !w.store.has(replacement) {
		replacement = Version{}
	}
	replacement.ID, replacement.Links = FileID{}, 0
	tx := w.newTransaction([]Change{{Path: name, Old: w.describe(name), New: replacement}})
	tx.isUnconditional = true
	tx.run()
	return tx.steps[0].failure
}

// RestoreQuarantined makes changes that were quarantined, after a person has approved them.
func (w *Workspace) RestoreQuarantined(changes []Change) (Report, error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	changes = slices.Clone(changes)
	for index := range changes {
		change := &changes[index]
		current := w.describe(change.Path, change.Old)
		if !current.Same(change.Old) {
			return Report{}, fmt.Errorf("%s has changed since, so nothing was put back", printable.Line(string(change.Path)))
		}
		change.Old, change.New.ID, change.New.Links, change.OtherWriter = current, FileID{}, 0, ""
	}
	return w.newTransaction(changes).commitAtomically(ByApproval)
}
