package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/watch"
	"mcp-runtime/policy"
)

// MaxCovers is bounded because each is a mount and a descriptor.
const MaxCovers = 10_000

// gitBulk are the parts of a git folder that hold nothing to guard.
var gitBulk = []string{"objects", "refs", "logs", "lfs", "rr-cache"}

// observe runs for every change on the host, so it only picks out those that may need a cover.
func (g *Guard) observe(event watch.Event) {
	if g.options.OnEvent != nil {
		g.options.OnEvent(event)
	}
	g.noticeSecret(event)
	name := filepath.Base(event.Path)
	switch {
	case event.Op == watch.Written && name != "config":
	case event.IsDir, name == "index", name == "config", g.namedLikeHostRuns(event.Path), g.restricted(event.Path):
		g.markDirty(event.Path)
	}
}

func (g *Guard) restricted(path string) bool {
	rules := g.rules.Load()
	return rules.Read(path, false, false).Action != policy.Allow || rules.Edit(path).Action == policy.Deny
}

// markDirty has a path and all beneath it looked at again; the empty path stands for everything.
func (g *Guard) markDirty(path string) {
	g.dirtyMu.Lock()
	defer g.dirtyMu.Unlock()
	if len(g.dirty) == 0 {
		g.timer.Reset(syncDelay)
	}
	g.dirty[path] = true
}

func (g *Guard) takeDirty() map[string]bool {
	g.dirtyMu.Lock()
	defer g.dirtyMu.Unlock()
	if len(g.dirty) == 0 {
		return nil
	}
	dirty := g.dirty
	g.dirty = map[string]bool{}
	return dirty
}

// rescan brings wanted up to date. Scanning can find more to scan, such as a hooks folder.
func (g *Guard) rescan() {
	g.failure = nil
	defer func() {
		if g.failure != nil {
			g.dirtyMu.Lock()
			defer g.dirtyMu.Unlock()
			g.dirty[""] = true // for the next call, with no timer
		}
	}()
	if !g.recalled {
		if g.failure = g.recall(); g.failure != nil {
			return
		}
		g.recalled = true
	}
	for range 8 {
		dirty := g.takeDirty()
		if dirty == nil {
			break
		}
		for path := range maps.Clone(dirty) {
			switch {
			case path == "":
				delete(dirty, path)
				for _, root := range g.roots {
					dirty[root] = true
				}
			case filepath.Base(path) == "index" && g.gitPart(path) != "":
				maps.Copy(dirty, g.byIndex)
			case filepath.Base(path) == "config" && g.rootOf(path) == "": // of the enclosing repository
				g.findRepo(path)
			case strings.HasSuffix(path, "/"+policy.ClientWorktrees):
				dirty[filepath.Dir(path)] = true
			}
		}
		maps.DeleteFunc(g.byIndex, func(path string, _ bool) bool { return anyAbove(dirty, path) })
		before := len(g.wanted)
		maps.DeleteFunc(g.wanted, func(path string, _ cover) bool { return anyAbove(dirty, path) })
		g.stale = g.stale || len(g.wanted) != before
		for _, path := range slices.Sorted(maps.Keys(dirty)) {
			if g.rootOf(path) == "" || anyAbove(dirty, filepath.Dir(path)) && !slices.Contains(g.roots, path) {
				continue
			}
			if stat, err := g.host.Lstat(path); err == nil {
				g.scan(path, beneath.TypeOf(stat.Mode), g.wantedAbove(path))
			} else if g.checkSeen(err); filepath.Base(path) == ".git" {
				delete(g.repos, filepath.Dir(path))
			}
		}
	}
	if len(g.wanted) > MaxCovers {
		g.failure = fmt.Errorf("the read and edit rules match more than %d separate files, so nothing ran; deny whole folders instead (DIR/**)", MaxCovers)
	}
}

// wantedAbove returns the kind of the strongest cover on a folder above path; Bind stands for none.
func (g *Guard) wantedAbove(path string) container.MountKind {
	kind := container.Bind
	for dir := range upward(filepath.Dir(path)) {
		if cover, ok := g.wanted[dir]; ok && kind != container.Hide {
			kind = cover.Kind
		}
	}
	return kind
}

func (g *Guard) scan(path string, kind fs.FileMode, above container.MountKind) {
	if above == container.Hide {
		return
	}
	name := filepath.Base(path)
	if name == ".git" || name == "config" && g.gitPart(path) != "" {
		g.findRepo(path)
	}
	if cover, ok := g.coverFor(path, kind); ok && cover.Kind != above {
		g.wanted[path], g.stale, above = cover, true, cover.Kind
	}
	if kind == fs.ModeSymlink && g.hostRuns(path) {
		if target, err := g.host.Resolve(path, beneath.Lookup{}); err == nil {
			g.addHostRuns(target)
		}
	}
	if !kind.IsDir() || above == container.Hide || g.skips(path) {
		return
	}
	entries, err := g.host.List(path, func(fd int) { g.watcher.Add(path, fd) })
	if errors.Is(err, fs.ErrPermission) && slices.Contains(g.roots, path) {
		g.failure = fmt.Errorf("%s cannot be read, so nothing ran; mend it with chmod u+rwx", path)
	} else if errors.Is(err, fs.ErrPermission) && !g.review.madeDirs[path] {
		// Else a command could chmod a folder before a scan and back after it, and find its secrets uncovered.
		g.wanted[path], g.stale = cover{Kind: container.Hide, Path: path}, true
	}
	g.checkSeen(err)
	has := func(name string) int {
		return slices.IndexFunc(entries, func(entry beneath.Entry) bool { return entry.Name == name })
	}
	if i := has(".git"); i > 0 { // first, since the others depend on what it tracks
		entries[0], entries[i] = entries[i], entries[0]
	}
	if has("HEAD") >= 0 && has("objects") >= 0 && has("refs") >= 0 && g.gitPart(path) == "" && !g.tracked(path) && !g.inDependency(path) && !g.own[path] {
		g.bare[path] = true
	}
	for _, entry := range entries {
		g.scan(path+"/"+entry.Name, entry.Type, above)
	}
}

