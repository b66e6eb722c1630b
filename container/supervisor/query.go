package supervisor

import (
	"errors"
	"syscall"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/wire"
)

// A query is a request from the server's seccomp listener. Queries have their own
// socket and goroutine, because the request loop blocks during Pause until the
// listener has responded to every command.
type query struct {
	Kind         queryKind
	Path         string
	KeepLastLink bool
	ProcSelf     string
	Port         uint16
}

type queryKind int

const (
	makeMovableQuery queryKind = iota
	portBoundQuery
	resolvePathQuery
)

type queryResult struct {
	PortBound bool
	Path      string
	Errno     syscall.Errno
}

// serveQueries returns when the server closes conn.
func serveQueries(conn *wire.Conn, files *filesystem) {
	defer conn.Close()
	for {
		var request query
		if _, err := conn.Receive(&request); err != nil {
			return
		}
		var result queryResult
		switch request.Kind {
		case makeMovableQuery:
			files.makeMovable(request.Path)
		case portBoundQuery:
			result.PortBound = isPortBound(request.Port)
		case resolvePathQuery:
			var err error
			result.Path, err = files.view.Resolve(request.Path, beneath.Lookup{KeepLastLink: request.KeepLastLink, ProcSelf: request.ProcSelf})
			if err != nil {
				errno, _ := errors.AsType[syscall.Errno](err)
				result.Errno = max(errno, syscall.EPERM)
			}
		}
		if conn.Send(result) != nil {
			return
		}
	}
}

// A QueryClient implements [mcp-runtime/container/listener.Supervisor] in the server. It is not safe for concurrent use.
type QueryClient struct{ conn *wire.Conn }

// NewQueryClient uses conn, the server's end of the query socket.
func NewQueryClient(conn *wire.Conn) (*QueryClient, error) {
	// If Go's netpoller woke the listener, its thread would next block in poll(2),
	// and no other would poll the server's sockets until sysmon noticed, 10 ms later.
	if err := conn.Block(); err != nil {
		return nil, err
	}
	return &QueryClient{conn}, nil
}

// MakeMovable rebuilds an overlay's directory in the upper layer. On failure the rename reports EXDEV.
func (c *QueryClient) MakeMovable(dir string) {
	c.sendQuery(query{Kind: makeMovableQuery, Path: dir})
}

// IsPortBound reports whether a TCP port is in use in the sandbox.
func (c *QueryClient) IsPortBound(port uint16) bool {
	return c.sendQuery(query{Kind: portBoundQuery, Port: port}).PortBound
}

// ResolvePath is [beneath.Root.Resolve] with the supervisor's capabilities.
func (c *QueryClient) ResolvePath(name string, keepLastLink bool, procSelf string) (string, error) {
	result := c.sendQuery(query{Kind: resolvePathQuery, Path: name, KeepLastLink: keepLastLink, ProcSelf: procSelf})
	if result.Errno != 0 {
		return "", result.Errno
	}
	return result.Path, nil
}

// sendQuery reports EIO if the supervisor has exited.
func (c *QueryClient) sendQuery(request query) (result queryResult) {
	err := c.conn.Send(request)
	if err == nil {
		_, err = c.conn.Receive(&result)
	}
	if err != nil {
		return queryResult{Errno: syscall.EIO}
	}
	return result
}
