package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"mcp-runtime/internal/rawjson"
)

const (
	// MaxMessageBytes is the largest message that an upstream may send.
	MaxMessageBytes = 64 << 20
	// maxQueuedBytes is how far an upstream's notifications may run ahead of a client. More are dropped.
	maxQueuedBytes = 8 << 20
	// brief bounds what should take no time: a notification, an answer, a sign of life.
	brief = 2 * time.Second

	codeMethodNotFound = -32601
	codeInternalError  = -32603
)

// errNotSent marks a failure after which a request may safely be sent again.
var errNotSent = errors.New("nothing ran")

// A remoteError is a JSON-RPC error object, as the upstream sent it.
type remoteError struct{ rawjson.Object }

func (e *remoteError) Error() string {
	return fmt.Sprintf("%.2000s (code %.12s)", e.Text("message"), e.Get("code"))
}

// A transport carries messages to an upstream, and hands what comes back to [conn.receive].
type transport interface {
	send(ctx context.Context, message outgoing) error
	close()
}

type outgoing struct {
	data    []byte
	method  string      // empty for a response
	header  http.Header // what the new era repeats of a request in headers
	pending *pending    // nil unless it is a request
}

// A conn is JSON-RPC with one upstream. It is not the SDK's, which decodes
// every result, drops what it does not know, and gives up at the first bad line.
type conn struct {
	transport transport
	secrets   *secrets
	log       io.Writer
	notified  func(method string, params rawjson.Object) // of what concerns no one call
	roots     []byte                                     // the answer to roots/list; nil if the upstream sees no folder

	life context.Context // ends with the connection, for its cause
	end  context.CancelCauseFunc

	mu           sync.Mutex // guards the rest
	version      string
	capabilities rawjson.Object
	lastID       int64
	pending      map[int64]*pending
}

// A request is one call of a method.
type request struct {
	method  string
	params  rawjson.Object
	header  http.Header
	timeout time.Duration // does not run while a person is asked; zero means none
	caller  *Caller       // nil for our own
}

// A pending request collects what arrives for it, in order, so that a slow client holds up no other call.
type pending struct {
	id     int64
	caller *Caller
	wake   chan struct{}

	mu     sync.Mutex // guards the rest
	queue  []arrival
	queued int
	ended  bool
}

type arrival struct {
	message rawjson.Object
	err     error
}

func (p *pending) add(a arrival, last bool) {
	size := len(a.message.Get("params"))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || !last && p.queued > maxQueuedBytes {
		return
	}
	p.queue, p.queued, p.ended = append(p.queue, a), p.queued+size+64, last
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *pending) fail(err error) { p.add(arrival{err: err}, true) }

func (p *pending) hasEnded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

func (p *pending) take() (queue []arrival) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue, p.queue, p.queued = p.queue, nil, 0
	return queue
}

func (c *conn) alive() bool { return c.life.Err() == nil }

func (c *conn) protocol() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

func (c *conn) offers(capability string) rawjson.Object {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.capabilities.Object(capability)
}

func envelope(id []byte, method, key string, body []byte) []byte {
	message := rawjson.Object{{Key: "jsonrpc", Value: []byte(`"2.0"`)}}.With("id", id)
	if method != "" {
		message = message.WithText("method", method)
	}
	return message.With(key, body).JSON()
}

// A timeoutError means that the upstream took too long.
type timeoutError struct{ after time.Duration }

func (e timeoutError) Error() string { return fmt.Sprintf("it did not answer within %s", e.after) }

// call sends a request once, and relays what comes before its response.
func (c *conn) call(ctx context.Context, r request) (rawjson.Object, error) {
	if !c.alive() {
		return nil, fmt.Errorf("%w; %w", context.Cause(c.life), errNotSent)
	}
	p := &pending{caller: r.caller, wake: make(chan struct{}, 1)}
	c.mu.Lock()
	c.lastID++
	p.id, c.pending[c.lastID] = c.lastID, p
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pending, p.id)
	}()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var clock *time.Timer
	if r.timeout > 0 {
		clock = time.AfterFunc(r.timeout, func() { cancel(timeoutError{r.timeout}) })
		defer clock.Stop()
	}
	params := r.params
	if r.caller != nil && r.caller.Relay != nil && r.caller.Relay.Progress {
		params = params.With("_meta", params.Object("_meta").With("progressToken", rawjson.Number(p.id)).JSON())
	}
	message := outgoing{envelope(rawjson.Number(p.id), r.method, "params", params.JSON()), r.method, r.header, p}
	if err := c.transport.send(ctx, message); err != nil {
		return nil, err
	}
	offTheClock := func(do func()) {
		if clock != nil && clock.Stop() {
			defer clock.Reset(r.timeout)
		}
		do()
	}
	for over := false; !over; {
		select {
		case <-p.wake:
		case <-c.life.Done():
			over = true // once what came before has been seen
		case <-ctx.Done():
			c.abandon(p.id, r.method)
			return nil, context.Cause(ctx)
		}
		for _, a := range p.take() {
			switch method := a.message.Text("method"); {
			case a.err != nil:
				return nil, a.err
			case method == "":
				return outcome(a.message)
			case a.message.Get("id") == nil:
				r.caller.notify(method, a.message.Object("params"))
			default:
				offTheClock(func() { c.answer(ctx, r.caller, a.message) })
			}
		}
	}
	return nil, context.Cause(c.life)
}

func outcome(response rawjson.Object) (rawjson.Object, error) {
	if failure := response.Object("error"); failure != nil {
		return nil, &remoteError{failure}
	} else if result := response.Object("result"); result != nil {
		return result, nil
	}
	return nil, errors.New("its answer has neither a result nor an error")
}

