// Package shell runs commands and jobs in a sandbox, and carries a session's
// folder, variables, functions and aliases from one to the next.
//
// One bash stays resident and runs command after command itself, which is
// faster than starting one. As soon as a command leaves anything behind that
// `bash -c` would not (a trap, an option, a descriptor, a child), that shell
// exits as `bash -c` would, and a new one takes on the saved state.
package shell

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
)

// lingerGrace is how long a command's children get to finish after it, such as
// the tee of `exec > >(tee log)`, before they count as a job.
const lingerGrace = 100 * time.Millisecond

// A Command sets Script or Args.
type Command struct {
	Script string
	Args   []string          // a program and its arguments, run with no shell
	Dir    string            // for this command; empty means the session's
	Env    map[string]string // for this command
	Stdin  io.Reader         // nil means /dev/null

	Stdout, Stderr io.Writer        // if set, they also get what it writes as a job
	Detach         <-chan time.Time // makes a job of a script that is still running

	Started func(tree uint64) // if set, is told which process tree runs it
}

func (c Command) started(t *tree) {
	if c.Started != nil {
		c.Started(t.ID())
	}
}

// An Exit says how a command ended.
type Exit struct {
	Code   int    // 128 plus the signal's number if one killed it
	Signal string // such as SIGKILL
}

// ExitOf reads a status as bash would.
func ExitOf(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{128 + int(status.Signal()), cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())}
	}
	return Exit{Code: status.ExitStatus()}
}

// An Outcome describes a foreground command that was started.
type Outcome struct {
	Exit
	Tree     uint64   // names its writes
	Stopped  bool     // killed because the context ended
	Dir      string   // where the next command will start
	Notes    []string // limits that it hit, and the like
	Leftover *Job     // the children that it left running
	Detached bool     // it has not ended, and is itself the Leftover
}

// A Shell is one session's commands in one sandbox. Run one at a time.
type Shell struct {
	sandbox    *container.Sandbox
	home       string // where to go when the session's folder is gone
	newCapture func() *Capture

	mu       sync.Mutex // guards the rest; never held while a command runs
	state    *State
	resident *bash // idle, and in that state once saving is false
	saving   bool
	running  bool // a script has the shell
	closed   bool
}

// New returns a shell in state. newCapture collects the output of jobs.
func New(sandbox *container.Sandbox, state *State, home string, newCapture func() *Capture) *Shell {
	return &Shell{sandbox: sandbox, state: state, home: home, newCapture: newCapture}
}

// State returns the state after the last finished command.
func (s *Shell) State() *State {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishSaving()
	return s.state
}

// finishSaving collects the dump that the resident writes after its command has been answered.
func (s *Shell) finishSaving() {
	if !s.saving {
		return
	}
	s.saving = false
	alive := s.resident.awaitSignal()
	if _, dump := s.resident.read(); dump != nil {
		s.state = s.state.next(dump)
	}
	if !alive {
		s.dropResident()
	}
}

func (s *Shell) dropResident() {
	if s.resident != nil {
		s.resident.discard()
		s.resident = nil
	}
}

// Warm starts the resident shell, so that the next command need not wait for it.
func (s *Shell) Warm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resident == nil && !s.closed && !s.running {
		s.resident, _ = startBash(s.sandbox, s.state, streams{}) // the next command reports a failure
	}
}

// Close ends the resident shell and returns the final state.
func (s *Shell) Close() *State {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishSaving()
	s.dropResident()
	s.closed = true
	return s.state
}

// Run runs a command to its end, or kills its whole tree when ctx ends.
// An error means that it did not start.
func (s *Shell) Run(ctx context.Context, command Command, output *Capture) (Outcome, error) {
	if command.Args != nil {
		return s.runProgram(ctx, command, output)
	}
	outcome, err := s.runScript(ctx, command, output)
	if errors.Is(err, errShellDied) {
		outcome, err = s.runScript(ctx, command, output)
	}
	return outcome, s.leaveMissingDir(err, command)
}

