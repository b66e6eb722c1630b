// Package session keeps sessions: each has one workspace, one agent, one
// history and one lazily started sandbox, and is owned by one process at a time.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/internal/workspace/content"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

var (
	// ErrOwnedElsewhere means that another process has the session.
	ErrOwnedElsewhere = errors.New("another process owns the session")
	// ErrEnded means that this process has just given the session up.
	ErrEnded = errors.New("the session has just ended, and nothing ran; repeat the call")
)

// A Session is safe for concurrent use.
type Session struct {
	Info
	Blobs history.Blobs
	Store *workspace.Store

	manager *Manager
	lock    *os.File
	log     *history.Log
	turn    chan struct{} // held by the foreground command
	closed  chan struct{}

	task          *task // nil unless a harness made it
	approvalsFile string
	caller        atomic.Pointer[Session] // for a subagent's, the one that its calls come through

	unstoredApprovals unstoredApprovals
	upstreamWriters   upstreamWriters

	lifecycle sync.Mutex // held while the sandbox starts or ends; taken before mu
	sandbox   *Sandbox

	mu        sync.Mutex // guards the rest
	stored    stored
	discarded bool // nothing is to be stored any more
	isDurable bool // it has recorded a patch, so session.json must survive a power cut
	notices   []string
	jobs      []*Job
	rules     remembered
	scratch   scratchFiles // as they were before the client wrote them

	// These are guarded by manager.mu.
	users int
	idle  *time.Timer
}

func open(m *Manager, place Place, key call.SessionKey, profile Profile) (_ *Session, err error) {
	if err := errors.Join(xdg.MakePrivate(m.options.Dirs.State), xdg.MakePrivate(place.Dir)); err != nil {
		return nil, fmt.Errorf("cannot keep the session's history, so nothing ran: %w", err)
	}
	s := &Session{Blobs: history.BlobsIn(place.Dir), manager: m, turn: make(chan struct{}, 1), closed: make(chan struct{})}
	s.Store = workspace.OpenOwnedStore(place.Dir, content.Limits{StateDir: m.options.Dirs.State, StoreGlob: storeGlob, Budget: s.undoBudget})
	if s.lock, err = lock(place.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.lock.Close()
		}
	}()
	if s.stored, err = readStored(place.Dir); errors.Is(err, os.ErrNotExist) {
		s.stored.Info = Info{ID: place.ID, Name: key.Name, Caller: key.Caller, Workspace: m.options.Workspace, Created: time.Now().UTC(), Dir: place.Dir}
	} else if err != nil {
		return nil, err
	}
	if err := s.chooseProfile(profile); err != nil {
		return nil, err
	}
	if s.stored.Offset > history.Size(place.Dir) {
		s.Store.MarkHistoryTruncated()
	}
	if err := s.stored.catchUp(); err != nil {
		return nil, err
	}
	if s.stored.Sandbox == sandboxReady {
		s.stored.Sandbox = "its server was killed"
		s.Blobs.DropDrafts()
	}
	s.Info, s.approvalsFile = s.stored.Info, ApprovalsFile(m.options.Dirs, m.options.Workspace)
	if s.log, err = history.Open(place.Dir); err != nil {
		return nil, err
	}
	if err := s.save(); err != nil {
		s.log.Close()
		return nil, err
	}
	return s, nil
}

// Over returns the profile that results from choosing p for a session that had earlier.
func (p Profile) Over(earlier Profile, agents *policy.AgentSet) (Profile, error) {
	if p.Agent != "" && p.Agent != earlier.Agent {
		earlier = Profile{}
	}
	agent, err := agents.Lookup(cmp.Or(p.Agent, earlier.Agent))
	if err != nil {
		return p, err
	}
	mode := cmp.Or(p.Mode, earlier.Mode, agent.Mode)
	switch {
	case !slices.Contains([]string{"", Live, Staged, ReadOnly}, mode):
		return p, fmt.Errorf("unknown mode %q; use live, staged or readonly", mode)
	case agent.ReadOnly && p.Mode != "" && p.Mode != ReadOnly:
		return p, fmt.Errorf("the %s agent is read-only; drop --mode %s or choose another agent", agent.Name, p.Mode)
	case agent.ReadOnly:
		mode = ReadOnly
	}
	return Profile{Agent: agent.FullName(), Mode: cmp.Or(mode, Live)}, nil
}

