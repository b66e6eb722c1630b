// Package container runs programs in rootless libcontainer sandboxes. It
// decides nothing: callers say what is mounted and what may be written.
// If a sandbox cannot start, nothing runs.
package container

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"mcp-runtime/container/listener"
	"mcp-runtime/container/supervisor"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/wire"
)

// These cross the socket to the supervisor, which documents them.
type (
	Mount     = supervisor.Mount
	Limits    = supervisor.Limits
	MountKind = supervisor.MountKind
	Likeness  = supervisor.Likeness
)

// The kinds of [Mount].
const (
	Bind    = supervisor.Bind
	Scratch = supervisor.Scratch
	Cache   = supervisor.Cache
	File    = supervisor.File
	Link    = supervisor.Link
	Hide    = supervisor.Hide
	Protect = supervisor.Protect
	Pin     = supervisor.Pin
	Layered = supervisor.Layered
)

// ErrGone means that the sandbox has ended.
var ErrGone = errors.New("the sandbox has ended")

// Spec describes a sandbox. It always has /proc, a minimal /dev and a private loopback.
type Spec struct {
	Mounts []Mount // parents before children
	Limits Limits  // zero fields mean [WithDefaults]

	// User, if not nil, is who commands are in an image. Its root has no capabilities either.
	User *Identity

	// Each write beneath a Watched mount waits for BeforeWrite, one at a time,
	// so it must not wait for a process in this sandbox. Nil refuses them all.
	// If it panics, that write fails with EIO.
	BeforeWrite func(Write) Verdict
}

// An Identity is a user's ids.
type Identity struct{ UID, GID int }

// A Sandbox is a supervisor and everything that it has started. It ends with
// this process, however that ends.
type Sandbox struct {
	init     *initProcess
	root     *beneath.Root
	listener *listener.Listener
	mounts   listener.Mounts
	cgroups  *cgroupSet
	limits   Limits
	readers  sync.WaitGroup
	closing  sync.Once

	mu        sync.Mutex // guards the rest
	lastID    uint64
	waiting   map[uint64]chan answer // nil once the sandbox has ended
	processes map[uint64]*Process
}

type answer struct {
	supervisor.Event
	files []*os.File
}

// Create starts a sandbox that has no filesystem yet, which is most of the
// work. [Sandbox.Prepare] readies it. dir is a private folder for bookkeeping.
func Create(dir string) (*Sandbox, error) {
	init, err := startInit(dir)
	if err != nil {
		return nil, explain(err)
	}
	s := &Sandbox{
		init:    init,
		waiting: map[uint64]chan answer{}, processes: map[uint64]*Process{},
	}
	s.readers.Go(s.readEvents)
	return s, nil
}

// Greet has an unprepared sandbox learn the protocol's types, which its first request would otherwise wait for.
func (s *Sandbox) Greet() { _, _ = s.call(supervisor.Request{}, nil) } // Prepare reports a failure

// Prepare mounts the filesystem and sets the limits. On an error it closes the sandbox.
func (s *Sandbox) Prepare(spec Spec) error {
	s.limits = WithDefaults(spec.Limits)
	s.cgroups = makeCgroups(s.limits)
	uid, gid := User()
	umask := beneath.Umask()
	if spec.User != nil { // an image behaves alike whoever starts it
		uid, gid, umask = spec.User.UID, spec.User.GID, 0o022
	}
	reply, err := s.call(supervisor.Request{Setup: &supervisor.Setup{
		UID: uid, GID: gid, FakeRoot: uid == 0, HostRoot: hostRoot(), Umask: umask,
		Mounts: spec.Mounts,
		Limits: s.limits, Cgroups: s.cgroups.Cgroups, CPUs: s.cgroups.processors(s.limits),
	}}, nil)
	if err != nil {
		s.Close()
		return explain(errors.Join(err, s.init.lastWords()))
	}
	s.root = beneath.NewRoot(reply.files[0])
	s.registerMounts(spec.Mounts)
	if err := s.startListener(reply.files[1], spec.BeforeWrite); err != nil {
		s.Close()
		return err
	}
	return nil
}

// Root is the tree that commands see. It is valid until Close.
func (s *Sandbox) Root() *beneath.Root { return s.root }

