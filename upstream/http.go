package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/rawjson"
)

// A remote is an upstream's address and the credentials that go to it.
type remote struct {
	name   string
	url    *url.URL
	header http.Header
	login  *login // nil if the header has the authorization
	client *http.Client
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// newClient follows no redirect that would take headers or a body to another origin.
func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 16
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > 5 || !sameOrigin(next.URL, via[0].URL) || next.Method != via[0].Method {
			return http.ErrUseLastResponse
		}
		return nil
	}}
}

// A statusError is an HTTP failure that holds no JSON-RPC error.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return e.text }

func (r *remote) refusal(response *http.Response, body []byte, hide func(string) string) error {
	text := "it answered " + response.Status
	switch code := response.StatusCode; {
	case (code == http.StatusUnauthorized || strings.Contains(response.Header.Get("WWW-Authenticate"), "insufficient_scope")) && r.login != nil:
		text += fmt.Sprintf("; the user can sign in with `mcp-runtime login %s`", r.name)
	case code == http.StatusUnauthorized:
		text += fmt.Sprintf("; check mcpServers.%s.headers", r.name)
	case response.Header.Get("Location") != "":
		text += fmt.Sprintf(", which is not followed; if you trust %.200q, make that its url", response.Header.Get("Location"))
	case len(body) > 0:
		text += fmt.Sprintf(": %.300q", hide(string(bytes.TrimSpace(body))))
	}
	return &statusError{response.StatusCode, text}
}

// do makes a request. After a 401, which means that nothing ran, it tries once more with a fresh token.
func (r *remote) do(ctx context.Context, method string, address *url.URL, header http.Header, body []byte) (*http.Response, error) {
	for rejected := ""; ; {
		token, err := r.login.token(ctx, rejected)
		if err != nil {
			return nil, err
		}
		request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		maps.Copy(request.Header, r.header)
		maps.Copy(request.Header, header)
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := r.client.Do(request)
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
			return nil, fmt.Errorf("%w; %w", failure, errNotSent)
		} else if failure, ok := errors.AsType[*url.Error](err); ok {
			return nil, failure.Err // without the URL, which may hold a key
		}
		if response.StatusCode != http.StatusUnauthorized || token == "" || rejected != "" {
			return response, nil
		}
		response.Body.Close()
		rejected = token
	}
}

func isEventStream(response *http.Response) bool {
	return response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
}

// An httpTransport is MCP's streamable HTTP, of either era.
type httpTransport struct {
	*remote
	conn    *conn
	session atomic.Pointer[string]
}

func (t *httpTransport) headers() http.Header {
	header := http.Header{"Accept": {"application/json, text/event-stream"}}
	if version := t.conn.protocol(); version != "" {
		header.Set("Mcp-Protocol-Version", version)
	}
	if session := t.session.Load(); session != nil {
		header.Set("Mcp-Session-Id", *session)
	}
	return header
}

func (t *httpTransport) send(ctx context.Context, message outgoing) error {
	if message.pending == nil {
		return t.post(ctx, message)
	}
	// An answered stream gets a moment to end by itself, which keeps its connection for the next call.
	stream, cancel := context.WithCancel(t.conn.life)
	context.AfterFunc(ctx, func() {
		if message.pending.hasEnded() {
			time.AfterFunc(brief, cancel)
		} else {
			cancel()
		}
	})
	go func() {
		defer cancel()
		err := t.post(stream, message)
		if stream.Err() == nil {
			message.pending.fail(cmp.Or(err, errors.New("it closed the connection without an answer")))
		}
	}()
	return nil
}

func (t *httpTransport) post(ctx context.Context, message outgoing) error {
	header := t.headers()
	header.Set("Content-Type", "application/json")
	maps.Copy(header, message.header)
	response, err := t.do(ctx, http.MethodPost, t.url, header, message.data)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if session := response.Header.Get("Mcp-Session-Id"); session != "" && message.method == "initialize" {
		t.session.Store(&session)
	}
	if isEventStream(response) && message.pending != nil {
		return t.follow(ctx, response, message.pending)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, MaxMessageBytes+1))
	switch {
	case err != nil:
		return err
	case len(body) > MaxMessageBytes:
		return errTooLarge
	case response.StatusCode < http.StatusMultipleChoices:
		if len(body) > 0 && message.pending != nil {
			t.conn.receive(body, message.pending)
		}
		return nil
	case lostSession(header, response.StatusCode, body):
		return fmt.Errorf("it has forgotten its session; %w", errNotSent)
	}
	if reply, _ := rawjson.Parse(rawjson.Flatten(t.conn.secrets.hideInJSON(body))); reply.Object("error").Get("code") != nil &&
		reply.Get("jsonrpc") != nil && response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden && message.method != "initialize" {
		return &remoteError{reply.Object("error")}
	}
	return t.refusal(response, body, t.conn.secrets.hide)
}

// lostSession knows the specification's 404, and the 400 of servers that follow the TypeScript SDK's example.
func lostSession(sent http.Header, status int, body []byte) bool {
	return sent.Get("Mcp-Session-Id") != "" &&
		(status == http.StatusNotFound || status == http.StatusBadRequest && bytes.Contains(bytes.ToLower(body), []byte("valid session id")))
}

// follow reads a request's stream. An old server may close it early, to be asked for the rest.
func (t *httpTransport) follow(ctx context.Context, response *http.Response, p *pending) error {
	lastID, pause := "", time.Second
	for {
		err := readEvents(response.Body, func(e event) bool {
			if milliseconds, err := strconv.Atoi(e.retry); err == nil {
				pause = time.Duration(max(milliseconds, 10)) * time.Millisecond
			}
			lastID = cmp.Or(e.id, lastID)
			e.deliver(t.conn, p)
			return true
		})
		response.Body.Close()
		if p.hasEnded() || lastID == "" || isStateless(t.conn.protocol()) || !sleep(ctx, pause) {
			return fmt.Errorf("its stream ended without an answer: %w", err)
		}
		header := t.headers()
		header.Set("Last-Event-ID", lastID)
		if response, err = t.do(ctx, http.MethodGet, t.url, header, nil); err != nil {
			return errors.New("its stream broke off, and it cannot be reached") // never errNotSent: the call was
		} else if !isEventStream(response) {
			response.Body.Close()
			return errors.New("its stream broke off, and it answered " + response.Status)
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// listen keeps an old server's stream of notifications open, if it has one. opened is called after the first try.
func (t *httpTransport) listen(opened func()) {
	for again := false; ; again = true {
		response, err := t.do(t.conn.life, http.MethodGet, t.url, t.headers(), nil)
		opened()
		streaming := err == nil && isEventStream(response)
		if streaming {
			_ = readEvents(response.Body, func(e event) bool {
				e.deliver(t.conn, nil)
				return true
			})
		}
		if err == nil {
			response.Body.Close()
		}
		if !streaming && again && !t.conn.isBusy() {
			t.conn.end(errors.New("the connection was lost"))
		}
		if !streaming && !again || !sleep(t.conn.life, time.Second) {
			return
		}
	}
}

func (t *httpTransport) close() {
	if t.session.Load() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), brief/4)
		defer cancel()
		if response, err := t.do(ctx, http.MethodDelete, t.url, t.headers(), nil); err == nil {
			response.Body.Close()
		}
		t.session.Store(nil)
	}
	t.client.CloseIdleConnections()
}
