// Package guard makes the path rules bind every program in a sandbox. What
// exists is covered by a mount: unreadable if it is hidden, read-only if it is
// protected. What does not exist yet is refused at the seccomp listener.
//
// It also protects the files that the host later runs by itself, such as git's
// hooks and editors' settings.
package guard

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/watch"
	"mcp-runtime/policy"
)

// syncDelay is how soon a change on the host is covered while jobs run. Calls never wait for it.
const syncDelay = 5 * time.Millisecond

// Options describe what one sandbox has of the host.
type Options struct {
	Workspace string
	GitDirs   []string // the workspace's git folders that lie outside it
	GitHooks  string   // core.hooksPath of the user's own settings, if they have one
	Folders   []string // other folders of the user's
	Home      string   // the sandbox's, which holds its git settings
	ReadOnly  bool
	// Staged, if not nil, is the top of a private copy of the workspace, of which the host runs nothing.
	Staged *beneath.Root
	// Top, if not nil, is the workspace's open directory, through which it is reached even if it is renamed.
	Top *beneath.Root

	Rules  *policy.PathRules
	Config []string // this runtime's configuration files, should they lie in any of those

	// Memory is a private file that remembers which secrets were untracked, or
	// else `git add -N .env` would uncover one. Empty remembers only until Close.
	Memory string
	// Reviewed promises that each change in the workspace goes to [Guard.Review].
	// Without it, tracked files that the host runs are read-only too.
	Reviewed bool
	// OnEvent, if not nil, sees each change outside dependency folders. It must not block.
	OnEvent func(watch.Event)
}

// Root returns the tree that holds the guarded folders, with no covers.
func (o Options) Root() *beneath.Root {
	if top := cmp.Or(o.Top, o.Staged); top != nil {
		return beneath.Host().With(o.Workspace, top)
	}
	return beneath.Host()
}

// A Guard keeps one sandbox's covers true while the host and the sandbox change files.
type Guard struct {
	options Options
	host    *beneath.Root
	watcher *watch.Watcher
	rules   atomic.Pointer[policy.PathRules]
	also    atomic.Pointer[[]string] // paths that the host runs although their names do not say so

	dirtyMu sync.Mutex // guards dirty, timer and ownSecrets; taken inside the watcher's lock
	dirty   map[string]bool
	timer   *time.Timer
	// ownSecrets are those that only the sandbox has written; true while a command may still be writing one.
	ownSecrets map[string]bool

	mu        sync.Mutex // guards the rest; never held while a program runs in the sandbox
	box       *container.Sandbox
	roots     []string
	wanted    map[string]cover
	mounted   map[string]cover
	pinned    map[string]uint64 // folder -> inode
	explained map[string]bool   // paths whose appearing is no news
	attached  bool              // the first covers are on
	byIndex   map[string]bool   // paths whose cover depends on what git tracks
	repos     map[string]*gitrepo.Repo
	bare      map[string]bool // git folders with another name than .git
	opened    map[string]int  // approved for the calls that are running
	own       map[string]bool // git folders that the sandbox made itself
	untracked map[string]bool // see Options.Memory
	recalled  bool            // untracked has what was stored
	unsaved   bool            // untracked has grown
	stale     bool            // mounted may differ from wanted
	notes     map[uint64][]string
	excludes  string // what git in the sandbox has been told to ignore
	review    reviewState
	failure   error // of the scan
}

// A cover is one mount, and why it is there.
type cover struct {
	container.Mount
	hostRuns bool
}

func (c cover) same(other cover) bool { return c.Kind == other.Kind && c.Like == other.Like }

// New scans the folders. [Guard.Attach] must follow before anything runs. Close the guard after its sandbox.
func New(options Options) *Guard {
	g := &Guard{
		options: options, host: options.Root(), dirty: map[string]bool{}, ownSecrets: map[string]bool{},
		wanted: map[string]cover{}, mounted: map[string]cover{}, explained: map[string]bool{}, byIndex: map[string]bool{},
		repos: map[string]*gitrepo.Repo{}, bare: map[string]bool{}, opened: map[string]int{}, own: map[string]bool{},
		untracked: map[string]bool{}, notes: map[uint64][]string{}, review: newReviewState(),
	}
	g.rules.Store(options.Rules)
	var also []string
	for _, file := range options.Config {
		if real, err := g.host.Resolve(file, beneath.Lookup{}); err == nil {
			also = append(also, real)
		}
	}
	g.also.Store(&also)
	for _, dir := range options.GitDirs {
		g.bare[dir] = true
	}
	g.roots = slices.Concat([]string{options.Workspace}, options.GitDirs, options.Folders)
	g.timer = time.AfterFunc(time.Hour, func() { _ = g.Sync() }) // the next call reports a failure
	g.timer.Stop()
	g.watcher = watch.New(g.observe)
	for _, root := range g.roots {
		g.markDirty(root)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followEnclosing()
	g.rescan()
	return g
}

// Attach covers the files in box, which has just been prepared.
func (g *Guard) Attach(box *container.Sandbox) error {
	g.mu.Lock()
	g.box = box
	g.mu.Unlock()
	return g.Sync()
}

// Close stops watching.
func (g *Guard) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.box, g.roots = nil, nil
	g.watcher.Close()
	g.timer.Stop()
}

