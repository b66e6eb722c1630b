package beneath

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Host returns the root of this process.
var Host = sync.OnceValue(func() *Root {
	dir, _ := os.OpenFile("/", unix.O_PATH, 0) // on failure every use fails
	return NewRoot(dir)
})

// ErrNotRegular is for a folder, a FIFO, a socket or a device where a file is wanted.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a regular file for reading, through no link. It never blocks.
func (r *Root) OpenRegular(name string) (*os.File, *unix.Stat_t, error) {
	fd, err := r.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	stat := new(unix.Stat_t)
	if err = unix.Fstat(fd, stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = ErrNotRegular
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or os would try to poll it
	}
	if err != nil {
		unix.Close(fd)
		return nil, stat, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), stat, nil
}

// ReadFile returns a regular file of at most limit bytes, through no link.
func (r *Root) ReadFile(name string, limit int64) ([]byte, *unix.Stat_t, error) {
	file, stat, err := r.OpenRegular(name)
	if err != nil {
		return nil, stat, err
	}
	defer file.Close()
	if stat.Size > limit {
		return nil, stat, fmt.Errorf("%s has %d bytes, and the limit is %d", name, stat.Size, limit)
	}
	content := bytes.NewBuffer(make([]byte, 0, stat.Size+bytes.MinRead))
	_, err = content.ReadFrom(io.LimitReader(file, limit))
	return content.Bytes(), stat, err
}

// Lstat describes what is at name, through no link.
func (r *Root) Lstat(name string) (stat unix.Stat_t, err error) {
	fd, err := r.open(name, unix.O_PATH|unix.O_NOFOLLOW, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		err = unix.Fstat(fd, &stat)
		unix.Close(fd)
	}
	if err != nil {
		return stat, &os.PathError{Op: "stat", Path: name, Err: err}
	}
	return stat, nil
}

// IsDir reports whether a folder is at name, through no link.
func (r *Root) IsDir(name string) bool {
	stat, err := r.Lstat(name)
	return err == nil && TypeOf(stat.Mode).IsDir()
}

// An Entry is a name in a folder. Type is fs.ModeDir, fs.ModeSymlink, zero or fs.ModeIrregular.
type Entry struct {
	Name  string
	Type  fs.FileMode
	Inode uint64
}

// TypeOf returns an [Entry]'s Type for a mode from stat.
func TypeOf(mode uint32) fs.FileMode {
	switch mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return fs.ModeDir
	case unix.S_IFLNK:
		return fs.ModeSymlink
	case unix.S_IFREG:
		return 0
	}
	return fs.ModeIrregular
}

// List returns a folder's entries in no order, through no link. opened, if not
// nil, is given the folder first. It costs half of what os.ReadDir does.
func (r *Root) List(name string, opened func(fd int)) (entries []Entry, err error) {
	fd, err := r.open(name, unix.O_RDONLY|unix.O_DIRECTORY, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	if opened != nil {
		opened(fd)
	}
	var buffer [16 << 10]byte
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return entries, err
		}
		// struct linux_dirent64: inode, offset, length at 16, type at 18, name at 19.
		for records := buffer[:n]; len(records) > 0; records = records[binary.NativeEndian.Uint16(records[16:]):] {
			name := string(records[19 : 19+bytes.IndexByte(records[19:], 0)])
			if name == "." || name == ".." {
				continue
			}
			stat := unix.Stat_t{Mode: uint32(records[18]) << 12}
			if records[18] != unix.DT_UNKNOWN || unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
				entries = append(entries, Entry{name, TypeOf(stat.Mode), binary.NativeEndian.Uint64(records)})
			}
		}
	}
}

// Walk yields everything beneath dir that can be listed, parents first, with paths relative to dir.
func (r *Root) Walk(dir string) iter.Seq2[string, fs.FileMode] {
	return func(yield func(string, fs.FileMode) bool) {
		for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
			entries, _ := r.List(dir+"/"+queue[0], nil)
			for _, entry := range entries {
				if !yield(queue[0]+entry.Name, entry.Type) {
					return
				}
				if entry.Type.IsDir() {
					queue = append(queue, queue[0]+entry.Name+"/")
				}
			}
		}
	}
}
