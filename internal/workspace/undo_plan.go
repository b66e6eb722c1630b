package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/text"
	"mcp-runtime/internal/workspace/content"
)

var errIntermediateVersion = conflictError("it now has another program's version that the call replaced; repeat this with force to go further back")

// An UndoPlan is what an undo would do to the workspace as it is now. [Workspace.Undo] verifies each path again.
type UndoPlan struct {
	undoSelection
	request UndoRequest
	tx      *transaction

	unchanged []Name         // already as they were
	partial   map[Name]error // restored only as far as another program's version
	merged    []Name
	forced    []Name
}

// An undoPlanner builds one plan.
type undoPlanner struct {
	*UndoPlan
	w   *Workspace
	log *undoLog

	// liveIDs maps the first inode of each file to the one that it has now.
	liveIDs map[FileID]FileID
	// sessionChanges is loaded only if the selected changes do not explain the workspace.
	sessionChanges func() []Change
	latestChanges  func() map[Name]Change
}

// PlanUndo decides what request restores, and which paths are conflicts. It changes nothing.
func (w *Workspace) PlanUndo(request UndoRequest) (*UndoPlan, error) {
	expected, err := w.store.index.read()
	if err != nil {
		return nil, err
	}
	log, err := w.store.readUndoLog()
	if err != nil {
		return nil, err
	}
	selection, err := w.store.selectUndo(request, log, expected)
	if err != nil {
		return nil, err
	}
	plan := &UndoPlan{undoSelection: selection, request: request, tx: w.newTransaction(nil), partial: map[Name]error{}}
	plan.tx.overridesModes, plan.tx.ignoresWriters = true, request.Force
	p := &undoPlanner{UndoPlan: plan, w: w, log: log, liveIDs: map[FileID]FileID{}}
	p.sessionChanges = sync.OnceValue(func() []Change {
		changes, _ := w.store.Load(log.found) // without them, more paths are reported as not restored
		return changes
	})
	p.latestChanges = sync.OnceValue(func() map[Name]Change {
		latest := map[Name]Change{}
		for _, change := range p.sessionChanges() {
			latest[change.Path] = change
		}
		return latest
	})
	p.build()
	return plan, nil
}

func (p *undoPlanner) build() {
	changes := combine(p.changes)
	stepsByID := map[FileID][]*step{}
	previousVersions := map[Name][]Version{} // any of which may have been renamed away
	for _, change := range p.changes {
		if change.Old.Kind != Absent {
			previousVersions[change.Path] = append(previousVersions[change.Path], change.Old)
		}
	}
	for len(changes) > 0 {
		count := 1
		for count < len(changes) && changes[count].Path == changes[0].Path {
			count++
		}
		if s := p.planPath(changes[:count]); s != nil && changes[count-1].New.Kind != Dir {
			id := p.log.resolveID(changes[count-1].New.originalID())
			stepsByID[id] = append(stepsByID[id], s)
		}
		changes = changes[count:]
	}
	delete(stepsByID, FileID{})
	for _, s := range p.tx.steps {
		// Both halves of a rename, and all names of one inode, are restored or left together.
		for _, v := range append(previousVersions[s.Path], s.New) {
			for _, other := range stepsByID[p.log.resolveID(v.originalID())] {
				s.addPartner(other)
			}
		}
	}
	if !p.request.Force {
		p.protectRenamedContent()
	}
	p.completeLinkCounts()
	p.assignInodes()
	if p.request.Force {
		p.forceUnstoredRenames(stepsByID)
		p.detachIntermediateVersions()
		p.detachStoredVersions()
	}
	p.protectDatabases()
	p.protectRepositories()
	p.tx.resolveHierarchy(hierarchyOptions{force: p.request.Force, isDisposable: p.isSessionOutput})
	p.tx.propagateFailures()
}

