package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
)

const (
	firstBackoff = 250 * time.Millisecond
	// A call waits less between tries than upkeep does, since somebody wants it.
	longestCallBackoff = 2 * time.Second
	longestBackoff     = 5 * time.Minute
	// stable is how long a connection must last to count as a recovery.
	stable = 30 * time.Second
)

// A scope is what makes sessions need separate copies of a program.
type scope struct {
	Profile        // zero unless it sees a folder
	session string // empty unless it reaches a session's ports
}

// An instance is one running copy of a server, across its restarts.
type instance struct {
	*server
	scope      scope
	life       context.Context
	tried      chan struct{}          // closed once the first attempt is over
	session    atomic.Pointer[Caller] // whose ports it reaches
	lastCaller atomic.Pointer[Caller] // whose session records the writes that belong to no one call

	mu       sync.Mutex // guards the rest
	attempt  *attempt   // the latest
	failures int
	endedAt  time.Time
}

// An attempt is one start, and the connection that came of it.
type attempt struct {
	done chan struct{} // closed once the rest is set
	conn *link
	err  error
}

// A link is a connection, and the sandbox behind it if there is one.
type link struct {
	*conn
	box *box
}

func (s *server) newInstance(life context.Context, scope scope) *instance {
	return &instance{server: s, scope: scope, life: life, tried: make(chan struct{})}
}

func (s *server) scopeFor(profile Profile) scope {
	if !s.seesFolders() && !s.entry.OnHost {
		return scope{}
	}
	return scope{Profile: profile}
}

// instanceFor returns the copy that may serve a caller.
func (s *server) instanceFor(caller *Caller) *instance {
	wanted := s.scopeFor(caller.Profile)
	if wanted == s.primary.scope && (!s.entry.Session || s.primary.adopt(caller)) {
		return s.primary
	}
	life := s.life
	if s.entry.Session {
		wanted.session = caller.Session
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.others[wanted]; i != nil {
		return i
	}
	if s.entry.Session {
		var end context.CancelFunc
		life, end = context.WithCancel(life)
		go func() {
			defer end()
			select {
			case <-caller.Ended:
			case <-life.Done():
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.others, wanted)
		}()
	}
	i := s.newInstance(life, wanted)
	i.session.Store(caller)
	s.others[wanted] = i
	return i
}

// adopt gives the primary to the first session that calls, so that one session costs one copy.
func (i *instance) adopt(caller *Caller) bool {
	if owner := i.session.Load(); owner != nil && owner.Session != caller.Session {
		return false
	}
	i.session.Store(caller)
	return true
}

func (a *attempt) isOver() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// running returns the connection, or nil if there is none just now.
func (i *instance) running() *link {
	i.mu.Lock()
	defer i.mu.Unlock()
	if a := i.attempt; a != nil && a.isOver() && a.err == nil && a.conn.alive() {
		return a.conn
	}
	return nil
}

func (i *instance) state() (string, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch a := i.attempt; {
	case a == nil:
		return "starts with its first call", i.problem
	case !a.isOver():
		return "starting", nil
	case a.err != nil:
		return "", a.err
	case !a.conn.alive():
		return "", fmt.Errorf("it starts again with the next call, because %w", context.Cause(a.conn.life))
	default:
		return "ready (" + a.conn.protocol() + ")", nil
	}
}

// revive starts the instance unless it runs, or failed too recently.
func (i *instance) revive() { i.latest(false) }

// connect returns the connection, making one if need be.
func (i *instance) connect(ctx context.Context) (*link, error) {
	a := i.latest(true)
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, errors.New("the call was cancelled while it was still starting")
	}
}

func (i *instance) latest(wanted bool) *attempt {
	i.mu.Lock()
	previous := i.attempt
	if previous != nil && !i.isDue(wanted) {
		i.mu.Unlock()
		return previous
	}
	a := &attempt{done: make(chan struct{})}
	i.attempt = a
	i.mu.Unlock()
	finish := func() {
		if close(a.done); previous == nil {
			close(i.tried)
		}
	}
	if !i.hub.background(func() { i.run(a, finish) }) {
		a.err = errors.New("the server is shutting down")
		finish()
	}
	return a
}

