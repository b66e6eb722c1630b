package e2e

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// A modelCall is a call that may have changed the tree.
type modelCall struct {
	number int // zero if the server was killed before it responded
}

// A treeTransition is the observed effect of a part of a call, or of the host if call is nil.
type treeTransition struct {
	call          *modelCall
	before, after treeSnapshot
}

// An undoModel predicts the result of an undo from snapshots alone.
type undoModel struct {
	tree        treeSnapshot // the latest
	calls       []*modelCall
	transitions []treeTransition
	// userMarkers is the user's content: every marker that the host wrote and did not itself destroy.
	userMarkers map[string]bool
	// supersededMarkers were removed under one name. Undo may remove a hard link or a copy that still has them, if they stay recoverable.
	supersededMarkers map[string]bool
	// divergedPaths were written by the host after the first call, or left by an undo. Their hard links are not compared.
	divergedPaths map[string]bool
	// replacedPaths have been saved by rename. The new file need not get the mode and xattrs that the old one had.
	replacedPaths map[string]bool
	// conflictCopies are the paths at which an undo says that it left a file, because it could not rename it.
	conflictCopies map[string]bool
}

func newUndoModel() undoModel {
	return undoModel{
		userMarkers: map[string]bool{}, supersededMarkers: map[string]bool{},
		divergedPaths: map[string]bool{}, replacedPaths: map[string]bool{}, conflictCopies: map[string]bool{},
	}
}

func (m *undoModel) addCall() *modelCall {
	m.calls = append(m.calls, &modelCall{})
	return m.calls[len(m.calls)-1]
}

func (s *undoScript) recordCallChanges(call *modelCall) {
	next := s.takeSnapshot()
	s.logf("    tree:%s", s.tree.describeChanges(next))
	s.transitions, s.tree = append(s.transitions, treeTransition{call, s.tree, next}), next
}

func (s *undoScript) recordHostChanges() {
	previous := s.tree
	s.recordCallChanges(nil)
	previousMarkers, markers := previous.collectUserMarkers(), s.tree.collectUserMarkers()
	maps.DeleteFunc(s.userMarkers, func(marker string, _ bool) bool { return previousMarkers[marker] && !markers[marker] })
	maps.Copy(s.userMarkers, markers)
	for _, name := range listPaths(previous, s.tree) {
		for _, marker := range previous[name].listMarkers() {
			s.supersededMarkers[marker] = s.supersededMarkers[marker] || !strings.Contains(s.tree[name].text, marker)
		}
		if len(s.calls) > 0 && previous[name] != s.tree[name] {
			s.divergedPaths[name] = true
			s.replacedPaths[name] = s.replacedPaths[name] || previous[name].inode != s.tree[name].inode
		}
	}
}

// expandToPartners returns names with every path that ever had the same file as one of them, by a rename or a hard link.
func (m *undoModel) expandToPartners(names map[string]bool) map[string]bool {
	partners, inodes := maps.Clone(names), map[inodeID]bool{}
	for count := -1; count != len(partners)+len(inodes); {
		count = len(partners) + len(inodes)
		for _, transition := range m.transitions {
			for name, entry := range transition.after {
				if entry.kind != "dir" && (partners[name] || inodes[entry.inode]) {
					partners[name], inodes[entry.inode] = true, true
				}
			}
		}
	}
	return partners
}

// An undoExpectation is what undoing some calls must do to the tree start.
type undoExpectation struct {
	*undoModel
	start         treeSnapshot
	undone        []treeTransition // oldest first
	conflicts     map[string]bool  // named by an earlier attempt
	isWholeScript bool
	racePaths     map[string]bool // written by the host during the undo, so their state is unpredictable
}

func (m *undoModel) expectUndo(calls ...*modelCall) *undoExpectation {
	undone := slices.DeleteFunc(slices.Clone(m.transitions), func(t treeTransition) bool { return !slices.Contains(calls, t.call) })
	return &undoExpectation{undoModel: m, start: m.tree, undone: undone, isWholeScript: len(calls) == len(m.calls)}
}

// predictState reverses the calls' changes to name. If another writer's change is in the way, it returns the state before the first.
func (e *undoExpectation) predictState(name string) (state entryState, isConflict bool) {
	state = e.start[name].entryState
	var earliest entryState
	for _, transition := range slices.Backward(e.undone) {
		before, after := transition.before[name].entryState, transition.after[name].entryState
		if before != after {
			isConflict = isConflict || state != after && state != before
			state, earliest = before, before
		}
	}
	if isConflict {
		return earliest, true
	}
	return state, false
}

