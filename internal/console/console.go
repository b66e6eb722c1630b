// Package console serves the web page on which a person answers approvals and
// reviews sessions. It has no state of its own: it reads the histories, asks
// the sessions' owners, and changes things only through the gate.
package console

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"mcp-runtime/server"
)

//go:embed page/*.html page/*.css page/*.js page/*.svg
var page embed.FS

// contentPolicy lets the page load only itself, and makes assigning markup from a string an error.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const maxRequestBytes = 1 << 20

// Options configure a [Console].
type Options struct {
	// Runtime needs only Dirs. Its workspace, if any, is the one that is shown first.
	Runtime server.Options
	Port    int  // on loopback; zero means any
	MayAct  bool // if false, the page can look and refuse, but not approve, undo or apply
}

// A Console listens from [Listen] until [Console.Serve] returns.
type Console struct {
	options  Options
	remote   server.Remote
	listener net.Listener
	token    string // only ever in memory and in the address, so that no sandbox or client can read it
}

// Listen opens the console's port.
func Listen(options Options) (*Console, error) {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", options.Port))
	if err != nil {
		return nil, fmt.Errorf("%w; give --port a free one, or leave it out", err)
	}
	return &Console{options: options, remote: server.Remote{Options: options.Runtime}, listener: listener, token: rand.Text()}, nil
}

// Address opens the page. The token is in the fragment, which a browser sends to nobody.
// A cookie would go to every port of this host, those that sandboxes publish too.
func (c *Console) Address() string { return fmt.Sprintf("http://%s/#%s", c.listener.Addr(), c.token) }

// Serve returns when ctx has ended, and the requests with it.
func (c *Console) Serve(ctx context.Context) error {
	web := &http.Server{
		Handler: c.handler(), ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(c.listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// An undo must not be cut off half way.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return web.Shutdown(grace)
}

func (c *Console) handler() http.Handler {
	api := http.NewServeMux()
	api.HandleFunc("GET /api/live", c.live)
	api.Handle("POST /api/answer", endpoint(c.answer))
	api.Handle("POST /api/timeline", endpoint(c.timeline))
	api.Handle("POST /api/record", endpoint(c.record))
	api.Handle("POST /api/changes", endpoint(c.changes))
	api.Handle("POST /api/health", endpoint(c.health))
	api.Handle("POST /api/explain", endpoint(c.explain))
	api.Handle("POST /api/undo", endpoint(c.undo))
	api.Handle("POST /api/apply", endpoint(c.apply))

	files, _ := fs.Sub(page, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("/api/", server.RequireToken(c.token, http.MaxBytesHandler(api, maxRequestBytes)))
	mux.Handle("/", http.FileServerFS(files))
	return loopbackOnly(server.SameOrigin(mux))
}

// loopbackOnly refuses a site whose name has been pointed at this machine. Any port will do, for SSH tunnels.
func loopbackOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		if host, _, _ := net.SplitHostPort(req.Host); host != "127.0.0.1" && host != "localhost" {
			http.Error(w, "the console answers only at 127.0.0.1 and localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, req)
	})
}

// endpoint serves a function as JSON. An error is plain text, for the page to show.
func endpoint[In, Out any](serve func(context.Context, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var in In
		if err := json.NewDecoder(req.Body).Decode(&in); err != nil {
			http.Error(w, "the request must be a JSON object of at most 1 MiB: "+err.Error(), http.StatusBadRequest)
			return
		}
		switch out, err := serve(req.Context(), in); {
		case errors.Is(err, errLooksOnly):
			http.Error(w, err.Error(), http.StatusForbidden)
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(out) // the page may have left
		}
	})
}
