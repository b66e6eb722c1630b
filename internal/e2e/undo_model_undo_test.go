package e2e

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
)

// undoCalls undoes the script's calls, all at once or from the last to the first.
func (s *undoScript) undoCalls() {
	fault := s.selectFault(s.stepCount)
	if s.drawChance(50) || s.hasDelayedRecord || slices.ContainsFunc(s.calls, func(c *modelCall) bool { return c.number == 0 }) {
		arguments := args{"all": true}
		if !s.hasOwnSession {
			arguments["paths"] = []string{s.dir}
		}
		s.runUndo(arguments, s.expectUndo(s.calls...), fault)
		return
	}
	faultCall := pickRandom(s.random, s.calls...)
	for _, call := range slices.Backward(s.calls) {
		if call == faultCall {
			s.runUndo(args{"call": call.number}, s.expectUndo(call), fault)
		} else {
			s.runUndo(args{"call": call.number}, s.expectUndo(call), noFault)
		}
	}
}

// runUndo makes one undo, repeats it after a fault, and sometimes forces it after a conflict.
func (s *undoScript) runUndo(arguments args, expectation *undoExpectation, fault faultKind) {
	var r reply
	switch {
	case fault == serverKill:
		s.logf("session_undo %v", arguments)
		s.env.startCall("session_undo", arguments)
		s.killServer()
		s.recordUndoChanges()
		r = s.callTool("session_undo", arguments)
	case fault != noFault:
		lift := s.injectFault(fault)
		r = s.callTool("session_undo", arguments)
		lift()
		if len(r.Unrestored) > 0 {
			s.requireUndoResult(r, expectation, false)
		}
		if r.IsError {
			s.recordUndoChanges()
			r = s.callTool("session_undo", arguments)
		}
	case s.hasHostWriter && s.drawChance(25):
		r = s.undoDuringHostWrite(arguments, expectation)
	default:
		r = s.callTool("session_undo", arguments)
	}
	s.requireUndoResult(r, expectation, false)
	if !s.hasHostWriter && s.fault == noFault && !s.hasInterleavedCalls() {
		s.requireOnlyEvictions(r)
	}
	if len(r.Unrestored) > 0 && s.drawChance(50) {
		arguments = maps.Clone(arguments)
		arguments["force"] = true
		s.requireUndoResult(s.callTool("session_undo", arguments), expectation, true)
	}
}

// requireOnlyEvictions is for a script with no other writer and no fault. An earlier script's full disk may have left no budget for regenerable content.
func (s *undoScript) requireOnlyEvictions(r reply) {
	for _, item := range r.Unrestored {
		s.hasEviction = s.hasEviction || item.Reason == "not_stored" && isIgnoredByGit(item.Path) && s.env.layout != hostDisk
	}
	if !s.hasEviction {
		// A write is not recorded for the file's hard links in generated directories, so those are conflicts.
		untracked := s.expandToPartners(s.listGeneratedLinks())
		unexpected := slices.DeleteFunc(slices.Clone(r.Unrestored), func(item call.Unrestored) bool { return untracked[strings.TrimPrefix(item.Path, s.dir+"/")] })
		require.Empty(s.t, unexpected, "the script has no other writer and no fault")
	}
}

func (s *undoScript) recordUndoChanges() { s.recordCallChanges(nil) }

func (s *undoScript) requireUndoResult(r reply, expectation *undoExpectation, isForced bool) {
	s.recordUndoChanges()
	unrestored := map[string]bool{}
	for _, item := range r.Unrestored {
		unrestored[path.Join(".", strings.TrimPrefix(item.Path, s.dir))] = true
	}
	require.True(s.t, r.IsError || len(unrestored) == 0, "an undo with unrestored paths must fail")
	if violations := expectation.listViolations(s.tree, unrestored, isForced); len(violations) > 0 {
		s.t.Fatalf("wrong tree after undo:\n%s", strings.Join(violations, "\n"))
	}
}

func (s *undoScript) undoDuringHostWrite(arguments args, expectation *undoExpectation) reply {
	operation, delay := s.generateHostWrite(), s.drawDelay()
	s.logf("session_undo %v", arguments)
	responses := s.env.startCall("session_undo", arguments)
	sleepPrecisely(delay)
	err := s.env.runAsUser(operation.run)
	s.logf("host, after %v: %s (error: %v)", delay, operation.description, err)
	r := s.receiveReply(<-responses)
	if err != nil {
		return r
	}
	s.recordUndoChanges()
	require.True(s.t, s.tree.collectUserMarkers()[operation.marker], "the undo removed the concurrent write %s", operation.marker)
	s.userMarkers[operation.marker] = true
	written := map[string]bool{operation.path: true}
	for name, entry := range s.tree { // the path may lead through a link that the undo has restored
		if strings.Contains(entry.text, operation.marker) {
			written[name] = true
		}
	}
	expectation.racePaths = s.expandToPartners(written)
	if operation.replacesContent { // of the version before the undo or after it
		remaining := s.tree.collectUserMarkers()
		for name := range written {
			restored, _ := expectation.predictState(name)
			for _, marker := range append(restored.listMarkers(), expectation.start[name].listMarkers()...) {
				s.supersededMarkers[marker] = true
				if !remaining[marker] {
					delete(s.userMarkers, marker)
				}
			}
		}
	}
	return r
}

// requireRecoverable undoes every call, undos included, from the last to the first, until each of the user's markers has been in the tree.
func (s *undoScript) requireRecoverable() {
	missing := maps.Clone(s.userMarkers)
	removeFound := func() {
		found := s.tree.collectUserMarkers()
		maps.DeleteFunc(missing, func(marker string, _ bool) bool { return found[marker] })
	}
	removeFound()
	if s.hasDelayedRecord { // it may have the number after the last call's
		s.callTool("session_diff", args{"stat": true, "paths": []string{s.dir}})
	}
	for number := s.env.lastCall; number >= s.firstCall && len(missing) > 0; number-- {
		for attempt := range maxCommandParts + 2 { // each forced undo stops at one more of the host's versions
			r := s.callTool("session_undo", args{"call": number, "force": attempt > 0})
			s.recordUndoChanges()
			if removeFound(); len(r.Unrestored) == 0 {
				break
			}
		}
	}
	if len(missing) > 0 {
		s.t.Fatalf("no undo recovers %v", slices.Sorted(maps.Keys(missing)))
	}
}
