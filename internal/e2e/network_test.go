package e2e

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/testtools"
)

// unseen runs a command where the rules cannot see it, so that only the sandbox stands in its way.
func unseen(command string) string { return "perl -e 'exec @ARGV' " + command }

func nodeFetch(url string) string {
	return fmt.Sprintf(`node -e 'fetch("%s").then(r => r.text()).then(console.log)'`, url)
}

func (f *fixture) Use(programs ...string) {
	for _, program := range programs {
		f.AddToPath(filepath.Dir(testtools.Path(f.t, program)))
	}
}

func TestNetworkIsClosedUntilApproved(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		web, c := f.Internet(), f.Serve()
		fetch := unseen("curl -sS https://web.test/hello")

		blocked := c.Fails(fetch)
		require.Contains(t, blocked.Shown, "blocked web.test:443")
		require.Contains(t, blocked.Shown, `add "web.test:443" to sandbox.network.allow`)
		require.Contains(t, c.Fails(unseen("curl -sS http://"+publicAddress)).Shown, "blocked "+publicAddress+":80")
		c.Fails("curl -sS http://localhost/hello")
		require.Empty(t, web.Seen())

		require.Contains(t, f.Approve(offerIn(t, blocked.Shown)), "web.test:443")
		require.Equal(t, "hello from web.test", c.Out(fetch))
		c.Fails(unseen("curl -sS http://web.test/hello"))
		log := f.CLI("log").Stdout
		require.Contains(t, log, "network web.test:443 -> blocked [ask network]")
		require.Contains(t, log, "network web.test:443 -> allowed [")
	})
}

func TestNetworkAllowList(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Use("node")
	web := f.Internet()
	f.Configure(`
sandbox: {network: {allow: ["*.test:443", "web.test:80"]}}
rules: [{tool: network, pattern: other.test:443, action: deny, reason: not that one}]`)
	c := f.Serve()

	require.Equal(t, "hello from web.test", c.Out("curl -sS https://web.test/hello"))
	require.Equal(t, "hello from web.test", c.Out("curl -sS http://web.test/hello"))
	require.Equal(t, "hello from api.test", c.Out(nodeFetch("https://api.test/hello")))
	require.Equal(t, "hello from api.test", c.Out(`python3 -c 'import urllib.request as u; print(u.urlopen("https://api.test/hello").read().decode())'`))
	require.Equal(t, "100", c.Out("curl -sS -Z --parallel-immediate 'http://web.test/hello?[1-100]' | grep -o hello | wc -l"))
	web.Seen()

	c.Refused("deny", "bash_run", args{"command": "curl https://other.test/hello"})
	denied := c.Fails(unseen("curl -sS https://other.test/hello"))
	require.Contains(t, denied.Shown, "not that one")
	require.NotContains(t, denied.Shown, "approve")
	require.Contains(t, c.Fails("curl -sS https://proxied.test").Shown, "proxied.test:443 failed: ")

	// The wildcard covers the name, and not the address that it leads to.
	rebound := c.Fails("curl -sS https://rebound.test/hello")
	require.Contains(t, rebound.Shown, "rebound.test leads to this loopback address")
	require.Empty(t, web.Seen())
	f.Approve(offerIn(t, rebound.Shown))
	require.Equal(t, "hello from rebound.test", c.Out("curl -sS https://rebound.test/hello"))
}

func TestApprovedDownloadOpensItsHostForThatCommandOnly(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Internet()
	c := f.Serve()
	f.Write("again", "#!/bin/sh\ncurl -sS https://web.test/hello\n")
	f.Write("when", "#!/bin/sh\nuntil [ -e /tmp/$1 ]; do sleep 0.01; done; ./again || echo $1 was refused; touch /tmp/$1.done\n")
	bystander := c.Must("bash_run", args{"command": "./when bystander", "background": true})

	r, shown := c.Granted(f, "curl -sS https://web.test/hello; touch /tmp/bystander; until [ -e /tmp/bystander.done ]; do sleep 0.01; done; ./when leftover &")
	require.Contains(t, shown, "connect to web.test:443")
	require.Equal(t, "hello from web.test", r.Stdout)
	require.Contains(t, r.Shown, "blocked web.test:443 for a job")
	c.ReadJobUntil(bystander, "bystander was refused")
	c.Out("touch /tmp/leftover")
	c.ReadJobUntil(c.Must("bash_job", args{"action": "read", "id": r.Job}), "leftover was refused")
	c.Fails("./again")

	for tool, arguments := range map[string]args{
		"bash_exec": {"program": "curl", "args": []string{"-sS", "https://web.test/hello"}},
		"bash_run":  {"command": "curl -sS https://web.test/hello; echo; sleep 1000", "background": true},
	} {
		f.Approve(c.Refused("ask", tool, arguments).Approval)
		c.ReadJobUntil(c.Must(tool, arguments), "hello from web.test")
		c.Fails("./again")
	}

	f.Configure(`rules: [{tool: bash, action: allow}, {tool: network, pattern: web.test, action: ask}]`)
	r, _ = c.Granted(f, "curl -sS https://web.test/hello")
	require.Equal(t, "hello from web.test", r.Stdout, r.Shown)

	// A rule for a program names no host.
	f.Configure(`rules: [{tool: bash, pattern: "curl *", action: allow}]`)
	require.Contains(t, c.Fails("curl -sS https://web.test/hello").Shown, "blocked web.test:443")
}

