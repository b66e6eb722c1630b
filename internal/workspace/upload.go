package workspace

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace/content"
)

type upload struct {
	w       *Workspace
	top     string
	planned map[string]*Change
}

// Upload puts source, whose top is ".", at a path in the workspace, whole or not at all. It takes
// the place of files and links, whatever their modes, and merges with folders. permit may refuse a path.
func (w *Workspace) Upload(top string, source archive.Source, permit func(path string) error) (Report, error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	u := &upload{w: w, top: top, planned: map[string]*Change{}}
	if err := source(func(header *tar.Header, body io.Reader) error {
		if err := u.add(header, body); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
		return nil
	}); err != nil {
		return Report{}, fmt.Errorf("%w; nothing was changed", err)
	}
	var changes []Change
	for _, full := range slices.Sorted(maps.Keys(u.planned)) {
		if change := u.planned[full]; !change.Old.Same(change.New) {
			if err := permit(full); err != nil {
				return Report{}, err
			}
			changes = append(changes, *change)
		}
	}
	tx := w.newTransaction(changes)
	tx.overridesModes = true
	return tx.commitAtomically(ByUpload)
}

func (u *upload) locate(name string) (string, error) {
	name, err := archive.CleanName(name)
	return path.Join(u.top, name), err
}

func (u *upload) add(header *tar.Header, body io.Reader) error {
	full, err := u.locate(header.Name)
	if err != nil {
		return err
	}
	var v Version
	switch header.Typeflag {
	case tar.TypeDir:
		return u.addDir(full)
	case tar.TypeSymlink:
		v = Version{Kind: Link, Target: Name(header.Linkname)}
	case tar.TypeLink:
		first, err := u.locate(header.Linkname)
		if u.planned[first] == nil || u.planned[first].New.Kind != File {
			return cmp.Or(err, errors.New("it is a hard link to no earlier file"))
		}
		v = u.planned[first].New
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > MaxDiffedBytes {
			return fmt.Errorf("a file in the workspace may have at most %d bytes", MaxDiffedBytes)
		}
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(body, data); err != nil {
			return err
		}
		v = Version{Kind: File, Mode: uint32(header.Mode)&0o777 | 0o400}
		if err := u.w.store.putBytes(&v, content.User, data); err != nil {
			return err
		}
	default:
		return nil
	}
	change := u.plan(full)
	if change.Old.Kind == Dir || change.New.Kind == Dir {
		return fmt.Errorf("%s is a folder; remove it first, or name a file in it", printable.Line(string(change.Path)))
	}
	change.New, change.Ignored = v, u.w.isIgnored(change.Path, false)
	return u.addDir(path.Dir(full))
}

func (u *upload) addDir(dir string) error {
	for ; dir != u.w.dir; dir = path.Dir(dir) {
		switch change := u.plan(dir); {
		case change.New.Kind == Dir:
			return nil
		case change.New.Kind != Absent:
			return errors.New("it lies beneath a file or a link of the same upload")
		case change.Old.Kind == Dir:
			change.New = change.Old
		default:
			change.New, change.Ignored = newDirectoryVersion(), u.w.isIgnored(change.Path, true)
		}
	}
	return nil
}

func (u *upload) plan(full string) *Change {
	if u.planned[full] == nil {
		name := u.w.NameOf(full)
		old, _ := u.w.capture(name, nil) // the transaction tries again, and reports the failure
		u.planned[full] = &Change{Path: name, Old: old}
	}
	return u.planned[full]
}
