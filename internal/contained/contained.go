// Package contained runs a long-lived program, such as a language server or an
// MCP server, in a sandbox of its own, with pipes for its standard streams.
package contained

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/wire"
	"mcp-runtime/internal/xdg"
)

// grace is how long a program has to save its state once its stdin has closed.
const grace = 500 * time.Millisecond

// A Program says what to run, and what it may see.
type Program struct {
	Args         []string // Args[0] is looked up on the sandbox's PATH
	Env          []string // NAME=value, over those of the Surroundings
	Dir          string   // empty means the workspace, or without one the home folder
	Surroundings devenv.Options
	Limits       container.Limits
	Home         string    // host folder that keeps the home folder between runs; empty means a scratch one
	Log          io.Writer // takes stderr; nil discards it

	// Amend may add to the sandbox before it is made.
	Amend func(*container.Spec, *devenv.Env) error
	// Attach may connect more to the finished sandbox before the program starts.
	// It returns further variables, and what to call once the sandbox has ended.
	Attach func(*container.Sandbox) (variables []string, detach func(), err error)
}

// LimitsOf returns those of the configured limits that a sandbox holds.
func LimitsOf(limits config.Limits) container.Limits {
	return container.Limits{Memory: int64(limits.Memory), Scratch: int64(limits.Scratch), Pids: limits.Pids, Files: limits.Files, CPUs: limits.CPUs}
}

// A Process is a running program. Close it, even after it has exited.
type Process struct {
	Stdin, Stdout *os.File // both take deadlines
	Sandbox       *container.Sandbox

	env     *devenv.Env
	detach  func()
	process *container.Process
	logging sync.WaitGroup
	closing sync.Once
}

// Start makes the sandbox and starts the program in it. An error that wraps
// [ErrNoProgram] means that the sandbox works, and does not have the program.
func Start(program Program) (*Process, error) {
	p := new(Process)
	if err := p.start(program); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// ErrNoProgram means that there is nothing to run by that name.
var ErrNoProgram = errors.New("no such program in the sandbox")

func (p *Process) start(program Program) (err error) {
	if err := p.makeSandbox(program); err != nil {
		return err
	}
	var attached []string
	if program.Attach != nil {
		if attached, p.detach, err = program.Attach(p.Sandbox); err != nil {
			return err
		}
	}
	var near, far [3]*os.File
	defer func() { wire.CloseAll(far[:]) }()
	for i := range near {
		if near[i], far[i], err = wire.Pipe(i > 0); err != nil {
			wire.CloseAll(near[:])
			return err
		}
	}
	p.Stdin, p.Stdout = near[0], near[1]
	p.logging.Go(func() {
		_, _ = io.Copy(cmp.Or(program.Log, io.Discard), near[2]) // ends with the sandbox
		near[2].Close()
	})
	p.process, err = p.Sandbox.Start(container.Command{
		Args: program.Args, Env: lastOfEach(slices.Concat(p.env.Variables, attached, program.Env)), Files: far[:],
		Dir: cmp.Or(program.Dir, program.Surroundings.Workspace, p.env.Home),
	})
	if errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("%s: %w", program.Args[0], ErrNoProgram)
	}
	return err
}

func (p *Process) makeSandbox(program Program) (err error) {
	if p.env, err = devenv.New(program.Surroundings); err != nil {
		return err
	}
	spec := container.Spec{Mounts: p.env.TakeMounts(), Limits: program.Limits}
	if program.Home != "" {
		if err := keepHome(spec.Mounts, p.env.Home, program.Home); err != nil {
			return fmt.Errorf("make the home folder: %w", err)
		}
	}
	if program.Amend != nil {
		if err := program.Amend(&spec, p.env); err != nil {
			return err
		}
	}
	if p.Sandbox, err = container.Create(filepath.Join(program.Surroundings.Dirs.Cache, "start")); err != nil {
		return err
	}
	return p.Sandbox.Prepare(spec)
}

// keepHome puts the host folder source in place of the scratch folder at home.
func keepHome(mounts []container.Mount, home, source string) (err error) {
	if err := xdg.MakePrivate(source); err != nil {
		return err
	}
	if source, err = filepath.EvalSymlinks(source); err != nil {
		return err
	}
	root, err := os.OpenRoot(source) // the program may have left links in it
	if err != nil {
		return err
	}
	defer root.Close()
	for i, mount := range mounts {
		name, inHome := strings.CutPrefix(mount.Path, home+"/")
		switch {
		case mount.Kind == container.Scratch && mount.Path == home:
			mounts[i] = container.Mount{Path: home, Source: source, Writable: true}
		case inHome && (mount.Kind == container.File || mount.Kind == container.Link):
			_ = root.Remove(name) // the last run's would stand in the way of today's settings
		}
	}
	return nil
}

// lastOfEach drops overridden variables, since programs disagree on which one counts.
func lastOfEach(variables []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(variables) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name], kept = true, append(kept, variable)
		}
	}
	return kept
}

// Exited is closed once the program has ended.
func (p *Process) Exited() <-chan struct{} { return p.process.Exited() }

// Status waits for the program to end, and returns its wait status.
func (p *Process) Status() syscall.WaitStatus { return p.process.Status() }

// Ending waits for the program to end, and says how it did and which limits it hit.
func (p *Process) Ending() string {
	ending := fmt.Sprintf("exit status %d", p.process.Status().ExitStatus())
	if status := p.process.Status(); status.Signaled() {
		ending = "signal: " + status.Signal().String()
	}
	return strings.Join(append([]string{ending}, p.process.TakeLimits()...), "; ")
}

// Close ends the program and its sandbox, and waits until the log is complete.
func (p *Process) Close() {
	p.closing.Do(func() {
		p.Stdin.Close()
		if p.process != nil {
			select {
			case <-p.Exited():
			case <-time.After(grace):
			}
		}
		if p.Sandbox != nil {
			p.Sandbox.Close()
		}
		p.Stdout.Close()
		p.logging.Wait()
		if p.detach != nil {
			p.detach()
		}
		if p.env != nil {
			p.env.Close()
		}
	})
}
