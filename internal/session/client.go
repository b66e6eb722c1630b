package session

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"syscall"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/workspace"
)

// Limits on the files that are copied from the host's temporary folder.
const (
	maxScratchFiles = 1000
	maxScratchBytes = 64 << 20
)

const companionPrefix = "read-only-side-of-"

// CompanionKey names the read-only session in whose sandbox this one's commands
// run while its client is in plan mode. A mount cannot change for one call.
func (s *Session) CompanionKey() call.SessionKey {
	return call.SessionKey{Caller: s.Caller, Name: companionPrefix + s.ID}
}

// isCompanion reports whether a session only lends its sandbox: its calls are in the other's history.
func (i Info) isCompanion() bool { return strings.HasPrefix(i.Name, companionPrefix) }

// Owned returns a session if this process has it now, and otherwise nil.
func (m *Manager) Owned(key call.SessionKey) *Session {
	if e := m.find(Locate(m.options.Dirs, m.options.Workspace, key).ID); e != nil {
		return e.session
	}
	return nil
}

// ClientMoved reports whether dir is another folder than the client had at its last command.
func (s *Session) ClientMoved(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return dir != "" && dir != cmp.Or(s.stored.ClientDir, s.Workspace)
}

// FollowClient moves the shell to the client's folder. The caller holds the turn.
func (s *Session) FollowClient(sandbox *Sandbox, dir string) {
	sandbox.Shell.MoveTo(dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored.ClientDir = dir
}

// scratchFiles gives, by path, a version of files in the host's temporary folder.
type scratchFiles map[string]scratchVersion

type scratchVersion struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// holds reports whether path is one of the files, or the folder of one.
func (files scratchFiles) holds(path string) bool {
	for file := range files {
		if path == file || path == filepath.Dir(file) {
			return true
		}
	}
	return false
}

func scratchVersionOf(path string) scratchVersion {
	var stat syscall.Stat_t
	_ = syscall.Lstat(path, &stat) // no file is a version too
	return scratchVersion{stat.Ino, stat.Size, stat.Ctim}
}

// ExpectScratch notes that the client is about to write a file in the host's
// temporary folder. Commands see it once it has changed, so that a write which
// the user refuses reveals nothing.
func (s *Session) ExpectScratch(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.scratch[path]; known {
		return nil
	} else if len(s.scratch) >= maxScratchFiles {
		return fmt.Errorf("commands will not see %s: they see %d of the client's temporary files already; write it in the workspace", path, maxScratchFiles)
	} else if s.scratch == nil {
		s.scratch = scratchFiles{}
	}
	s.scratch[path] = scratchVersionOf(path)
	return nil
}

// ShareScratch copies to a sandbox what the client has written since the last time.
func (s *Session) ShareScratch(sandbox *Sandbox) {
	s.mu.Lock()
	unwritten := maps.Clone(s.scratch)
	s.mu.Unlock()
	sandbox.envMu.Lock()
	defer sandbox.envMu.Unlock()
	for path, before := range unwritten {
		now := scratchVersionOf(path)
		if now == before || now == sandbox.scratch[path] || now.inode == 0 {
			continue
		}
		if sandbox.scratch == nil {
			sandbox.scratch = scratchFiles{}
		}
		sandbox.scratch[path] = now
		if err := copyIn(sandbox.Root(), path); err != nil {
			s.Notify("commands do not see %s; write it in the workspace instead: %v", path, err)
		}
	}
}

func copyIn(sandbox *beneath.Root, path string) error {
	content, stat, err := beneath.Host().ReadFile(path, maxScratchBytes)
	if err != nil {
		return err
	}
	dir, err := sandbox.MkdirAll(filepath.Dir(path), 0o755)
	if err != nil {
		return err
	}
	dir.Close()
	return sandbox.Replace(path, content, stat.Mode&0o777)
}

// ExpectEdit keeps a file's content for undo, before the client edits it on the host.
func (b *Sandbox) ExpectEdit(path string, allowUnstored bool) error {
	finish, err := b.Files.ObserveEdit(path, allowUnstored)
	if err != nil {
		return err
	}
	b.envMu.Lock()
	defer b.envMu.Unlock()
	if b.observed == nil {
		b.observed = map[string]func() workspace.Report{}
	}
	b.observed[path] = finish // in place of one that the user refused
	return nil
}

// FinishEdit returns what has changed since [Sandbox.ExpectEdit], if this sandbox saw that.
func (b *Sandbox) FinishEdit(path string) (report workspace.Report, expected bool) {
	b.envMu.Lock()
	finish, expected := b.observed[path]
	delete(b.observed, path)
	b.envMu.Unlock()
	if expected {
		report = finish()
	}
	return report, expected
}
