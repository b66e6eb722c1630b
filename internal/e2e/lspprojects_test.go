package e2e

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/testtools"
)

func TestFirstQuestionCoversTheWholeProject(t *testing.T) {
	// More files than are opened for one question, so that the server's own index must answer.
	const callers = 60
	for _, name := range []string{"gopls", "pyright", "typescript"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, l := newFixture(t), languages()[name]
			f.useLanguage(l, ".")
			caller := func(i int) (path, content string) {
				return fmt.Sprint("c", i, l.caller[0]), strings.ReplaceAll(l.caller[1], "Extra", fmt.Sprint("Extra", i))
			}
			for i := range callers {
				f.Write(caller(i))
			}
			c := f.Serve()
			references := func() int { return len(c.Settled("lsp_references", args{"symbol": "total"}).Places) }
			assert.Equal(t, callers+2, references())
			path, content := caller(callers)
			c.Must("bash_run", args{"command": "cat >" + path, "stdin": content})
			assert.Equal(t, callers+3, references())
			c.Out("rm c?extra.*; sed -i s/total.3./3/ c[12]?extra.*")
			assert.Equal(t, callers+3-30, references())
			c.Out("sed -i 's/$/ /' *extra.*; sed -i s/total.3./3/ c3?extra.*") // a change to nearly everything
			assert.Equal(t, callers+3-40, references())
		})
	}
}

func TestEachProjectOfAMonorepoUsesItsOwnTools(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	script := languages()["typescript"]
	script.programs = []string{"node"}
	f.useLanguage(script, "web app")
	for program, link := range map[string]string{"typescript-language-server": ".bin/typescript-language-server", "tsserver": "typescript"} {
		real, err := filepath.EvalSymlinks(testtools.Path(t, program))
		require.NoError(t, err)
		f.Host(fmt.Sprintf("cd 'web app'; mkdir -p node_modules/.bin; cp -r %s node_modules; test -e node_modules/%[2]s || ln -s ../%s/lib/cli.mjs node_modules/%[2]s",
			filepath.Join(real, "../.."), link, program))
	}
	f.Write("web app/uses.ts", "import { pad } from \"padder\";\nexport const n: number = pad();\n")
	f.useLanguage(languages()["pyright"], "api")
	f.Host("python3 -m venv --without-pip api/.venv; echo 'def greet() -> str: ...' >$(echo api/.venv/lib/*/site-packages)/greeter.py")
	f.Write("api/uses.py", "import greeter\n\ngreeter.greet()\n")
	c := f.Serve()

	assert.Equal(t, "no problems in 1 file\n[pyright, in the project api]", c.Settled("lsp_diagnostics", args{"path": "api/uses.py"}).Shown)
	assert.Contains(t, c.Must("lsp_definition", args{"symbol": "greeter.greet"}).Shown, "site-packages/greeter.py:1:5")
	assert.Contains(t, c.Settled("lsp_diagnostics", args{"path": "web app/uses.ts"}).Shown, "Cannot find module 'padder'")
	c.Out("mkdir 'web app/node_modules/padder'; echo 'export function pad(): number;' >'web app/node_modules/padder/index.d.ts'")
	assert.Equal(t, "no problems in 1 file\n[typescript, in the project web app]", c.Settled("lsp_diagnostics", args{"path": "web app/uses.ts"}).Shown)

	both := c.Call("lsp_definition", args{"symbol": "total"})
	assert.Len(t, both.Places, 2, both.Shown)
	assert.Len(t, c.Must("lsp_references", args{"symbol": "total", "path": "api"}).Places, 2)
	assert.Contains(t, c.Call("lsp_rename", args{"symbol": "greeter.greet", "new_name": "hail"}).Shown, "rename")
	assert.Contains(t, f.Read("api/uses.py"), "greet()")
}

func TestRenameIsJudgedByEveryFileThatItWrites(t *testing.T) {
	t.Parallel()
	f, l := newFixture(t), languages()["gopls"]
	f.useLanguage(l, ".")
	rename := args{"symbol": "total", "path": "lib.go", "new_name": "sum"}
	f.Serve("--agent", "plan", "--session", "plan").Refused("deny", "lsp_rename", rename)
	c := f.Serve()
	f.Configure("rules: [{tool: edit, pattern: main.go, action: deny}]")
	c.Refused("deny", "lsp_rename", rename)
	f.Configure("rules: [{tool: lsp_rename, action: deny}]")
	assert.NotContains(t, c.Refused("deny", "lsp_rename", args{"symbol": "area", "new_name": "size"}).Shown, "Square")
	f.Configure("rules: [{tool: edit, pattern: main.go, action: ask}]")
	asked := c.Refused("ask", "lsp_rename", rename)
	assert.Equal(t, l.files["lib.go"], f.Read("lib.go"))
	assert.Contains(t, f.AtTerminal("y\n", "approve", asked.Approval).Stdout, "+func sum(n int) int {")
	assert.Contains(t, c.Must("lsp_rename", rename).Shown, "renamed total to sum")
	assert.Contains(t, c.Call("lsp_rename", args{"symbol": "sum", "new_name": "twice"}).Shown, "conflicts")
}

