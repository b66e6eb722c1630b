package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// launcher runs setup and then the binary, in the namespaces that unshare makes with flags.
func launcher(flags, setup string) []string {
	return []string{"unshare", flags, "sh", "-ec", setup + "\n" + `exec "$@"`, "sh"}
}

// giveCgroups starts the binary in v1 cgroups that the fixture's user owns, beneath the test's own.
func giveCgroups(f *fixture) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	require.NoError(f.t, err)
	var joins string
	for _, controller := range []string{"memory", "pids", "cpu"} {
		dir := filepath.Join("/sys/fs/cgroup", controller, own[controller], "test-"+filepath.Base(f.Root))
		require.NoError(f.t, os.Mkdir(dir, 0o755))
		f.t.Cleanup(func() {
			left, _ := filepath.Glob(dir + "/mcp-runtime-*")
			assert.Empty(f.t, left)
			assert.NoError(f.t, cgroups.RemovePath(dir))
		})
		f.Own(dir)
		joins += "echo $$ >" + dir + "/cgroup.procs\n"
	}
	f.Launcher = launcher("--", joins)
}

// withEachEnforcer runs test without cgroups and, where the test can hand some out, with them.
func withEachEnforcer(t *testing.T, test func(t *testing.T, f *fixture, cgroup bool)) {
	t.Run("no cgroups", func(t *testing.T) {
		asEachUser(t, func(t *testing.T, f *fixture) {
			if f.uid == 0 {
				f.Launcher = launcher("--mount", "mount -t tmpfs none /sys/fs/cgroup")
			}
			test(t, f, false)
		})
	})
	if os.Geteuid() == 0 && exists("/sys/fs/cgroup/memory/memory.limit_in_bytes") {
		t.Run("cgroups", func(t *testing.T) {
			asEachUser(t, func(t *testing.T, f *fixture) {
				giveCgroups(f)
				test(t, f, true)
			})
		})
	}
}

func TestEachLimitHoldsAndSaysSo(t *testing.T) {
	const (
		// Each is bounded, and says so if nothing stopped it.
		fillMemory = `python3 -Sc 'import time; held = b"x" * (200 << 20); time.sleep(PAUSE); print("unstopped")'`
		forkMany   = `python3 -Sc '
import os, time
for _ in range(120):
    if os.posix_spawn("/bin/sleep", ["sleep", "PAUSE"], {}) < 0: break
time.sleep(PAUSE); print("unstopped")'`
		openMany = `python3 -Sc 'held = [open("/dev/null") for _ in range(300)]; print("unstopped")'`
		fillTmp  = `head -c 20M /dev/zero >/tmp/big && echo unstopped`
	)
	unlimited := newFixture(t).Serve()
	for _, command := range []string{fillMemory, forkMany, openMany, fillTmp} {
		require.Equal(t, "unstopped", unlimited.Out(strings.ReplaceAll(command, "PAUSE", "0")))
	}

	withEachEnforcer(t, func(t *testing.T, f *fixture, cgroup bool) {
		c := f.Unruled("sandbox: {limits: {memory: 96MiB, pids: 64, files: 256, scratch: 8MiB, cpus: 1}}").Serve()
		c.Out("kept=yes; sleep 301 &")
		require.Equal(t, cgroup, strings.Contains(c.Must("session_status", nil).Shown, "cgroup"))
		for _, limit := range [][2]string{
			{fillMemory, "sandbox.limits.memory"}, {forkMany, "sandbox.limits.pids"}, {openMany, "Too many open files"}, {fillTmp, "sandbox.limits.scratch"},
		} {
			r := c.Run(strings.ReplaceAll(limit[0], "PAUSE", "30"))
			assert.NotContains(t, r.Stdout, "unstopped")
			assert.Contains(t, r.Shown, limit[1])
			if r.Job != "" {
				c.Must("bash_job", args{"action": "kill", "id": r.Job})
			}
		}
		c.Out("rm /tmp/big")
		assert.Equal(t, "yes\n301\n[exit 0]", c.Run("echo $kept;"+listSleeps).Shown)
		c.Fails("ulimit -n 257")
		if cgroup {
			quota := "/sys/fs/cgroup/cpu" + c.Out(`sed -n 's/^[0-9]*:cpu\(,cpuacct\)\?://p' /proc/self/cgroup`) + "/cpu.cfs_quota_us"
			assert.Equal(t, "100000\n", f.Read(quota))
		} else {
			assert.Equal(t, "1", c.Out("nproc"))
		}
	})
}
