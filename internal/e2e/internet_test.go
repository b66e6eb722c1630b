package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/testtools"
)

// publicAddress counts as public, and exists only on an internet's own loopback.
const publicAddress = "11.0.0.1"

// An internet is a network namespace with no way out, in which the test's
// goroutine and all that it starts live. Its web server answers for every host.
type internet struct {
	*http.ServeMux
	t           *testing.T
	certificate tls.Certificate

	mu   sync.Mutex // guards seen
	seen []string
}

// publicHosts resolve to publicAddress. proxied.test does not resolve, and rebound.test leads to the loopback.
var publicHosts = []string{"web.test", "other.test", "api.test", "git.test", "packages.test", "store.test"}

// Internet moves the test into a namespace. The fixture's user trusts its certificate.
func (f *fixture) Internet() *internet {
	t := f.t
	if os.Geteuid() != 0 {
		t.Skip("only root can make a network namespace for one test")
	}
	ip := testtools.Path(t, "ip")
	runtime.LockOSThread() // for good, so the thread ends with the test
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWNS))
	require.NoError(t, unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""))
	for _, arguments := range []string{"link set lo up", "address add " + publicAddress + "/32 dev lo"} {
		require.NoError(t, exec.Command(ip, strings.Fields(arguments)...).Run())
	}
	f.ReplaceSystemFile("/etc/hosts", "127.0.0.1 localhost rebound.test\n"+publicAddress+" "+strings.Join(publicHosts, " ")+"\n")
	f.ReplaceSystemFile("/etc/resolv.conf", "nameserver 127.0.0.1\n")
	for _, settings := range []string{"/etc/npmrc", "/etc/pip.conf"} {
		if exists(settings) {
			f.ReplaceSystemFile(settings, "")
		}
	}

	w := &internet{ServeMux: http.NewServeMux(), t: t}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, DNSNames: append([]string{"proxied.test", "rebound.test"}, publicHosts...),
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	raw, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	w.certificate = tls.Certificate{Certificate: [][]byte{raw}, PrivateKey: key}
	f.Write("~/company.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: raw})))
	f.Env = append(f.Env, "SSL_CERT_FILE="+f.Path("~/company.crt"))

	w.HandleFunc("/hello", func(out http.ResponseWriter, r *http.Request) { fmt.Fprint(out, "hello from ", r.Host) })
	w.serve(w.Listen(":80"))
	w.serve(w.secure(w.Listen(":443")))
	return w
}

// ReplaceSystemFile shows content at path, in the internet's own mount namespace.
func (f *fixture) ReplaceSystemFile(path, content string) {
	f.Write(f.Root+path, content)
	require.NoError(f.t, unix.Mount(f.Root+path, path, "", unix.MS_BIND, ""))
}

func (w *internet) Listen(address string) net.Listener {
	listener, err := net.Listen("tcp4", address)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { listener.Close() })
	return listener
}

func (w *internet) secure(listener net.Listener) net.Listener {
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{w.certificate}})
}

func (w *internet) serve(listener net.Listener) {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.note(strings.TrimSpace(r.Method + " " + r.Host + r.URL.Path + " " + r.Header.Get("Authorization")))
		w.ServeHTTP(out, r)
	})}
	go server.Serve(listener) //nolint:errcheck // ends with the listener
	w.t.Cleanup(func() { server.Close() })
}

func (w *internet) note(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, line)
}

// Seen returns a line for each request since it was last called.
func (w *internet) Seen() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := strings.Join(w.seen, "\n")
	w.seen = nil
	return seen
}

// A handedListener accepts the connections that it is handed.
type handedListener struct {
	net.Listener
	conns chan net.Conn
	ended <-chan struct{}
}

func (l handedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ended:
		return nil, net.ErrClosed
	}
}

const proxyPassword = "dummy-proxy-password"

// CompanyProxy sets the user's proxy to one that wants a password and, like most, tunnels only to port 443.
func (w *internet) CompanyProxy(f *fixture) {
	listener := w.Listen("127.0.0.1:3128")
	tunnels := handedListener{listener, make(chan net.Conn), w.t.Context().Done()}
	w.serve(w.secure(tunnels))
	go http.Serve(listener, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { //nolint:errcheck // ends with the listener
		login := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
		_, password, _ := login.BasicAuth()
		w.note("proxy " + r.Method + " " + r.Host)
		switch {
		case password != proxyPassword:
			out.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			w.ServeHTTP(out, r)
		case !strings.HasSuffix(r.Host, ":443"):
			out.WriteHeader(http.StatusForbidden)
		default:
			conn, _, _ := http.NewResponseController(out).Hijack()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			tunnels.conns <- conn
		}
	}))
	address := "http://me:" + proxyPassword + "@127.0.0.1:3128"
	f.Env = append(f.Env, "https_proxy="+address, "http_proxy="+address)
}

// Get fetches from the host's loopback, on the test's own thread. It returns "" if nothing listens.
func (w *internet) Get(port string) string {
	conn, err := net.Dial("tcp4", "127.0.0.1:"+port)
	if err != nil {
		return ""
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)
	return string(body)
}

// Granted runs a command that asks, after one approval. It also returns what the person was shown.
func (c *client) Granted(f *fixture, command string) (r reply, shown string) {
	c.t.Helper()
	shown = f.Approve(c.Refused("ask", "bash_run", args{"command": command}).Approval)
	return c.Must("bash_run", args{"command": command}), shown
}

// offerIn returns the approval that a note offers.
func offerIn(t *testing.T, text string) string {
	t.Helper()
	match := regexp.MustCompile("mcp-runtime approve (\\w+)`").FindStringSubmatch(text)
	require.NotNil(t, match, text)
	return match[1]
}

// RequireUnseen fails if a secret is in what the runtime has stored, or can be found in the sandbox.
func (f *fixture) RequireUnseen(c *client, secrets ...string) {
	f.t.Helper()
	c.Out(unseen("sh -c 'tar c /run /tmp ~/.npmrc ~/.gitconfig ~/.config ~/.ssh ~/.netrc | cat - /proc/[0-9]*/environ >inside; true'"))
	inside := f.Read("inside")
	require.True(f.t, strings.Contains(inside, "MCP_RUNTIME_SANDBOX") && strings.Contains(inside, "audit=false"))
	stored := f.Host("grep -rah '' ~/.local/state/mcp-runtime")
	require.Contains(f.t, stored, `"kind":"network"`)
	require.False(f.t, slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(inside+stored, secret) }))
}
