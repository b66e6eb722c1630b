// Package workspace turns every change to a session's files into a patch: those of
// commands, which it sees at the seccomp listener, and those of tools, which it makes.
// It uses neither git nor a baseline copy, so no call costs more in a larger tree.
//
// It maintains four invariants:
//
//  1. No write destroys the only copy of the user's content. That is stored first, or the write is denied.
//  2. Undo and apply destroy nothing. What they replace is stored, and verified after it is displaced.
//  3. Doubt about who wrote a file never discards a stored copy. It makes the path a conflict.
//  4. A report is exact. Every path that was not restored is named.
package workspace

import (
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/search"
	"mcp-runtime/internal/watch"
)

const (
	// DefaultBudget limits both the user's content that one call stores and the regenerable content of all sessions.
	DefaultBudget = 2 << 30
	// MaxDiffedBytes is the largest file that is shown in diffs. Larger ones can still be undone.
	MaxDiffedBytes = 128 << 20
)

// A Workspace is a session's files, for as long as one sandbox lives.
//
// Its locks are acquired in this order: reviewing, series, editing, tracker.observing, tracker.mu, and then the guard's and the store's.
type Workspace struct {
	Guard *guard.Guard

	dir       string
	readOnly  bool
	staged    bool
	top       *os.File
	raw       *beneath.Root // the files themselves, without the guard's mounts, reached through top
	store     *Store
	getBudget func() int64
	ignorer   *search.Ignorer
	// baseline applies the ignore files as they were before the session changed any.
	baseline  *search.Ignorer
	tracker   *tracker
	treeSizes treeSizeCache
	lastIndex atomic.Pointer[Version] // the git index whose digest was last computed

	reviewing sync.Mutex   // held while changes to host-run files are reviewed
	series    sync.Mutex   // see HoldEdits
	editing   sync.Mutex   // held from reading a file to replacing it
	closed    bool         // guarded by editing
	widening  sync.RWMutex // held while permissions are widened, and for reading while a mode is read; acquired last
}

// Open starts guarding and recording options.Workspace. Give BeforeWrite to the
// sandbox, and attach the Guard to it. getBudget returns sandbox.limits.undo.
func Open(options guard.Options, store *Store, getBudget func() int64) (*Workspace, error) {
	top, err := options.Root().OpenExact(options.Workspace, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	options.Top = beneath.NewRoot(top)
	w := &Workspace{
		dir: options.Workspace, readOnly: options.ReadOnly, staged: options.Staged != nil, top: top, raw: options.Root(),
		store: store, getBudget: getBudget, ignorer: search.NewIgnorer(search.FileReader(top)),
	}
	w.tracker = newTracker(w)
	w.baseline = search.NewIgnorer(w.readBaselineIgnoreFile)
	w.ignorer.Inherited = w.readInheritedIgnores()
	w.baseline.Inherited = w.ignorer.Inherited
	options.Reviewed, options.OnEvent = true, w.handleEvent
	w.Guard = guard.New(options)
	return w, nil
}

// readInheritedIgnores reads what an enclosing repository ignores. It skips one that tracks
// nothing in the workspace, such as a home directory's that ignores everything.
func (w *Workspace) readInheritedIgnores() search.Inherited {
	repo := gitrepo.Enclosing(w.raw, w.dir)
	if repo == nil || !repo.Index().Holds(w.dir[len(repo.Top)+1:]) {
		return search.Inherited{}
	}
	return search.Inherit(func(name string) []byte {
		data, _, _ := w.raw.ReadFile(repo.Top+"/"+name, search.MaxIgnoreBytes) // most directories have none
		return data
	}, w.dir[len(repo.Top)+1:])
}

// Inherited returns the ignore rules that the workspace's ancestors had when it was opened.
func (w *Workspace) Inherited() search.Inherited { return w.ignorer.Inherited }

// Close stops watching. Collect the changes of every process tree first.
func (w *Workspace) Close() {
	w.reviewRunningTrees()
	w.tracker.close()
	w.Guard.Close()
	w.editing.Lock()
	defer w.editing.Unlock()
	w.closed = true
	w.top.Close()
}

// Raw is the tree that holds the workspace at its path, with nothing hidden or protected.
func (w *Workspace) Raw() *beneath.Root { return w.raw }

// Absent reports whether nothing is at path.
func (w *Workspace) Absent(path string) bool {
	_, err := w.raw.Lstat(path)
	return beneath.Missing(err)
}

// Replaced reports whether the workspace's directory has been deleted or moved,
// so that the sandbox's mount shows a different one than the host has at its path.
func (w *Workspace) Replaced() bool {
	if w.staged {
		return false
	}
	var opened unix.Stat_t
	current, err := beneath.Host().Lstat(w.dir)
	return err != nil || unix.Fstat(int(w.top.Fd()), &opened) != nil || current.Dev != opened.Dev || current.Ino != opened.Ino
}

// Contains reports whether an absolute, clean path is in the workspace.
func (w *Workspace) Contains(path string) bool { return beneath.Contains(w.dir, path) }

func (w *Workspace) pathOf(name Name) string {
	if name == rootName {
		return w.dir
	}
	return w.dir + "/" + string(name)
}

// NameOf returns the name of an absolute, clean path in the workspace.
func (w *Workspace) NameOf(path string) Name {
	if path == w.dir {
		return rootName
	}
	return Name(strings.TrimPrefix(strings.TrimPrefix(path, w.dir), "/"))
}

func (w *Workspace) handleEvent(event watch.Event) {
	if event.Op == watch.Unknown || affectsIgnoreRules(event.Path) {
		w.ignorer.Forget()
		w.baseline.Forget()
	}
}

func affectsIgnoreRules(changedPath string) bool {
	name := path.Base(changedPath)
	return name == ".gitignore" || name == "exclude" || name == ".git"
}
