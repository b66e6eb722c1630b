package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/upstream"
)

const (
	// recheckInterval is how soon a changed folder, lock or trust takes effect. Until then the checked copy runs.
	recheckInterval = time.Second
	// rest is how long a plugin that is not critical is left out after it has timed out, so that not every call waits.
	rest = 30 * time.Second
)

// Options are the same for all of a process's plugins.
type Options struct {
	Dirs   xdg.Dirs
	Config config.Options
	Hub    func() *upstream.Hub // whose configuration comes through [Host.Extend]

	// Candidate, if set, names the plugins that run whatever their pins say. It is for trying a change out.
	Candidate func(name string) bool
}

// A Host is all the plugins of one process. It costs nothing while there are none.
type Host struct {
	options Options
	current atomic.Pointer[Set]
	life    context.Context
	end     context.CancelFunc

	observing sync.WaitGroup
	watching  sync.WaitGroup

	queues   sync.Mutex // guards the next two
	open     []chan *observation
	draining bool

	mu      sync.Mutex // guards the rest, and is held while current is replaced
	states  map[string]*state
	watched bool
	closed  bool
}

// A Set is the plugins at one moment. It must not be changed, and nil is the empty set.
type Set struct {
	Loaded   *config.Loaded // with the plugins among its servers
	Plugins  []*Running     // the critical ones last, so that they see what the others have made of a call
	Versions []string

	base *config.Loaded
}

// A Running is a plugin in a set.
type Running struct {
	*Plugin
	*state
	host   *Host
	loaded *config.Loaded
}

// state outlasts changes of the configuration.
type state struct {
	queue     chan *observation // guarded by Host.queues
	queued    atomic.Int64      // bytes
	lapse     atomic.Pointer[error]
	restUntil atomic.Pointer[time.Time]
}

// New returns a host that has looked at nothing yet. Close it before the hub.
func New(options Options) *Host {
	h := &Host{options: options, states: map[string]*state{}}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// Extend returns the configuration with its plugins among the servers.
func (h *Host) Extend(base *config.Loaded) *config.Loaded {
	if set := h.For(base); set != nil {
		return set.Loaded
	}
	return base
}

// For returns the plugins of a configuration.
func (h *Host) For(base *config.Loaded) *Set {
	set := h.current.Load()
	if set == nil && len(base.Plugins) == 0 || set != nil && set.base == base {
		return set
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if set = h.current.Load(); set == nil || set.base != base {
		set = h.inspect(base)
		h.current.Store(set)
	}
	if !h.watched && !h.closed {
		h.watched = true
		h.watching.Go(h.watch)
	}
	return set
}

// inspect needs h.mu.
func (h *Host) inspect(base *config.Loaded) *Set {
	if len(base.Plugins) == 0 {
		return nil
	}
	set := &Set{Loaded: new(*base), base: base}
	set.Loaded.Servers = map[string]config.Server{}
	maps.Copy(set.Loaded.Servers, base.Servers)
	for _, name := range slices.Sorted(maps.Keys(base.Plugins)) {
		p := Inspect(h.options.Config, name, base.Plugins[name])
		if h.options.Candidate != nil && h.options.Candidate(name) && p.Unusable == nil && p.Withheld == nil {
			p.Mismatch, p.Critical = nil, true // so that any fault shows
		}
		_, taken := base.Servers[name]
		if taken {
			p.Unusable = errors.New("mcpServers has an entry of the same name; rename one")
		} else if p.Problem() == nil {
			p.Unusable = p.prepare(h.options.Dirs, h.options.Candidate == nil)
		}
		if !taken {
			set.Loaded.Servers[name] = p.server()
		}
		if h.states[name] == nil {
			h.states[name] = new(state)
		}
		set.Plugins, set.Versions = append(set.Plugins, &Running{p, h.states[name], h, set.Loaded}), append(set.Versions, p.String())
	}
	rank := map[bool]int{true: 1}
	slices.SortStableFunc(set.Plugins, func(a, b *Running) int { return rank[a.Critical] - rank[b.Critical] })
	return set
}

func (h *Host) watch() {
	for pause := recheckInterval; ; {
		select {
		case <-h.life.Done():
			return
		case <-time.After(pause):
		}
		started := time.Now()
		h.recheck()
		pause = recheckInterval + 20*time.Since(started) // large folders are looked at less often
	}
}

func (h *Host) recheck() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.current.Load(); old != nil {
		if set := h.inspect(old.base); !slices.Equal(set.Versions, old.Versions) || !reflect.DeepEqual(set.Loaded.Servers, old.Loaded.Servers) {
			h.current.Store(set)
		}
	}
}

// Ready starts the plugin if it is not running, and says why it cannot do its work, or last could not.
func (r *Running) Ready(ctx context.Context, agent string) error {
	_, err := r.Call(ctx, "", agent, nil)
	return err
}

// TakeLapse returns, once, why an event did not reach the plugin.
func (r *Running) TakeLapse() error {
	if r.lapse.Load() != nil {
		if err := r.lapse.Swap(nil); err != nil {
			return *err
		}
	}
	return nil
}

// Call calls a hook, for a session of that agent.
func (r *Running) Call(ctx context.Context, hook, agent string, arguments []byte) (rawjson.Object, error) {
	if err := r.Problem(); err != nil {
		return nil, fmt.Errorf("it is disabled: %w", err)
	} else if until := r.restUntil.Load(); until != nil && !r.Critical && time.Now().Before(*until) {
		return nil, fmt.Errorf("it was too slow, and is left out for %s", rest)
	}
	timeout, started := cmp.Or(r.Entry.Timeout, r.Manifest.Timeout), time.Now()
	answer, err := r.host.options.Hub().CallHook(ctx, r.loaded, upstream.Hook{Plugin: r.Name, Name: hook, Agent: agent, Arguments: arguments, Timeout: timeout})
	if err != nil && ctx.Err() == nil && time.Since(started) >= timeout {
		r.restUntil.Store(new(time.Now().Add(rest)))
	}
	return answer, err
}

// Has reports whether any plugin has a hook, for calls of a tool if that is not empty.
func (s *Set) Has(hook, tool string) bool {
	return s != nil && slices.ContainsFunc(s.Plugins, func(r *Running) bool { return r.Has(hook, tool) })
}
