package e2e

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// withToolchains is a fixture whose user has these programs on PATH.
func withToolchains(t *testing.T, programs ...string) *fixture {
	f := newFixture(t).Unruled("")
	for _, program := range programs {
		f.AddToPath(filepath.Dir(testtools.Path(t, program)))
	}
	return f
}

// unchangedBy checks that work leaves a folder of the host as it was.
func unchangedBy(f *fixture, dir string, work func()) {
	listing := "find " + dir + ` -printf '%p %s %T@\n'`
	before := f.Host(listing)
	work()
	require.Equal(f.t, before, f.Host(listing))
}

func TestGoBuildsWithTheHostsModulesAndKeepsItsOwnCache(t *testing.T) {
	f := withToolchains(t, "go")
	const module = "module example.com/dep\n"
	proxy := serveRegistry(t, func(string) map[string]string {
		return map[string]string{
			"/example.com/dep/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
			"/example.com/dep/@v/v1.0.0.mod":  module,
			"/example.com/dep/@v/v1.0.0.zip":  zipOf(t, map[string]string{"example.com/dep@v1.0.0/go.mod": module, "example.com/dep@v1.0.0/dep.go": "package dep\nconst Answer = 42\n"}),
		}
	})
	f.Write("go.mod", "module app\ngo 1.22\nrequire example.com/dep v1.0.0\n")
	f.Write("app.go", "package app\nimport \"example.com/dep\"\nvar Answer = dep.Answer\n")
	f.Host("GOSUMDB=off GOPROXY=" + proxy.URL + " go mod tidy; go build")
	proxy.Close()
	unchangedBy(f, "~/go ~/.cache/go-build", func() {
		require.Contains(t, f.Serve().Out("go build -x 2>&1"), "/compile ")
		require.NotContains(t, f.Serve().Out("go build -x 2>&1"), "/compile ")
	})
}

