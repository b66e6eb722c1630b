package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/xdg"
)

// A server is one entry of mcpServers, until that changes.
type server struct {
	hub     *Hub
	name    string
	prefix  string // empty if its tools keep their names
	label   string // the prefix, or what it would be
	origin  []byte // for _meta
	written config.Server
	entry   config.Server // with its variables filled in
	problem error         // that keeps it from starting
	dir     string        // of its home, log and login
	log     *contained.Log
	remote  func() (*remote, error)
	primary *instance // whose lists are the catalogue's
	created time.Time
	life    context.Context
	end     context.CancelFunc

	plan atomic.Pointer[launchPlan] // the latest start's; nil if its program is not pinned

	refreshing sync.Mutex // held while lists are fetched or compared with the pins

	mu            sync.Mutex // guards the rest; taken after any instance's
	offer         offer
	stale         map[string]bool // lists that it has said have changed, by notification
	fresh         chan struct{}   // closed once none is stale; nil if none is
	others        map[scope]*instance
	subscriptions map[string]*subscription
}

func newServer(h *Hub, name string, entry config.Server) *server {
	s := &server{
		hub: h, name: name, written: entry, created: time.Now(), prefix: legalPrefix(name), label: legalPrefix(name),
		origin: rawjson.Object{}.WithText("upstream", name).With("untrusted", []byte("true")).JSON(),
		dir:    filepath.Join(h.options.Dirs.State, "upstreams", legalPrefix(name)+"-"+xdg.Key(entry.File, name)),
		stale:  map[string]bool{}, others: map[scope]*instance{}, subscriptions: map[string]*subscription{},
	}
	if entry.Prefix != nil && *entry.Prefix == "" {
		s.prefix = ""
	} else if entry.Prefix != nil {
		s.prefix, s.label = legalPrefix(*entry.Prefix), legalPrefix(*entry.Prefix)
	}
	s.life, s.end = context.WithCancel(h.life)
	s.log = &contained.Log{Path: filepath.Join(s.dir, "log"), Clean: h.secrets.hide}
	s.entry, s.problem = (&expander{secrets: &h.secrets, home: h.options.Dirs.Home, workspace: h.options.Workspace}).entry(entry)
	if s.isReplayed() {
		s.problem = nil // it needs none of its variables
	}
	if i := slices.IndexFunc(h.servers, func(other *server) bool { return other.label == s.label && !other.entry.Disabled }); i >= 0 {
		s.problem = fmt.Errorf("it would have the same prefix as %s; give it another with `prefix:`", h.servers[i].name)
	}
	if entry.Plugin != nil && entry.Plugin.Problem != "" {
		s.problem = errors.New(entry.Plugin.Problem)
	}
	if entry.Disabled {
		s.problem = errors.New("it is disabled")
	}
	s.remote = sync.OnceValues(s.newRemote)
	s.primary = s.newInstance(s.life, s.scopeFor(h.options.Profile))
	return s
}

func (s *server) newRemote() (*remote, error) {
	address, err := url.Parse(s.entry.URL)
	if s.problem != nil || err != nil || address.Host == "" {
		return nil, cmp.Or(s.problem, errors.New("its url is no URL once its variables are filled in"))
	}
	r := &remote{name: s.name, url: address, header: http.Header{}, client: newClient()}
	for name, value := range s.entry.Headers {
		r.header.Set(name, value)
	}
	if r.header.Get("Authorization") == "" {
		r.login = &login{name: s.name, path: filepath.Join(s.dir, "login-"+xdg.Key(s.entry.URL)+".json"), secrets: &s.hub.secrets, client: r.client}
	}
	return r, nil
}

// failed names the upstream in an error, and keeps secrets out of it.
func (s *server) failed(err error) error {
	if err == nil {
		return nil
	}
	kind := "upstream"
	if s.entry.Plugin != nil {
		kind = "plugin"
	}
	return fmt.Errorf("the %s %s: %w", kind, s.name, s.hub.secrets.hideInError(err))
}

func (s *server) mayOffer(name string) bool {
	return s.prefix == "" || strings.HasPrefix(name, s.prefix+"_")
}

// isSettled reports whether its part of the catalogue is what it offers now.
func (s *server) isSettled() bool {
	s.mu.Lock()
	settled := s.offer.live && s.fresh == nil
	s.mu.Unlock()
	return settled && s.primary.running() != nil
}

func (s *server) currentOffer() offer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.offer
}

// awaitFirstStart waits until patience after the server was made. If it is
// still starting then, its pinned tools stand in, for clients that list only once.
func (s *server) awaitFirstStart(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithDeadline(ctx, s.created.Add(patience))
	defer cancel()
	select {
	case <-s.primary.tried:
	case <-ctx.Done():
		s.offerPinned()
	}
}

// notified handles what an instance says outside any call.
func (s *server) notified(from *instance, method string, params rawjson.Object) {
	switch method {
	case toolsChanged, promptsChanged, resourcesChanged:
		if from == s.primary {
			s.markStale(method)
		}
	case "notifications/resources/updated":
		if from == s.primary && s.hasSubscribers() {
			s.hub.tell(method, params)
		}
	case "notifications/message":
		fmt.Fprintf(s.log, "%s: %s\n", params.Text("level"), params.Get("data"))
		if c := from.running(); c != nil && from.scope.session == "" && !c.isBusy() {
			s.hub.tell(method, s.mark(params))
		}
	}
}

// OriginKey is the key of _meta that says which upstream something came from.
const OriginKey = "mcp-runtime/origin"

// mark adds the origin, and removes what could pass for the protocol's word or ours.
func (s *server) mark(object rawjson.Object) rawjson.Object {
	meta := object.Object("_meta").Without(func(key string) bool {
		return strings.HasPrefix(key, "mcp-runtime/") || key == MetaPrefix+"serverInfo" || key == MetaPrefix+"subscriptionId"
	})
	return object.With("_meta", meta.With(OriginKey, s.origin).JSON())
}

func (s *server) status(catalogue *Catalogue) Status {
	state, err := s.primary.state()
	if s.entry.Disabled {
		return Status{s.name, true, "disabled"}
	} else if err != nil {
		return Status{s.name, false, s.hub.secrets.hide(err.Error())}
	}
	parts, offer := []string{state}, s.currentOffer()
	if s.entry.OnHost {
		parts = append(parts, "NOT CONTAINED (sandbox: false)")
	}
	if offer.live {
		count, size := 0, 0
		for _, tool := range catalogue.Tools {
			if tool.server == s {
				count, size = count+1, size+len(tool.Definition)
			}
		}
		parts = append(parts, fmt.Sprintf("%d tools in %v, %d prompts, %d resources", count, config.ByteSize(size), len(offer.prompts), len(offer.resources)+len(offer.templates)))
	}
	if len(offer.held) > 0 {
		parts = append(parts, fmt.Sprintf("%d new or changed tools are held back until the user runs `mcp-runtime lock`", len(offer.held)))
	}
	for _, key := range slices.Sorted(maps.Keys(offer.problems)) {
		parts = append(parts, offer.problems[key]...)
	}
	return Status{s.name, len(offer.held) == 0, s.hub.secrets.hide(strings.Join(parts, "; "))}
}
