package tools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"mvdan.cc/sh/v3/expand"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/hooks"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/shell"
	"mcp-runtime/policy"
)

// maxHookOutput bounds each stream of a formatter, a check or a run of tests.
const maxHookOutput = 32 << 20

// project returns the workspace's formatters, checks and tests. Whatever they change is added to result.
func (c *Call) project(result *call.Result) *hooks.Workspace {
	configured := c.Config.Hooks
	config := hooks.Config{Check: configured.Check, TestChanged: configured.Test.Changed, TestAll: configured.Test.All, Format: map[string]hooks.FormatConfig{}}
	for name, formatter := range configured.Format {
		config.Format[name] = hooks.FormatConfig(formatter)
	}
	return &hooks.Workspace{FS: c.sandbox.Root().FS(c.Session.Workspace), Root: c.Session.Workspace, Config: config, Runner: &hookRunner{c, result}}
}

// A hookRunner runs the project's programs in the session's sandbox, but not
// in its shell: nothing that a model has exported chooses what runs.
type hookRunner struct {
	call   *Call
	result *call.Result
}

func (r *hookRunner) LookPath(name string) (string, bool) {
	sandbox := r.call.sandbox
	for _, dir := range filepath.SplitList(expand.ListEnviron(sandbox.Variables()...).Get("PATH").String()) {
		if info, err := fs.Stat(sandbox.Root().FS(dir), name); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return filepath.Join(dir, name), true
		}
	}
	return "", false
}

func (r *hookRunner) Run(ctx context.Context, command hooks.Command) (hooks.Output, error) {
	c, program := r.call, r.call.programOf(command)
	// Whoever may edit could have written a program that lies in the workspace.
	if command.Stdin != nil && c.sandbox.Files.Contains(program.Argv[0]) {
		if decision := c.judgeProgram(program); decision.Action == policy.Deny {
			return hooks.Output{}, fmt.Errorf("it is denied by the rule %s", decision.Rule)
		}
	}
	var stdout, stderr cappedBuffer
	c.setProgress(func() string { return "running " + oneLine(quoteWords(command.Argv)) })
	process, err := c.sandbox.Run(ctx, container.Command{Args: program.Argv, Dir: program.Cwd, Env: c.sandbox.Variables()}, bytes.NewReader(command.Stdin), &stdout, &stderr)
	if process == nil {
		return hooks.Output{}, err
	}
	r.result.Notes = append(r.result.Notes, process.TakeLimits()...)
	c.addChanges(r.result, c.Session.CollectChanges(c.sandbox, session.Origin{}, process.ID(), false))
	return hooks.Output{Stdout: stdout.data, Stderr: stderr.data, ExitCode: shell.ExitOf(process.Status()).Code}, err
}

func (c *Call) programOf(command hooks.Command) policy.Program {
	return policy.Program{Argv: command.Argv, Cwd: filepath.Join(c.Session.Workspace, command.Dir)}
}

// judgeProgram is for a program that runs as a step of some other call.
func (c *Call) judgeProgram(program policy.Program) policy.Decision {
	s := c.Session
	return c.Policy.Decide(policy.Call{
		Tool: "hooks_test", Agent: s.Agent, Mode: s.Mode, Args: []byte("{}"), Workspace: s.Workspace, Home: c.sandbox.Home(),
		Inside: c.sandbox.Owns, Session: s.Past(), Programs: []policy.Program{program},
	})
}

type cappedBuffer struct{ data []byte }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxHookOutput {
		return 0, fmt.Errorf("it printed more than %d MiB; run it with bash_run", maxHookOutput>>20)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// DescribeHooks says which formatters and test commands a workspace has.
func DescribeHooks(s *session.Session, sandbox *session.Sandbox) (formatters, tests string) {
	project := (&Call{Session: s, Config: s.Config(), sandbox: sandbox}).project(new(call.Result))
	commands, err := project.AllTestCommands(nil)
	if tests = listSome(commands, func(command hooks.Command) string { return quoteWords(command.Argv) + " (in " + command.Dir + ")" }); errors.Is(err, hooks.ErrNoCommand) {
		tests = "none found; set hooks.test in the configuration"
	} else if err != nil {
		tests = err.Error()
	}
	return cmp.Or(strings.Join(project.InstalledFormatters(), " "), "none installed"), tests
}
