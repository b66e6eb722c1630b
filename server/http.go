package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/upstream"
)

// protocolSessionLife is how long an old client's Mcp-Session-Id stays good after its last call. Most never end theirs.
const protocolSessionLife = 24 * time.Hour

// ServeStreamable serves /mcp until ctx ends. An empty token is allowed only on loopback.
func (r *Runtime) ServeStreamable(ctx context.Context, listener net.Listener, token string) error {
	caller := call.Owner
	if token == "" {
		if address, ok := listener.Addr().(*net.TCPAddr); !ok || !address.IP.IsLoopback() {
			return fmt.Errorf("--no-auth works only on loopback, and %s is not; use 127.0.0.1", listener.Addr())
		}
		caller = call.Anonymous
	}
	r.sessions.Prestart()
	mux := http.NewServeMux()
	mux.Handle("/mcp", r.admitTokens(token, caller, r.requests.count(bothEras(newFrontend(ctx, r, caller, randomName("http"))))))
	mux.Handle("GET /metrics", RequireToken(token, http.HandlerFunc(r.writeMetrics)))
	r.handleProbes(mux)
	return serveUntil(ctx, listener, r.withFiles(token, caller, mux))
}

// bothEras needs two handlers: a stateful one refuses new clients, and a
// stateless one cannot ask old clients anything. Each refuses a foreign Host on loopback.
func bothEras(f *frontend) http.Handler {
	handler := func(options mcp.StreamableHTTPOptions) http.Handler {
		options.MaxRequestBodyBytes = MaxMessageBytes
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return f.Server }, &options)
	}
	stateful := handler(mcp.StreamableHTTPOptions{})
	stateless := handler(mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	return f.interceptPosts(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Mcp-Protocol-Version") >= upstream.StatelessSince {
			stateless.ServeHTTP(w, req)
		} else {
			stateful.ServeHTTP(w, req)
		}
	}))
}

// SameOrigin refuses other sites' pages. http.CrossOriginProtection would let their GETs through.
func SameOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if origin := req.Header.Get("Origin"); origin != "" {
			if parsed, err := url.Parse(origin); err != nil || parsed.Host != req.Host {
				http.Error(w, "requests from other origins are refused", http.StatusForbidden)
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

// serveUntil ends the running requests with ctx, and gives them a moment to say so.
func serveUntil(ctx context.Context, listener net.Listener, handler http.Handler) error {
	const lastWords = time.Second
	server := &http.Server{
		Handler: SameOrigin(handler), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	return nil
}
