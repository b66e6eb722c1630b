package session

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/gitrepo"
	"mcp-runtime/internal/layers"
)

// checkoutPatience bounds the fetch of one commit with its history.
const checkoutPatience = 15 * time.Minute

// checkoutScript leaves out whatever came after the commit, such as the fix that a task asks for.
const checkoutScript = `git init -q "$OUTPUT_DIR" && cd "$OUTPUT_DIR" &&
git -c protocol.version=2 fetch -q --no-tags --update-shallow "$OLDPWD" "$1" && git checkout -q --detach "$1" && rm .git/FETCH_HEAD`

// openBase finds the folder that a staged workspace starts from, and makes it if it is new or lost.
func (s *Session) openBase(d *disk) (err error) {
	task := cmp.Or(s.task, new(task))
	id := d.Bases[workspacePart]
	switch {
	case !s.IsStaged():
		return nil
	case task.InImage:
		if d.base = d.image.Root + s.Workspace; beneath.Host().IsDir(d.base) {
			return nil
		}
		id = layers.BaseID("empty")
		err = d.store.Make(s.Dir, id, func(layer string) error { return os.Mkdir(layer+"/files", 0o755) })
	case id != "" && d.store.Has(id):
		if s.task == nil && !layers.IsCurrent(id, s.Workspace) {
			s.Notify("The host's workspace has changed since this session copied it, and the session goes on with its copy.")
		}
	case task.Ref != "":
		id, err = s.checkOut(d, cmp.Or(d.Commit, task.Ref))
	default:
		id, err = s.copyWorkspace(d, id)
	}
	if err == nil {
		d.Bases[workspacePart], d.base = id, d.store.Files(id)
	}
	return err
}

// copyWorkspace copies the host's files. In place of a lost copy that the host has moved on from, it takes that one's commit.
func (s *Session) copyWorkspace(d *disk, lost string) (string, error) {
	if _, err := os.Stat(s.Workspace); err != nil {
		return "", fmt.Errorf("the workspace %s: %w", s.Workspace, errors.Unwrap(err))
	}
	id, notes, err := d.store.CopyBase(s.Dir, s.Workspace)
	if err != nil {
		return "", err
	}
	if lost != "" && lost != id {
		if d.Commit != "" {
			if commit, err := s.checkOut(d, d.Commit); err == nil {
				s.Notify("The copy of the workspace was lost, so commit %.12s takes its place. Lost: what was untracked or uncommitted when the session began.", d.Commit)
				return commit, d.store.Release(s.Dir, id)
			}
		}
		s.Notify("The copy of the workspace was lost, and no commit has it, so the host's files as they are now take its place.")
	}
	for _, note := range notes {
		s.Notify("%s", note)
	}
	if repo := gitrepo.Open(beneath.Host(), s.Workspace); repo != nil {
		d.Commit = repo.Head()
	}
	return id, nil
}

// checkOut holds a base that has the workspace's repository at ref.
func (s *Session) checkOut(d *disk, ref string) (id string, err error) {
	commit := ref
	if !gitrepo.IsObjectID(ref) {
		if commit, err = s.runGit("", `git rev-parse --verify --end-of-options "$1^{commit}"`, ref); err != nil || !gitrepo.IsObjectID(commit) {
			return "", fmt.Errorf("%s has no commit %.200q: %w", s.Workspace, ref, cmp.Or(err, os.ErrNotExist))
		}
	}
	d.Commit, id = commit, layers.BaseID(s.Workspace, commit)
	return id, d.store.Make(s.Dir, id, func(layer string) error {
		if err := os.Mkdir(layer+"/files", 0o755); err != nil {
			return err
		}
		if _, err := s.runGit(layer+"/files", checkoutScript, commit); err != nil {
			return fmt.Errorf("check out %s of %s: %w", commit, s.Workspace, err)
		}
		return nil
	})
}

// trustAnyOwner lets git read another user's repository, as on a shared volume. A fetch passes on no setting from the environment.
const trustAnyOwner = `export GIT_CONFIG_GLOBAL=/tmp/gitconfig && printf '[include]\npath = ~/.gitconfig\n[safe]\ndirectory = *\n' >$GIT_CONFIG_GLOBAL`

// runGit runs a script in a sandbox of its own, since a repository's settings can make git run anything.
func (s *Session) runGit(output, script, argument string) (string, error) {
	process, err := contained.Start(contained.Program{
		Args:         []string{"sh", "-c", "{ " + trustAnyOwner + " && " + script + "; } 2>&1", "sh", argument},
		Surroundings: devenv.Options{Dirs: s.manager.options.Dirs, Workspace: s.Workspace, ReadOnly: true, Output: output, CacheKey: "checkout"},
	})
	if err != nil {
		return "", err
	}
	defer process.Close()
	_ = process.Stdout.SetReadDeadline(time.Now().Add(checkoutPatience))
	said, err := io.ReadAll(io.LimitReader(process.Stdout, maxGitOutput))
	text := strings.TrimSpace(string(said))
	if err == nil && len(said) < maxGitOutput && process.Status().ExitStatus() == 0 {
		return text[strings.LastIndexByte(text, '\n')+1:], nil
	}
	return "", cmp.Or(err, fmt.Errorf("%.1000s", text))
}
