package workspace

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace/content"
)

// ErrConflict means that another program, or a later call, has changed a path.
var ErrConflict = errors.New("it has changed since")

var (
	errOpenForWriting = conflictError("a program has it open for writing")
	errOtherWriter    = conflictError("another program may have written it while the command ran")
	errParentNotDir   = conflictError("its parent is no longer a directory")
	errDirNotEmpty    = conflictError("it is a directory that contains other files")
)

// A conflictError is a more specific [ErrConflict].
type conflictError string

func (e conflictError) Error() string        { return string(e) }
func (e conflictError) Is(target error) bool { return target == ErrConflict }

// A dependencyError is the failure of a step that can be made only together with another, which has failed.
type dependencyError struct{ cause *step }

func (e dependencyError) Error() string {
	return "it goes together with " + printable.Line(string(e.cause.Path))
}
func (e dependencyError) Unwrap() error { return e.cause.failure }

// A transaction is the only way in which the runtime itself changes a workspace. It requires w.editing.
//
// It stores what it will replace, writes every new file under a temporary name, and only then
// swaps directory entries. Whatever it displaces is compared with what it expected, and is put back if it differs.
type transaction struct {
	w     *Workspace
	steps []*step // sorted by path
	names map[Name]*step

	isAtomic        bool // the first failure ends it
	overridesModes  bool // read-only directories and files do not stop it
	separatesLinks  bool // a file's other hard links do not change with it
	ignoresWriters  bool // it removes a file that a program has open for writing
	allowsUnstored  bool // it proceeds if what it replaces cannot be stored
	isUnconditional bool // it neither stores nor verifies what it replaces, and never writes in place

	placed    map[FileID]Name    // where each inode with several names has been put, by the ID in New
	rewritten map[FileID]Version // the inodes that have been modified in place
	notes     []string
}

// A step is one path's part of a transaction. Old is what is on the disk, and New what is required.
// If New has the ID of some step's Old, that inode is reused: it is renamed, or modified in place.
type step struct {
	Change
	failure          error
	partners         []*step // fail together with this one
	group            Name    // steps with the same group fail together
	linkTo           Name    // an existing name of the file that New is to be a hard link to
	hadLinks         bool    // the restored version had several names
	hasIgnoredLink   bool    // git ignores one of those names
	hasUnplannedLink bool    // Old has a name that is in no step, and whose content must not change
	needsOwnInode    bool    // another step restores a different version of New's inode
	isInRepository   bool    // in a .git directory or a bare repository, which is its group
	isParent         bool    // a directory that is created only for the steps under it
	isKept           bool    // a directory that stays, because it contains other files

	source      *step // whose inode is moved here
	destination *step // where this step's inode is moved
	method      updateMethod
	temporary   Name        // has the inode that is to be put at Path
	ownedObject content.Ref // stored for this step, and unused if it fails
	movedObject content.Ref // linked into the workspace for lack of space
	preempted   *trackedChange

	isVacated bool
	isDone    bool
}

// An updateMethod is how an inode that stays in the workspace gets its new state.
type updateMethod int

const (
	replaceInode updateMethod = iota // it does not stay
	updateMetadata
	rewriteInPlace
)

func (w *Workspace) newTransaction(changes []Change) *transaction {
	tx := &transaction{w: w, names: make(map[Name]*step, len(changes)), placed: map[FileID]Name{}, rewritten: map[FileID]Version{}}
	for _, change := range changes {
		tx.addStep(change)
	}
	tx.sortSteps()
	return tx
}

func (tx *transaction) addStep(change Change) *step {
	s := &step{Change: change, hadLinks: change.New.Links > 0}
	tx.steps, tx.names[change.Path] = append(tx.steps, s), s
	return s
}

func (tx *transaction) sortSteps() {
	slices.SortFunc(tx.steps, func(a, b *step) int { return compareNames(a.Path, b.Path) })
}

// isActive reports whether the step is still to be carried out.
func (s *step) isActive() bool { return s.failure == nil && !s.isKept }

// addPartner makes s and other fail together.
func (s *step) addPartner(other *step) {
	if other != s && !slices.Contains(s.partners, other) {
		s.partners, other.partners = append(s.partners, other), append(other.partners, s)
	}
}

