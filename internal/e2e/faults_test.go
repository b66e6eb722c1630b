package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADeletedWorkspaceIsSaidAndANewOneIsFound(t *testing.T) {
	f := newFixture(t)
	f.Write("old", "")
	c := f.Serve()
	c.Out("ls")
	require.NoError(t, os.RemoveAll(f.Workspace))
	assert.Contains(t, c.Run("touch a").Shown, "nothing ran: the workspace "+f.Workspace)
	f.Write("new", "")
	assert.Equal(t, "new", c.Out("ls"))
}

func TestNothingRunsWhenItCannotBeRecorded(t *testing.T) {
	t.Run("read-only state", func(t *testing.T) {
		f := newFixture(t)
		f.Host("mkdir -p ~/.local/state; chmod 555 ~/.local/state")
		c := f.Serve()
		assert.Contains(t, c.Run("touch a").Shown, "cannot keep the session's history, so nothing ran")
		assert.False(t, f.Exists("a"))
		f.Host("chmod 755 ~/.local/state")
		c.Out("touch a")
	})
	t.Run("full disk", func(t *testing.T) {
		f := newFixture(t)
		f.Write(f.Root+"/script", `mkdir ../state; mount -t tmpfs -o size=256k tmpfs ../state; export XDG_STATE_HOME=$PWD/../state
			trap '$0 reset >/dev/null' EXIT
			$0 exec 'touch before'
			! cat /dev/zero > ../state/filler 2>/dev/null
			pad=$(printf '%5000s')
			$0 exec "touch during #$pad" 2>&1 || echo "exit $?"
			rm ../state/filler
			$0 exec 'touch after'; ls; $0 log`)
		out := f.Host(`unshare -Urm bash -ec "$(cat ../script)" ` + binary)
		assert.Regexp(t, `(?s)cannot be recorded, so it did not run.*exit 125\nafter\nbefore\n.*touch before -> exit 0.*touch after -> exit 0`, out)
	})
}

func TestRunningOutOfDescriptorsFailsCallsAndNotTheServer(t *testing.T) {
	f := newFixture(t)
	url, server := f.ServeHTTP("--structured")
	first := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "first"})
	first.Out("echo warm")
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", server.Process.Pid))
	require.NoError(t, err)
	// Each further descriptor lets the start of a sandbox get one step further.
	failures := 0
	for spare := 3; spare < 40; spare++ {
		f.Host(fmt.Sprintf("prlimit --pid %d --nofile=%d:", server.Process.Pid, len(open)+spare))
		name := fmt.Sprint("session-", spare)
		r := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": name}).Run("echo $(hostname) > " + name)
		if r.IsError {
			failures++
			require.False(t, f.Exists(name), r.Shown)
		} else {
			require.Equal(t, "sandbox\n", f.Read(name))
			require.NotEmpty(t, r.Changes, r.Shown)
		}
		f.CLI("reset", "--session", name)
	}
	require.NotZero(t, failures)
	f.Host(fmt.Sprintf("prlimit --pid %d --nofile=1024:", server.Process.Pid))
	assert.Equal(t, "ok", f.Dial(url, route{}, nil).Out("echo ok"))
	assert.Equal(t, "ok", first.Out("echo ok"))
}

func TestSecretsAreHiddenWithoutInotify(t *testing.T) {
	f := newFixture(t)
	f.Write("a/b/c/keep", "")
	f.Write(f.Root+"/script", `echo 0 > /proc/sys/user/max_inotify_watches
		trap '$0 reset >/dev/null' EXIT
		read='perl -e "open F, q(a/b/c/).q(.env) and print <F>"'
		$0 exec true; echo dummy > a/b/c/.env; $0 exec "$read; echo hidden"
		mv a/b/c/.env a/b/c/plain; $0 exec 'cat a/b/c/plain'`)
	assert.Equal(t, "hidden\ndummy\n", f.Host(`unshare -Ur bash -ec "$(cat ../script)" `+binary))
}

