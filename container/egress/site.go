package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

const maxRedirects = 10

// A Site is a set of HTTP requests that the gateway makes on a command's
// behalf, so that it can restrict them and add a secret that stays outside.
type Site struct {
	URL     *url.URL                 // the scheme, endpoint and folder that requests must be in
	Permits func(*http.Request) bool // nil means all of those
	Secret  Secret                   // zero for none
	Private bool                     // its requests may also reach private and loopback addresses
	// Login, if set, is asked for a secret once the server has demanded one.
	Login func(context.Context) Secret
	// Redirects, if set, has the gateway itself follow a download to the hosts that it accepts.
	Redirects func(Endpoint) bool

	mu sync.Mutex // guards Secret and Login, once the site is in use
}

// A Secret is a header. Whatever of it an answer repeats is masked.
type Secret struct {
	Header, Value string
	Parts         []string // of Value, that are secret by themselves
}

// BasicAuth is the secret for a user and password.
func BasicAuth(user *url.Userinfo) Secret {
	token := basicToken(user)
	return Secret{Header: "Authorization", Value: "Basic " + token, Parts: []string{token}}
}

func (s *Site) secret(ctx context.Context, demanded bool) Secret {
	s.mu.Lock()
	defer s.mu.Unlock()
	if demanded && s.Login != nil {
		s.Secret, s.Login = s.Login(ctx), nil
	}
	return s.Secret
}

func (s *Site) covers(r *http.Request) bool {
	folder := strings.TrimSuffix(s.URL.Path, "/")
	// Servers disagree on dots, backslashes, semicolons and twice-escaped text, so none may lead out of a folder.
	plain := path.Clean(r.URL.Path) == strings.TrimSuffix(r.URL.Path, "/") && !strings.ContainsAny(r.URL.Path, `\;%`)
	return r.URL.Scheme == s.URL.Scheme && EndpointOf(r.URL) == EndpointOf(s.URL) &&
		(folder == "" || plain && strings.HasPrefix(r.URL.Path+"/", folder+"/")) &&
		(s.Permits == nil || s.Permits(r))
}

// An exchange is the requests on one connection.
type exchange struct {
	gateway *Gateway
	route   Route
	to      Endpoint
	secure  bool
	failed  func(error)

	usual, private *http.Transport // apart, so that a private site's connection serves no other
}

func (g *Gateway) serveHTTP(ctx context.Context, x *exchange, conn net.Conn) {
	x.usual, x.private = g.transport(x.route), g.transport(Route{Reaches: func(address Endpoint, class Class) bool {
		return class != LinkLocal || x.route.Reaches != nil && x.route.Reaches(address, class)
	}})
	defer x.usual.CloseIdleConnections()
	defer x.private.CloseIdleConnections()
	if x.secure {
		secured := tls.Server(conn, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return g.options.Trust.certificate(x.to.Host)
		}})
		if err := secured.HandshakeContext(ctx); err != nil {
			x.failed(fmt.Errorf("the program did not accept the sandbox's certificate authority, which is in $SSL_CERT_FILE: %w", err))
			return
		}
		conn = secured
	}
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Transport: x, ErrorLog: quiet,
		// The connection says where a request goes, whatever its Host header claims.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.User, r.Out.URL.RawQuery = "http", x.to.String(), nil, r.In.URL.RawQuery
			if x.secure {
				r.Out.URL.Scheme = "https"
			}
			if EndpointOf(&url.URL{Scheme: r.Out.URL.Scheme, Host: r.In.Host}) != x.to {
				r.Out.Host = ""
			} else {
				r.Out.URL.Host = r.In.Host
			}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				x.failed(err)
			}
			status := http.StatusBadGateway
			if _, private := errors.AsType[*AddressError](err); private || errors.Is(err, errNotPermitted) {
				status = http.StatusForbidden
			}
			http.Error(w, fmt.Sprintf("mcp-runtime: %s: %v", x.to, err), status)
		},
	}
	listener := &singleListener{conn: conn, done: make(chan struct{})}
	server := &http.Server{
		ErrorLog: quiet, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			proxy.ServeHTTP(earlyHintDropper{w}, r)
			if listener.hijacked {
				listener.Close()
			}
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateHijacked:
				listener.hijacked = true
			case http.StateClosed:
				listener.Close()
			}
		},
	}
	_ = server.Serve(listener) // ends with the connection
}

