package workspace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/printable"
)

// ForkTool names the first record of a fork, which has the patches that it inherited.
const ForkTool = "sandbox_fork"

// ErrNothingToUndo means that no change of the session is in force.
var ErrNothingToUndo = errors.New("there is nothing to undo")

// listPatches returns every patch in the history, without checking that it is complete.
func (s *Store) listPatches() (patches []history.Patch, err error) {
	for record, err := range history.Read(s.sessionDir, 0, history.WithPatches) {
		if err != nil {
			return nil, err
		}
		patches = append(patches, record.Patches...)
	}
	return patches, nil
}

// PatchesOf returns the patches of one call, or with zero those of the whole session.
func (s *Store) PatchesOf(call int) (patches []history.Patch, err error) {
	if call != 0 {
		records, err := history.OfCall(s.sessionDir, call)
		for _, record := range records {
			patches = append(patches, record.Patches...)
		}
		return patches, err
	}
	expected, err := s.index.read()
	if err != nil {
		return nil, err
	}
	if patches, err = s.listPatches(); err != nil {
		return nil, err
	}
	return patches, s.checkHistory(expected, patches, "")
}

// FilterPaths returns the changes at or under paths, with the other half of each rename. No paths means all.
func FilterPaths(changes []Change, paths []Name) []Change {
	if len(paths) == 0 {
		return changes
	}
	selected, namesByID := map[Name]bool{}, map[FileID][]Name{}
	idsByName := map[Name][]FileID{}
	var queue []Name
	for _, change := range changes {
		for _, v := range []Version{change.Old, change.New} {
			if id := v.originalID(); v.Kind != Dir && !id.IsZero() {
				namesByID[id], idsByName[change.Path] = append(namesByID[id], change.Path), append(idsByName[change.Path], id)
			}
		}
		if slices.ContainsFunc(paths, func(path Name) bool { return path.contains(change.Path) }) {
			queue = append(queue, change.Path)
		}
	}
	ancestors := map[Name]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if selected[name] {
			continue
		}
		selected[name] = true
		for _, id := range idsByName[name] {
			queue = append(queue, namesByID[id]...)
			delete(namesByID, id)
		}
		for dir := name.parent(); !ancestors[dir]; dir = dir.parent() {
			ancestors[dir] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool {
		isDeletedAncestor := ancestors[c.Path] && c.Old.Kind == Dir && c.New.Kind == Absent
		return !selected[c.Path] && !isDeletedAncestor
	})
}

// An UndoRequest says what to undo. The zero value means the last change.
type UndoRequest struct {
	Call  int
	All   bool   // the whole session
	Paths []Name // only these, and what is under them
	Force bool   // also restore conflicts

	RunningJobs []int // the calls whose jobs have not ended; the last change is none of theirs
}

// An undoSelection is the recorded changes that a request refers to.
type undoSelection struct {
	description string
	patches     []history.Patch
	changes     []Change
	isComplete  bool // changes has everything of patches that is still in force

	skippedCalls []int // later calls that changed only regenerable content
	skippedJobs  []int // calls whose jobs are still running
	previousCall int   // the change before this one, or zero
}

// An undoLog is what the history says about earlier undos.
type undoLog struct {
	calls    []callPatches // newest first, without undos
	found    []history.Patch
	isUndone map[string]bool          // by patch hash
	reverted map[string]map[Name]bool // the paths of each partly undone patch
	aliases  map[FileID]FileID        // from an inode that an undo created to the one that it restored
}

type callPatches struct {
	call    int
	patches []history.Patch
}

func (s *Store) readUndoLog() (*undoLog, error) {
	log := &undoLog{isUndone: map[string]bool{}, reverted: map[string]map[Name]bool{}, aliases: map[FileID]FileID{}}
	for record, err := range history.ReadBackward(s.sessionDir, history.WithPatches) {
		if err != nil {
			return nil, err
		}
		log.found = append(log.found, record.Patches...)
		if record.Tool == ForkTool && record.Call == 1 { // undo goes back no further
			break
		}
		var own []history.Patch
		for _, patch := range slices.Backward(record.Patches) {
			if patch.Source == ByUndo {
				log.addUndo(s, patch)
			} else if !log.isUndone[patch.Hash] {
				own = append(own, patch)
			}
		}
		if len(own) > 0 {
			log.calls = append(log.calls, callPatches{record.Call, own})
		}
	}
	return log, nil
}

func (log *undoLog) addUndo(s *Store, undo history.Patch) {
	patch, _ := s.loadPatch(undo.Hash) // without it, its paths only count as not yet reverted
	for _, change := range patch.Changes {
		if !change.New.Restores.IsZero() {
			log.aliases[change.New.ID] = change.New.Restores
		}
	}
	if log.isUndone[undo.Hash] {
		return
	}
	for _, hash := range undo.Undoes {
		log.isUndone[hash] = true
	}
	for _, hash := range undo.PartlyUndoes {
		if log.reverted[hash] == nil {
			log.reverted[hash] = map[Name]bool{}
		}
		for _, name := range patch.Reverted {
			log.reverted[hash][name] = log.reverted[hash][name] || !log.reverted[undo.Hash][name]
		}
	}
}

