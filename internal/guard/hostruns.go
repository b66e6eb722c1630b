package guard

import (
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/policy"
)

// HostRuns reports whether the host may later run the file at path, or take commands from it.
func (g *Guard) HostRuns(path string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rootOf(path) != "" && g.hostRuns(path) || g.addedHostRuns(path)
}

func (g *Guard) hostRuns(path string) bool {
	if g.isStaged(path) {
		return false
	} else if g.addedHostRuns(path) {
		return true
	}
	if part := g.gitPart(path); part != "" {
		return policy.HostRuns(part)
	}
	// With HEAD beside a config, git takes the workspace itself for a git folder.
	return policy.HostRuns(g.inRoot(path)) || path == g.options.Workspace+"/HEAD"
}

func (g *Guard) isStaged(path string) bool {
	return g.options.Staged != nil && beneath.Contains(g.options.Workspace, path)
}

func (g *Guard) addedHostRuns(path string) bool {
	return !g.isStaged(path) && slices.ContainsFunc(*g.also.Load(), func(also string) bool { return beneath.Contains(also, path) })
}

// namedLikeHostRuns is hostRuns without the lock, and errs toward yes.
func (g *Guard) namedLikeHostRuns(path string) bool {
	return policy.HostRuns(strings.TrimPrefix(path, g.options.Workspace)) || g.addedHostRuns(path) ||
		!beneath.Contains(g.options.Workspace, path) && policy.HostRuns(".git/"+path[strings.LastIndexByte(path, '/')+1:])
}

// inRoot returns path relative to its guarded folder, which may itself lie beneath .claude or node_modules.
func (g *Guard) inRoot(path string) string {
	return strings.TrimPrefix(path[len(g.rootOf(path)):], "/")
}

// gitPart returns ".git" or ".git/REST" for a path at or in a git folder of any name, and else "".
func (g *Guard) gitPart(path string) string {
	if len(g.bare) > 0 {
		for dir := range upward(path) {
			if g.bare[dir] {
				return ".git" + path[len(dir):]
			}
		}
	}
	if !strings.Contains(path, "/.git") {
		return ""
	}
	if _, rest, ok := strings.Cut("/"+g.inRoot(path)+"/", "/.git/"); ok {
		return strings.TrimSuffix(".git/"+rest, "/")
	}
	return ""
}

// inDependency reports whether path is in somebody else's package. The runtime's
// own configuration, a hooks folder and a nested git folder count even there.
func (g *Guard) inDependency(path string) bool {
	if g.addedHostRuns(path) || g.gitPart(path) != "" {
		return false
	}
	name, end := g.inRoot(path), 0
	for segment := range strings.SplitSeq(name, "/") {
		if end += len(segment); policy.IsDependencyFolder(segment) {
			return !policy.HostRuns(name[:end])
		}
		end++
	}
	return false
}

// leadsToWorktrees reports whether a folder that the host runs is, or is on the way to, a client's worktree.
func (g *Guard) leadsToWorktrees(dir string) bool {
	for _, worktrees := range []string{dir + "/" + filepath.Base(policy.ClientWorktrees), dir, filepath.Dir(dir)} {
		if strings.HasSuffix(worktrees, "/"+policy.ClientWorktrees) {
			stat, err := g.host.Lstat(worktrees)
			return err == nil && beneath.TypeOf(stat.Mode).IsDir() && !g.hostRuns(worktrees+"/name/file") && !g.addedHostRuns(dir)
		}
	}
	return false
}

// reviews reports whether a change to path will come to [Guard.Review].
func (g *Guard) reviews(path string) bool {
	return g.options.Reviewed && beneath.Contains(g.options.Workspace, path)
}