func (i *instance) isDue(wanted bool) bool {
	a, backoff := i.attempt, min(firstBackoff<<min(i.failures, 16), longestBackoff)
	switch {
	case !a.isOver() || a.err == nil && a.conn.alive() || i.problem != nil:
		return false
	case wanted && (a.err == nil || i.entry.URL != ""):
		return true
	case wanted:
		backoff = min(backoff, longestCallBackoff)
	}
	return time.Since(i.endedAt) >= backoff
}

// run makes an attempt, and owns its connection until that ends.
func (i *instance) run(a *attempt, finish func()) {
	started := time.Now()
	ctx, cancel := context.WithTimeoutCause(i.life, i.entry.StartupTimeout,
		fmt.Errorf("it did not start within %s; if it needs longer, raise mcpServers.%s.startup_timeout", i.entry.StartupTimeout, i.name))
	if a.conn, a.err = i.open(ctx); a.err == nil && i == i.primary {
		if a.err = i.takeOffer(ctx, a.conn.conn); a.err != nil {
			a.conn.close()
		}
	}
	if a.err != nil && ctx.Err() != nil {
		a.err = context.Cause(ctx)
	}
	cancel()
	if a.err == nil {
		finish()
		<-a.conn.life.Done()
		defer a.conn.close()
	} else {
		defer finish()
		if i == i.primary {
			i.withdrawPinned()
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.failures, i.endedAt = i.failures+1, time.Now(); a.err == nil && time.Since(started) > stable {
		i.failures = 0
	}
}

// open connects and greets, in whichever way the upstream understands.
func (i *instance) open(ctx context.Context) (*link, error) {
	switch {
	case i.problem != nil:
		return nil, i.problem
	case i.isReplayed():
		return i.openReplayed()
	case i.entry.OnHost && i.scope.ReadOnly:
		return nil, errors.New("it has `sandbox: false`, so nothing keeps it from writing, and a read-only session does not use it")
	}
	l, err := i.openBy(ctx, i.entry.Transport, i.entry.Protocol)
	status, _ := errors.AsType[*statusError](err)
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errEndedByDiscovery):
		return i.openBy(ctx, i.entry.Transport, lastStateful)
	case i.entry.Transport == "" && status != nil && slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}, status.code):
		if l, sseErr := i.openBy(ctx, config.TransportSSE, i.entry.Protocol); sseErr == nil {
			return l, nil
		}
	}
	return l, err
}

func (i *instance) openBy(ctx context.Context, transport, protocol string) (_ *link, err error) {
	plan, err := i.planLaunch()
	if err != nil {
		return nil, err
	}
	l := &link{conn: &conn{
		secrets: &i.hub.secrets, log: i.log, roots: i.roots(), pending: map[int64]*pending{},
		notified: func(method string, params rawjson.Object) { i.notified(i, method, params) },
	}}
	l.life, l.end = context.WithCancelCause(i.life)
	if transport == config.TransportStdio {
		l.box, err = i.launch(l.conn, plan)
	} else if r, remoteErr := i.remote(); remoteErr != nil {
		err = remoteErr
	} else if transport == config.TransportSSE {
		if err = serveSSE(ctx, l.conn, r); protocol == "" {
			protocol = lastStateful
		}
	} else {
		l.transport = &httpTransport{remote: r, conn: l.conn}
	}
	if err == nil {
		err = l.greet(ctx, protocol)
	}
	if errors.Is(err, errNotSent) && l.box != nil { // it has ended, and the cause says how
		<-l.life.Done()
		err = context.Cause(l.life)
	}
	if err = i.confirmLaunch(plan, err); err == nil {
		return l, nil
	}
	if l.end(err); l.transport != nil {
		l.close()
	}
	return nil, err
}
