// Package upstream speaks MCP to other servers: it starts them contained, lists
// and pins what they offer, and relays calls as raw JSON. It never decides
// whether a call may run: server does, and then calls [Hub.Call].
package upstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/xdg"
)

const (
	// listPatience is how long after its start a listing waits for an upstream. A slower one joins later.
	listPatience = 5 * time.Second
	// upkeep is how often a started hub looks for changed files and for upstreams to try again.
	upkeep = time.Second
)

// Options are the same for all upstreams.
type Options struct {
	Dirs      xdg.Dirs
	Workspace string
	Profile   Profile                // of the sessions that this process usually serves
	Config    func() *config.Loaded  // the one in force
	Reserved  func(name string) bool // by a built-in tool

	// Candidate, if set, names the upstreams that run as they now are, whatever their pins say, and from packages fetched anew.
	Candidate func(name string) bool

	GuardMemory string // see guard.Options.Memory

	// RecordWrite is [Caller.Record] for an upstream that no open session has called. Nil denies such writes.
	RecordWrite func(upstream string, write container.Write) error

	Recorder *Recorder // nil unless what upstreams say is recorded
	Replay   *Replay   // nil unless a recording stands in for them
}

// A Profile is as much of a session as decides what an upstream's sandbox sees.
type Profile struct {
	Agent    string
	ReadOnly bool
}

// A Listener hears of the notifications that concern no one call.
type Listener func(method string, params rawjson.Object)

// A Hub is all the upstreams of one process. It starts each when it is first needed.
type Hub struct {
	options  Options
	secrets  secrets
	pins     pinStore
	listener atomic.Pointer[Listener]
	life     context.Context
	end      context.CancelFunc
	working  sync.WaitGroup

	mu        sync.Mutex // guards the rest; taken before any server's
	loaded    *config.Loaded
	servers   []*server  // by name
	catalogue *Catalogue // nil if it is out of date
}

// New returns a hub that has started nothing. Close it when done.
func New(options Options) *Hub {
	h := &Hub{options: options}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// Start starts every upstream, side by side, and from then on keeps them running and current.
func (h *Hub) Start(listener Listener) {
	h.listener.Store(&listener)
	h.background(func() {
		for running := true; running; running = sleep(h.life, upkeep) {
			for _, s := range h.current(h.options.Config()) {
				s.primary.revive()
				s.noticeLock()
			}
		}
	})
}

// background runs work that Close waits for, unless it is too late.
func (h *Hub) background(work func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return false
	}
	h.working.Go(work)
	return true
}

// Close stops every upstream.
func (h *Hub) Close() {
	h.mu.Lock()
	h.end()
	servers := h.servers
	h.mu.Unlock()
	h.working.Wait()
	for _, s := range servers {
		if s.packageTool() != nil {
			s.pruneInstallations()
		}
	}
}

// current returns the servers of a configuration. One whose entry has changed starts again.
func (h *Hub) current(loaded *config.Loaded) []*server {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.loaded == loaded {
		return h.servers
	}
	if loaded = h.options.Config(); h.loaded == loaded { // the caller's was older
		return h.servers
	}
	old := h.servers
	h.servers, h.catalogue = nil, nil
	for _, name := range slices.Sorted(maps.Keys(loaded.Servers)) {
		if i := slices.IndexFunc(old, func(s *server) bool { return s.name == name && reflect.DeepEqual(s.written, loaded.Servers[name]) }); i >= 0 {
			h.servers = append(h.servers, old[i])
		} else {
			h.servers = append(h.servers, newServer(h, name, loaded.Servers[name]))
		}
	}
	for _, s := range old {
		if !slices.Contains(h.servers, s) {
			s.end()
		}
	}
	if h.loaded != nil && len(old)+len(h.servers) > 0 {
		go h.changed(toolsChanged, promptsChanged, resourcesChanged)
	}
	h.loaded = loaded
	return h.servers
}