// propagateFailures fails every step that depends on a failed one.
func (tx *transaction) propagateFailures() {
	var queue []*step
	groups := map[Name][]*step{}
	for _, s := range tx.steps {
		if s.failure != nil {
			queue = append(queue, s)
		}
		if s.group != "" {
			groups[s.group] = append(groups[s.group], s)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		failed, dependents := queue[0], queue[0].partners
		// Without a digest, an index whose cached file times were refreshed would block its repository.
		if !failed.Path.isGitIndex() || failed.Old.IndexDigest != "" {
			dependents = slices.Concat(dependents, groups[failed.group])
			delete(groups, failed.group)
		}
		cause, isDependent := errors.AsType[dependencyError](failed.failure)
		if !isDependent {
			cause = dependencyError{failed}
		}
		for _, s := range dependents {
			if s.failure == nil {
				s.failure, queue = cause, append(queue, s)
			}
		}
	}
}

func (tx *transaction) findFailure() *step {
	if index := slices.IndexFunc(tx.steps, func(s *step) bool { return s.failure != nil }); index >= 0 {
		return tx.steps[index]
	}
	return nil
}

// forEachActive calls action for each active step in order, or in reverse order, and records its failure.
// It returns false if the transaction cannot go on.
func (tx *transaction) forEachActive(isReverse bool, action func(*step) error) bool {
	steps := slices.All(tx.steps)
	if isReverse {
		steps = slices.Backward(tx.steps)
	}
	for _, s := range steps {
		if s.isActive() {
			s.failure = action(s)
		}
		if s.failure != nil && tx.isAtomic {
			return false
		}
	}
	return true
}

// run carries out the transaction without recording it.
func (tx *transaction) run() {
	defer tx.releaseMovedObjects()
	defer tx.cleanUp()
	if tx.prepare() {
		tx.execute()
	}
}

// prepare decides how each step is made, and stores what it replaces. It does not change the workspace.
func (tx *transaction) prepare() bool {
	tx.pairMoves()
	t := tx.w.tracker
	t.mu.Lock()
	for _, s := range tx.steps {
		if s.isActive() {
			s.preempted = t.preemptForRuntime(s.Path)
		}
	}
	t.mu.Unlock()
	return tx.forEachActive(false, tx.preserve)
}

func (tx *transaction) execute() {
	if !tx.forEachActive(false, tx.stageEarly) {
		return
	}
	tx.failOccupiedDirectories()
	tx.skipUnusedParents()
	// Removals come first, since they may free the space that the rest needs.
	_ = tx.forEachActive(true, tx.vacate) &&
		tx.forEachActive(false, tx.updateInode) &&
		tx.forEachActive(false, tx.install) &&
		tx.forEachActive(true, tx.finishDirectory)
}

// cleanUp disposes of temporary files and unused objects, and resumes the tracking of files that jobs have open.
func (tx *transaction) cleanUp() {
	for _, s := range tx.steps {
		tx.discardTemporary(s)
		if !s.isDone && !s.isVacated {
			tx.w.store.contents.Delete(s.ownedObject)
		}
	}
	t := tx.w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range tx.steps {
		if s.preempted == nil {
			continue
		}
		name := s.Path
		if s.destination != nil && s.destination.isDone {
			name = s.destination.Path
		}
		if current := tx.names[name]; current.isDone {
			t.resume(s.preempted, name, current.New)
		} else {
			t.resume(s.preempted, name, s.preempted.New)
		}
	}
}

// releaseMovedObjects deletes the store's names of the objects that are now workspace files.
// It must wait until no rollback can follow, since that would remove the other name too.
func (tx *transaction) releaseMovedObjects() {
	for _, s := range tx.steps {
		if s.isDone {
			tx.w.store.contents.Delete(s.movedObject)
		}
	}
}

// listChanges returns the changes that were made, as they turned out.
func (tx *transaction) listChanges() (changes []Change) {
	now := time.Now().UnixNano()
	for _, s := range tx.steps {
		change := s.Change
		if !s.isDone {
			change.New = Version{}
		}
		if change.At = now; s.isDone || s.isVacated {
			changes = append(changes, change)
		}
	}
	return changes
}

// commitAtomically makes all of the changes or none, and saves them as a patch.
func (tx *transaction) commitAtomically(source string) (Report, error) {
	tx.isAtomic = true
	return tx.commit(source, func() Patch { return Patch{} })
}

// commit runs the transaction, and saves what it changed with the other fields that describePatch returns.
func (tx *transaction) commit(source string, describePatch func() Patch) (report Report, err error) {
	w := tx.w
	if w.readOnly {
		return report, errors.New("the workspace is read-only in this session")
	}
	if w.closed { // a staged workspace's layer may have been sealed
		return report, errors.New("the sandbox has just ended, and nothing was changed; repeat the call")
	}
	if slices.ContainsFunc(tx.steps, func(s *step) bool { return strings.HasSuffix(string(s.Path), ".gitignore") }) {
		defer w.ignorer.Forget()
	}
	defer w.store.contents.PauseEviction()()
	// The step ends after the intent is removed. Otherwise a kill between the two would roll back a patch that is then recorded.
	log := w.tracker.log
	logStep, isRecorded := log.beginStep(), true
	defer func() {
		if isRecorded {
			log.end(logStep, report.Patch)
		}
	}()
	defer os.Remove(w.intentPath())

	if tx.prepare() {
		if err = tx.writeAhead(source, logStep); err == nil {
			tx.execute()
		}
	}
	tx.cleanUp()
	report.Changes, report.Notes = tx.listChanges(), tx.notes
	if failed := tx.findFailure(); err == nil && failed != nil && tx.isAtomic {
		err = failed.describeFailure()
	}
	if err == nil {
		if err = w.saveReport(source, &report, describePatch()); err == nil {
			tx.releaseMovedObjects()
			return report, nil
		}
		err = fmt.Errorf("the change could not be recorded: %w", err)
	}
	if rollbackErr := w.rollBack(report.Changes); rollbackErr != nil {
		isRecorded = false
		w.store.addToBacklog(backlogEntry{step: logStep, changes: report.Changes})
		return Report{}, fmt.Errorf("%w; rolling back the rest failed too: %w", err, rollbackErr)
	}
	return Report{}, fmt.Errorf("%w; nothing was changed", err)
}

func (s *step) describeFailure() error {
	if _, isStoreError := errors.AsType[*StoreError](s.failure); isStoreError {
		return s.failure
	}
	return fmt.Errorf("%s: %w", printable.Line(string(s.Path)), stripPath(s.failure))
}

// stripPath removes the path from a system call's error, since that may be a temporary file's.
func stripPath(err error) error {
	if pathErr, isPathError := err.(*os.PathError); isPathError { //nolint:errorlint // a wrapped one has context that is needed
		return pathErr.Err
	}
	return err
}

// writeAhead records what the transaction is about to do, so that a kill leaves nothing half done and nothing unrecorded.
func (tx *transaction) writeAhead(source string, logStep int) error {
	var intent []Change
	var entries []*Change
	for _, s := range tx.steps {
		if s.isActive() {
			intent = append(intent, s.Change)
			entries = append(entries, &Change{Path: s.Path, Old: s.Old, Ignored: s.Ignored, Regenerable: s.Regenerable})
		}
	}
	err := tx.w.tracker.log.logChanges(logStep, entries...)
	// The pending log does not cover a staged session's apply.
	if err == nil && (len(intent) > 1 || source == ByApproval) {
		err = tx.w.writeIntent(intent)
	}
	if err != nil {
		return fmt.Errorf("the change could not be recorded: %w", err)
	}
	return nil
}

// pairMoves finds the steps whose New is the inode that another step removes or replaces.
func (tx *transaction) pairMoves() {
	departing := map[FileID][]*step{}
	for _, s := range tx.steps {
		if s.isActive() && !s.Old.ID.IsZero() && s.Old.ID != s.New.ID && s.Path != rootName {
			departing[s.Old.ID] = append(departing[s.Old.ID], s)
		}
	}
	for _, s := range tx.steps {
		sources := departing[s.New.ID]
		if !s.isActive() || s.needsOwnInode || s.Old.ID == s.New.ID || len(sources) == 0 || sources[0].Old.Kind != s.New.Kind {
			continue
		}
		source := sources[0]
		// A directory that stays at its path is not moved away.
		if s.New.Kind == Dir && (s.Old.Kind == Dir || source.New.Kind == Dir) || s.New.Kind == Link && s.New.Target != source.Old.Target {
			continue
		}
		s.source, source.destination, departing[s.New.ID] = source, s, sources[1:]
		if s.New.Kind != Dir {
			s.partners, source.partners = append(s.partners, source), append(source.partners, s)
		}
	}
}

// findStableDir returns the nearest ancestor of name that is a directory throughout the transaction.
func (tx *transaction) findStableDir(name Name) Name {
	stable := name.parent()
	for dir := stable; dir != rootName; dir = dir.parent() {
		if s := tx.names[dir]; s != nil && (s.Old.Kind != Dir || s.New.Kind != Dir) {
			stable = dir.parent()
		}
	}
	return stable
}
