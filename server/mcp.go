package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/tools"
)

// MaxMessageBytes is the largest message that a client may send.
const MaxMessageBytes = 64 << 20

// SessionHeader lets an HTTP client name its session.
const SessionHeader = "Mcp-Runtime-Session"

const instructions = "Commands run in a sandbox that holds the workspace at its usual path, the user's toolchains, and a private home and /tmp. " +
	"Files written to $OUTPUT_DIR are kept as artifacts. A refusal names its rule and what to do instead; do not work around one."

// Version is the release, as the Go toolchain stamped it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

// A frontend speaks MCP for a runtime.
type frontend struct {
	*mcp.Server
	runtime    *Runtime
	asker      *asker
	proxy      proxy
	offers     offers
	caller     string
	connection string                        // the session of a client that names none
	listed     atomic.Pointer[config.Loaded] // what the tool list was last announced for
}

func newFrontend(ctx context.Context, r *Runtime, caller, connection string) *frontend {
	f := &frontend{runtime: r, asker: newAsker(r.options.AskTimeout), caller: caller, connection: connection}
	options := &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{},
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = "private" },
	}
	f.offerUpstreams(options)
	f.declareOffers(options.Capabilities)
	f.Server = mcp.NewServer(&mcp.Implementation{Name: "mcp-runtime", Version: Version()}, options)
	for _, tool := range r.tools {
		f.add(tool)
	}
	loaded, _ := r.config.Current()
	f.listed.Store(loaded)
	f.AddReceivingMiddleware(recoverPanics, f.observeMessages, f.standForUpstreams, f.hideDenied, f.offerExtensions)
	f.startProxy(ctx)
	return f
}

func randomName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

func (f *frontend) add(tool tools.Tool) {
	definition := &mcp.Tool{
		Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema(),
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: tool.ReadOnly, OpenWorldHint: new(tool.OpenWorld)},
	}
	if f.runtime.options.Structured {
		definition.OutputSchema = resultSchema()
	}
	f.AddTool(definition, f.handle)
}

// resultSchema requires nothing, because any tool's result may be a refusal.
var resultSchema = sync.OnceValue(func() *jsonschema.Schema {
	schema, err := jsonschema.For[call.Result](nil)
	if err != nil {
		panic(err) // call.Result is wrong
	}
	schema.Required = nil
	return schema
})

func (f *frontend) sessionOf(req mcp.Request) call.SessionKey {
	var header http.Header
	if extra := req.GetExtra(); extra != nil {
		header = extra.Header
	}
	return f.sessionNamed(header, func(key string) string {
		text, _ := req.GetParams().GetMeta()[key].(string)
		return text
	}, req.GetSession().ID())
}

// sessionNamed takes the first name that there is: the header, --session, Codex's or VS Code's own key, the connection.
func (f *frontend) sessionNamed(header http.Header, meta func(key string) string, connection string) call.SessionKey {
	name := cmp.Or(header.Get(SessionHeader), f.runtime.options.Session, meta("sessionId"), meta("vscode.conversationId"), connection, f.connection)
	return call.SessionKey{Caller: f.caller, Name: name, By: namedBy(header)}
}

// announceChanges tells clients to list the tools again once the rules have changed.
func (f *frontend) announceChanges() {
	if loaded := f.runtime.config.Last(); f.listed.Swap(loaded) != loaded {
		f.add(f.runtime.tools[0]) // the SDK announces any addition
	}
}

func (f *frontend) hideDenied(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			rules, agent := f.runtime.loaded().Policy, f.agent()
			list.Tools = slices.DeleteFunc(slices.Clone(list.Tools), func(tool *mcp.Tool) bool {
				return !f.runtime.isSandboxTool(tool.Name) && !rules.Lists(agent, tool.Name)
			})
			list.Tools = f.hideFromAgents(req, list.Tools)
		}
		return result, err
	}
}

// recoverPanics covers what lies outside the gate. The SDK would let the process die.
func recoverPanics(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (result mcp.Result, err error) {
		defer recoverInto(method, func(fault any) {
			result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: fmt.Sprint("internal error: ", fault)}
		})
		return next(ctx, method, req)
	}
}

// recoverInto must be deferred directly.
func recoverInto(method string, answer func(fault any)) {
	if fault := recover(); fault != nil {
		slog.Error("a request panicked", "method", method, "panic", fault, "stack", string(debug.Stack()))
		answer(fault)
	}
}
