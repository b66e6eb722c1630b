package beneath

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// RenameNoReplace moves from to the name to, and fails with EEXIST if that exists.
func (r *Root) RenameNoReplace(from, to string) error {
	err := r.rename(from, to, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	// NFS and some FUSE filesystems support no rename flags.
	if _, err := r.Lstat(to); err == nil {
		return &os.PathError{Op: "rename", Path: to, Err: unix.EEXIST}
	}
	return r.rename(from, to, 0)
}

// Exchange swaps two directory entries, atomically where the filesystem supports that.
func (r *Root) Exchange(first, second string) error {
	err := r.rename(first, second, unix.RENAME_EXCHANGE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	third := first + "~"
	if err := r.RenameNoReplace(second, third); err != nil {
		return err
	}
	if err := r.RenameNoReplace(first, second); err != nil {
		return errors.Join(err, r.RenameNoReplace(third, second))
	}
	return r.RenameNoReplace(third, first)
}

func (r *Root) rename(from, to string, flags uint) error {
	return r.inParents("rename", from, to, func(fromDir int, fromBase string, toDir int, toBase string) error {
		return unix.Renameat2(fromDir, fromBase, toDir, toBase, flags)
	})
}

// Link creates the hard link to for the file from.
func (r *Root) Link(from, to string) error {
	return r.inParents("link", from, to, func(fromDir int, fromBase string, toDir int, toBase string) error {
		return unix.Linkat(fromDir, fromBase, toDir, toBase, 0)
	})
}

func (r *Root) inParents(op, from, to string, call func(fromDir int, fromBase string, toDir int, toBase string) error) error {
	return r.inParent(op, to, func(toDir int, toBase string) error {
		return cause(r.inParent(op, from, func(fromDir int, fromBase string) error { return call(fromDir, fromBase, toDir, toBase) }))
	})
}

// Mkdir creates the directory name, whose parent must exist.
func (r *Root) Mkdir(name string, mode uint32) error {
	return r.inParent("mkdir", name, func(dir int, base string) error { return unix.Mkdirat(dir, base, mode) })
}

// Mkfifo creates a named pipe.
func (r *Root) Mkfifo(name string, mode uint32) error {
	return r.inParent("mkfifo", name, func(dir int, base string) error { return unix.Mkfifoat(dir, base, mode) })
}

// Rmdir removes an empty directory, and nothing of another type.
func (r *Root) Rmdir(name string) error {
	return r.inParent("rmdir", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
}

// CreateExclusive creates a file for reading and writing, and fails if name exists.
func (r *Root) CreateExclusive(name string, mode uint32) (file *os.File, err error) {
	err = r.inParent("create", name, func(dir int, base string) error {
		fd, err := unix.Openat(dir, base, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, mode)
		if err == nil {
			file = os.NewFile(uintptr(fd), name)
		}
		return err
	})
	return file, err
}

// Chown sets the owner and group of name, without following a symbolic link.
func (r *Root) Chown(name string, uid, gid uint32) error {
	return r.inParent("chown", name, func(dir int, base string) error {
		return unix.Fchownat(dir, base, int(uid), int(gid), unix.AT_SYMLINK_NOFOLLOW)
	})
}
