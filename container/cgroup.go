package container

import (
	"crypto/rand"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"mcp-runtime/container/supervisor"
)

const (
	cgroupRoot      = "/sys/fs/cgroup"
	cgroupPrefix    = "mcp-runtime-"
	cpuPeriodMicros = 100_000
)

// A cgroupSet is the cgroups of one sandbox, each directly beneath our own.
// A limit that none can hold is left to the supervisor.
type cgroupSet struct {
	supervisor.Cgroups
	held []*os.File // locked, so that another server can tell them from leftovers
}

func makeCgroups(limits Limits) *cgroupSet {
	set := &cgroupSet{Unified: cgroups.IsCgroup2UnifiedMode()}
	name := cgroupPrefix + rand.Text()
	memory, quota := strconv.FormatInt(limits.Memory, 10), strconv.Itoa(int(limits.CPUs*cpuPeriodMicros))
	set.Pids = set.limit("pids", name, "pids.max", strconv.Itoa(limits.Pids))
	memoryFile, swapFile, swap, cpuFile := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory, "cpu.cfs_quota_us"
	if set.Unified {
		memoryFile, swapFile, swap, cpuFile = "memory.max", "memory.swap.max", "0", "cpu.max"
	}
	if set.Memory = set.limit("memory", name, memoryFile, memory); set.Memory != "" {
		_ = cgroups.WriteFile(set.Memory, swapFile, swap) // absent where swap is not accounted
	}
	if limits.CPUs > 0 {
		set.CPU = set.limit("cpu", name, cpuFile, quota)
	}
	return set
}

// limit returns the cgroup that now holds a limit, or "".
func (c *cgroupSet) limit(controller, name, file, value string) string {
	parent := givenCgroups()[controller]
	if parent == "" {
		return ""
	}
	dir := filepath.Join(parent, name)
	if os.Mkdir(dir, 0o755) == nil {
		lock := lockCgroup(dir)
		if lock == nil {
			return "" // another server has just taken it for a leftover
		}
		c.held = append(c.held, lock)
	}
	if cgroups.WriteFile(dir, file, value) != nil {
		return ""
	}
	return dir
}

func lockCgroup(dir string) *os.File {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		file.Close()
		return nil
	}
	return file
}

func (c *cgroupSet) remove() {
	if c == nil {
		return
	}
	for _, dir := range c.held {
		_ = cgroups.RemovePath(dir.Name()) // else the next server sweeps it
		dir.Close()
	}
}

// processors returns the ones that commands may use: ours, or without a cgroup as many as the limit.
func (c *cgroupSet) processors(limits Limits) (cpus []int) {
	var own unix.CPUSet
	_ = unix.SchedGetaffinity(0, &own) // an empty set fails the start
	for cpu := 0; len(cpus) < own.Count(); cpu++ {
		if own.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if wanted := int(math.Ceil(limits.CPUs)); c.CPU == "" && wanted > 0 && wanted < len(cpus) {
		// Start anywhere, so that sandboxes do not all crowd the first processors.
		first := int(rand.Text()[0]) % len(cpus)
		return slices.Concat(cpus[first:], cpus[:first])[:wanted]
	}
	return cpus
}

// givenCgroups maps each controller that we may use to our own cgroup's folder.
var givenCgroups = sync.OnceValue(func() map[string]string {
	own, _ := cgroups.ParseCgroupFile("/proc/self/cgroup") // none, then
	given := map[string]string{}
	unified := cgroups.IsCgroup2UnifiedMode()
	for _, controller := range []string{"memory", "pids", "cpu"} {
		path, ok := own[controller]
		dir := filepath.Join(cgroupRoot, controller, path)
		if unified {
			path, ok = own[""]
			dir = filepath.Join(cgroupRoot, path)
		}
		if ok && unix.Access(dir, unix.W_OK) == nil && (!unified || delegate(dir, controller)) {
			given[controller] = dir
			sweepCgroups(dir)
		}
	}
	return given
})

// delegate lets the children of a v2 cgroup use controller. The kernel allows
// that only if it holds no process, so we step into a child, if we are alone.
func delegate(dir, controller string) bool {
	available, _ := cgroups.ReadFile(dir, "cgroup.controllers")
	pids, err := cgroups.GetPids(dir)
	if err != nil || !slices.Contains(strings.Fields(available), controller) {
		return false
	}
	if slices.Equal(pids, []int{os.Getpid()}) {
		leaf := filepath.Join(dir, "server")
		if os.MkdirAll(leaf, 0o755) != nil || cgroups.WriteCgroupProc(leaf, os.Getpid()) != nil {
			return false
		}
	} else if len(pids) > 0 {
		return false
	}
	return cgroups.WriteFile(dir, "cgroup.subtree_control", "+"+controller) == nil
}

// sweepCgroups removes the empty cgroups of servers that were killed.
func sweepCgroups(parent string) {
	leftovers, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"*"))
	for _, dir := range leftovers {
		if lock := lockCgroup(dir); lock != nil {
			os.Remove(dir)
			lock.Close()
		}
	}
}
