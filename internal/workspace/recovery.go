package workspace

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

// intentPath names the patch that a transaction is making, so that one interrupted by a kill can be rolled back.
func (w *Workspace) intentPath() string {
	if w.staged {
		return filepath.Join(w.store.dir, "staging.json")
	}
	return filepath.Join(w.store.dir, "applying.json")
}

func (w *Workspace) writeIntent(changes []Change) error {
	data, err := json.Marshal(Patch{Version: patchVersion, Changes: changes})
	if err != nil {
		return err
	}
	return w.store.contents.RetryWithReserve(func() error {
		if err := w.store.contents.CreateDir(); err != nil {
			return err
		}
		return hostfile.WriteUnsynced(w.intentPath(), data)
	})
}

// RollBackInterrupted rolls back a transaction that a killed process left incomplete, and reports whether there was one.
func (w *Workspace) RollBackInterrupted() (found bool, err error) {
	data, err := os.ReadFile(w.intentPath())
	if errors.Is(err, fs.ErrNotExist) || w.readOnly {
		return false, nil
	} else if err != nil {
		return false, err
	}
	patch, err := decodePatch(data)
	if errors.Is(err, errNewerFormat) {
		return true, err // that release can still roll it back
	} else if err == nil {
		w.editing.Lock()
		defer w.editing.Unlock()
		w.store.contents.FinishInterrupted()
		err = errors.Join(w.removeTemporaries(patch.Changes, time.Now()), w.rollBack(patch.Changes))
	}
	return true, errors.Join(err, os.Remove(w.intentPath()))
}

func listAncestors(changes []Change) []Name {
	dirs := map[Name]bool{}
	for _, change := range changes {
		for dir := change.Path.parent(); !dirs[dir]; dir = dir.parent() {
			dirs[dir] = true
		}
	}
	return slices.Sorted(maps.Keys(dirs))
}

// removeTemporaries deletes the files that a process, killed at that time, had staged for changes.
func (w *Workspace) removeTemporaries(changes []Change, killed time.Time) (err error) {
	for _, dir := range listAncestors(changes) {
		err = errors.Join(err, w.withAccess(func() error { return w.raw.RemoveTemporaries(w.pathOf(dir), killed) }, dir))
	}
	return err
}

// rollBack reverses those of changes that have been made, wholly or as far as vacating the path. It requires w.editing.
func (w *Workspace) rollBack(changes []Change) (err error) {
	tx := w.newTransaction(nil)
	tx.overridesModes, tx.allowsUnstored = true, true
	originalIDs := map[FileID]bool{}
	for _, change := range changes {
		originalIDs[change.Old.ID] = true
		current := w.describe(change.Path, change.Old, change.New)
		isMade := current.Same(change.New) || current.Kind == Absent || current.Kind == Dir && change.New.Kind == Dir && change.Old.Kind != Dir
		if isMade && !(Change{Old: change.Old, New: current}).isNoOp() {
			change.Old, change.New = current, change.Old
			tx.addStep(change)
		}
	}
	for _, dir := range listAncestors(changes) {
		entries, _ := w.listDir(dir) // it may not exist now
		for _, entry := range entries {
			if name := dir.join(entry.Name); name.isMovedFile() && originalIDs[w.describe(name).ID] {
				tx.addStep(Change{Path: name, Old: w.describe(name), Ignored: true})
			}
		}
	}
	tx.sortSteps()
	tx.pairMoves()
	for _, s := range tx.steps {
		if s.Path.isMovedFile() && s.destination == nil {
			s.failure = ErrConflict
		}
		s.source, s.destination = nil, nil
	}
	tx.resolveHierarchy(hierarchyOptions{})
	tx.run()
	if failed := tx.findFailure(); failed != nil {
		return failed.describeFailure()
	}
	return nil
}

// interruptedWork is what the pending log of a killed process lists.
type interruptedWork struct {
	patches  []history.Patch // saved, but perhaps not in the history
	finished []Change
	started  map[Name]Change
	killed   time.Time // at the latest
}

// Resume calls record with what a killed server changed in a live workspace but did not add
// to the history, and starts writing ahead of changes. Call it before anything runs.
func (w *Workspace) Resume(record func(patches []history.Patch, found Report) error) error {
	log := w.store.pending
	log.mu.Lock()
	isRecovered := log.isRecovered
	log.mu.Unlock()
	if !isRecovered && HasPending(w.store.sessionDir) {
		if err := w.recoverInterrupted(record); err != nil {
			return err
		}
	}
	log.mu.Lock()
	log.isRecovered = true
	log.truncateIfComplete()
	log.mu.Unlock()
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	w.tracker.log = log
	return nil
}

func (w *Workspace) recoverInterrupted(record func([]history.Patch, Report) error) error {
	log := w.store.pending
	recorded, err := w.store.listPatches()
	if err != nil {
		return err
	}
	work, err := w.store.readPendingLog(recorded)
	if err != nil {
		return err
	}
	w.store.contents.FinishInterrupted()
	report := w.collectInterrupted(work)
	if err := w.saveReport(ByCommand, &report, Patch{}); err != nil {
		return err
	}
	// After another kill, this entry keeps the same changes from being collected again.
	log.mu.Lock()
	log.isTorn = true
	err = log.append(pendingEntry{Ended: true, Patch: report.Patch})
	log.mu.Unlock()
	if err != nil {
		return err
	}
	if report.Patch != nil {
		work.patches = append(work.patches, *report.Patch)
	}
	return record(work.patches, report)
}

