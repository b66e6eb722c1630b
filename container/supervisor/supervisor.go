// Package supervisor is PID 1 of a sandbox. It builds the commands' filesystem,
// starts and reaps them, holds their limits and installs their seccomp filter.
// It exits when its socket closes, and the kernel then ends everything inside.
package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/wire"
)

type supervisor struct {
	conn    *wire.Conn
	files   *filesystem
	spawner *spawner
	trees   *trees
	limiter *limiter
	paused  map[int]bool
}

// Main runs the supervisor on the main thread, and never returns.
func Main() {
	// The spawner changes its thread's root, which must not be the one that /proc/1 shows.
	runtime.LockOSThread()

	// Handle each signal that ends a Go program, so that `kill 1` is harmless.
	// Ignoring them would be inherited, and asking for all 64 takes milliseconds.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD, unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGILL,
		unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS)

	s := new(supervisor)
	s.trees = newTrees(s.send, s.finished)
	go func() {
		if err := s.serve(); err != nil {
			fmt.Fprintln(os.Stderr, "supervisor:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}()
	for range signals {
		// Any signal will do: SIGCHLD is dropped while another one waits in the channel.
		s.trees.reap()
	}
}

func (s *supervisor) serve() (err error) {
	if s.conn, err = wire.FromFile(os.NewFile(requestsFD, "requests")); err != nil {
		return err
	}
	queries, err := wire.FromFile(os.NewFile(queriesFD, "queries"))
	if err != nil {
		return err
	}
	for {
		var request Request
		files, err := s.conn.Receive(&request)
		if err != nil {
			return nil // the server is done with us, or dead
		}
		switch {
		case request.Setup != nil:
			if err := s.setUp(request.Setup); err != nil {
				s.answer(request.ID, err)
				return nil
			}
			s.send(Event{ID: request.ID}, s.files.root, s.spawner.notifications)
			// With the server as its only holder, intercepted calls fail with ENOSYS if the server dies.
			s.spawner.notifications.Close()
			go serveQueries(queries, s.files)
			// The set-up's garbage would stay for good, since little is allocated later.
			time.AfterFunc(time.Second, debug.FreeOSMemory)
		case request.Spawn != nil:
			s.answer(request.ID, s.trees.start(request.ID, func() (int, error) {
				return s.spawner.spawn(request.ID, request.Spawn, files)
			}))
		case request.Socket != nil:
			s.sendFile(request.ID, request.Socket.open)
		case request.Clone != "":
			s.sendFile(request.ID, func() (*os.File, error) { return s.files.cloneMount(request.Clone, request.ReadOnly) })
		case request.Pause:
			s.paused, err = pause()
			s.answer(request.ID, err)
		case request.Resume:
			resume(s.paused)
			s.answer(request.ID, nil)
		case request.Kill != 0:
			go func() { s.answer(request.ID, s.trees.kill(request.Kill)) }()
		case request.Settle != 0:
			s.limiter.report(request.Settle)
			s.send(Event{ID: request.ID, Processes: len(census()[request.Settle])})
			s.files.forgetCachedLookups()
		default:
			s.answer(request.ID, s.files.change(request.Unmount, request.Mount, files))
		}
		wire.CloseAll(files)
	}
}

func (s *supervisor) setUp(setup *Setup) error {
	if err := becomeUser(setup.UID, setup.GID); err != nil {
		return err
	}
	cgroups, err := openCgroups(setup.Cgroups)
	if err != nil {
		return err
	}
	unix.Umask(0o022)
	if s.files, err = buildFilesystem(setup); err != nil {
		return err
	}
	unix.Umask(int(setup.Umask))
	if s.limiter, err = newLimiter(setup, cgroups, s.trees, s.send); err != nil {
		return err
	}
	if s.spawner, err = newSpawner(setup, cgroups); err != nil {
		return err
	}
	go s.limiter.watch()
	return nil
}

// finished runs when a tree's first process has ended, before the server hears of it.
func (s *supervisor) finished(tree uint64) {
	s.limiter.report(tree)
	s.files.forgetCachedLookups()
}

func (s *supervisor) answer(id uint64, err error) {
	event := Event{ID: id}
	if err != nil {
		event.Error = err.Error()
		event.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	s.send(event)
}

func (s *supervisor) send(event Event, files ...*os.File) {
	if s.conn.Send(event, files...) != nil {
		os.Exit(0)
	}
}
