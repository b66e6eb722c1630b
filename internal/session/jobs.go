package session

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/shell"
	"mcp-runtime/internal/workspace"
)

// MaxJobs is how many may run at once in a session. As many ended ones are remembered.
const MaxJobs = 64

// A Job is a background command, or what a foreground one left running.
type Job struct {
	*shell.Job
	ID      string
	Origin  // the call that started it
	Started time.Time

	sandbox  *Sandbox
	recorded chan struct{}

	mu     sync.Mutex       // held while its changes are collected
	unread workspace.Report // collected, and not yet shown
}

// Recorded is closed once the job has ended and the history says so.
func (j *Job) Recorded() <-chan struct{} { return j.recorded }

// RunningJobs counts the jobs that have not ended.
func (s *Session) RunningJobs() (count int) {
	for _, job := range s.Jobs() {
		if _, ended := job.Exit(); !ended {
			count++
		}
	}
	return count
}

// Jobs returns the session's jobs, oldest first.
func (s *Session) Jobs() []*Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.jobs)
}

// Job finds a job by its ID.
func (s *Session) Job(id string) (*Job, error) {
	for _, job := range s.Jobs() {
		if job.ID == id {
			return job, nil
		}
	}
	return nil, fmt.Errorf("there is no job %.40q; bash_job with action list shows them", id)
}

// AddJob lists a job that runs in sandbox. The session does not idle while it runs.
func (s *Session) AddJob(sandbox *Sandbox, running *shell.Job, origin Origin) *Job {
	job := &Job{Job: running, Origin: origin, Started: time.Now(), sandbox: sandbox, recorded: make(chan struct{})}
	s.mu.Lock()
	s.stored.Jobs++
	job.ID = strconv.Itoa(s.stored.Jobs)
	s.jobs = append(s.jobs, job)
	var forgotten *Job
	if len(s.jobs) > 2*MaxJobs {
		if i := slices.IndexFunc(s.jobs, func(j *Job) bool { _, ended := j.Exit(); return ended }); i >= 0 {
			forgotten = s.jobs[i]
			s.jobs = slices.Delete(s.jobs, i, i+1)
		}
	}
	s.mu.Unlock()
	if forgotten != nil {
		s.keepUnread(forgotten)
	}

	release, _ := s.manager.Use(s, Profile{}) // if the session has ended, so has the job
	sandbox.jobs.Go(func() {
		defer release()
		defer close(job.recorded)
		s.followJob(job)
		exit, _ := job.Exit()
		if err := s.Record(history.Record{
			Kind: history.Job, Call: job.Call, Summary: job.ID + ": " + job.Summary,
			ExitCode: &exit.Code, Signal: exit.Signal, DurationMS: call.Milliseconds(time.Since(job.Started)),
		}); err != nil {
			s.Notify("the end of job %s could not be recorded: %v", job.ID, err)
		}
	})
	return job
}

// keepUnread records the output of a job that nobody can read any more.
func (s *Session) keepUnread(job *Job) {
	output, _ := job.Read()
	if text := output.Stdout + output.Stderr; text != "" {
		record := history.Record{Kind: history.Job, Call: job.Call, Summary: job.ID + ": unread output", Text: text}
		if output.Artifact != nil {
			record.Artifacts = append(record.Artifacts, *output.Artifact)
		}
		_ = s.Record(record) // there is nobody left to tell
	}
}
