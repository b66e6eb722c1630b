package events

import (
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"time"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/watch"
	"mcp-runtime/internal/xdg"
)

// sweepInterval bounds the delay where the user has no inotify watches left.
const sweepInterval = time.Second

// Options choose what to follow. With only Dirs, that is all that any session of the user's does from now on.
type Options struct {
	Dirs      xdg.Dirs
	Workspace string // if set, only its sessions
	ID        string // if set, only this session

	// From holds, by session ID, an [Event.Offset] to go on from. Zero replays that session.
	From map[string]int64
	// Ready, if set, is called once nothing that happens any more can be missed.
	Ready func()
}

// Follow yields events as they happen, each session's in order, until ctx ends.
// It needs no server, and takes in sessions that start later. A slow reader loses
// nothing and holds nobody up. After an error about one session, the others go on.
func Follow(ctx context.Context, options Options) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		f := &follower{Options: options, tails: map[string]*tail{}, grown: map[string]bool{}, wake: make(chan struct{}, 1), owners: session.SocketDir(options.Dirs)}
		f.watcher = watch.New(f.notice)
		defer f.watcher.Close()
		if err := errors.Join(xdg.MakePrivate(f.Dirs.State), xdg.MakePrivate(f.owners), f.watch(f.owners)); err != nil {
			yield(Event{}, err)
			return
		}
		f.list(true)
		if f.Ready != nil {
			f.Ready()
		}
		sweeps := time.NewTicker(sweepInterval)
		defer sweeps.Stop()
		for all := true; f.deliver(all, yield); {
			select {
			case <-ctx.Done():
				return
			case <-f.wake:
				all = false
			case <-sweeps.C:
				f.watcher.Poll()
				all = true
			}
		}
	}
}

type follower struct {
	Options
	owners  string // has a socket for each session that a process owns, named by its ID
	watcher *watch.Watcher
	tails   map[string]*tail // by ID
	wake    chan struct{}

	mu      sync.Mutex // guards the rest
	sockets []watch.Event
	grown   map[string]bool // by ID
}

type tail struct {
	history.Cursor
	info   session.Info
	active bool // it has had an owner since we began, so it is watched
	broken bool
}

func (f *follower) notice(event watch.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if dir := filepath.Dir(event.Path); dir == f.owners || event.Path == f.owners || event.Path == "" {
		f.sockets = append(f.sockets, event)
	} else {
		f.grown[filepath.Base(dir)] = true
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *follower) watch(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	f.watcher.AddGrowing(dir, int(file.Fd()))
	return nil
}

// list looks at every stored session. At first, what they hold is the past.
func (f *follower) list(first bool) {
	sessions, _ := session.List(f.Dirs, f.Workspace) // a damaged one cannot get an owner either
	for _, info := range sessions {
		t := f.tailOf(info)
		if t == nil {
			continue
		}
		offset, resumed := f.From[info.ID]
		if first && resumed {
			t.Offset = offset
		} else if first {
			t.Offset = history.Size(info.Dir)
		}
		if _, err := os.Lstat(filepath.Join(f.owners, info.ID)); err == nil || history.Size(info.Dir) != t.Offset {
			f.activate(t)
		}
	}
}

// tailOf returns nil for a session that is not followed.
func (f *follower) tailOf(info session.Info) *tail {
	if f.ID != "" && info.ID != f.ID || f.Workspace != "" && info.Workspace != f.Workspace {
		return nil
	}
	t := f.tails[info.ID]
	if t == nil || !t.info.Created.Equal(info.Created) { // deleted, and made again under its name
		t = &tail{Dir: info.Dir}
		f.tails[info.ID] = t
	}
	t.info = info
	return t
}

func (f *follower) activate(t *tail) {
	t.active = true
	_ = f.watch(t.Dir) // it may have been deleted
}

// deliver reports whether the reader wants more.
func (f *follower) deliver(all bool, yield func(Event, error) bool) bool {
	f.mu.Lock()
	sockets, grown := f.sockets, f.grown
	f.sockets, f.grown = nil, map[string]bool{}
	f.mu.Unlock()
	for _, socket := range sockets {
		id := filepath.Base(socket.Path)
		switch socket.Op {
		case watch.Unknown:
			f.list(false)
			all = true
		case watch.Created:
			info, err := session.ByID(f.Dirs, id)
			if err != nil {
				continue // a temporary one, gone already
			}
			if t := f.tailOf(info); t != nil {
				if f.activate(t); !yield(Lifecycle(SessionStart, info), nil) {
					return false
				}
				grown[id] = true
			}
		case watch.Removed:
			if t := f.tails[id]; t != nil && (!t.drain(yield) || !yield(Lifecycle(SessionEnd, t.info), nil)) {
				return false
			}
		}
	}
	for id, t := range f.tails {
		if t.active && (all || grown[id]) && !t.drain(yield) {
			return false
		}
	}
	return true
}

func (t *tail) drain(yield func(Event, error) bool) bool {
	if t.broken || history.Size(t.Dir) <= t.Offset {
		return true
	}
	for record, err := range t.Rest() {
		if t.broken = err != nil; !yield(Event{record, t.info, t.Offset}, err) {
			return false
		}
	}
	return true
}
