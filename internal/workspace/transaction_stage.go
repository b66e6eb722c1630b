package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

// racyWindow is how long after a write a second one could leave the same modification time.
const racyWindow = 2 * time.Second

// withAccess is [Workspace.withAccess] if the transaction overrides modes.
func (tx *transaction) withAccess(operation func() error, names ...Name) error {
	if tx.overridesModes || tx.isUnconditional {
		return tx.w.withAccess(operation, names...)
	}
	return operation()
}

// verify fails with [ErrConflict] unless file is the same inode as expected, and unmodified.
func (tx *transaction) verify(file *liveFile, expected Version) error {
	if rewritten, exists := tx.rewritten[expected.ID]; exists {
		expected = rewritten
	}
	if tx.w.staged { // an overlay gives a file another inode when it is first changed or renamed
		expected.ID = file.ID
	}
	switch {
	case file.Kind == Unknown:
		return file.err
	case tx.isUnconditional && file.Kind == expected.Kind:
		return nil
	case file.Kind != expected.Kind || file.revision() != expected.revision() || file.Mode != expected.Mode || file.Target != expected.Target:
		return ErrConflict
	}
	return nil
}

// verifyContent is verify for a file that is being destroyed. It also catches a write within one tick of the previous one.
func (tx *transaction) verifyContent(file *liveFile, s *step) error {
	if err := tx.verify(file, s.Old); err != nil || file.Kind != File || tx.isUnconditional {
		return err
	}
	if _, isRewritten := tx.rewritten[file.ID]; !isRewritten && s.Old.Hash != "" && time.Since(file.node.ModTime()).Abs() < racyWindow {
		if !file.hasContentOf(s.Old) {
			return ErrConflict
		}
	}
	return nil
}

func (f *liveFile) hasContentOf(v Version) bool {
	if v.data == nil {
		f.addHash()
		return f.Hash == v.Hash
	}
	data, err := f.read()
	return err == nil && bytes.Equal(data, v.data)
}

// checkWriters fails if a program would go on writing to a file that is about to lose its name.
func (tx *transaction) checkWriters(file *liveFile, s *step) error {
	if file.Kind == File && s.Old.Links == 0 && !tx.ignoresWriters && !tx.isUnconditional && !s.Regenerable && file.node.CheckWriters() == beneath.InUse {
		return errOpenForWriting
	}
	return nil
}

// preserve decides what becomes of the inode at the step's path, and stores its content if that is destroyed.
func (tx *transaction) preserve(s *step) error {
	if s.Old.Kind != File {
		return nil
	}
	file := tx.w.stat(s.Path)
	defer file.close()
	if err := tx.verify(file, s.Old); err != nil {
		return err
	}
	// The inode goes on at another path, or at this one.
	successor := s
	if s.destination != nil {
		successor = s.destination
	}
	method := tx.chooseMethod(file, s, successor)
	if s.destination != nil && method == replaceInode {
		s.destination.source, s.destination = nil, nil
	} else if method != replaceInode {
		successor.method = method
	}
	if method == updateMetadata || tx.isUnconditional {
		return nil
	}
	if method == replaceInode {
		if err := tx.checkWriters(file, s); err != nil {
			return err
		}
	}
	return tx.storeOld(file, s, method == replaceInode)
}

// chooseMethod returns how the inode of file, at the path of s, is brought to the New version of successor.
func (tx *transaction) chooseMethod(file *liveFile, s, successor *step) updateMethod {
	target := successor.New
	isSameInode := target.ID == file.ID || target.ID.IsZero()
	switch {
	case target.Kind != File || !isSameInode || tx.isUnconditional || successor.needsOwnInode:
		return replaceInode
	case successor != s && s.Old.Same(target):
		return updateMetadata
	case file.Links > 0 && (tx.separatesLinks || isSharedWithCache(s.Path) || s.Regenerable):
		return replaceInode
	case s.Old.hasSameContent(target):
		return updateMetadata
	case s.hasUnplannedLink:
		return replaceInode
	// A new inode would lose the file's other names, its owner, or the descriptors that programs have of it.
	case file.Links > 0, file.Owner != nil && !canChown(*file.Owner), file.node.CheckWriters() == beneath.InUse:
		return rewriteInPlace
	case s.Ignored && !s.IsInGitDir() && file.Mode&0o111 == 0 && file.node.CheckOpeners() == beneath.InUse: // such as a database
		return rewriteInPlace
	}
	return replaceInode
}

