package e2e

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sdkServer has count tools that say their request's Authorization, an image and a resource.
func sdkServer(count int) *mcp.Server {

	server := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	server.AddResource(&mcp.Resource{Name: "r", URI: "remote://r"}, nil)
	schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	for i := range count {
		server.AddTool(&mcp.Tool{Name: "t" + strconv.Itoa(i), InputSchema: schema}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			var a struct{ Image int }
			_ = json.Unmarshal(req.Params.Arguments, &a)
			text := "hello"
			if req.Extra != nil {
				text += " " + req.Extra.Header.Get("Authorization")
			}
			_ = server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: "remote://r"})
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}, &mcp.ImageContent{MIMEType: "image/png", Data: make([]byte, a.Image+1)}}}, nil
		})
	}
	return server
}

func streamable(server *mcp.Server, options mcp.StreamableHTTPOptions) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &options)
}

func serveHandler(t *testing.T, handler http.Handler) *httptest.Server {
	web := httptest.NewServer(handler)
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Config.Close()
	})
	return web
}

func serveTools(t *testing.T, count int) string {
	return serveHandler(t, streamable(sdkServer(count), mcp.StreamableHTTPOptions{Stateless: true})).URL
}

func TestRemoteUpstreams(t *testing.T) {
	t.Parallel()
	for name, newHandler := range map[string]func() http.Handler{
		"old":  func() http.Handler { return streamable(sdkServer(1), mcp.StreamableHTTPOptions{}) },
		"json": func() http.Handler { return streamable(sdkServer(1), mcp.StreamableHTTPOptions{JSONResponse: true}) },
		"new":  func() http.Handler { return streamable(sdkServer(1), mcp.StreamableHTTPOptions{Stateless: true}) },
		"sse": func() http.Handler {
			server := sdkServer(1)
			return mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return server }, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			var handler atomic.Pointer[http.Handler]
			handler.Store(new(newHandler()))
			web := serveHandler(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				assert.Equal(t, "Bearer dummy-static-key", req.Header.Get("Authorization"))
				(*handler.Load()).ServeHTTP(w, req)
			}))
			f.Env = append(f.Env, "KEY=dummy-static-key")
			f.Proxy(map[string]args{"m": {"url": web.URL, "headers": args{"Authorization": "Bearer ${KEY}"}}}, allowEverything...)
			var updates atomic.Int32
			c := f.Connect(route{Era: map[string]string{"new": oldEra}[name], Options: &mcp.ClientOptions{
				ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { updates.Add(1) },
			}})
			require.Contains(t, c.AwaitUpstreams(f), map[bool]string{true: newEra, false: oldEra}[name == "new"])

			result, text := c.Upstream("m_t0", args{"image": 5 << 20, "region": " Zürich"})
			require.NotContains(t, text, "dummy-static-key")
			require.Len(t, result.Content[1].(*mcp.ImageContent).Data, 5<<20+1)
			require.NoError(t, c.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "remote://r"}))
			awaitUpdate := func() {
				before := updates.Load()
				f.Await("an update", func() bool { return c.Says("m_t0", nil) != "" && updates.Load() > before })
			}
			awaitUpdate()

			handler.Store(new(newHandler())) // it restarts, and knows no session
			if name == "new" || name == "sse" {
				web.CloseClientConnections()
				f.Await("the loss to be noticed", func() bool {
					result, _ := c.Upstream("m_t0", nil)
					return !result.IsError
				})
			}
			c.Says("m_t0", nil)
			awaitUpdate()
		})
	}
}

func TestRemoteCallIsNeverRepeatedOrRedirected(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var calls, elsewhere atomic.Int32
	other := serveHandler(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { elsewhere.Add(1) }))
	inner := streamable(sdkServer(3), mcp.StreamableHTTPOptions{Stateless: true})
	web := serveHandler(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch req.Header.Get("Mcp-Name") {
		case "t1":
			calls.Add(1)
			panic(http.ErrAbortHandler)
		case "t2":
			http.Redirect(w, req, other.URL, http.StatusTemporaryRedirect)
		default:
			inner.ServeHTTP(w, req)
		}
	}))
	f.Proxy(map[string]args{"m": {"url": web.URL, "headers": args{"X-Api-Key": "dummy-key"}}}, allowEverything...)
	c := f.Serve()
	require.Contains(t, c.Errs("m_t1", nil), "outcome of the call is unknown")
	require.Contains(t, c.Errs("m_t2", nil), "not followed")
	c.Says("m_t0", nil)
	require.EqualValues(t, 1, calls.Load())
	require.Zero(t, elsewhere.Load())
}

