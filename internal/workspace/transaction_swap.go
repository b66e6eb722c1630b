package workspace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/workspace/content"
)

// movedPrefix starts the name of a file that is between two paths. Unlike a staged file it may be the only copy, so it is never deleted.
const movedPrefix = ".mcp-runtime-moved-"

func (n Name) isMovedFile() bool { return strings.HasPrefix(path.Base(string(n)), movedPrefix) }

// rename moves an entry to a name that does not exist.
func (tx *transaction) rename(from, to Name) error {
	w := tx.w
	// Moving a directory to another parent requires write permission on the directory itself.
	return tx.withAccess(func() error { return w.raw.RenameNoReplace(w.pathOf(from), w.pathOf(to)) }, from, to.parent())
}

func (tx *transaction) unlink(name Name) error {
	return tx.withAccess(func() error { return tx.w.raw.Remove(tx.w.pathOf(name)) }, name.parent())
}

func (tx *transaction) exists(name Name) bool {
	file := tx.w.stat(name)
	defer file.close()
	return file.Kind != Absent
}

// verifyAt is [transaction.verify] for the entry at name.
func (tx *transaction) verifyAt(name Name, expected Version) error {
	file := tx.w.stat(name)
	defer file.close()
	return tx.verify(file, expected)
}

// verifyDisplaced checks the entry that has been moved from the step's path to name, before it is deleted.
func (tx *transaction) verifyDisplaced(name Name, s *step) error {
	// In this order, a writer is either found with the file open or has finished before the file is compared.
	file := tx.w.stat(name)
	err := tx.checkWriters(file, s)
	file.close()
	if err != nil {
		return err
	}
	file = tx.w.stat(name)
	defer file.close()
	return tx.verifyContent(file, s)
}

// vacate is removeOld, except that a failure also stops the step's partners.
func (tx *transaction) vacate(s *step) error {
	err := tx.removeOld(s)
	if err != nil {
		tx.failPartners(s, err)
	}
	return err
}

// removeOld removes the entry at the step's path, unless install exchanges it.
func (tx *transaction) removeOld(s *step) error {
	if s.Old.Kind == Absent {
		return nil
	}
	if s.Old.Kind == Dir {
		return tx.vacateDirectory(s)
	}
	if s.destination == nil && s.New.Kind != Absent && s.New.Kind != Dir {
		return nil
	}
	if err := tx.verifyAt(s.Path, s.Old); err != nil {
		return err
	}
	if destination := s.destination; destination != nil {
		if destination.Old.Kind == Absent && tx.exists(destination.Path) {
			destination.failure = ErrConflict
			return dependencyError{destination}
		}
		return tx.moveToTemporary(s)
	}
	displaced := tx.findStableDir(s.Path).join(beneath.TemporaryName())
	err := tx.rename(s.Path, displaced)
	if content.IsDiskFull(err) { // the directory cannot grow
		displaced = s.Path
	} else if err != nil {
		return err
	}
	if err := tx.verifyDisplaced(displaced, s); err != nil {
		if displaced != s.Path {
			tx.putBack(displaced, s.Path)
		}
		return err
	}
	if err := tx.unlink(displaced); err != nil {
		tx.putBack(displaced, s.Path)
		return err
	}
	s.isVacated, s.isDone = true, s.New.Kind == Absent
	return nil
}

func (tx *transaction) failPartners(s *step, err error) {
	s.failure = err
	for _, partner := range s.partners {
		if partner.failure == nil && !partner.isDone && !partner.isVacated {
			partner.failure = dependencyError{s}
		}
	}
}

// moveToTemporary gives the inode at the step's path a temporary name, from which its destination takes it.
func (tx *transaction) moveToTemporary(s *step) error {
	name := tx.findStableDir(s.Path).join(movedPrefix + rand.Text()[:10])
	if err := tx.rename(s.Path, name); err != nil {
		return err
	}
	s.destination.temporary = name
	s.isVacated, s.isDone = true, s.New.Kind == Absent
	return nil
}

func (tx *transaction) vacateDirectory(s *step) error {
	if s.New.Kind == Dir {
		return nil
	}
	w := tx.w
	var err error
	if entries, listErr := w.listDir(s.Path); s.destination != nil && s.destination.isActive() && listErr == nil && len(entries) == 0 {
		if err = tx.moveToTemporary(s); err == nil {
			return nil
		}
		// An overlay cannot rename a directory of a lower layer.
	}
	if s.destination != nil {
		s.destination.source, s.destination = nil, nil
	}
	err = tx.withAccess(func() error { return w.raw.Rmdir(w.pathOf(s.Path)) }, s.Path.parent())
	switch isOccupied := errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST); {
	case isOccupied && s.New.Kind == Absent:
		s.isKept = true
	case isOccupied:
		return errDirNotEmpty
	case errors.Is(err, unix.ENOTDIR):
		return ErrConflict
	case err == nil || errors.Is(err, unix.ENOENT):
		s.isVacated, s.isDone = true, s.New.Kind == Absent
	default:
		return err
	}
	return nil
}

