package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/image"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/shell"
)

const (
	// workspacePart names the workspace in a session's layers, wherever it is mounted.
	workspacePart = "workspace"
	// profilePatience bounds an image's login scripts.
	profilePatience = 30 * time.Second
)

// storedDisk is what session.json has of a session's layers.
type storedDisk struct {
	layers.Disk
	ImageName string `json:"image_name,omitempty"` // as it was asked for
	Image     string `json:"image,omitempty"`      // with its digest
	Commit    string `json:"commit,omitempty"`     // that the workspace's base had checked out

	Changed   bool `json:"changed,omitempty"`   // there are changes that are not sealed
	Unsettled bool `json:"unsettled,omitempty"` // some of them may be in no patch
	Replay    bool `json:"replay,omitempty"`    // layers were lost, and the patches are not back yet
	Applied   int  `json:"applied,omitempty"`   // how many of the history's patches the host has
	Since     int  `json:"since,omitempty"`     // how many of them are older than the base
	Destroyed bool `json:"destroyed,omitempty"` // only the history is left
}

// A disk is a session's layers, ready for one sandbox.
type disk struct {
	storedDisk
	store  layers.Store
	holder string
	image  *devenv.Image // nil without one
	base   string        // the folder at the bottom of a staged workspace
	top    *beneath.Root // of that workspace, once it is mounted

	mounts map[string]container.Mount // those that are layered, by path; guarded by the sandbox's envMu
}

// IsStaged reports whether the session works on a private copy of its workspace.
func (s *Session) IsStaged() bool { return s.Mode == Staged || s.task != nil }

// Image returns the pinned name of the session's image, if it has one.
func (s *Session) Image() string { return s.storedDisk().Image }

func (s *Session) storedDisk() storedDisk {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.stored.Disk
	d.Disk = d.Clone()
	return d
}

func (s *Session) changeDisk(change func(*storedDisk)) error {
	s.mu.Lock()
	change(&s.stored.Disk)
	s.mu.Unlock()
	return s.save()
}

// openDisk returns nil for a session that has no layers. It needs s.lifecycle.
func (s *Session) openDisk(settings config.Sandbox) (_ *disk, err error) {
	d := &disk{storedDisk: s.storedDisk(), holder: s.Dir, mounts: map[string]container.Mount{}}
	if d.Destroyed {
		return nil, errors.New("it was destroyed, and only its history is kept")
	} else if !s.IsStaged() && settings.Image == "" {
		return nil, nil
	}
	if d.store, err = s.manager.layers(); err != nil {
		return nil, err
	}
	if d.Bases == nil {
		d.Bases = map[string]string{}
	}
	_ = archive.RemoveAll(filepath.Join(s.Dir, viewsDir)) // of language servers that were killed
	if err := s.openImage(d, settings); err != nil {
		return nil, err
	}
	if err := s.dropDamaged(d); err != nil {
		return nil, err
	}
	if err := s.openBase(d); err != nil {
		return nil, err
	}
	deep := d.Sealed
	if d.Disk, err = d.store.Flatten(s.Dir, d.Disk); err != nil {
		return nil, err
	}
	d.Changed = true
	if err := errors.Join(layers.Begin(s.Dir), d.store.Hold(s.Dir, d.IDs()...), s.keepDisk(d)); err != nil || len(deep) == len(d.Sealed) {
		return d, err
	}
	return d, d.store.Release(s.Dir, deep...)
}

func (s *Session) keepDisk(d *disk) error {
	return s.changeDisk(func(stored *storedDisk) {
		applied := stored.Applied
		*stored = d.storedDisk
		stored.Disk, stored.Unsettled, stored.Applied = d.Clone(), s.IsStaged(), applied
	})
}

