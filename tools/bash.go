package tools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/shell"
	"mcp-runtime/policy"
)

func bashTools() []Tool {
	return []Tool{
		define[runArgs]("bash_run", "Run bash in the sandbox. The folder, variables and functions carry over to the next call. Stdin is empty. Long output keeps its start and end.").openWorld(),
		define[execArgs]("bash_exec", "Run one program in the sandbox with no shell, so arguments need no quoting.").openWorld(),
		define[jobArgs]("bash_job", "List background jobs, read one's new output, write to its input, or kill it.").openWorld(),
	}
}

// commandArgs are common to bash_run and bash_exec.
type commandArgs struct {
	Cwd       string            `json:"cwd,omitempty" jsonschema:"folder for this call, relative to the workspace"`
	TimeoutMS int               `json:"timeout_ms,omitempty" jsonschema:"default 2 minutes"`
	Stdin     *string           `json:"stdin,omitempty"`
	Env       map[string]string `json:"env,omitempty" jsonschema:"variables for this call"`

	dir string // Cwd, resolved
}

func (a *commandArgs) check() error {
	if a.TimeoutMS < 0 || a.TimeoutMS > int(config.MaxTimeout.Milliseconds()) {
		return fmt.Errorf("timeout_ms must be between 1 and %d; run longer work with background", config.MaxTimeout.Milliseconds())
	}
	for name, value := range a.Env {
		if !syntax.ValidName(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("env: %.60q is not a variable's name, or its value holds a NUL", name)
		}
	}
	return nil
}

func (a *commandArgs) describe(c *Call, judged *policy.Call) error {
	sandbox, err := c.Sandbox()
	if err != nil {
		return err
	}
	judged.Cwd, judged.Env = sandbox.Shell.State().Dir, a.Env
	if c.Hooked != nil && c.Session.ClientMoved(c.Hooked.Dir) { // and the shell has not followed, for lack of the turn
		judged.Cwd, a.dir = c.Hooked.Dir, c.Hooked.Dir
	}
	if a.Cwd != "" {
		if a.dir, err = c.resolve(a.Cwd); err != nil {
			return fmt.Errorf("cwd: %w", err)
		}
		judged.Cwd = a.dir
	}
	return nil
}

func (a *commandArgs) command(c *Call) shell.Command {
	command := shell.Command{Dir: a.dir, Env: a.Env}
	if a.Stdin != nil {
		command.Stdin = strings.NewReader(*a.Stdin)
	} else if c.Streams != nil {
		command.Stdin = c.Streams.Stdin
	}
	if c.Streams != nil {
		command.Stdout, command.Stderr = c.Streams.Stdout, c.Streams.Stderr
	}
	if c.Hooked != nil && c.Hooked.Yield > 0 {
		command.Detach = time.After(c.Hooked.Yield)
	}
	return command
}

func (a *commandArgs) timeout(c *Call) time.Duration {
	if a.TimeoutMS > 0 {
		return time.Duration(a.TimeoutMS) * time.Millisecond
	}
	return c.Config.Sandbox.Timeout
}

type runArgs struct {
	Command string `json:"command"`
	commandArgs
	Background bool `json:"background,omitempty" jsonschema:"start a job with no time limit, such as a dev server"`
	TTY        bool `json:"tty,omitempty" jsonschema:"start a job on a terminal, such as a REPL"`
}

func (a *runArgs) Summary() string { return oneLine(a.Command) }
func (a *runArgs) TakesTurn() bool { return !a.Background && !a.TTY }

func (a *runArgs) check() error {
	if strings.ContainsRune(a.Command, 0) {
		return errors.New(`command holds a NUL, which bash cannot read; write it as printf '\0'`)
	}
	return a.commandArgs.check()
}

func (a *runArgs) Describe(c *Call, judged *policy.Call) error {
	if err := a.describe(c, judged); err != nil {
		return err
	}
	judged.Script, judged.Definitions = a.Command, c.sandbox.Shell.State().Definitions
	return nil
}