// putBack returns an entry from a temporary name to name. If name is taken, it gets a visible name beside that.
func (tx *transaction) putBack(temporary, name Name) bool {
	_ = tx.withAccess(func() error { // the rename fails too if this does
		dir, err := tx.w.raw.MkdirAll(tx.w.pathOf(name.parent()), 0o777)
		dir.Close()
		return err
	}, name.parent())
	if tx.rename(temporary, name) == nil {
		return true
	}
	visible := temporary.parent().join(fmt.Sprintf("%.200s.conflict-%s", path.Base(string(name)), strings.ToLower(rand.Text()[:6])))
	if tx.rename(temporary, visible) != nil {
		visible = temporary
	}
	tx.notes = append(tx.notes, fmt.Sprintf("a version of %s could not be put back there, and is at %s", printable.Line(string(name)), printable.Line(string(visible))))
	return false
}

// discardTemporary deletes the step's staged file, or returns its moved file to where that came from.
func (tx *transaction) discardTemporary(s *step) {
	switch {
	case s.temporary == "":
	case s.source == nil:
		_ = tx.w.withAccess(func() error { return tx.w.raw.Remove(tx.w.pathOf(s.temporary)) }, s.temporary.parent()) // it is only a copy
	case tx.putBack(s.temporary, s.source.Path):
		s.source.isVacated, s.source.isDone = false, false
		s.source.failure = cmp.Or[error](s.source.failure, dependencyError{s})
		tx.keepAncestors(s.source.Path)
	}
	s.temporary = ""
}

// keepAncestors cancels the removal of the directories that putBack has created again for name.
func (tx *transaction) keepAncestors(name Name) {
	for dir := name.parent(); dir != rootName; dir = dir.parent() {
		if s := tx.names[dir]; s != nil && s.Old.Kind == Dir && s.isVacated {
			s.isVacated, s.isDone, s.isKept = false, false, true
			s.failure = cmp.Or(s.failure, tx.setMetadata(dir, &step{New: s.Old}, false))
		}
	}
}

// updateInode modifies a file that keeps its inode, at its path or at its temporary name.
func (tx *transaction) updateInode(s *step) error {
	if s.New.Kind != File || s.method == replaceInode {
		return nil
	}
	name, current := s.Path, s.Old
	if s.source != nil {
		if s.temporary == "" {
			return dependencyError{s.source}
		}
		name, current = s.temporary, s.source.Old
	}
	file := tx.w.stat(name)
	defer file.close()
	rewritten, isRewritten := tx.rewritten[current.ID]
	isWritten := s.method == rewriteInPlace && (!isRewritten || !rewritten.hasSameContent(s.New))
	if err := tx.verifyContent(file, &step{Old: current}); err != nil && (s.source == nil || isWritten) {
		return err
	}
	if isWritten {
		if err := tx.rewrite(name, s.New, current); err != nil {
			return err
		}
	}
	// Each name applies its own rule for the time, even if another name's step has written the content.
	err := tx.setMetadata(name, s, s.method == rewriteInPlace)
	if err != nil && !isWritten {
		return err
	}
	result := tx.readResult(name, s)
	tx.rewritten[current.ID] = result
	if s.source == nil {
		tx.complete(s)
	}
	return err
}

