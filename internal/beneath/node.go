package beneath

import (
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A Node is a directory entry whose parent is held open, so that several
// operations on it cost one path lookup.
type Node struct {
	Stat unix.Statx_t

	path   string
	parent int
	name   string
	file   *os.File // nil until Open
}

// OpenNode looks up name without following any symbolic link. Close the result.
func (r *Root) OpenNode(name string) (*Node, error) {
	dir, base := path.Split(name)
	var parent int
	var err error
	if name == r.graftPath { // its parent lies outside the graft, and it may have no search permission itself
		base = ""
		parent, err = unix.FcntlInt(r.graft.dir.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	} else {
		parent, err = r.open(dir, unix.O_PATH|unix.O_DIRECTORY, unix.RESOLVE_NO_SYMLINKS)
	}
	if err != nil {
		return nil, &os.PathError{Op: "stat", Path: name, Err: err}
	}
	node := &Node{path: name, parent: parent, name: base}
	if err := unix.Statx(parent, base, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &node.Stat); err != nil {
		unix.Close(parent)
		return nil, &os.PathError{Op: "stat", Path: name, Err: err}
	}
	return node, nil
}

// Close releases the node's descriptors.
func (n *Node) Close() {
	unix.Close(n.parent)
	if n.file != nil {
		n.file.Close()
	}
}

// Open returns the node's regular file, opened for reading. The node owns it.
func (n *Node) Open() (*os.File, error) {
	if n.file != nil {
		return n.file, nil
	}
	fd, err := unix.Openat(n.parent, n.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: n.path, Err: err}
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // otherwise os tries to add it to the poller
	n.file = os.NewFile(uintptr(fd), n.path)
	return n.file, nil
}

// Readlink returns the target of the node's symbolic link.
func (n *Node) Readlink() (string, error) {
	buffer := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(n.parent, n.name, buffer)
	if err != nil {
		return "", &os.PathError{Op: "readlink", Path: n.path, Err: err}
	}
	return string(buffer[:length]), nil
}

// LinkAt creates a hard link to the node, called name, in the open directory dir.
func (n *Node) LinkAt(dir int, name string) error {
	return os.NewSyscallError("link", unix.Linkat(n.parent, n.name, dir, name, 0))
}

// procPath names the node for system calls that accept no directory descriptor.
func (n *Node) procPath() string { return "/proc/self/fd/" + strconv.Itoa(n.parent) + "/" + n.name }

// ModTime returns the node's modification time.
func (n *Node) ModTime() time.Time { return time.Unix(n.Stat.Mtime.Sec, int64(n.Stat.Mtime.Nsec)) }

// SetModTime sets the node's modification time, in nanoseconds.
func (n *Node) SetModTime(modTime int64) error {
	return unix.UtimesNanoAt(n.parent, n.name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modTime)}, unix.AT_SYMLINK_NOFOLLOW)
}

// IsUnchanged reports whether the node's open file is still the inode, size and change time in Stat.
func (n *Node) IsUnchanged() bool {
	var stat unix.Stat_t
	return n.file != nil && unix.Fstat(int(n.file.Fd()), &stat) == nil && stat.Ino == n.Stat.Ino &&
		uint64(stat.Size) == n.Stat.Size && stat.Ctim.Sec == n.Stat.Ctime.Sec && stat.Ctim.Nsec == int64(n.Stat.Ctime.Nsec)
}

// A Usage says whether some process uses a file.
type Usage int

const (
	UsageUnknown Usage = iota // leases are unavailable, as for another user's file or on NFS
	Unused
	InUse
)

// CheckWriters reports whether any process has the node's file open for writing, or mapped writable.
func (n *Node) CheckWriters() Usage { return n.tryLease(unix.F_RDLCK) }

// CheckOpeners reports whether the node's file is open other than through this node.
func (n *Node) CheckOpeners() Usage { return n.tryLease(unix.F_WRLCK) }

// tryLease acquires and releases a lease; see fcntl(2), "Leases".
func (n *Node) tryLease(leaseType int) Usage {
	file, err := n.Open()
	if err != nil {
		return UsageUnknown
	}
	fd := file.Fd()
	_, err = unix.FcntlInt(fd, unix.F_SETLEASE, leaseType)
	switch {
	case err == nil:
		_, _ = unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_UNLCK) // closing the file releases it too
		return Unused
	case err == unix.EAGAIN && !isNetworkFilesystem(int(fd)):
		return InUse
	}
	return UsageUnknown
}

// isNetworkFilesystem is true where a lease is denied unless the server has delegated the file.
func isNetworkFilesystem(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return false
	}
	return stat.Type == unix.NFS_SUPER_MAGIC || stat.Type == unix.CIFS_SUPER_MAGIC || stat.Type == unix.SMB2_SUPER_MAGIC
}
