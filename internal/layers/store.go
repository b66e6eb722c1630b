// Package layers keeps the unchanging folders that overlays are made of: copies
// of workspaces, unpacked images, and what sessions had changed when they were
// sealed. Sessions, snapshots and image names share them.
//
// A holder is a folder with a hard link to each of its layers' count file, so
// the filesystem counts references, and removing a holder lets go of them.
package layers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/reclaim"
	"mcp-runtime/internal/xdg"
)

// The entries of a layer's folder, beside its parts.
const (
	countFile  = "count"
	bootLink   = "boot"   // to the id of the boot that wrote it
	syncedFile = "synced" // it has since reached the disk
)

const (
	heldDir     = "held"    // in a holder
	restingDir  = "resting" // likewise
	draftPrefix = "draft-"  // a layer that is being made or removed
)

// A Store is one user's layers. Several processes may use it at once.
type Store struct{ dir string }

// Open returns the store in a state folder. Its version is part of its path.
func Open(state string) (Store, error) {
	dir := Locate(state).dir
	if err := errors.Join(xdg.MakePrivate(state), os.MkdirAll(dir, 0o700)); err != nil {
		return Store{}, err
	}
	dir, err := filepath.EvalSymlinks(dir) // no mount's source may lead through a link
	return Store{dir}, err
}

// Locate returns the store in a state directory without creating it, for measuring and collecting.
func Locate(state string) Store { return Store{filepath.Join(state, "layers", "v1")} }

// Dir returns the directory that contains all layers.
func (s Store) Dir() string { return s.dir }

// Path returns a layer's folder.
func (s Store) Path(id string) string { return filepath.Join(s.dir, filepath.Base(id)) }

// Files returns the folder of a layer that [Store.Make] made.
func (s Store) Files(id string) string { return s.Path(id) + "/files" }

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return "boot-" + strings.TrimSpace(string(id))
})

// intact reports whether dir has all that was written to it. After a power cut, what was not synced may have holes.
func intact(dir string) bool {
	if boot, _ := os.Readlink(filepath.Join(dir, bootLink)); boot == bootID() {
		return true
	}
	_, err := os.Lstat(filepath.Join(dir, syncedFile))
	return err == nil
}

// Has reports whether a layer exists and is intact.
func (s Store) Has(id string) bool { return intact(s.Path(id)) }

// beginWriting marks dir as good for this boot only.
func beginWriting(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	os.Remove(filepath.Join(dir, syncedFile))
	if boot, _ := os.Readlink(filepath.Join(dir, bootLink)); boot == bootID() {
		return nil
	}
	os.Remove(filepath.Join(dir, bootLink))
	return os.Symlink(bootID(), filepath.Join(dir, bootLink))
}

// Sync makes every layer, and the changes of holders that are still resting, outlast a reboot.
func (s Store) Sync(resting ...Resting) error {
	var unsynced []string
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		dir := s.Path(entry.Name())
		if _, err := os.Lstat(filepath.Join(dir, syncedFile)); err != nil && !strings.HasPrefix(entry.Name(), draftPrefix) && intact(dir) {
			unsynced = append(unsynced, dir)
		}
	}
	if resting = slices.DeleteFunc(resting, Resting.over); len(unsynced)+len(resting) == 0 {
		return nil
	}
	if err := s.syncFilesystem(); err != nil {
		return err
	}
	for _, dir := range unsynced {
		_ = os.WriteFile(filepath.Join(dir, syncedFile), nil, 0o600) // it may have been freed
	}
	for _, r := range resting {
		_ = os.Rename(r.sign, filepath.Join(changesIn(r.holder), syncedFile)) // fails if it has been written since
	}
	return nil
}

func (s Store) syncFilesystem() error {
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// locked keeps a layer from being freed while it is taken.
func (s Store) locked(do func() error) error { return hostfile.WithLock(s.dir, do) }

// ErrMissing means that a layer is gone, or did not reach the disk before a reboot.
var ErrMissing = errors.New("a stored layer is missing")

// Hold keeps layers for as long as holder exists.
func (s Store) Hold(holder string, ids ...string) error {
	return s.locked(func() error {
		for _, id := range ids {
			if err := s.hold(holder, id); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Store) hold(holder, id string) error {
	if !s.Has(id) {
		return fmt.Errorf("%w: %s", ErrMissing, id)
	}
	link := filepath.Join(holder, heldDir, id)
	if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
		return err
	}
	os.Remove(link) // it may be of an earlier layer by that name
	return os.Link(filepath.Join(s.Path(id), countFile), link)
}

// Make holds the layer id, and first has fill make it in an empty folder if there is none.
func (s Store) Make(holder, id string, fill func(dir string) error) error {
	if err := s.Hold(holder, id); !errors.Is(err, ErrMissing) {
		return err
	}
	// Whoever comes second waits, rather than doing the same work.
	draft := s.Path(draftPrefix + id)
	lock, err := lockDraft(draft)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer archive.RemoveAll(draft) //nolint:errcheck // gc takes what is left
	if err := s.Hold(holder, id); !errors.Is(err, ErrMissing) {
		return err
	}
	fresh := filepath.Join(draft, rand.Text())
	if err := beginWriting(fresh); err != nil {
		return err
	}
	if err := fill(fresh); err != nil {
		return err
	}
	return s.adopt(holder, id, fresh)
}

// lockDraft makes a folder and locks it, so that nobody takes it for abandoned.
func lockDraft(draft string) (*os.File, error) {
	for {
		if err := os.MkdirAll(draft, 0o700); err != nil {
			return nil, err
		}
		dir, err := os.Open(draft)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		var stat unix.Stat_t
		if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX); err == nil && unix.Fstat(int(dir.Fd()), &stat) == nil && stat.Nlink > 0 {
			return dir, nil
		}
		if dir.Close(); err != nil {
			return nil, err
		}
	}
}

// adopt moves dir into the store as the layer id.
func (s Store) adopt(holder, id, dir string) error {
	if err := os.WriteFile(filepath.Join(dir, countFile), nil, 0o600); err != nil {
		return err
	}
	return s.locked(func() error {
		if !s.Has(id) {
			// Those who held a damaged one hold it again when they next start.
			if err := errors.Join(archive.RemoveAll(s.Path(id)), os.Rename(dir, s.Path(id))); err != nil {
				return err
			}
		}
		return s.hold(holder, id)
	})
}

// Release lets go of some of a holder's layers, and frees those of them that nothing else holds.
func (s Store) Release(holder string, ids ...string) (err error) {
	for _, id := range ids {
		os.Remove(filepath.Join(holder, heldDir, id))
		if !strings.HasPrefix(id, basePrefix) { // the next session is likely to want a base again
			err = errors.Join(err, s.Free(context.Background(), reclaim.NewRemover(), id))
		}
	}
	return err
}
