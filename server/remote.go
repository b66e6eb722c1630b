package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
)

// OwnCommand is the hidden command that runs [Runtime.Own].
const OwnCommand = "own-session"

// SessionKey is the session of a command line. Without a name, each profile has its own.
func (o Options) SessionKey() call.SessionKey {
	name := cmp.Or(o.Profile.Agent, "default")
	if o.Profile.Mode != "" && o.Profile.Mode != session.Live {
		name += "-" + o.Profile.Mode
	}
	return call.SessionKey{Caller: call.Owner, Name: cmp.Or(o.Session, name)}
}

// Remote is the [call.Gate] of a short-lived process. It hands each call to the
// session's owner, and starts one that outlives it if there is none.
type Remote struct{ Options Options }

// Call implements [call.Gate].
func (r Remote) Call(ctx context.Context, request call.Request) call.Result {
	for deadline := time.Now().Add(ownerPatience); ; {
		result, err := forward(ctx, r.Options, request)
		if err == nil {
			return result
		}
		if errors.Is(err, errNoOwner) && time.Now().Before(deadline) {
			err = r.startOwner(request.Session)
		}
		if err != nil {
			return call.Failure(err)
		}
	}
}

// startOwner returns once a new owner listens, or has found that there is one already.
func (r Remote) startOwner(key call.SessionKey) error {
	if key.Caller != call.Owner {
		return fmt.Errorf("session %q belongs to a server that has stopped", key.Name)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	o := r.Options
	cmd := exec.Command(self, OwnCommand, "--workspace="+o.Workspace, "--session="+key.Name,
		"--agent="+o.Profile.Agent, "--mode="+o.Profile.Mode, "--config="+o.ConfigFile, "--log-level="+o.LogLevel.String())
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	// Whoever waits for a pipe that we inherited must not wait for the owner too.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the session's owner: %w", err)
	}
	// The owner closes its stderr when it is ready.
	complaint, _ := io.ReadAll(stderr)
	go cmd.Wait() //nolint:errcheck // only reaps it
	if len(complaint) > 0 {
		return errors.New(strings.TrimPrefix(string(bytes.TrimSpace(complaint)), "mcp-runtime: "))
	}
	return nil
}

// Owned reports whether some process owns a session now.
func (r Remote) Owned(info session.Info) bool {
	socket, err := dial(r.socketOf(info))
	if err == nil {
		socket.Close()
	}
	return err == nil
}

func (r Remote) socketOf(info session.Info) string {
	return filepath.Join(session.SocketDir(r.Options.Dirs), info.ID)
}

// A Waiting is an approval that can be answered.
type Waiting struct {
	call.Approval
	socket string
}

// Approvals lists the approvals that wait in all the user's sessions, oldest first.
func (r Remote) Approvals(ctx context.Context) (waiting []Waiting, failures error) {
	dir := session.SocketDir(r.Options.Dirs)
	entries, _ := os.ReadDir(dir) // no owner yet
	var mu sync.Mutex
	var asking sync.WaitGroup // side by side, so that a stuck owner delays no other
	for _, entry := range entries {
		asking.Go(func() {
			socket := filepath.Join(dir, entry.Name())
			reply, err := askOwner(ctx, socket, ownerRequest{Approvals: true})
			mu.Lock()
			defer mu.Unlock()
			if !errors.Is(err, errNoOwner) {
				failures = errors.Join(failures, err)
			}
			for _, approval := range reply.Approvals {
				waiting = append(waiting, Waiting{approval, socket})
			}
		})
	}
	asking.Wait()
	slices.SortFunc(waiting, func(a, b Waiting) int { return a.Expires.Compare(b.Expires) })
	return waiting, failures
}

// Answer gives a person's reply.
func (w Waiting) Answer(ctx context.Context, answer call.Answer) error {
	answer.ID = w.ID
	_, err := askOwner(ctx, w.socket, ownerRequest{Answer: &answer})
	return err
}

// End stops whatever runs in a session. Its shell's state is kept for the next time.
func (r Remote) End(ctx context.Context, key call.SessionKey) error {
	_, err := askOwner(ctx, session.Locate(r.Options.Dirs, r.Options.Workspace, key).Socket, ownerRequest{End: true})
	if errors.Is(err, errNoOwner) {
		return nil
	}
	return err
}

// Reset ends a session's sandbox and clears its shell and approvals, even if its owner is stuck.
func (r Remote) Reset(ctx context.Context, info session.Info) error {
	const patience = 3 * time.Second
	for deadline := time.Now().Add(ownerPatience); time.Now().Before(deadline); time.Sleep(ownerRetry) {
		if err := session.Clear(info); !errors.Is(err, session.ErrOwnedElsewhere) {
			return err
		}
		socket, err := dial(r.socketOf(info))
		if err != nil {
			continue
		}
		owner := peerProcess(socket)
		limited, cancel := context.WithTimeout(ctx, patience)
		_, err = exchange(limited, socket, ownerRequest{Reset: true}, nil)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if errors.Is(err, context.DeadlineExceeded) && owner != nil {
			_ = owner.Kill() // the next round shows whether it worked
		}
	}
	return fmt.Errorf("the process that owns session %q neither answers nor ends", info.Name)
}

func peerProcess(socket *net.UnixConn) (process *os.Process) {
	if conn, err := socket.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
				process, _ = os.FindProcess(int(peer.Pid)) // holds a pidfd, so a reused id is safe
			}
		})
	}
	return process
}
