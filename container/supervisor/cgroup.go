package supervisor

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// cgroupFiles are the parts of the sandbox's cgroups that outlast the host's tree.
// Only commands join them: a supervisor that shared their limits would die of them.
type cgroupFiles struct {
	unified                  *os.File   // v2: the folder
	tasks                    []*os.File // v1: one for each controller
	memoryEvents, pidsEvents *os.File
}

func openCgroups(dirs Cgroups) (*cgroupFiles, error) {
	files := new(cgroupFiles)
	var failures error
	open := func(dir, name string, flag int) *os.File {
		if dir == "" {
			return nil
		}
		file, err := os.OpenFile(HostDir+dir+"/"+name, flag, 0)
		failures = errors.Join(failures, err)
		return file
	}
	files.pidsEvents = open(dirs.Pids, "pids.events", os.O_RDONLY)
	if !dirs.Unified {
		files.memoryEvents = open(dirs.Memory, "memory.oom_control", os.O_RDONLY)
		for _, dir := range []string{dirs.Memory, dirs.Pids, dirs.CPU} {
			if file := open(dir, "tasks", os.O_WRONLY); file != nil {
				files.tasks = append(files.tasks, file)
			}
		}
		return files, failures
	}
	files.memoryEvents = open(dirs.Memory, "memory.events", os.O_RDONLY)
	if dir := cmp.Or(dirs.Memory, dirs.Pids, dirs.CPU); dir != "" {
		// A detached copy, so that ".." leads nowhere.
		var err error
		files.unified, err = CloneTree(unix.AT_FDCWD, HostDir+dir, 0)
		failures = errors.Join(failures, err)
	}
	return files, failures
}

// joinThread moves the calling thread alone, which spares the kernel's global lock.
func (c *cgroupFiles) joinThread() (err error) {
	for _, tasks := range c.tasks {
		_, writeErr := tasks.WriteString("0")
		err = errors.Join(err, writeErr, tasks.Close())
	}
	return err
}

func (c *cgroupFiles) counts() (oomKills, forkFails int64) {
	count := func(file *os.File, name string) int64 {
		if file == nil {
			return 0
		}
		var buffer [256]byte
		n, _ := unix.Pread(int(file.Fd()), buffer[:], 0)
		return field(buffer[:max(n, 0)], name)
	}
	return count(c.memoryEvents, "oom_kill "), count(c.pidsEvents, "max ")
}