func (s *Session) openImage(d *disk, settings config.Sandbox) error {
	if settings.Image != d.ImageName {
		if d.Image != "" {
			_ = d.store.Release(s.Dir, d.Bases["/"]) // gc takes what is left
		}
		d.ImageName, d.Image = settings.Image, ""
		delete(d.Bases, "/")
		s.mu.Lock()
		s.stored.Shell = nil // its variables are another system's
		s.mu.Unlock()
	}
	if settings.Image == "" {
		return nil
	}
	images, err := image.Open(s.manager.options.Dirs.State)
	if err != nil {
		return err
	}
	pinned, err := s.manager.useImage(context.Background(), images, s.Dir, cmp.Or(d.Image, d.ImageName), settings)
	if err != nil {
		return err
	}
	own, err := images.Settings(pinned)
	d.Image, d.Bases["/"] = pinned.Pinned(), pinned.Layer()
	d.image = &devenv.Image{Root: d.store.Files(pinned.Layer()), Env: own.Env, User: cmp.Or(settings.User, own.User)}
	return err
}

// soundLayers counts the sealed layers that can be built on, and says whether the changes over them can.
func (d *disk) soundLayers() (sealed int, changes bool) {
	for _, id := range d.Bases {
		if !d.store.Has(id) {
			return 0, false
		}
	}
	if i := slices.IndexFunc(d.Sealed, func(id string) bool { return !d.store.Has(id) }); i >= 0 {
		return i, false
	}
	exist, whole := layers.HasChanges(d.holder)
	return len(d.Sealed), whole || !exist && !d.Changed
}

// dropDamaged lets go of every layer from the first that is missing, or that a reboot may have left with holes.
func (s *Session) dropDamaged(d *disk) error {
	sound, whole := d.soundLayers()
	if whole {
		return nil
	}
	dropped := d.Sealed[sound:]
	d.Sealed, d.Replay = d.Sealed[:sound], true
	for part, id := range d.Bases {
		if !d.store.Has(id) && part != workspacePart {
			delete(d.Bases, part)
		}
	}
	return errors.Join(s.keepDisk(d), layers.DropChanges(s.Dir), d.store.Release(s.Dir, dropped...))
}

// surroundLayers does nothing with a nil disk.
func (s *Session) surroundLayers(d *disk, options *devenv.Options) {
	if d == nil {
		return
	}
	if options.Image = d.image; s.task != nil {
		// Tasks share no caches, or one attempt could plant results for another.
		options.CacheKey, options.Detached = "", s.task.InImage || s.task.Ref != ""
	}
}

// openStaged opens the private copy of the workspace, in a sandbox that has just been prepared.
func (s *Session) openStaged(b *Sandbox) error {
	top, err := b.CloneMount(s.Workspace)
	if err != nil {
		return fmt.Errorf("open the staged workspace: %w", err)
	}
	b.disk.top = beneath.NewRoot(top)
	return s.openFiles(b)
}

// stage points a guard at the private copy, if there is one.
func (d *disk) stage(options *guard.Options) {
	if d != nil && d.top != nil {
		options.Staged, options.GitDirs = d.top, nil
	}
}

// close does nothing on nil.
func (d *disk) close() {
	if d != nil && d.top != nil {
		d.top.Close()
	}
}

// mount returns the mounts of an environment, with layers in place of those that the session keeps for itself.
func (s *Session) mount(b *Sandbox, mounts []container.Mount) (_ []container.Mount, err error) {
	d := b.disk
	if d == nil {
		return mounts, nil
	}
	for i, m := range mounts {
		part, base := m.Path, m.Source
		switch {
		case m.Path == "/":
			part, m.Writable = d.Bases["/"], true
		case m.Kind == container.Bind && m.Path == s.Workspace && s.IsStaged():
			part, base = workspacePart, d.base
		case m.Kind == container.Bind && slices.Contains(b.env.GitDirs, m.Path) && s.IsStaged():
			if d.Bases[part] == "" {
				if d.Bases[part], _, err = d.store.CopyBase(s.Dir, m.Path); err != nil {
					return nil, err
				}
				err = s.keepDisk(d)
			}
			base, m.Watched = d.store.Files(d.Bases[part]), false
		case s.task != nil && (m.Kind == container.Cache || m.Kind == container.Scratch && m.Path != "/dev/shm"):
			m.Writable = true
		default:
			continue
		}
		if err == nil {
			mounts[i], err = d.store.Mount(s.Dir, d.Disk, part, base)
		}
		if err != nil {
			return nil, err
		}
		mounts[i].Path, mounts[i].Writable, mounts[i].Watched, mounts[i].Optional = m.Path, m.Writable, m.Watched, m.Optional
		d.mounts[m.Path] = mounts[i]
	}
	return mounts, nil
}

