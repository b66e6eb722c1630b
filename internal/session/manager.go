package session

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-memdb"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/lspbridge"
)

// Limits on what clients can make a server hold.
const (
	MaxSessions  = 1024
	MaxNameBytes = 256
)

const sessionTable = "session"

// Options are the same for all of a manager's sessions.
type Options struct {
	Dirs      xdg.Dirs
	Workspace string
	Config    *config.Source

	// Harness makes every session a task, no wider than Profile. At most MaxSandboxes are open at once.
	Harness      bool
	Profile      Profile
	MaxSandboxes int

	// Candidate, if set, names an image that is used as it is stored, whatever its pin says.
	Candidate func(name string) bool

	// Opened is told of each session that this process comes to own. What it
	// returns is called before the session is given up. It must not be nil.
	Opened func(*Session) (closing func(), err error)
	// Recorded, if set, gets each session's records in order. It must neither block nor call the session.
	Recorded func(Info, history.Record)
	// Offer implements [Session.Offer].
	Offer func(s *Session, summary, details string, onApproval func() error) (id string, err error)
}

// A Manager holds the sessions that this process owns, until they have been idle too long.
type Manager struct {
	options Options
	db      *memdb.MemDB
	closing sync.WaitGroup

	languages lspbridge.Pool
	layers    func() (layers.Store, error)
	unsynced  unsynced

	mu         sync.Mutex // guards the rest, and is held while a session opens
	count      int
	sandboxes  int // those of them that a harness's limit counts
	draining   bool
	hadSandbox bool
	spare      func() (*container.Sandbox, error) // nil if there is none
	closed     bool
}

type entry struct {
	ID      string
	session *Session
	closing func()
}

// NewManager returns a manager that owns nothing yet.
func NewManager(options Options) (*Manager, error) {
	db, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{sessionTable: {
		Name:    sessionTable,
		Indexes: map[string]*memdb.IndexSchema{"id": {Name: "id", Unique: true, Indexer: &memdb.StringFieldIndex{Field: "ID"}}},
	}}})
	return &Manager{options: options, db: db, layers: func() (layers.Store, error) { return layers.Open(options.Dirs.State) }}, err
}

// Acquire returns a session that stays open until release is called.
func (m *Manager) Acquire(key call.SessionKey, profile Profile) (s *Session, release func(), err error) {
	return m.acquire(key, profile, true)
}

func (m *Manager) acquire(key call.SessionKey, profile Profile, needsRoom bool) (s *Session, release func(), err error) {
	if m.options.Harness {
		profile = Profile{} // each has its own
	}
	if len(key.Name) > MaxNameBytes {
		return nil, nil, fmt.Errorf("a session's name may have at most %d bytes", MaxNameBytes)
	}
	id := idOf(m.options.Workspace, key)
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.find(id)
	if e == nil {
		place := Locate(m.options.Dirs, m.options.Workspace, key)
		if m.options.Harness && isCreated(key.Name) && !isStored(place.Dir) {
			return nil, nil, noSandbox(key.Name)
		} else if err := m.admit(key); err != nil && needsRoom {
			return nil, nil, err
		}
		if e, err = m.open(place, key, profile); err != nil {
			return nil, nil, err
		}
	}
	release, err = m.use(e, profile)
	return e.session, release, err
}

// Use is Acquire for a session that is already in hand.
func (m *Manager) Use(s *Session, profile Profile) (release func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.find(s.ID); e != nil && e.session == s {
		return m.use(e, profile)
	}
	return func() {}, ErrEnded
}

func (m *Manager) find(id string) *entry {
	found, _ := m.db.Txn(false).First(sessionTable, "id", id) // fails only on a wrong index
	e, _ := found.(*entry)
	return e
}

func (m *Manager) use(e *entry, profile Profile) (release func(), err error) {
	s := e.session
	if wanted, err := profile.Over(s.Profile, s.agents(profile.Agent)); err != nil {
		return nil, err
	} else if wanted != s.Profile {
		return nil, fmt.Errorf("session %q is running as the %s agent in %s mode; use another --session, or end it with `mcp-runtime reset`", s.Name, s.Agent, s.Mode)
	}
	s.users++
	return func() { m.release(e) }, nil
}