// Ended reports whether the sandbox has ended, for whatever reason.
func (s *Sandbox) Ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting == nil
}

// Close ends every process in the sandbox, and waits for that.
func (s *Sandbox) Close() {
	s.closing.Do(func() {
		s.init.stop()
		s.readers.Wait()
		if s.root != nil {
			s.root.Close()
		}
		s.cgroups.remove()
	})
}

// Remount removes covers (Hide, Protect, Pin), then adds mounts, while commands run.
func (s *Sandbox) Remount(covers, mounts []Mount) error {
	var trees []*os.File
	defer func() { wire.CloseAll(trees) }()
	for _, mount := range mounts {
		for _, part := range mount.HostTrees() {
			tree, err := detachHostTree(part)
			if err != nil {
				return fmt.Errorf("mount %s: %w", mount.Source, err)
			}
			trees = append(trees, tree)
		}
	}
	s.registerMounts(mounts) // first, or a write to a new mount could pass unrecorded
	_, err := s.call(supervisor.Request{Unmount: covers, Mount: mounts}, nil, trees...)
	return err
}

// CloneMount returns the top of a detached copy of the mount at path, without the mounts that cover its files.
func (s *Sandbox) CloneMount(path string) (*os.File, error) {
	reply, err := s.call(supervisor.Request{Clone: path}, nil)
	if err != nil {
		return nil, err
	}
	return reply.files[0], nil
}

// Borrow shows another sandbox's mount at the same path here, read-only.
func (s *Sandbox) Borrow(from *Sandbox, path string) error {
	reply, err := from.call(supervisor.Request{Clone: path, ReadOnly: true}, nil)
	if err != nil {
		return err
	}
	defer wire.CloseAll(reply.files)
	_, err = s.call(supervisor.Request{Mount: []Mount{{Path: path}}}, nil, reply.files...)
	return err
}

// WhilePaused calls do while no command can run.
func (s *Sandbox) WhilePaused(do func() error) error {
	if _, err := s.call(supervisor.Request{Pause: true}, nil); err != nil {
		return err
	}
	err := do()
	_, resumeErr := s.call(supervisor.Request{Resume: true}, nil)
	return errors.Join(err, resumeErr)
}

// call sends a request and waits for its answer. A Spawn brings its process.
func (s *Sandbox) call(request supervisor.Request, process *Process, files ...*os.File) (answer, error) {
	answered := make(chan answer, 1)
	s.mu.Lock()
	if s.waiting == nil {
		s.mu.Unlock()
		return answer{}, ErrGone
	}
	s.lastID++
	request.ID = s.lastID
	s.waiting[request.ID] = answered
	if process != nil {
		process.id = request.ID
		s.processes[request.ID] = process
	}
	s.mu.Unlock()

	if err := s.init.requests.Send(request, files...); err != nil {
		s.init.requests.Close() // half a message may be out
		return answer{}, ErrGone
	}
	reply, ok := <-answered
	switch {
	case !ok:
		return reply, ErrGone
	case reply.Error != "":
		return reply, &remoteError{reply.Error, reply.Errno}
	}
	return reply, nil
}

type remoteError struct {
	text  string
	errno syscall.Errno
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.errno }

func (s *Sandbox) readEvents() {
	defer s.end()
	for {
		var event supervisor.Event
		files, err := s.init.requests.Receive(&event)
		if err != nil {
			return
		}
		s.mu.Lock()
		if answered := s.waiting[event.ID]; event.Kind == supervisor.Answer && answered != nil {
			delete(s.waiting, event.ID)
			if event.Error != "" {
				delete(s.processes, event.ID)
			}
			answered <- answer{event, files}
		} else if process := s.processes[event.ID]; process != nil && process.observe(event) {
			delete(s.processes, event.ID)
		}
		s.mu.Unlock()
	}
}

func (s *Sandbox) end() {
	// A dying supervisor's socket closes before its commands die, and they must not write after their exit is reported.
	s.init.kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, answered := range s.waiting {
		close(answered)
	}
	for _, process := range s.processes {
		process.abandon()
	}
	s.waiting, s.processes = nil, nil
}
