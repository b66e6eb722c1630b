package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/wire"
	"mcp-runtime/internal/xdg"
)

// An ownerRequest is what another process asks of a session's owner, one to a
// connection. Closing the connection cancels it.
type ownerRequest struct {
	Profile    session.Profile // what the asker insists on
	ConfigFile string

	Tool      string
	Arguments []byte
	Hooked    *call.Hooked
	Patience  time.Duration
	Explain   bool // judge the call, and do not run it
	Progress  bool
	Streams   bool // carries pipes: stdout, stderr, and perhaps stdin

	Client *call.Client  // set if the asker has an MCP client that an upstream may talk to
	Input  *relayMessage // that client's answer, in a later message
	relay  *call.Relay   // stays with the asker

	Answer    *call.Answer // with no Tool, answers any approval of the session
	Approvals bool
	Health    bool
	Reset     bool
	End       bool // the client's session is over
}

// An ownerReply is progress, or else the last message.
type ownerReply struct {
	Progress  string
	ForClient *relayMessage

	Result    []byte // JSON, since gob cannot tell exit code 0 from none
	Relayed   *call.Relayed
	Question  *call.Approval
	Approvals []call.Approval
	Health    []Finding
	Error     string
	Gone      bool // the session ended before anything was done
}

// withSocketPath gives use a short name for path: a socket's may have only 107 bytes.
func withSocketPath(path string, use func(*net.UnixAddr) error) error {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_NOFOLLOW|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: "unix", Name: beneath.PathOf(dir) + "/" + filepath.Base(path)})
}

// listen serves a session's socket. Its folder is private, and no sandbox sees it.
func (r *Runtime) listen(s *session.Session) (closing func(), err error) {
	path := filepath.Join(session.SocketDir(r.options.Dirs), s.ID)
	if err := xdg.MakePrivate(filepath.Dir(path)); err != nil {
		return nil, err
	}
	os.Remove(path) // of an owner that was killed; we hold the lock
	var listener *net.UnixListener
	if err := withSocketPath(path, func(address *net.UnixAddr) (err error) {
		listener, err = net.ListenUnix("unix", address)
		return err
	}); err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	r.serving.Go(func() {
		for {
			socket, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(ownerRetry) // out of descriptors
				continue
			}
			r.serving.Go(func() { r.serveOwned(s, socket) })
		}
	})
	return func() {
		os.Remove(path)
		listener.Close()
		r.approvals.drop(s)
	}, nil
}

func (r *Runtime) serveOwned(s *session.Session, socket *net.UnixConn) {
	conn := wire.New(socket)
	defer conn.Close()
	var request ownerRequest
	_ = socket.SetReadDeadline(time.Now().Add(ownerPatience))
	files, err := conn.Receive(&request)
	if err != nil {
		return
	}
	_ = socket.SetReadDeadline(time.Time{})
	var reply ownerReply
	switch {
	case request.Tool != "":
		reply, err = r.serveCall(s, conn, request, files)
	case request.Answer != nil:
		err = r.approvals.answer(*request.Answer)
	case request.Approvals:
		reply.Approvals = r.approvals.waiting(s)
	case request.Health:
		reply.Health = r.health(s)
	case request.Reset:
		err = s.Reset()
		r.endWithCompanion(s, "")
	case request.End:
		r.endWithCompanion(s, "the client's session ended")
	}
	wire.CloseAll(files)
	if err != nil {
		reply.Error = err.Error()
	}
	_ = conn.Send(reply) // the asker may have left
}

func (r *Runtime) serveCall(s *session.Session, conn *wire.Conn, request ownerRequest, files []*os.File) (reply ownerReply, err error) {
	if request.ConfigFile != "" && request.ConfigFile != r.options.ConfigFile {
		return reply, fmt.Errorf("session %q is running with another configuration; use another --session, or end it with `mcp-runtime reset`", s.Name)
	}
	release, err := r.sessions.Use(s, request.Profile)
	if err != nil {
		return ownerReply{Gone: errors.Is(err, session.ErrEnded)}, err
	}
	defer release()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	forwarded := call.Request{Tool: request.Tool, Arguments: request.Arguments, Answer: request.Answer, Hooked: request.Hooked, Patience: request.Patience}
	forwarded.Relay = watchAsker(conn, request.Client, cancel)
	if request.Progress {
		forwarded.Progress = func(message string) { _ = conn.Send(ownerReply{Progress: message}) }
	}
	if request.Streams && len(files) >= 2 {
		forwarded.Streams = &call.Streams{Stdout: files[0], Stderr: files[1]}
		if len(files) > 2 {
			forwarded.Streams.Stdin = files[2]
		}
	}
	if request.Explain {
		decision, err := r.explain(s, forwarded)
		if err == nil {
			reply.Result, err = json.Marshal(decision)
		}
		return reply, err
	}
	result := r.callInFamily(ctx, s, forwarded)
	if reply.Relayed = result.Relayed; result.Refusal != nil {
		reply.Question = result.Question
	}
	reply.Result, err = json.Marshal(result)
	return reply, err
}

// Own makes this process the owner of the session that the options name, calls
// ready, and serves other processes until the session is idle or reset.
func (r *Runtime) Own(ctx context.Context, ready func()) error {
	s, release, err := r.sessions.Acquire(r.options.SessionKey(), r.options.Profile)
	if errors.Is(err, session.ErrOwnedElsewhere) {
		return nil // another won the race
	} else if err != nil {
		return err
	}
	release()
	ready()
	select {
	case <-s.Closed():
	case <-ctx.Done():
	}
	return nil
}
