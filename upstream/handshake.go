package upstream

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
)

const (
	// StatelessSince is the first revision of MCP without a handshake or sessions.
	StatelessSince = "2026-07-28"
	lastStateful   = "2025-11-25"

	// MetaPrefix starts the keys of _meta that belong to the protocol.
	MetaPrefix = "io.modelcontextprotocol/"

	clientInfo = `{"name":"mcp-runtime","version":"1"}`
)

func isStateless(version string) bool { return version >= StatelessSince }

// errEndedByDiscovery means that the program may be an old one, which exits on a method that it does not know.
var errEndedByDiscovery = errors.New("it ended before it answered")

type greeting struct {
	result rawjson.Object
	err    error
}

// greet finds the era, unless pinned names one, and completes its handshake.
func (c *conn) greet(ctx context.Context, pinned string) error {
	if pinned != "" && !isStateless(pinned) {
		return c.openOld(c.initialize(ctx, pinned))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	discovered, initialized := make(chan greeting, 1), make(chan greeting, 1)
	go func() { discovered <- c.discover(ctx) }()
	initialize := sync.OnceFunc(func() { go func() { initialized <- c.initialize(ctx, lastStateful) }() })
	if _, overHTTP := c.transport.(*httpTransport); !overHTTP && pinned == "" {
		// Some old servers ignore what they do not know, which looks just like a slow start.
		defer time.AfterFunc(time.Second, initialize).Stop()
	}
	var discovery, old greeting
	select {
	case discovery = <-discovered:
	case old = <-initialized:
		initialized <- old
		select {
		case discovery = <-discovered:
		case <-time.After(brief / 4):
			discovery.err = errors.New("no answer")
		}
	}
	switch {
	case discovery.err == nil:
		c.settle(StatelessSince, discovery.result)
		return nil
	case pinned != "":
		return discovery.err
	}
	initialize()
	err := c.openOld(<-initialized)
	if _, isProgram := c.transport.(*stdioTransport); isProgram && err != nil && !c.alive() {
		return errEndedByDiscovery
	}
	return err
}

func (c *conn) settle(version string, greeting rawjson.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version, c.capabilities = version, greeting.Object("capabilities")
}

func (c *conn) discover(ctx context.Context) greeting {
	result, err := c.call(ctx, stateless(request{method: "server/discover"}))
	if err == nil && !slices.ContainsFunc(rawjson.Elements(result.Get("supportedVersions")), func(v []byte) bool { return rawjson.Text(v) == StatelessSince }) {
		err = fmt.Errorf("it does not speak %s; remove its protocol", StatelessSince)
	}
	return greeting{result, err}
}

// initialize declares the same for every client, since all share the connection and tools may depend on it.
func (c *conn) initialize(ctx context.Context, version string) greeting {
	capabilities := rawjson.Object{}.With("elicitation", []byte(`{"form":{},"url":{}}`)).With("sampling", []byte("{}"))
	if c.roots != nil {
		capabilities = capabilities.With("roots", []byte("{}"))
	}
	result, err := c.call(ctx, request{
		method: "initialize",
		params: rawjson.Object{}.WithText("protocolVersion", version).With("capabilities", capabilities.JSON()).With("clientInfo", []byte(clientInfo)),
	})
	return greeting{result, err}
}

func (c *conn) openOld(g greeting) error {
	version := g.result.Text("protocolVersion")
	if g.err != nil {
		return g.err
	} else if !slices.Contains(config.ProtocolVersions, version) {
		return fmt.Errorf("it speaks revision %.40q of MCP, which this release does not know", version)
	}
	c.settle(min(version, lastStateful), g.result)
	if err := c.notify("notifications/initialized", nil); err != nil {
		return err
	}
	if t, ok := c.transport.(*httpTransport); ok {
		opened, done := context.WithTimeout(c.life, brief/4) // some send no header before their first event
		go t.listen(done)
		<-opened.Done()
	}
	if c.offers("logging") != nil {
		// Each client's own level is applied later. An upstream that refuses only logs less.
		_, _ = c.call(c.life, request{method: "logging/setLevel", params: rawjson.Object{}.WithText("level", "debug"), timeout: brief})
	}
	return nil
}

// request is call in the era of the connection.
func (c *conn) request(ctx context.Context, r request) (rawjson.Object, error) {
	if isStateless(c.protocol()) {
		r = stateless(r)
	}
	return c.call(ctx, r)
}

// stateless adds what every request of the new era carries.
func stateless(r request) request {
	meta := r.params.Object("_meta").WithText(MetaPrefix+"protocolVersion", StatelessSince).With(MetaPrefix+"clientInfo", []byte(clientInfo))
	var capabilities rawjson.Object
	if r.caller != nil && r.caller.Relay != nil {
		if capabilities = r.caller.Relay.Capabilities; r.caller.Relay.LogLevel != "" {
			meta = meta.WithText(MetaPrefix+"logLevel", r.caller.Relay.LogLevel)
		}
	}
	r.params = r.params.With("_meta", meta.With(MetaPrefix+"clientCapabilities", capabilities.JSON()).JSON())
	if r.header = r.header.Clone(); r.header == nil {
		r.header = http.Header{}
	}
	r.header["Mcp-Protocol-Version"], r.header["Mcp-Method"] = []string{StatelessSince}, []string{r.method}
	if name := cmp.Or(r.params.Text("name"), r.params.Text("uri")); name != "" {
		r.header["Mcp-Name"] = []string{HeaderValue(name)}
	}
	return r
}

// HeaderValue spells a name or an argument as the new era's headers repeat it.
func HeaderValue(text string) string {
	const prefix, suffix = "=?base64?", "?="
	if strings.TrimSpace(text) != text || strings.HasPrefix(text, prefix) && strings.HasSuffix(text, suffix) ||
		strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + suffix
	}
	return text
}

// listenTo keeps a subscription of the new era open until ctx or the connection ends.
func (c *conn) listenTo(ctx context.Context, notifications rawjson.Object) {
	for pause := time.Second; c.alive(); pause = min(2*pause, time.Minute) {
		_, err := c.request(ctx, request{method: "subscriptions/listen", params: rawjson.Object{}.With("notifications", notifications.JSON())})
		if _, refused := errors.AsType[*remoteError](err); refused || err == nil || !sleep(ctx, pause) {
			return
		}
		c.notified("notifications/tools/list_changed", nil) // one may have been missed
	}
}

// responsive reports whether the upstream answers anything at all.
func (c *conn) responsive() bool {
	method := "ping"
	if isStateless(c.protocol()) {
		method = "server/discover"
	}
	_, err := c.request(c.life, request{method: method, timeout: brief})
	_, refused := errors.AsType[*remoteError](err)
	return err == nil || refused
}
