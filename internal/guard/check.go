package guard

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
)

var refused = container.Verdict{Errno: syscall.EACCES}

// Check judges a write that a program is about to make. It suits [container.Spec.BeforeWrite].
// first, if not nil, is called just before a write that is allowed, and its error denies the write.
func (g *Guard) Check(write container.Write, first func() error) container.Verdict {
	if write.Op == container.Mkdir {
		if _, err := g.host.Lstat(write.Path); err == nil {
			return container.Verdict{} // `mkdir -p` must get its EEXIST
		}
	}
	verdict, replacesConfig := g.evaluateWrite(write)
	if verdict != (container.Verdict{}) {
		return verdict
	}
	if first != nil && first() != nil {
		return refused
	}
	if replacesConfig {
		return g.replaceGitConfig(write)
	}
	return container.Verdict{}
}

func (g *Guard) evaluateWrite(write container.Write) (verdict container.Verdict, replacesConfig bool) {
	g.mu.Lock()
	defer g.mu.Unlock() // also on a panic, from which the listener recovers
	g.rememberTips(write.Path)
	replacesConfig = write.Op == container.Rename && write.From == write.Path+".lock" && g.isGitConfig(write.Path) &&
		!anyAbove(g.opened, write.Path) && g.rules.Load().Edit(write.Path).Action != policy.Deny
	switch {
	case g.awaitsHistory(write):
		verdict.Later = true
	case !replacesConfig && !g.allows(write):
		verdict = refused
	}
	return verdict, replacesConfig
}

func (g *Guard) allows(write container.Write) bool {
	switch write.Op {
	case container.Rename:
		return g.allowsMove(write, write.From, write.Path)
	case container.Exchange:
		return g.allowsMove(write, write.From, write.Path) && g.allowsMove(write, write.Path, write.From)
	case container.HardLink:
		// The new name would be a way to read and write the old one.
		source := write
		source.Op, source.Path = container.Open, write.From
		if g.hostRuns(write.From) && !g.inDependency(write.From) {
			g.note(write.Tree, "%s cannot have a hard link, because the host later runs it", g.relative(write.From))
			return false
		}
		if !g.allowsPath(source) || !g.allowsExposing(write.Tree, write.From) {
			return false
		}
	}
	return g.allowsPath(write)
}

// allowsMove judges both ends of a rename, for everything in a folder too.
func (g *Guard) allowsMove(write container.Write, from, to string) bool {
	step := func(from, to string, inside bool) bool {
		leave, arrive := write, write
		leave.Op, leave.Path = container.Remove, from
		arrive.Op, arrive.Path = container.Rename, to
		if inside && g.hostRuns(from) && !g.inDependency(from) && g.gitPart(from) == g.gitPart(to) && g.reviews(to) {
			g.carry(from, to)
			return g.allowsPath(leave) && g.allowsEdit(arrive)
		}
		return g.allowsPath(leave) && g.allowsExposing(write.Tree, from) && g.allowsPath(arrive)
	}
	if !step(from, to, false) {
		return false
	}
	for name := range g.host.Walk(from) {
		if !step(from+"/"+name, to+"/"+name, true) {
			return false
		}
	}
	for path := range g.own {
		if beneath.Contains(from, path) {
			g.own[to+path[len(from):]] = true
			if top := filepath.Dir(path); g.review.madeDirs[top] && beneath.Contains(from, top) {
				g.review.madeDirs[to+top[len(from):]] = true
			}
		}
	}
	return true
}

// allowsExposing refuses another name for a file that is hidden, or is about to be.
func (g *Guard) allowsExposing(tree uint64, path string) bool {
	rules := g.rules.Load()
	if g.rootOf(path) == "" || g.ownsSecret(path) || g.opened[path] > 0 || rules.Read(path, false, false).Action == policy.Allow {
		return true
	}
	if stat, err := g.host.Lstat(path); err != nil || rules.Read(path, beneath.TypeOf(stat.Mode).IsDir(), g.showsTracked(path)).Action == policy.Allow {
		return true
	}
	g.note(tree, "%s is hidden by the read rules, so it cannot be moved or linked", g.relative(path))
	return false
}

func (g *Guard) allowsEdit(write container.Write) bool {
	decision := g.rules.Load().Edit(write.Path)
	if decision.Action == policy.Deny {
		g.note(write.Tree, "%s was not changed, because of the rule %s (%s): %s", g.relative(write.Path), decision.Rule, decision.Source, decision.Reason)
	}
	return decision.Action != policy.Deny
}

func (g *Guard) allowsPath(write container.Write) bool {
	path := write.Path
	if g.rootOf(path) == "" {
		return true
	}
	if !g.allowsEdit(write) {
		return false
	}
	if hidden := g.coveredBy(path, container.Hide); hidden != "" {
		g.note(write.Tree, "%s is hidden by the read rules, so commands cannot change it", g.relative(hidden))
		return false
	}
	if top := g.unseenWorktree(path); top != "" && write.Op == container.Remove && !strings.HasSuffix(path, ".lock") {
		g.note(write.Tree, "git's record of the worktree at %s was kept: that folder is still there, though commands cannot see it", printable.Line(top))
		return false
	}
	if g.allowsHostRuns(write) {
		g.claim(write)
		return true
	}
	g.note(write.Tree, "%s was not changed: the host later runs it, outside the sandbox. fs_write and fs_edit can change it, with the user's approval", g.relative(path))
	return false
}