// planPath adds the step that reverses runs, the separate sequences of changes to one path. It returns nil if none is needed.
func (p *undoPlanner) planPath(runs []Change) *step {
	first, last := runs[0], runs[len(runs)-1]
	if first.Old.Kind == Special { // a socket belongs to the process that created it
		runs[0].Old, first.Old = Version{}, Version{}
	}
	var references []Version
	for index := range runs {
		if run := &runs[index]; !run.Ignored && !run.Regenerable {
			p.w.store.addHash(&run.Old)
		}
		references = append(references, runs[index].Old, runs[index].New)
	}
	current := p.w.describe(first.Path, references...)
	// An earlier undo may have recreated the file with another time, so that only a hash identifies it.
	original := p.log.resolveID(last.New.originalID())
	if current.Kind == File && last.New.Hash == "" && current.Size == last.New.Size && !current.hasSameContent(last.New) && p.log.resolveID(current.ID) == original {
		p.findContent(&last.New, original)
		p.w.store.addHash(&last.New)
		runs[len(runs)-1], current = last, p.w.describe(first.Path, append(references, last.New)...)
	}
	isLatest := current.Same(last.New)
	if isLatest || current.ID == last.New.ID {
		p.liveIDs[original] = current.ID
	}

	// An earlier undo may have stopped at the version that one of the runs replaced.
	if index := slices.IndexFunc(runs, func(run Change) bool { return run.Old.Same(current) }); index > 0 && current.Kind == File && !isLatest {
		runs = runs[:index]
	}
	target, remainingRuns, failure := p.reverseRuns(runs, current)
	isForced := failure != nil && p.request.Force && errors.Is(failure, ErrConflict) && current.Kind != Unknown
	switch {
	case isForced:
		target, failure = p.chooseForcedVersion(remainingRuns, target, current), nil
		p.forced = append(p.forced, first.Path)
	// The command replaced another program's version, which no other undo can bring back.
	case failure != nil && !p.request.All && isLatest && last.OtherWriter == "" && !target.Same(current):
		p.partial[first.Path], failure = failure, nil
	}
	isRelinked := isLatest && !(Change{Old: target, New: last.New}).isNoOp() && target.Same(first.Old)
	if failure == nil && target.Same(current) && !isRelinked {
		p.unchanged = append(p.unchanged, first.Path)
		if target.Kind == File {
			p.liveIDs[p.log.resolveID(target.originalID())] = cmp.Or(p.liveIDs[p.log.resolveID(target.originalID())], current.ID)
		}
		return nil
	}
	if failure != nil {
		target = first.Old
	}
	isRegenerable := first.Regenerable && last.Regenerable && !isForced && (isLatest || current.Kind != File || p.isSessionOutput(first.Path, current))
	s := p.tx.addStep(Change{Path: first.Path, Old: current, New: target, Ignored: first.Ignored && last.Ignored, Regenerable: isRegenerable})
	s.failure, s.group, s.isInRepository = failure, findGroup(first.Path), s.IsInGitDir()
	return s
}

// chooseForcedVersion returns the version to which a forced undo takes a path, from the state at which runs could not be reversed.
// The undo of one call stops at each of another program's versions that the call replaced, since no other undo can restore them.
func (p *undoPlanner) chooseForcedVersion(runs []Change, state, current Version) Version {
	if p.request.All || runs[0].IsInGitDir() {
		return runs[0].Old
	}
	var replaced []Version
	for _, run := range runs[1:] {
		replaced = append(replaced, run.Old)
	}
	if !state.Same(current) {
		replaced = append(replaced, state)
	}
	for _, v := range slices.Backward(replaced) {
		if v.Kind == File && v.Size > 0 && p.w.store.has(v) {
			p.partial[runs[0].Path] = errIntermediateVersion
			return v
		}
	}
	return runs[0].Old
}

// reverseRuns returns the version that results from reversing runs, starting at current.
// On failure it returns how far it got, and the runs that it has not reversed.
func (p *undoPlanner) reverseRuns(runs []Change, current Version) (state Version, remaining []Change, err error) {
	state = current
	for index, run := range slices.Backward(runs) {
		isShared := run.OtherWriter == ExternalWriter || run.OtherWriter == SessionWriter && !p.request.All
		switch {
		case !isShared && state.Same(run.New), run.Regenerable && p.isSessionOutput(run.Path, state):
			state = run.Old
		case state.Same(run.Old):
		case isShared || run.New.Kind == Unknown:
			return state, runs[:index+1], errOtherWriter
		case state.Kind == Dir && run.New.Kind == Dir && run.Old.Kind != Dir: // whatever its mode has become
			state = run.Old
		default:
			merged, err := p.merge(run, state)
			if err != nil {
				return state, runs[:index+1], err
			}
			state = merged
		}
	}
	return state, nil, nil
}

