package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/rawjson"
)

// Limits on one upstream's lists.
const (
	maxListed     = 10_000
	maxPages      = 1000
	maxListBytes  = 32 << 20
	refreshPause  = 100 * time.Millisecond // between two refreshes, however often it asks
	maxProblems   = 5
	maxFirstReads = 3
)

// An offer is what an upstream lists. Its parts are replaced, never changed.
type offer struct {
	live        bool           // it came from the upstream, and not from the pins alone
	offered     []definition   // every sound tool
	tools, held []definition   // those that match their pins, and the others
	lock        hostfile.Stamp // of the lock file that they were compared with

	prompts, resources, templates []rawjson.Object
	hasResources                  bool
	problems                      map[string][]string // by what they concern
}

func (s *server) changeOffer(change func(*offer)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.offer)
}

func (o *offer) report(topic string, problems ...string) {
	if len(problems) > maxProblems {
		problems = append(problems[:maxProblems], fmt.Sprintf("and %d more", len(problems)-maxProblems))
	}
	all := map[string][]string{}
	maps.Copy(all, o.problems)
	all[topic], o.problems = problems, all
}

// list drains the pages of a list. An upstream that lacks the method has an empty one.
func (c *conn) list(ctx context.Context, method, key string) (items [][]byte, err error) {
	var params rawjson.Object
	for pages, size := 0, 0; pages < maxPages && size < maxListBytes && len(items) <= maxListed; pages++ {
		page, err := c.request(ctx, request{method: method, params: params})
		if refusal, ok := errors.AsType[*remoteError](err); ok && string(refusal.Get("code")) == fmt.Sprint(codeMethodNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		items, size = append(items, rawjson.Elements(page.Get(key))...), size+len(page.Get(key))
		if page.Text("nextCursor") == "" && len(items) <= maxListed {
			return items, nil
		}
		params = params.With("cursor", page.Get("nextCursor"))
	}
	return nil, fmt.Errorf("%s goes on past %d entries, %d pages or %d MiB", method, maxListed, maxPages, maxListBytes>>20)
}

// listObjects returns the entries that have a name and a text under id. A failure costs only this list.
func (s *server) listObjects(ctx context.Context, c *conn, capability, method, key, id string) (objects []rawjson.Object) {
	if c.offers(capability) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	items, err := c.list(ctx, method, key)
	var problems []string
	if err != nil {
		problems = append(problems, err.Error())
	}
	for _, item := range items {
		if object, _ := rawjson.Parse(item); object.Text(id) != "" && object.Get("name") != nil {
			objects = append(objects, object)
		} else {
			problems = append(problems, fmt.Sprintf("an entry of %s lacks its name or %s", method, id))
		}
	}
	s.changeOffer(func(o *offer) { o.report(method, problems...) })
	return objects
}

// fetch reads the lists that a notification names. It needs s.refreshing.
func (s *server) fetch(ctx context.Context, c *conn, changed string) error {
	switch changed {
	case promptsChanged:
		prompts := s.listObjects(ctx, c, "prompts", "prompts/list", "prompts", "name")
		s.changeOffer(func(o *offer) { o.prompts = prompts })
	case resourcesChanged:
		resources := s.listObjects(ctx, c, "resources", "resources/list", "resources", "uri")
		templates := s.listObjects(ctx, c, "resources", "resources/templates/list", "resourceTemplates", "uriTemplate")
		s.changeOffer(func(o *offer) {
			o.resources, o.templates, o.hasResources = resources, templates, c.offers("resources") != nil
		})
	default:
		items, err := c.list(ctx, "tools/list", "tools")
		if _, refused := errors.AsType[*remoteError](err); err != nil && (!refused || c.offers("tools") != nil) {
			return err
		}
		offered, problems := checkTools(items)
		s.changeOffer(func(o *offer) {
			o.offered = offered
			o.report("tools/list", problems...)
		})
	}
	return nil
}

// takeOffer reads all the lists of a new connection, and asks to hear of changes.
func (s *server) takeOffer(ctx context.Context, c *conn) error {
	if s.isReplayed() {
		s.offerRecorded()
		return nil
	}
	if isStateless(c.protocol()) {
		var wanted rawjson.Object
		for _, list := range []string{"tools", "prompts", "resources"} {
			if c.offers(list).IsTrue("listChanged") {
				wanted = wanted.With(list+"ListChanged", []byte("true"))
			}
		}
		if wanted != nil {
			s.hub.background(func() { c.listenTo(c.life, wanted) })
		}
	}
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	// Some servers add tools just after the handshake. Those belong to the first use, too.
	changed := []string{toolsChanged, promptsChanged, resourcesChanged}
	for read := 0; len(changed) > 0; read++ {
		for _, list := range changed {
			if err := s.fetch(ctx, c, list); err != nil {
				return err
			}
		}
		if changed = nil; read < maxFirstReads {
			changed = s.takeStale()
		}
	}
	s.comparePins()
	s.resubscribe(c)
	s.hub.changed(toolsChanged, promptsChanged, resourcesChanged)
	return nil
}

func (s *server) takeStale() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.stale)
	return slices.Collect(maps.Keys(s.stale))
}

// markStale has a list read again, in the background.
func (s *server) markStale(changed string) {
	s.mu.Lock()
	s.stale[changed] = true
	idle := s.fresh == nil
	s.fresh = cmp.Or(s.fresh, make(chan struct{}))
	s.mu.Unlock()
	if idle {
		s.hub.background(s.refresh)
	}
}

func (s *server) refresh() {
	for more := true; more; more = more && sleep(s.life, refreshPause) {
		if l, err := s.primary.connect(s.life); err == nil {
			s.refreshFrom(l.conn)
		} else {
			s.takeStale() // the next start reads everything
		}
		s.mu.Lock()
		close(s.fresh)
		if s.fresh, more = nil, len(s.stale) > 0; more {
			s.fresh = make(chan struct{})
		}
		s.mu.Unlock()
	}
}

func (s *server) refreshFrom(c *conn) {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	ctx, cancel := context.WithTimeout(c.life, s.entry.CallTimeout)
	defer cancel()
	changed := s.takeStale()
	for _, list := range changed {
		if err := s.fetch(ctx, c, list); errors.Is(err, errNotSent) {
			c.end(err)
		} else if err != nil {
			// What it would now run under the old names is unknown.
			s.changeOffer(func(o *offer) {
				o.offered = nil
				o.report("tools/list", err.Error())
			})
		}
	}
	s.comparePins()
	s.hub.changed(changed...)
}

// awaitRefresh waits for a change that has been announced to be read.
func (s *server) awaitRefresh(ctx context.Context) {
	s.mu.Lock()
	fresh := s.fresh
	s.mu.Unlock()
	if fresh != nil {
		select {
		case <-fresh:
		case <-ctx.Done():
		case <-s.life.Done():
		}
	}
}
