package session

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/policy"
)

// DefaultMaxSandboxes suits a machine with a few gigabytes to spare: an idle one takes under 8 MB.
const DefaultMaxSandboxes = 512

// ControlPrefix starts the name of the session whose history has a server's sandbox_* calls.
const ControlPrefix = "harness-control-"

var (
	// ErrFull means that the server takes no further sandbox for now.
	ErrFull = errors.New("try again shortly, or on another replica")
	// ErrNoSandbox means that a name is not, or no longer, that of a sandbox.
	ErrNoSandbox = errors.New("it may have been destroyed, and sandbox_list shows those there are")
)

func noSandbox(name string) error {
	return fmt.Errorf("there is no sandbox %.80q; %w", name, ErrNoSandbox)
}

func isControl(name string) bool { return strings.HasPrefix(name, ControlPrefix) }

const randomLetters = 12

func randomSuffix() string { return strings.ToLower(rand.Text()[:randomLetters]) }

// NewName returns a name in the group of another: what precedes its first dot, by which a proxy routes.
func NewName(sibling string) string {
	group, _, _ := strings.Cut(sibling, ".")
	return strings.ToValidUTF8(group[:min(len(group), MaxNameBytes-randomLetters-1)], "") + "." + randomSuffix()
}

// isCreated reports whether a name is of the kind that [NewName] gives. No call makes such a session in passing.
func isCreated(name string) bool {
	_, suffix, _ := strings.Cut(name, ".")
	return len(suffix) == randomLetters && strings.Trim(suffix, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

func (m *Manager) isSandbox(name string) bool {
	return m.options.Harness && !isControl(name) && !strings.HasPrefix(name, TemporaryPrefix)
}

// admit refuses a session that a harness's server has no room for. It needs m.mu.
func (m *Manager) admit(key call.SessionKey) error {
	return m.checkRoom(key, m.draining && isStored(Locate(m.options.Dirs, m.options.Workspace, key).Dir))
}

// checkRoom lets a draining server take a session that continues work of its own, since no other replica could.
func (m *Manager) checkRoom(key call.SessionKey, continues bool) error {
	switch {
	case !m.isSandbox(key.Name):
	case m.draining && !continues:
		return fmt.Errorf("this server is shutting down; %w", ErrFull)
	case m.sandboxes >= m.options.MaxSandboxes:
		return fmt.Errorf("this server already has %d sandboxes; destroy one, or %w", m.options.MaxSandboxes, ErrFull)
	}
	return nil
}

// Reach is Acquire for work that only the owner can do. It waits for one that is just giving the session up.
func (m *Manager) Reach(key call.SessionKey) (s *Session, release func(), err error) {
	return m.reach(key, true)
}

func (m *Manager) reach(key call.SessionKey, needsRoom bool) (s *Session, release func(), err error) {
	const patience, pause = 10 * time.Second, 2 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if s, release, err = m.acquire(key, Profile{}, needsRoom); !errors.Is(err, ErrOwnedElsewhere) {
			return s, release, err
		}
		if _, unserved := os.Lstat(Locate(m.options.Dirs, m.options.Workspace, key).Socket); unserved == nil || time.Now().After(deadline) {
			return nil, nil, fmt.Errorf("%w; send this call to that server, or end the session with `mcp-runtime reset`", err)
		}
	}
}

// countSandbox needs m.mu.
func (m *Manager) countSandbox(name string, by int) {
	if m.isSandbox(name) {
		m.sandboxes += by
	}
}

// Drain refuses fresh sandboxes, and returns once none is open or ctx ends.
func (m *Manager) Drain(ctx context.Context) {
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	for {
		all, err := m.db.Txn(false).Get(sessionTable, "id")
		if count, _ := m.Load(); err != nil || count == 0 {
			return
		}
		select {
		case <-all.WatchCh():
		case <-ctx.Done():
			return
		}
	}
}

// Load returns how many sandboxes a harness's server has open, and how many it may.
func (m *Manager) Load() (sandboxes, limit int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sandboxes, m.options.MaxSandboxes
}

// TokenPrefix starts a token that opens one session.
const TokenPrefix = "session-"

// newToken stores only a hash, so any server that has the session knows the token, and none can tell it.
func (s *stored) newToken() string {
	token := TokenPrefix + s.ID + "-" + rand.Text()
	s.Token = history.Hash([]byte(token))
	return token
}

// Opens returns the session that a token is for.
func (m *Manager) Opens(token string) (key call.SessionKey, ok bool) {
	id, _, _ := strings.Cut(strings.TrimPrefix(token, TokenPrefix), "-")
	var found stored
	if e := m.find(id); e != nil {
		found = e.session.storedCopy()
	} else {
		found, _ = readStored(filepath.Join(m.sessionsDir(), filepath.Base(id))) // then no hash matches
	}
	return found.Key(), subtle.ConstantTimeCompare([]byte(found.Token), []byte(history.Hash([]byte(token)))) == 1
}

func (m *Manager) sessionsDir() string {
	return filepath.Join(WorkspaceDir(m.options.Dirs, m.options.Workspace), "sessions")
}

// Sandboxes lists a caller's stored sandboxes and snapshots, oldest first.
func (m *Manager) Sandboxes(caller string) (sandboxes, snapshots []call.Sandbox) {
	list := func(parent string) []call.Sandbox {
		found := []call.Sandbox{}
		for _, dir := range subfolders(parent) {
			if s, err := readStored(dir); err == nil && s.Caller == caller && s.Task != nil && m.isSandbox(s.Name) {
				found = append(found, m.describe(s))
			}
		}
		slices.SortFunc(found, func(a, b call.Sandbox) int { return a.Created.Compare(b.Created) })
		return found
	}
	return list(m.sessionsDir()), list(snapshotsDir(m.options.Dirs))
}

func (m *Manager) describe(s stored) call.Sandbox {
	described := call.Sandbox{Session: s.Name, State: "stopped", Workspace: s.Workspace, Commit: s.Disk.Commit, Image: s.Disk.Image, Agent: s.Agent, Created: s.Created}
	switch {
	case strings.HasPrefix(s.ID, snapshotPrefix):
		described.Session, described.Snapshot, described.State = "", s.Name, "stored"
	case s.Disk.Destroyed:
		described.State = "destroyed"
	case s.Sandbox == sandboxReady && (m.find(s.ID) != nil || isLocked(s.Dir)):
		described.State = "running"
	}
	return described
}

// Describe is the session's entry in [Manager.Sandboxes].
func (s *Session) Describe() call.Sandbox { return s.manager.describe(s.storedCopy()) }

// ServerRules are the path rules without the sandbox's own, which bind its agent and not its harness.
func (s *Session) ServerRules(b *Sandbox) *policy.PathRules {
	rules := s.Policy(s.Config())
	rules.Narrower = nil
	return rules.Paths("default", s.Workspace, b.Home())
}

// HostFolders are those of sandbox.mounts.
func (b *Sandbox) HostFolders() []string { return b.env.Folders }

func isLocked(dir string) bool {
	held, err := lock(dir)
	held.Close()
	return errors.Is(err, ErrOwnedElsewhere)
}

// IsTask reports whether the session that is stored for key was made by a harness.
func (m *Manager) IsTask(key call.SessionKey) bool {
	s, err := readStored(Locate(m.options.Dirs, m.options.Workspace, key).Dir)
	return err == nil && s.Task != nil
}

// NamesSandbox reports whether a name is, or was, a sandbox's.
func (m *Manager) NamesSandbox(key call.SessionKey) bool { return isCreated(key.Name) || m.IsTask(key) }

func isStored(dir string) bool {
	_, err := os.Lstat(storedFile(dir))
	return !errors.Is(err, os.ErrNotExist)
}

func storedFile(dir string) string { return filepath.Join(dir, "session.json") }