const (
	toolsChanged     = "notifications/tools/list_changed"
	promptsChanged   = "notifications/prompts/list_changed"
	resourcesChanged = "notifications/resources/list_changed"
)

func (h *Hub) changed(notifications ...string) {
	h.mu.Lock()
	h.catalogue = nil
	h.mu.Unlock()
	for _, method := range notifications {
		h.tell(method, nil)
	}
}

func (h *Hub) tell(method string, params rawjson.Object) {
	if listener := h.listener.Load(); listener != nil {
		(*listener)(method, params)
	}
}

func (h *Hub) named(name string) (*server, error) {
	var names []string
	for _, s := range h.current(h.options.Config()) {
		if names = append(names, s.name); s.name == name {
			return s, nil
		}
	}
	return nil, fmt.Errorf("mcpServers has no entry %.80q; it has: %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

// Catalogue starts what has not started, waits a short while for it, and returns what is on offer.
func (h *Hub) Catalogue(ctx context.Context) *Catalogue {
	servers := h.current(h.options.Config())
	for _, s := range servers {
		s.primary.revive()
	}
	for _, s := range servers {
		s.awaitFirstStart(ctx, listPatience)
		s.noticeLock()
	}
	return h.snapshot()
}

// Settle waits until each upstream has started or failed to.
func (h *Hub) Settle(ctx context.Context) {
	h.Catalogue(ctx)
	for _, s := range h.current(h.options.Config()) {
		s.awaitFirstStart(ctx, s.entry.StartupTimeout+brief)
	}
}

func (h *Hub) snapshot() *Catalogue {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.catalogue == nil {
		h.catalogue = newCatalogue(h.servers, h.options.Reserved)
	}
	return h.catalogue
}

// Find returns what a call of name would run, starting only the upstreams that
// may have it. Without an error, nil means that none has.
func (h *Hub) Find(ctx context.Context, loaded *config.Loaded, name string) (*Tool, error) {
	servers := h.current(loaded)
	if prefix, method, ok := splitMethod(name); ok {
		if i := slices.IndexFunc(servers, func(s *server) bool { return s.label == prefix }); i >= 0 {
			return servers[i].method(method), nil
		}
		return nil, nil
	}
	if tool := h.snapshot().tools[name]; tool != nil && tool.server.isSettled() {
		return tool, nil
	}
	candidates := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return !s.mayOffer(name) })
	slices.SortStableFunc(candidates, func(a, b *server) int { return len(b.prefix) - len(a.prefix) })
	var failure error
	for _, s := range candidates {
		_, err := s.primary.connect(ctx)
		s.noticeLock()
		s.awaitRefresh(ctx)
		catalogue := h.snapshot()
		if tool := catalogue.tools[name]; tool != nil && tool.server == s {
			return tool, s.failed(err)
		} else if catalogue.held[name] == s {
			return nil, fmt.Errorf("%s is new or has changed since it was pinned, and is held back; ask the user to review it with `mcp-runtime lock`", name)
		}
		if err != nil {
			failure = cmp.Or(failure, s.failed(err))
		} else if s.prefix != "" {
			failure = cmp.Or(failure, fmt.Errorf("there is no tool %.80q: the upstream %s does not offer it, or no longer does; list the tools again", name, s.name))
		}
	}
	return nil, failure
}

// A Status describes one upstream.
type Status struct {
	Name   string
	OK     bool
	Detail string // for a fault, with the fix
}

// Statuses describes each upstream as it is now.
func (h *Hub) Statuses() (statuses []Status) {
	servers := h.current(h.options.Config())
	catalogue := h.snapshot()
	for _, s := range servers {
		s.noticeLock()
		statuses = append(statuses, s.status(catalogue))
	}
	return statuses
}

// Listed returns a tool of the catalogue as it is now, or nil.
func (h *Hub) Listed(name string) *Tool { return h.snapshot().tools[name] }
