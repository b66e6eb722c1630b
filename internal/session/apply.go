package session

import (
	"errors"
	"fmt"
	"os"

	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/workspace"
)

// Unapplied is the work of a staged session that the host does not have.
type Unapplied struct {
	Changes []workspace.Change // what the diff shows, since the last apply
	Staying []workspace.Change // ignored files, and git's own
	Patches int                // how many the history had
}

// Unapplied gathers it. The caller holds the turn.
func (s *Session) Unapplied() (Unapplied, error) {
	if !s.IsStaged() {
		return Unapplied{}, fmt.Errorf("session %q is not staged, so its changes are on the host already", s.Name)
	} else if s.task != nil && s.task.InImage {
		return Unapplied{}, errors.New("this session's workspace is a folder of its image, so there is no host folder to change; use `mcp-runtime diff`")
	}
	if err := s.FlushChanges(); err != nil {
		return Unapplied{}, err
	}
	return changesSince(s.Dir, s.storedDisk().Applied)
}

func changesSince(dir string, patches int) (Unapplied, error) {
	store := workspace.OpenStore(dir)
	all, err := store.PatchesOf(0)
	if err != nil {
		return Unapplied{}, err
	}
	changes, err := store.Load(all[min(patches, len(all)):])
	work := Unapplied{Patches: len(all)}
	work.Changes, work.Staying = workspace.SplitForApply(changes)
	return work, err
}

// HasApplied reports whether the host has received any of a staged session's changes.
func (s *Session) HasApplied() bool { return s.storedDisk().Applied > 0 }

// OpenHost returns the host's own workspace, for a staged session. Close it.
func (s *Session) OpenHost(b *Sandbox) (*workspace.Workspace, error) {
	b.envMu.Lock()
	options := s.GuardOptions(b.env, b.rules)
	b.envMu.Unlock()
	host, err := workspace.Open(guard.Options{Workspace: s.Workspace, Rules: options.Rules, Config: options.Config}, s.Store, s.undoBudget)
	if err != nil {
		return nil, fmt.Errorf("the host's workspace: %w", err)
	}
	return host, nil
}

// Apply changes the host, whole or not at all.
func (s *Session) Apply(b *Sandbox, work Unapplied) (workspace.Report, error) {
	host, err := s.OpenHost(b)
	if err != nil {
		return workspace.Report{}, err
	}
	defer host.Close()
	if err := s.noteApplying(work.Patches); err != nil {
		return workspace.Report{}, fmt.Errorf("nothing was applied, because it could not be recorded: %w", err)
	}
	report, err := host.ApplyStaged(work.Changes, b.Files)
	if _, isConflict := errors.AsType[*workspace.ApplyConflictError](err); isConflict {
		err = fmt.Errorf("%w. Set the host's changes aside and apply again", err)
		if s.storedDisk().Applied == 0 { // otherwise the diff also has what the host has already
			err = fmt.Errorf("%w, or take what fits with `mcp-runtime diff --session %s | git apply --reject`", err, s.quoteName())
		}
	}
	if err == nil {
		os.Remove(getReviewPath(s.Dir))
		report.Patch = nil // the history has these changes already
		err = s.changeDisk(func(d *storedDisk) { d.Applied = work.Patches })
	}
	return report, errors.Join(err, s.noteApplying(0))
}

func (s *Session) noteApplying(patches int) error {
	s.mu.Lock()
	s.stored.Applying = patches
	s.mu.Unlock()
	return s.save()
}

// recoverApply deals with an apply whose server was killed: half of one is taken back, and a whole one counts.
func (s *Session) recoverApply(b *Sandbox) error {
	s.mu.Lock()
	applying := s.stored.Applying
	s.mu.Unlock()
	if applying == 0 {
		return nil
	}
	host, err := s.OpenHost(b)
	if err != nil {
		return err
	}
	defer host.Close()
	if _, err := host.RollBackInterrupted(); err != nil {
		return err
	}
	work, err := changesSince(s.Dir, s.storedDisk().Applied)
	if err == nil && work.Patches == applying && host.Has(work.Changes) {
		err = s.changeDisk(func(d *storedDisk) { d.Applied = applying })
	} else if err == nil {
		s.Notify("an apply was cut short earlier, and the host has none of it; apply again")
	}
	return errors.Join(err, s.noteApplying(0))
}