func TestResearchAgentReachesThePublicWeb(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	web := f.Internet()
	web.serve(web.Listen(":8080"))
	c := f.Serve("--agent", "research")
	require.Equal(t, "hello from web.test", c.Out("curl -sS https://web.test/hello"))
	web.Seen()
	for _, url := range []string{"http://web.test:8080", "http://rebound.test", "http://localhost"} {
		c.Fails("curl -fsS " + url + "/hello")
	}
	require.Empty(t, web.Seen())

	// A remote may be private. That opens nothing else at its address.
	f.Configure(`rules: [{tool: bash, pattern: "git *", action: ask}]`)
	c.Granted(f, "git ls-remote http://rebound.test/app.git; "+unseen("curl -sS http://rebound.test/hello"))
	require.Equal(t, "GET rebound.test/app.git/info/refs", web.Seen())
}

func TestUntrustedProjectOpensNoNetwork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	web := f.Internet()
	f.Env = append(f.Env, "TOKEN=dummy-token-value")
	f.Configure("sandbox: {network: {allow: [api.test]}}")
	f.Write(".mcp-runtime/config.yaml", `
sandbox:
  network: {allow: [web.test, "localhost:443"], forward: [80], publish: [3000]}
  credentials: {api.test: {value: "${TOKEN}"}}`)
	c := f.Serve()
	c.Fails(unseen("curl -sS https://web.test/hello"))
	c.Fails("curl -sSk https://localhost/hello")
	c.Fails("curl -sS http://localhost/hello")
	c.Out("curl -sS https://api.test/hello")
	require.Equal(t, "GET api.test/hello", web.Seen())

	asked := f.AtTerminal("y\n", "trust").Stdout
	require.Contains(t, asked, "send api.test the header Authorization, with the host's TOKEN")
	require.Contains(t, asked, "the host's port 80")
	c.Out("curl -sS https://web.test/hello http://localhost/hello https://api.test/hello; curl -sSk https://localhost/hello")
	require.Contains(t, web.Seen(), "GET api.test/hello dummy-token-value")
}

func TestCompanyProxy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Use("node")
	web := f.Internet()
	web.CompanyProxy(f)
	f.Configure("sandbox: {network: {allow: [proxied.test, rebound.test]}}")
	c := f.Serve()
	for url, through := range map[string]string{
		"https://proxied.test": "proxy CONNECT proxied.test:443", "http://proxied.test": "proxy GET proxied.test", "http://proxied.test:8080": "proxy GET proxied.test:8080",
	} {
		for _, command := range []string{"curl -sS " + url + "/hello", nodeFetch(url + "/hello")} {
			require.Contains(t, c.Out(command), "hello from proxied.test")
			require.Contains(t, web.Seen(), through)
		}
	}
	require.Contains(t, c.Fails(nodeFetch("https://web.test/hello")).Shown, "blocked web.test:443")
	require.Contains(t, c.Fails("curl -fsS http://rebound.test/hello").Shown, "loopback address")
	c.Fails("curl -fsS https://rebound.test/hello")
	require.Empty(t, web.Seen())
	require.Contains(t, c.Fails("curl -sS https://proxied.test:8443").Shown, "the proxy: it answered 403")
	f.RequireUnseen(c, proxyPassword)
}

func TestCredentialStaysOutside(t *testing.T) {
	t.Parallel()
	const token = "dummy-api-token"
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Use("node")
		web := f.Internet()
		web.HandleFunc("/echo", func(out http.ResponseWriter, r *http.Request) {
			out.Header().Set("X-Echo", r.Header.Get("Authorization"))
			out.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(out)
			defer zipped.Close()
			fmt.Fprint(zipped, "token ", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), " end")
		})
		web.Handle("/away", http.RedirectHandler("https://other.test/hello", http.StatusFound))
		f.Env = append(f.Env, "TOKEN="+token)
		f.Configure(`
sandbox:
  network: {allow: ["*.test"]}
  credentials:
    api.test: {header: Authorization, value: "Bearer ${TOKEN}"}
    web.test: {value: "${UNSET}"}`)
		c := f.Serve()

		for _, command := range []string{"curl -sSi --compressed https://api.test/echo", nodeFetch("https://api.test/echo")} {
			out := c.Out(command)
			require.Contains(t, out, "token *************** end")
			require.NotContains(t, out, token)
			require.Equal(t, "GET api.test/echo Bearer "+token, web.Seen())
		}
		c.Out("curl -sSL https://api.test/away; curl -sS http://api.test/hello; curl -sS -H 'Host: other.test' https://api.test/hello")
		require.Equal(t, "GET api.test/away Bearer "+token+"\nGET other.test/hello\nGET api.test/hello\nGET api.test:443/hello Bearer "+token, web.Seen())
		require.Contains(t, c.Fails("curl -sS https://web.test/hello").Shown, "needs the variable UNSET")
		f.RequireUnseen(c, token)
	})
}

