package server

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/tools"
	"mcp-runtime/upstream"
)

// tickle is a prompt and a resource that no list shows. The SDK announces a change only when something is added.
const tickle = "mcp-runtime:changed"

// A proxy is what a frontend keeps in order to stand for the upstreams.
type proxy struct {
	life       context.Context
	serverInfo []byte
	greeted    atomic.Bool // a client has had an answer, so notifications may follow
	peers      sync.Map    // Mcp-Session-Id, or "" on stdio -> *peer
	asked      sync.Map    // id of our request -> chan rawjson.Object

	mu            sync.Mutex // guards the rest
	parked        map[string]parkedFlight
	subscriptions map[*mcp.ServerSession]map[string][]func()
}

// offerUpstreams adds what a server with upstreams has besides tools.
func (f *frontend) offerUpstreams(options *mcp.ServerOptions) {
	if len(f.runtime.loaded().Servers) > 0 {
		options.SubscribeHandler, options.UnsubscribeHandler = f.subscribe, f.unsubscribe
		options.Capabilities = &mcp.ServerCapabilities{
			Prompts: &mcp.PromptCapabilities{ListChanged: true}, Resources: &mcp.ResourceCapabilities{ListChanged: true, Subscribe: true},
			Logging: &mcp.LoggingCapabilities{}, Completions: &mcp.CompletionCapabilities{},
		}
	}
}

// startProxy starts the upstreams. Relayed calls end with ctx.
func (f *frontend) startProxy(ctx context.Context) {
	f.proxy.life, f.proxy.serverInfo = ctx, rawjson.Object{}.WithText("name", "mcp-runtime").WithText("version", Version()).JSON()
	f.proxy.parked, f.proxy.subscriptions = map[string]parkedFlight{}, map[*mcp.ServerSession]map[string][]func(){}
	f.runtime.upstreams.Start(f.passOn)
}

// passOn tells clients what an upstream has said outside any call.
func (f *frontend) passOn(method string, params rawjson.Object) {
	if !f.proxy.greeted.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(f.proxy.life, ownerPatience)
	defer cancel()
	switch method {
	case "notifications/tools/list_changed":
		f.add(f.runtime.tools[0])
	case "notifications/prompts/list_changed":
		f.AddPrompt(&mcp.Prompt{Name: tickle}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return nil, errors.ErrUnsupported
		})
	case "notifications/resources/list_changed":
		f.AddResource(&mcp.Resource{Name: tickle, URI: tickle}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return nil, errors.ErrUnsupported
		})
	case "notifications/resources/updated":
		_ = f.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: params.Text("uri")}) // never fails
	case logMethod:
		entry := new(mcp.LoggingMessageParams)
		if json.Unmarshal(params.JSON(), entry) == nil {
			for client := range f.Sessions() {
				_ = client.Log(ctx, entry) // only to one that has set a level, and still listens
			}
		}
	}
}

// standForUpstreams adds the upstreams' entries to the SDK's lists, and notes what old clients declare.
func (f *frontend) standForUpstreams(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if err != nil {
			return result, err
		}
		if method != "initialize" {
			f.proxy.greeted.Store(true)
		}
		switch params := req.GetParams().(type) {
		case *mcp.InitializeParams:
			f.declare(req.GetSession().(*mcp.ServerSession), func(c *call.Client) { c.Capabilities = declaredIn(params.Capabilities) })
		case *mcp.SetLoggingLevelParams:
			f.declare(req.GetSession().(*mcp.ServerSession), func(c *call.Client) { c.LogLevel = string(params.Level) })
		}
		return f.extendList(ctx, req, result)
	}
}

func declaredIn(capabilities *mcp.ClientCapabilities) rawjson.Object {
	if capabilities == nil {
		return nil
	}
	data, _ := json.Marshal(map[string]any{"elicitation": capabilities.Elicitation, "sampling": capabilities.Sampling, "roots": capabilities.RootsV2})
	all, _ := rawjson.Parse(data)
	return all.Without(func(key string) bool { return all.Get(key) == nil })
}

func (f *frontend) declare(client *mcp.ServerSession, change func(*call.Client)) {
	known, found := f.proxy.peers.LoadOrStore(client.ID(), newPeer())
	p := known.(*peer)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !found {
		// The SDK's own time-out would not see relayed requests.
		expiry := time.AfterFunc(protocolSessionLife, func() { client.Close() })
		p.expiry = expiry
		go func() {
			_ = client.Wait() // however it ends
			expiry.Stop()
			f.proxy.peers.Delete(client.ID())
		}()
	}
	p.initialized = true
	change(&p.declared)
}

