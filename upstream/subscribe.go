package upstream

import (
	"context"
	"errors"
	"maps"

	"mcp-runtime/internal/rawjson"
)

// A subscription is the clients' interest in one resource.
type subscription struct {
	count int
	stop  func() // ends it on the current connection
}

func (s *server) hasSubscribers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.subscriptions) > 0
}

// Subscribe has the hub's listener told of changes to a resource, until unsubscribe is called.
func (t *Tool) Subscribe(ctx context.Context, uri string) (unsubscribe func(), err error) {
	s := t.server
	l, err := s.primary.connect(ctx)
	if err == nil && !l.offers("resources").IsTrue("subscribe") {
		err = errors.New("it offers no subscriptions")
	}
	if err != nil {
		return nil, s.failed(err)
	}
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	s.mu.Lock()
	shared := s.subscriptions[uri]
	s.mu.Unlock()
	if shared == nil {
		shared = new(subscription)
		if shared.stop, err = s.subscribeOn(l.conn, uri); err != nil {
			return nil, s.failed(err)
		}
		s.mu.Lock()
		s.subscriptions[uri] = shared
		s.mu.Unlock()
	}
	shared.count++
	return func() {
		s.refreshing.Lock()
		defer s.refreshing.Unlock()
		if shared.count--; shared.count == 0 {
			s.mu.Lock()
			delete(s.subscriptions, uri)
			s.mu.Unlock()
			shared.stop()
		}
	}, nil
}

func (s *server) subscribeOn(c *conn, uri string) (stop func(), err error) {
	if isStateless(c.protocol()) {
		ctx, cancel := context.WithCancel(c.life)
		s.hub.background(func() {
			c.listenTo(ctx, rawjson.Object{}.With("resourceSubscriptions", rawjson.Array([][]byte{rawjson.Quote(uri)})))
		})
		return cancel, nil
	}
	ask := func(method string) error {
		_, err := c.call(c.life, request{method: method, params: rawjson.Object{}.WithText("uri", uri), timeout: listPatience})
		return err
	}
	return func() { _ = ask("resources/unsubscribe") }, ask("resources/subscribe")
}

// resubscribe carries the subscriptions over to a new connection. It needs s.refreshing.
func (s *server) resubscribe(c *conn) {
	s.mu.Lock()
	subscriptions := maps.Clone(s.subscriptions)
	s.mu.Unlock()
	for uri, shared := range subscriptions {
		shared.stop, _ = s.subscribeOn(c, uri) // the resource may be gone
	}
}