// TemporaryPrefix starts the name of a session from [Manager.Temporary].
const TemporaryPrefix = "temporary-"

// Temporary gives use a session that leaves no trace.
func (m *Manager) Temporary(profile Profile, use func(*Session) error) error {
	s, release, err := m.Acquire(call.SessionKey{Caller: call.Owner, Name: TemporaryPrefix + rand.Text()}, profile)
	if err != nil {
		return err
	}
	err = use(s)
	release()
	return errors.Join(err, m.dissolve(s, false))
}

func (m *Manager) open(place Place, key call.SessionKey, profile Profile) (*entry, error) {
	switch {
	case m.closed:
		return nil, errors.New("the server is shutting down")
	case m.count >= MaxSessions:
		return nil, fmt.Errorf("this server already has %d sessions; try again when one has been idle or reset", MaxSessions)
	}
	s, err := open(m, place, key, profile)
	if err != nil {
		return nil, err
	}
	e := &entry{ID: s.ID, session: s}
	if e.closing, err = m.options.Opened(s); err != nil {
		s.close("")
		return nil, err
	}
	s.idle = time.AfterFunc(s.Config().Sandbox.Idle, func() { m.expire(e) })
	txn := m.db.Txn(true)
	defer txn.Commit()
	m.count++
	m.countSandbox(s.Name, +1)
	return e, txn.Insert(sessionTable, e)
}

func (m *Manager) release(e *entry) {
	idle := m.options.Config.Last().Sandbox.Idle
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.session.users--; e.session.users == 0 && m.find(e.ID) == e { // the timer would keep an ended one in memory
		e.session.idle.Reset(idle)
	}
}

func (m *Manager) expire(e *entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.session.users == 0 {
		m.remove(e, fmt.Sprintf("it was idle for %s", e.session.Config().Sandbox.Idle))
	}
}

// End gives up a session now, stopping whatever runs in it.
func (m *Manager) End(s *Session, reason string) {
	m.mu.Lock()
	if e := m.find(s.ID); e != nil && e.session == s {
		m.remove(e, reason)
	}
	m.mu.Unlock()
	<-s.closed
}

func (m *Manager) remove(e *entry, reason string) {
	txn := m.db.Txn(true)
	defer txn.Commit()
	if m.find(e.ID) != e || txn.Delete(sessionTable, e) != nil {
		return
	}
	m.count--
	m.countSandbox(e.session.Name, -1)
	e.session.idle.Stop()
	m.closing.Go(func() {
		e.closing()
		e.session.close(reason)
	})
}

// Close ends every session.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	if all, err := m.db.Txn(false).Get(sessionTable, "id"); err == nil {
		for e := all.Next(); e != nil; e = all.Next() {
			m.remove(e.(*entry), "its server stopped")
		}
	}
	spare := m.spare
	m.spare = nil
	m.mu.Unlock()
	if spare != nil {
		if box, err := spare(); err == nil {
			box.Close()
		}
	}
	m.languages.Close()
	m.closing.Wait()
	m.syncNow()
	durable.Flush()
}

// Prestart begins making a sandbox that belongs to no session yet, so that the first call need not wait.
func (m *Manager) Prestart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spare == nil && !m.closed {
		m.spare = sync.OnceValues(m.createContainer)
		go func(spare func() (*container.Sandbox, error)) {
			if box, err := spare(); err == nil { // or else whoever takes it gets the error
				box.Greet()
			}
		}(m.spare)
	}
}

func (m *Manager) takeContainer() (*container.Sandbox, error) {
	m.mu.Lock()
	spare, more := m.spare, m.hadSandbox || m.options.Harness
	m.spare, m.hadSandbox = nil, true
	m.mu.Unlock()
	if more { // most processes need only one
		m.Prestart()
	}
	if spare != nil {
		if box, err := spare(); err == nil && !box.Ended() {
			return box, nil
		} else if err == nil {
			box.Close()
		}
	}
	return m.createContainer()
}

func (m *Manager) createContainer() (*container.Sandbox, error) {
	if err := xdg.MakePrivate(m.options.Dirs.Cache); err != nil {
		return nil, fmt.Errorf("the sandbox could not start, so nothing ran: %w", err)
	}
	return container.Create(filepath.Join(m.options.Dirs.Cache, "start"))
}
