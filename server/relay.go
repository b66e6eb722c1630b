package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/buffers"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/tools"
	"mcp-runtime/upstream"
)

const (
	codeRefused        = -32000
	codeOldNotFound    = -32002
	metaServerInfo     = upstream.MetaPrefix + "serverInfo"
	metaCapabilities   = upstream.MetaPrefix + "clientCapabilities"
	metaVersion        = upstream.MetaPrefix + "protocolVersion"
	metaLogLevel       = upstream.MetaPrefix + "logLevel"
	progressMethod     = "notifications/progress"
	logMethod          = "notifications/message"
	cancellationMethod = "notifications/cancelled"
)

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// A relayed request is a tool call, or one for an upstream. The transports take it before
// the SDK does, which would decode and encode its result several times over and drop
// what it does not know. One that is not well formed is left to the SDK to refuse.
type relayed struct {
	id        []byte
	method    string
	params    rawjson.Object
	meta      rawjson.Object
	builtin   bool
	stateless bool
	client    call.Client
	session   call.SessionKey
	header    http.Header                // nil on stdio
	send      func(message []byte) error // what precedes the response
}

// admit returns the request in message if it is one to relay. p is nil unless the client has a connection.
func (f *frontend) admit(message rawjson.Object, p *peer, header http.Header) *relayed {
	x := &relayed{id: message.Get("id"), method: message.Text("method"), params: message.Object("params"), header: header}
	switch name := x.params.Text("name"); x.method {
	case upstream.CallTool:
		if name == "" || strings.Contains(name, "/") {
			return nil
		}
		x.builtin = f.runtime.isBuiltin(name) && name != tools.ToolCall
	case upstream.GetPrompt, upstream.ReadResource, upstream.Complete:
	default:
		return nil
	}
	x.meta = x.params.Object("_meta")
	version := x.meta.Text(metaVersion)
	x.stateless = version >= upstream.StatelessSince
	switch {
	case x.id == nil || x.params == nil || message.Text("jsonrpc") != "2.0" || !x.builtin && !f.runtime.mayHaveUpstreams():
		return nil
	case x.method != upstream.CallTool && f.isOffer(x.params):
		return nil
	case x.stateless && (version != upstream.StatelessSince || x.meta.Object(metaCapabilities) == nil), !x.stateless && p == nil:
		return nil
	case x.stateless:
		x.client = call.Client{Capabilities: inputCapabilities(x.meta.Object(metaCapabilities)), LogLevel: x.meta.Text(metaLogLevel), Responses: x.params.Get("inputResponses")}
	default:
		var initialized bool
		if x.client, initialized = p.use(); x.builtin && !initialized {
			return nil
		}
	}
	x.client.Progress = x.meta.Get("progressToken") != nil
	// The rest is the client's own, such as Codex's session and model.
	x.client.Trace = x.meta.Without(func(key string) bool { return key != "traceparent" && key != "tracestate" && key != "baggage" })
	x.session = f.sessionNamed(header, x.meta.Text, header.Get("Mcp-Session-Id"))
	return x
}

func inputCapabilities(all rawjson.Object) rawjson.Object {
	return all.Without(func(key string) bool { return key != "elicitation" && key != "sampling" && key != "roots" })
}

// A response is a result or an error, before it has an id.
type response struct {
	result  rawjson.Object
	failure []byte
	lent    *buffers.Buffer // holds a part of result, if not nil
}

func failure(code int64, format string, args ...any) response {
	return response{failure: rawjson.Object{}.With("code", rawjson.Number(code)).WithText("message", fmt.Sprintf(format, args...)).JSON()}
}

func (r response) code() int64 {
	failure, _ := rawjson.Parse(r.failure)
	code, _ := strconv.ParseInt(string(failure.Get("code")), 10, 64)
	return code
}

// appendTo adds the whole message to buffer, copying a large result only this once.
func (r response) appendTo(buffer, id []byte) []byte {
	buffer = append(append(buffer, `{"jsonrpc":"2.0","id":`...), id...)
	if r.failure != nil {
		return append(append(append(buffer, `,"error":`...), r.failure...), '}')
	}
	return append(r.result.Append(append(buffer, `,"result":`...)), '}')
}

func message(id []byte, method string, params []byte) []byte {
	return rawjson.Object{}.WithText("jsonrpc", "2.0").With("id", id).WithText("method", method).With("params", params).JSON()
}

// relay takes a request through the gate.
func (f *frontend) relay(ctx context.Context, x *relayed) (r response) {
	defer f.observeRelayed(x, &r)
	defer recoverInto(x.method, func(fault any) { r = failure(jsonrpc.CodeInternalError, "internal error: %v", fault) })
	if x.builtin {
		return f.callBuiltin(ctx, x)
	}
	request, r := f.route(ctx, x)
	switch {
	case r.failure != nil:
		return r
	case x.stateless:
		return f.relayInRounds(ctx, x, request)
	}
	return f.respond(x, f.passOld(ctx, x, request))
}

