package container

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"mcp-runtime/container/supervisor"
)

// A Command is a program to start. No shell is involved.
type Command struct {
	Args     []string
	Env      []string   // all that it gets
	Dir      string     // in the sandbox
	Files    []*os.File // its descriptors, from 0 up: pipes, never files of the host
	Terminal bool       // Files[0] becomes the controlling terminal
}

// A Process is a started command and all its descendants, however they detach.
type Process struct {
	sandbox *Sandbox
	id      uint64
	exited  chan struct{}
	gone    chan struct{}

	// These are guarded by sandbox.mu.
	status    syscall.WaitStatus
	hasExited bool
	limits    []string
}

// Start starts command. An error that wraps ENOENT means that there is no such program.
func (s *Sandbox) Start(command Command) (*Process, error) {
	p := &Process{sandbox: s, exited: make(chan struct{}), gone: make(chan struct{})}
	spawn := &supervisor.Spawn{Args: command.Args, Env: command.Env, Dir: command.Dir, Terminal: command.Terminal}
	if _, err := s.call(supervisor.Request{Spawn: spawn}, p, command.Files...); err != nil {
		return nil, err
	}
	return p, nil
}

// ID is the Tree of this process's writes.
func (p *Process) ID() uint64 { return p.id }

// Exited is closed when the first process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Gone is closed when its descendants have ended too.
func (p *Process) Gone() <-chan struct{} { return p.gone }

// Status says how the first process ended, once it has.
func (p *Process) Status() syscall.WaitStatus {
	<-p.exited
	return p.status
}

// Kill ends the process and its descendants, and waits for that.
func (p *Process) Kill() error {
	if _, err := p.sandbox.call(supervisor.Request{Kill: p.id}, nil); err != nil && !errors.Is(err, ErrGone) {
		return err
	}
	<-p.gone
	return nil
}

// Settle is for a process that has finished a piece of work and lives on. It
// counts the process and its descendants, and brings [Process.TakeLimits] up to date.
func (p *Process) Settle() (int, error) {
	reply, err := p.sandbox.call(supervisor.Request{Settle: p.id}, nil)
	return reply.Processes, err
}

// TakeLimits returns a sentence for each limit that was hit since it was last called.
func (p *Process) TakeLimits() []string {
	p.sandbox.mu.Lock()
	defer p.sandbox.mu.Unlock()
	limits := p.limits
	p.limits = nil
	return limits
}

// observe applies an event, and reports whether it was the last.
func (p *Process) observe(event supervisor.Event) (last bool) {
	const mostNotes = 8
	switch event.Kind {
	case supervisor.HitLimit:
		if len(p.limits) < mostNotes && !slices.Contains(p.limits, event.Limit) {
			p.limits = append(p.limits, event.Limit)
		}
		return false
	case supervisor.Exited:
		p.status, p.hasExited = event.Status, true
		defer close(p.exited) // after gone, so that whoever wakes sees both
	}
	if event.Processes == 0 {
		close(p.gone)
	}
	return event.Processes == 0
}

// abandon ends a process whose sandbox has ended, as the kernel did.
func (p *Process) abandon() {
	if p.hasExited {
		p.observe(supervisor.Event{Kind: supervisor.Gone})
	} else {
		p.observe(supervisor.Event{Kind: supervisor.Exited, Status: syscall.WaitStatus(syscall.SIGKILL)})
	}
}

// OpenTerminal returns both ends of a new terminal of the sandbox's own.
// creack/pty can only open the host's.
func (s *Sandbox) OpenTerminal(rows, columns uint16) (control, terminal *os.File, err error) {
	control, err = s.root.OpenExact("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	conn, err := control.SyscallConn()
	if err == nil {
		var number uint32
		err = errors.Join(conn.Control(func(fd uintptr) {
			number, err = unix.IoctlGetUint32(int(fd), unix.TIOCGPTN)
			err = errors.Join(err, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0),
				unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
		}), err)
		if err == nil {
			terminal, err = s.root.OpenExact("/dev/pts/"+strconv.Itoa(int(number)), unix.O_RDWR|unix.O_NOCTTY)
		}
	}
	if err != nil {
		control.Close()
		return nil, nil, err
	}
	return control, terminal, nil
}