// An authority is an upstream with its own authorization server, whose refresh tokens work once.
type authority struct {
	url string

	mu                sync.Mutex
	challenge         string
	access, refresh   string
	issued, refreshes int
	down              bool
}

func (a *authority) with(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

func serveAuthority(t *testing.T) *authority {
	a, mux := new(authority), http.NewServeMux()
	base := serveHandler(t, mux).URL
	a.url = base + "/mcp"
	reply := func(w http.ResponseWriter, status int, body args) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprint(w, asJSON(body))
	}
	mux.HandleFunc("/resource", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 200, args{"resource": a.url, "authorization_servers": []string{base}})
	})
	mux.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 200, args{"issuer": base, "authorization_endpoint": base + "/authorize", "token_endpoint": base + "/token", "registration_endpoint": base + "/register",
			"response_types_supported": []string{"code"}, "code_challenge_methods_supported": []string{"S256"}})
	})
	mux.HandleFunc("/register", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 201, args{"client_id": "client", "token_endpoint_auth_method": "none"})
	})
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, req *http.Request) {
		a.with(func() { a.challenge = req.FormValue("code_challenge") })
		http.Redirect(w, req, req.FormValue("redirect_uri")+"?code=granted&state="+url.QueryEscape(req.FormValue("state")), http.StatusFound)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, req *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		proof := sha256.Sum256([]byte(req.FormValue("code_verifier")))
		refreshing := req.FormValue("grant_type") == "refresh_token"
		switch {
		case a.down:
			reply(w, 503, nil)
			return
		case req.FormValue("resource") != a.url, refreshing && req.FormValue("refresh_token") != a.refresh,
			!refreshing && base64.RawURLEncoding.EncodeToString(proof[:]) != a.challenge:
			reply(w, 400, args{"error": "invalid_grant"})
			return
		case refreshing:
			a.refreshes++
		}
		a.issued++
		a.access, a.refresh = fmt.Sprint("dummy-access-", a.issued), fmt.Sprint("dummy-refresh-", a.issued)
		reply(w, 200, args{"access_token": a.access, "refresh_token": a.refresh, "token_type": "Bearer", "expires_in": 3600})
	})
	inner := streamable(sdkServer(1), mcp.StreamableHTTPOptions{Stateless: true})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, req *http.Request) {
		var allowed bool
		if a.with(func() { allowed = a.access != "" && req.Header.Get("Authorization") == "Bearer "+a.access }); allowed {
			inner.ServeHTTP(w, req)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+base+`/resource"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	return a
}

// SignIn runs `login`, and is the browser.
func (f *fixture) SignIn(name string) {
	login := f.Command(binary, "login", name, "--no-browser")
	stdout, _ := login.StdoutPipe()
	var stderr strings.Builder
	login.Stderr = &stderr
	require.NoError(f.t, login.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if address, err := url.Parse(lines.Text()); err == nil && address.Host != "" {
			for _, page := range []string{address.Query().Get("redirect_uri") + "?code=planted&state=guess", address.String()} {
				response, err := http.Get(page)
				require.NoError(f.t, err)
				response.Body.Close()
			}
		}
	}
	require.NoError(f.t, login.Wait(), stderr.String())
}

func TestOAuthLoginIsSharedAndRefreshedOnce(t *testing.T) {
	t.Parallel()
	f, a := newFixture(t), serveAuthority(t)
	f.Proxy(map[string]args{"m": {"url": a.url}}, allowEverything...)
	clients := []*client{f.Serve(), f.Serve()}
	require.Contains(t, clients[0].Errs("m_t0", nil), "`mcp-runtime login m`")
	f.SignIn("m")
	for _, c := range clients {
		require.Equal(t, "hello Bearer [redacted]", c.Says("m_t0", nil))
	}

	a.with(func() { a.access = "" })
	var calls sync.WaitGroup
	for i := range 10 {
		calls.Go(func() {
			result, err := clients[i%2].CallTool(t.Context(), &mcp.CallToolParams{Name: "m_t0"})
			assert.True(t, err == nil && !result.IsError, "%v %s", err, asJSON(result))
		})
	}
	calls.Wait()
	a.with(func() {
		assert.Equal(t, 1, a.refreshes)
		a.access, a.down = "", true
	})
	require.Contains(t, clients[0].Errs("m_t0", nil), "is kept")
	a.with(func() { a.down = false })
	clients[1].Says("m_t0", nil)
	require.NotRegexp(t, "dummy-(access|refresh)", f.State("login-"))
	require.Equal(t, "600\n", f.Host("stat -c %a ~/.local/state/mcp-runtime/upstreams/*/login-*.json"))

	require.Zero(t, f.CLI("login", "m", "--logout").Code)
	require.Contains(t, f.Serve().Errs("m_t0", nil), "`mcp-runtime login m`")
}
