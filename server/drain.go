package server

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/tools"
)

// requests counts the HTTP requests that a drain waits for.
type requests struct {
	mu      sync.Mutex // guards the rest
	running int
	idle    chan struct{} // closed when running falls to zero; nil unless somebody waits
}

// count leaves out the streams on which a client only listens, since those never end.
func (q *requests) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if listens := req.Method == http.MethodGet && req.URL.Path == "/mcp" || req.Header.Get("Mcp-Method") == "subscriptions/listen"; !listens {
			q.add(1)
			defer q.add(-1)
		}
		next.ServeHTTP(w, req)
	})
}

func (q *requests) add(n int) (running int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running += n; q.running == 0 && q.idle != nil {
		close(q.idle)
		q.idle = nil
	}
	return q.running
}

func (q *requests) await(ctx context.Context) {
	idle := make(chan struct{})
	q.mu.Lock()
	q.idle = idle
	q.mu.Unlock()
	q.add(0)
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

// Drain makes the server unready, and returns once it can stop without cutting anything short, or when ctx ends.
// Meanwhile it refuses calls; with forSandboxes, it first goes on serving a harness's sandboxes until none is left.
func (r *Runtime) Drain(ctx context.Context, forSandboxes bool) {
	r.readiness.draining.Store(true)
	if forSandboxes {
		r.sessions.Drain(ctx)
	}
	r.readiness.stopping.Store(true)
	r.requests.await(ctx)
}

// refuseAtDoor returns why a call cannot be taken just now, or nil.
func (r *Runtime) refuseAtDoor() *call.Result {
	if !r.readiness.stopping.Load() {
		return nil
	}
	err := fmt.Errorf("this server is shutting down, and nothing ran; %w", session.ErrFull)
	return new(tools.WithRetryHint(call.Failure(err), err))
}
