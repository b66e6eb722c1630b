package tools

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/hooks"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// mostFailures bounds those in a structured result. The artifact has them all.
const mostFailures = 200

func hookTools() []Tool {
	return []Tool{
		define[formatArgs]("hooks_format", "Format whole files with the project's formatter. Default: those changed this session."),
		define[checkArgs]("hooks_check", "Run the project's own type check or linter.").openWorld(),
		define[testArgs]("hooks_test", "Run the project's tests, and list each failure with its place.").openWorld(),
	}
}

// hookArgs only choose among the project's commands. No argument becomes part of one, except as a file's name.
type hookArgs struct {
	Paths []string `json:"paths,omitempty"`

	names    []string // resolved, from the workspace
	commands []hooks.Command
}

func (a *hookArgs) Summary() string { return oneLine(strings.Join(a.Paths, " ")) }
func (a *hookArgs) TakesTurn() bool { return true }

func (a *hookArgs) resolve(c *Call) (names []string, err error) {
	for _, name := range a.Paths {
		path, err := c.resolve(name)
		if err != nil {
			return nil, err
		} else if !c.sandbox.Files.Contains(path) {
			return nil, fmt.Errorf("%s is outside the workspace", name)
		}
		names = append(names, c.relative(path))
	}
	return names, nil
}

func (a *hookArgs) describeCommands(c *Call, judged *policy.Call) {
	for _, command := range a.commands {
		judged.Programs = append(judged.Programs, c.programOf(command))
	}
}

func (a *hookArgs) preview() string {
	var lines []string
	for _, command := range a.commands {
		lines = append(lines, "in "+command.Dir+": "+quoteWords(command.Argv))
	}
	return strings.Join(lines, "\n")
}

func (a *hookArgs) run(ctx context.Context, c *Call) (result call.Result, err error) {
	if len(a.commands) == 0 {
		return call.Result{Text: "no test depends on the changed files; scope all runs every test"}, nil
	}
	ctx, cancel := c.withBudget(ctx, c.Config.Sandbox.Timeout)
	defer cancel()
	if _, err := c.runHooks(ctx, &result, a.commands); err != nil {
		result.IsError, result.Text = true, endLine(result.Text)+err.Error()
	}
	return result, nil
}

type checkArgs struct{ hookArgs }

func (a *checkArgs) Describe(c *Call, judged *policy.Call) (err error) {
	if a.names, err = a.resolve(c); err == nil {
		a.commands, err = c.project(new(call.Result)).CheckCommands(a.names)
	}
	a.describeCommands(c, judged)
	return err
}

func (a *checkArgs) Preview(*Call) string { return a.preview() }

func (a *checkArgs) Run(ctx context.Context, c *Call) (call.Result, error) { return a.run(ctx, c) }

type testArgs struct {
	hookArgs
	Scope string `json:"scope,omitempty" enum:"changed all" jsonschema:"changed: what paths, or this session's changes, could break"`
}

func (a *testArgs) Describe(c *Call, judged *policy.Call) (err error) {
	if !c.Policy.Lists(c.Session.Agent, judged.Tool) {
		return nil // it will be denied, and finding the tests can itself run a program
	}
	if a.names, err = a.resolve(c); err != nil {
		return err
	}
	scope := a.Scope
	if len(a.names) == 0 && scope != "all" {
		if a.names, err = c.sessionChanges(); err != nil {
			return err
		} else if len(a.names) == 0 {
			scope = cmp.Or(scope, "all")
		}
	}
	ctx, cancel := c.withBudget(context.Background(), c.Config.Sandbox.Timeout)
	defer cancel()
	a.commands, err = testCommands(ctx, c.project(new(call.Result)), scope, a.names)
	a.describeCommands(c, judged)
	return err
}

func (a *testArgs) Preview(*Call) string { return a.preview() }

func (a *testArgs) Run(ctx context.Context, c *Call) (call.Result, error) { return a.run(ctx, c) }

func testCommands(ctx context.Context, project *hooks.Workspace, scope string, paths []string) ([]hooks.Command, error) {
	if scope == "all" {
		return project.AllTestCommands(paths)
	} else if len(paths) == 0 {
		return nil, nil
	}
	return project.ChangedTestCommands(ctx, paths)
}

// sessionChanges returns the files that the session has changed, from the workspace.
func (c *Call) sessionChanges() ([]string, error) {
	changes, err := c.loadChanges(0)
	return changedFiles(workspace.Net(changes)), err
}

func (c *Call) withBudget(ctx context.Context, budget time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, budget, fmt.Errorf("it was killed after %s; run longer work with bash_run and timeout_ms", budget))
}

// runHooks adds each command's report to result. A failing test is no error.
func (c *Call) runHooks(ctx context.Context, result *call.Result, commands []hooks.Command) (passed bool, err error) {
	project, passed := c.project(result), true
	for _, command := range commands {
		before := len(result.Text)
		report, err := project.Run(ctx, command)
		if err != nil {
			return false, fmt.Errorf("%s: %w", oneLine(quoteWords(command.Argv)), err)
		}
		run := call.TestRun{Command: command.Argv, Cwd: command.Dir, ExitCode: report.ExitCode, Passed: report.Passed, Failed: report.Failed, Skipped: report.Skipped}
		for _, failure := range report.Failures[:min(len(report.Failures), mostFailures)] {
			run.Failures = append(run.Failures, call.TestFailure(failure))
		}
		// The verdict comes before the list of what the command wrote.
		result.Text = endLine(endLine(result.Text[:before]) + report.String() + strings.TrimSpace(result.Text[before:]))
		result.Notes = append(result.Notes, c.explainHidden(report.Output)...)
		if artifact, err := c.Session.Blobs.Put(filepath.Base(command.Argv[0]), strings.NewReader(report.Output)); err == nil {
			if run.Artifact, result.Artifacts = artifact.ID(), append(result.Artifacts, artifact); report.ExitCode != 0 {
				result.Text += "[artifact " + artifact.ID() + " has all its output]"
			}
		}
		result.Tests, passed = append(result.Tests, run), passed && report.ExitCode == 0
	}
	return passed, nil
}
