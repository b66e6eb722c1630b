package guard

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/gitrepo"
)

// maxGuardedBytes is the largest secret or host-run file that is compared with git's.
const maxGuardedBytes = 16 << 20

// addedMark starts our part of the sandbox's git settings.
const addedMark = "# Added for files that the rules hide.\n"

// followEnclosing reads the repository above the workspace. Commands do not see
// it, but it says what is tracked, and may have the host run hooks from the workspace.
func (g *Guard) followEnclosing() {
	repo := gitrepo.Enclosing(g.host, g.options.Workspace)
	if repo == nil {
		return
	}
	for _, dir := range []string{repo.GitDir, repo.CommonDir} {
		_, _ = g.host.List(dir, func(fd int) { g.watcher.Add(dir, fd) }) // what we cannot read, git cannot either
	}
	g.repos[repo.Top] = repo
	g.readSettings(repo)
}

// UnseenRepo returns the top of the repository that holds the workspace, if commands do not have it.
func (g *Guard) UnseenRepo() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.unseenRepoOf(g.options.Workspace + "/.git")
}

func (g *Guard) unseenRepoOf(path string) (top string) {
	if repo, _ := g.repoOf(path); repo != nil && g.rootOf(repo.Top) == "" {
		return repo.Top
	}
	return ""
}

// unseenWorktree returns the worktree whose index and HEAD lie with path, if only the host has it.
// In the sandbox, `git worktree prune` and `git gc` take such a one for deleted.
func (g *Guard) unseenWorktree(path string) string {
	rest, ok := strings.CutPrefix(g.gitPart(path), ".git/worktrees/")
	if !ok || g.isStaged(path) {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	record := strings.TrimSuffix(path, rest) + name
	content, _, _ := g.host.ReadFile(record+"/gitdir", unix.PathMax) // without it, the record is of no use
	top, ok := strings.CutSuffix(gitrepo.Pointer(g.host, record, content, ""), "/.git")
	if !ok || g.rootOf(top) != "" {
		return ""
	}
	if repo := gitrepo.Open(g.host, top); repo == nil || repo.GitDir != record {
		return ""
	}
	return top
}

// tellGit keeps hidden files from failing `git add -A`, `commit -a` and `stash`
// in the sandbox: git is to ignore the untracked ones, and to judge the tracked
// ones by what their stand-ins can imitate.
func (g *Guard) tellGit() {
	var excludes, settings string
	for _, path := range slices.Sorted(maps.Keys(g.mounted)) {
		cover := g.mounted[path]
		if cover.Kind != container.Hide {
			continue
		}
		if cover.Like != (container.Likeness{}) {
			settings = "[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n"
		}
		repo, name := g.repoOf(path)
		if repo == nil || g.unseenRepoOf(path) != "" {
			name = g.inRoot(path) // `git init` may follow
		}
		excludes += "/" + escapePattern(name) + "\n"
	}
	if g.excludes != excludes+settings {
		g.excludes = excludes + settings
		g.replaceAdded(devenv.GitExcludes, excludes)
		g.replaceAdded(".gitconfig", settings)
	}
}

func escapePattern(name string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?").Replace(name)
}

// replaceAdded is a convenience only: a command that breaks these files just breaks its own git.
func (g *Guard) replaceAdded(name, text string) {
	path := g.options.Home + "/" + name
	content, _, err := g.box.Root().ReadFile(path, gitrepo.MaxConfigBytes)
	if err != nil {
		return
	}
	block := []byte(addedMark + text + addedMark)
	if parts := bytes.Split(content, []byte(addedMark)); len(parts) == 3 {
		content = slices.Concat(parts[0], parts[2])
	}
	if file, err := g.box.Root().OpenExact(path, unix.O_WRONLY|unix.O_TRUNC|unix.O_NONBLOCK); err == nil {
		_, _ = file.Write(append(content, block...))
		file.Close()
	}
}

// likeness is how git's index remembers a tracked file.
func (g *Guard) likeness(path string) container.Likeness {
	repo, name := g.repoOf(path)
	index := repo.Index()
	file, _ := index.Lookup(name)
	if seconds := int64(file.ModSeconds); seconds >= index.ModSeconds && !g.options.ReadOnly && g.unseenRepoOf(path) == "" {
		g.ageIndex(repo, seconds)
	}
	return container.Likeness{Size: int64(file.Size), ModSeconds: int64(file.ModSeconds), Executable: file.Executable}
}

// ageIndex is for a file that was staged in the second in which it was written.
// Git would read it to make sure, and cannot. So we make sure of every such
// file, as git does when it writes the index, and date the index a second later.
func (g *Guard) ageIndex(repo *gitrepo.Repo, seconds int64) {
	time.Sleep(min(time.Until(time.Unix(seconds+1, 0).Add(20*time.Millisecond)), time.Second+20*time.Millisecond))
	index := repo.Index()
	for _, file := range index.Files {
		if int64(file.ModSeconds) < index.ModSeconds {
			continue
		}
		content, stat, err := g.host.ReadFile(repo.Top+"/"+file.Path, maxGuardedBytes)
		if err == nil && stat.Mtim.Sec == int64(file.ModSeconds) && stat.Size == int64(file.Size) && !slices.Contains(gitrepo.BlobIDs(content), file.ID()) {
			return // git would overlook this change
		}
	}
	if file, _, err := g.host.OpenRegular(repo.GitDir + "/index"); err == nil {
		later := unix.Timeval{Sec: seconds + 1}
		_ = unix.Futimes(int(file.Fd()), []unix.Timeval{later, later}) // else git reports the hidden file as unreadable
		file.Close()
	}
}

// ShowsTracked reports whether a file counts as tracked for the rule that hides only untracked secrets.
func (g *Guard) ShowsTracked(path string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ownsSecret(path) || g.showsTracked(path)
}

// showsTracked believes the index, which commands can write, about a secret
// that was once untracked only if git really has its content.
func (g *Guard) showsTracked(path string) bool {
	repo, name := g.repoOf(path)
	if repo == nil {
		return false
	}
	file, tracked := repo.Index().Lookup(name)
	if !tracked || !g.untracked[path] {
		return tracked
	}
	content, _, err := g.host.ReadFile(path, maxGuardedBytes)
	return err == nil && slices.Contains(gitrepo.BlobIDs(content), file.ID())
}