// abandon tells the upstream that nobody waits for a request any more.
func (c *conn) abandon(id int64, method string) {
	_, overHTTP := c.transport.(*httpTransport)
	if method == "initialize" || method == "server/discover" || overHTTP && isStateless(c.protocol()) {
		return // the first two may not be cancelled, and closing the response has cancelled the last
	}
	_ = c.notify("notifications/cancelled", rawjson.Object{}.With("requestId", rawjson.Number(id)).JSON())
}

func (c *conn) notify(method string, params []byte) error {
	ctx, cancel := context.WithTimeout(c.life, brief)
	defer cancel()
	return c.transport.send(ctx, outgoing{data: envelope(nil, method, "params", params), method: method})
}

// answer responds to an old upstream's request, with the client's help if there is one.
func (c *conn) answer(ctx context.Context, caller *Caller, message rawjson.Object) {
	var result []byte
	code, err := codeInternalError, error(nil)
	switch method := message.Text("method"); {
	case method == "ping":
		result = []byte("{}")
	case method == "roots/list" && c.roots != nil:
		result = c.roots
	case inputCapability(method) == "":
		code, err = codeMethodNotFound, errors.New("method not found")
	case caller == nil:
		err = errors.New("a client can be asked only during a call, and only while no other session is calling")
	default:
		result, err = caller.askOne(ctx, method, message.Object("params"))
	}
	key := "result"
	if err != nil {
		key, result = "error", rawjson.Object{}.With("code", rawjson.Number(int64(code))).WithText("message", err.Error()).JSON()
	}
	ctx, cancel := context.WithTimeout(c.life, brief)
	defer cancel()
	_ = c.transport.send(ctx, outgoing{data: envelope(message.Get("id"), "", key, result)}) // the call shows a broken connection
}

// receive takes over one message. about is the request in whose own stream it came, if any.
func (c *conn) receive(data []byte, about *pending) {
	if !utf8.Valid(data) {
		data = bytes.ToValidUTF8(data, []byte("\ufffd"))
	}
	data = c.secrets.hideInJSON(data)
	message, err := rawjson.Parse(data)
	if start := bytes.IndexByte(data, '{'); err != nil && start > 0 {
		// Something was printed before it without a line break.
		if rest, restErr := rawjson.Parse(data[start:]); restErr == nil && rest.Get("jsonrpc") != nil {
			fmt.Fprintf(c.log, "%s\n", data[:start])
			data, message, err = data[start:], rest, nil
		}
	}
	if err != nil || message.Get("jsonrpc") == nil {
		fmt.Fprintf(c.log, "%s\n", data)
		if err != nil {
			c.reject(data, about, fmt.Errorf("its answer is malformed: %w", err))
		}
		return
	}
	rawjson.Flatten(data)
	c.dispatch(message, about)
}

func (c *conn) dispatch(message rawjson.Object, about *pending) {
	method, id := message.Text("method"), message.Get("id")
	switch {
	case method == "" && id != nil:
		about = c.find(id)
	case method == "":
	case method == "notifications/progress":
		about = c.find(message.Object("params").Get("progressToken"))
	case method == "notifications/message" || method == "notifications/elicitation/complete" || id != nil && method != "ping":
		if about == nil || about.caller == nil {
			about = c.soleCaller()
		}
	default:
		about = nil
	}
	switch {
	case about != nil:
		about.add(arrival{message: message}, method == "")
	case method == "":
	case id == nil:
		c.notified(method, message.Object("params"))
	default:
		c.answer(c.life, nil, message)
	}
}

func (c *conn) find(id []byte) *pending {
	number, _ := strconv.ParseInt(string(bytes.Trim(id, `"`)), 10, 64)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending[number]
}

// soleCaller returns the latest call, if all that are running belong to one
// session. On a shared stream nothing else says whom a message is for.
func (c *conn) soleCaller() (latest *pending) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pending {
		switch {
		case p.caller == nil:
		case latest != nil && latest.caller.Session != p.caller.Session:
			return nil
		case latest == nil || p.id > latest.id:
			latest = p
		}
	}
	return latest
}

// responseID finds the id at either end of a response that cannot be parsed.
var responseID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+),\s*(?:"jsonrpc":\s*"2.0",\s*)?"(?:result|error)"|^\{\s*"(?:jsonrpc|result|error)"(?s:.*)"id":\s*(\d+)\s*(?:,\s*"jsonrpc":\s*"2.0"\s*)?\}$`)
})

// reject fails the request that an unusable message was meant to answer, if that can be told.
func (c *conn) reject(data []byte, about *pending, problem error) {
	const edge = 128
	if data = bytes.TrimSpace(data); len(data) > 2*edge {
		data = append(data[:edge:edge], data[len(data)-edge:]...)
	}
	if match := responseID().FindSubmatch(data); match != nil {
		about = c.find(bytes.Join(match[1:], nil))
	}
	if about != nil {
		about.fail(problem)
	}
}

var errTooLarge = fmt.Errorf("its answer is larger than the limit of %d MiB; ask for less", MaxMessageBytes>>20)

func (c *conn) close() {
	c.end(errors.New("it was stopped"))
	c.transport.close()
}

// callers returns those of the clients' calls that are running.
func (c *conn) callers() (callers []*Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pending {
		if p.caller != nil {
			callers = append(callers, p.caller)
		}
	}
	return callers
}

func (c *conn) isBusy() bool { return len(c.callers()) > 0 }
