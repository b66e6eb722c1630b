package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// Done runs mcp-runtime, which must succeed, and returns its trimmed stdout.
func (f *fixture) Done(args ...string) string {
	f.t.Helper()
	out := f.CLI(args...)
	require.Zero(f.t, out.Code, "%v\n%s%s", args, out.Stdout, out.Stderr)
	return strings.TrimSpace(out.Stdout)
}

// Stored lists what matches a pattern in the runtime's state.
func (f *fixture) Stored(pattern string) []string {
	found, err := filepath.Glob(f.Home + "/.local/state/mcp-runtime/" + pattern)
	require.NoError(f.t, err)
	return found
}

func TestStagedWorkReachesTheHostOnlyByApply(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		for name, content := range map[string]string{"a": "a\n", "both": "both\n", "later": "old\n", "pkg/deep/x": "x\n", "old/y": "y\n", ".gitignore": "*.o\n"} {
			f.Write(name, content)
		}
		f.Commit()
		f.Write("a", "uncommitted\n")
		f.Write(".env", "KEY=dummy\n")
		c := f.Serve("--mode", "staged", "--session", "s")
		assert.Equal(t, "uncommitted", c.Out("cat a"))
		assert.NotContains(t, c.Unseen("cat .env").Stdout, "dummy")

		f.Write("later", "new\n")
		f.Write("added", "")
		assert.Equal(t, "old", c.Out("test ! -e added && cat later"), "the copy is of one moment")
		c.Out(`git mv pkg lib; python3 -c 'import os; os.rename("old", "new")'; echo mine > both; printf '\0\1' > bin; chmod +x bin; ln -s a link; echo > built.o; git commit -qam moved`)
		c.Must("fs_edit", args{"path": "a", "old_text": "uncommitted", "new_text": "edited"})
		c.Must("fs_write", args{"path": "undone", "content": ""})
		c.Must("session_undo", nil)
		assert.Contains(t, c.Must("fs_grep", args{"pattern": "edited"}).Text, "edited")
		assert.Equal(t, "lib/deep/x", strings.TrimSpace(c.Must("fs_glob", args{"pattern": "**/x"}).Text))
		assert.Equal(t, " M a\n M later\n?? .env\n?? added\n", f.Host("git status --short"))
		assert.Contains(t, f.Done("diff"), "rename from pkg/deep/x\nrename to lib/deep/x")
		assert.Contains(t, f.Done("gc"), "freed 0B")

		f.Write("both", "theirs\n")
		conflict := f.CLI("apply")
		assert.NotZero(t, conflict.Code)
		assert.Contains(t, conflict.Stdout, "the host has changed these too: both.")
		assert.Equal(t, "uncommitted\n", f.Read("a"))
		f.Host("git checkout -q both")
		assert.Contains(t, f.CLI("apply").Stdout, "applied to")
		assert.Equal(t, "edited\nmine\nnew\nx\ny\nedited\n\x00\x01", f.Host("test -x bin -a ! -e pkg -a ! -e old -a ! -e built.o -a ! -e undone; cat a both later lib/deep/x new/y link bin"))

		f.Write("a", "the user's\n")
		c.Out("echo again > both")
		f.Done("apply")
		assert.Equal(t, "the user's\nagain\n", f.Host("cat a both"), "only what is new is applied")
	})
}

func TestApplyIsJudgedAsAnEditOfTheHost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Commit()
	f.Done("exec", "--mode", "staged", "--", "mkdir .vscode; echo {} > .vscode/tasks.json; echo x > plain; echo x > .git/hooks/pre-commit")
	assert.Equal(t, 126, f.CLI("apply").Code, "no person is there")
	assert.False(t, f.Exists("plain"))

	f.Configure("rules: [{tool: edit, pattern: plain, action: deny}]")
	assert.Contains(t, f.AtTerminal("y\n", "apply").Stdout, "Denied by the rule")
	f.Configure("")
	asked := f.AtTerminal("y\n", "apply")
	assert.Contains(t, asked.Stdout, "+{}")
	assert.Equal(t, "{}\nx\n", f.Host("test ! -e .git/hooks/pre-commit; cat .vscode/tasks.json plain"))

	f.endOwners()
	assert.Contains(t, f.CLI("exec", "--session", "default-staged", "--agent", "build", "--", "true").Stderr, "cannot go on in live mode")
	f.Done("exec", "--", "true")
	assert.Contains(t, f.CLI("apply").Stdout, "not staged")
}

