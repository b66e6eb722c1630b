package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

func TestPlainUndoSelectsChangeOfIgnoredUserFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("echo '*.db' >.gitignore; echo old >app.py; echo rows >dev.db")
	f.Commit()
	c := f.Serve()
	c.Out("echo new >app.py")
	c.Out("echo damaged >dev.db")
	assert.Contains(t, c.Must("session_undo", nil).Shown, "echo damaged >dev.db")
	assert.Equal(t, "new\nrows\n", f.Host("cat app.py dev.db"))
}

func TestPlainUndoSkipsTestCaches(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.AddToPath(filepath.Dir(testtools.Path(t, "pytest")))
	f.Host("echo 'LIMIT = 1' >app.py; printf 'import app\ndef test_limit(): assert app.LIMIT\n' >test_app.py")
	f.Commit()
	c := f.Serve()
	c.Out("sed -i s/1/2/ app.py")
	c.Out("pytest -q")
	assert.Contains(t, c.Must("session_undo", nil).Shown, "sed -i s/1/2/ app.py")
	assert.Equal(t, "LIMIT = 1\n", f.Read("app.py"))
	assert.True(t, f.Exists(".pytest_cache/.gitignore"))
}

func TestDiffAndUndoTakePaths(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("mkdir src docs; echo old | tee src/a src/b docs/c")
	f.Serve().Out("echo new | tee src/a docs/c; echo more >>src/b")
	assert.Regexp(t, `(?s)docs/c.*src/a.*src/b.*3 files changed, 3 insertions\(\+\), 2 deletions\(-\)`, f.Done("diff", "--stat"))
	assert.Equal(t, 2, strings.Count(f.Done("diff", "--path", "src"), "diff --git"))

	assert.Equal(t, 1, f.CLI("undo", "--path", "src/a", "--path", "missing").Code)
	assert.Equal(t, "new\n", f.Read("src/a"))
	f.Done("undo", "--path", "src/a")
	assert.Equal(t, "old\nold\nmore\nnew\n", f.Host("cat src/a src/b docs/c"))
	f.Done("undo")
	assert.Equal(t, "old\nold\nold\n", f.Host("cat src/a src/b docs/c"))
}

func TestClaudeCodeUndoesBrokenRefactoring(t *testing.T) {
	if !offline(t) {
		return
	}
	f := newFixture(t)
	goProgram := testtools.Path(t, "go")
	f.AddToPath(filepath.Dir(goProgram))
	// The repository is the standard library's container packages, with their tests.
	f.Host(`cp -rL "$(go env GOROOT)/src/container" .; chmod -R u+w .; go mod init example.com/collections 2>/dev/null
		sed -i 's|"container/|"example.com/collections/container/|' container/*/*_test.go`)
	f.Commit()
	f.Host("echo '// uncommitted' >>container/list/list.go")
	expected := f.treeOf("container")
	runTests := ours("bash_run", args{"command": "go test -vet=off ./container/list", "timeout_ms": patience.Milliseconds()})
	results, ended := f.RealClient().Stdio().Claude(
		ours("bash_run", args{"command": `mv container/list container/linked && sed -i 's/^package list/package linked/; s/\bElement\b/Node/' container/linked/*.go`}),
		ours("bash_run", args{"command": "go build ./...", "timeout_ms": patience.Milliseconds()}),
		ours("session_undo", args{}),
		runTests,
	)
	require.Len(t, results, 4, "%+v", ended)
	assert.Contains(t, results[1], "undefined: Element")
	assert.Contains(t, results[2], "undid call 1 (bash_run mv container/list")
	assert.Regexp(t, `(?s)ok\s+example.com/collections/container/list.*\[exit 0\]`, results[3])
	assert.Equal(t, expected, f.treeOf("container"))
}

func TestPlainUndoSkipsRunningJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.Serve()
	c.Out("echo edit >source")
	job := c.Must("bash_run", args{"background": true, "command": "echo started >log; read"})
	f.Await("the job's write", func() bool { return f.Exists("log") })
	assert.Contains(t, c.Must("session_undo", nil).Shown, "still running were skipped: 2")
	assert.Equal(t, "log\n", f.Host("ls"))
	assert.Contains(t, c.Call("session_undo", nil).Shown, "undo call 2")
	c.Must("session_undo", args{"call": job.Call})
	assert.False(t, f.Exists("log"))
}

func TestDiffNamesChangesThatItCannotShow(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Host("echo '*.local' >.gitignore; echo old | tee config.local shared script")
	f.Serve().Out("echo new >config.local; chmod 777 shared; chmod +x script")
	assert.Equal(t, "mcp-runtime: left out, as ignored or hidden: config.local\n"+
		"mcp-runtime: changed in mode or extended attributes, which a git diff does not show: shared (now 0777)\n", f.CLI("diff").Stderr)
}