func (a *runArgs) Preview(*Call) string { return a.Command + a.preview() }

func (a *runArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	command := a.command(c)
	command.Script = a.Command
	if a.TakesTurn() {
		return c.runCommand(ctx, command, a.timeout(c))
	}
	if c.Session.RunningJobs() >= session.MaxJobs {
		return call.Result{}, fmt.Errorf("%d jobs are running already; kill one with bash_job", session.MaxJobs)
	}
	closeAgain, err := c.openApproved()
	if err != nil {
		return call.Result{}, err
	}
	closeNetwork, err := c.openNetwork(&command, true)
	if err != nil {
		closeAgain()
		return call.Result{}, err
	}
	running, err := c.sandbox.Shell.StartJob(command, a.TTY)
	if err != nil {
		closeNetwork()
		closeAgain()
		return call.Result{}, err
	}
	job := c.Session.AddJob(c.sandbox, running, c.Origin)
	go func() {
		<-job.Recorded()
		closeNetwork()
		closeAgain()
	}()
	if c.Streams != nil {
		return c.followJob(ctx, job, time.Duration(a.TimeoutMS)*time.Millisecond)
	}
	if a.TimeoutMS > 0 {
		go killAfter(c.Session, job, a.timeout(c))
	}
	// Long enough to see a prompt, or a server fail to start.
	wait := 250 * time.Millisecond
	if a.TTY {
		wait = 2 * time.Second
	}
	return c.readJob(ctx, job, wait), nil
}

func killAfter(s *session.Session, job *session.Job, timeout time.Duration) {
	select {
	case <-job.Done():
	case <-time.After(timeout):
		s.Notify("job %s was killed at its time limit of %s", job.ID, timeout)
		_ = job.Kill() // it stays listed as running
	}
}

type execArgs struct {
	Program string   `json:"program"`
	Args    []string `json:"args,omitempty"`
	commandArgs
	EnvNames []string `json:"env_names,omitempty" jsonschema:"host variables to pass, of those that sandbox.env allows"`
}

func (a *execArgs) argv() []string  { return append([]string{a.Program}, a.Args...) }
func (a *execArgs) Summary() string { return oneLine(quoteWords(a.argv())) }
func (a *execArgs) TakesTurn() bool { return true }

func (a *execArgs) check() error {
	if a.Program == "" || slices.ContainsFunc(a.argv(), func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return errors.New("program must not be empty, and no argument may hold a NUL")
	}
	return a.commandArgs.check()
}

func (a *execArgs) Describe(c *Call, judged *policy.Call) error {
	for _, name := range a.EnvNames {
		if !slices.Contains(c.Config.Sandbox.Env, name) {
			return fmt.Errorf("env_names: %.60q is not listed under sandbox.env; only the user can add it, in their configuration", name)
		}
	}
	judged.Argv = a.argv()
	return a.describe(c, judged)
}

func (a *execArgs) Preview(*Call) string { return quoteWords(a.argv()) + a.preview() }

func (a *execArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	command := a.command(c)
	command.Args, command.Env = a.argv(), map[string]string{}
	for _, name := range a.EnvNames {
		if value, ok := os.LookupEnv(name); ok {
			command.Env[name] = value
		}
	}
	maps.Copy(command.Env, a.Env)
	return c.runCommand(ctx, command, a.timeout(c))
}

// preview shows what else bears on a command.
func (a *commandArgs) preview() (text string) {
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		text += "\nwith the variable " + name + "=" + quoteWords([]string{a.Env[name]})
	}
	if a.Stdin != nil {
		text += "\nwith the input:\n" + *a.Stdin
	}
	return text
}

// quoteWords writes words as bash would read them.
func quoteWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i], _ = syntax.Quote(word, syntax.LangBash) // fails only on NUL
	}
	return strings.Join(quoted, " ")
}
