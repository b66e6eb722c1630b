// Package egress carries a sandbox's TCP connections to the hosts that its
// caller allows. It decides nothing, except that an address which is not public
// needs a word of its own. Programs need no proxy settings.
package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"mcp-runtime/container"
)

const (
	// maxConnections is how many one sandbox may have open to the outside.
	maxConnections = 1024
	// greetingPatience is how long a client gets to speak first, where what it says decides the way out.
	greetingPatience = 300 * time.Millisecond
)

// Options say where a sandbox's connections may go. The functions are called side by side.
type Options struct {
	// Route decides one connection of a process tree. Nil refuses it.
	Route func(tree uint64, to Endpoint) *Route
	// Failed hears of an allowed connection or request that did not get through.
	Failed func(tree uint64, to Endpoint, err error)
	// Listens hears of a port that a command starts to listen on. Nil means that nobody cares.
	Listens func(tree uint64, port uint16)

	Trust *Trust
	Proxy func(*http.Request) (*url.URL, error) // nil means this process's HTTPS_PROXY, HTTP_PROXY and NO_PROXY
}

// A Route is how an allowed connection goes on. The zero Route relays it to a public address.
type Route struct {
	// Reaches reports whether an address that is not public may be reached. Nil means that none may.
	Reaches func(address Endpoint, class Class) bool
	// Until, if set, ends the connection with it.
	Until context.Context

	// At most one of these is set.
	Sites   []*Site            // the connection is HTTP, and may carry only their requests
	Sandbox *container.Sandbox // it goes to that sandbox's localhost
	Serve   func(context.Context, net.Conn)
}

// A Gateway is one sandbox's way out, and in.
type Gateway struct {
	sandbox *container.Sandbox
	options Options
	names   names
	slots   chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Attach serves a prepared sandbox. Close the Gateway before the sandbox.
func Attach(sandbox *container.Sandbox, options Options) (*Gateway, error) {
	if options.Proxy == nil {
		options.Proxy = http.ProxyFromEnvironment
	}
	if options.Listens == nil {
		options.Listens = func(uint64, uint16) {}
	}
	g := &Gateway{sandbox: sandbox, options: options, names: names{numbers: map[string]int{}}, slots: make(chan struct{}, maxConnections)}
	queries, err := sandbox.ListenUDP(netip.AddrPortFrom(netip.MustParseAddr(NameServer), 53))
	if err != nil {
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	context.AfterFunc(g.ctx, func() { queries.Close() })
	g.workers.Go(func() { g.names.serve(queries) })
	if err := sandbox.WatchSockets(g.connect, options.Listens); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Close ends every connection and published port.
func (g *Gateway) Close() {
	g.cancel()
	g.workers.Wait()
}

// takeSlot reports whether there is room for a connection, which must then give its slot back.
func (g *Gateway) takeSlot() bool {
	select {
	case g.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (g *Gateway) connect(attempt *container.Connect) {
	to := g.names.endpoint(attempt.Address)
	route := g.options.Route(attempt.Tree, to)
	if route == nil || g.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(cmp.Or(route.Until, g.ctx))
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	failed := func(err error) {
		if ctx.Err() == nil {
			g.options.Failed(attempt.Tree, to, err)
		}
	}
	if !g.takeSlot() {
		failed(fmt.Errorf("%d connections are open already", maxConnections))
		return
	}
	defer func() { <-g.slots }()

	// A local port answers at once, so whoever waits for it to open can be told the truth.
	var far net.Conn
	var err error
	if route.Sandbox != nil {
		far, err = route.Sandbox.Dial(ctx, to.Port)
	} else if to.Host == Localhost && route.Sites == nil {
		far, err = route.dialDirect(ctx, to)
	}
	if err != nil {
		failed(err)
		return
	} else if far != nil {
		defer far.Close()
	}
	near, err := attempt.Accept()
	if err != nil {
		failed(err)
		return
	}
	defer near.Close()
	defer context.AfterFunc(ctx, func() { near.Close() })()
	switch {
	case far != nil:
		Relay(ctx, near, far)
	case route.Serve != nil:
		route.Serve(ctx, near)
	default:
		if err := g.carry(ctx, *route, to, near, failed); err != nil {
			failed(err)
			_ = near.SetLinger(0) // a reset, which cannot pass for an empty answer
		}
	}
}

func (g *Gateway) carry(ctx context.Context, route Route, to Endpoint, near net.Conn, failed func(error)) error {
	proxy, err := g.proxyFor("http", to)
	if err != nil {
		return err
	}
	// Company proxies take plain HTTP as requests, and refuse to tunnel it.
	if route.Sites != nil || proxy != nil && to.Port != 443 {
		peeked := &bufferedConn{near, bufio.NewReader(near)}
		if route.Sites == nil && to.Port != 80 {
			_ = near.SetReadDeadline(time.Now().Add(greetingPatience))
		}
		greeting, _ := peeked.reader.Peek(4)
		_ = near.SetReadDeadline(time.Time{})
		if route.Sites != nil || isHTTP(greeting) {
			const handshakeRecord = 22
			g.serveHTTP(ctx, &exchange{gateway: g, route: route, to: to, secure: bytes.HasPrefix(greeting, []byte{handshakeRecord}), failed: failed}, peeked)
			return nil
		}
		near = peeked
	}
	far, err := g.dial(ctx, route, to)
	if err == nil {
		Relay(ctx, near, far)
	}
	return err
}

func isHTTP(greeting []byte) bool {
	return slices.Contains([]string{"GET ", "HEAD", "POST", "PUT ", "DELE", "PATC", "OPTI"}, string(greeting))
}

// Publish makes a port of the sandbox's localhost appear on the host's, until stop or Close.
// hostPort may be zero for any free one.
func (g *Gateway) Publish(port, hostPort uint16) (actual uint16, stop func(), err error) {
	if g.ctx.Err() != nil {
		return 0, nil, container.ErrGone
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(hostPort)})
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithCancel(g.ctx)
	context.AfterFunc(ctx, func() { listener.Close() })
	g.workers.Go(func() {
		for {
			near, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(50 * time.Millisecond) // out of descriptors
			case !g.takeSlot():
				near.Close()
			default:
				g.workers.Go(func() {
					defer func() { <-g.slots }()
					defer near.Close()
					if far, err := g.sandbox.Dial(ctx, port); err == nil {
						Relay(ctx, near, far)
					}
				})
			}
		}
	})
	return uint16(listener.Addr().(*net.TCPAddr).Port), func() { cancel(); listener.Close() }, nil
}
