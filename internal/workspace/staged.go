package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

// SplitForApply splits a staged session's changes into those that its diff shows, and those that stay in the session.
func SplitForApply(changes []Change) (applied, retained []Change) {
	for _, change := range Net(changes) {
		if change.Ignored && change.Path != rootName || change.New.Kind == Special || change.New.Kind == Fifo || change.New.Kind == Unknown {
			retained = append(retained, change)
		} else {
			applied = append(applied, change)
		}
	}
	return applied, retained
}

// An ApplyConflictError lists the paths that both the host and a staged session have changed.
type ApplyConflictError struct {
	Paths        []Name
	OccupiedDirs []Name // directories that the session replaces, in which the host has other files
}

func (e *ApplyConflictError) Error() string {
	var causes []string
	if len(e.Paths) > 0 {
		causes = append(causes, "the host has changed these too: "+listNames(e.Paths))
	}
	if len(e.OccupiedDirs) > 0 {
		causes = append(causes, "the host has other files, such as ignored ones, in these directories: "+listNames(e.OccupiedDirs))
	}
	return "nothing was applied, because " + strings.Join(causes, "; and ")
}

// forOtherTree returns v without what identifies its inode, apart from which files are hard links of each other.
func (v Version) forOtherTree() Version {
	if v.Links == 0 {
		v.ID, v.Xattrs = FileID{}, nil
	}
	v.Owner, v.Restores = nil, FileID{}
	return v
}

// ApplyStaged makes in w, the host's workspace, changes that were made in staged. If the
// host has changed any of those paths too, it fails with an [ApplyConflictError] and changes nothing.
func (w *Workspace) ApplyStaged(changes []Change, staged *Workspace) (Report, error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	tx := w.newTransaction(nil)
	tx.overridesModes, tx.separatesLinks = true, true // the diff has shown each path that changes
	for _, change := range changes {
		old, target := change.Old.forOtherTree(), change.New.forOtherTree()
		current := w.describe(change.Path, old, target)
		if current.Same(target) || old.Kind == Absent && target.Kind == Dir && current.Kind == Dir {
			continue
		}
		s := tx.addStep(Change{Path: change.Path, Old: current, New: target})
		if !current.Same(old) {
			s.failure = ErrConflict
		}
	}
	tx.sortSteps()
	tx.resolveHierarchy(hierarchyOptions{})
	conflict := &ApplyConflictError{}
	for _, s := range tx.steps {
		if errors.Is(s.failure, errDirNotEmpty) {
			conflict.OccupiedDirs = append(conflict.OccupiedDirs, s.Path)
		} else if s.failure != nil {
			conflict.Paths = append(conflict.Paths, s.Path)
		}
	}
	if tx.findFailure() != nil {
		return Report{}, conflict
	}
	for _, s := range tx.steps {
		if err := staged.storeForApply(s); err != nil {
			return Report{}, fmt.Errorf("nothing was applied, because of %s: %w", listNames([]Name{s.Path}), err)
		}
	}
	return tx.commitAtomically(ByApproval)
}

// storeForApply stores the step's New content from the staged workspace w, if a diff did not require it.
func (w *Workspace) storeForApply(s *step) error {
	if w.store.has(s.New) {
		return nil
	}
	current, err := w.capture(s.Path, nil)
	if err != nil {
		return err
	} else if !current.hasSameContent(s.New) {
		return fmt.Errorf("the session has changed it again, and %w", content.ErrMissing)
	}
	s.New.copyContentFrom(current)
	return nil
}

// Has reports whether every one of a staged session's changes has been made in w.
func (w *Workspace) Has(changes []Change) bool {
	return !slices.ContainsFunc(changes, func(c Change) bool { return !w.isAt(c.Path, c.New.forOtherTree()) })
}

// Replay makes recorded changes again, in a workspace that has lost them. Its note names those whose content is not stored.
func (w *Workspace) Replay(changes []Change) (note string, err error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	latest := map[Name]Change{}
	for _, change := range changes {
		latest[change.Path] = change
	}
	tx := w.newTransaction(nil)
	tx.isUnconditional = true
	for _, change := range latest {
		change.Old, change.New = w.describe(change.Path, change.New), change.New.forOtherTree()
		if change.Old.Same(change.New) {
			continue
		}
		if s := tx.addStep(change); change.Ignored || !w.store.has(change.New) {
			s.failure = content.ErrMissing
		}
	}
	tx.sortSteps()
	tx.resolveHierarchy(hierarchyOptions{})
	tx.run()
	lost := map[Name]bool{}
	for _, s := range tx.steps {
		if s.failure != nil {
			lost[cmp.Or(s.Path.gitDir(), s.Path)] = true
		}
		if s.failure != nil && classifyFailure(s.failure) == ReasonError {
			err = s.describeFailure()
		}
	}
	return listNames(slices.Sorted(maps.Keys(lost))), err
}

// Reconcile records what a command changed before its server was killed: whatever differs
// from the recorded changes and from base, the directory that the workspace started from.
func (w *Workspace) Reconcile(base *beneath.Root, recorded []Change) (report Report, err error) {
	initial := &Workspace{dir: w.dir, top: w.top, raw: beneath.Host().With(w.dir, base), store: w.store}
	latest := map[Name]Version{}
	for _, change := range recorded {
		latest[change.Path] = change.New
	}
	names := slices.Collect(maps.Keys(latest))
	for _, tree := range []*Workspace{initial, w} {
		for name := range tree.raw.Walk(w.dir) {
			names = append(names, Name(name))
		}
	}
	slices.Sort(names)
	limit := &quota{limit: w.getBudget()}
	for _, name := range slices.Compact(names) {
		before, isRecorded := latest[name]
		if !isRecorded {
			before = initial.describe(name)
		}
		current := w.describe(name)
		if before.Same(current) || w.isIgnored(name, current.Kind == Dir || before.Kind == Dir) {
			continue
		}
		if !isRecorded {
			before, _ = initial.capture(name, limit) // a diff names it if it is not stored
		}
		current, _ = w.capture(name, limit)
		if !before.Same(current) {
			report.Changes = append(report.Changes, Change{Path: name, Old: before, New: current, At: time.Now().UnixNano()})
		}
	}
	err = w.saveReport(ByRecovery, &report, Patch{})
	return report, err
}

// WithEditsBlocked calls action while no tool changes a file.
func (w *Workspace) WithEditsBlocked(action func() error) error {
	w.editing.Lock()
	defer w.editing.Unlock()
	return action()
}