func TestAStagedWorktreeHasItsOwnRepository(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Commit()
	f.Host("git worktree add -q ../linked")
	c := f.Serve("--mode", "staged", "--workspace", f.Root+"/linked")
	assert.Equal(t, "private", c.Out("echo > new; git add new; git commit -qm private; git log -1 --format=%s"))
	assert.Equal(t, "fixture\n", f.Host("git log --all --format=%s"))
}

func TestLanguageServersAndHooksSeeTheStagedFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.AddToPath(filepath.Dir(testtools.Path(t, "pyright-langserver")), filepath.Dir(testtools.Path(t, "node")), filepath.Dir(testtools.Path(t, "ruff")))
	f.Write("pyproject.toml", "[tool.ruff]\n")
	f.Write("pkg/lib.py", "def total(n: int) -> int:\n    return n\n")
	b := f.Serve("--harness").Create(nil)
	assert.Contains(t, b.Must("lsp_definition", args{"symbol": "total", "path": "pkg/lib.py"}).Text, "pkg/lib.py:1")
	b.Out(`printf 'from pkg.lib import total\ntotal(  "two")\n' > pkg/use.py`)
	assert.Contains(t, b.Must("lsp_references", args{"symbol": "total", "path": "pkg/lib.py"}).Text, "pkg/use.py:2")
	assert.Contains(t, b.Must("lsp_diagnostics", args{"path": "pkg/use.py"}).Text, "two")
	b.Must("hooks_format", args{"paths": []string{"pkg/use.py"}})
	assert.Contains(t, b.Out("cat pkg/use.py"), `total("two")`)
	b.Must("sandbox_destroy", nil)
	assert.Len(t, f.Stored("workspaces/*/sessions/*"), 1, "only the server's own")
	assert.False(t, f.Exists("pkg/use.py"))
}

func TestGCFreesAllButUnappliedWork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("a", "1\n")
	f.Done("exec", "--mode", "staged", "--session", "done", "--", "echo 2 > a")
	f.Done("apply")
	f.Done("exec", "--mode", "staged", "--session", "open", "--", "echo work > b")
	f.endOwners()
	require.Len(t, f.Stored("layers/v1/*"), 2)
	assert.Contains(t, f.Done("gc"), "kept open in")
	assert.Len(t, f.Stored("layers/v1/*"), 1)

	f.Write("a", "3\n")
	resumed := f.CLI("exec", "--session", "open", "--", "cat a b")
	assert.Equal(t, "2\nwork\n", resumed.Stdout)
	assert.Contains(t, resumed.Stderr, "has changed since this session copied it")
	assert.Equal(t, "3", f.Done("exec", "--session", "done", "--", "cat a"), "it starts from the host's files again")
	f.Done("gc", "--discard", "--session", "open")
	f.endOwners()
	f.Done("gc")
	assert.Empty(t, f.Stored("layers/v1/*"))
}

func TestAnExportGoesOnElsewhere(t *testing.T) {
	t.Parallel()
	here, there := newFixture(t), newFixture(t)
	here.Write("a", "base\n")
	here.Write("gone/file", "")
	b := here.Serve("--harness").Create(nil)
	b.Out("echo first > a; rm -r gone")
	b = b.Fork()
	b.Out("echo second >> a; echo t > /tmp/t; mkdir sub; cd sub; export KEPT=yes")
	here.Done("export", "--session", b.Name, "../session.tgz")
	assert.Equal(t, "yes", b.Out("echo $KEPT"))
	archive := here.Read("../session.tgz")

	there.Write("../cut.tgz", archive[:len(archive)-9])
	assert.Contains(t, there.CLI("restore", "../cut.tgz").Stderr, "no whole archive")
	assert.Empty(t, there.Stored("layers/v1/*"))
	there.Write("../session.tgz", archive)
	require.NoError(t, os.RemoveAll(here.Workspace))
	assert.Equal(t, b.Name, there.Done("restore", "../session.tgz"))
	assert.Contains(t, there.CLI("restore", "../session.tgz").Stderr, "already")
	moved := box{harness: there.Serve("--harness"), Name: b.Name}
	assert.Equal(t, there.Workspace+"/sub first second t yes", moved.Out("test ! -e ../gone && echo $PWD $(cat ../a /tmp/t) $KEPT"))
	assert.Contains(t, *moved.Must("session_diff", nil).Diff, "-base\n+first\n+second\n")
	assert.Contains(t, there.Done("log", "--session", b.Name), "echo second")
}
