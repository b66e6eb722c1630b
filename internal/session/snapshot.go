package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/internal/xdg"
)

const snapshotPrefix = "snapshot-"

// A snapshot is stored as a session that is never opened.
func snapshotsDir(dirs xdg.Dirs) string { return filepath.Join(dirs.State, "snapshots") }

func (m *Manager) readSnapshot(id, caller string) (stored, error) {
	frozen, err := readStored(filepath.Join(snapshotsDir(m.options.Dirs), filepath.Base(id)))
	if errors.Is(err, os.ErrNotExist) || err == nil && (frozen.Caller != caller || frozen.Task == nil) {
		return stored{}, fmt.Errorf("there is no snapshot %.80q; sandbox_list shows them", id)
	}
	return frozen, err
}

// Snapshot stores what a session has now, apart from its processes. The caller holds the turn.
func (m *Manager) Snapshot(s *Session) (id string, err error) {
	id = snapshotPrefix + randomSuffix()
	frozen := stored{ID: id, Name: id, Caller: s.Caller, Created: time.Now().UTC(), Dir: filepath.Join(snapshotsDir(m.options.Dirs), id)}
	if err = errors.Join(xdg.MakePrivate(frozen.Dir), s.freeze(&frozen)); err == nil {
		err = frozen.write()
	}
	if err != nil {
		return "", errors.Join(err, m.discard(frozen.Dir, frozen.Disk))
	}
	m.syncSoon()
	return id, nil
}

// DropSnapshot removes a snapshot. Sessions that began from it keep their layers.
func (m *Manager) DropSnapshot(id, caller string) error {
	frozen, err := m.readSnapshot(id, caller)
	if err != nil {
		return err
	}
	return m.discard(frozen.Dir, frozen.Disk)
}

// Fork makes a session that goes on from where s is between two commands.
func (m *Manager) Fork(ctx context.Context, s *Session) (Created, error) {
	return m.create(call.SessionKey{Caller: s.Caller, Name: NewName(s.Name)}, true, func(fresh *stored) error {
		endTurn, err := s.TakeTurn(ctx)
		if err != nil {
			return err
		}
		defer endTurn()
		return s.freeze(fresh)
	})
}

func (m *Manager) thaw(id string, fresh *stored) error {
	frozen, err := m.readSnapshot(id, fresh.Caller)
	if err != nil {
		return err
	}
	return m.inherit(frozen, fresh)
}

// freeze gives heir, a new session or snapshot, the session's files and shell.
func (s *Session) freeze(heir *stored) error {
	if s.task == nil {
		return fmt.Errorf("session %q was not made by a harness, so it has no layers to share", s.Name)
	}
	return s.whileFrozen(heir.Dir, func(frozen stored) error { return s.manager.inherit(frozen, heir) })
}

// whileFrozen calls use with the session as it is now, in layers that nothing can write.
// An idle session's changes are sealed. A busy one's are copied, for holder, while its jobs are paused.
func (s *Session) whileFrozen(holder string, use func(stored) error) error {
	store, err := s.manager.layers()
	if err != nil {
		return err
	}
	d := disk{storedDisk: s.storedDisk(), store: store, holder: s.Dir}
	if _, whole := d.soundLayers(); !whole || d.Unsettled || d.Replay || s.IsStaged() && len(d.Bases) == 0 && !d.Destroyed {
		if _, err := s.Sandbox(); err != nil {
			return err
		}
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	b, id := s.sandbox, layers.SealedID()
	if b != nil && b.disk != nil && s.RunningJobs() > 0 {
		shell := b.Shell.State().Save() // a paused one could not finish telling it
		return b.WhilePaused(func() error {
			if err := s.FlushChanges(); err != nil {
				return err
			}
			return b.Files.WithEditsBlocked(func() error {
				s.Store.Flush()
				if err := store.CopyChanges(s.Dir, holder, id); err != nil {
					return fmt.Errorf("copy the changes of a session whose jobs are running: %w", err)
				}
				frozen := s.storedCopy()
				frozen.Disk.Sealed, frozen.Shell = append(frozen.Disk.Sealed, id), &shell
				return use(frozen)
			})
		})
	}
	if b != nil && b.disk != nil {
		if s.endSandbox("its files were sealed for an export"); s.task != nil {
			s.mu.Lock()
			s.stored.Sandbox = "" // nothing is lost, so there is nothing to tell
			s.mu.Unlock()
		}
	}
	if s.storedDisk().Changed {
		if err := store.Seal(s.Dir, id); err != nil {
			return err
		}
		if err := s.changeDisk(func(d *storedDisk) { d.Sealed, d.Changed = append(d.Sealed, id), false }); err != nil {
			return err
		}
	}
	s.Store.Flush()
	return use(s.storedCopy())
}

func (s *Session) storedCopy() stored {
	s.mu.Lock()
	defer s.mu.Unlock()
	copied := s.stored
	copied.Disk.Disk = copied.Disk.Clone()
	return copied
}

// inherit shares from's layers and patches with heir, whose history starts with one record that has them all.
func (m *Manager) inherit(from stored, heir *stored) error {
	if from.Disk.Destroyed {
		return fmt.Errorf("session %q was destroyed", from.Name)
	}
	store, err := m.layers()
	if err != nil {
		return err
	}
	task := *from.Task
	task.Env = slices.Clone(task.Env)
	heir.Workspace, heir.Profile, heir.Task, heir.Shell, heir.Disk = from.Workspace, from.Profile, &task, from.Shell, from.Disk
	heir.Disk.Changed, heir.Disk.Unsettled = false, false
	// One that a reboot has damaged is rebuilt when the heir starts.
	if err := store.Hold(heir.Dir, slices.DeleteFunc(heir.Disk.IDs(), func(id string) bool { return !store.Has(id) })...); err != nil {
		return err
	}
	patches, err := workspace.OpenStore(from.Dir).PatchesOf(0)
	if err != nil || len(patches) == 0 {
		return err
	}
	if err := workspace.Share(from.Dir, heir.Dir, patches); err != nil {
		return err
	}
	for i := range patches {
		patches[i].Incidental, patches[i].Undoes, patches[i].PartlyUndoes = true, nil, nil // undo goes back no further than the fork
	}
	log, err := history.Open(heir.Dir)
	if err != nil {
		return err
	}
	return errors.Join(log.Append(history.Record{
		Kind: history.Result, Call: 1, Tool: workspace.ForkTool, Summary: "from " + from.Name, Arguments: []byte("{}"), Patches: patches,
	}), log.Close())
}

func (m *Manager) dropLayers(dir string, layered storedDisk) error {
	store, err := m.layers()
	if err != nil {
		return err
	}
	return errors.Join(layers.DropChanges(dir), store.Release(dir, layered.IDs()...))
}
