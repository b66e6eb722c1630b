package beneath

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Staged file is written in full, and not yet at its path.
type Staged struct {
	File *os.File

	root      *Root
	name      string
	parent    *os.File // the nearest folder above name that exists
	temporary string   // its name, where the filesystem has no nameless files
	inPlace   *os.File // the file to overwrite, if replacing it would lose its other names or its owner
}

// Stage writes content for the file name, through no link. Its folder must exist by Commit.
// A full disk shows here, before anything has changed. The file gets exactly
// mode, and keeps its owner, its extended attributes and its hard links.
func (r *Root) Stage(name string, content io.Reader, mode uint32) (*Staged, error) {
	return r.stage(name, content, mode, true)
}

func (r *Root) stage(name string, content io.Reader, mode uint32, mayOverwrite bool) (_ *Staged, err error) {
	s := &Staged{root: r, name: name}
	defer func() {
		if err != nil {
			s.Close()
			err = &os.PathError{Op: "write", Path: name, Err: cause(err)}
		}
	}()
	for above := path.Dir(name); s.parent == nil; above = path.Dir(above) {
		if s.parent, err = r.OpenExact(above, unix.O_PATH|unix.O_DIRECTORY); err != nil && above == path.Dir(above) {
			return nil, err
		}
	}
	dir := int(s.parent.Fd())
	fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err == unix.EOPNOTSUPP {
		s.temporary = TemporaryName()
		fd, err = unix.Openat(dir, s.temporary, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return nil, err
	}
	s.File = os.NewFile(uintptr(fd), name)
	size, err := io.Copy(s.File, content)
	if err != nil {
		return nil, err
	}
	if old, stat, err := r.OpenRegular(name); err == nil {
		defer old.Close()
		CopyAttributes(int(old.Fd()), fd)
		if chownErr := unix.Fchown(fd, int(stat.Uid), int(stat.Gid)); mayOverwrite && (stat.Nlink > 1 || chownErr != nil) {
			if s.inPlace, err = r.OpenExact(name, unix.O_WRONLY|unix.O_NONBLOCK); err != nil {
				return nil, err
			}
			if err := unix.Fallocate(int(s.inPlace.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size+1); err != nil && err != unix.EOPNOTSUPP {
				return nil, err
			}
		}
	}
	return s, unix.Fchmod(fd, mode)
}

func cause(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

const (
	temporaryPrefix  = ".mcp-runtime-"
	temporaryLetters = 10
)

// TemporaryName returns a new name for a file that [Root.RemoveTemporaries] may delete.
func TemporaryName() string { return temporaryPrefix + rand.Text()[:temporaryLetters] }

// RemoveTemporaries removes from a folder the staged files of a process that was killed by then.
func (r *Root) RemoveTemporaries(dir string, killed time.Time) (err error) {
	entries, _ := r.List(dir, nil) // it may have gone
	for _, entry := range entries {
		rest, named := strings.CutPrefix(entry.Name, temporaryPrefix)
		if !named || len(rest) != temporaryLetters || rest != strings.ToUpper(rest) {
			continue
		}
		if stat, missing := r.Lstat(dir + "/" + entry.Name); missing == nil && time.Unix(stat.Ctim.Unix()).Before(killed) {
			err = errors.Join(err, r.Remove(dir+"/"+entry.Name))
		}
	}
	return err
}

// Unshare gives a file that has other names a content of its own, with the same mode and time.
func (r *Root) Unshare(name string) error {
	file, stat, err := r.OpenRegular(name)
	if err != nil {
		return err
	}
	defer file.Close()
	staged, err := r.stage(name, file, stat.Mode&0o7777, false)
	if err != nil {
		return err
	}
	defer staged.Close()
	staged.SetTime(stat.Mtim.Nano())
	return staged.Commit()
}

// SetTime sets the file's modification time, in nanoseconds, where the filesystem lets us.
func (s *Staged) SetTime(modified int64) {
	when := unix.NsecToTimespec(modified)
	_ = unix.UtimesNano(PathOf(s.File), []unix.Timespec{when, when})
}

// CopyAttributes copies extended attributes, security labels included, between two descriptors, where permitted.
func CopyAttributes(from, to int) {
	names, _ := readSized(func(buffer []byte) (int, error) { return unix.Flistxattr(from, buffer) })
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Fgetxattr(from, name, buffer) })
		if err == nil && name != "security.capability" {
			_ = unix.Fsetxattr(to, name, value, 0)
		}
	}
}

// Commit puts the file at its path, in one step unless it is overwritten in place.
func (s *Staged) Commit() error {
	if err := s.commit(); err != nil {
		return &os.PathError{Op: "write", Path: s.name, Err: cause(err)}
	}
	return nil
}

func (s *Staged) commit() error {
	if s.inPlace != nil {
		info, err := s.File.Stat()
		if err != nil {
			return err
		}
		if _, err := io.Copy(s.inPlace, io.NewSectionReader(s.File, 0, info.Size())); err != nil {
			return err
		}
		_ = s.inPlace.Chmod(info.Mode()) // only its owner may
		return s.inPlace.Truncate(info.Size())
	}
	dir := int(s.parent.Fd())
	if s.temporary == "" {
		temporary := TemporaryName()
		if err := unix.Linkat(unix.AT_FDCWD, PathOf(s.File), dir, temporary, unix.AT_SYMLINK_FOLLOW); err != nil {
			return err
		}
		s.temporary = temporary
	}
	if err := s.root.inParent("rename", s.name, func(target int, base string) error { return unix.Renameat(dir, s.temporary, target, base) }); err != nil {
		return err
	}
	s.temporary = ""
	return nil
}

// Close drops the file unless it was committed.
func (s *Staged) Close() {
	if s.temporary != "" {
		_ = unix.Unlinkat(int(s.parent.Fd()), s.temporary, 0)
	}
	s.File.Close()
	s.inPlace.Close()
	s.parent.Close()
}

// Replace is Stage and Commit.
func (r *Root) Replace(name string, content []byte, mode uint32) error {
	staged, err := r.Stage(name, bytes.NewReader(content), mode)
	if err != nil {
		return err
	}
	defer staged.Close()
	return staged.Commit()
}

// inParent calls act with the folder and last part of name, reached through no link.
func (r *Root) inParent(op, name string, act func(dir int, base string) error) error {
	dir, err := r.open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		err = act(dir, path.Base(name))
		unix.Close(dir)
	}
	if err != nil {
		return &os.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// Remove removes a file, a link or an empty folder.
func (r *Root) Remove(name string) error {
	return r.inParent("remove", name, func(dir int, base string) error {
		if err := unix.Unlinkat(dir, base, 0); err != unix.EISDIR {
			return err
		}
		return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
	})
}

// Symlink makes a link at name, where nothing is.
func (r *Root) Symlink(target, name string) error {
	return r.inParent("link", name, func(dir int, base string) error { return unix.Symlinkat(target, dir, base) })
}

// Chmod sets the mode of a file or folder.
func (r *Root) Chmod(name string, mode uint32) error {
	file, err := r.OpenExact(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Chmod(PathOf(file), mode); err != nil {
		return &os.PathError{Op: "chmod", Path: name, Err: err}
	}
	return nil
}
