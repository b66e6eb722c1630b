// Package beneath reaches files through an open folder as a process would
// whose root it is: no path, link or race leads out. os.Root will not do,
// because it refuses absolute links where a sandbox's processes follow them.
package beneath

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on links in one lookup.
const maxLinks = 40

// A Root takes paths that are absolute within it, or relative to it.
type Root struct {
	dir *os.File

	graftPath string
	graft     *Root
}

// NewRoot uses dir until the Root or dir is closed.
func NewRoot(dir *os.File) *Root { return &Root{dir: dir} }

// OpenRoot opens a folder of this process's tree as a root.
func OpenRoot(dir string) (*Root, error) {
	file, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return NewRoot(file), nil
}

// With returns a view of r that has graft's files at the clean, absolute path. Close only r and graft.
func (r *Root) With(path string, graft *Root) *Root {
	return &Root{dir: r.dir, graftPath: path, graft: graft}
}

// Close closes the folder.
func (r *Root) Close() error { return r.dir.Close() }

// Contains reports whether the clean path name is dir or lies beneath it.
func Contains(dir, name string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
	return ok && name != "" && (rest == "" || rest[0] == '/')
}

// PathOf names an open file, for calls that take no descriptor. No rename can redirect it.
func PathOf(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// Missing reports whether err means that nothing is at a path.
func Missing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// Open opens name, following links within the root.
func (r *Root) Open(name string, flag int) (*os.File, error) {
	return r.openFile(name, flag, unix.RESOLVE_NO_MAGICLINKS)
}

// OpenExact opens name only if no link is on the way, so that what is opened is what was judged.
func (r *Root) OpenExact(name string, flag int) (*os.File, error) {
	return r.openFile(name, flag, unix.RESOLVE_NO_SYMLINKS)
}

func (r *Root) openFile(name string, flag int, resolve uint64) (*os.File, error) {
	fd, err := r.open(name, flag, resolve)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (r *Root) open(name string, flag int, resolve uint64) (fd int, err error) {
	if r.graft != nil {
		if clean := path.Clean(name); Contains(r.graftPath, clean) {
			return r.graft.open("."+clean[len(r.graftPath):], flag, resolve)
		}
	}
	conn, err := r.dir.SyscallConn()
	if err != nil {
		return -1, err
	}
	how := unix.OpenHow{Flags: uint64(flag | unix.O_CLOEXEC), Resolve: resolve | unix.RESOLVE_IN_ROOT}
	closed := conn.Control(func(dir uintptr) {
		// EAGAIN means that a rename anywhere raced with "..".
		for range 128 {
			if fd, err = unix.Openat2(int(dir), name, &how); err != unix.EAGAIN && err != unix.EINTR {
				return
			}
		}
	})
	if closed != nil {
		return -1, closed
	}
	return fd, err
}

// MkdirAll makes the clean path name and its parents, through no link, and opens it with O_PATH.
func (r *Root) MkdirAll(name string, mode uint32) (*os.File, error) {
	dir, err := r.OpenExact(name, unix.O_PATH|unix.O_DIRECTORY)
	if !errors.Is(err, unix.ENOENT) || path.Dir(name) == name {
		return dir, err
	}
	parent, err := r.MkdirAll(path.Dir(name), mode)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := unix.Mkdirat(int(parent.Fd()), path.Base(name), mode); err != nil && err != unix.EEXIST {
		return nil, &os.PathError{Op: "mkdir", Path: name, Err: err}
	}
	return r.OpenExact(name, unix.O_PATH|unix.O_DIRECTORY)
}

// Lookup adjusts [Root.Resolve].
type Lookup struct {
	KeepLastLink bool                      // name a link itself rather than its target
	ProcSelf     string                    // the process that /proc/self means; empty leaves it to the kernel
	OnLink       func(link, target string) // told of each link that is followed
}

// Resolve returns the absolute path, free of links, that name leads to.
// Its last parts need not exist.
func (r *Root) Resolve(name string, how Lookup) (string, error) {
	flag := unix.O_PATH
	if how.KeepLastLink {
		flag |= unix.O_NOFOLLOW
	}
	// Most paths hold no link, which one system call shows.
	fd, err := r.open(name, flag, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		unix.Close(fd)
	}
	if err == nil || Missing(err) && !strings.Contains(name, "..") && (how.ProcSelf == "" || !strings.Contains(name, "self")) {
		return path.Join("/", name), nil
	}
	return r.walk(name, how)
}

func (r *Root) walk(name string, how Lookup) (string, error) {
	resolved, links := "/", 0
	for rest := strings.TrimRight(name, "/"); rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		if how.ProcSelf != "" && (next == "/proc/self" || next == "/proc/thread-self") {
			next = "/proc/" + how.ProcSelf
		}
		if rest == "" && how.KeepLastLink {
			return next, nil
		}
		target, err := r.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL) || Missing(err) || errors.Is(err, unix.EACCES): // a hidden folder's paths must still be judged
			resolved = next
			continue
		case err != nil:
			return "", err
		case links == maxLinks:
			return "", &os.PathError{Op: "open", Path: name, Err: unix.ELOOP}
		}
		links++
		if how.OnLink != nil {
			how.OnLink(next, target)
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = strings.TrimRight(target+"/"+rest, "/")
	}
	return resolved, nil
}

// Readlink returns the target of the link at name, whose parents are no links.
// It fails with EINVAL if name is something else.
func (r *Root) Readlink(name string) (string, error) {
	parent, err := r.open(path.Dir(name), unix.O_PATH, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		defer unix.Close(parent)
		var buffer [unix.PathMax]byte
		var n int
		if n, err = unix.Readlinkat(parent, path.Base(name), buffer[:]); err == nil {
			return string(buffer[:n]), nil
		}
	}
	return "", &os.PathError{Op: "readlink", Path: name, Err: err}
}
