package workspace

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/workspace/content"
)

var getProcessOwner = sync.OnceValue(func() Owner { return Owner{uint32(os.Geteuid()), uint32(os.Getegid())} })

var kindsByType = map[uint16]Kind{unix.S_IFREG: File, unix.S_IFDIR: Dir, unix.S_IFLNK: Link, unix.S_IFIFO: Fifo}

func toNanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// versionFromStat returns everything of a version but its content, link target and extended attributes.
func versionFromStat(stat *unix.Statx_t) Version {
	kind, isKnown := kindsByType[stat.Mode&unix.S_IFMT]
	if !isKnown {
		return Version{Kind: Special}
	}
	v := Version{Kind: kind, ID: FileID{stat.Ino, uint64(toNanoseconds(stat.Btime))}, changeTime: toNanoseconds(stat.Ctime)}
	if owner := (Owner{stat.Uid, stat.Gid}); owner != getProcessOwner() {
		v.Owner = &owner
	}
	if kind != Link {
		v.Mode = uint32(stat.Mode) & 0o7777
	}
	if kind == File {
		v.Size, v.ModTime = int64(stat.Size), toNanoseconds(stat.Mtime)
		if stat.Nlink > 1 {
			v.Links = stat.Nlink
		}
	}
	return v
}

// A liveFile is a path as it is on the disk now. Close it.
type liveFile struct {
	Version
	w    *Workspace
	name Name
	node *beneath.Node // nil if Kind is Absent or Unknown
	err  error         // why Kind is Unknown

	preservesModes bool // EACCES is an error, and not a reason to widen permissions
}

// stat looks up name without reading its extended attributes.
func (w *Workspace) stat(name Name) *liveFile {
	file := &liveFile{w: w, name: name}
	file.lookUp()
	return file
}

// statPreservingModes is stat for use while a command runs, which would see a widened mode or have its own chmod reverted.
func (w *Workspace) statPreservingModes(name Name) *liveFile {
	file := &liveFile{w: w, name: name, preservesModes: true}
	file.lookUp()
	return file
}

func (f *liveFile) lookUp() {
	openNode := func() (err error) {
		f.node, err = f.w.raw.OpenNode(f.w.pathOf(f.name))
		return err
	}
	f.w.widening.RLock()
	err := openNode()
	f.w.widening.RUnlock()
	if errors.Is(err, unix.EACCES) && !f.preservesModes {
		err = f.w.withWidenedAccess(openNode, f.name.parent())
	}
	switch {
	case beneath.Missing(err) || errors.Is(err, unix.ELOOP):
		return
	case err != nil:
		f.fail(err) // undo would delete a path that was mistaken for absent
		return
	}
	f.Version = versionFromStat(&f.node.Stat)
	if f.Kind == Link {
		f.fail(f.withAccess(func() error {
			target, err := f.node.Readlink()
			f.Target = Name(target)
			return err
		}))
	}
}

// withAccess is [Workspace.withAccess] for the file, unless preservesModes is set.
func (f *liveFile) withAccess(operation func() error) error {
	if f.preservesModes {
		return operation()
	}
	return f.w.withAccess(operation, f.name)
}

func (f *liveFile) fail(err error) {
	if err != nil {
		f.Version, f.err = Version{Kind: Unknown}, err
	}
}

// inspect looks up name and reads all of its metadata.
func (w *Workspace) inspect(name Name) *liveFile {
	file := w.stat(name)
	file.readXattrs()
	return file
}

func (f *liveFile) readXattrs() {
	if f.Kind != File && f.Kind != Dir {
		return
	}
	if f.Kind == File {
		_, _ = f.node.Open() // a descriptor is the faster way to them, and is usually needed next
	}
	err := f.withAccess(func() (err error) {
		f.Xattrs, err = f.node.Xattrs()
		return err
	})
	if !errors.Is(err, unix.EACCES) && !beneath.Missing(err) {
		f.fail(err)
	}
}

func (f *liveFile) close() {
	if f.node != nil {
		f.node.Close()
	}
}

func (f *liveFile) open() (file *os.File, err error) {
	err = f.withAccess(func() error {
		file, err = f.node.Open()
		return err
	})
	return file, err
}

