package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/text"
)

// ServeStdio serves one client until it closes in, or ctx ends.
func (r *Runtime) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	r.sessions.Prestart()
	name := randomName("stdio")
	if id := os.Getenv("CLAUDE_CODE_SESSION_ID"); id != "" {
		name = clienthook.SharedSession(r.options.Dirs, r.options.Workspace, id)
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	f := newFrontend(serving, r, call.Owner, name)
	transport := &lineTransport{in: rawjson.NewLineReader(in, MaxMessageBytes), out: out, incoming: make(chan received), closed: make(chan struct{})}
	calls := &transport.owed.relayed
	transport.intercept = f.interceptLines(serving, calls, transport.write)
	// The SDK waits for running calls before it returns.
	defer context.AfterFunc(ctx, r.sessions.Close)()
	err := f.Run(ctx, transport)
	stop()
	calls.Wait() // so that their results are recorded
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// A lineTransport is MCP's stdio transport. The SDK's own gives up on the
// connection at the first bad or oversized line; here that costs one message.
type lineTransport struct {
	in        *rawjson.LineReader
	intercept func(line []byte) bool // reports whether it has taken the line
	owed      backlog
	incoming  chan received
	closed    chan struct{}
	closing   sync.Once

	mu  sync.Mutex // guards out
	out io.Writer
}

type received struct {
	message jsonrpc.Message
	err     error
}

func (t *lineTransport) Connect(context.Context) (mcp.Connection, error) {
	// A read of stdin cannot be interrupted, so Read must not be the one that waits.
	go func() {
		for {
			message, err := t.next()
			if errors.Is(err, io.EOF) { // at which the SDK drops what it has not answered
				t.owed.wait(t.closed)
			}
			t.owed.add(message)
			select {
			case t.incoming <- received{message, err}:
			case <-t.closed:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return t, nil
}

func (t *lineTransport) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case r := <-t.incoming:
		return r.message, r.err
	case <-t.closed:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *lineTransport) next() (jsonrpc.Message, error) {
	for {
		line, whole, err := t.in.Next()
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(text.BOM))); len(line) == 0 && err != nil {
			return nil, err
		} else if len(line) == 0 || whole && t.intercept(line) {
			continue
		}
		problem := fmt.Errorf("a message may have at most %d bytes", MaxMessageBytes)
		if line[0] == '[' {
			problem = errors.New("batches are not supported on stdio; send one message a line")
		} else if whole {
			var message jsonrpc.Message
			if message, problem = jsonrpc.DecodeMessage(line); problem == nil {
				return message, nil
			}
		}
		if err := t.reject(line, problem); err != nil {
			return nil, err
		}
	}
}

// reject answers a line that is no message, under its id if that comes early enough.
func (t *lineTransport) reject(line []byte, problem error) error {
	id := json.RawMessage("null")
	decoder := json.NewDecoder(bytes.NewReader(line[:min(len(line), 4096)]))
	for _, err := decoder.Token(); err == nil && decoder.More(); {
		var key json.Token
		var value json.RawMessage
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(&value)
		}
		if err == nil && key == "id" {
			id = value
		}
	}
	data, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: fmt.Sprintf("%.300s", problem)}})
	if err != nil {
		return err
	}
	return t.writeLine(data)
}

func (t *lineTransport) Write(_ context.Context, message jsonrpc.Message) error {
	defer t.owed.settle(message)
	data, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	return t.writeLine(data)
}

func (t *lineTransport) writeLine(data []byte) error { return t.write(append(data, '\n')) }

func (t *lineTransport) write(line []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.out.Write(line)
	return err
}

func (t *lineTransport) Close() error {
	t.closing.Do(func() { close(t.closed) })
	return nil
}

func (t *lineTransport) SessionID() string { return "" }
