package supervisor

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// pause stops every command, and returns those that were running.
func pause() (paused map[int]bool, err error) {
	paused = map[int]bool{}
	for deadline := time.Now().Add(killPatience); ; time.Sleep(time.Millisecond) {
		still := true
		for _, pids := range census() {
			for _, pid := range pids {
				if !isStill(pid) {
					paused[pid], still = true, false
					_ = unix.Kill(pid, unix.SIGSTOP) // it may have ended
				}
			}
		}
		if still {
			return paused, nil
		} else if time.Now().After(deadline) {
			resume(paused)
			return nil, errors.New("a running job could not be paused; try again, or kill it")
		}
	}
}

// isStill reports whether no thread of a process can write until it is continued.
func isStill(pid int) bool {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	var buffer [512]byte
	for _, thread := range threads {
		task := "task/" + thread.Name()
		stat := procFile(pid, task+"/stat", buffer[:])
		if end := bytes.LastIndexByte(stat, ')'); end < 0 || end+2 >= len(stat) || bytes.ContainsAny(stat[end+2:end+3], "TtZX") {
			continue
		}
		// The parent in a vfork waits for its child, which is stopped.
		if waitsIn := procFile(pid, task+"/wchan", buffer[:]); !bytes.Contains(waitsIn, []byte("kernel_clone")) && !bytes.Contains(waitsIn, []byte("vfork")) {
			return false
		}
	}
	return true
}

func resume(paused map[int]bool) {
	for pid := range paused {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed
	}
}
