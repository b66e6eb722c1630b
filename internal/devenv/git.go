package devenv

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitconfig"
)

// gitSettings of the user's are repeated in the sandbox. The rest can name
// credentials, or programs that are not there.
var gitSettings = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"init.defaultbranch", "core.autocrlf", "core.eol", "core.quotepath", "pull.rebase", "pull.ff", "push.default",
	"merge.conflictstyle", "rebase.autostash", "commit.gpgsign", "tag.gpgsign",
}

const (
	// GitExcludes is the global ignore file of git in the sandbox, beneath the home folder.
	GitExcludes = ".config/git/ignore"

	// The signer writes to git's stderr, because older git drops its own.
	signerPath = "/run/mcp-runtime/no-signer"
	signer     = `#!/bin/sh
echo "git is set to sign, but signing keys stay outside the sandbox. Commit on the host, or pass --no-gpg-sign if an unsigned commit will do." >>/proc/$PPID/fd/2
exit 1
`
	maxIncludeDepth = 10 // as in git
)

func (e *Env) addGit() {
	gitDir := e.addGitDirs()
	var settings []gitconfig.Entry
	for _, file := range []string{e.locate(location{usual: ".config/git/config"}), e.userHome + "/.gitconfig"} {
		settings = append(settings, e.readGitConfig(file, gitDir, maxIncludeDepth)...)
	}
	e.GitHooks = e.expandHome(gitconfig.Last(settings, "core.hookspath"))
	excludes := e.locate(location{usual: GitExcludes})
	if chosen := gitconfig.Last(settings, "core.excludesfile"); chosen != "" {
		excludes = e.expandHome(chosen)
	}
	e.addFile(filepath.Join(e.Home, GitExcludes), string(ReadSettings(excludes))+"\n")

	settings = slices.DeleteFunc(settings, func(entry gitconfig.Entry) bool {
		return entry.Subsection != "" || !slices.Contains(gitSettings, entry.Key())
	})
	for _, format := range []string{"", "ssh", "x509"} {
		settings = append(settings, gitconfig.Entry{Section: "gpg", Subsection: format, Name: "program", Value: signerPath})
	}
	e.addFile(e.Home+"/.gitconfig", string(gitconfig.Format(settings)))
	e.addFile(signerPath, signer)
}

func (e *Env) expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return e.userHome + "/" + rest
	}
	return path
}

// readGitConfig follows includes, which is how people keep one identity for work and one for home.
func (e *Env) readGitConfig(file, gitDir string, depth int) (all []gitconfig.Entry) {
	entries, _ := gitconfig.Parse(ReadSettings(file)) // git on the host reports a broken file
	for _, entry := range entries {
		included := entry.Key() == "include.path" || entry.Key() == "includeif.path" && e.gitDirMatches(entry.Subsection, gitDir)
		if included && depth > 0 {
			all = append(all, e.readGitConfig(relativeTo(filepath.Dir(file), e.expandHome(entry.Value)), gitDir, depth-1)...)
		} else {
			all = append(all, entry)
		}
	}
	return all
}

func (e *Env) gitDirMatches(condition, gitDir string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if pattern = e.expandHome(pattern); !filepath.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if kind == "gitdir/i" {
		kind, pattern, gitDir = "gitdir", strings.ToLower(pattern), strings.ToLower(gitDir)
	}
	matched, _ := doublestar.Match(pattern, gitDir)
	return kind == "gitdir" && matched
}

func relativeTo(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// addGitDirs mounts the repository of a workspace that is a linked worktree or
// a submodule, and returns the workspace's git folder. Commands can write a
// .git file, so it is believed only if the folder that it names points back.
func (e *Env) addGitDirs() string {
	workspace := e.options.Workspace
	if workspace == "" || e.options.Detached {
		return ""
	}
	pointer := func(dir, file, prefix string) string {
		target, ok := strings.CutPrefix(strings.TrimSpace(string(ReadSettings(filepath.Join(dir, file)))), prefix)
		if !ok || target == "" {
			return ""
		}
		return realPath(relativeTo(dir, target))
	}
	gitDir := pointer(workspace, ".git", "gitdir: ")
	if gitDir == "" || beneath.Contains(workspace, gitDir) {
		return workspace + "/.git"
	}
	repository := filepath.Dir(filepath.Dir(gitDir))
	if pointer(gitDir, "gitdir", "") != workspace+"/.git" || pointer(gitDir, "commondir", "") != repository {
		settings, _ := gitconfig.Parse(ReadSettings(gitDir + "/config"))
		worktree := gitconfig.Last(settings, "core.worktree")
		if repository = gitDir; worktree == "" || realPath(relativeTo(gitDir, worktree)) != workspace {
			return gitDir
		}
	}
	if !e.tooWide(repository) && !beneath.Contains(repository, workspace) {
		e.add(e.shared(repository, true))
		e.GitDirs = append(e.GitDirs, repository)
	}
	return gitDir
}
