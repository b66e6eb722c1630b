package layers

import (
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/xdg"
)

// MaxSealed is how many sealed layers lie under a session before they are merged: a miss searches them all.
const MaxSealed = 32

// A Disk is the layers beneath one session. What it has changed since lies in its
// own folder. Each mounted folder is a part of every layer, named by its path.
type Disk struct {
	Bases  map[string]string `json:"bases,omitempty"`  // path -> the layer that it started from
	Sealed []string          `json:"sealed,omitempty"` // oldest first
}

// Clone returns a copy that shares nothing.
func (d Disk) Clone() Disk { return Disk{maps.Clone(d.Bases), slices.Clone(d.Sealed)} }

// IDs returns all its layers.
func (d Disk) IDs() []string { return slices.AppendSeq(slices.Clone(d.Sealed), maps.Values(d.Bases)) }

func changesIn(holder string) string { return filepath.Join(holder, "changes") }

// HasChanges reports whether the holder has changes that are not sealed, and whether they are intact.
func HasChanges(holder string) (exist, whole bool) {
	_, err := os.Lstat(changesIn(holder))
	return err == nil, intact(changesIn(holder))
}

// DropChanges forgets what is not sealed.
func DropChanges(holder string) error { return archive.RemoveAll(changesIn(holder)) }

// Begin must precede each sandbox that uses the holder's mounts.
func Begin(holder string) error {
	return errors.Join(os.RemoveAll(filepath.Join(holder, restingDir)), beginWriting(changesIn(holder)))
}

// Resting stands for a holder's changes until its next [Begin], in whichever process.
type Resting struct{ holder, sign string }

// Rest notes that no sandbox has the holder's changes mounted.
func Rest(holder string) Resting {
	r := Resting{holder, filepath.Join(holder, restingDir, rand.Text())}
	_, err := os.Lstat(filepath.Join(changesIn(holder), syncedFile))
	if _, whole := HasChanges(holder); whole && err != nil && os.MkdirAll(filepath.Dir(r.sign), 0o700) == nil {
		_ = os.WriteFile(r.sign, nil, 0o600) // then it is over at once
	}
	return r
}

func (r Resting) over() bool {
	_, err := os.Lstat(r.sign)
	return err != nil
}

// Mount returns the writable mount of a disk's part. base is the host folder at its bottom, or empty.
func (s Store) Mount(holder string, disk Disk, path, base string) (container.Mount, error) {
	part := xdg.Key(path)
	mount := container.Mount{Kind: container.Layered, Path: path, Writable: true}
	for _, id := range slices.Backward(disk.Sealed) {
		if dir := filepath.Join(s.Path(id), part, "upper"); !isEmpty(dir) {
			mount.Lower = append(mount.Lower, dir)
		}
	}
	if base != "" {
		mount.Lower = append(mount.Lower, base)
	}
	changes, err := filepath.EvalSymlinks(changesIn(holder))
	if err != nil {
		return mount, err
	}
	mount.Layer = filepath.Join(changes, part)
	if err := os.Mkdir(mount.Layer, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return mount, err
	}
	return mount, nil
}

func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) == 0
}

// SealedID returns the name for a new sealed layer.
func SealedID() string { return "sealed-" + strings.ToLower(rand.Text()) }

// Seal turns a holder's changes into the layer id, whatever their size. No sandbox may have them mounted.
func (s Store) Seal(holder, id string) error { return s.adopt(holder, id, changesIn(holder)) }

// CopyChanges makes, for the holder to, the layer id from the changes of from. Nothing may write them meanwhile.
func (s Store) CopyChanges(from, to, id string) error {
	return s.Make(to, id, func(layer string) error { return copyParts(changesIn(from), layer, false) })
}

// Flatten returns disk with at most [MaxSealed] sealed layers. The holder still holds the old ones.
func (s Store) Flatten(holder string, disk Disk) (Disk, error) {
	if len(disk.Sealed) <= MaxSealed {
		return disk, nil
	}
	flat := Disk{Bases: disk.Bases, Sealed: []string{SealedID()}}
	return flat, s.Make(holder, flat.Sealed[0], func(layer string) error {
		for _, id := range disk.Sealed {
			if err := copyParts(s.Path(id), layer, true); err != nil {
				return err
			}
		}
		return nil
	})
}

func copyParts(from, to string, share bool) error {
	return archive.Target{Style: archive.Layer, Share: share}.UnpackAt(to, contents(from))
}

// contents is a layer's folder without its bookkeeping.
func contents(dir string) archive.Source {
	return func(visit archive.Visit) error {
		root, err := beneath.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		return archive.Folder{Root: root, Path: "/", Unlock: true, Skip: func(name string) bool {
			part, rest, _ := strings.Cut(name, "/")
			return isBookkeeping(name) || rest == "work" && part != "files"
		}}.Entries(visit)
	}
}

// Contents is what another store needs to make the same layer.
func (s Store) Contents(id string) archive.Source { return contents(s.Path(id)) }