// read returns the file's content, as far as its size when it was looked up.
func (f *liveFile) read() ([]byte, error) {
	file, err := f.open()
	if err != nil {
		return nil, err
	}
	data := make([]byte, f.Size)
	length, err := file.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:length], err
}

// addHash sets Hash, unless the file cannot be read.
func (f *liveFile) addHash() {
	if f.Kind != File || f.Hash != "" {
		return
	}
	if file, err := f.open(); err == nil {
		f.Hash, _ = content.HashReader(file, f.Size)
	}
}

// addIndexDigest sets IndexDigest if the file is a git index.
func (f *liveFile) addIndexDigest() {
	if f.Kind != File || f.Size > MaxDiffedBytes || !f.name.isGitIndex() {
		return
	}
	// The index that one command leaves is the one that the next replaces.
	if last := f.w.lastIndex.Load(); last != nil && last.revision() == f.revision() && last.changeTime == f.changeTime {
		f.IndexDigest = last.IndexDigest
	} else if data, err := f.read(); err == nil {
		f.IndexDigest = gitrepo.DigestIndex(data)
		f.w.lastIndex.Store(new(f.Version))
	}
}

// describe returns the current version of name, hashed if that is required to compare it with one of others.
func (w *Workspace) describe(name Name, others ...Version) Version {
	file := w.inspect(name)
	defer file.close()
	if slices.ContainsFunc(others, func(other Version) bool { return other.Hash != "" && other.Size == file.Size }) {
		file.addHash()
	}
	if slices.ContainsFunc(others, func(other Version) bool { return other.IndexDigest != "" }) {
		file.addIndexDigest()
	}
	return file.Version
}

// isAt reports whether name currently is the version expected.
func (w *Workspace) isAt(name Name, expected Version) bool {
	return w.describe(name, expected).Same(expected)
}

// listDir returns the entries of a directory, whatever its mode.
func (w *Workspace) listDir(dir Name) (entries []beneath.Entry, err error) {
	err = w.withAccess(func() error {
		entries, err = w.raw.List(w.pathOf(dir), nil)
		return err
	}, dir)
	return entries, err
}

func (n Name) join(base string) Name {
	if n == rootName {
		return Name(base)
	}
	return n + "/" + Name(base)
}

// listTree returns every name under dir, each directory before its entries.
func (w *Workspace) listTree(dir Name) (names []Name, err error) {
	for queue := []Name{dir}; len(queue) > 0; queue = queue[1:] {
		entries, err := w.listDir(queue[0])
		if err != nil && !beneath.Missing(err) {
			return names, err
		}
		for _, entry := range entries {
			names = append(names, queue[0].join(entry.Name))
			if entry.Type.IsDir() {
				queue = append(queue, names[len(names)-1])
			}
		}
	}
	return names, nil
}

// withAccess calls operation. If that is denied, it calls it again while the owner
// has full access to names and their ancestors, and then restores their modes.
func (w *Workspace) withAccess(operation func() error, names ...Name) error {
	err := operation()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	return w.withWidenedAccess(operation, names...)
}

func (w *Workspace) withWidenedAccess(operation func() error, names ...Name) error {
	w.widening.Lock()
	defer w.widening.Unlock()
	defer widenAccess(w.top, false)()
	for _, name := range names {
		path := w.dir
		for segment := range strings.SplitSeq(string(name), "/") {
			path += "/" + segment
			file, err := w.raw.OpenExact(path, unix.O_PATH)
			if err != nil {
				break
			}
			defer widenAccess(file, true)()
		}
	}
	return operation()
}

// widenAccess adds the owner's permissions to file until restore is called, which closes it if isOwned.
func widenAccess(file *os.File, isOwned bool) (restore func()) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	required := uint32(0o600)
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		required = 0o700
	}
	isWidened := err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK && stat.Mode&required != required && unix.Chmod(beneath.PathOf(file), stat.Mode&0o7777|required) == nil
	return func() {
		if isWidened {
			_ = unix.Chmod(beneath.PathOf(file), stat.Mode&0o7777) // the same call has just succeeded
		}
		if isOwned {
			file.Close()
		}
	}
}
