package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	// quietTime is the pause after which a job is taken to have said what it has to say.
	quietTime = 100 * time.Millisecond
	// inputPatience bounds the wait for a job to read its input.
	inputPatience = 5 * time.Second
)

// A Job runs with no time limit, and keeps its output until that is read.
type Job struct {
	tree       *tree
	terminal   bool
	newCapture func() *Capture
	done       chan struct{}

	mu     sync.Mutex // guards unread
	unread *Capture
}

// StartJob starts a script in a shell of its own, whose state does not carry over.
func (s *Shell) StartJob(command Command, terminal bool) (*Job, error) {
	b, err := startBash(s.sandbox, applyOverrides(s.State(), command), streams{input: command.Stdin != nil || command.Stdout == nil, terminal: terminal})
	if err != nil {
		return nil, s.leaveMissingDir(err, command)
	}
	command.started(b.tree)
	if err := b.submit(command.Script); err != nil {
		b.discard()
		return nil, err
	}
	job := s.jobOf(b, command, terminal)
	if terminal && command.Stdin != nil {
		go io.Copy(b.input, command.Stdin) //nolint:errcheck // the job need not read it all
	} else {
		b.feed(command.Stdin)
	}
	return job, nil
}

func newJob(t *tree, newCapture func() *Capture, terminal bool) *Job {
	job := &Job{tree: t, terminal: terminal, newCapture: newCapture, done: make(chan struct{}), unread: newCapture()}
	t.redirect(job.unread)
	go func() {
		<-t.Gone()
		job.mu.Lock()
		defer job.mu.Unlock()
		t.redirect(nil)
		t.close()
		close(job.done)
	}()
	return job
}

// Tree names the job's writes.
func (j *Job) Tree() uint64 { return j.tree.ID() }

// Done is closed when all the job's processes have ended.
func (j *Job) Done() <-chan struct{} { return j.done }

// Exit says how the job's shell ended, if the job has.
func (j *Job) Exit() (exit Exit, ended bool) {
	select {
	case <-j.done:
		return ExitOf(j.tree.Status()), true
	default:
		return Exit{}, false
	}
}

// Kill ends all the job's processes.
func (j *Job) Kill() error {
	if err := j.tree.Kill(); err != nil {
		return err
	}
	<-j.done
	return nil
}

// Write gives the job input. Ctrl-D at the end closes a pipe, as it would end a terminal's input.
func (j *Job) Write(input string) error {
	stdin := j.tree.input
	if stdin == nil {
		return errors.New("this job has no input; start it with background or tty to write to it")
	}
	closing := false
	if !j.terminal {
		input, closing = strings.CutSuffix(input, "\x04")
	}
	_ = stdin.SetWriteDeadline(time.Now().Add(inputPatience)) // a closed file fails below
	if n, err := stdin.WriteString(input); errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the job read only %d of %d bytes; it may not be reading its input", n, len(input))
	} else if err != nil {
		return errors.New("the job's input is closed")
	}
	if closing {
		return stdin.Close()
	}
	return nil
}

// Wait returns when the job has ended, has written something and paused, or ctx ends.
func (j *Job) Wait(ctx context.Context) {
	j.mu.Lock()
	unread := j.unread
	j.mu.Unlock()
	var paused <-chan time.Time
	if !unread.empty() {
		paused = time.After(quietTime)
	}
	for {
		select {
		case <-unread.written:
			paused = time.After(quietTime)
		case <-paused:
			return
		case <-j.done:
			return
		case <-ctx.Done():
			return
		}
	}
}

// Read returns the output and the notes on limits since the last Read.
func (j *Job) Read() (Output, []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	unread := j.unread
	j.unread = j.newCapture()
	if _, ended := j.Exit(); !ended {
		j.tree.redirect(j.unread)
	}
	output := unread.Finish()
	if j.terminal {
		output.Stdout = strings.ReplaceAll(output.Stdout, "\r\n", "\n")
	}
	return output, j.tree.TakeLimits()
}