// isNetReversal reports whether actual results from reversing the changes to name, with consecutive ones joined. Those may cancel out.
func (e *undoExpectation) isNetReversal(name string, actual entryState) bool {
	type stateChange struct{ before, after entryState }
	var runs []stateChange
	for _, transition := range e.undone {
		before, after := transition.before[name].entryState, transition.after[name].entryState
		if last := len(runs) - 1; last >= 0 && runs[last].after == before {
			runs[last].after = after
		} else if before != after {
			runs = append(runs, stateChange{before, after})
		}
	}
	state := e.start[name].entryState
	for _, run := range slices.Backward(runs) {
		if state == run.after {
			state = run.before
		} else if run.before != run.after && state != run.before {
			return false
		}
	}
	return state == actual
}

// isValidMerge reports whether actual has the calls' changes to the file at name reversed, and all other changes retained.
func (e *undoExpectation) isValidMerge(name string, actual entryState) bool {
	expected := e.start[name].entryState
	markers := expected.listMarkers()
	for _, transition := range slices.Backward(e.undone) {
		before, after := transition.before[name].entryState, transition.after[name].entryState
		if before == after {
			continue
		}
		if before.kind != after.kind {
			if expected.kind != before.kind && expected.kind != after.kind {
				return false
			}
			expected, markers = before, append(before.listMarkers(), slices.DeleteFunc(markers, func(m string) bool { return strings.Contains(after.text, m) })...)
			continue
		}
		markers = slices.DeleteFunc(markers, func(m string) bool { return strings.Contains(after.text, m) && !strings.Contains(before.text, m) })
		markers = append(markers, slices.DeleteFunc(before.listMarkers(), func(m string) bool { return strings.Contains(after.text, m) })...)
		if before.mode != after.mode {
			expected.mode = before.mode
		}
		if before.xattrs != after.xattrs {
			expected.xattrs = before.xattrs
		}
	}
	isSameMarkers := slices.Equal(slices.Compact(slices.Sorted(slices.Values(markers))), slices.Sorted(slices.Values(actual.listMarkers())))
	isSameMetadata := actual.mode == expected.mode && actual.xattrs == expected.xattrs
	return actual.kind == expected.kind && isSameMarkers && (isSameMetadata || e.replacedPaths[name])
}

// listViolations compares the tree after an undo with the prediction. unrestored has the paths that the undo named.
func (e *undoExpectation) listViolations(actual treeSnapshot, unrestored map[string]bool, isForced bool) (violations []string) {
	excused := e.expandToPartners(unrestored)
	maps.Copy(excused, e.racePaths)
	maps.Copy(excused, e.conflictCopies)
	maps.Copy(excused, e.listGeneratedLinks())
	trees := []treeSnapshot{e.start, actual}
	for _, transition := range e.undone {
		trees = append(trees, transition.before)
	}
	for _, name := range listPaths(trees...) {
		expected, isConflict := e.predictState(name)
		state := actual[name].entryState
		switch {
		case strings.HasPrefix(path.Base(name), ".mcp-runtime-"):
			violations = append(violations, name+": leftover temporary file")
		case excused[name], state == expected:
		case isConflict && e.isValidMerge(name, state), e.isNetReversal(name, state):
		case state.kind == "dir" && expected.kind == "" && actual.hasChildren(name): // each child is compared itself
		case e.isRegenerable(name) && (isConflict || state.kind == "" && e.isInRemovedDirectory(name)):
		case e.isRestoredThroughLink(name, actual):
		case isForced && (e.isDisplaced(name, actual) || e.isForcedPastHostWrite(name, state)):
		default:
			violations = append(violations, fmt.Sprintf("%s: expected %v (conflict: %t), got %v", name, expected, isConflict, state))
		}
		if isConflict || state != expected {
			e.divergedPaths[name] = true
		}
	}
	if !isForced {
		markers := actual.collectUserMarkers()
		for marker := range e.start.collectUserMarkers() {
			if e.userMarkers[marker] && !e.supersededMarkers[marker] && !markers[marker] && !e.isRemovedByEarlierJob(marker) {
				violations = append(violations, "an undo without force removed "+marker)
			}
		}
	}
	maps.Copy(e.divergedPaths, excused)
	e.conflicts = unrestored
	return append(violations, e.listLinkViolations(actual)...)
}

