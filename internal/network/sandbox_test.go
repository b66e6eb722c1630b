package network

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/container"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/testtools"
	"mcp-runtime/internal/xdg"
)

// A contained is a real sandbox with a network, as an upstream server has one.
type contained struct {
	*container.Sandbox
	t         *testing.T
	variables []string

	mu    sync.Mutex // guards notes
	notes []string
}

func (c *contained) getNotes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.notes)
}

func contain(t *testing.T, options Options) *contained {
	c, home := &contained{t: t}, t.TempDir()
	options.Home, options.Setting = home, "mcpServers.demo.network"
	options.Notify = func(note string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.notes = append(c.notes, note)
	}
	env, err := devenv.New(devenv.Options{Dirs: xdg.Dirs{Home: home, Cache: home + "/cache", State: home + "/state"}, CacheKey: "test"})
	require.NoError(t, err)
	t.Cleanup(env.Close)
	n, err := New(options)
	require.NoError(t, err)
	c.Sandbox, err = container.Create(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, c.Prepare(container.Spec{Mounts: append(env.TakeMounts(), n.Mounts...)}))
	t.Cleanup(c.Close)
	require.NoError(t, n.Attach(c.Sandbox))
	t.Cleanup(n.Close)
	c.variables = slices.Concat(env.Variables, n.Variables)
	return c
}

func (c *contained) start(script string) *os.File {
	output, far, err := os.Pipe()
	require.NoError(c.t, err)
	defer far.Close()
	c.t.Cleanup(func() { output.Close() })
	_, err = c.Start(container.Command{Args: []string{"bash", "-c", script}, Env: c.variables, Files: []*os.File{far, far, far}})
	require.NoError(c.t, err)
	return output
}

func (c *contained) run(script string) string {
	text, err := io.ReadAll(c.start(script))
	require.NoError(c.t, err)
	return strings.TrimSpace(string(text))
}

func TestAllowListOpensOnlyWhatItNames(t *testing.T) {
	testtools.Path(t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "outside") }))
	defer server.Close()
	address := server.Listener.Addr().String()
	decide, err := AllowList([]string{address})
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(address)

	open := contain(t, Options{Decide: decide})
	require.Equal(t, "outside", open.run("curl -sS "+server.URL))
	require.Equal(t, "outside", open.run("curl -sS localhost:"+port))
	require.Contains(t, open.run("curl -sS https://other.test"), "connect")
	require.Equal(t, []string{`network: blocked other.test:443. To open it the user can add "other.test:443" to mcpServers.demo.network.allow in their configuration; then try again`}, open.getNotes())

	require.Contains(t, contain(t, Options{}).run("curl -sS "+server.URL), "connect")
}

func TestPeerAnswersWhereTheSandboxDoesNot(t *testing.T) {
	const serve = `exec perl -MIO::Socket::INET -e '$|=1; $s=IO::Socket::INET->new(LocalAddr=>"127.0.0.1:3000",Listen=>5) or die; print "x"; while($c=$s->accept){print $c "%s"; close $c}'`
	listen := func(c *contained, answer string) {
		_, err := c.start(fmt.Sprintf(serve, answer)).Read(make([]byte, 1))
		require.NoError(t, err)
	}
	session := contain(t, Options{})
	upstream := contain(t, Options{Peer: func() *container.Sandbox { return session.Sandbox }})
	const fetch = "cat </dev/tcp/localhost/3000"
	require.Contains(t, upstream.run(fetch), "Connection refused")
	listen(session, "session")
	require.Equal(t, "session", upstream.run(fetch))
	require.Contains(t, contain(t, Options{}).run(fetch), "Connection refused")
	listen(upstream, "own")
	require.Equal(t, "own", upstream.run(fetch))
	require.Empty(t, upstream.getNotes())
}
