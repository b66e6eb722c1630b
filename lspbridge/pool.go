// Package lspbridge asks language servers about a workspace. It starts them
// contained, tells them of every change before each question, and turns their
// replies into places. It writes no file: a rename comes back as new contents.
package lspbridge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// DefaultMaxServers is how many servers one process runs at a time.
	DefaultMaxServers = 6
	// MaxIdle is the longest that an unused server lives.
	MaxIdle = 10 * time.Minute
	// MaxTimeout keeps a query within the minute that many clients allow a call.
	MaxTimeout = 50 * time.Second

	maxBackOff = time.Minute
)

// A Pool runs one server for each language, project and view. Its zero value is ready; Close it when done.
type Pool struct {
	running sync.WaitGroup

	mu        sync.Mutex // guards the rest
	instances map[key]*instance
	failures  map[key]failure
	freed     chan struct{} // closed when a server falls idle or has ended
	answers   map[question]remembered
	closed    bool
}

type key struct{ view, server, root string }

// A failure counts the times in a row that a server has ended without having answered.
type failure struct {
	count    int
	cause    error
	retry    time.Time
	settings any
}

// acquire returns a project's server, which may still be starting.
func (p *Pool) acquire(ctx context.Context, v *View, project project) (*instance, error) {
	k := key{v.Key, project.server.Name, project.root}
	for {
		i, freed, err := p.tryAcquire(k, v, project)
		if i != nil || err != nil {
			return i, err
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, fmt.Errorf("timed out waiting for one of the %d language servers to be free (sandbox.limits.language_servers); ask again", v.MaxServers)
		}
	}
}

func (p *Pool) tryAcquire(k key, v *View, project project) (_ *instance, freed <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, nil, errors.New("the server is shutting down")
	} else if p.instances == nil {
		p.instances, p.failures, p.freed = map[key]*instance{}, map[key]failure{}, make(chan struct{})
	}
	i, failed := p.instances[k], p.failures[k]
	switch {
	case i != nil && (i.settings != v.Settings || i.program != project.program):
		i.stop(errRetired)
		return nil, p.freed, nil
	case i != nil && i.ctx.Err() != nil:
		return nil, p.freed, nil
	case i != nil:
	case failed.settings == v.Settings && time.Now().Before(failed.retry):
		return nil, nil, fmt.Errorf("%s has failed %d times in a row, and is started again in %s; last time it %w",
			k.server, failed.count, time.Until(failed.retry).Truncate(time.Second)+time.Second, failed.cause)
	case len(p.instances) >= v.MaxServers:
		p.makeRoom()
		return nil, p.freed, nil
	default:
		i = p.start(k, v, project)
	}
	i.users++
	return i, nil, nil
}

// makeRoom stops the server that has been unused longest, unless one is ending anyway.
func (p *Pool) makeRoom() {
	var oldest *instance
	for _, i := range p.instances {
		if i.ctx.Err() != nil {
			return
		} else if i.users == 0 && (oldest == nil || i.lastUsed.Before(oldest.lastUsed)) {
			oldest = i
		}
	}
	if oldest != nil {
		oldest.stop(errRetired)
	}
}

func (p *Pool) start(k key, v *View, project project) *instance {
	i := newInstance(v, project)
	p.instances[k] = i
	i.idle = time.AfterFunc(v.Idle, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i.users == 0 {
			i.stop(errRetired)
		}
	})
	p.running.Go(func() {
		i.run(v)
		p.mu.Lock()
		defer p.mu.Unlock()
		i.idle.Stop()
		delete(p.instances, k)
		p.answers = nil // they would keep it in memory
		if cause := context.Cause(i.ctx); !errors.Is(cause, errRetired) {
			count := p.failures[k].count + 1
			p.failures[k] = failure{count, cause, time.Now().Add(backOff(count)), i.settings}
		}
		p.announceFreed()
	})
	return i
}

// backOff is nothing after one failure, and then doubles from a second.
func backOff(failures int) time.Duration {
	return min(time.Duration(1<<min(failures, 10)/4)*time.Second, maxBackOff)
}

func (p *Pool) announceFreed() {
	close(p.freed)
	p.freed = make(chan struct{})
}

func (p *Pool) release(v *View, i *instance, answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if answered && i.ctx.Err() == nil {
		i.answered = true
		delete(p.failures, key{v.Key, i.server.Name, i.root})
	}
	if i.users, i.lastUsed = i.users-1, time.Now(); i.users == 0 && i.ctx.Err() == nil {
		i.idle.Reset(v.Idle)
		p.announceFreed()
	}
}

// lastRoot returns the project that a server was last asked about, or "".
func (p *Pool) lastRoot(v *View, server *Server) (root string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var last time.Time
	for k, i := range p.instances {
		if k.view == v.Key && k.server == server.Name && i.lastUsed.After(last) {
			root, last = k.root, i.lastUsed
		}
	}
	return root
}

// Drop stops the servers of a view that has ended.
func (p *Pool) Drop(view string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for k, i := range p.instances {
		if k.view == view {
			i.stop(errRetired)
		}
	}
}

// Close stops every server, and waits for that.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	for _, i := range p.instances {
		i.stop(errRetired)
	}
	p.mu.Unlock()
	p.running.Wait()
}
