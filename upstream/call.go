package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/rawjson"
)

// maxRounds is how often an upstream may come back for more input in one call.
const maxRounds = 10

// A Caller is the session that a call belongs to, and its client.
type Caller struct {
	Session string // unique in this process
	Name    string // the session's, as its client knows it
	Profile Profile
	Ended   <-chan struct{}           // closed with the session
	Sandbox func() *container.Sandbox // the session's, or nil if none runs
	Relay   *call.Relay               // nil if there is no MCP client

	// Record, if set, is told of each write to the workspace before it is made. An error refuses it.
	Record func(container.Write) error
	// Log adds a record to the session's history, as part of this call.
	Log func(history.Record) error
	// Permit passes a request of the upstream's through the gate, where
	// [Tool.AsksClient] holds for it. An error refuses it.
	Permit func(ctx context.Context, tool *Tool, params []byte) error

	server *server
}

func (h *Hub) callLive(ctx context.Context, tool *Tool, arguments []byte, caller Caller) (call.Relayed, error) {
	s := tool.server
	caller.server = s
	r, err := tool.request(arguments, &caller)
	if err != nil {
		return call.Relayed{}, err
	}
	instance := s.instanceFor(&caller)
	if caller.Record != nil {
		instance.lastCaller.Store(&caller)
	}
	result, l, err := instance.converse(ctx, tool, r)
	if refusal, ok := errors.AsType[*remoteError](err); ok {
		return call.Relayed{Error: s.labelError(refusal.Object).JSON()}, nil
	}
	var hints []string
	if l != nil && l.box != nil {
		if hints = l.box.takeNotes(); err != nil || result.IsTrue("isError") {
			hints = append(hints, instance.missingForCall(arguments)...)
		}
	}
	if err != nil {
		return call.Relayed{}, s.failed(errors.New(strings.Join(append([]string{err.Error()}, hints...), "\n")))
	}
	if len(hints) > 0 && result.IsTrue("isError") {
		result = withAdvice(result, h.secrets.hide(strings.Join(hints, " ")))
	}
	return call.Relayed{Result: s.asResult(result)}, nil
}

func withAdvice(result rawjson.Object, advice string) rawjson.Object {
	block := rawjson.Object{}.WithText("type", "text").WithText("text", "[mcp-runtime: "+advice+"]")
	return result.With("content", rawjson.Array(append(rawjson.Elements(result.Get("content")), block.JSON())))
}

// asResult makes an upstream's answer fit to pass on.
func (s *server) asResult(result rawjson.Object) rawjson.Object {
	// Some clients act on these whatever the resultType, which would pass by the gate.
	result = result.Without(func(key string) bool { return key == "resultType" || key == "inputRequests" || key == "requestState" })
	return s.mark(result)
}

// labelQuestion says in an elicitation who asks.
func (s *server) labelQuestion(params rawjson.Object) rawjson.Object {
	return params.WithText("message", fmt.Sprintf("The MCP server %q asks this. It is no approval of mcp-runtime's.\n\n%s", s.name, params.Text("message")))
}

// labelError labels the pages that an error may ask the user to open.
func (s *server) labelError(failure rawjson.Object) rawjson.Object {
	var labelled [][]byte
	data := failure.Object("data")
	for _, elicitation := range rawjson.Objects(data.Get("elicitations")) {
		labelled = append(labelled, s.labelQuestion(elicitation).JSON())
	}
	if labelled == nil {
		return failure
	}
	return failure.With("data", data.With("elicitations", rawjson.Array(labelled)).JSON())
}

func (t *Tool) request(arguments []byte, caller *Caller) (request, error) {
	r := request{method: t.Method, caller: caller, timeout: t.server.entry.CallTimeout}
	var object rawjson.Object
	if t.Method != CallTool || t.mirrors {
		var err error
		if object, err = rawjson.Parse(arguments); err != nil {
			return r, err
		}
	}
	if t.Method == CallTool {
		r.params, r.header = rawjson.Object{}.WithText("name", t.original).With("arguments", arguments), t.Headers(object)
	} else {
		r.params = object.Without(func(key string) bool {
			return !slices.Contains([]string{"name", "uri", "arguments", "ref", "argument", "context"}, key)
		})
	}
	if relay := caller.Relay; relay != nil && len(relay.Trace) > 0 {
		r.params = r.params.With("_meta", relay.Trace.JSON())
	}
	return r, nil
}

