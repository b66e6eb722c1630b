package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/shell"
)

// The exit codes that bash gives for a program that it cannot run.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// mostListed bounds each list in a result's text.
const mostListed = 20

// runCommand runs a foreground command in the sandbox that it was judged in.
func (c *Call) runCommand(ctx context.Context, command shell.Command, timeout time.Duration) (call.Result, error) {
	closeAgain, err := c.openApproved()
	if err != nil {
		return call.Result{}, err
	}
	defer closeAgain()
	closeNetwork, err := c.openNetwork(&command, false)
	if err != nil {
		return call.Result{}, err
	}
	capture := c.Session.NewCapture()
	if c.Streams != nil {
		capture.Mirror(c.Streams.Stdout, c.Streams.Stderr)
	}
	c.setProgress(capture.Recent)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dirBefore, started := c.sandbox.Shell.State().Dir, time.Now()

	outcome, err := c.sandbox.Shell.Run(limited, command, capture)
	if outcome.Detached {
		go func() {
			<-outcome.Leftover.Done()
			closeNetwork()
		}()
	} else {
		closeNetwork()
	}
	output := capture.Finish()
	if code, ok := unrunnable(err); ok && command.Args != nil {
		outcome, output.Stderr = shell.Outcome{Code: code, Dir: dirBefore}, err.Error()+"\n"
		if c.Streams != nil {
			_, _ = io.WriteString(c.Streams.Stderr, output.Stderr) // the exit code says it too
		}
	} else if err != nil {
		return call.Result{}, err
	}
	if outcome.Detached {
		job := c.Session.AddJob(c.sandbox, outcome.Leftover, c.Origin)
		c.EndTurn()
		return c.followJob(ctx, job, 0)
	}

	status := describeExit(outcome.Exit)
	timedOut := outcome.Stopped && ctx.Err() == nil
	switch {
	case timedOut:
		status = fmt.Sprintf("timed out after %s and was killed; raise timeout_ms, or use background", timeout)
	case outcome.Stopped:
		status = "cancelled and killed"
	case c.sandbox.Ended():
		outcome.Notes = append(outcome.Notes, "the sandbox ended while this ran")
	}
	if outcome.Dir != dirBefore {
		status += "; now in " + c.relative(outcome.Dir)
	}
	result := c.commandResult(output, status, outcome.Notes)
	result.IsError = outcome.Stopped || c.sandbox.Ended()
	result.ExitCode, result.Signal, result.TimedOut = &outcome.Code, outcome.Signal, timedOut
	result.Cwd, result.DurationMS = c.relative(outcome.Dir), call.Milliseconds(time.Since(started))
	c.addChanges(&result, c.Session.CollectChanges(c.sandbox, c.Origin, outcome.Tree, outcome.Leftover != nil))
	if outcome.Leftover != nil {
		result.Job = c.Session.AddJob(c.sandbox, outcome.Leftover, c.Origin).ID
		result.Notes = append(result.Notes, "what it left running is job "+result.Job+"; see bash_job")
	}
	return result, nil
}

func unrunnable(err error) (exitCode int, ok bool) {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT, syscall.ENOTDIR:
		return exitNotFound, true
	case syscall.EACCES, syscall.ENOEXEC, syscall.E2BIG, syscall.ETXTBSY:
		return exitCannotRun, true
	}
	return 0, false
}

func describeExit(exit shell.Exit) string {
	if exit.Signal != "" {
		return fmt.Sprintf("exit %d, killed by %s", exit.Code, exit.Signal)
	}
	return fmt.Sprintf("exit %d", exit.Code)
}

// commandResult puts together what a command or job wrote, to its streams and to $OUTPUT_DIR.
func (c *Call) commandResult(output shell.Output, status string, notes []string) call.Result {
	result := call.Result{Notes: notes, Command: &call.Command{Stdout: output.Stdout, Stderr: output.Stderr, Truncated: output.Truncated}}
	result.Text = endLine(output.Stdout)
	if output.Stderr != "" {
		result.Text += "[stderr]\n" + endLine(output.Stderr)
	}
	result.Text += "[" + status + "]"
	if output.Artifact != nil {
		result.Artifact, result.Artifacts = output.Artifact.ID(), []history.Artifact{*output.Artifact}
	}
	if output.Note != "" && c.Streams == nil {
		result.Notes = append(result.Notes, output.Note)
	}

	result.Notes = append(result.Notes, c.explainHidden(output.Stdout, output.Stderr)...)
	result.Notes = append(result.Notes, c.explainUnseenRepo(output.Stdout, output.Stderr)...)

	files, problems := c.Session.CollectOutputs(c.Session.RunningJobs() == 0)
	result.Artifacts = append(result.Artifacts, files...)
	if len(files) > 0 {
		result.Text += "\n[artifacts: " + listSome(files, func(a history.Artifact) string { return a.ID() + " " + a.Name }) + "]"
	}
	result.Notes = append(result.Notes, problems[:min(len(problems), mostListed)]...)
	return result
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// listSome names the first few items and counts the rest.
func listSome[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items[:min(len(items), mostListed)] {
		names = append(names, printable.Line(name(item)))
	}
	if rest := len(items) - len(names); rest > 0 {
		names = append(names, fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(names, ", ")
}