func TestPortsAreForwardedAndPublishedOnlyWhenChosen(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	web := f.Internet()
	web.serve(web.Listen("127.0.0.1:5432"))
	f.Write("index.html", "the app")
	c := f.Serve()
	serve := func(port, address string) string {
		job := c.Must("bash_run", args{"command": "python3 -um http.server -b " + address + " " + port, "background": true})
		shown := job.Shown
		for !strings.Contains(shown, "Serving") {
			shown += c.Must("bash_job", args{"action": "read", "id": job.Job, "wait_ms": 1000}).Shown
		}
		return shown + c.Run("true").Shown
	}

	shown := serve("3000", "::1")
	require.Contains(t, shown, "job 1 listens on port 3000")
	require.Equal(t, "the app", c.Out("curl -sS localhost:3000"))
	require.Empty(t, web.Get("3000"))
	f.Approve(offerIn(t, shown))
	require.Equal(t, "the app", web.Get("3000"))
	require.Contains(t, c.Run("true").Shown, "http://127.0.0.1:3000")

	c.Fails("curl -sS localhost:5432/hello")
	f.Configure("sandbox: {network: {forward: [5432], publish: [3001, 80]}}")
	require.Equal(t, "hello from localhost:5432", c.Out("curl -sS localhost:5432/hello"))
	c.Fails("curl -sSk https://localhost/hello")
	require.Contains(t, serve("3001", "127.0.0.1"), "port 3001 is published")
	require.Equal(t, "the app", web.Get("3001"))

	// The host's own port 80 is taken.
	elsewhere := regexp.MustCompile(`port 80 is published.*:(\d+)`).FindStringSubmatch(serve("80", "0.0.0.0"))
	require.NotNil(t, elsewhere)
	require.Equal(t, "the app", web.Get(elsewhere[1]))

	f.Configure("")
	c.Fails("curl -sS localhost:5432/hello")
	require.Empty(t, web.Get("3001"))
	require.Zero(t, f.CLI("reset").Code)
	require.Empty(t, web.Get("3000"))
}

func TestResolverFileMayLinkIntoAHiddenFolder(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Internet()
	// As systemd-resolved leaves it. The overlay exists only in this test's mount namespace.
	f.Write(f.Root+"/run/resolv.conf", "nameserver 127.0.0.1\nsearch secret.example\n")
	require.NoError(t, os.Mkdir(f.Root+"/upper", 0o755))
	require.NoError(t, os.Symlink(f.Root+"/run/resolv.conf", f.Root+"/upper/resolv.conf"))
	f.Write(f.Root+"/upper/hosts", publicAddress+" web.test\n")
	require.NoError(t, unix.Mount("overlay", "/etc", "overlay", unix.MS_RDONLY, "lowerdir="+f.Root+"/upper:/etc"))
	require.Equal(t, f.Root+"/run/resolv.conf\n", f.Host("readlink /etc/resolv.conf"))

	c := f.Serve()
	require.Equal(t, "nameserver 127.0.0.53", c.Out("cat /etc/resolv.conf"))
	f.Configure("sandbox: {network: {allow: [web.test]}}")
	require.Equal(t, "hello from web.test", c.Out("curl -sS http://web.test/hello"))
	require.Equal(t, "hello from web.test", f.CLI("exec", "--", "curl -sS http://web.test/hello").Stdout)
}

func TestNetworkSettingsAreChecked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for setting, complaint := range map[string]string{
		`network: {allow: ["https://a.test/"]}`:    "is not a host",
		`network: {allow: [""]}`:                   "expected a host",
		`network: {forward: [70000]}`:              "from 1 to 65535",
		`credentials: {"*.test": {value: a}}`:      "for one host",
		`credentials: {a.test: dummy-token-value}`: "expected a header and its value",
	} {
		f.Configure("sandbox:\n  " + setting)
		out := f.CLI("policy", "test")
		require.Contains(t, out.Stderr, "config.yaml:2:")
		require.Contains(t, out.Stderr, complaint)
		require.NotContains(t, out.Stderr, "dummy-token-value")
	}
}