// converse sends a request, and again with the client's answers for as long as a new upstream asks for input.
func (i *instance) converse(ctx context.Context, tool *Tool, r request) (result rawjson.Object, l *link, err error) {
	var responses, state []byte
	if r.caller.Relay != nil {
		responses = r.caller.Relay.Responses
	}
	for range maxRounds {
		if result, l, err = i.send(ctx, tool, r, responses, state); err != nil || result.Text("resultType") != "input_required" {
			return result, l, err
		}
		responses, state = nil, result.Get("requestState")
		if requests := result.Object("inputRequests"); len(requests) > 0 {
			if responses, err = r.caller.ask(ctx, requests); err != nil {
				return nil, l, fmt.Errorf("it needs input to go on, and %w", err)
			}
		} else if !sleep(ctx, refreshPause) {
			return nil, l, context.Cause(ctx)
		}
	}
	return nil, l, fmt.Errorf("it still asks for input after %d rounds", maxRounds)
}

// send repeats a request only if the upstream cannot have seen it.
func (i *instance) send(ctx context.Context, tool *Tool, r request, responses, state []byte) (rawjson.Object, *link, error) {
	for again := false; ; again = true {
		l, err := i.connect(ctx)
		if err == nil {
			err = i.ready(l, tool, r.caller)
		}
		if err != nil {
			return nil, nil, err
		}
		sent := r
		if isStateless(l.protocol()) {
			sent.params = r.params.With("inputResponses", responses).With("requestState", state)
		}
		result, err := l.request(ctx, sent)
		if _, refused := errors.AsType[*remoteError](err); err == nil || refused {
			return result, l, err
		} else if !errors.Is(err, errNotSent) {
			return nil, l, i.broke(l, err)
		}
		if l.end(errors.New("the connection was lost")); again {
			return nil, l, err
		}
	}
}

// ready checks, for each send, what may have changed since the call was judged.
func (i *instance) ready(l *link, tool *Tool, caller *Caller) error {
	if tool.Method == CallTool && !slices.ContainsFunc(i.currentOffer().tools, func(d definition) bool { return d.Name == tool.original }) {
		return fmt.Errorf("%s has just been removed or changed, and nothing ran; `mcp-runtime lock` shows a change", tool.Name)
	}
	if l.box == nil {
		return nil
	}
	l.box.network.Forget() // each call has its own first connection to a host
	return errors.Join(l.box.connections.claim(caller), l.box.sync(i))
}

// broke explains a call that was sent and got no answer.
func (i *instance) broke(l *link, err error) error {
	if status, ok := errors.AsType[*statusError](err); ok && status.code < 500 {
		return err
	}
	if _, late := errors.AsType[timeoutError](err); late {
		if !l.responsive() {
			l.end(errors.New("it had stopped answering"))
		}
		err = fmt.Errorf("%w (mcpServers.%s.call_timeout)", err, i.name)
	}
	return fmt.Errorf("%w\nThe outcome of the call is unknown, and it was not repeated", err)
}

func (c *Caller) notify(method string, params rawjson.Object) {
	if c != nil && c.Relay != nil {
		c.Relay.Notify(method, c.server.mark(params.With("progressToken", nil)).JSON())
	}
}

// ask puts an upstream's requests to the client, each with the gate's leave and saying who asks.
func (c *Caller) ask(ctx context.Context, requests rawjson.Object) ([]byte, error) {
	var labelled rawjson.Object
	for _, member := range requests {
		request := requests.Object(member.Key)
		method, params := request.Text("method"), request.Object("params")
		if capability := inputCapability(method); capability == "" {
			return nil, fmt.Errorf("%.60q is nothing that a client can be asked", method)
		} else if !c.Relay.Can(capability) {
			return nil, fmt.Errorf("this client does not support %s", capability)
		}
		if err := c.Permit(ctx, c.server.method(method), params.JSON()); err != nil {
			return nil, err
		}
		switch method {
		case elicit:
			params = c.server.labelQuestion(params)
		case sample:
			// To the client all upstreams are one server, whose context includes the others'.
			params = params.With("includeContext", nil)
		}
		labelled = append(labelled, rawjson.Member{Key: member.Key, Value: rawjson.Object{}.WithText("method", method).With("params", c.server.mark(params).JSON()).JSON()})
	}
	return c.Relay.Ask(ctx, labelled.JSON())
}