// Sync covers whatever has changed so far. Call it before each use of the
// sandbox, and run nothing if it fails.
func (g *Guard) Sync() error {
	g.watcher.Poll()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.box == nil {
		return nil
	}
	if g.rescan(); g.failure != nil {
		return g.failure
	}
	return errors.Join(g.apply(), g.saveMemory())
}

// SetRules replaces the rules, from the next Sync on.
func (g *Guard) SetRules(rules *policy.PathRules) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules.Store(rules)
	g.markDirty("")
}

// AddFolder guards a folder that is about to be mounted.
func (g *Guard) AddFolder(dir string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.roots, dir) {
		g.roots = append(g.roots, dir)
	}
	g.markDirty(dir)
}

// RemoveFolder takes the covers off a folder that is about to be unmounted.
func (g *Guard) RemoveFolder(dir string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.roots = slices.DeleteFunc(g.roots, func(root string) bool { return root == dir })
	g.markDirty(dir)
}

// Open lifts the guard from paths that a person has approved, until release is called.
func (g *Guard) Open(paths []string) (release func(), err error) {
	change := func(by int) error {
		g.mu.Lock()
		for _, path := range paths {
			if g.opened[path] += by; g.opened[path] == 0 {
				delete(g.opened, path)
				g.markDirty(path)
			}
		}
		g.stale = true
		g.mu.Unlock()
		return g.Sync()
	}
	return func() { _ = change(-1) }, change(+1) // the next Sync tries again
}

// TakeNotes returns what was refused to a tree since the last time, and what the watcher found. Call it when a command ends.
func (g *Guard) TakeNotes(tree uint64) []string {
	g.settleSecrets()
	g.mu.Lock()
	defer g.mu.Unlock()
	notes := append(g.notes[tree], g.notes[0]...)
	delete(g.notes, tree)
	delete(g.notes, 0)
	return notes
}

func (g *Guard) note(tree uint64, format string, args ...any) {
	const mostNotes = 5
	if note := fmt.Sprintf(format, args...); len(g.notes[tree]) < mostNotes && !slices.Contains(g.notes[tree], note) {
		g.notes[tree] = append(g.notes[tree], note)
	}
}

// Hides reports whether the rules keep a path's content from commands, short of an approval.
func (g *Guard) Hides(path string, isDir bool) bool {
	rules := g.rules.Load()
	if isDir {
		return rules.DeniesReadTree(path)
	}
	return rules.Read(path, false, false).Action != policy.Allow && rules.Read(path, false, g.ShowsTracked(path)).Action != policy.Allow
}

// Hidden returns the paths that are unreadable to commands, sorted.
func (g *Guard) Hidden() (paths []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for path, cover := range g.mounted {
		if cover.Kind == container.Hide {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// coveredBy returns the path at or above path that has a cover of that kind, or "".
func (g *Guard) coveredBy(path string, kind container.MountKind) string {
	for dir := range upward(path) {
		if cover, ok := g.mounted[dir]; ok && cover.Kind == kind {
			return dir
		}
	}
	return ""
}

// upward yields an absolute path and then each folder above it, short of the root.
func upward(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for path != "" && yield(path) {
			path = path[:max(0, strings.LastIndexByte(path, '/'))]
		}
	}
}

func anyAbove[V any](set map[string]V, path string) bool {
	for dir := range upward(path) {
		if _, ok := set[dir]; ok {
			return true
		}
	}
	return false
}

// rootOf returns the innermost guarded folder that holds path, or "".
func (g *Guard) rootOf(path string) (root string) {
	for _, dir := range g.roots {
		if len(dir) > len(root) && beneath.Contains(dir, path) {
			root = dir
		}
	}
	return root
}

// relative writes a path as results show it.
func (g *Guard) relative(path string) string {
	return printable.Line(strings.TrimPrefix(path, g.options.Workspace+"/"))
}

// repoOf returns the repository that path lies in, and the path within it.
func (g *Guard) repoOf(path string) (*gitrepo.Repo, string) {
	for dir := range upward(filepath.Dir(path)) {
		if repo := g.repos[dir]; repo != nil {
			return repo, path[len(dir)+1:]
		}
	}
	return nil, ""
}

// Tracked reports whether git tracks path or anything beneath it.
func (g *Guard) Tracked(path string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.tracked(path)
}

func (g *Guard) tracked(path string) bool {
	repo, name := g.repoOf(path)
	return repo != nil && repo.Index().Holds(name)
}

// SeesEveryWrite reports whether OnEvent also learns of files that are changed in place.
func (g *Guard) SeesEveryWrite() bool { return !g.watcher.Polls() }