func TestTwoServersShareOneWorkspace(t *testing.T) {
	f := newFixture(t)
	var both sync.WaitGroup
	for _, name := range []string{"one", "two"} {
		c := f.Serve("--session", name)
		both.Go(func() {
			for i := range 20 {
				c.Call("fs_write", args{"path": fmt.Sprint(name, "/tool", i), "content": name})
				c.Run(fmt.Sprintf("echo %s > %[1]s/shell%d", name, i))
			}
		})
	}
	both.Wait()
	diff := f.CLI("diff", "--session", "one").Stdout
	assert.Equal(t, 40, strings.Count(diff, "\n+one"))
	assert.NotContains(t, diff, "two")
	require.Zero(t, f.CLI("undo", "--all", "--session", "one").Code)
	assert.Equal(t, "two\n40\n", f.Host("ls; ls two | wc -l"))
}

func TestWhatAKilledServerWasChangingCanBeUndone(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"kept/a", "kept/b", "rewritten", "mine"} {
		f.Write(name, "old\n")
	}
	f.Commit()
	c := f.Serve("--session", "s")
	c.Out("true")
	go c.CallTool(t.Context(), &mcp.CallToolParams{Name: "bash_run", Arguments: args{ //nolint:errcheck // the server dies
		"command": "rm -r kept; echo new > rewritten; echo new > mine; echo new > done; sleep 300",
	}})
	f.Await("the command's changes", func() bool { return f.Exists("done") && f.Read("done") != "" })
	require.NoError(t, c.Server.Process.Kill())
	killed := time.Now()
	f.Await("the kill to lie in the past", func() bool { return time.Since(killed) > 500*time.Millisecond })
	f.Write("mine", "the user's\n")

	diff := f.CLI("diff", "--session", "s").Stdout
	assert.Contains(t, diff, "--- a/kept/a\n")
	assert.NotContains(t, diff, "mine")
	assert.Equal(t, diff, f.CLI("diff", "--session", "s").Stdout, "recorded once")
	undo := f.CLI("undo", "--session", "s")
	assert.Equal(t, 1, undo.Code)
	assert.Regexp(t, "^not restored: mine: ", undo.Stdout)
	assert.Equal(t, " M mine\n", f.Host("git status --short"))
}

func TestInstalledFilesDoNotWriteThroughToTheHostsCache(t *testing.T) {
	f := newFixture(t)
	f.Host(`mkdir -p ~/store node_modules/p; for n in shell tool link plain; do echo old > ~/store/$n; done
		ln ~/store/{shell,tool,link} node_modules/p; ln ~/store/plain .`)
	c := f.Serve()
	c.Out("echo new >> node_modules/p/shell; ln node_modules/p/link other; echo new > other; echo new > plain")
	c.Must("fs_edit", args{"path": "node_modules/p/tool", "old_text": "old", "new_text": "new"})
	assert.Equal(t, "old\nnew\nnew\n", f.Host("cat node_modules/p/{shell,tool}"))
	assert.Equal(t, "old\nold\nold\n", f.Host("cat ~/store/{shell,tool,link}"))
	assert.Equal(t, "new\n", f.Read("~/store/plain"), "a link of the user's own stays one")
}

func TestAnApplyThatIsKilledLandsWholeOrNotAtAll(t *testing.T) {
	const files = "600"
	f := newFixture(t)
	c := f.Serve("--mode", "staged", "--session", "s")
	c.Out("for i in {1.." + files + "}; do echo $i > f$i; done")
	apply := f.Command(binary, "apply", "--session", "s")
	require.NoError(t, apply.Start())
	for deadline := time.Now().Add(patience); !f.Exists("f1"); { // no pause, which the whole apply could fit in
		require.True(t, time.Now().Before(deadline))
	}
	require.NoError(t, c.Server.Process.Kill())
	_ = apply.Wait() // it may have been quicker

	f.Serve("--session", "s").Out("echo later > f1")
	assert.Contains(t, []string{"0\n", files + "\n"}, f.Host("ls -A | wc -l"))
	require.Zero(t, f.CLI("apply", "--session", "s").Code)
	assert.Equal(t, files+"\nlater\n", f.Host("ls -A | wc -l; cat f1"))
}
