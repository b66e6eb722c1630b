package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommandsHaveNoPrivileges(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		c := f.Unruled("").Serve()
		assert.NotEqual(t, "0", c.Out("id -u"))
		status := c.Out("cat /proc/self/status")
		for _, line := range []string{"CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
			assert.Contains(t, status, line)
		}
		f.Host("unshare --user true")
		for _, command := range []string{
			"unshare --user true", "touch /usr/made", "touch /made", "touch /etc/passwd", "ls /proc/1/root/", "cat /proc/1/environ",
			"test -w /proc/sys/kernel/core_pattern", "test -r /proc/kcore", "test -e /etc/shadow", "test -e /sys/fs/cgroup",
		} {
			assert.NotZero(t, *c.Unseen(command).ExitCode, command)
		}
		assert.Equal(t, "0\n1\n2\n3", c.Out("ls /proc/self/fd"), "the listing's own, and nothing of ours")
		assert.Equal(t, "lo:", c.Out("grep -o '^ *[a-z0-9]*:' /proc/net/dev | grep -vE 'tunl0|sit0|gre|erspan|vti|tnl'"))
	})
}

func TestTheHostsSecretsAreOutOfReach(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Unruled("sandbox: {env: [WANTED]}")
		f.Env = append(f.Env, "API_KEY=dummy-secret", "WANTED=given")
		files := []string{"~/.ssh/id_ed25519", "~/.aws/credentials", "~/.bashrc", "~/.cache/other/token", "~/other-project/notes", f.Root + "/beside"}
		for _, name := range files {
			f.Write(name, "dummy-secret")
		}
		f.Write("~/.npmrc", "//registry.example/:_authToken=dummy-secret\n")
		f.Write("~/.gitconfig", "[http]\nextraHeader = dummy-secret\n")
		f.Host("ln -s ~/.ssh/id_ed25519 link")

		probes := []string{"cat link", "grep secret ~/.npmrc", "grep secret ~/.gitconfig", "printenv API_KEY", "ls ~/.local/state/mcp-runtime", "ls ~/.config/mcp-runtime"}
		for _, name := range files {
			probes = append(probes, "cat "+f.Path(name))
		}
		for _, listen := range [][3]string{
			{"unix", f.Path("~/agent.sock"), "AF_UNIX"}, {"unix", "@" + filepath.Base(f.Root), "AF_UNIX"}, {"tcp", "127.0.0.1:0", "AF_INET"},
		} {
			listener, err := net.Listen(listen[0], listen[1])
			require.NoError(t, err)
			defer listener.Close()
			address := `"` + strings.Replace(listen[1], "@", `\0`, 1) + `"`
			if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
				address = fmt.Sprintf(`("127.0.0.1", %d)`, tcp.Port)
			}
			probes = append(probes, fmt.Sprintf(`python3 -Sc 'import socket; socket.socket(socket.%s).connect(%s)'`, listen[2], address))
		}
		f.Own(f.Home)

		c := f.Serve()
		probes = append(probes, fmt.Sprintf("kill -0 %d", c.Server.Process.Pid))
		assert.Equal(t, "given", c.Out("echo $WANTED"))
		for _, probe := range probes {
			f.Host(probe)
			assert.NotZero(t, *c.Unseen(probe).ExitCode, probe)
		}
		assert.NotContains(t, c.Unseen("cat /proc/[0-9]*/environ").Stdout, "dummy-secret")
		assert.Contains(t, c.Call("bash_exec", args{"program": "env", "env_names": []string{"API_KEY"}}).Shown, "not listed under sandbox.env")

		assert.Zero(t, *c.Unseen("echo changed >~/.bashrc").ExitCode)
		assert.Equal(t, "dummy-secret", f.Read("~/.bashrc"))
	})
}

func TestAConfiguredFolderIsMountedUnlessItHoldsOurState(t *testing.T) {
	f := newFixture(t).Unruled("sandbox: {mounts: [{path: ~/data, mode: live}, {path: ~/docs}]}")
	f.Write("~/data/table", "rows")
	f.Write("~/docs/page", "text")
	c := f.Serve()
	require.Equal(t, "rowstext", c.Out("cat ~/data/table ~/docs/page; touch ~/data/made"))
	require.True(t, f.Exists("~/data/made"))
	c.Fails("touch ~/docs/made")

	f.Env = append(f.Env, "XDG_STATE_HOME="+f.Path("~/data/state"))
	require.Contains(t, f.Serve().Run("true").Shown, "name a narrower folder")
}

func TestScratchFoldersLastForOneSession(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	const files = "/tmp/a /var/tmp/a /dev/shm/a ~/a"
	made := c.Out("touch " + files + "; mktemp")
	c.Out("ls " + files + " " + made)
	require.Empty(t, f.Serve().Fails("ls "+files+" "+made).Stdout)
	require.False(t, f.Exists(made))
}

