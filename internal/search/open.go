package search

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

var errNotRegular = errors.New("not a regular file or folder")

// openAt opens one name in dir. It fails on a link, and does not wait if a FIFO has taken the name.
func openAt(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != unix.EINTR {
			return fd, err
		}
	}
}

// A file reads a descriptor without os.File's poller and finalizer, which cost more than the read.
type file struct {
	fd   int
	left int64 // by its size when opened, so that a growing log has an end
}

func openFile(dir int, name string) (*file, error) {
	fd, err := openAt(dir, name, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		closeFD(fd)
		return nil, errNotRegular
	}
	return &file{fd, stat.Size}, nil
}

func (f *file) Read(p []byte) (int, error) {
	for f.left > 0 {
		n, err := unix.Read(f.fd, p)
		switch {
		case err == unix.EINTR:
			continue
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		}
		f.left -= int64(n)
		return n, nil
	}
	return 0, io.EOF
}

// closeFD has no error to give: nothing is ever written.
func closeFD(fd int) { _ = unix.Close(fd) }

// FileReader returns a function for [NewIgnorer] that reads regular files below root and follows no link.
func FileReader(root *os.File) func(rel string) []byte {
	return func(rel string) []byte { return readIgnoreFile(int(root.Fd()), rel) }
}

func readIgnoreFile(dir int, rel string) []byte {
	name, rest, nested := strings.Cut(rel, "/")
	if nested {
		sub, err := openAt(dir, name, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil || name == ".." {
			closeFD(sub)
			return nil
		}
		defer closeFD(sub)
		return readIgnoreFile(sub, rest)
	}
	f, err := openFile(dir, name)
	if err != nil {
		return nil
	}
	defer closeFD(f.fd)
	data, _ := io.ReadAll(io.LimitReader(f, MaxIgnoreBytes)) // git too goes on without what it cannot read
	return data
}