// rewrite overwrites the file at name with target. If that fails, it writes previous back.
func (tx *transaction) rewrite(name Name, target, previous Version) error {
	w := tx.w
	return tx.withAccess(func() error {
		file, err := w.raw.OpenExact(w.pathOf(name), unix.O_WRONLY|unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		defer file.Close()
		// The lease makes other programs' opens wait until the file is complete. It is unavailable if one has it open.
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		if err = w.store.writeContent(file, target); err != nil && w.store.writeContent(file, previous) != nil {
			return fmt.Errorf("it was left incomplete: %w", stripPath(err))
		}
		return err
	}, name)
}

// install puts the step's New entry at its path.
func (tx *transaction) install(s *step) error {
	switch {
	case s.isDone || s.New.Kind == Absent:
		return nil
	case s.New.Kind == Dir:
		return tx.installDirectory(s)
	case s.source != nil && s.temporary == "":
		return dependencyError{s.source}
	case s.source == nil:
		if err := tx.stageLate(s); err != nil || s.isDone {
			return err
		}
	}
	if s.Old.Kind != Absent && !s.isVacated {
		return tx.exchange(s)
	}
	err := tx.rename(s.temporary, s.Path)
	if errors.Is(err, unix.EEXIST) {
		return ErrConflict
	} else if beneath.Missing(err) || errors.Is(err, unix.ELOOP) {
		return errParentNotDir
	} else if err != nil {
		return err
	}
	s.temporary = ""
	tx.complete(s)
	return nil
}

// stageLate provides the temporary file of a step that is a hard link, or that stageEarly had no space for.
func (tx *transaction) stageLate(s *step) error {
	if tx.stageHardLink(s) || s.temporary != "" {
		return nil
	}
	err := tx.stage(s)
	if !content.IsDiskFull(err) || s.New.Kind != File {
		return err
	}
	if tx.stageWithoutSpace(s) {
		return nil
	}
	if err = tx.w.store.contents.RetryWithReserve(func() error { return tx.stage(s) }); !content.IsDiskFull(err) {
		return err
	}
	// Overwriting the file reuses its own blocks, unless they are the store's too.
	if s.Old.Kind != File || s.isVacated || tx.w.describe(s.Path).Links > 0 {
		return err
	}
	s.method = rewriteInPlace
	return tx.updateInode(s)
}

// stageHardLink stages the step's New file as another name of the inode that it had, if that has the right content.
func (tx *transaction) stageHardLink(s *step) bool {
	if s.New.Links == 0 || s.Regenerable {
		return false
	}
	w, dir := tx.w, tx.findStableDir(s.Path)
	for _, other := range []Name{tx.placed[s.New.ID], s.linkTo} {
		target := s.New
		if placed := tx.names[other]; placed != nil && placed.isDone && target.Hash == "" {
			target.ModTime = placed.New.ModTime
		}
		name := dir.join(beneath.TemporaryName())
		if other != "" && w.isAt(other, target) && tx.withAccess(func() error { return w.raw.Link(w.pathOf(other), w.pathOf(name)) }, other, dir) == nil {
			tx.discardTemporary(s)
			s.temporary = name
			return true
		}
	}
	return false
}

// exchange swaps the step's temporary entry with the one at its path, and swaps back unless the displaced one is as expected.
func (tx *transaction) exchange(s *step) error {
	w := tx.w
	swap := func() error {
		return tx.withAccess(func() error { return w.raw.Exchange(w.pathOf(s.temporary), w.pathOf(s.Path)) }, s.temporary.parent(), s.Path.parent())
	}
	if err := tx.verifyAt(s.Path, s.Old); err != nil {
		return err
	}
	incoming := w.stat(s.temporary)
	incoming.close()
	if err := swap(); beneath.Missing(err) {
		return ErrConflict
	} else if err != nil {
		return err
	}
	err := tx.verifyDisplaced(s.temporary, s)
	if err == nil {
		_ = tx.unlink(s.temporary) // its content is stored
		s.temporary = ""
		tx.complete(s)
		return nil
	}
	// If the path has been saved again since the exchange, both versions are the user's.
	if swap() != nil || tx.verifyAt(s.temporary, incoming.Version) != nil {
		tx.putBack(s.temporary, s.Path)
		s.temporary = ""
	}
	return err
}

func (tx *transaction) installDirectory(s *step) error {
	if s.Old.Kind == Dir {
		return nil
	}
	w := tx.w
	var err error
	if s.temporary != "" {
		if err = tx.rename(s.temporary, s.Path); err == nil {
			s.temporary = ""
		}
	} else {
		err = tx.withAccess(func() error { return w.raw.Mkdir(w.pathOf(s.Path), s.New.Mode|0o700) }, s.Path.parent())
	}
	switch {
	case errors.Is(err, unix.EEXIST) && w.raw.IsDir(w.pathOf(s.Path)): // another program has just created it
		s.isKept = true
		return nil
	case errors.Is(err, unix.EEXIST):
		return ErrConflict
	case beneath.Missing(err) || errors.Is(err, unix.ELOOP):
		return errParentNotDir
	}
	s.isDone = err == nil
	return err
}

// finishDirectory comes last, since a directory's mode may forbid creating its entries.
func (tx *transaction) finishDirectory(s *step) (err error) {
	if s.New.Kind != Dir {
		return nil
	}
	// A tool's new directory keeps the set-group-ID bit and the access control list that it inherited.
	if s.Old.Kind == Dir || !s.New.ID.IsZero() || s.New.Mode != 0o777&^beneath.Umask() {
		err = tx.setMetadata(s.Path, s, false)
	}
	if err == nil || s.isDone {
		tx.complete(s)
	}
	return err
}

// readResult returns the version that the step has given to the entry at name.
func (tx *transaction) readResult(name Name, s *step) Version {
	file := tx.w.inspect(name)
	defer file.close()
	result := file.Version
	if result.Kind != s.New.Kind || result.Size != s.New.Size {
		return s.New // another program has changed it already
	}
	result.copyContentFrom(s.New)
	// A stored object is verified by the time that it had when it was stored, unless its hash is known.
	if result.Hash == "" && result.ModTime != s.New.ModTime || s.movedObject.Pack != "" {
		result.Ref = content.Ref{}
	}
	if original := s.New.originalID(); original != result.ID {
		result.Restores = original
	}
	return result
}

func (tx *transaction) complete(s *step) {
	if s.New.Links > 0 {
		tx.placed[s.New.ID] = s.Path
	}
	s.New, s.isDone = tx.readResult(s.Path, s), true
}
