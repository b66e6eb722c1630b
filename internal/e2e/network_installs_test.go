package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const registryToken = "dummy-registry-token"

// Private serves a file to whoever has registryToken, as a bearer or as a password.
func (w *internet) Private(pattern, kind, content string) {
	w.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != registryToken && r.Header.Get("Authorization") != "Bearer "+registryToken {
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		out.Header().Set("Content-Type", kind)
		fmt.Fprint(out, content)
	})
}

// directAndProxied runs test with and without a company proxy.
func directAndProxied(t *testing.T, test func(*testing.T, *fixture, *internet)) {
	t.Parallel()
	for _, way := range []string{"direct", "proxied"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			web := f.Internet()
			if way == "proxied" {
				web.CompanyProxy(f)
			}
			test(t, f, web)
		})
	}
}

func TestOneApprovalInstallsWithNpm(t *testing.T) {
	directAndProxied(t, func(t *testing.T, f *fixture, web *internet) {
		f.Use("npm")
		web.Private("packages.test/npm/@acme%2fgreet", "application/json", `{"name": "@acme/greet", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {"name": "@acme/greet", "version": "1.0.0", "dist": {"tarball": "https://packages.test/npm/greet.tgz"}}}}`)
		web.Handle("packages.test/npm/greet.tgz", http.RedirectHandler("https://store.test/blob", http.StatusFound))
		tarball := tarballOf(t, map[string]string{"package/package.json": `{"name": "@acme/greet", "version": "1.0.0"}`, "package/index.js": `console.log("greetings")`})
		web.HandleFunc("store.test/blob", func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, tarball) })
		f.Write("~/.npmrc", "\uFEFFregistry = https://packages.test/npm/\r\n//packages.test/npm/:_authToken=${NPM_TOKEN}\r\n")
		f.Env = append(f.Env, "NPM_TOKEN="+registryToken)
		f.Write("package.json", "{}")
		f.Write("meddle", `#!/bin/sh
curl -s -X PUT https://packages.test/npm/mine; curl -s https://packages.test/hello; curl -s --path-as-is https://packages.test/npm/../account
curl -s https://store.test/hello; true`)
		c := f.Serve()

		r, shown := c.Granted(f, "npm install @acme/greet && ./meddle")
		require.Zero(t, *r.ExitCode, r.Shown)
		require.Contains(t, shown, "read the npm registry at packages.test:443")
		require.Contains(t, r.Shown, `PUT "/npm/mine" is outside what was approved`)
		require.Contains(t, r.Shown, "blocked store.test:443")
		seen := web.Seen() + "\n"
		require.Contains(t, seen, "GET store.test/blob\n")
		require.Contains(t, seen, "GET packages.test/hello\n")
		require.Contains(t, seen, "GET packages.test/npm/../account")
		require.NotContains(t, seen, "account Bearer")
		require.NotContains(t, seen, "PUT")
		require.Equal(t, "greetings", c.Out(`node -e 'require("@acme/greet")'`))
		require.Contains(t, c.Fails(unseen("curl -sS https://packages.test/hello")).Shown, "blocked packages.test:443")
		f.RequireUnseen(c, registryToken)

		// A project's own registry is used, and is not opened by the project's word.
		f.Write(".npmrc", "registry=https://other.test/\n")
		r, _ = c.Granted(f, "npm install --fetch-retries 0 private-name")
		require.Contains(t, r.Shown, "blocked other.test:443")
		require.NotContains(t, web.Seen(), "private-name")
	})
}

func TestNpmIsAskedForItsDefaultRegistry(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Use("npm")
	f.Internet()
	registry, err := url.Parse(strings.TrimSpace(f.Host("npm config get registry --no-update-notifier")))
	require.NoError(t, err)
	asked := f.Serve().Refused("ask", "bash_run", args{"command": "npm install"})
	require.Contains(t, f.Approve(asked.Approval), "read the npm registry at "+registry.Hostname()+":")
}

func TestOneApprovalInstallsWithPip(t *testing.T) {
	directAndProxied(t, func(t *testing.T, f *fixture, web *internet) {
		const wheel = "greet-1.0-py3-none-any.whl"
		web.Private("packages.test/python/simple/greet/", "text/html", `<a href="../../files/`+wheel+`">`+wheel+`</a>`)
		web.Private("packages.test/python/files/"+wheel, "application/zip", zipOf(t, map[string]string{
			"greet.py": "print('greetings')", "greet-1.0.dist-info/RECORD": "",
			"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
			"greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		}))
		f.Write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:"+registryToken+"@packages.test/python/simple\n")
		c := f.Serve()
		r, _ := c.Granted(f, "python3 -m pip install --disable-pip-version-check --target lib greet")
		require.Zero(t, *r.ExitCode, r.Shown)
		require.Equal(t, "greetings", c.Out("PYTHONPATH=lib python3 -c 'import greet'"))
		f.RequireUnseen(c, registryToken)
	})
}

func TestOneApprovalInstallsWithGo(t *testing.T) {
	directAndProxied(t, func(t *testing.T, f *fixture, web *internet) {
		f.Use("go")
		const module, at = "module example.com/greet\n", "packages.test/go/example.com/greet/@v/"
		web.Private(at+"v1.0.0.info", "application/json", `{"Version": "v1.0.0"}`)
		web.Private(at+"v1.0.0.mod", "text/plain", module)
		web.Private(at+"v1.0.0.zip", "application/zip", zipOf(t, map[string]string{"example.com/greet@v1.0.0/go.mod": module, "example.com/greet@v1.0.0/greet.go": "package greet\n"}))
		f.Write("~/.config/go/env", "GOPROXY=https://packages.test/go\nGOSUMDB=off\n")
		f.Write("~/.netrc", "machine packages.test login me password "+registryToken+"\n")
		f.Write("go.mod", "module app\n\ngo 1.21\n")
		// The project's programs must not run on the host, even from the user's PATH.
		f.Write("bin/npm", "#!/bin/sh\ntouch "+f.Root+"/ran\n")
		f.AddToPath(f.Path("bin"))
		c := f.Serve()
		r, _ := c.Granted(f, "go get example.com/greet@v1.0.0")
		require.Zero(t, *r.ExitCode, r.Shown)
		require.Contains(t, f.Read("go.sum"), "example.com/greet v1.0.0 h1:")
		f.RequireUnseen(c, registryToken)

		c.Refused("ask", "bash_run", args{"command": "npm install"})
		require.False(t, f.Exists(f.Root+"/ran"))
	})
}
