package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// useScriptedServer has testdata/scripted_lsp.py serve .mock files.
func (f *fixture) useScriptedServer(mode, moreConfiguration string) {
	script, err := os.ReadFile("testdata/scripted_lsp.py")
	require.NoError(f.t, err)
	f.Write(f.Root+"/programs/scripted", string(script))
	f.AddToPath(f.Root + "/programs")
	f.Configure(fmt.Sprintf("lsp: {scripted: {command: [scripted, %s], extensions: [.mock], roots: [root.txt]}}\n%s", mode, moreConfiguration))
}

// scriptedProcesses counts the fixture's scripted servers and their children.
func (f *fixture) scriptedProcesses() (count int) {
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, command := range commands {
		if line, _ := os.ReadFile(command); bytes.Contains(line, []byte(f.Root+"/programs/scripted")) {
			count++
		}
	}
	return count
}

// Cue has the scripted server act on a line.
func (f *fixture) Cue(c *client, tool, line string) reply {
	f.Write("cue.mock", line+"\n")
	return c.Call(tool, args{"path": "cue.mock:1:1"})
}

func TestFaultyLanguageServerFailsOneQuestion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("plain", "sandbox: {limits: {memory: 100MiB}}")
	c := f.Serve()
	for fault, message := range map[string]string{
		"crash": "out of cheese", "flood": "flood of messages", "huge": "the limit is", "garbage": "not JSON-RPC", "greedy": "killed by the memory limit",
	} {
		before := f.Cue(c, "lsp_hover", "identity")
		require.False(t, before.IsError, before.Shown)
		failed := f.Cue(c, "lsp_hover", fault)
		assert.True(t, failed.IsError)
		assert.Contains(t, failed.Shown, message)
		after := f.Cue(c, "lsp_hover", "identity")
		assert.False(t, after.IsError, after.Shown)
		assert.NotEqual(t, before.Shown, after.Shown, "it was restarted")
	}
}

func TestHungLanguageServerIsRestartedAndEditsGoOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("plain", "sandbox: {timeout: 6s}")
	c := f.Serve()
	before := f.Cue(c, "lsp_hover", "identity").Shown
	edited := c.Must("fs_write", args{"path": "a.mock", "content": "fine\nbad\n"})
	require.Len(t, edited.Diagnostics, 1, "what was published for an earlier version does not count: %s", edited.Shown)
	assert.Contains(t, edited.Shown, "a.mock:2:1: error: bad word | bad")

	edited = c.Must("fs_write", args{"path": "a.mock", "content": "freeze\n"})
	assert.Contains(t, edited.Shown, "no diagnostics: scripted has not answered yet")
	assert.Equal(t, "freeze\n", f.Read("a.mock"))
	assert.Equal(t, "hi", c.Out("echo hi"))
	stuck := f.Cue(c, "lsp_hover", "identity")
	assert.True(t, stuck.IsError)
	assert.Contains(t, stuck.Shown, "timed out")
	after := f.Cue(c, "lsp_hover", "identity")
	assert.False(t, after.IsError, after.Shown)
	assert.NotEqual(t, before, after.Shown)
}

func TestIndexingIsNeverShownAsNoResults(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("plain", "sandbox: {timeout: 6s}")
	c := f.Serve()
	before := f.Cue(c, "lsp_hover", "identity").Shown
	assert.Equal(t, "no references", f.Cue(c, "lsp_references", "nothing").Shown)
	during := f.Cue(c, "lsp_references", "index")
	assert.True(t, during.IsError)
	assert.Contains(t, during.Shown, "still indexing (Indexing)")
	f.Cue(c, "lsp_hover", "indexed")
	assert.Equal(t, before, f.Cue(c, "lsp_hover", "identity").Shown, "indexing is no fault")
}

func TestLanguageServerThatCannotStartBacksOff(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("broken", "")
	c := f.Serve()
	assert.Contains(t, f.Cue(c, "lsp_hover", "identity").Shown, "cannot find my runtime")
	f.Await("a back-off", func() bool { return strings.Contains(f.Cue(c, "lsp_hover", "identity").Shown, "is started again in") })
	assert.Contains(t, c.Must("fs_write", args{"path": "a.mock", "content": "bad\n"}).Shown, "no diagnostics")
	assert.Contains(t, f.CLI("doctor").Stdout, "cannot find my runtime")
}

func TestMissingLanguageServer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.Serve()
	assert.Equal(t, "[created a.zig]", c.Must("fs_write", args{"path": "a.zig", "content": "const size = 1;\n"}).Shown)
	for _, arguments := range []args{{"symbol": "size"}, {"path": "a.zig:1:7"}} {
		assert.Contains(t, c.Call("lsp_definition", arguments).Shown, "`brew install zls`")
	}
	assert.Contains(t, f.CLI("doctor").Stdout, "`brew install zls`")
	f.Write("a.unknown", "size")
	for message, arguments := range map[string]args{
		"no language server is known": {"path": "a.unknown:1:1"}, "give symbol": {"path": "a.zig"},
		"line needs path": {"line": 1, "symbol": "size"}, "count from 1": {"path": "a.zig", "line": -1},
	} {
		assert.Contains(t, c.Call("lsp_hover", arguments).Shown, message)
	}
}

