package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A spawner is the one thread that lives as commands do: in their mount
// namespace and cgroup, and under their seccomp filter. A command inherits all
// that by a plain vfork, so it starts as fast as on the host.
type spawner struct {
	work          chan func()
	notifications *os.File // the seccomp listener; closed once the server has it
	pids          unix.Rlimit
	cgroup        *os.File // cgroup v2 only, where a lone thread cannot move
}

func newSpawner(setup *Setup, cgroups *cgroupFiles) (*spawner, error) {
	s := &spawner{work: make(chan func()), cgroup: cgroups.unified}
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &s.pids); err != nil {
		return nil, err
	}
	if setup.Cgroups.Pids == "" { // else this would refuse forks first, and uncounted
		s.pids.Cur = min(s.pids.Cur, uint64(setup.Limits.Pids))
	}
	go func() {
		runtime.LockOSThread() // for good: Go then starts no other thread from this one
		for job := range s.work {
			job()
		}
	}()
	return s, s.do(func() (err error) {
		if err := errors.Join(enterSandbox(), cgroups.joinThread(), setAffinity(setup.CPUs)); err != nil {
			return err
		}
		if err := dropPrivileges(); err != nil {
			return fmt.Errorf("drop capabilities: %w", err)
		}
		s.notifications, err = loadFilter(setup.FakeRoot)
		return err
	})
}

func (s *spawner) do(job func() error) error {
	done := make(chan error)
	s.work <- func() { done <- job() }
	return <-done
}

// enterSandbox gives this thread a mount namespace that holds only the
// commands' tree, and that follows the supervisor's later mounts in it.
func enterSandbox() error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make the commands' mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return err
	}
	return pivot(sandboxDir)
}

func setAffinity(cpus []int) error {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return unix.SchedSetaffinity(0, &set)
}

func dropPrivileges() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	// The permitted set stays until exec empties it: the kernel lets no process
	// trace one that has capabilities which it lacks.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective, sets[1].Effective = 0, 0
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

func (s *spawner) spawn(tree uint64, spec *Spawn, files []*os.File) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: spec.Env, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: spec.Terminal}}
	for _, file := range files {
		attr.Files = append(attr.Files, file.Fd())
	}
	if s.cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(s.cgroup.Fd())
	}
	// Limits belong to the whole process, so wear the child's while it forks.
	// Ours must rise again, or a fork bomb would leave Go no room for a thread.
	if err := errors.Join(
		unix.Setrlimit(treeMark, &unix.Rlimit{Cur: tree, Max: unix.RLIM_INFINITY}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &s.pids),
	); err != nil {
		return 0, err
	}
	defer unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: s.pids.Max, Max: s.pids.Max}) //nolint:errcheck // raising a soft limit cannot fail
	err = s.do(func() error {
		if err := changeDir(spec.Dir); err != nil {
			return err
		}
		defer unix.Chdir("/") //nolint:errcheck // only lets go of the folder
		program, err := lookPath(spec.Args[0], spec.Env)
		if err == nil {
			pid, err = syscall.ForkExec(program, spec.Args, attr)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", spec.Args[0], err)
		}
		return nil
	})
	return pid, err
}

// changeDir refuses /proc/self/fd/N, which here names a folder of the supervisor (CVE-2024-21626).
func changeDir(dir string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, cmp.Or(dir, "/"), &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_MAGICLINKS,
	})
	if err == nil {
		err = errors.Join(unix.Fchdir(fd), unix.Close(fd))
	}
	if err != nil {
		// Not wrapped: ENOENT from a spawn means that the program is missing.
		return fmt.Errorf("cannot enter the folder %s: %s", dir, err.Error())
	}
	return nil
}

// lookPath is exec.LookPath for the command's PATH rather than our own.
func lookPath(program string, env []string) (string, error) {
	if strings.Contains(program, "/") {
		return program, nil
	}
	var path string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range filepath.SplitList(path) {
		candidate := cmp.Or(dir, ".") + "/" + program
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", unix.ENOENT
}
