package supervisor

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Every process carries its tree's ID in this limit, which the kernel has not
// enforced since 2.4. It survives setsid, double forks and `env -i`, and the
// seccomp filter keeps commands from changing it.
const treeMark = unix.RLIMIT_LOCKS

// killPatience bounds the wait for processes that are stuck in the kernel.
const killPatience = 5 * time.Second

// trees follows each spawned process and its descendants.
type trees struct {
	send     func(Event, ...*os.File)
	finished func(tree uint64)

	mu       sync.Mutex      // held from fork to registration, so that reap knows every child
	leaders  map[int]uint64  // first process -> tree
	orphaned map[uint64]bool // trees that outlive their first process
}

func newTrees(send func(Event, ...*os.File), finished func(uint64)) *trees {
	return &trees{send: send, finished: finished, leaders: map[int]uint64{}, orphaned: map[uint64]bool{}}
}

func (t *trees) start(tree uint64, spawn func() (pid int, err error)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	pid, err := spawn()
	if err == nil {
		t.leaders[pid] = tree
	}
	return err
}

// reap collects dead children. The last process of a tree is always one of ours.
func (t *trees) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var exits []Event
	reaped := false
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if pid <= 0 {
			break
		}
		reaped = true
		if tree, ok := t.leaders[pid]; ok && !status.Stopped() {
			delete(t.leaders, pid)
			exits = append(exits, Event{ID: tree, Kind: Exited, Status: status})
		}
	}
	if !reaped || len(exits)+len(t.orphaned) == 0 {
		return
	}
	living := census()
	for tree := range t.orphaned {
		if len(living[tree]) == 0 {
			delete(t.orphaned, tree)
			t.send(Event{ID: tree, Kind: Gone})
		}
	}
	for _, exit := range exits {
		if exit.Processes = len(living[exit.ID]); exit.Processes > 0 {
			t.orphaned[exit.ID] = true
		}
		t.finished(exit.ID)
		t.send(exit)
	}
}

// kill ends every process of a tree, and waits until they are dead.
func (t *trees) kill(tree uint64) error {
	deadline := time.Now().Add(killPatience)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		pids := census()[tree]
		if len(pids) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("some processes are stuck in the kernel and did not die")
		}
		for _, pid := range pids {
			// A whole group dies at once, which a fork bomb cannot outrun. No
			// group spans two trees, since each tree starts its own session.
			if group, err := unix.Getpgid(pid); err == nil && group > 1 {
				_ = unix.Kill(-group, unix.SIGKILL)
			}
		}
		time.Sleep(pause)
	}
}

// census lists the processes of each tree, including those not yet reaped.
func census() map[uint64][]int {
	living := map[uint64][]int{}
	proc, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return living
	}
	defer unix.Close(proc)
	// Offsets below this one are /proc's fixed entries (FIRST_PROCESS_ENTRY).
	_, _ = unix.Seek(proc, 256, unix.SEEK_SET)
	var buffer [4096]byte
	for {
		n, _ := unix.Getdents(proc, buffer[:])
		if n <= 0 {
			return living
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		for _, name := range names {
			if pid, err := strconv.Atoi(name); err == nil && pid != 1 {
				if tree, ok := TreeOf(pid); ok {
					living[tree] = append(living[tree], pid)
				}
			}
		}
	}
}

// TreeOf returns the tree of a process or thread, by its ID in the caller's PID namespace.
func TreeOf(pid int) (uint64, bool) {
	var mark unix.Rlimit
	err := unix.Prlimit(pid, treeMark, nil, &mark)
	return mark.Cur, err == nil
}

// procFile reads a small file of a process, or returns nil if it has ended.
func procFile(pid int, name string, buffer []byte) []byte {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, buffer)
	return buffer[:max(n, 0)]
}

// field returns the number on the line of text that starts with name, or zero.
func field(text []byte, name string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(name)); ok {
			digits, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
			n, _ := strconv.ParseInt(string(digits), 10, 64)
			return n
		}
	}
	return 0
}