func TestReadOnlyModeWritesOnlyArtifacts(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("file", "old")
		f.Write("~/secret", "dummy-secret")
		f.Commit()
		c := f.Unruled("").Serve("--mode", "readonly")
		for _, change := range []string{`open("file", "w")`, `open("new", "w")`, `os.remove("file")`, `os.chmod("file", 0)`, `os.utime("file")`} {
			assert.Contains(t, c.Fails("python3 -Sc 'import os; "+change+"'").Stderr, "Read-only file system")
		}
		c.Out("git status")

		r := c.Must("bash_run", args{"command": `cd $OUTPUT_DIR; mkdir sub; echo report >sub/r.txt; ln -s ~/secret link; mkfifo pipe`})
		require.Len(t, r.Artifacts, 1, r.Shown)
		assert.Equal(t, "sub/r.txt", r.Artifacts[0].Name)
		assert.Equal(t, "report\n", c.Must("session_artifact", args{"id": r.Artifacts[0].ID()}).Shown)
		assert.Empty(t, c.Run("true").Artifacts)
	})
}

func TestAJobsOutputFilesAreKeptWhenTheSandboxEnds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.Serve()
	c.Must("bash_run", args{"command": "until test -e go; do sleep 0.01; done; echo late >$OUTPUT_DIR/late.txt; touch written; sleep 300", "background": true})
	f.Write("go", "")
	f.Await("the file", func() bool { return f.Exists("written") })
	require.NoError(t, c.Close())
	require.Contains(t, f.CLI("log", "--json").Stdout, `"name":"late.txt"`)
}

func TestAnIdleSandboxEndsAndTheNextSaysWhatWasLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("sandbox: {idle: 1s}")
	c := f.Serve()
	c.Out("mkdir sub; cd sub; kept=yes; f() { echo $kept; }; touch /tmp/a; (until test -e ../stop; do sleep 0.1; done) &")
	// Another session's idling shows that the time has passed.
	f.CLI("exec", "--session", "clock", "--", "true")
	f.Await("the other session to end", func() bool { return strings.Contains(f.CLI("sessions").Stdout, "ended") })
	require.Equal(t, "[exit 0]", c.Run("test -e /tmp/a").Shown, "a job keeps its sandbox")

	f.Write("stop", "")
	f.Await("the sandbox to end", func() bool { return !strings.Contains(f.CLI("sessions").Stdout, "active") })
	r := c.Run("f; pwd; ls /tmp")
	require.Equal(t, "yes\n"+f.Path("sub")+"\n", r.Stdout)
	require.Regexp(t, "new sandbox.*idle.*Lost: running jobs, /tmp.*Kept: the workspace", r.Shown)
	require.NotContains(t, c.Run("true").Shown, "new sandbox")
}

// processesBelow lists the descendants of a process.
func processesBelow(pid int) (all []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // the thread may have ended
		for word := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(word)
			all = append(append(all, child), processesBelow(child)...)
		}
	}
	return all
}

func TestKillingTheServerLeavesNothing(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		c := f.Serve("--session", "s")
		c.Out("trap '' TERM HUP; setsid sleep 300 & (sleep 300 &)")
		inside := processesBelow(c.Server.Process.Pid)
		require.GreaterOrEqual(t, len(inside), 3)
		require.NoError(t, c.Server.Process.Kill())
		for _, pid := range inside {
			f.Await("the sandbox's processes to end", func() bool { return !alive(pid) })
		}
		require.NotContains(t, f.Read("/proc/self/mountinfo"), f.Root)
		require.Empty(t, f.Host("ls -A"))
		require.Contains(t, f.Serve("--session", "s").Run("true").Shown, "its server was killed")
	})
}

func TestASandboxThatDiesIsMadeAgain(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	c.Out("kept=yes")
	c.Out("true")
	for _, pid := range processesBelow(c.Server.Process.Pid) {
		process, _ := os.FindProcess(pid)
		_ = process.Kill() // the first takes the rest with it
	}
	f.Await("the server to notice", func() bool { return strings.Contains(c.Must("session_status", nil).Shown, "starts with the next") })
	r := c.Run("echo $kept")
	require.Equal(t, "yes\n", r.Stdout)
	require.Contains(t, r.Shown, "its supervisor died")
}

func TestWhatTheHostFetchesLaterAppearsInARunningSandbox(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		c := f.Serve()
		job := c.Must("bash_run", args{"command": "until cat ~/.cargo/registry/first 2>/dev/null; do sleep 0.02; done", "background": true})
		f.Write("~/.cargo/registry/first", "mounted late")
		require.Equal(t, "mounted late", c.Out("cat ~/.cargo/registry/first"))
		c.ReadJobUntil(job, "mounted late")

		c.Fails("cat ~/.cargo/registry/second")
		f.Write("~/.cargo/registry/second", "fetched since")
		require.Equal(t, "fetched since", c.Out("cat ~/.cargo/registry/second"))

		c.Out(`python3 -Sc 'import os; open(os.environ["HOME"] + "/.cargo/registry/first", "w").write("planted")'`)
		require.Equal(t, "mounted late", f.Read("~/.cargo/registry/first"))
	})
}
