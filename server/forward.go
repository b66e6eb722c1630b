package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/wire"
)

const (
	// ownerPatience bounds the wait for an owner to start, to end, or to answer something quick.
	ownerPatience = 10 * time.Second
	ownerRetry    = 2 * time.Millisecond
)

// errNoOwner means that nothing was done, so that trying again is safe.
var errNoOwner = errors.New("the process that owns the session does not answer; end it with `mcp-runtime reset`")

func dial(path string) (socket *net.UnixConn, err error) {
	err = withSocketPath(path, func(address *net.UnixAddr) error {
		socket, err = net.DialUnix("unix", nil, address)
		return err
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EAGAIN) {
		return nil, errNoOwner
	}
	return socket, err
}

// exchange sends a request over socket, which it closes, and waits for the last reply.
func exchange(ctx context.Context, socket *net.UnixConn, request ownerRequest, progress func(string), files ...*os.File) (ownerReply, error) {
	conn := wire.New(socket)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err := conn.Send(request, files...)
	wire.CloseAll(files)
	if err != nil && ctx.Err() == nil {
		return ownerReply{}, errNoOwner
	}
	for {
		var reply ownerReply
		_, err := conn.Receive(&reply)
		switch {
		case ctx.Err() != nil:
			return reply, context.Cause(ctx)
		case reply.Gone, errors.Is(err, unix.ECONNRESET): // closed with our request unread
			return reply, errNoOwner
		case err != nil:
			return reply, errors.New("the process that owns the session ended during the call, which may have partly run")
		case reply.Error != "":
			return reply, errors.New(reply.Error)
		case reply.ForClient != nil:
			reply.ForClient.deliver(ctx, request.relay, conn)
			continue
		case reply.Progress == "":
			return reply, nil
		}
		progress(reply.Progress)
	}
}

// askOwner is exchange for something quick.
func askOwner(ctx context.Context, path string, request ownerRequest) (ownerReply, error) {
	socket, err := dial(path)
	if err != nil {
		return ownerReply{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, ownerPatience, errors.New(errNoOwner.Error()))
	defer cancel()
	return exchange(ctx, socket, request, nil)
}

// forward has a call run by its session's owner.
func forward(ctx context.Context, options Options, request call.Request) (result call.Result, err error) {
	socket, err := dial(session.Locate(options.Dirs, options.Workspace, request.Session).Socket)
	if err != nil {
		return result, err
	}
	var files []*os.File
	if request.Streams != nil {
		var copied func()
		if files, copied, err = pipeStreams(request.Streams); err != nil {
			socket.Close()
			return result, err
		}
		defer func() {
			if ctx.Err() == nil {
				copied()
			}
		}()
	}
	var client *call.Client
	if request.Relay != nil {
		client = &request.Relay.Client
	}
	reply, err := exchange(ctx, socket, ownerRequest{
		Client: client, relay: request.Relay,
		Profile: options.Profile, ConfigFile: options.ConfigFile,
		Tool: request.Tool, Arguments: request.Arguments, Answer: request.Answer, Hooked: request.Hooked, Patience: request.Patience,
		Progress: request.Progress != nil, Streams: request.Streams != nil,
	}, request.Progress, files...)
	if errors.Is(err, errNoOwner) && len(files) > 2 {
		return result, errors.New("the session ended just as the command was sent, and nothing ran; repeat it") // some of its input is spent
	}
	if err == nil {
		err = json.Unmarshal(reply.Result, &result)
	}
	if result.Relayed = reply.Relayed; result.Refusal != nil {
		result.Question = reply.Question
	}
	return result, err
}

// pipeStreams returns pipes for the owner, so that neither it nor a sandbox
// ever holds the caller's terminal or files. copied waits for the output.
func pipeStreams(streams *call.Streams) (far []*os.File, copied func(), err error) {
	var copying sync.WaitGroup
	for _, output := range []io.Writer{streams.Stdout, streams.Stderr} {
		near, end, err := wire.Pipe(true)
		if err != nil {
			wire.CloseAll(far)
			return nil, nil, err
		}
		far = append(far, end)
		copying.Go(func() {
			_, _ = io.Copy(output, near) // whoever closed our output has seen enough
			near.Close()
		})
	}
	if streams.Stdin != nil {
		near, end, err := wire.Pipe(false)
		if err != nil {
			wire.CloseAll(far)
			return nil, nil, err
		}
		far = append(far, end)
		go func() {
			_, _ = io.Copy(near, streams.Stdin) // the command need not read it all
			near.Close()
		}()
	}
	return far, copying.Wait, nil
}