func (s *Session) save() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.discarded {
		return nil
	}
	s.stored.Offset = s.log.Size()
	if s.isDurable {
		durable.Schedule(storedFile(s.Dir), s.Dir)
	}
	return s.Store.RetryOnFullDisk(s.stored.write)
}

// Config is the configuration in force, which is the last good one if a file is broken.
func (s *Session) Config() *config.Loaded {
	loaded, _ := s.manager.options.Config.Current() // the call path reports the error
	return s.Narrow(loaded)
}

// TakeTurn waits until no other foreground command runs in the session.
func (s *Session) TakeTurn(ctx context.Context) (release func(), err error) {
	select {
	case s.turn <- struct{}{}:
		return func() { <-s.turn }, nil
	case <-ctx.Done():
		return nil, errors.New("cancelled while waiting for the session's earlier command; nothing ran")
	}
}

// NextCall returns a number for a new call.
func (s *Session) NextCall() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored.Calls++
	return s.stored.Calls
}

// Record appends to the history.
func (s *Session) Record(record history.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Store.RetryOnFullDisk(func() error { return s.log.Append(record) }); errors.Is(err, history.ErrDeleted) {
		s.discarded = true
		go s.manager.End(s, "its history was deleted")
		return fmt.Errorf("%w; repeat the call, which starts a new one", err)
	} else if err != nil {
		s.Store.MarkUnrecorded(record.Patches)
		return err
	}
	if len(record.Patches) > 0 && !s.isDurable {
		s.isDurable = true
		durable.Schedule(storedFile(s.Dir))
	}
	s.Store.MarkRecorded(record.Patches)
	if recorded := s.manager.options.Recorded; recorded != nil {
		recorded(s.Info, record)
	}
	if record.Kind == history.Start {
		s.stored.Past[record.Tool]++
		s.caller.Load().countForChild(record.Tool)
	}
	return nil
}

// Past counts the calls that have run, by tool.
func (s *Session) Past() policy.Past {
	if caller := s.caller.Load(); caller != nil {
		return caller.Past() // or delegating would be a way around a rule on what came before
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.stored.Past)
}

// Notify leaves a note for the next result.
func (s *Session) Notify(format string, args ...any) {
	const mostNotices = 16
	s.mu.Lock()
	defer s.mu.Unlock()
	if notice := fmt.Sprintf(format, args...); len(s.notices) < mostNotices && !slices.Contains(s.notices, notice) {
		s.notices = append(s.notices, notice)
	}
}

// TakeNotices returns the notes that no result has carried yet.
func (s *Session) TakeNotices() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	notices := s.notices
	s.notices = nil
	return notices
}

// Offer asks a person for something that is done as soon as they approve, with
// no call to repeat. It returns the approval's ID. Equal offers share one.
func (s *Session) Offer(summary, details string, onApproval func() error) (string, error) {
	if s.task != nil {
		return "", errors.New("nobody can be asked")
	}
	return s.manager.options.Offer(s, summary, details, onApproval)
}

// Closed is closed once this process no longer owns the session.
func (s *Session) Closed() <-chan struct{} { return s.closed }

// Reset ends the sandbox and forgets the shell's state and the session's approvals. The history stays.
func (s *Session) Reset() error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	s.endSandbox("the session was reset")
	s.mu.Lock()
	s.stored.clear()
	s.rules, s.notices = remembered{}, nil
	s.mu.Unlock()
	return s.save()
}

func (s *Session) close(reason string) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	s.endSandbox(reason)
	for _, job := range s.Jobs() {
		s.keepUnread(job)
	}
	_ = s.save() // the next owner catches up from the history
	s.rest()
	s.log.Close()
	s.Store.Close()
	s.lock.Close()
	close(s.closed)
}

// agents spares a session with a built-in agent a look at the configuration.
func (s *Session) agents(wanted string) *policy.AgentSet {
	if policy.IsBuiltInAgent(s.Agent) && policy.IsBuiltInAgent(wanted) {
		return nil
	}
	return s.Config().Policy.Agents
}
