package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
)

const maxJobWait = 10 * time.Minute

type jobArgs struct {
	Action string `json:"action" enum:"list read write kill"`
	ID     jobID  `json:"id,omitempty"`
	Input  string `json:"input,omitempty" jsonschema:"for write; end a line with \\n"`
	WaitMS int    `json:"wait_ms,omitempty" jsonschema:"how long to wait for output or the job's end"`
}

// A jobID looks like a number, and models send it as one.
type jobID string

func (id *jobID) UnmarshalJSON(text []byte) error {
	if string(text) != "null" {
		*id = jobID(strings.Trim(string(text), `"`))
	}
	return nil
}

func (a *jobArgs) Summary() string { return oneLine(a.Action + " " + string(a.ID) + " " + a.Input) }

func (a *jobArgs) check() error {
	if a.WaitMS < 0 || a.WaitMS > int(maxJobWait.Milliseconds()) {
		return fmt.Errorf("wait_ms must be between 0 and %d", maxJobWait.Milliseconds())
	}
	if a.Action != "list" && a.ID == "" {
		return errors.New("the argument id is required; action list shows the ids")
	}
	return nil
}

func (a *jobArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	if a.Action == "list" {
		return call.Result{Text: cmp.Or(listJobs(c.Session), "no jobs")}, nil
	}
	job, err := c.Session.Job(string(a.ID))
	if err != nil {
		return call.Result{}, err
	}
	wait := time.Duration(a.WaitMS) * time.Millisecond
	switch a.Action {
	case "write":
		wait, err = cmp.Or(wait, time.Second), job.Write(a.Input)
	case "kill":
		err = job.Kill()
	}
	if err != nil {
		return call.Result{}, err
	}
	return c.readJob(ctx, job, wait), nil
}

func (c *Call) readJob(ctx context.Context, job *session.Job, wait time.Duration) call.Result {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	job.Wait(ctx)
	// Before the output, or a job that ends in between would seem to have said all.
	exit, ended := job.Exit()
	status := "job " + job.ID + " is running"
	if ended {
		<-job.Recorded()
		status = "job " + job.ID + " ended: " + describeExit(exit)
	}
	output, notes := job.Read()
	result := c.commandResult(output, status, notes)
	c.addChanges(&result, c.Session.TakeJobChanges(job))
	result.Job, result.DurationMS = job.ID, call.Milliseconds(time.Since(job.Started))
	if ended {
		result.ExitCode, result.Signal = &exit.Code, exit.Signal
	}
	return result
}

func listJobs(s *session.Session) string {
	var lines []string
	for _, job := range s.Jobs() {
		status := "running for " + time.Since(job.Started).Round(time.Second).String()
		if exit, ended := job.Exit(); ended {
			status = describeExit(exit)
		}
		lines = append(lines, fmt.Sprintf("job %s (%s): %s", job.ID, status, job.Summary))
	}
	return strings.Join(lines, "\n")
}

// followJob stays with a job whose output goes to the caller, and kills it if
// the caller leaves. A zero timeout means none.
func (c *Call) followJob(ctx context.Context, job *session.Job, timeout time.Duration) (call.Result, error) {
	limited := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	select {
	case <-job.Done():
		return c.readJob(ctx, job, 0), nil
	case <-limited.Done():
	}
	if err := job.Kill(); err != nil {
		return call.Result{}, err
	}
	result := c.readJob(ctx, job, 0)
	result.IsError, result.TimedOut = true, ctx.Err() == nil
	return result, nil
}
