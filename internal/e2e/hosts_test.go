package e2e

import (
	"bytes"
	binaryformat "encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/testtools"
)

// refusing starts the binary under a seccomp filter that fails one system call whose first argument is as given.
func refusing(f *fixture, call, firstArgument uint32, errno unix.Errno) []string {
	program, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: 0, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: 3},
		bpf.LoadAbsolute{Off: 16, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: firstArgument, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	})
	require.NoError(f.t, err)
	var filter bytes.Buffer
	require.NoError(f.t, binaryformat.Write(&filter, binaryformat.NativeEndian, program))
	f.Write("~/filter", filter.String())
	return []string{"sh", "-c", `exec "$0" --dev-bind / / --seccomp 9 "$@" 9<~/filter`, testtools.Path(f.t, "bwrap")}
}

func TestARestrictedHostGetsTheCauseAndANarrowFix(t *testing.T) {
	for name, host := range map[string]struct {
		launcher func(*fixture) []string
		advice   string
	}{
		"no namespaces left": {func(*fixture) []string {
			return launcher("-Ur", "echo 0 >/proc/sys/user/max_user_namespaces")
		}, "user.max_user_namespaces"},
		"id map refused": {func(*fixture) []string {
			return []string{"unshare", "-Ur", "setpriv", "--bounding-set", "-setfcap"}
		}, "(?s)make a user namespace.*AppArmor.*doctor --apparmor"},
		"loopback refused": {func(f *fixture) []string {
			return refusing(f, unix.SYS_SOCKET, unix.AF_NETLINK, unix.EPERM)
		}, "(?s)private loopback.*AppArmor.*doctor --apparmor"},
		"masked proc": {func(*fixture) []string {
			return launcher("-Urm", "mount --bind /dev/null /proc/uptime")
		}, "(?s)fresh /proc.*systempaths=unconfined"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Launcher = host.launcher(f)
			report := f.CLI("doctor")
			assert.Equal(t, 1, report.Code)
			assert.Regexp(t, host.advice, report.Stdout+report.Stderr)
			assert.NotContains(t, report.Stdout, "apparmor_restrict_unprivileged_userns=0")

			r := f.Serve().Run("touch made")
			assert.True(t, r.IsError)
			assert.Regexp(t, host.advice, r.Shown)
			assert.False(t, f.Exists("made"))
		})
	}
}

func TestTheSandboxStartsOnOtherLayouts(t *testing.T) {
	for name, setup := range map[string]string{
		"only cgroup v2":         "mount -t cgroup2 none /sys/fs/cgroup",
		"no cgroups":             "mount -t tmpfs none /sys/fs/cgroup",
		"no sys":                 "mount -t tmpfs none /sys",
		"resolver links to /run": "mkdir ~/etc; cp /etc/ld.so.cache ~/etc; ln -s ../run/resolve/stub.conf ~/etc/resolv.conf; mount --bind ~/etc /etc",
		"home may not execute":   "mount -t tmpfs -o noexec,nosuid,nodev,mode=700 none ~",
	} {
		t.Run(name, func(t *testing.T) {
			asEachUser(t, func(t *testing.T, f *fixture) {
				if f.Launcher = launcher("-UrmC", setup); f.uid == 0 {
					f.Launcher = launcher("-mC", setup)
				}
				require.Equal(t, "sandbox", f.Serve().Out("cat /etc/resolv.conf >/dev/null && cat /etc/hostname"))
			})
		})
	}
}
