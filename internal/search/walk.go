// Package search finds files by name and lines by pattern in a tree, as git
// sees it. It walks by descriptors and follows no link, so nothing that happens
// to the tree meanwhile can lead it out.
package search

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// MaxDepth is how many folders deep a search goes. Each level holds a descriptor.
	MaxDepth = 128

	maxWorkers = 12
	batchFiles = 32 // of one folder, handed to another worker at a time
)

// A Tree is the place to search.
type Tree struct {
	Root  *os.File // a folder, which may be opened with O_PATH; results are relative to it
	Start string   // a folder or file below Root, searched even if git ignores it; "" means Root

	Inherited Inherited

	// Hide, if not nil, leaves out a file, or a folder and all in it.
	// It is given paths relative to Root, from several goroutines at once.
	Hide func(rel string, isDir bool) bool
}

// An entry is a regular file or a link that a walk found.
type entry struct {
	dir       int // open while the entry is visited
	name, rel string
	link      bool
}

// A visitor is used by one goroutine at a time, so it can keep buffers.
type visitor func(entry)

type walker struct {
	ctx     context.Context
	hide    func(rel string, isDir bool) bool
	filter  filter
	idle    chan visitor // a worker may start when it can take one
	workers sync.WaitGroup
	skipped atomic.Int64 // folders that could not be read
}

// A folder stays open until the last worker that uses it lets go.
type folder struct {
	file   *os.File
	fd     int
	prefix string
	rules  *rules
	users  atomic.Int32
}

func (f *folder) release() {
	if f.users.Add(-1) == 0 {
		_ = f.file.Close() // only read from
	}
}

// walk visits the files that pass glob, in no order, and counts the folders it could not read.
func (t Tree) walk(ctx context.Context, glob string, newVisitor func() visitor) (skipped int, err error) {
	start := path.Clean(t.Start)
	if path.IsAbs(start) || start == ".." || strings.HasPrefix(start, "../") {
		return 0, fmt.Errorf("%s is outside the tree; give a path below its root", t.Start)
	}
	w := &walker{ctx: ctx, hide: t.Hide, idle: make(chan visitor, maxWorkers)}
	if w.hide == nil {
		w.hide = func(string, bool) bool { return false }
	}
	if w.filter, err = newFilter(start, glob); err != nil {
		return 0, err
	}
	for range min(runtime.GOMAXPROCS(0), maxWorkers) - 1 {
		w.idle <- newVisitor()
	}
	visit := newVisitor()
	rel, err := w.descend(t.Root, t.Inherited.rules, path.Join(start, w.filter.base), visit)
	w.idle <- visit
	w.workers.Wait()
	if inGlob := start == "." || len(rel) > len(start); inGlob && (err == unix.ENOENT || err == unix.ENOTDIR) {
		err = nil // a glob that names a missing folder just matches nothing
	}
	if err != nil {
		return 0, &fs.PathError{Op: "search", Path: rel, Err: err}
	}
	return int(w.skipped.Load()), ctx.Err()
}

// descend goes to start, gathering the ignore rules on the way, and walks from
// there. With an error it returns the path that failed.
func (w *walker) descend(root *os.File, outer *rules, start string, visit visitor) (string, error) {
	dir, err := openAt(int(root.Fd()), ".", unix.O_DIRECTORY)
	if err != nil {
		return ".", err
	}
	defer func() { closeFD(dir) }()
	prefix := ""
	for name := range strings.SplitSeq(start, "/") {
		if name == "." {
			break
		}
		outer = outer.enter(prefix, func(name string) []byte { return readIgnoreFile(dir, name) })
		rel := prefix + name
		var stat unix.Stat_t
		if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return rel, err
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case w.hide(rel, kind == unix.S_IFDIR):
			return rel, fs.ErrPermission
		case kind == unix.S_IFLNK:
			return rel, errors.New("it is a symbolic link; search its target instead")
		case kind == unix.S_IFREG && rel == start && w.filter.base == "":
			if w.filter.file(w.filter.prefix + name) {
				visit(entry{dir: dir, name: name, rel: rel})
			}
			return "", nil
		}
		next, err := openAt(dir, name, unix.O_DIRECTORY)
		if err != nil {
			return rel, err
		}
		closeFD(dir)
		dir, prefix = next, rel+"/"
	}
	w.enter(dir, ".", prefix, outer, 0, visit)
	return "", nil
}

// enter walks the folder called name in parent, on another worker if one is idle.
func (w *walker) enter(parent int, name, prefix string, outer *rules, depth int, visit visitor) {
	fd, err := openAt(parent, name, unix.O_DIRECTORY)
	if err != nil || depth > MaxDepth {
		closeFD(fd)
		w.skipped.Add(1)
		return
	}
	f := &folder{file: os.NewFile(uintptr(fd), prefix), fd: fd, prefix: prefix, rules: outer}
	w.share(f, visit, func(visit visitor) { w.list(f, depth, visit) })
}

// share runs job, which needs f open, on an idle worker or else at once.
func (w *walker) share(f *folder, visit visitor, job func(visitor)) {
	f.users.Add(1)
	select {
	case other := <-w.idle:
		w.workers.Go(func() {
			job(other)
			f.release()
			w.idle <- other
		})
	default:
		job(visit)
		f.release()
	}
}

func (w *walker) list(f *folder, depth int, visit visitor) {
	entries, err := f.file.ReadDir(-1)
	if err != nil {
		w.skipped.Add(1)
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" || e.Name() == ".git" }) {
		f.rules = f.rules.enter(f.prefix, func(name string) []byte { return readIgnoreFile(f.fd, name) })
	}
	var batch []entry
	for _, e := range entries {
		if w.ctx.Err() != nil {
			return
		}
		rel := f.prefix + e.Name()
		switch kind := e.Type(); kind {
		case fs.ModeDir:
			if w.filter.folder(rel) && !f.rules.ignore(rel, true) && !w.hide(rel, true) {
				w.enter(f.fd, e.Name(), rel+"/", f.rules, depth+1, visit)
			}
		case 0, fs.ModeSymlink:
			if w.filter.file(rel) && !f.rules.ignore(rel, false) && !w.hide(rel, false) {
				batch = append(batch, entry{f.fd, e.Name(), rel, kind != 0})
			}
		}
		if len(batch) == batchFiles {
			full := batch
			w.share(f, visit, func(visit visitor) { visit.all(full) })
			batch = nil
		}
	}
	visit.all(batch)
}

func (visit visitor) all(entries []entry) {
	for _, e := range entries {
		visit(e)
	}
}