// readPendingLog returns the work in the log that is not among the recorded patches.
func (s *Store) readPendingLog(recorded []history.Patch) (work interruptedWork, err error) {
	file, err := xdg.Open(s.pending.path, os.O_RDONLY)
	if err != nil {
		return work, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return work, err
	}
	isRecorded := map[string]bool{}
	for _, patch := range recorded {
		isRecorded[patch.Hash] = true
	}
	steps := map[int][]pendingEntry{}
	for lines := bufio.NewReader(file); err == nil; {
		var line []byte
		var entry pendingEntry
		line, err = lines.ReadBytes('\n')
		switch {
		case json.Unmarshal(line, &entry) != nil: // incomplete, so its change never began
		case entry.Version > pendingVersion:
			return work, fmt.Errorf("%s has format %d; %w", file.Name(), entry.Version, errNewerFormat)
		case !entry.Ended:
			if entry.Change == nil || entry.Change.normalizePath() == nil {
				steps[entry.Step] = append(steps[entry.Step], entry)
			}
		case entry.Patch != nil && !isRecorded[entry.Patch.Hash] && !s.hasPatch(entry.Patch.Hash): // lost in a power cut
		default:
			maps.DeleteFunc(steps, func(step int, _ []pendingEntry) bool { return step == entry.Step || entry.Step == 0 })
			if entry.Patch != nil && !isRecorded[entry.Patch.Hash] {
				work.patches = append(work.patches, *entry.Patch)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return work, err
	}
	work.started, work.killed = map[Name]Change{}, info.ModTime().Add(heartbeatInterval*3/2)
	for _, step := range slices.Backward(slices.Sorted(maps.Keys(steps))) { // so that the oldest content of a path counts
		work.addStep(steps[step])
	}
	return work, nil
}

func (s *Store) hasPatch(hash string) bool {
	_, err := s.loadPatch(hash)
	return err == nil
}

func (work *interruptedWork) addStep(entries []pendingEntry) {
	started := map[Name]Change{}
	for _, entry := range entries {
		switch change := entry.Change; {
		case change == nil:
			if shared, exists := started[entry.External]; exists {
				shared.OtherWriter = ExternalWriter
				started[entry.External] = shared
			}
		case change.At == 0:
			started[change.Path] = *change
		default:
			delete(started, change.Path)
			// A later entry of a finished change adds the content that was stored since.
			work.finished = slices.DeleteFunc(work.finished, func(c Change) bool { return c.Path == change.Path && c.At == change.At })
			work.finished = append(work.finished, *change)
		}
	}
	maps.Copy(work.started, started)
}

// collectInterrupted treats the work as one command's. What has been written since the kill is another program's.
func (w *Workspace) collectInterrupted(work interruptedWork) Report {
	set := &changeSet{}
	set.diffQuota.limit = w.getBudget()
	if err := w.removeTemporaries(slices.Collect(maps.Values(work.started)), work.killed); err != nil {
		set.notes = append(set.notes, err.Error())
	}
	for _, change := range work.finished {
		set.changes = append(set.changes, &trackedChange{Change: change, set: set})
	}
	// The log omits what was created under a new directory.
	for queue := slices.Sorted(maps.Keys(work.started)); len(queue) > 0; queue = queue[1:] {
		c := &trackedChange{Change: work.started[queue[0]], set: set}
		if !w.readInterruptedResult(c, work.killed) {
			continue
		}
		set.changes = append(set.changes, c)
		if c.New.Kind != Dir || c.Old.Kind == Dir {
			continue
		}
		entries, _ := w.listDir(c.Path) // undo reports a directory that it cannot empty
		for _, entry := range entries {
			name := c.Path.join(entry.Name)
			if _, isListed := work.started[name]; !isListed {
				work.started[name], queue = Change{Path: name, Ignored: w.isIgnored(name, entry.Type.IsDir())}, append(queue, name)
			}
		}
	}
	w.reviewing.Lock()
	set.notes = append(set.notes, w.review(set.changes)...)
	w.reviewing.Unlock()
	return w.buildReport(set)
}

// readInterruptedResult sets c.New, and returns false if the killed command did not change the path.
func (w *Workspace) readInterruptedResult(c *trackedChange, killed time.Time) bool {
	file := w.inspect(c.Path)
	defer file.close()
	c.At = time.Now().UnixNano()
	if file.Kind != Dir && time.Unix(0, file.changeTime).After(killed) {
		c.New, c.isOverwritten, c.Regenerable = Version{Kind: Unknown}, true, false
		return c.Old.Kind != Absent && !w.isAt(c.Path, c.Old)
	}
	c.review.isRequired = w.Guard.NeedsReview(w.pathOf(c.Path))
	if c.OtherWriter == "" && file.Kind == File && !c.Regenerable && file.node.CheckWriters() == beneath.InUse {
		c.OtherWriter = ExternalWriter
	}
	c.captureResult(file, &c.set.diffQuota)
	c.New = file.Version
	return true
}