func TestNamesThatAreCommonForeignOrInAnotherBuild(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useLanguage(languages()["gopls"], ".")
	for i := range 45 {
		f.Write(fmt.Sprint("t", i, ".go"), fmt.Sprintf("package main\n\ntype T%d struct{}\n\nfunc (T%[1]d) Close() {}\n", i))
	}
	f.Write("nested/go.mod", "module nested\n")
	f.Write("nested/a.go", "package nested\n\nfunc Close() {}\n")
	f.Write("list.go", "package main\n\nimport \"container/list\"\n\nfunc size(l *list.List) int { return l.Len() }\n")
	f.Write("more_windows.go", "package main\n\nvar More = total(2)\n")
	f.Write("tagged.go", "//go:build special\n\npackage main\n\nvar Tagged = total(2)\n")
	c := f.Serve()

	const notCovered = "may not be covered, and 2 of them mention the name: more_windows.go, tagged.go"
	assert.Contains(t, c.Settled("lsp_references", args{"symbol": "total"}).Shown, notCovered)
	common := c.Call("lsp_definition", args{"symbol": "Close"})
	assert.Contains(t, common.Shown, "Close names at least 45 symbols")
	assert.Contains(t, common.Shown, "t7.go:5:11: [method T7.Close]")
	assert.Equal(t, []string{"t7.go:5:11"}, placesOf(c.Must("lsp_definition", args{"symbol": "T7.Close"})))
	assert.Contains(t, c.Must("lsp_definition", args{"symbol": "list.List.Len"}).Shown, "func (l *List) Len() int")
	assert.Contains(t, placesOf(c.Must("lsp_references", args{"symbol": "list.List.Len"})), f.placeIn("list.go", "Len", "Len"))
	assert.Contains(t, c.Must("lsp_rename", args{"symbol": "total", "new_name": "sum"}).Shown, notCovered)
}

func TestStagedSessionsAskAboutTheirOwnFiles(t *testing.T) {
	t.Parallel()
	f, l := newFixture(t), languages()["gopls"]
	f.useLanguage(l, ".")
	url, _ := f.ServeHTTP("--structured", "--mode", "staged")
	one, two := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "one"}), f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "two"})
	references := func(c *client) []call.Place { return c.Settled("lsp_references", args{"symbol": "total"}).Places }
	assert.Len(t, references(one), 2)
	one.Must("bash_run", args{"command": "cat >" + l.caller[0], "stdin": l.caller[1]})
	assert.Len(t, references(one), 3)
	assert.Len(t, references(two), 2)

	two.Out("sed -i s/twice.n.$/missing/ lib.go")
	assert.Contains(t, two.Settled("lsp_diagnostics", args{"path": "lib.go"}).Shown, "undefined: missing")
	assert.Contains(t, one.Settled("lsp_diagnostics", args{"path": "lib.go"}).Shown, "no problems")
	assert.Equal(t, []string{l.caller[0], l.main}, filesWithErrors(one.Replace(l.lib, l.breaking[0], l.breaking[1])))
	one.Out("rm " + l.caller[0])
	assert.Len(t, references(one), 2)
	assert.Equal(t, l.files[l.lib], f.Read(l.lib))
}

func TestDiagnosticsFollowTheFormatterAndDeletions(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useLanguage(languages()["gopls"], ".")
	c := f.Serve()
	c.Settled("lsp_diagnostics", args{"path": "."})
	edited := c.Replace("lib.go", "\treturn n * 2", "\tn++; n++; return missing")
	require.Len(t, edited.Diagnostics, 1, edited.Shown)
	assert.Equal(t, f.placeIn("lib.go", "\treturn missing", "missing"), fmt.Sprintf("lib.go:%d:%d", edited.Diagnostics[0].Line, edited.Diagnostics[0].Column))
	c.Out("rm lib.go")
	assert.Contains(t, c.Settled("lsp_diagnostics", nil).Shown, "main.go:6:16: error: undefined: total")
	c.Must("session_undo", nil)
	assert.Equal(t, []string{"lib.go"}, filesWithErrors(c.Settled("lsp_diagnostics", args{"path": "."})))
}

func TestLanguageServerSeesWhatCommandsDownloaded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useLanguage(languages()["gopls"], ".")
	f.Write("~/go/pkg/mod/cache/lock", "")
	const module = "module example.com/dep\n"
	f.Write("proxy/example.com/dep/@v/v1.0.0.mod", module)
	f.Write("proxy/example.com/dep/@v/v1.0.0.info", `{"Version": "v1.0.0"}`)
	file, err := os.Create(f.Path("proxy/example.com/dep/@v/v1.0.0.zip"))
	require.NoError(t, err)
	archive := zip.NewWriter(file)
	for name, content := range map[string]string{"go.mod": module, "dep.go": "package dep\n\nconst Answer = 42\n"} {
		entry, err := archive.Create("example.com/dep@v1.0.0/" + name)
		require.NoError(t, err)
		_, err = entry.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, file.Close())
	f.Write("uses.go", "package main\n\nimport \"example.com/dep\"\n\nvar Used = dep.Answer\n")
	f.Configure("rules: [{tool: bash, action: allow}]")
	c := f.Serve()
	assert.Contains(t, c.Settled("lsp_diagnostics", args{"path": "uses.go"}).Shown, "could not import")
	c.Out("GOPROXY=file://$PWD/proxy GONOSUMDB=example.com go get example.com/dep@v1.0.0")
	assert.Contains(t, c.Settled("lsp_diagnostics", args{"path": "uses.go"}).Shown, "no problems")
	found := c.Must("lsp_definition", args{"symbol": "dep.Answer"})
	assert.Contains(t, c.Must("fs_read", args{"path": found.Places[0].Path}).Shown, "Answer = 42")
	assert.False(t, f.Exists("~/go/pkg/mod/example.com"))
}