// checkSeen fails the scan if a path may hold something that it has not seen.
func (g *Guard) checkSeen(err error) {
	if err != nil && !beneath.Missing(err) && !errors.Is(err, unix.ELOOP) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENAMETOOLONG) {
		g.failure = fmt.Errorf("the workspace could not be searched for files to hide, so nothing ran: %w", err)
	}
}

func (g *Guard) skips(dir string) bool {
	if rules := g.rules.Load(); g.options.Reviewed && g.isStaged(dir) && dir != g.options.Workspace && rules.ShowsSecrets() && !rules.RestrictsBelow(dir) {
		return true // nothing there needs a cover, and the listener tells of every change
	}
	if slices.Contains(gitBulk, filepath.Base(dir)) && g.gitPart(dir) != "" {
		_, err := g.host.Lstat(filepath.Dir(dir) + "/HEAD") // else it is a submodule of that name
		return err == nil || filepath.Base(filepath.Dir(dir)) == ".git"
	}
	return policy.IsDependencyFolder(filepath.Base(dir)) && !slices.Contains(g.roots, dir) && !g.rules.Load().RestrictsBelow(dir)
}

// findRepo notes the repository that a .git entry or a git config belongs to, and what its config makes the host run.
func (g *Guard) findRepo(path string) {
	if top := filepath.Dir(path); filepath.Base(path) == ".git" {
		if repo := gitrepo.Open(g.host, top); repo != nil {
			g.repos[top] = repo
			g.readSettings(repo)
		}
		return
	}
	for _, repo := range g.repos {
		if repo.CommonDir == filepath.Dir(path) {
			g.readSettings(repo)
		}
	}
}

func (g *Guard) readSettings(repo *gitrepo.Repo) {
	locate := func(dir, path string) string {
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			dir, path = g.options.Home, rest
		}
		return gitrepo.Pointer(g.host, dir, []byte(path), "")
	}
	addHooks := func(path string) {
		// Husky's generated hooks, in a folder called _, run the scripts beside it.
		g.addHostRuns(strings.TrimSuffix(locate(repo.Top, path), "/_"))
	}
	addHooks(g.options.GitHooks)
	for _, entry := range repo.Config() {
		switch entry.Key() {
		case "core.hookspath":
			addHooks(entry.Value)
		case "core.fsmonitor":
			g.addHostRuns(locate(repo.Top, entry.Value))
		case "include.path", "includeif.path":
			g.addHostRuns(locate(repo.CommonDir, entry.Value))
		}
	}
}

func (g *Guard) addHostRuns(path string) {
	if root := g.rootOf(path); root != "" && root != path {
		if also := *g.also.Load(); !slices.Contains(also, path) {
			g.also.Store(new(append(slices.Clone(also), path)))
			g.markDirty(path)
		}
	}
}

// coverFor decides what one existing path needs.
func (g *Guard) coverFor(path string, kind fs.FileMode) (c cover, needed bool) {
	rules := g.rules.Load()
	c.Mount = container.Mount{Kind: container.Hide, Path: path}
	if kind.IsDir() {
		// Git fails on tracked files that it cannot even stat, so those are hidden one by one.
		if rules.DeniesReadTree(path) && !g.dependsOnIndex(path) {
			return c, true
		}
	} else if action := rules.Read(path, false, false).Action; action == policy.Deny || action == policy.Ask && !g.ownsSecret(path) {
		if !g.dependsOnIndex(path) {
			g.rememberUntracked(path)
			return c, true
		}
		if rules.Read(path, false, g.showsTracked(path)).Action != policy.Allow {
			c.Like = g.likeness(path)
			return c, kind != fs.ModeSymlink // its target is in git, and has rules of its own
		}
	}

	c.Kind = container.Protect
	switch {
	case g.options.ReadOnly:
		return c, false
	case kind.IsDir() && rules.DeniesEditTree(path), !kind.IsDir() && rules.Edit(path).Action == policy.Deny:
		return c, true
	case !g.hostRuns(path) || g.inDependency(path) || anyAbove(g.own, path) || g.inNewClone(path):
		return c, false
	case kind.IsDir() && g.leadsToWorktrees(path):
		return c, false // the rest of what it holds is covered piece by piece
	}
	c.hostRuns = true
	if part := g.gitPart(path); part != "" {
		return c, part != ".git" || !kind.IsDir()
	}
	if g.unseenRepoOf(path) != "" {
		return c, true // no git in the sandbox needs to write it
	}
	// Git writes a file before its index says so, and a cover then would fail a rebase.
	return c, !g.reviews(path) || !g.review.written[path] && !g.dependsOnIndex(path)
}

// dependsOnIndex is tracked, for a decision that must be made again when git's index changes.
func (g *Guard) dependsOnIndex(path string) bool {
	g.byIndex[path] = true
	return g.tracked(path)
}