// isSessionOutput reports whether current is regenerable content that one of the session's commands has left at name.
func (p *undoPlanner) isSessionOutput(name Name, current Version) bool {
	latest, exists := p.latestChanges()[name]
	return exists && latest.Regenerable && current.Same(latest.New)
}

// merge reverses run in state, which has later changes of its own. It fails with [ErrConflict] if they overlap.
func (p *undoPlanner) merge(run Change, state Version) (merged Version, err error) {
	if run.Old.Kind != File || run.New.Kind != File || state.Kind != File {
		return state, ErrConflict
	}
	merged = state
	switch {
	case run.Old.hasSameMetadata(run.New):
	case state.hasSameMetadata(run.New):
		merged.Mode, merged.Xattrs = run.Old.Mode, run.Old.Xattrs
	case !state.hasSameMetadata(run.Old):
		return state, ErrConflict
	}
	switch {
	case p.hasSameBytes(run.Old, run.New), p.hasSameBytes(state, run.Old):
	case p.hasSameBytes(state, run.New):
		merged.Size, merged.ModTime = run.Old.Size, run.Old.ModTime
		merged.copyContentFrom(run.Old)
	default:
		data, err := p.mergeText(run, state)
		if err != nil {
			return state, err
		}
		if previous, err := p.readVersion(run.Path, state); err == nil && bytes.Equal(previous, data) { // it has been reversed already
			return merged, nil
		}
		merged.copyContentFrom(Version{Hash: history.Hash(data), data: data})
		merged.Size, merged.ModTime = int64(len(data)), 0 // with the time of state, an equal size would make them the same
		p.merged = append(p.merged, run.Path)
	}
	return merged, nil
}

// hasSameBytes is [Version.hasSameContent], except that size and time identify content only within one file.
// Different files that were written in one clock tick, or extracted from one archive, share their time.
func (p *undoPlanner) hasSameBytes(a, b Version) bool {
	isSameFile := a.ID.IsZero() || b.ID.IsZero() || p.log.resolveID(a.originalID()) == p.log.resolveID(b.originalID())
	return a.hasSameContent(b) && (isSameFile || a.isComparedByContent(b))
}

func (p *undoPlanner) mergeText(run Change, state Version) ([]byte, error) {
	if run.Ignored || max(state.Size, run.Old.Size, run.New.Size) > MaxDiffedBytes {
		return nil, ErrConflict
	}
	var texts [3][]byte
	for index, v := range []Version{run.New, run.Old, state} {
		data, err := p.readVersion(run.Path, v)
		if errors.Is(err, content.ErrDamaged) {
			return nil, err
		} else if err != nil || text.IsBinary(data) {
			return nil, ErrConflict
		}
		texts[index] = data
	}
	merged, ok := text.Merge(texts[0], texts[1], texts[2])
	if !ok {
		return nil, ErrConflict
	}
	return merged, nil
}

// readVersion returns the content of v from the store, or from the file at name if that is v.
func (p *undoPlanner) readVersion(name Name, v Version) ([]byte, error) {
	if !v.needsContent() || v.data != nil {
		return p.w.store.Read(v)
	}
	return p.w.readLive(name, v)
}

func (w *Workspace) readLive(name Name, expected Version) ([]byte, error) {
	file := w.stat(name)
	defer file.close()
	if file.Kind != File || file.revision() != expected.revision() {
		return nil, content.ErrMissing
	}
	return file.read()
}

// completeLinkCounts marks every restored name of a file as a hard link. The last name to be removed was recorded as the only one.
func (p *undoPlanner) completeLinkCounts() {
	linked, hasIgnoredName := map[FileID]Version{}, map[FileID]bool{}
	for _, s := range p.tx.steps {
		if s.Ignored {
			hasIgnoredName[p.log.resolveID(s.New.originalID())] = true
		}
		if s.New.Links > 0 && !s.New.ID.IsZero() {
			linked[p.log.resolveID(s.New.originalID())] = s.New
		}
	}
	for _, s := range p.tx.steps {
		id := p.log.resolveID(s.New.originalID())
		if other, exists := linked[id]; exists && s.New.Same(other) {
			s.New.Links, s.hasIgnoredLink = cmp.Or(s.New.Links, other.Links), hasIgnoredName[id]
		}
	}
}