// leaveMissingDir moves the session home if its folder is gone. The command is
// not run there instead: `rm -r *` would mean something else.
func (s *Shell) leaveMissingDir(err error, command Command) error {
	if _, missing := errors.AsType[*missingDirError](err); !missing || command.Dir != "" {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = s.state.with(s.home, nil)
	return fmt.Errorf("%w; the session is now in %s", err, s.home)
}

func (s *Shell) runProgram(ctx context.Context, command Command, output *Capture) (Outcome, error) {
	state := s.State()
	dir := cmp.Or(command.Dir, state.Dir)
	t, err := startTree(s.sandbox, container.Command{Args: command.Args, Env: state.Environ(dir, command.Env), Dir: dir}, streams{input: command.Stdin != nil})
	if err != nil {
		return Outcome{}, err
	}
	command.started(t)
	t.redirect(output)
	t.feed(command.Stdin)
	outcome := s.awaitExit(ctx, t)
	outcome.Dir = state.Dir
	return outcome, nil
}

// errShellDied means that something killed the idle shell, such as a job's `kill -9 -1`.
var errShellDied = errors.New("the shell was killed before it could start the command")

func (s *Shell) runScript(ctx context.Context, command Command, output *Capture) (Outcome, error) {
	b, before, custom, err := s.takeBash(command)
	if err != nil {
		return Outcome{}, err
	}
	command.started(b.tree)
	b.redirect(output)
	if err := b.submit(command.Script); err != nil {
		b.discard()
		s.release(before)
		return Outcome{}, err
	}
	b.feed(command.Stdin)
	select {
	case signal := <-b.signals:
		// A script that has talked the driver out of saving is saved as its shell exits.
		if !custom && signal == signalReported {
			if outcome, clean := settle(b); clean {
				s.keep(b, before)
				return outcome, nil
			}
		}
	case <-command.Detach:
		return s.detach(b, command, before), nil
	case <-b.Exited():
	case <-ctx.Done():
	}

	b.retire()
	outcome := s.awaitExit(ctx, b.tree)
	defer b.closeControl()
	after := before
	if _, dump := b.read(); dump != nil {
		after = undoOverrides(before, before.next(dump), command)
	} else if !b.began() && !outcome.Stopped {
		s.release(before)
		return Outcome{}, errShellDied
	} else {
		outcome.Notes = append(outcome.Notes, "the shell's folder and variables are as they were before this command")
	}
	s.release(after)
	go s.Warm()
	outcome.Dir = after.Dir
	return outcome, nil
}

// takeBash returns the resident, or else a shell made for this one command.
func (s *Shell) takeBash(command Command) (b *bash, before *State, custom bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishSaving()
	custom = command.Stdin != nil || len(command.Env) > 0 || command.Dir != "" && command.Dir != s.state.Dir
	if custom {
		s.dropResident()
	}
	if b, s.resident = s.resident, nil; b == nil {
		b, err = startBash(s.sandbox, applyOverrides(s.state, command), streams{input: command.Stdin != nil})
	}
	s.running = err == nil
	return b, s.state, custom, err
}

// release ends a command whose shell is not kept.
func (s *Shell) release(state *State) { s.keep(nil, state) }

// keep ends a command, and makes its shell the resident.
func (s *Shell) keep(kept *bash, state *State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.resident, s.saving, s.running = state, kept, kept != nil, false
	if s.closed {
		s.finishSaving()
		s.dropResident()
	}
}

// settle ends a command whose shell is as clean as a new one.
func settle(b *bash) (outcome Outcome, clean bool) {
	processes, err := b.Settle()
	report, _ := b.read()
	if err != nil || processes != 1 || !bytes.Equal(report['p'], b.pristine) {
		return Outcome{}, false
	}
	b.redirect(nil)
	return Outcome{Code: report.status(), Tree: b.ID(), Dir: string(report['d']), Notes: b.TakeLimits()}, true
}

// awaitExit waits for a tree's first process, and makes a job of whatever outlives it.
func (s *Shell) awaitExit(ctx context.Context, t *tree) Outcome {
	outcome := Outcome{Tree: t.ID()}
	select {
	case <-t.Exited():
		select {
		case <-t.Gone():
		case <-time.After(lingerGrace):
			job := newJob(t, s.newCapture, false)
			outcome.Exit, outcome.Notes, outcome.Leftover = ExitOf(t.Status()), t.TakeLimits(), job
			return outcome
		}
		outcome.Exit = ExitOf(t.Status())
	case <-ctx.Done():
		outcome.Stopped, outcome.Exit = true, ExitOf(syscall.WaitStatus(syscall.SIGKILL))
		if err := t.Kill(); err != nil {
			outcome.Notes = append(outcome.Notes, err.Error())
		}
	}
	t.redirect(nil)
	t.close()
	outcome.Notes = append(outcome.Notes, t.TakeLimits()...)
	return outcome
}

func applyOverrides(state *State, command Command) *State {
	declarations := map[string]string{}
	for name, value := range command.Env {
		declarations[name] = declareExported(name, value)
	}
	return state.with(cmp.Or(command.Dir, state.Dir), declarations)
}

// undoOverrides takes a command's own folder and variables back out, unless it changed them.
func undoOverrides(before, after *State, command Command) *State {
	declarations := map[string]string{}
	for name, value := range command.Env {
		if after.exported()[name] == value {
			declarations[name] = before.variables()[name]
		}
	}
	if after.Dir == command.Dir {
		return after.with(before.Dir, declarations)
	}
	return after.with(after.Dir, declarations)
}