// extendList returns any result but a list as it is.
func (f *frontend) extendList(ctx context.Context, req mcp.Request, result mcp.Result) (mcp.Result, error) {
	var key string
	var items func(*upstream.Catalogue) []upstream.Item
	switch list := result.(type) {
	case *mcp.ListToolsResult:
		return withEntries(req, list, "tools", f.upstreamTools(ctx, list))
	case *mcp.ListPromptsResult:
		list.Prompts = slices.DeleteFunc(list.Prompts, func(p *mcp.Prompt) bool { return p.Name == tickle })
		key, items = "prompts", func(c *upstream.Catalogue) []upstream.Item { return c.Prompts }
	case *mcp.ListResourcesResult:
		list.Resources = slices.DeleteFunc(list.Resources, func(r *mcp.Resource) bool { return r.URI == tickle })
		key, items = "resources", func(c *upstream.Catalogue) []upstream.Item { return c.Resources }
	case *mcp.ListResourceTemplatesResult:
		key, items = "resourceTemplates", func(c *upstream.Catalogue) []upstream.Item { return c.Templates }
	default:
		return result, nil
	}
	var entries [][]byte
	rules, agent := f.runtime.loaded().Policy, f.agent()
	for _, item := range items(f.runtime.upstreams.Catalogue(ctx)) {
		if rules.ListsUpstream(agent, item.Via.Name, true) {
			entries = append(entries, item.Definition)
		}
	}
	return withEntries(req, result, key, entries)
}

func (f *frontend) agent() string { return f.runtime.options.Profile.Agent }

// upstreamTools returns their definitions, or if those are too many leaves tool_search and tool_call in list.
func (f *frontend) upstreamTools(ctx context.Context, list *mcp.ListToolsResult) (definitions [][]byte) {
	catalogue := f.runtime.upstreams.Catalogue(ctx)
	loaded := f.runtime.loaded()
	delegates := f.delegates(loaded)
	offered, size := tools.Offered(catalogue, loaded.Policy, f.agent()), 0
	for _, tool := range offered {
		definitions, size = append(definitions, withSessionArgument(tool.Definition, delegates || f.runtime.options.Harness)), size+len(tool.Definition)
	}
	if len(offered) <= loaded.ToolList.Count && size <= int(loaded.ToolList.Size) {
		list.Tools = slices.DeleteFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.Name == tools.ToolSearch || tool.Name == tools.ToolCall })
		return definitions
	}
	for i, tool := range list.Tools {
		switch changed := *tool; tool.Name {
		case tools.ToolSearch:
			changed.Description += " " + tools.Overview(offered)
			list.Tools[i] = &changed
		case tools.ToolCall: // its results are the upstreams'
			changed.OutputSchema, changed.Annotations = nil, nil
			list.Tools[i] = &changed
		}
	}
	return nil
}

// A rawResult gets JSON past the SDK's types.
type rawResult struct {
	mcp.ResultBase
	object rawjson.Object
}

func (r *rawResult) MarshalJSON() ([]byte, error) {
	if len(r.Meta) == 0 {
		return r.object.JSON(), nil
	}
	meta, err := json.Marshal(r.Meta)
	return r.object.With("_meta", meta).JSON(), err
}

func withEntries(req mcp.Request, list mcp.Result, key string, entries [][]byte) (mcp.Result, error) {
	if len(entries) == 0 {
		return list, nil
	}
	data, err := json.Marshal(list)
	object, _ := rawjson.Parse(data)
	if object.Text("nextCursor") != "" {
		return list, nil // they go on the last page
	}
	if req.(interface{ ProtocolVersion() string }).ProtocolVersion() >= upstream.StatelessSince {
		object = object.WithText("resultType", "complete")
	}
	return &rawResult{object: object.With(key, rawjson.Array(append(rawjson.Elements(object.Get(key)), entries...)))}, err
}

func (f *frontend) subscribe(ctx context.Context, req *mcp.SubscribeRequest) error {
	uri := req.Params.URI
	reader := f.runtime.upstreams.Catalogue(ctx).Reader(uri)
	if reader == nil {
		return mcp.ResourceNotFoundError(uri)
	}
	request := call.Request{Session: f.sessionOf(req), Tool: reader.Sibling(upstream.Subscribe).Name, Arguments: rawjson.Object{}.WithText("uri", uri).JSON()}
	if result := f.runtime.Call(ctx, request); result.IsError {
		return errors.New(result.FullText())
	}
	unsubscribe, err := reader.Subscribe(ctx, uri)
	if err != nil {
		return err
	}
	f.proxy.mu.Lock()
	defer f.proxy.mu.Unlock()
	held := f.proxy.subscriptions[req.Session]
	if held == nil {
		held = map[string][]func(){}
		f.proxy.subscriptions[req.Session] = held
		go f.proxy.unsubscribeAtEnd(req.Session)
	}
	held[uri] = append(held[uri], unsubscribe)
	return nil
}

func (f *frontend) unsubscribe(_ context.Context, req *mcp.UnsubscribeRequest) error {
	f.proxy.mu.Lock()
	held := f.proxy.subscriptions[req.Session]
	ends := held[req.Params.URI]
	if len(ends) > 0 {
		held[req.Params.URI] = ends[1:]
	}
	f.proxy.mu.Unlock()
	if len(ends) > 0 {
		ends[0]()
	}
	return nil
}

func (p *proxy) unsubscribeAtEnd(client *mcp.ServerSession) {
	_ = client.Wait() // however it ends
	p.mu.Lock()
	held := p.subscriptions[client]
	delete(p.subscriptions, client)
	p.mu.Unlock()
	for _, ends := range held {
		for _, end := range ends {
			end()
		}
	}
}