// assignInodes refers each step to the inode that its file has now, and finds content for those that have none.
func (p *undoPlanner) assignInodes() {
	departing := map[FileID]Version{}
	for _, s := range p.tx.steps {
		departing[s.Old.ID] = s.Old
	}
	getLinks := sync.OnceValue(p.w.buildLinkIndex)
	p.markUnplannedLinks(getLinks)
	for _, s := range p.tx.steps {
		if s.failure != nil || s.New.ID.IsZero() && s.New.Kind != File {
			continue
		}
		original := p.log.resolveID(s.New.originalID())
		if live, exists := p.liveIDs[original]; exists && !original.IsZero() {
			s.New.ID, s.New.Restores = live, original
		}
	}
	p.separateVersions(departing)
	for _, s := range p.tx.steps {
		if s.failure != nil || s.New.ID.IsZero() && s.New.Kind != File {
			continue
		}
		original := p.log.resolveID(s.New.originalID())
		if s.New.Links > 0 && !s.Regenerable {
			if s.linkTo = p.findOtherName(getLinks(), s); s.linkTo != "" {
				p.w.store.addHash(&s.New) // an earlier undo may have given that name another time
			}
		}
		if source, exists := departing[s.New.ID]; exists && !s.needsOwnInode && source.hasSameContent(s.New) || s.New.Kind != File {
			continue
		}
		if s.New.needsContent() && s.New.data == nil {
			p.findContent(&s.New, original)
		}
		if !p.w.store.has(s.New) {
			s.failure = content.ErrMissing
		}
	}
}

// forceUnstoredRenames reverses the renames of files that another program has changed since, whose earlier content a rename does not store.
// Such a file gets its old name with its current content. Otherwise nothing could restore the file that the rename replaced.
func (p *undoPlanner) forceUnstoredRenames(stepsByID map[FileID][]*step) {
	isClaimed := map[*step]bool{} // each name of an inode moves to one path
	for _, s := range p.tx.steps {
		if s.failure != content.ErrMissing { // assignInodes sets it unwrapped
			continue
		}
		for _, renamed := range stepsByID[p.log.resolveID(s.New.originalID())] {
			isStaying := renamed.New.ID == s.New.ID
			if renamed == s || isStaying && s.New.Links > 0 && p.partial[renamed.Path] == nil {
				continue
			}
			if renamed.Old.Kind == File && !isStaying && !isClaimed[renamed] {
				p.partial[s.Path], s.failure, s.New, isClaimed[renamed] = s.failure, nil, renamed.Old, true
				s.Regenerable = s.Regenerable && renamed.Regenerable
				break
			}
			s.partners = slices.DeleteFunc(s.partners, func(partner *step) bool { return partner == renamed })
		}
	}
}

// detachStoredVersions lets a forced undo restore a stored version although a partner fails. Otherwise nothing could restore it.
func (p *undoPlanner) detachStoredVersions() {
	for _, s := range p.tx.steps {
		s.partners = slices.DeleteFunc(s.partners, func(partner *step) bool {
			return partner.New.Kind != Absent && p.w.store.has(partner.New)
		})
	}
}

// findOtherName returns a name that the step's file still has, and that the undo leaves in place.
func (p *undoPlanner) findOtherName(links *linkIndex, s *step) Name {
	original := p.log.resolveID(s.New.originalID())
	candidates := []FileID{s.New.ID, original}
	for id := range p.log.aliases {
		if p.log.resolveID(id) == original {
			candidates = append(candidates, id)
		}
	}
	for _, id := range candidates {
		for _, name := range p.w.findNames(links, id) {
			if other := p.tx.names[name]; other == nil || other != s && p.log.resolveID(other.New.originalID()) == original {
				return name
			}
		}
	}
	return ""
}

// findContent looks in the rest of the session for the content of a file that was only renamed when v was recorded.
func (p *undoPlanner) findContent(v *Version, original FileID) {
	for _, change := range p.sessionChanges() {
		for _, other := range []Version{change.Old, change.New} {
			if other.Pack != "" && other.hasSameContent(*v) && !original.IsZero() && p.log.resolveID(other.originalID()) == original {
				v.copyContentFrom(other)
				return
			}
		}
	}
}