func canChown(owner Owner) bool {
	self := getProcessOwner()
	groups, _ := unix.Getgroups()
	isMember := owner[1] == self[1]
	for _, group := range groups {
		isMember = isMember || uint32(group) == owner[1]
	}
	return self[0] == 0 || owner[0] == self[0] && isMember
}

func (tx *transaction) storeOld(file *liveFile, s *step, isUnlinked bool) error {
	if !s.Old.needsContent() {
		return nil
	}
	class := s.contentClass()
	var err error
	if !isUnlinked || !file.storeByLink(class, nil) {
		err = file.storeByCopy(class, nil)
	}
	if err != nil && class == content.User && !tx.allowsUnstored && !tx.w.staged {
		return &StoreError{Paths: []Name{s.Path}, Cause: stripPath(err)}
	}
	if file.Hash != "" && s.Old.Hash != "" && file.Hash != s.Old.Hash {
		return ErrConflict
	}
	s.Old.Ref, s.ownedObject = file.Ref, file.Ref
	if file.Hash != "" {
		s.Old.Hash = file.Hash
	}
	return nil
}

// stageEarly writes a step's new file, or verifies the content that it will write in place, before anything changes.
func (tx *transaction) stageEarly(s *step) error {
	switch {
	case s.New.Kind != File || s.method == updateMetadata:
		return nil
	case s.method == rewriteInPlace:
		return tx.w.store.verify(s.New)
	}
	err := tx.stage(s)
	if content.IsDiskFull(err) && !tx.isAtomic { // the removals may free enough
		return nil
	}
	if errors.Is(err, content.ErrMissing) && tx.hasLinkSource(s) {
		return nil
	}
	return err
}

// hasLinkSource reports whether the step's New file can be a hard link to an inode that an earlier step moves.
func (tx *transaction) hasLinkSource(s *step) bool {
	return s.New.Links > 0 && !s.Regenerable && slices.ContainsFunc(s.partners, func(partner *step) bool {
		moved := partner.destination
		return moved != nil && moved.isActive() && moved.New.ID == s.New.ID && compareNames(moved.Path, s.Path) < 0
	})
}

// verify reads the content of v, and fails if it is missing or damaged.
func (s *Store) verify(v Version) error {
	if v.data != nil || v.Size == 0 {
		return nil
	}
	reader, err := s.contents.OpenItem(v.item())
	if err == nil {
		reader.Close()
	}
	return err
}

// writeContent replaces the content of target with the verified content of v.
func (s *Store) writeContent(target *os.File, v Version) error {
	if v.data != nil && !v.IsObject() || v.Size == 0 { // only an object has the holes
		if _, err := target.WriteAt(v.data, 0); err != nil {
			return err
		}
		return target.Truncate(v.Size)
	}
	reader, err := s.contents.OpenItem(v.item())
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Overwrite(target)
}

// stage creates the step's New file, link or pipe under a temporary name.
func (tx *transaction) stage(s *step) error {
	w, dir := tx.w, tx.findStableDir(s.Path)
	name := dir.join(beneath.TemporaryName())
	path := w.pathOf(name)
	var file *os.File
	err := tx.withAccess(func() (err error) {
		switch s.New.Kind {
		case Link:
			return w.raw.Symlink(string(s.New.Target), path)
		case Fifo:
			return w.raw.Mkfifo(path, 0o600)
		}
		file, err = w.raw.CreateExclusive(path, s.New.Mode&0o777|0o600)
		return err
	}, dir)
	if err != nil {
		return err
	}
	s.temporary = name
	if file != nil {
		err = errors.Join(tx.fillStaged(s, file), file.Close())
	}
	if err == nil {
		err = tx.setMetadata(name, s, true)
	}
	if err != nil {
		tx.discardTemporary(s)
	}
	return err
}