// claim notes a new secret or git folder as the sandbox's own. Those get no
// cover, so that it can read the one and delete the other; Check still guards them.
func (g *Guard) claim(write container.Write) {
	path, name := write.Path, filepath.Base(write.Path)
	if write.Op == container.Remove || write.Op == container.Chmod || write.Op == container.SetAttribute {
		return
	}
	if write.Op == container.Mkdir {
		g.review.madeDirs[path] = true
	}
	part := g.gitPart(path)
	switch {
	case name == "HEAD.lock" && g.review.madeDirs[filepath.Dir(path)]: // a bare repository, or a submodule's
		g.own[filepath.Dir(path)] = true
	case part == ".git", filepath.Dir(part) == ".git/worktrees":
		if _, err := g.host.Lstat(path); err != nil {
			g.own[path] = true
		}
	case policy.LooksSecret(g.inRoot(path)) && write.Op != container.Mkdir:
		g.claimSecret(path)
	}
}

func (g *Guard) allowsHostRuns(write container.Write) bool {
	path := write.Path
	if !g.hostRuns(path) || g.inDependency(path) || anyAbove(g.opened, path) {
		return true
	}
	if write.Op == container.Mkdir && slices.ContainsFunc(slices.Collect(maps.Keys(g.opened)), func(opened string) bool { return beneath.Contains(path, opened) }) {
		return true
	}
	if write.Op == container.Chmod && g.isGitConfig(path) {
		g.review.probed[path] = true
		return true // `git init` tries this to learn about the filesystem
	}
	if g.coveredBy(path, container.Protect) != "" {
		return false
	}
	part, name := g.gitPart(path), filepath.Base(path)
	switch {
	case write.Op == container.Remove:
		// Git tries to remove each folder above a file that it deletes. That takes only empty ones.
		stat, _ := g.host.Lstat(path)
		return part == "" || beneath.TypeOf(stat.Mode).IsDir() || anyAbove(g.own, path) || strings.HasSuffix(name, ".sample")
	case part == "":
		// Review undoes whatever no earlier commit has.
		if !g.reviews(path) || !g.tracked(path) && (!g.mayCheckOut(write) || !isGit(write)) {
			return false
		}
		for dir := range upward(path) {
			g.review.written[dir] = true
		}
		return true
	case write.Op == container.Mkdir:
		return true
	case filepath.Base(filepath.Dir(path)) == "hooks":
		return strings.HasSuffix(name, ".sample")
	}
	return write.Op == container.Open && (name == ".git" || name == "commondir") && isGit(write) && g.reviews(path)
}

// isGit can be forged, so it only ever spares other programs a closer look.
// It reads procfs, so call it only for host-run paths.
func isGit(write container.Write) bool {
	if write.Thread == nil {
		return false
	}
	program := write.Thread.Program()
	return program == "git" || strings.HasPrefix(program, "git-")
}

func (g *Guard) isGitConfig(path string) bool {
	name := filepath.Base(path)
	return (name == "config" || name == "config.worktree") && g.gitPart(path) != "" && g.hostRuns(path)
}

// replaceGitConfig does git's last step of changing its configuration, if only
// harmless keys change. We write the very bytes that we checked, so no race helps.
func (g *Guard) replaceGitConfig(write container.Write) container.Verdict {
	g.mu.Lock()
	defer g.mu.Unlock()
	before, _, _ := g.host.ReadFile(write.Path, gitrepo.MaxConfigBytes) // a new repository has none
	after, stat, err := g.host.ReadFile(write.From, gitrepo.MaxConfigBytes)
	if g.review.probed[write.Path] && g.coveredBy(write.Path, container.Protect) != "" && bytes.Contains(before, []byte("filemode = true")) {
		// Our mount failed its probe, which says nothing about the filesystem.
		after = bytes.Replace(after, []byte("filemode = false"), []byte("filemode = true"), 1)
	}
	if err == nil {
		err = g.checkGitConfig(write.Path, before, after)
	}
	if err != nil {
		g.note(write.Tree, "%s was not changed: %v, and the host's git would act on that. Pass it as `git -c KEY=VALUE`, or use fs_edit with the user's approval", g.relative(write.Path), err)
		return refused
	}
	if err := g.host.Replace(write.Path, after, stat.Mode&0o666); err != nil {
		return container.Verdict{Errno: syscall.EIO}
	}
	_ = g.host.Remove(write.From) // else git says that the file is locked
	if g.stale = true; g.box != nil && g.apply() != nil {
		return container.Verdict{Errno: syscall.EIO}
	}
	return container.Verdict{Done: true}
}

func (g *Guard) checkGitConfig(path string, before, after []byte) error {
	return gitrepo.CheckConfigChange(before, after, func(worktree string) bool {
		return beneath.Contains(g.options.Workspace, gitrepo.Pointer(g.host, filepath.Dir(path), []byte(worktree), ""))
	})
}
