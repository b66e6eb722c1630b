package supervisor

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

const (
	// fastestGrowth is how many bytes a second a sandbox is assumed to be able to
	// fill. The watch sleeps for as long as the limit cannot be reached.
	fastestGrowth = 4 << 30
	shortestPause = 10 * time.Millisecond
	longestPause  = time.Second
	// forkPause bounds the pause where nothing but the watch stops a fork bomb.
	forkPause = 50 * time.Millisecond
	// ownThreads is about how much of RLIMIT_NPROC the supervisor uses itself.
	ownThreads = 16
)

// A limiter holds the limits that no cgroup does, and says when any was hit.
type limiter struct {
	limits      Limits
	cgroups     *cgroupFiles
	trees       *trees
	send        func(Event, ...*os.File)
	watchMemory bool
	killForks   bool // RLIMIT_NPROC does not bind the host's root
	guessForks  bool // RLIMIT_NPROC binds, but does not count the forks that it refuses

	mu                  sync.Mutex // guards the counts
	oomKills, forkFails int64
}

func newLimiter(setup *Setup, cgroups *cgroupFiles, trees *trees, send func(Event, ...*os.File)) (*limiter, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	files.Max = min(files.Max, uint64(setup.Limits.Files))
	files.Cur = files.Max
	// A core dump could be piped to a program on the host, except at a limit of
	// exactly 1, which the kernel reserves to mean "never".
	var core syscall.Rlimit
	if err := syscall.Getrlimit(unix.RLIMIT_CORE, &core); err != nil {
		return nil, err
	}
	core.Max = min(core.Max, 1)
	core.Cur = core.Max
	for resource, limit := range map[int]*syscall.Rlimit{unix.RLIMIT_NOFILE: &files, unix.RLIMIT_CORE: &core} {
		if err := syscall.Setrlimit(resource, limit); err != nil {
			return nil, err
		}
	}
	return &limiter{
		limits: setup.Limits, cgroups: cgroups, trees: trees, send: send,
		watchMemory: setup.Cgroups.Memory == "",
		killForks:   setup.Cgroups.Pids == "" && setup.HostRoot,
		guessForks:  setup.Cgroups.Pids == "" && !setup.HostRoot,
	}, nil
}

// report tells tree of the limits that the kernel has enforced since the last report.
func (l *limiter) report(tree uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	oomKills, forkFails := l.cgroups.counts()
	if oomKills > l.oomKills {
		l.tell(tree, l.memoryNote("a process"))
	}
	if forkFails > l.forkFails || l.guessForks && l.crowded() {
		l.tell(tree, l.pidsNote())
	}
	l.oomKills, l.forkFails = oomKills, forkFails

	var scratch unix.Statfs_t
	if unix.Statfs(scratchDir, &scratch) == nil && (scratch.Bavail == 0 || scratch.Ffree == 0) {
		l.tell(tree, fmt.Sprintf("the scratch space that /tmp, /dev/shm and the home folder share is full (%s, sandbox.limits.scratch); delete files there",
			units.BytesSize(float64(l.limits.Scratch))))
	}
}

// crowded reports whether the limit on processes is all but reached.
func (l *limiter) crowded() bool {
	living := slices.Concat(slices.Collect(maps.Values(census()))...)
	if len(living) < 2 {
		return false // a shell alone, which most commands leave
	}
	var buffer [4096]byte
	var threads int64
	for _, pid := range living {
		threads += field(procFile(pid, "status", buffer[:]), "Threads:")
	}
	return l.nearForkLimit(threads)
}

func (l *limiter) nearForkLimit(threads int64) bool {
	return threads >= max(int64(l.limits.Pids)-ownThreads, int64(l.limits.Pids)/2)
}

func (l *limiter) tell(tree uint64, note string) {
	l.send(Event{ID: tree, Kind: HitLimit, Limit: note})
}

func (l *limiter) memoryNote(victim string) string {
	return fmt.Sprintf("%s was killed by the memory limit (%s, sandbox.limits.memory)", victim, units.BytesSize(float64(l.limits.Memory)))
}

func (l *limiter) pidsNote() string {
	return fmt.Sprintf("the limit on processes and threads was reached (%d, sandbox.limits.pids)", l.limits.Pids)
}

func (l *limiter) watch() {
	if !l.watchMemory && !l.killForks {
		return
	}
	for headroom := l.limits.Memory; ; headroom = l.check() {
		pause := time.Duration(float64(headroom) / fastestGrowth * float64(time.Second))
		if l.killForks {
			pause = min(pause, forkPause)
		}
		time.Sleep(min(max(pause, shortestPause), longestPause))
	}
}

// check enforces the limits once, and returns how much memory is left.
func (l *limiter) check() int64 {
	var buffer [4096]byte
	var memory, threads, mostThreads int64
	var busiest uint64
	living := census()
	for tree, pids := range living {
		var own int64
		for _, pid := range pids {
			status := procFile(pid, "status", buffer[:])
			own += field(status, "Threads:")
			memory += (field(status, "RssAnon:") + field(status, "RssShmem:") + field(status, "VmSwap:")) << 10
		}
		if threads += own; own > mostThreads {
			busiest, mostThreads = tree, own
		}
	}
	switch {
	case l.killForks && threads > int64(l.limits.Pids):
		l.tell(busiest, "killed because "+l.pidsNote())
		_ = l.trees.kill(busiest) // the next check tries again
	case l.guessForks && l.nearForkLimit(threads):
		l.tell(busiest, l.pidsNote())
	}
	if l.watchMemory && memory > l.limits.Memory {
		memory = l.killLargest(living, buffer[:])
	}
	return l.limits.Memory - memory
}

// killLargest measures again, counting shared pages once, which is slower.
// If that is over the limit too, it does what the kernel's OOM killer would.
func (l *limiter) killLargest(living map[uint64][]int, buffer []byte) (memory int64) {
	var largest int64
	var victim int
	var victimTree uint64
	for tree, pids := range living {
		for _, pid := range pids {
			rollup := procFile(pid, "smaps_rollup", buffer)
			size := (field(rollup, "Pss_Anon:") + field(rollup, "Pss_Shmem:") + field(rollup, "SwapPss:")) << 10
			if memory += size; size > largest {
				largest, victim, victimTree = size, pid, tree
			}
		}
	}
	if memory > l.limits.Memory {
		l.tell(victimTree, l.memoryNote(fmt.Sprintf("%q", bytes.TrimSpace(procFile(victim, "comm", buffer)))))
		_ = unix.Kill(victim, unix.SIGKILL)
	}
	return memory
}
