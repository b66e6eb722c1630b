package listener

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxTrackedThreads limits a threadTable, which is not notified when a thread exits.
const maxTrackedThreads = 4096

// A threadTable maps a thread ID to that thread's latest watched write.
type threadTable map[uint32]*thread

// markCompleted records that thread tid has returned from its previous call.
func (table threadTable) markCompleted(tid uint32) {
	if previous := table[tid]; previous != nil {
		previous.completed.Store(true)
		delete(table, tid)
	}
}

func (table threadTable) add(call *notification) *thread {
	if len(table) >= maxTrackedThreads {
		clear(table) // Completed falls back to procfs for the evicted entries
	}
	caller := &thread{tid: call.tid, number: call.number, args: call.args}
	table[call.tid] = caller
	return caller
}

// A thread implements [Thread] for one system call.
type thread struct {
	tid       uint32
	number    uint32
	args      [6]uint64
	completed atomic.Bool
}

func (t *thread) Program() string {
	executable, err := os.Readlink(formatProcPath(t.tid, "exe"))
	if err != nil {
		return ""
	}
	return path.Base(executable)
}

func (t *thread) Completed() bool {
	if !t.completed.Load() && t.hasReturned() {
		t.completed.Store(true)
	}
	return t.completed.Load()
}

// hasReturned consults procfs. A reused thread ID cannot make it wrongly true, since the caller has then exited.
func (t *thread) hasReturned() bool {
	current, err := os.ReadFile(formatProcPath(t.tid, "syscall"))
	if err == nil {
		return t.isDifferentCall(string(current))
	}
	if errors.Is(err, os.ErrPermission) { // a zombie's file belongs to root
		var state string
		if state, err = readStatusField(t.tid, "State"); err == nil {
			return strings.HasPrefix(state, "Z") || strings.HasPrefix(state, "X")
		}
	}
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)
}

// isDifferentCall parses /proc/TID/syscall: "running", or "-1 SP PC" outside a
// system call, or else the call's number, its six arguments, SP and PC.
func (t *thread) isDifferentCall(current string) bool {
	fields := strings.Fields(current)
	if len(fields) == 0 {
		return false
	}
	number, err := strconv.ParseInt(fields[0], 10, 64)
	if err != nil {
		return false
	}
	if number != int64(t.number) {
		return true
	}
	for index, field := range fields[1:min(len(fields), 1+len(t.args))] {
		if value, err := strconv.ParseUint(field, 0, 64); err == nil && value != t.args[index] {
			return true
		}
	}
	return false
}