// resolveID returns the first inode of the file that id is now.
func (log *undoLog) resolveID(id FileID) FileID {
	for range len(log.aliases) {
		original, isAlias := log.aliases[id]
		if !isAlias {
			break
		}
		id = original
	}
	return id
}

func (s *Store) selectUndo(request UndoRequest, log *undoLog, expected []string) (selection undoSelection, err error) {
	switch {
	case request.All:
		selection.description = "the whole session"
		if selection.patches, err = s.PatchesOf(0); err != nil {
			return selection, err
		}
		changes, err := s.Load(selection.patches)
		selection.changes = FilterPaths(changes, request.Paths)
		selection.isComplete = len(selection.changes) == len(changes)
		return selection, errors.Join(err, checkPathsMatch(selection, request.Paths))
	case request.Call != 0:
		if selection, err = s.selectCall(request.Call, request.Paths, log); err == nil && len(selection.patches) == 0 {
			err = fmt.Errorf("call %d changed nothing in the workspace", request.Call)
		}
		if err != nil {
			return selection, err
		}
		return selection, checkPathsMatch(selection, request.Paths)
	}
	return s.selectLastChange(request, log, expected)
}

func checkPathsMatch(selection undoSelection, paths []Name) error {
	unmatched := slices.DeleteFunc(slices.Clone(paths), func(path Name) bool {
		return slices.ContainsFunc(selection.changes, func(c Change) bool { return path.contains(c.Path) })
	})
	if len(unmatched) > 0 {
		return fmt.Errorf("%s has no change to %s that is still in force, so nothing was undone", selection.description, listNames(unmatched))
	}
	return nil
}

func (s *Store) selectCall(call int, paths []Name, log *undoLog) (selection undoSelection, err error) {
	records, err := history.OfCall(s.sessionDir, call)
	if err != nil {
		return selection, err
	}
	for _, record := range records {
		selection.patches = append(selection.patches, record.Patches...)
	}
	selection.description = fmt.Sprintf("call %d (%s)", call, printable.Line(strings.TrimSpace(records[0].Tool+" "+records[0].Summary)))
	// Of a job that has gone on since it was undone, only the later patches are in force.
	inForce := slices.DeleteFunc(slices.Clone(selection.patches), func(patch history.Patch) bool { return log.isUndone[patch.Hash] })
	if len(inForce) == 0 {
		inForce = selection.patches
	}
	changes, err := s.loadFiltered(inForce, func(hash string, c Change) bool { return !log.reverted[hash][c.Path] })
	selection.changes = FilterPaths(changes, paths)
	selection.isComplete = len(selection.changes) == len(changes)
	return selection, err
}

// selectLastChange finds the latest call with changes in force that a person would mean.
// It skips undos, so that repeating one goes further back.
func (s *Store) selectLastChange(request UndoRequest, log *undoLog, expected []string) (selection undoSelection, err error) {
	var skipped, skippedJobs []int
	paths := request.Paths
	isRunning := func(c callPatches) bool { return len(paths) == 0 && slices.Contains(request.RunningJobs, c.call) }
	isSignificant := func(c callPatches) bool {
		return len(paths) > 0 || !isRunning(c) && slices.ContainsFunc(c.patches, s.isSignificant)
	}
	for index, candidate := range log.calls {
		if isRunning(candidate) {
			skippedJobs = append(skippedJobs, candidate.call)
			continue
		} else if !isSignificant(candidate) {
			skipped = append(skipped, candidate.call)
			continue
		}
		if err := s.checkHistory(expected, log.found, candidate.patches[0].Hash); err != nil {
			return selection, err
		}
		if selection, err = s.selectCall(candidate.call, paths, log); err != nil {
			return selection, err
		}
		if len(selection.changes) == 0 {
			continue
		}
		selection.skippedJobs = skippedJobs
		selection.skippedCalls = slices.DeleteFunc(skipped, func(call int) bool { return call == candidate.call })
		for _, previous := range log.calls[index:] {
			if previous.call != candidate.call && isSignificant(previous) {
				selection.previousCall = previous.call
				break
			}
		}
		return selection, checkPathsMatch(selection, paths)
	}
	if err := s.checkHistory(expected, log.found, ""); err != nil {
		return selection, err
	}
	switch {
	case len(paths) > 0:
		return selection, fmt.Errorf("%w in %s", ErrNothingToUndo, listNames(paths))
	case len(skippedJobs) > 0:
		return selection, fmt.Errorf("%w, apart from what a running job has written; for that, undo call %d", ErrNothingToUndo, skippedJobs[0])
	case len(skipped) > 0:
		return selection, fmt.Errorf("%w, apart from regenerable files such as build output; the last call that changed those is %d", ErrNothingToUndo, skipped[0])
	}
	return selection, ErrNothingToUndo
}
