package workspace

import (
	"slices"

	"mcp-runtime/internal/beneath"
)

// A hierarchyOptions says which entries may be removed to make room for a transaction's steps.
type hierarchyOptions struct {
	// force removes whatever is in the way: a file where a directory is required, and the reverse.
	force bool
	// isDisposable, if not nil, reports whether an entry may go with the directory that is being removed.
	isDisposable func(name Name, current Version) bool
}

// resolveHierarchy makes the steps consistent with the rest of the tree. It adds the
// directories that they require, and keeps a directory that still has other entries.
func (tx *transaction) resolveHierarchy(options hierarchyOptions) {
	// A failure can keep a directory, which can fail further steps.
	for failureCount := -1; failureCount != tx.countFailures(); {
		failureCount = tx.countFailures()
		tx.propagateFailures()
		for _, s := range slices.Backward(slices.Clone(tx.steps)) {
			if s.isActive() && s.Old.Kind == Dir && s.New.Kind != Dir {
				tx.resolveEntries(s, options)
			}
		}
		tx.sortSteps()
		existingDirs := map[Name]bool{rootName: true}
		for _, s := range slices.Clone(tx.steps) {
			if s.isActive() && s.New.Kind != Absent {
				s.failure = tx.requireDirectory(s.Path.parent(), existingDirs, options.force)
			}
		}
		tx.sortSteps()
	}
}

func (tx *transaction) countFailures() (count int) {
	for _, s := range tx.steps {
		if s.failure != nil {
			count++
		}
	}
	return count
}

// requireDirectory ensures that dir is a directory once the transaction has run.
func (tx *transaction) requireDirectory(dir Name, existingDirs map[Name]bool, force bool) error {
	if existingDirs[dir] {
		return nil
	}
	s := tx.names[dir]
	switch {
	case s != nil && s.isActive() && s.New.Kind == Dir:
		return nil
	case s != nil && s.isActive() && s.Old.Kind == Dir && s.New.Kind == Absent:
		s.isKept = true
	case s != nil && (s.isActive() || s.Old.Kind != Dir):
		return errParentNotDir
	case s == nil:
		current := tx.w.describe(dir)
		if current.Kind != Dir && current.Kind != Absent && !force {
			return errParentNotDir
		}
		if current.Kind != Dir {
			if err := tx.requireDirectory(dir.parent(), existingDirs, force); err != nil {
				return err
			}
			tx.addStep(Change{Path: dir, Old: current, New: newDirectoryVersion(), Ignored: tx.w.isIgnored(dir, true)}).isParent = true
		}
	}
	existingDirs[dir] = true
	return nil
}

// failOccupiedDirectories propagates failures, also to each step that replaces a directory in which a failed step leaves an entry.
// Otherwise that step would fail only after its rename partner had been removed.
func (tx *transaction) failOccupiedDirectories() {
	for failureCount := 0; failureCount != tx.countFailures(); {
		failureCount = tx.countFailures()
		tx.propagateFailures()
		isOccupied := map[Name]bool{}
		for _, s := range slices.Backward(tx.steps) {
			if isOccupied[s.Path] && s.isActive() && s.New.Kind != Dir && s.New.Kind != Absent {
				s.failure = errDirNotEmpty
			}
			if isOccupied[s.Path] || s.failure != nil && s.Old.Kind != Absent {
				isOccupied[s.Path.parent()] = true
			}
		}
	}
}

// skipUnusedParents drops the directories that were added for steps which have failed since.
func (tx *transaction) skipUnusedParents() {
	isUsed := map[Name]bool{}
	for _, s := range slices.Backward(tx.steps) {
		if s.isParent && !isUsed[s.Path] {
			s.isKept = true
		} else if s.isActive() && s.New.Kind != Absent {
			isUsed[s.Path.parent()] = true
		}
	}
}

func newDirectoryVersion() Version { return Version{Kind: Dir, Mode: 0o777 &^ beneath.Umask()} }

// resolveEntries deals with the entries that would remain in a directory that s removes.
func (tx *transaction) resolveEntries(s *step, options hierarchyOptions) {
	isForced := options.force && s.New.Kind != Absent
	remaining, isEmptied := tx.listRemovable(s.Path, func(name Name, current Version) bool {
		return isForced || options.isDisposable != nil && options.isDisposable(name, current)
	})
	switch {
	case isEmptied:
		for _, change := range remaining {
			if kept := tx.names[change.Path]; kept != nil {
				kept.isKept = false
			} else {
				change.Regenerable = !isForced
				tx.addStep(change)
			}
		}
	case s.New.Kind == Absent:
		s.isKept = true
	default:
		s.failure = errDirNotEmpty
	}
}

// listRemovable returns the removals that empty dir, in addition to the transaction's. It fails if mayRemove rejects one.
func (tx *transaction) listRemovable(dir Name, mayRemove func(Name, Version) bool) (removals []Change, ok bool) {
	entries, err := tx.w.listDir(dir)
	if err != nil {
		return nil, false
	}
	for _, entry := range entries {
		name := dir.join(entry.Name)
		if s := tx.names[name]; s != nil && !s.isKept {
			if s.failure != nil || s.New.Kind != Absent {
				return nil, false
			}
			continue
		}
		current := tx.w.describe(name)
		if current.Kind == Unknown || !mayRemove(name, current) {
			return nil, false
		}
		removals = append(removals, Change{Path: name, Old: current, Ignored: tx.w.isIgnored(name, current.Kind == Dir)})
		if current.Kind == Dir {
			inner, ok := tx.listRemovable(name, mayRemove)
			if !ok {
				return nil, false
			}
			removals = append(removals, inner...)
		}
	}
	return removals, true
}
