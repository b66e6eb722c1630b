package container

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// WithDefaults fills in the limits that are zero.
func WithDefaults(limits Limits) Limits {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // fails only on a bad pointer
	const mebibyte = 1 << 20
	limits.Memory = cmp.Or(limits.Memory, int64(machine.Totalram)*int64(machine.Unit)/2/mebibyte*mebibyte)
	limits.Scratch = cmp.Or(limits.Scratch, min(4<<30, limits.Memory/2))
	limits.Pids = cmp.Or(limits.Pids, 4096)
	limits.Files = cmp.Or(limits.Files, 65536)
	return limits
}

// User returns the ids that commands have: the user's own, but never root's.
func User() (uid, gid int) {
	const firstUser = 1000
	return cmp.Or(os.Geteuid(), firstUser), cmp.Or(os.Getegid(), firstUser)
}

// hostRoot reports whether the kernel knows us as root, whatever namespace we are in.
var hostRoot = sync.OnceValue(func() bool {
	info, err := os.Stat("/proc/version")
	return err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
})

// DescribeLimits says what each limit is, and what enforces it.
func (s *Sandbox) DescribeLimits() []string {
	holder := func(cgroup, otherwise string) string {
		switch {
		case cgroup == "":
			return otherwise
		case s.cgroups.Unified:
			return "cgroup v2"
		}
		return "cgroup v1"
	}
	forks := "RLIMIT_NPROC"
	if hostRoot() {
		forks = "watched by the supervisor"
	}
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // fails only on a bad pointer
	lines := []string{
		fmt.Sprintf("memory %s (%s)", units.BytesSize(float64(s.limits.Memory)), holder(s.cgroups.Memory, "watched by the supervisor")),
		fmt.Sprintf("processes %d (%s)", s.limits.Pids, holder(s.cgroups.Pids, forks)),
		fmt.Sprintf("open files %d (RLIMIT_NOFILE)", min(files.Max, uint64(s.limits.Files))),
		fmt.Sprintf("scratch %s (tmpfs)", units.BytesSize(float64(s.limits.Scratch))),
	}
	if s.limits.CPUs > 0 {
		lines = append(lines, fmt.Sprintf("cpus %g (%s)", s.limits.CPUs, holder(s.cgroups.CPU, "affinity, which a command can widen")))
	}
	return lines
}
