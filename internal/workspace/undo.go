package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace/content"
)

// The reasons of a [call.Unrestored].
const (
	ReasonConflict  = "conflict"
	ReasonNotStored = "not_stored"
	ReasonDamaged   = "damaged"
	ReasonError     = "error"
)

// An UndoReport is what an undo did, and what it could not do.
type UndoReport struct {
	Report
	Unrestored []call.Unrestored
}

// Description names what the plan undoes, as in "call 12 (bash_run make fix)".
func (p *UndoPlan) Description() string { return p.description }

// PreviousCall returns the change before the one that a plan for the last change refers to, or zero.
func (p *UndoPlan) PreviousCall() int { return p.previousCall }

// ForcedPaths returns the conflicts that the plan overwrites.
func (p *UndoPlan) ForcedPaths() []Name { return p.forced }

// Changes returns what the plan would change, from the current versions to the restored ones.
func (p *UndoPlan) Changes() (changes []Change) {
	for _, s := range p.tx.steps {
		if s.isActive() {
			changes = append(changes, s.Change)
		}
	}
	return changes
}

// Preview is [UndoPlan.Changes] with the current contents in memory, for a diff.
func (p *UndoPlan) Preview() []Change {
	changes := p.Changes()
	remainingBytes := int64(MaxDiffedBytes)
	for index := range changes {
		if change := &changes[index]; !change.Ignored && change.Old.needsContent() && change.Old.Size <= remainingBytes {
			remainingBytes -= change.Old.Size
			change.Old.data, _ = p.tx.w.readLive(change.Path, change.Old) // the diff names a file that it lacks
		}
	}
	return changes
}

// Fingerprint changes whenever the plan would replace or restore something else.
func (p *UndoPlan) Fingerprint() string {
	var description []byte
	for _, c := range p.Changes() {
		description = fmt.Appendf(description, "%q %v %o %q %v\n", c.Path, c.Old.revision(), c.Old.Mode, c.New.Hash, c.New.revision())
	}
	return history.Hash(description)
}

// Undo carries out a plan. It restores every path that it can, and lists the others.
func (w *Workspace) Undo(plan *UndoPlan, allowUnstored bool) (result UndoReport, err error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	tx := plan.tx
	tx.allowsUnstored = allowUnstored
	for _, s := range tx.steps {
		if s.isActive() && s.New.data != nil {
			_ = w.store.putBytes(&s.New, content.User, s.New.data) // a diff names it if it is not stored
		}
	}
	result.Report, err = tx.commit(ByUndo, func() Patch { return Patch{Reverted: plan.listReverted(), Time: time.Now().UnixNano()} })
	if err != nil {
		return UndoReport{}, err
	}
	result.Unrestored, result.Denial = plan.listUnrestored(), plan.mergeDenials()
	hashes := make([]string, len(plan.patches))
	for index, patch := range plan.patches {
		hashes[index] = patch.Hash
	}
	if plan.isComplete && len(result.Unrestored) == 0 {
		result.Patch.Undoes = hashes
	} else {
		result.Patch.PartlyUndoes = hashes
	}
	result.Notes = append(result.Notes, plan.listNotes()...)
	return result, nil
}

// listReverted returns the paths that a later undo of the same patches must leave alone, if there is anything left for one.
func (p *UndoPlan) listReverted() (names []Name) {
	if p.isComplete && len(p.listUnrestored()) == 0 {
		return nil
	}
	blocked := map[Name]bool{}
	for _, s := range p.tx.steps {
		if s.failure != nil {
			blocked[s.group] = true
		}
	}
	for _, s := range p.tx.steps {
		if s.failure == nil && s.isDone && p.partial[s.Path] == nil {
			names = append(names, s.Path)
		}
	}
	// A path that was unchanged may stop being so, if the rest of its repository is forced back later.
	return append(names, slices.DeleteFunc(slices.Clone(p.unchanged), func(name Name) bool { return blocked[findGroup(name)] })...)
}

