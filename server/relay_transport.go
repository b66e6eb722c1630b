package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/buffers"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/upstream"
)

// A peer is a client with a connection: stdio's, or an old one over HTTP.
type peer struct {
	mu          sync.Mutex // guards the rest
	declared    call.Client
	initialized bool
	expiry      *time.Timer                   // ends an HTTP session that is left unused
	running     map[string]context.CancelFunc // by request id
}

func newPeer() *peer { return &peer{running: map[string]context.CancelFunc{}} }

// use notes a request, and returns what the client has declared.
func (p *peer) use() (_ call.Client, initialized bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.expiry != nil {
		p.expiry.Reset(protocolSessionLife)
	}
	return p.declared, p.initialized
}

// begin returns a context that the client can cancel by the request's id.
func (p *peer) begin(ctx context.Context, id []byte) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[string(id)] = cancel
	return ctx, func() {
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.running, string(id))
	}
}

// takeCancellation reports whether a message cancels a relayed request.
func (p *peer) takeCancellation(message rawjson.Object) bool {
	if p == nil || message.Text("method") != cancellationMethod {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	cancel := p.running[string(message.Object("params").Get("requestId"))]
	if cancel != nil {
		cancel()
	}
	return cancel != nil
}

// withMessage lends write a response between two texts, and uses the response up.
func withMessage(before string, r response, id []byte, after string, write func([]byte)) {
	defer r.lent.Return()
	buffer := buffers.Borrow()
	defer buffer.Return()
	buffer.Bytes = append(r.appendTo(append(buffer.Bytes, before...), id), after...)
	write(buffer.Bytes)
}

// interceptLines returns what takes the lines on stdin that are to be relayed. Their calls end with ctx.
func (f *frontend) interceptLines(ctx context.Context, calls *sync.WaitGroup, write func([]byte) error) func(line []byte) bool {
	p := newPeer()
	f.proxy.peers.Store("", p)
	return func(line []byte) bool {
		message, _ := rawjson.Parse(line)
		if f.takeAnswer(message) || p.takeCancellation(message) {
			return true
		}
		x := f.admit(message, p, nil)
		if x == nil {
			return false
		}
		x.send = func(message []byte) error { return write(append(message, '\n')) }
		ctx, end := p.begin(ctx, x.id)
		calls.Go(func() {
			defer end()
			if r := f.relay(ctx, x); ctx.Err() == nil {
				withMessage("", r, x.id, "\n", func(line []byte) { _ = write(line) }) // the reader notices a client that has left
			}
		})
		return true
	}
}

// interceptPosts takes the requests that are to be relayed, if next would find nothing wrong with them.
func (f *frontend) interceptPosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !isSoundPost(req) {
			next.ServeHTTP(w, req)
			return
		}
		body := bytes.NewBuffer(make([]byte, 0, min(max(req.ContentLength, 0), 1<<20)+bytes.MinRead))
		if _, err := body.ReadFrom(io.LimitReader(req.Body, MaxMessageBytes+1)); err != nil {
			http.Error(w, "the request broke off", http.StatusBadRequest)
			return
		}
		var message rawjson.Object
		if body.Len() <= MaxMessageBytes {
			message, _ = rawjson.Parse(body.Bytes())
		}
		known, _ := f.proxy.peers.Load(req.Header.Get("Mcp-Session-Id"))
		p, _ := known.(*peer)
		if p != nil && (f.takeAnswer(message) || p.takeCancellation(message)) {
			w.WriteHeader(http.StatusAccepted)
		} else if x := f.admit(message, p, req.Header); x != nil && headersAgree(x) {
			rawjson.Flatten(body.Bytes())
			f.servePost(req.Context(), w, x, p)
		} else {
			req.Body = io.NopCloser(body)
			next.ServeHTTP(w, req)
		}
	})
}

func isSoundPost(req *http.Request) bool {
	mediaType, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	accept := strings.Join(req.Header.Values("Accept"), ",")
	local, _ := req.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return req.Method == http.MethodPost && mediaType == "application/json" && req.ContentLength <= MaxMessageBytes &&
		(strings.Contains(accept, "*/*") || strings.Contains(accept, "application/json") && strings.Contains(accept, "text/event-stream")) &&
		local != nil && (!local.IP.IsLoopback() || isLoopbackHost(req.Host)) // or a page could rebind its name to us
}

func isLoopbackHost(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

func headersAgree(x *relayed) bool {
	version := x.header.Get("Mcp-Protocol-Version")
	if !x.stateless {
		return version == "" || version < upstream.StatelessSince && slices.Contains(config.ProtocolVersions, version)
	}
	name := x.params.Text("name")
	if x.method == upstream.ReadResource {
		name = x.params.Text("uri")
	}
	return version == upstream.StatelessSince && slices.Equal(x.header.Values("Mcp-Method"), []string{x.method}) &&
		(x.method == upstream.Complete || sameHeaderValue(x.header.Values("Mcp-Name"), upstream.HeaderValue(name)))
}

// sameHeaderValue allows for a client that encodes a value which does not need it.
func sameHeaderValue(given []string, wanted string) bool {
	return len(given) == 1 && (given[0] == wanted || given[0] == "=?base64?"+base64.StdEncoding.EncodeToString([]byte(wanted))+"?=")
}

// servePost answers with plain JSON, unless something has to go before the response.
func (f *frontend) servePost(ctx context.Context, w http.ResponseWriter, x *relayed, p *peer) {
	const before, after = "event: message\ndata: ", "\n\n"
	streaming := false
	x.send = func(message []byte) error {
		if !streaming {
			streaming = true
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Cache-Control", "no-cache, no-transform")
		}
		if _, err := w.Write(slices.Concat([]byte(before), message, []byte(after))); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	if !x.stateless {
		var end func()
		ctx, end = p.begin(ctx, x.id)
		defer end()
	}
	r := f.relay(ctx, x)
	if streaming {
		withMessage(before, r, x.id, after, func(event []byte) { _, _ = w.Write(event) }) // the client may have left
		return
	}
	withMessage("", r, x.id, "", func(body []byte) {
		w.Header()["Content-Type"], w.Header()["Content-Length"] = []string{"application/json"}, []string{strconv.Itoa(len(body))}
		if x.stateless && r.failure != nil {
			w.WriteHeader(statusOf(r.code()))
		}
		_, _ = w.Write(body)
	})
}

// statusOf is the HTTP status that the new era gives an error.
func statusOf(code int64) int {
	switch code {
	case jsonrpc.CodeMethodNotFound:
		return http.StatusNotFound
	case jsonrpc.CodeInvalidParams, mcp.CodeHeaderMismatch, mcp.CodeMissingRequiredClientCapabilities:
		return http.StatusBadRequest
	}
	return http.StatusOK
}
