package upstream

import (
	"context"
	"fmt"
	"os"
	"time"

	"mcp-runtime/internal/rawjson"
)

// A program is a running upstream, contained or not.
type program struct {
	stdin, stdout *os.File
	exited        <-chan struct{}
	stop          func() (ending string) // may be called more than once
}

// A stdioTransport exchanges lines with a program.
type stdioTransport struct {
	program
	writing chan struct{} // held during a write
	read    chan struct{} // closed when the reader has ended
}

// serveStdio connects c to a program. explain turns the program's ending into an error.
func serveStdio(c *conn, p program, explain func(ending string) error) {
	t := &stdioTransport{program: p, writing: make(chan struct{}, 1), read: make(chan struct{})}
	c.transport = t
	go func() {
		select {
		case <-p.exited: // a child may still hold the pipe
			_ = p.stdout.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		case <-c.life.Done():
			p.stop()
		}
	}()
	go func() {
		defer close(t.read)
		lines := rawjson.NewLineReader(p.stdout, MaxMessageBytes)
		for {
			line, whole, err := lines.Next()
			if !whole {
				c.reject(line, nil, errTooLarge)
			} else if len(line) > 0 {
				c.receive(line, nil)
			}
			if err != nil {
				c.end(explain(p.stop()))
				return
			}
		}
	}()
}

func (t *stdioTransport) send(ctx context.Context, message outgoing) error {
	select {
	case t.writing <- struct{}{}:
		defer func() { <-t.writing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	interrupted := make(chan struct{})
	keep := context.AfterFunc(ctx, func() {
		_ = t.stdin.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	written, err := t.stdin.Write(append(message.data, '\n'))
	if !keep() {
		<-interrupted
		_ = t.stdin.SetWriteDeadline(time.Time{})
	}
	switch {
	case err == nil:
		return nil
	case written == 0 && ctx.Err() != nil:
		return context.Cause(ctx)
	}
	t.close() // half a message may be out
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("it has stopped reading; %w", errNotSent)
}

func (t *stdioTransport) close() {
	t.stop()
	<-t.read
}