func (p *UndoPlan) listUnrestored() (unrestored []call.Unrestored) {
	isListed := map[Name]bool{}
	for _, s := range p.tx.steps {
		failure := cmp.Or(s.failure, p.partial[s.Path])
		if failure == nil {
			continue
		}
		name, detail := s.Path, stripPath(failure).Error()
		if s.Regenerable && errors.Is(failure, content.ErrMissing) {
			detail = "it counts as regenerable, like build output, and was evicted or too large to store"
		}
		// A repository is named once, with the file that blocks it.
		dependency, isDependent := errors.AsType[dependencyError](failure)
		if s.IsInGitDir() && s.Path != s.group && (isDependent || !s.Path.isGitIndex()) {
			cause := cmp.Or(dependency.cause, s)
			name = s.Path.gitDir()
			detail = fmt.Sprintf("the repository is left as it is, because of %s: %v", listNames([]Name{cause.Path}), stripPath(cmp.Or(cause.failure, failure)))
		}
		if !isListed[name] {
			isListed[name] = true
			unrestored = append(unrestored, call.Unrestored{Path: string(name), Reason: classifyFailure(failure), Detail: detail})
		}
	}
	return unrestored
}

func classifyFailure(failure error) string {
	switch {
	case errors.Is(failure, ErrConflict):
		return ReasonConflict
	case errors.Is(failure, content.ErrMissing):
		return ReasonNotStored
	case errors.Is(failure, content.ErrDamaged):
		return ReasonDamaged
	}
	return ReasonError
}

func (p *UndoPlan) mergeDenials() (merged *StoreError) {
	for _, s := range p.tx.steps {
		if denial, isDenial := s.failure.(*StoreError); isDenial { //nolint:errorlint // a dependent step wraps the same one
			merged = cmp.Or(merged, &StoreError{Cause: denial.Cause})
			merged.Paths = append(merged.Paths, s.Path)
		}
	}
	return merged
}

func (p *UndoPlan) listNotes() (notes []string) {
	addNote := func(text string, names []Name) {
		if len(names) > 0 {
			notes = append(notes, text+": "+listNames(slices.Compact(names)))
		}
	}
	onlyDone := func(names []Name) []Name {
		return slices.DeleteFunc(slices.Clone(names), func(name Name) bool { return p.tx.names[name] == nil || !p.tx.names[name].isDone })
	}
	blockedDirs := map[Name]bool{}
	for _, s := range p.tx.steps {
		for dir := s.Path.parent(); s.failure != nil && !blockedDirs[dir]; dir = dir.parent() {
			blockedDirs[dir] = true
		}
	}
	var kept, unlinked []Name
	for _, s := range p.tx.steps {
		if s.isKept && s.New.Kind == Absent && !s.isInRepository && !blockedDirs[s.Path] {
			kept = append(kept, s.Path)
		}
		if s.isDone && s.hadLinks && !s.Regenerable && !s.IsInGitDir() && p.tx.w.describe(s.Path).Links == 0 {
			unlinked = append(unlinked, s.Path)
		}
	}
	addNote("merged with later changes", onlyDone(p.merged))
	addNote("conflicts that were overwritten, and are stored", onlyDone(p.forced))
	addNote("directories that stay, because they contain other files", kept)
	addNote("restored as separate files, because their other hard links have changed or are outside the workspace", unlinked)
	if len(p.skippedCalls) > 0 {
		notes = append(notes, "later calls that changed only regenerable files, such as build output, were skipped: "+listCalls(p.skippedCalls))
	}
	if len(p.skippedJobs) > 0 {
		notes = append(notes, "calls whose jobs are still running were skipped: "+listCalls(p.skippedJobs))
	}
	return notes
}

func listCalls(numbers []int) string {
	const maxListed = 5
	var calls []string
	for _, number := range numbers {
		if text := strconv.Itoa(number); len(calls) <= maxListed && !slices.Contains(calls, text) {
			calls = append(calls, text)
		}
	}
	if len(calls) > maxListed {
		calls[maxListed] = "…"
	}
	return strings.Join(calls, ", ")
}