// An earlyHintDropper keeps out 1xx answers, whose headers would pass unmasked.
type earlyHintDropper struct{ http.ResponseWriter }

func (w earlyHintDropper) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w earlyHintDropper) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}

// A singleListener lets an http.Server serve one connection.
type singleListener struct {
	conn            net.Conn
	taken, hijacked bool
	done            chan struct{}
	closing         sync.Once
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.taken {
		l.taken = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *singleListener) Addr() net.Addr { return l.conn.LocalAddr() }

func (l *singleListener) Close() error {
	l.closing.Do(func() { close(l.done) })
	return nil
}

func (g *Gateway) transport(route Route) *http.Transport {
	var proxies sync.Map
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: g.options.Trust.roots()}, TLSHandshakeTimeout: dialPatience,
		Proxy: func(r *http.Request) (*url.URL, error) {
			to := EndpointOf(r.URL)
			proxy, err := g.proxyFor(r.URL.Scheme, to)
			if proxy != nil {
				proxies.Store(EndpointOf(proxy), true)
				err = route.checkForProxy(r.Context(), to)
			}
			return proxy, err
		},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			to, _ := ParseEndpoint(address)
			if _, ok := proxies.Load(to); ok {
				return (&net.Dialer{Timeout: dialPatience}).DialContext(ctx, network, address)
			}
			return route.dialDirect(ctx, to)
		},
	}
}

var errNotPermitted = errors.New("is outside what was approved for this host")

// RoundTrip makes one of the command's requests.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	if x.route.Sites == nil {
		return x.usual.RoundTrip(r)
	}
	site := x.siteOf(r)
	// TRACE answers with the request itself.
	if site == nil || r.Method == http.MethodTrace || r.Method == http.MethodConnect {
		return nil, fmt.Errorf("%.10s %.100q %w", r.Method, r.URL.Path, errNotPermitted)
	}
	response, err := x.send(r, site)
	for hops := 0; err == nil && site.Redirects != nil && r.Method == http.MethodGet && response.StatusCode/100 == 3; hops++ {
		target, missing := response.Location()
		if missing != nil || EndpointOf(target) == x.to {
			break
		}
		response.Body.Close()
		if hops == maxRedirects || !site.Redirects(EndpointOf(target)) {
			return nil, fmt.Errorf("a redirect to %.100q %w", target.Host, errNotPermitted)
		}
		next := &http.Request{Method: r.Method, URL: target, Header: http.Header{"Accept": r.Header["Accept"], "User-Agent": r.Header["User-Agent"]}}
		response, err = x.usual.RoundTrip(next.WithContext(r.Context()))
	}
	secret := site.secret(r.Context(), false)
	if err != nil {
		return nil, maskError(err, secret)
	}
	mask(response, secret)
	return response, nil
}

// siteOf returns the site with the innermost folder, and of those the first.
func (x *exchange) siteOf(r *http.Request) *Site {
	sites := slices.DeleteFunc(slices.Clone(x.route.Sites), func(site *Site) bool { return !site.covers(r) })
	if len(sites) == 0 {
		return nil
	}
	return slices.MaxFunc(sites, func(a, b *Site) int { return cmp.Compare(len(a.URL.Path), len(b.URL.Path)) })
}

func (x *exchange) send(r *http.Request, site *Site) (*http.Response, error) {
	transport, secret := x.usual, site.secret(r.Context(), false)
	if site.Private {
		transport = x.private
	}
	response, err := transport.RoundTrip(withSecret(r, secret))
	if err != nil || response.StatusCode != http.StatusUnauthorized || secret.Header != "" {
		return response, err
	}
	if secret = site.secret(r.Context(), true); secret.Header == "" || r.Body != nil {
		return response, nil
	}
	response.Body.Close()
	return transport.RoundTrip(withSecret(r, secret))
}

func withSecret(r *http.Request, secret Secret) *http.Request {
	if secret.Header == "" {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set(secret.Header, secret.Value)
	// An answer can be masked only if it comes whole and in the clear. The transport asks for gzip, and undoes it.
	for _, name := range []string{"Accept-Encoding", "Range", "Upgrade", "Connection"} {
		r.Header.Del(name)
	}
	return r
}