func TestNodeInstallsFromTheHostsCacheInTurns(t *testing.T) {
	for manager, c := range map[string]struct{ install, cache string }{
		"npm":  {"npm ci", "~/.npm/_cacache"},
		"pnpm": {"pnpm install --frozen-lockfile", "~/.local/share/pnpm"},
	} {
		t.Run(manager, func(t *testing.T) {
			f := withToolchains(t, "node", manager)
			tarball := tarballOf(t, map[string]string{"package/package.json": `{"name": "dep", "version": "1.0.0"}`, "package/index.js": "module.exports = 42"})
			sum := sha512.Sum512([]byte(tarball))
			registry := serveRegistry(t, func(url string) map[string]string {
				dist := args{"tarball": url + "/dep/-/dep-1.0.0.tgz", "integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
				return map[string]string{
					"/dep":                 asJSON(args{"name": "dep", "dist-tags": args{"latest": "1.0.0"}, "versions": args{"1.0.0": args{"name": "dep", "version": "1.0.0", "dist": dist}}}),
					"/dep/-/dep-1.0.0.tgz": tarball,
				}
			})
			f.Write("~/.npmrc", "registry="+registry.URL+"\nupdate-notifier=false\naudit=false\n")
			f.Write("package.json", `{"name": "app", "version": "1.0.0", "dependencies": {"dep": "1.0.0"}, "scripts": {"test": "node -p 'require(\"dep\") + 1'"}}`)
			f.Host(manager + " install")
			registry.Close()

			client := f.Serve()
			unchangedBy(f, c.cache, func() {
				require.Contains(t, client.Out(c.install+" && "+manager+" test && rm -r node_modules && "+c.install+" && "+manager+" pack"), "43")
			})
			require.Contains(t, f.Host(c.install+" --offline; node -p 'require(\"dep\") + 1'"), "43")
		})
	}
}

func TestUvSyncsFromTheHostsCacheInTurns(t *testing.T) {
	f := withToolchains(t, "uv")
	wheel := zipOf(t, map[string]string{
		"dep.py":                     "answer = 42\n",
		"dep-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
		"dep-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"dep-1.0.dist-info/RECORD":   "dep.py,,\ndep-1.0.dist-info/METADATA,,\ndep-1.0.dist-info/WHEEL,,\ndep-1.0.dist-info/RECORD,,\n",
	})
	index := serveRegistry(t, func(string) map[string]string {
		const name = "dep-1.0-py3-none-any.whl"
		return map[string]string{"/simple/dep/": fmt.Sprintf(`<a href="/%s#sha256=%x">%[1]s</a>`, name, sha256.Sum256([]byte(wheel))), "/" + name: wheel}
	})
	f.Write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['dep']\n[[tool.uv.index]]\nurl = '"+index.URL+"/simple'\ndefault = true\n")
	const run = "uv run python -c 'import dep; print(dep.answer)'"
	require.Equal(t, "42\n", f.Host("UV_PYTHON_DOWNLOADS=never "+run))
	index.Close()
	c := f.Serve()
	unchangedBy(f, "~/.cache/uv", func() { require.Equal(t, "42\n42", c.Out(run+"; rm -r .venv; "+run)) })
	require.Equal(t, "42\n", f.Host(run))
}

func TestCargoTestsWithTheHostsCratesInTurns(t *testing.T) {
	f := withToolchains(t, "cargo")
	crate := tarballOf(t, map[string]string{"dep-1.0.0/Cargo.toml": "[package]\nname = 'dep'\nversion = '1.0.0'\nedition = '2021'\n", "dep-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;"})
	registry := serveRegistry(t, func(url string) map[string]string {
		return map[string]string{
			"/config.json":               asJSON(args{"dl": url + "/crates"}),
			"/3/d/dep":                   asJSON(args{"name": "dep", "vers": "1.0.0", "deps": []any{}, "features": args{}, "cksum": fmt.Sprintf("%x", sha256.Sum256([]byte(crate)))}),
			"/crates/dep/1.0.0/download": crate,
		}
	})
	f.Write("~/.cargo/config.toml", "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+"+registry.URL+"/'\n")
	f.Write(".cargo/config.toml", "[target.'cfg(unix)']\nlinker = 'cc'\n")
	f.Write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\ndep = '1'\n")
	f.Write("src/lib.rs", "#[test]\nfn answer() { assert_eq!(dep::ANSWER, 42) }\n")
	f.Host("cargo fetch")
	registry.Close()
	c := f.Serve()
	unchangedBy(f, "~/.cargo", func() { require.Contains(t, c.Out("cargo test --lib"), "1 passed") })
	// Neither side makes the other build again.
	require.NotContains(t, f.Host("cargo test --lib 2>&1"), "Compiling")
	require.NotContains(t, c.Out("cargo test --lib 2>&1"), "Compiling")
}

func TestVersionManagersWorkWithoutTheirTokens(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Unruled("")
		for shim, real := range map[string]string{
			".nvm/versions/node/v20.1.0/bin/node": ".nvm/versions/node/v20.1.0/lib/node",
			".pyenv/shims/python":                 ".pyenv/versions/3.12.1/bin/python",
			".cargo/bin/rustc":                    ".rustup/toolchains/stable/bin/rustc",
			".local/share/mise/shims/ruby":        ".local/share/mise/installs/ruby/3.3/bin/ruby",
		} {
			f.Write("~/"+real, "#!/bin/sh\necho "+real+"\n")
			f.Write("~/"+shim, "#!/bin/sh\nexec ~/"+real+"\n")
			f.AddToPath(filepath.Dir(f.Path("~/" + shim)))
		}
		f.Host("cp " + binary + " ~/.cargo/bin/mcp-runtime")
		tokens := []string{".cargo/credentials.toml", ".cargo/bin/token", ".nvm/versions/node/v20.1.0/etc/npmrc", ".nvm/.npmrc", ".pyenv/token", ".local/share/mise/token"}
		for _, token := range tokens {
			f.Write("~/"+token, "dummy-secret")
		}
		const versions = "node; python; rustc; ruby; mcp-runtime --version"
		out := f.Finish(f.Command(f.Path("~/.cargo/bin/mcp-runtime"), "exec", "--", versions))
		require.Equal(t, outcome{Stdout: f.Host(versions)}, out)

		c := f.Serve()
		for _, token := range tokens {
			assert.NotContains(t, c.Unseen("cat ~/"+token).Shown, "dummy-secret", token)
		}
		c.Fails("touch ~/.pyenv/shims/python")
		c.Fails("touch ~/.cargo/bin/planted")
	})
}

func TestAVirtualenvFindsAPythonThatIsNotOnPath(t *testing.T) {
	f := newFixture(t)
	f.Write("~/pythons/3.13/bin/python3", "#!/bin/sh\necho own python\n")
	f.Write("~/pythons/3.13/lib/python3.13/os.py", "")
	c := f.Serve()
	c.Out("true")
	f.Host("mkdir -p .venv/bin; ln -s ~/pythons/3.13/bin/python3 .venv/bin/python")
	require.Equal(t, "own python", c.Out(".venv/bin/python"))
}

func TestPythonConcurrencyWorks(t *testing.T) {
	f := newFixture(t)
	f.Write("pool.py", `import asyncio, multiprocessing, time
from multiprocessing import shared_memory
if __name__ == "__main__":
    for method in "fork", "forkserver":
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(abs, range(-3, 0))))
    shared_memory.SharedMemory(create=True, size=4096).unlink()
    asyncio.run(asyncio.to_thread(time.sleep, 0.05))
`)
	require.Equal(t, "6\n6", f.Serve().Out("python3 pool.py"))
}
