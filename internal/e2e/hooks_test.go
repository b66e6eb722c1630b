package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// withPrograms puts real outside programs on the user's PATH.
func (f *fixture) withPrograms(names ...string) *fixture {
	for _, name := range names {
		f.AddToPath(filepath.Dir(testtools.Path(f.t, name)))
	}
	return f
}

func TestRealFormattersFollowAnEdit(t *testing.T) {
	for _, test := range []struct{ program, settings, file, before, edit, after string }{
		{"gofmt", "go.mod", "-a.go", "package a\n\nvar   kept=1\n\nvar x = 1\n", "x   =   2", "package a\n\nvar   kept=1\n\nvar x = 2\n"},
		{"prettier", ".prettierrc", "a b.js", "let   kept=1\n\nlet x = 1;\n", "x   =   2", "let   kept=1\n\nlet x = 2;\n"},
		{"ruff", "ruff.toml", "a.py", "import os\r\n\r\nx = 1\r\n", "x   =   2", "import os\r\n\r\nx = 2\r\n"},
		{"rustfmt", "Cargo.toml", "a.rs", "fn f() {\n    let x = 1;\n}\n", "x   =   2", "fn f() {\n    let x = 2;\n}\n"},
	} {
		t.Run(test.program, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t).withPrograms("node", test.program)
			f.Configure("hooks: {after_edit: [format]}")
			f.Write(test.settings, "")
			f.Write(test.file, test.before)
			c := f.Serve()
			r := c.Must("fs_edit", args{"path": test.file, "old_text": "x = 1", "new_text": test.edit})
			require.Equal(t, test.after, f.Read(test.file), r.Shown)
			require.Len(t, r.Patches, 2)
			assert.Equal(t, "formatter", r.Patches[1].Source)
			assert.NotEqual(t, r.Patches[0].Hash, r.Patches[1].Hash)
			assert.Contains(t, r.Shown, "x = 2")
			assert.NotContains(t, *c.Must("session_diff", nil).Diff, test.edit)

			broken := c.Must("fs_edit", args{"path": test.file, "old_text": "x = 2", "new_text": "x = = ("})
			assert.Contains(t, broken.Shown, "is not formatted")
			assert.Contains(t, f.Read(test.file), "x = = (")
			c.Must("session_undo", nil)
			c.Must("hooks_format", nil)
			assert.NotContains(t, f.Read(test.file), "   kept")
			c.Must("session_undo", args{"all": true})
			assert.Equal(t, test.before, f.Read(test.file))
		})
	}
}

func TestAFormatterThatTheProjectDoesNotConfigureStaysOut(t *testing.T) {
	f := newFixture(t).withPrograms("node", "prettier")
	f.Write(".mcp-runtime/config.yaml", "hooks: {format: {shout: {command: [tr, a-z, A-Z], extensions: [.js]}}}")
	f.Configure("hooks: {after_edit: [format]}")
	c := f.Serve()
	c.Must("fs_write", args{"path": "a.js", "content": "let   x=1\n"})
	assert.Equal(t, "let   x=1\n", f.Read("a.js"))
	require.Zero(t, f.AtTerminal("y\n", "trust").Code)
	c.Must("fs_write", args{"path": "b.js", "content": "let   x=1\n"})
	assert.Equal(t, "LET   X=1\n", f.Read("b.js"))
}

func TestTestsFollowFromTheChangedFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t).withPrograms("go")
	f.Write("go.mod", "module m\n\ngo 1.22\n")
	f.Write("low/low.go", "package low\n\nconst N = 1\n")
	f.Write("high/high_test.go", "package high\n\nimport (\n\t\"m/low\"\n\t\"testing\"\n)\n\nfunc TestN(t *testing.T) {\n\tif low.N != 1 {\n\t\tt.Fatal(\"wrong N\")\n\t}\n}\n")
	f.Write("apart/apart_test.go", "package apart\n\nimport \"testing\"\n\nfunc TestApart(t *testing.T) {}\n")
	f.Configure("hooks: {after_edit: [test_changed, test_all]}")
	c := f.Serve()
	r := c.Must("fs_edit", args{"path": "low/low.go", "old_text": "1", "new_text": "2"})
	require.Len(t, r.Tests, 1, r.Shown)
	assert.Equal(t, [2]int{0, 1}, [2]int{r.Tests[0].Passed, r.Tests[0].Failed})
	assert.Regexp(t, `high/high_test.go:10: TestN\s+wrong N`, r.Shown)
	assert.Contains(t, c.Must("session_artifact", args{"id": r.Tests[0].Artifact}).Shown, "wrong N")
	assert.Equal(t, 0, c.Must("hooks_test", nil).Tests[0].Passed)
	assert.Equal(t, 1, c.Must("hooks_test", args{"scope": "all"}).Tests[0].Passed)

	r = c.Must("fs_edit", args{"path": "low/low.go", "old_text": "2", "new_text": "1"})
	require.Len(t, r.Tests, 2, r.Shown)
	assert.Equal(t, 2, r.Tests[1].Passed)
	f.Write("low/bad.go", "package low\n\nvar s string = 1\n")
	assert.Contains(t, c.Must("hooks_check", nil).Shown, "low/bad.go:3")

	f.Configure(`rules: [{tool: bash, pattern: "go test *", action: deny}]`)
	c.Refused("deny", "hooks_test", args{"scope": "all"})
}

func TestOtherRunnersWorkContained(t *testing.T) {
	for program, files := range map[string]map[string]string{
		"pytest": {"pytest.ini": "", "test_a.py": "def test_good(): pass\ndef test_bad():\n    assert 1 == 2\n"},
		"vitest": {"package.json": `{"scripts": {"test": "vitest --globals"}}`, "vitest.config.mjs": "export default {test: {globals: true}}", "a.test.js": "test('good', () => {})\ntest('bad', () => {\n expect(1).toBe(2) })\n"},
		"cargo":  {"Cargo.toml": "[package]\nname = \"a\"\nedition = \"2021\"\n", "src/lib.rs": "#[test] fn good() {}\n#[test] fn bad() {\n assert_eq!(1, 2) }\n"},
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t).withPrograms("node", program)
			for name, content := range files {
				f.Write("pkg/"+name, content)
			}
			r := f.Serve().Must("hooks_test", nil)
			require.Len(t, r.Tests, 1, r.Shown)
			assert.Regexp(t, `^[^[].*1 passed, 1 failed`, r.Shown, "the verdict comes first")
			assert.Regexp(t, `hooks_test -> exit [1-9]`, f.CLI("log").Stdout)
			require.Equal(t, [2]int{1, 1}, [2]int{r.Tests[0].Passed, r.Tests[0].Failed}, r.Shown)
			assert.Regexp(t, `^pkg/\S+:3`, r.Tests[0].Failures[0].Place)
		})
	}
}

func TestAHookHasABudgetAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const hook = `hooks: {after_edit: [test_all], test: {all: [sh, -c, "touch started; exec sleep 600"]}}`
	f.Configure(hook + "\nsandbox: {timeout: 300ms}")
	c := f.Serve()
	assert.Contains(t, c.Must("fs_write", args{"path": "a", "content": "kept"}).Shown, "not tested")
	assert.Equal(t, "kept", f.Read("a"))

	f.Configure(hook)
	f.Host("rm -f started")
	ctx, cancel := context.WithCancel(t.Context())
	go c.CallTool(ctx, &mcp.CallToolParams{Name: "hooks_test", Arguments: args{"scope": "all"}}) //nolint:errcheck // it is cancelled
	f.Await("the tests to start", func() bool { return f.Exists("started") })
	cancel()
	assert.False(t, strings.Contains(c.Out("ps ax"), "sleep 600"))
}
