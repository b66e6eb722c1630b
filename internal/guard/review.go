package guard

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitrepo"
)

// gitPatience bounds the search of a repository's history for one file.
const gitPatience = 30 * time.Second

type reviewState struct {
	tips     map[string][]string        // a repository's top -> its commits before the sandbox changed any
	known    map[string]map[string]bool // path -> blobs that it may hold
	searches map[string]chan struct{}   // closed once a path's history is in known
	madeDirs map[string]bool
	written  map[string]bool // host-run paths that the sandbox was allowed to write, and their folders
	probed   map[string]bool // git configs that `git init` tried to chmod
}

func newReviewState() reviewState {
	return reviewState{
		tips: map[string][]string{}, known: map[string]map[string]bool{},
		searches: map[string]chan struct{}{}, madeDirs: map[string]bool{}, written: map[string]bool{}, probed: map[string]bool{},
	}
}

// rememberTips runs before each write, so it sees a repository's references before the first change to them.
func (g *Guard) rememberTips(path string) {
	if g.gitPart(path) == "" {
		return
	}
	for top, repo := range g.repos {
		if _, done := g.review.tips[top]; !done && beneath.Contains(repo.CommonDir, path) {
			if g.review.tips[top] = nil; !anyAbove(g.own, repo.GitDir) {
				g.review.tips[top] = repo.Tips()
			}
		}
	}
}

// NeedsReview reports whether a change to path must go to [Guard.Review].
func (g *Guard) NeedsReview(path string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hostRuns(path) && !g.inDependency(path) && !anyAbove(g.opened, path)
}

// Review reports whether a file that the host runs may keep what a command put
// in it. before is nil for a new file; for a link, both are its target.
func (g *Guard) Review(path string, before, after []byte) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if verdict, decided := g.reviewAtOnce(path, before, after); decided {
		return verdict
	}
	searched := g.searchHistory(path)
	g.mu.Unlock()
	<-searched
	g.mu.Lock()
	return g.knows(path, after)
}

// searchHistory adds a file's versions in earlier commits to those that are known, once, in the background.
func (g *Guard) searchHistory(path string) (done <-chan struct{}) {
	if done, begun := g.review.searches[path]; begun {
		return done
	}
	finished := make(chan struct{})
	repo, name := g.repoOf(path)
	if repo == nil || g.box == nil {
		close(finished)
		return finished
	}
	g.review.searches[path] = finished
	tips, remembered := g.review.tips[repo.Top]
	if !remembered && !anyAbove(g.own, repo.GitDir) {
		tips = repo.Tips()
	}
	go func(box *container.Sandbox) {
		defer close(finished)
		blobs := committedBlobs(box, repo.Top, name, tips)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.know(path, blobs)
	}(g.box)
	return finished
}

// awaitsHistory reports whether mayCheckOut cannot answer yet.
func (g *Guard) awaitsHistory(write container.Write) bool {
	path := write.Path
	if write.Op == container.Remove || !g.hostRuns(path) || g.gitPart(path) != "" || g.inDependency(path) ||
		!isGit(write) || !g.reviews(path) || g.tracked(path) || g.mayCheckOut(write) {
		return false
	}
	select {
	case <-g.searchHistory(path):
		return false
	default:
		return true
	}
}

// mayCheckOut reports whether git could have a reason to make a host-run file that is not tracked now.
func (g *Guard) mayCheckOut(write container.Write) bool {
	return write.Op == container.Mkdir || len(g.review.known[write.Path]) > 0 || g.review.written[write.Path] || g.inNewClone(write.Path)
}

// inNewClone is true where a clone brings its own settings, as it would on the host.
func (g *Guard) inNewClone(path string) bool {
	for dir := range upward(filepath.Dir(path)) {
		if g.own[dir+"/.git"] && dir != g.options.Workspace && g.review.madeDirs[dir] && !g.hostRuns(dir) && !g.addedHostRuns(path) {
			return true
		}
	}
	return false
}

func (g *Guard) reviewAtOnce(path string, before, after []byte) (verdict, decided bool) {
	if part := g.gitPart(path); part != "" {
		switch name := filepath.Base(path); {
		case g.isGitConfig(path):
			return g.checkGitConfig(path, before, after) == nil, true
		case name == "commondir":
			return filepath.Base(filepath.Dir(filepath.Dir(path))) == "worktrees" && string(after) == "../..\n", true
		case name == ".git": // it may point only where hooks and config are guarded
			target := gitrepo.Pointer(g.host, filepath.Dir(path), after, "gitdir: ")
			inner := g.gitPart(target)
			return g.rootOf(target) != "" && (strings.HasPrefix(inner, ".git/modules/") || strings.HasPrefix(inner, ".git/worktrees/")) && g.isGitConfig(target+"/config"), true
		default:
			return strings.HasSuffix(name, ".sample"), true
		}
	}
	if g.inNewClone(path) {
		return true, true
	}
	if before != nil { // such as the user's uncommitted work, which `git stash pop` brings back
		g.know(path, gitrepo.BlobIDs(before))
	}
	known := g.knows(path, after)
	return known, known
}

// carry lets a host-run file keep its content when a folder above it moves: it is as guarded there as here.
func (g *Guard) carry(from, to string) {
	if content, _, err := g.host.ReadFile(from, maxGuardedBytes); err == nil {
		g.know(to, gitrepo.BlobIDs(content))
	}
	g.review.written[to] = true
}

// Knew tells the guard what a file that the host runs held before a command deleted it.
func (g *Guard) Knew(path string, content []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.know(path, gitrepo.BlobIDs(content))
}

func (g *Guard) know(path string, blobs []string) {
	if g.review.known[path] == nil {
		g.review.known[path] = map[string]bool{}
	}
	for _, blob := range blobs {
		g.review.known[path][blob] = true
	}
}

func (g *Guard) knows(path string, content []byte) bool {
	checkedIn := bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	return slices.ContainsFunc(append(gitrepo.BlobIDs(content), gitrepo.BlobIDs(checkedIn)...), func(id string) bool { return g.review.known[path][id] })
}

// committedBlobs asks the system's git, in the sandbox, for every version of a
// file. Nothing that a command has set reaches it.
func committedBlobs(box *container.Sandbox, top, name string, tips []string) []string {
	if len(tips) == 0 {
		return nil // git would take HEAD instead
	}
	ctx, cancel := context.WithTimeout(context.Background(), gitPatience)
	defer cancel()
	var out strings.Builder
	// What it does not find is set aside, which loses nothing.
	_, _ = box.Run(ctx, container.Command{
		Args: []string{
			"git", "--no-replace-objects", "--literal-pathspecs", "log", "--ignore-missing", "--stdin", "--no-show-signature", "--no-follow",
			"--format=", "--raw", "--no-abbrev", "--no-renames", "-m", "--root", "--full-history", "--", name,
		},
		Env: []string{"PATH=/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin", "GIT_GRAFT_FILE=/nonexistent"},
		Dir: top,
	}, strings.NewReader(strings.Join(tips, "\n")+"\n"), &out, io.Discard)
	var blobs []string
	for line := range strings.Lines(out.String()) {
		if fields := strings.Fields(line); len(fields) > 4 && strings.HasPrefix(line, ":") {
			blobs = append(blobs, fields[3])
		}
	}
	return blobs
}