func (tx *transaction) fillStaged(s *step, file *os.File) error {
	if err := tx.w.store.writeContent(file, s.New); err != nil {
		return stripPath(err)
	}
	if s.Old.Kind != File {
		return nil
	}
	if previous, _, err := tx.w.raw.OpenRegular(tx.w.pathOf(s.Path)); err == nil {
		beneath.CopyAttributes(int(previous.Fd()), int(file.Fd()))
		previous.Close()
	}
	// Otherwise a power cut could leave an empty file: ext4 orders the data before a plain rename, but not before an exchange.
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	return nil
}

// stageWithoutSpace links the stored object of the step's New file into the workspace, for a disk that is too full for a copy.
func (tx *transaction) stageWithoutSpace(s *step) bool {
	w, dir := tx.w, tx.findStableDir(s.Path)
	object, err := filepath.EvalSymlinks(w.store.contents.ObjectPath(s.New.Ref))
	if err != nil || !s.New.IsObject() || w.store.verify(s.New) != nil {
		return false
	}
	w.store.Flush() // or it would detach the object by a copy
	if stat, err := w.raw.Lstat(object); err != nil || stat.Nlink > 1 {
		return false
	}
	name := dir.join(beneath.TemporaryName())
	if tx.withAccess(func() error { return w.raw.Link(object, w.pathOf(name)) }, dir) != nil {
		return false
	}
	s.temporary, s.movedObject = name, s.New.Ref
	return tx.setMetadata(name, s, true) == nil
}

// setMetadata gives the inode at name the owner, attributes and mode of s.New, and its time if isWritten.
func (tx *transaction) setMetadata(name Name, s *step, isWritten bool) error {
	w, target := tx.w, s.New
	file := w.stat(name)
	defer file.close()
	if file.node == nil {
		return cmp.Or(file.err, ErrConflict)
	}
	owner := target.Owner
	if target.ID.IsZero() && s.Old.Kind == target.Kind {
		owner = s.Old.Owner
	}
	if owner != nil && (file.Owner == nil || *file.Owner != *owner) {
		_ = w.withAccess(func() error { return w.raw.Chown(w.pathOf(name), owner[0], owner[1]) }, name.parent()) // only root can give a file away
	}
	if target.Kind == Link {
		return nil
	}
	if !target.ID.IsZero() && target.Kind != Fifo {
		if err := w.withAccess(func() error { return file.node.SetXattrs(target.Xattrs) }, name); err != nil {
			return err
		}
	}
	// A source file gets the present time, so that builds notice it. An unhashed file is recognized by its time.
	if isWritten && target.Kind == File && target.ModTime != 0 && target.data == nil && (s.Ignored || s.hasIgnoredLink || target.Hash == "") {
		_ = file.node.SetModTime(target.ModTime) // only its owner can
	}
	// Changing the owner or an access control list may have changed the mode.
	if file.Mode == target.Mode && owner == nil && target.Xattrs == nil {
		return nil
	}
	err := w.withAccess(func() error { return w.chmod(name, target.Mode) }, name.parent())
	if errors.Is(err, unix.EPERM) && file.Mode == target.Mode { // another user's file
		return nil
	}
	return err
}

func (w *Workspace) chmod(name Name, mode uint32) error {
	if name == rootName { // it cannot be looked up if it has no search permission
		return os.NewSyscallError("chmod", unix.Chmod(beneath.PathOf(w.top), mode))
	}
	return w.raw.Chmod(w.pathOf(name), mode)
}