func TestLanguageServerIsContained(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		t.Parallel()
		f.useScriptedServer("plain", "")
		f.Write("private/a.mock", "dummy-private\n")
		f.Write("~/notes.txt", "dummy-notes")
		f.Write("open.txt", "dummy-open")
		require.NoError(t, os.Symlink("private/a.mock", f.Path("alias.mock")))
		c := f.Serve()
		point := "point private/a.mock alias.mock open.txt .env /proc/1/environ " + f.Path("~/notes.txt")
		assert.Contains(t, f.Cue(c, "lsp_hover", "read private/a.mock").Shown, "dummy-private", "without the rule")
		assert.Contains(t, f.Cue(c, "lsp_definition", point).Shown, "dummy-private")

		f.useScriptedServer("plain", `rules: [{tool: read, pattern: "private/**", action: deny}]`)
		assert.Equal(t, "Permission denied", f.Cue(c, "lsp_hover", "read private/a.mock").Shown)
		f.Write(".env", "dummy-secret") // while the server runs
		assert.Equal(t, "Permission denied", f.Cue(c, "lsp_hover", "read .env").Shown)
		assert.Equal(t, "dummy-open", f.Cue(c, "lsp_hover", "read open.txt").Shown)
		assert.Equal(t, "No such file or directory", f.Cue(c, "lsp_hover", "read "+f.Path("~/notes.txt")).Shown)
		assert.Equal(t, "Read-only file system", f.Cue(c, "lsp_hover", "write open.txt").Shown)
		assert.Equal(t, "lo", f.Cue(c, "lsp_hover", "interfaces").Shown)
		assert.Contains(t, f.Cue(c, "lsp_hover", "edit").Shown, `"applied": false`)
		assert.Equal(t, "edit\n", f.Read("cue.mock"))

		pointed := f.Cue(c, "lsp_definition", point).Shown
		assert.Equal(t, 1, strings.Count(pointed, "dummy-"), pointed)
		assert.Contains(t, pointed, "open.txt:1:1: dummy-open")
		assert.Contains(t, pointed, "the read rules hide: 4")
		c.Refused("deny", "lsp_symbols", args{"path": "private/a.mock"})
	})
}

func TestLanguageServersEndWithTheRuntime(t *testing.T) {
	for name, end := range map[string]func(*client){
		"stdin closed": func(c *client) { c.Close() },
		"killed":       func(c *client) { _ = c.Server.Process.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.useScriptedServer("stubborn", "")
			for i := range 3 {
				f.Write(fmt.Sprintf("p%d/root.txt", i), "")
				f.Write(fmt.Sprintf("p%d/a.mock", i), "identity")
			}
			c := f.Serve()
			identity := f.Cue(c, "lsp_hover", "identity").Shown
			// Each start of a sandbox locks threads, which end with their goroutines.
			for i := range 3 {
				c.Must("lsp_hover", args{"path": fmt.Sprintf("p%d/a.mock:1:1", i)})
			}
			assert.Equal(t, identity, f.Cue(c, "lsp_hover", "identity").Shown)
			assert.Equal(t, 8, f.scriptedProcesses())
			end(c)
			f.Await("the servers and their children to end", func() bool { return f.scriptedProcesses() == 0 })
		})
	}
}

func TestLanguageServersAreSharedCappedAndStoppedWhenIdle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("plain", "sandbox: {limits: {language_servers: 3}}")
	for i := range 30 {
		f.Write(fmt.Sprintf("p%d/root.txt", i), "")
		f.Write(fmt.Sprintf("p%d/a.mock", i), strings.Repeat("identity\n", 10))
	}
	url, _ := f.ServeHTTP("--structured")
	c := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "one"})
	other := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "two"})
	var asking sync.WaitGroup
	identities := make([]string, 10)
	for i := range identities {
		asking.Go(func() {
			identities[i] = []*client{c, other}[i%2].Call("lsp_hover", args{"path": "p0/a.mock", "line": i + 1, "column": 1}).Shown
		})
	}
	asking.Wait()
	for _, identity := range identities {
		assert.Equal(t, identities[0], identity)
	}
	assert.Contains(t, identities[0], "[scripted, in the project p0]")

	for i := range 30 {
		asking.Go(func() {
			r := c.Call("lsp_hover", args{"path": fmt.Sprintf("p%d/a.mock:1:1", i)})
			assert.False(t, r.IsError, r.Shown)
		})
	}
	asking.Wait()
	assert.Equal(t, 3, f.scriptedProcesses())

	f.useScriptedServer("plain", "sandbox: {idle: 1s, limits: {language_servers: 1}}")
	c.Must("lsp_hover", args{"path": "p0/a.mock:1:1"})
	f.Await("the idle server to end", func() bool { return f.scriptedProcesses() == 0 })
}

func TestLanguageServerNeedsNoDescriptorPerFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.useScriptedServer("plain", "")
	f.Write(".gitignore", "out\n")
	f.Write("a.mock", "identity\n")
	f.Write("seed", "")
	for i := range 5000 { // both files and folders far outnumber the descriptors
		if i%10 == 0 {
			require.NoError(t, os.MkdirAll(f.Path(fmt.Sprintf("out/%d", i/10)), 0o755))
		}
		require.NoError(t, os.Link(f.Path("seed"), f.Path(fmt.Sprintf("out/%d/%d.mock", i/10, i))))
	}
	assert.Regexp(t, "^[0-9a-f]{32}", f.Host(fmt.Sprintf(`ulimit -n 256; %s call lsp_hover '{"path": "a.mock:1:1"}'`, binary)))
}
