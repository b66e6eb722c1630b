package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace/content"
)

// An Edit collects changes to files, which are applied atomically. Its paths are absolute and free of links.
type Edit struct {
	w       *Workspace
	read    map[Name]Version
	changes []Change
}

// EditOptions configure [Workspace.Edit].
type EditOptions struct {
	Source string // of the patch
	// AllowUnstored makes the edit even if what it replaces cannot be stored. Otherwise that fails with a [StoreError].
	AllowUnstored bool
}

// Edit runs plan, which reads and writes through the Edit, and then makes its changes. Edits run one at a time.
func (w *Workspace) Edit(options EditOptions, plan func(*Edit) error) (Report, error) {
	w.editing.Lock()
	defer w.editing.Unlock()
	e := &Edit{w: w, read: map[Name]Version{}}
	if err := plan(e); err != nil {
		return Report{}, err
	}
	tx := w.newTransaction(append(e.changes, e.listLinkedChanges()...))
	tx.allowsUnstored = options.AllowUnstored
	tx.resolveHierarchy(hierarchyOptions{})
	report, err := tx.commitAtomically(options.Source)
	if errors.Is(err, ErrConflict) {
		return report, fmt.Errorf("%w; read it again, and repeat the edit", err)
	}
	return report, err
}

// listLinkedChanges returns the changes that rewriting files in place makes to their other hard links.
func (e *Edit) listLinkedChanges() (linked []Change) {
	getLinks := sync.OnceValue(e.w.buildLinkIndex)
	for _, change := range e.changes {
		if change.Old.Links == 0 || change.New.Kind != File || e.w.staged || isSharedWithCache(change.Path) {
			continue
		}
		for _, name := range e.w.findNames(getLinks(), change.Old.ID) {
			hasName := func(other Change) bool { return other.Path == name }
			if !slices.ContainsFunc(e.changes, hasName) && !slices.ContainsFunc(linked, hasName) {
				linked = append(linked, Change{Path: name, Old: change.Old, New: change.New, Ignored: e.w.isIgnored(name, false)})
			}
		}
	}
	return linked
}

// HoldEdits keeps other holders waiting until release, for several edits that belong together.
func (w *Workspace) HoldEdits() (release func()) {
	w.series.Lock()
	return w.series.Unlock
}

// Read returns a file or a link, or nil if nothing is there.
func (e *Edit) Read(path string) (*patch.File, error) {
	name := e.w.NameOf(path)
	file := e.w.inspect(name)
	defer file.close()
	e.read[name] = file.Version
	switch {
	case file.Kind == Absent:
		return nil, nil
	case file.Kind == Link:
		return &patch.File{Path: string(name), Mode: fs.ModeSymlink, Data: []byte(file.Target)}, nil
	case file.Kind == Unknown:
		return nil, file.err
	case file.Kind != File:
		return nil, fmt.Errorf("%s is not a regular file", printable.Line(string(name)))
	case file.Size > MaxDiffedBytes:
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", printable.Line(string(name)), file.Size, MaxDiffedBytes)
	}
	// Unlike undo, a tool reads only what the file's mode lets it.
	if _, err := file.node.Open(); err != nil || file.Mode&0o400 == 0 && file.Owner == nil && getProcessOwner()[0] != 0 {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrPermission}
	}
	data, err := file.read()
	if err != nil {
		return nil, err
	}
	file.data = data
	if file.allocatedBytes() < file.Size {
		file.Hash = history.Hash(data) // the transaction stores it with its holes
	} else {
		_ = e.w.store.putBytes(&file.Version, content.User, data) // the transaction tries again, and reports the failure
	}
	e.read[name] = file.Version
	return &patch.File{Path: string(name), Mode: fs.FileMode(file.Mode & 0o777), Data: data}, nil
}

// CheckFresh fails if a file, which has been Read, differs from the version that the model or the user last saw.
func (e *Edit) CheckFresh(path string) error {
	name := e.w.NameOf(path)
	return e.w.store.seen.checkFresh(name, e.read[name])
}

// Write gives a path that has been Read new content, or with a nil file deletes
// it. Of the mode, only what git records counts: a link, and executable or not.
func (e *Edit) Write(path string, file *patch.File) error {
	w, name := e.w, e.w.NameOf(path)
	change := Change{Path: name, Old: e.read[name], Ignored: w.isIgnored(name, false)}
	switch {
	case file == nil:
	case file.Mode&fs.ModeSymlink != 0:
		change.New = Version{Kind: Link, Target: Name(file.Data)}
	case len(file.Data) > MaxDiffedBytes:
		return fmt.Errorf("a file that tools write may have at most %d bytes", MaxDiffedBytes)
	case change.Old.Kind == File && change.Old.Mode&0o200 == 0:
		return fmt.Errorf("%s is read-only; make it writable first if that is meant", printable.Line(string(name)))
	default:
		change.New = Version{Kind: File, Mode: chooseMode(change.Old, file.Mode), data: file.Data}
		_ = w.store.putBytes(&change.New, content.User, file.Data) // a diff names it if it is not stored
	}
	if !change.isNoOp() {
		e.changes = append(e.changes, change)
	}
	return nil
}

func chooseMode(old Version, requested fs.FileMode) uint32 {
	mode := 0o666 &^ beneath.Umask()
	if old.Kind == File {
		mode = old.Mode
	}
	switch executable := requested&0o100 != 0; {
	case executable == (mode&0o100 != 0):
		return mode
	case executable:
		return mode | mode&0o444>>2
	}
	return mode &^ 0o111
}
