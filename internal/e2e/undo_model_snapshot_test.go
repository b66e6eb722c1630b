package e2e

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A marker is a unique line. Its prefix says who wrote it.
const (
	userMarkerPrefix      = "user"
	sessionMarkerPrefix   = "session"
	generatedMarkerPrefix = "generated" // initial content of a generated directory
)

var markerPattern = regexp.MustCompile(`(user|session|generated)\d+;`)

// An entryState is everything about a path that undo must restore, apart from hard links. The zero value is an absent path.
type entryState struct {
	kind      string // "file", "dir" or "link"
	mode      uint32
	text      string // a file's content without NUL bytes, or a link's target
	size      int64
	checksum  uint32
	holeBytes int64
	xattrs    string
}

func (e entryState) String() string {
	if e.kind == "" {
		return "absent"
	}
	return fmt.Sprintf("%s %o %q size=%d holes=%d xattrs=%q", e.kind, e.mode, e.text, e.size, e.holeBytes, e.xattrs)
}

func (e entryState) listMarkers() []string { return markerPattern.FindAllString(e.text, -1) }

type inodeID struct {
	number    uint64
	birthTime unix.StatxTimestamp
}

type treeEntry struct {
	entryState
	inode inodeID
}

// A treeSnapshot has the entries of a script's directory, by relative path.
type treeSnapshot map[string]treeEntry

// addPath adds name, and everything under it.
func (tree treeSnapshot) addPath(root, name string) (err error) {
	location := root + name
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, location, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return &fs.PathError{Op: "statx", Path: location, Err: err}
	}
	entry := treeEntry{inode: inodeID{stat.Ino, stat.Btime}}
	defer func() { tree[name] = entry }()
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		entry.kind = "link"
		entry.text, err = os.Readlink(location)
		return err
	}
	entry.kind, entry.mode = "file", uint32(stat.Mode&0o7777)
	requiredMode := uint32(0o400)
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		entry.kind, requiredMode = "dir", 0o500
	}
	if os.Geteuid() != 0 && entry.mode&requiredMode != requiredMode {
		if err := unix.Chmod(location, entry.mode|requiredMode); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, unix.Chmod(location, entry.mode)) }()
	}
	file, err := os.Open(location)
	if err != nil {
		return err
	}
	defer file.Close()
	if entry.xattrs, err = readXattrs(int(file.Fd())); err != nil {
		return err
	}
	if entry.kind == "file" {
		return entry.readContent(file)
	}
	children, err := file.Readdirnames(0)
	for _, child := range children {
		err = errors.Join(err, tree.addPath(root, path.Join(name, child)))
	}
	return err
}

func (e *entryState) readContent(file *os.File) error {
	data, err := io.ReadAll(file)
	e.size, e.checksum = int64(len(data)), crc32.ChecksumIEEE(data)
	e.text = string(slices.DeleteFunc(data, func(b byte) bool { return b == 0 }))
	e.holeBytes = e.size
	for offset := int64(0); err == nil; {
		var start int64
		if start, err = file.Seek(offset, unix.SEEK_DATA); err == nil {
			offset, err = file.Seek(start, unix.SEEK_HOLE)
			e.holeBytes -= offset - start
		}
	}
	if errors.Is(err, unix.ENXIO) { // no data after offset
		return nil
	}
	return err
}

func readXattrs(fd int) (string, error) {
	var buffer [512]byte
	length, err := unix.Flistxattr(fd, buffer[:])
	if err != nil {
		return "", err
	}
	var pairs []string
	for name := range strings.SplitSeq(string(buffer[:length]), "\x00") {
		if strings.HasPrefix(name, "user.") {
			if length, err = unix.Fgetxattr(fd, name, buffer[:]); err != nil {
				return "", err
			}
			pairs = append(pairs, name+"="+string(buffer[:length]))
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ","), nil
}

// listPaths returns the sorted union of the paths of trees.
func listPaths(trees ...treeSnapshot) []string {
	union := treeSnapshot{}
	for _, tree := range trees {
		maps.Copy(union, tree)
	}
	return slices.Sorted(maps.Keys(union))
}

// listLinks returns the sorted names of the inode at name.
func (tree treeSnapshot) listLinks(name string) (names []string) {
	for other, entry := range tree {
		if entry.inode == tree[name].inode {
			names = append(names, other)
		}
	}
	slices.Sort(names)
	return names
}

func (tree treeSnapshot) hasChildren(dir string) bool {
	for name := range tree {
		if name != dir && path.Dir(name) == dir {
			return true
		}
	}
	return false
}

func (tree treeSnapshot) collectUserMarkers() map[string]bool {
	markers := map[string]bool{}
	for _, entry := range tree {
		for _, marker := range entry.listMarkers() {
			if strings.HasPrefix(marker, userMarkerPrefix) {
				markers[marker] = true
			}
		}
	}
	return markers
}

func (tree treeSnapshot) countFilesWith(marker string) (fileCount int) {
	for _, entry := range tree {
		if strings.Contains(entry.text, marker) {
			fileCount++
		}
	}
	return fileCount
}

// describeChanges has a line for each path that differs in next.
func (tree treeSnapshot) describeChanges(next treeSnapshot) (description string) {
	for _, name := range listPaths(tree, next) {
		if entry := next[name]; entry != tree[name] {
			description += fmt.Sprintf("\n      %s: %v inode=%d", name, entry.entryState, entry.inode.number)
		}
	}
	return description
}
