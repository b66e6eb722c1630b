package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/session"
)

// trialPause is the least time between two trial sandboxes, which anybody may ask for.
const trialPause = 5 * time.Second

// readiness is what a load balancer is told.
type readiness struct {
	draining atomic.Bool // no new work should come here
	stopping atomic.Bool // no call is taken

	mu      sync.Mutex // held during a trial; guards the rest
	triedAt time.Time
	fault   error
}

// handleProbes adds the paths that need no token, and tell nothing of any session.
func (r *Runtime) handleProbes(mux *http.ServeMux) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case r.readiness.draining.Load():
			http.Error(w, "draining", http.StatusServiceUnavailable)
		case r.trySandbox() != nil:
			http.Error(w, "no sandbox can start; the server's log has the fix", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ready")
		}
	})
}

// trySandbox really runs a command, until that has worked once.
func (r *Runtime) trySandbox() error {
	h := &r.readiness
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.triedAt.IsZero() && (h.fault == nil || time.Since(h.triedAt) < trialPause) {
		return h.fault
	}
	err := r.sessions.Temporary(r.options.Profile, func(s *session.Session) error {
		_, err := diagnoseSandbox(context.Background(), s)
		return err
	})
	if err != nil && (h.fault == nil || err.Error() != h.fault.Error()) {
		slog.Error("not ready: " + err.Error())
	}
	h.triedAt, h.fault = time.Now(), err
	return err
}

// ServeMetrics serves /metrics and the probes, with no token, until ctx ends.
func (r *Runtime) ServeMetrics(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	r.handleProbes(mux)
	mux.HandleFunc("GET /metrics", r.writeMetrics)
	return serveUntil(ctx, listener, mux)
}
