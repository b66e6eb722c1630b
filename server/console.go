package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
)

// Each open page holds a shared lock on this file, which its process's death releases.
func attendanceFile(dirs xdg.Dirs) string { return filepath.Join(dirs.State, "console.lock") }

// Attend tells every session's owner that a person is watching the approvals, until leave is called.
func (r Remote) Attend() (leave func(), err error) {
	if err := xdg.MakePrivate(r.Options.Dirs.State); err != nil {
		return nil, err
	}
	file, err := xdg.Open(attendanceFile(r.Options.Dirs), os.O_RDONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		file.Close()
		return nil, &os.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return func() { file.Close() }, nil
}

func attended(dirs xdg.Dirs) bool {
	file, err := xdg.Open(attendanceFile(dirs), os.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// callPatiently is callIn, but while the console is open a call that needs approval waits for
// the answer. It waits between two passages, so it holds no turn, and is judged afresh.
func (r *Runtime) callPatiently(ctx context.Context, s *session.Session, request call.Request) call.Result {
	asked := r.callIn(ctx, s, request)
	if request.Patience == 0 || asked.Refusal == nil || asked.Question == nil || !attended(r.options.Dirs) {
		return asked
	}
	if request.Progress != nil {
		request.Progress("waiting for the user's answer in the console")
	}
	if !r.awaitAnswer(ctx, asked.Question.ID, request.Patience) {
		return asked
	}
	request.Answer = nil
	result := r.callIn(ctx, s, request)
	result.Notes = append(asked.Notes, result.Notes...)
	return result
}

func (r *Runtime) awaitAnswer(ctx context.Context, id string, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for attended(r.options.Dirs) {
		changed, found, _ := r.approvals.db.Txn(false).FirstWatch(approvalTable, "id", id) // fails only on a wrong index
		if a, ok := found.(*approval); !ok || a.answered {
			return ok
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // the page may have been closed
		case <-ctx.Done():
			return false
		}
	}
	return false
}

// Sockets returns the IDs of the sessions that have an owner, or had one that was killed.
func (r Remote) Sockets() map[string]bool {
	ids := map[string]bool{}
	entries, _ := os.ReadDir(session.SocketDir(r.Options.Dirs)) // no owner yet
	for _, entry := range entries {
		ids[entry.Name()] = true
	}
	return ids
}

// Health asks a session's owner what runs for it. That starts nothing and leaves no record.
func (r Remote) Health(ctx context.Context, info session.Info) ([]Finding, error) {
	reply, err := askOwner(ctx, r.socketOf(info), ownerRequest{Health: true})
	if errors.Is(err, errNoOwner) {
		return []Finding{{"session", true, "ended; nothing of it runs"}}, nil
	}
	return reply.Health, err
}

func (r *Runtime) health(s *session.Session) []Finding {
	findings := append([]Finding{{"server", true, fmt.Sprintf("process %d, release %s", os.Getpid(), Version())}}, r.configFindings()...)
	if sandbox := s.RunningSandbox(); sandbox == nil {
		findings = append(findings, Finding{"sandbox", true, "starts with the next command"})
	} else {
		findings = append(findings, Finding{"sandbox", true, "running"}, Finding{"limits", true, strings.Join(sandbox.DescribeLimits(), "\n")})
	}
	for _, job := range s.Jobs() {
		if _, ended := job.Exit(); !ended {
			findings = append(findings, Finding{"job", true, job.ID + ": " + job.Summary})
		}
	}
	for _, status := range s.LanguageStatuses(s.Config()) {
		findings = append(findings, Finding{"language server", status.OK, status.Detail})
	}
	return append(findings, r.upstreamFindings()...)
}