// isRemovedByEarlierJob reports whether a job that is still in force removed marker from a path after the undone calls began.
// Then undo may remove the hard link that those calls made, and the job's undo must recover marker.
func (e *undoExpectation) isRemovedByEarlierJob(marker string) bool {
	firstCall := e.undone[0].call
	earlierCalls := e.calls[:slices.Index(e.calls, firstCall)]
	first := slices.IndexFunc(e.transitions, func(t treeTransition) bool { return t.call == firstCall })
	return slices.ContainsFunc(e.transitions[first:], func(t treeTransition) bool {
		return slices.Contains(earlierCalls, t.call) && t.after.countFilesWith(marker) < t.before.countFilesWith(marker)
	})
}

// isRegenerable reports whether undo may reverse the changes of later calls to name too.
func (e *undoExpectation) isRegenerable(name string) bool {
	return isIgnoredByGit(name) && !strings.Contains(e.start[name].text, userMarkerPrefix)
}

// isInRemovedDirectory reports whether the undo must remove a directory that contains name.
func (e *undoExpectation) isInRemovedDirectory(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if expected, _ := e.predictState(dir); expected.kind != "dir" && e.start[dir].kind == "dir" {
			return true
		}
	}
	return false
}

// listGeneratedLinks returns the hard links in generated directories. By design, they are separated before a write, and not searched for.
func (m *undoModel) listGeneratedLinks() map[string]bool {
	links := map[string]bool{}
	for _, transition := range m.transitions {
		for name, entry := range transition.after {
			if entry.kind == "file" && isInGeneratedDir(name) && m.hadSeveralLinks(entry.inode, name) {
				links[name] = true
			}
		}
	}
	return links
}

// hadSeveralLinks reports whether inode, or any other file at name, ever had more than one name.
func (m *undoModel) hadSeveralLinks(inode inodeID, name string) bool {
	return slices.ContainsFunc(m.transitions, func(t treeTransition) bool {
		for other, entry := range t.after {
			if (entry.inode == inode || other == name) && entry.kind == "file" && len(t.after.listLinks(other)) > 1 {
				return true
			}
		}
		return false
	})
}

// isRestoredThroughLink reports whether name is a hard link that another call made, of a file that the undo has restored in place.
func (e *undoExpectation) isRestoredThroughLink(name string, actual treeSnapshot) bool {
	if actual[name].kind != "file" || actual[name].inode != e.start[name].inode || !e.hasInterleavedCalls() && !e.divergedPaths[name] {
		return false
	}
	return slices.ContainsFunc(e.start.listLinks(name), func(link string) bool {
		expected, isConflict := e.predictState(link)
		if isConflict && actual[name].text == e.start[name].text && e.isValidMerge(link, actual[name].entryState) { // only its metadata
			return true
		}
		return expected == actual[name].entryState && expected != e.start[link].entryState
	})
}

// isForcedPastHostWrite reports whether state is what name was before a host write during the undone calls.
// A call's change begins when it opens a file, which no snapshot shows.
func (e *undoExpectation) isForcedPastHostWrite(name string, state entryState) bool {
	first := slices.IndexFunc(e.transitions, func(t treeTransition) bool { return t.call == e.undone[0].call })
	return e.conflicts[name] && slices.ContainsFunc(e.transitions[first:], func(t treeTransition) bool {
		return t.call == nil && t.before[name] != t.after[name] && t.before[name].entryState == state
	})
}

// isDisplaced reports whether name had to go, or become a directory, for another path to be restored.
func (e *undoExpectation) isDisplaced(name string, actual treeSnapshot) bool {
	if actual[name].kind == "dir" {
		return actual.hasChildren(name) && e.start[name].kind != "dir"
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if kind := actual[dir].kind; kind == "file" || kind == "link" {
			return true
		}
	}
	return false
}

// listLinkViolations compares the hard links of files that only the undone calls have changed.
func (e *undoExpectation) listLinkViolations(actual treeSnapshot) (violations []string) {
	diverged, earlier := e.expandToPartners(e.divergedPaths), e.undone[0].before
	if e.hasInterleavedCalls() && !e.isWholeScript { // no snapshot has a job's later changes without this call's
		return nil
	}
	for name, entry := range earlier {
		if entry.kind != "file" || diverged[name] {
			continue
		}
		if expected, links := earlier.listLinks(name), actual.listLinks(name); !slices.Equal(expected, links) {
			violations = append(violations, fmt.Sprintf("%s: expected the hard links %v, got %v", name, expected, links))
		}
	}
	return violations
}

// hasInterleavedCalls reports whether a call began before another, and changed the tree after it.
func (m *undoModel) hasInterleavedCalls() bool {
	var order []int
	for _, transition := range m.transitions {
		if transition.call != nil {
			order = append(order, slices.Index(m.calls, transition.call))
		}
	}
	return !slices.IsSorted(order)
}