// recoverFiles makes the files and the patches agree again, after a crash or the loss of layers.
func (s *Session) recoverFiles(b *Sandbox) error {
	d := b.disk
	if d == nil || !d.Replay && !d.Unsettled {
		return nil
	} else if !s.IsStaged() || s.Mode == ReadOnly {
		if d.Replay {
			s.Notify("The sandbox's layers were removed, or not yet on the disk at a reboot. Lost: what had been changed outside the workspace.")
		}
		d.Replay = false
		return s.keepDisk(d)
	}
	patches, err := s.Store.PatchesOf(0)
	if err != nil {
		return err
	}
	patches = patches[min(d.Since, len(patches)):]
	changes, err := s.Store.Load(patches)
	if err != nil {
		return err
	}
	if d.Replay {
		lost, err := b.Files.Replay(changes)
		if err != nil {
			return fmt.Errorf("rebuild the workspace from its patches: %w", err)
		}
		s.Notify("The sandbox's layers were missing, or not yet on the disk at a reboot, so the workspace was rebuilt from its base and %d stored patches. "+
			"Lost: what had been changed outside the workspace, and inside it %s.", len(patches), cmp.Or(lost, "nothing that was recorded"))
		d.Replay = false
		return s.keepDisk(d)
	}
	base, err := beneath.OpenRoot(d.base)
	if err != nil {
		return err
	}
	defer base.Close()
	report, err := b.Files.Reconcile(base, changes)
	if report.Patch == nil {
		return err
	}
	number := s.NextCall()
	s.Notify("A command that was cut short had changed %d paths. They are kept, as call %d.", len(report.Changes), number)
	return s.Record(history.Record{
		Kind: history.Result, Call: number, Tool: "recovery", Summary: "changes of a command that was cut short",
		Arguments: []byte("{}"), Patches: []history.Patch{*report.Patch},
	})
}

// survivors says what a new sandbox has of the last one's files, and what not.
func (s *Session) survivors(d *disk) (kept, lost string) {
	switch {
	case d != nil && d.Replay:
		return "$OUTPUT_DIR and the history", "running jobs"
	case s.task != nil || d != nil && d.image != nil:
		return "all files outside /dev/shm, and the history", "running jobs, /dev/shm"
	}
	return "the workspace, $OUTPUT_DIR, build caches and the history", "running jobs, /tmp and files in the home folder"
}

// logIn gives a new shell what the image's profile sets up. An image without bash has none.
func (s *Session) logIn(b *Sandbox) {
	ctx, cancel := context.WithTimeout(context.Background(), profilePatience)
	defer cancel()
	capture := s.NewCapture()
	capture.Mirror(io.Discard, io.Discard)
	outcome, _ := b.Shell.Run(ctx, shell.Command{Script: devenv.ImageProfile}, capture)
	if capture.Finish(); outcome.Stopped {
		s.Notify("the image's shell profile took more than %s, so the shell starts without it", profilePatience)
	} else if outcome.Leftover != nil {
		s.AddJob(b, outcome.Leftover, Origin{Summary: "started by the image's shell profile"})
	}
}

// useImage has holder hold an image. The one that the configuration names is pinned beside that, for other machines too.
func (m *Manager) useImage(ctx context.Context, images image.Store, holder, name string, settings config.Sandbox) (image.Image, error) {
	if name != settings.Image || settings.ImageFile == "" || m.options.Candidate != nil && m.options.Candidate(name) {
		return images.Use(ctx, holder, name)
	}
	return images.UsePinned(ctx, holder, name, lockfile.Beside(settings.ImageFile))
}
