package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	liveSandboxes = flag.Int("sandboxes", 12, "how many sandboxes TestManySandboxesAnswerAtOnce keeps alive")
	sandboxCycles = flag.Int("cycles", 40, "how many sandboxes TestCyclesLeaveNothingBehind makes and destroys")
)

func (f *fixture) stopServer(c *client, signal syscall.Signal) {
	require.NoError(f.t, c.Server.Process.Signal(signal))
	f.Await("the server to end", func() bool { return !alive(c.Server.Process.Pid) })
}

// reboot leaves the state as another boot finds it.
func (f *fixture) reboot() {
	for _, link := range append(f.Stored("layers/v1/*/boot"), f.Stored("workspaces/*/sessions/*/changes/boot")...) {
		f.Host("ln -sfn boot-earlier " + link)
	}
}

func TestASandboxIsRebuiltAndSaysWhatWasLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("a", "committed\n")
	f.Write(".gitignore", "*.o\n")
	f.Commit()
	f.Write("draft", "")
	b := f.Serve("--harness").Create(nil)
	restart := func(signal syscall.Signal, meanwhile func()) {
		f.stopServer(b.harness, signal)
		meanwhile()
		b.harness = f.Serve("--harness")
	}
	b.Out("echo one > a; echo > built.o; echo t > /tmp/t; export KEPT=yes")
	b.Must("bash_run", args{"command": "sleep 600", "background": true})

	restart(syscall.SIGTERM, f.reboot)
	r := b.Run("echo $(cat a /tmp/t) $KEPT; grep -l ^sleep /proc/*/comm")
	assert.Equal(t, "one t yes\n", r.Stdout, "what was stopped in good order has reached the disk")
	assert.Contains(t, r.Shown, "its server stopped. Lost: running jobs, /dev/shm.")

	b.Must("bash_run", args{"command": "echo two >> a; touch /tmp/begun; sleep 600", "background": true})
	b.Out("until test -e /tmp/begun; do sleep 0.01; done")
	b.Must("bash_run", args{"command": "sleep 0.4; echo late > late; touch /tmp/late; sleep 600", "background": true})
	f.Await("the job's write", func() bool { return len(f.Stored("workspaces/*/sessions/*/changes/*/upper/late")) == 2 })
	restart(syscall.SIGKILL, func() {})
	r = b.Run("cat a late /tmp/t; echo $KEPT")
	assert.Equal(t, "one\ntwo\nlate\nt\n\n", r.Stdout)
	assert.Contains(t, r.Shown, "was killed. Lost: running jobs, /dev/shm, and the shell's folder")
	assert.Contains(t, *b.Must("session_diff", nil).Diff, "+late")

	restart(syscall.SIGKILL, f.reboot)
	r = b.Run("cat a late draft; ls /tmp/t built.o")
	assert.Equal(t, "one\ntwo\nlate\n", r.Stdout)
	assert.Regexp(t, "rebuilt from its base and .* outside the workspace, and inside it built.o", r.Shown)

	restart(syscall.SIGTERM, func() {
		f.Host("echo moved on > a; git commit -qam later; chmod -R u+rwX ~/.local/state; rm -r ~/.local/state/mcp-runtime/layers")
	})
	r = b.Run("cat a late; git log --format=%s; ls draft")
	assert.Equal(t, "one\ntwo\nlate\nfixture\n", r.Stdout)
	assert.Contains(t, r.Shown, "Lost: what was untracked or uncommitted when the session began")
}

func TestAnIdleSandboxMakesRoomAndComesBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("sandbox: {idle: 300ms}")
	c := f.Serve("--harness", "--max-sandboxes", "1")
	b := c.Create(nil)
	b.Out("echo kept > /tmp/t; cd /tmp")
	f.Await("the sandbox to idle", func() bool { return c.Must("sandbox_list", nil).Sandboxes[0].State == "stopped" })
	c.Create(nil).Must("sandbox_destroy", nil)
	r := b.Run("cat t")
	assert.Equal(t, "kept\n", r.Stdout)
	assert.Contains(t, r.Shown, "it was idle")
}

// inParallel calls do with each number below count, from a few goroutines.
func inParallel(t *testing.T, count, workers int, do func(int)) {
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := worker; i < count && !t.Failed(); i += workers {
				do(i)
			}
		})
	}
	all.Wait()
	require.False(t, t.Failed())
}

func TestManySandboxesAnswerAtOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, boxes := f.Serve("--harness"), make([]box, *liveSandboxes)
	inParallel(t, len(boxes), 4, func(i int) {
		boxes[i] = c.Create(nil)
		boxes[i].Out(fmt.Sprintf("echo %d > mine; NUMBER=%[1]d", i))
	})
	inParallel(t, len(boxes), len(boxes), func(i int) {
		r := boxes[i].Run("echo $(cat mine) $NUMBER")
		assert.Equal(t, fmt.Sprintln(i, i), r.Stdout)
		assert.Empty(t, r.Notes, "it was never rebuilt")
	})
	// The newest supervisors become the server's children when their starter ends.
	f.Await("a supervisor for each sandbox", func() bool { return len(childrenOf(c.Server.Process.Pid)) >= len(boxes) })
}

func childrenOf(pid int) (children []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

// A footprint is all that a server holds.
type footprint struct{ Processes, Mounts, Descriptors, Files int }

func (f *fixture) footprintOf(pid int) (held footprint) {
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	held.Processes, held.Mounts, held.Descriptors = len(childrenOf(pid)), strings.Count(string(mounts), f.Root), len(open)
	_ = filepath.WalkDir(f.Root, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) != "synced" { // which comes in its own time
			held.Files++
		}
		return nil
	})
	return held
}

func TestCyclesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("a", "")
	server := f.Command(binary, "serve", "--harness")
	server.Cancel, server.WaitDelay = nil, 0 // the long form outlasts the usual patience
	c := f.connect(&mcp.CommandTransport{Command: server}, route{})
	cycle := func(i int) {
		b := c.Create(nil)
		assert.Equal(t, fmt.Sprint(i), b.Out(fmt.Sprintf("echo %d | tee a /tmp/t", i)))
		if i%10 == 0 {
			b.Must("bash_run", args{"command": "sleep 600 & disown"})
		}
		if i%10 < 2 { // once with a job, and once without
			b.Fork().Must("sandbox_destroy", nil)
		}
		b.Must("sandbox_destroy", nil)
	}
	// The spare sandbox starts in the background, and the server holds more until its starter has ended.
	onlyTheSpareRuns := func() bool {
		children := childrenOf(server.Process.Pid)
		if len(children) != 1 {
			return false
		}
		name, _ := os.ReadFile("/proc/" + children[0] + "/comm") // it may have ended
		return string(name) == "supervisor\n"
	}
	settled := func() (held footprint) {
		same := 0
		f.Await("the server to settle", func() bool {
			now := f.footprintOf(server.Process.Pid)
			if same++; now != held || !onlyTheSpareRuns() {
				held, same = now, 0
			}
			return same > 40
		})
		return held
	}
	inParallel(t, 2, 1, cycle)
	before := settled()
	inParallel(t, *sandboxCycles, 4, cycle)
	assert.Equal(t, before, settled())
	assert.Empty(t, c.Must("sandbox_list", nil).Sandboxes)
}