// passOld is pass for a client that can be asked in the middle of its call.
func (f *frontend) passOld(ctx context.Context, x *relayed, request call.Request) call.Result {
	request.Relay = &call.Relay{Client: x.client, Notify: x.notify, Ask: func(ctx context.Context, requests []byte) ([]byte, error) {
		return f.askOldClient(ctx, x, requests)
	}}
	return f.pass(ctx, request)
}

func (f *frontend) pass(ctx context.Context, request call.Request) call.Result {
	return withApproval(ctx, request, func(request call.Request) call.Result { return f.runtime.Call(ctx, request) })
}

// route names the call as the gate knows it.
func (f *frontend) route(ctx context.Context, x *relayed) (request call.Request, _ response) {
	request.Session = x.session
	if x.method == upstream.CallTool {
		request.Tool, request.Arguments = x.params.Text("name"), x.params.Get("arguments")
		return request, f.checkParamHeaders(x, request.Tool)
	}
	catalogue := f.runtime.upstreams.Catalogue(ctx)
	params := x.params.With("_meta", nil).With("inputResponses", nil).With("requestState", nil)
	target := params
	if x.method == upstream.Complete {
		target = params.Object("ref")
	}
	var via *upstream.Tool
	if x.method == upstream.GetPrompt || target.Text("type") == "ref/prompt" {
		prompt, found := catalogue.Prompt(target.Text("name"))
		if !found {
			return request, failure(jsonrpc.CodeInvalidParams, "there is no prompt %.80q", target.Text("name"))
		}
		via, target = prompt.Via, target.WithText("name", prompt.Own)
	} else if via = catalogue.Reader(target.Text("uri")); via == nil {
		missing, _ := json.Marshal(mcp.ResourceNotFoundError(target.Text("uri")))
		return request, response{failure: missing}
	}
	if x.method == upstream.Complete {
		target = params.With("ref", target.JSON())
	}
	request.Tool, request.Arguments = via.Sibling(x.method).Name, target.JSON()
	return request, response{}
}

// checkParamHeaders holds a client to the arguments that its headers have shown to whatever lies between us.
func (f *frontend) checkParamHeaders(x *relayed, name string) response {
	if !x.stateless || x.header == nil {
		return response{}
	}
	if tool := f.runtime.upstreams.Listed(name); tool != nil {
		for key, values := range tool.Headers(x.params.Object("arguments")) {
			if !sameHeaderValue(x.header.Values(key), values[0]) {
				return failure(mcp.CodeHeaderMismatch, "the header %s is missing or does not match the arguments", key)
			}
		}
	}
	return response{}
}

// notify passes on an upstream's notification about this request, if the client wants it.
func (x *relayed) notify(method string, params []byte) {
	object, _ := rawjson.Parse(params)
	switch {
	case method == progressMethod && x.client.Progress:
		params = object.With("progressToken", x.meta.Get("progressToken")).JSON()
	case method == progressMethod:
		return
	case method == logMethod && (x.client.LogLevel == "" || slices.Index(logLevels, object.Text("level")) < slices.Index(logLevels, x.client.LogLevel)):
		return
	}
	_ = x.send(message(nil, method, params)) // a client that has left cancels the call
}

// respond puts the gate's result in the client's era.
func (f *frontend) respond(x *relayed, result call.Result) (r response) {
	switch answer := result.Relayed; {
	case answer != nil && answer.Error != nil:
		if r.failure = answer.Error; x.stateless && r.code() == codeOldNotFound {
			object, _ := rawjson.Parse(r.failure)
			r.failure = object.With("code", rawjson.Number(jsonrpc.CodeInvalidParams)).JSON()
		}
		return r
	case answer != nil:
		r.result = answer.Result
	case x.method != upstream.CallTool && result.Refusal != nil:
		return failure(codeRefused, "%s", result.FullText())
	case x.method != upstream.CallTool:
		return failure(jsonrpc.CodeInternalError, "%s", result.FullText())
	default:
		var err error
		r.lent = buffers.Borrow()
		if r.result, err = f.reply(r.lent, result); err != nil {
			return failure(jsonrpc.CodeInternalError, "%v", err)
		}
	}
	if !x.stateless {
		return r
	}
	if x.method == upstream.ReadResource {
		// What a caller may read depends on the rules, so no shared cache may keep it.
		r.result = r.result.With("ttlMs", []byte(cmp.Or(string(r.result.Get("ttlMs")), "0"))).WithText("cacheScope", "private")
	}
	r.result = f.stamp(r.result, "complete")
	return r
}

// stamp adds what every result of the new era has.
func (f *frontend) stamp(result rawjson.Object, kind string) rawjson.Object {
	return result.WithText("resultType", kind).With("_meta", result.Object("_meta").With(metaServerInfo, f.proxy.serverInfo).JSON())
}