func (c *Caller) askOne(ctx context.Context, method string, params rawjson.Object) ([]byte, error) {
	const key = "input"
	answer, err := c.ask(ctx, rawjson.Object{}.With(key, rawjson.Object{}.WithText("method", method).With("params", params.JSON()).JSON()))
	if err != nil {
		return nil, err
	}
	if responses, _ := rawjson.Parse(answer); responses.Object(key) != nil {
		return responses.Get(key), nil
	}
	return nil, errors.New("the client gave no answer")
}

// Text is an answer for a reader of text, cut at about limit bytes.
func Text(answer call.Relayed, limit int) string {
	if answer.Error != nil {
		failure, _ := rawjson.Parse(answer.Error)
		return (&remoteError{failure}).Error()
	}
	var parts []string
	add := func(text string) { parts, limit = append(parts, text), limit-len(text) }
	addJSON := func(value []byte) { add(strings.ToValidUTF8(string(value[:min(len(value), max(limit, 0))]), "")) }
	for _, key := range []string{"content", "contents", "messages"} {
		for _, block := range rawjson.Objects(answer.Result.Get(key)) {
			if inner := block.Object("content"); inner != nil {
				block = inner
			}
			if inner := block.Object("resource"); inner != nil {
				block = inner
			}
			if text := block.Get("text"); limit <= 0 {
				break
			} else if text != nil {
				add(rawjson.TextStart(text, limit))
			} else {
				add(fmt.Sprintf("[%.300s]", strings.Join(strings.Fields(block.Text("type")+" "+block.Text("mimeType")+" "+block.Text("uri")), " ")))
			}
		}
	}
	if len(parts) == 0 {
		addJSON(slices.Concat(answer.Result.Get("structuredContent"), answer.Result.Get("completion")))
	}
	return strings.Join(parts, "\n")
}

// Call sends a call that the gate has allowed. It is the only way to an upstream's tools, resources and prompts.
// An upstream's own error is part of the answer; err is for when there is no answer.
func (h *Hub) Call(ctx context.Context, tool *Tool, arguments []byte, caller Caller) (call.Relayed, error) {
	if h.options.Recorder == nil && h.options.Replay == nil || tool.server.entry.Plugin != nil {
		return h.callLive(ctx, tool, arguments, caller)
	}
	r, err := tool.request(arguments, &Caller{})
	if err != nil {
		return call.Relayed{}, err
	}
	entry := recorded{Kind: kindCall, Upstream: tool.Upstream, Session: caller.Name, Method: tool.Method, Params: h.secrets.hideInJSON(r.params.JSON())}
	if h.options.Replay != nil {
		return h.options.Replay.answer(tool, entry)
	} else if err := h.options.Recorder.broken(); err != nil {
		return call.Relayed{}, fmt.Errorf("nothing ran, because %w", err)
	}
	var wrote atomic.Bool
	if record := caller.Record; record != nil {
		caller.Record = func(write container.Write) error {
			wrote.Store(true)
			return record(write)
		}
	}
	answer, err := h.callLive(ctx, tool, arguments, caller)
	switch entry.Wrote = wrote.Load(); {
	case err != nil && ctx.Err() != nil:
		return answer, err // the client's doing
	case err != nil:
		entry.Failure = err.Error()
	case answer.Error != nil:
		entry.Error = answer.Error
	default:
		entry.Result = answer.Result.JSON()
	}
	if err := h.options.Recorder.add(entry); err != nil {
		return call.Relayed{}, fmt.Errorf("the call was sent, but %w", err)
	}
	return answer, err
}
