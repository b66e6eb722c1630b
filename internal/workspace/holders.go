package workspace

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/watch"
)

// A holder is a process that had a file open for writing before a command opened it.
// Such a process, like a server with a database, often only reads.
type holder struct {
	pid        string
	writeCount string // its number of write system calls, to any file; empty if unknown
}

// readProcField returns the value of a "name: value" line in the text of a /proc file.
func readProcField(text []byte, name string) string {
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func readHolder(pid string) holder {
	counters, _ := os.ReadFile("/proc/" + pid + "/io") // the process may have exited
	return holder{pid: pid, writeCount: readProcField(counters, "syscw")}
}

// isInOtherPIDNamespace is true for the processes of a sandbox.
func isInOtherPIDNamespace(pid string) bool {
	self, _ := os.Readlink("/proc/self/ns/pid")
	other, err := os.Readlink("/proc/" + pid + "/ns/pid")
	return err == nil && other != self
}

// maxCounterLag is how long after its inotify event a write may be added to its process's writeCount.
const maxCounterLag = 20 * time.Millisecond

// sampleHolders updates the holders' write counts. Writes in an interval without a modification of the file went to other files, such as a log.
func (m *writerMonitor) sampleHolders() {
	sampled, hasWritten := time.Now(), false
	for index, previous := range m.holders {
		m.holders[index] = readHolder(previous.pid)
		hasWritten = hasWritten || m.holders[index] != previous
	}
	watch.Flush()
	m.mu.Lock()
	defer m.mu.Unlock()
	if hasWritten && (!m.isWatched || m.lastModified.After(m.lastSampled.Add(-maxCounterLag))) {
		m.hasHolderWritten = true
	}
	m.lastSampled = sampled
}

// mayHolderHaveWritten is false only if there are holders, and none has written while the inode id was modified, or has it mapped writable.
func (m *writerMonitor) mayHolderHaveWritten(id FileID) bool {
	m.sampleHolders()
	return m.hasHolderWritten || len(m.holders) == 0 || slices.ContainsFunc(m.holders, func(h holder) bool {
		return h.writeCount == "" || hasSharedMapping(h.pid, id)
	})
}

func hasSharedMapping(pid string, id FileID) bool {
	mappings, err := os.ReadFile("/proc/" + pid + "/maps")
	inode := strconv.FormatUint(id[0], 10)
	for line := range strings.Lines(string(mappings)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] == inode && strings.HasSuffix(fields[1], "s") {
			return true
		}
	}
	return err != nil
}

// A holderCache lists, by inode number, the user's processes that have a file open for writing.
type holderCache struct {
	scanned      time.Time
	pids         map[uint64][]string
	readerCounts map[uint64]int // of read-only descriptors
}

// find returns the holders of the inode id. A holder that a recent scan missed only makes the path a conflict.
func (c *holderCache) find(id FileID) []holder { return c.findSince(id, 100*time.Millisecond) }

// findSince is find with a scan that is at most maxAge old.
func (c *holderCache) findSince(id FileID, maxAge time.Duration) (holders []holder) {
	if time.Since(c.scanned) > maxAge {
		c.pids, c.readerCounts = scanDescriptors()
		c.scanned = time.Now()
	}
	for _, pid := range c.pids[id[0]] {
		holders = append(holders, readHolder(pid))
	}
	return holders
}

func scanDescriptors() (pids map[uint64][]string, readerCounts map[uint64]int) {
	pids, readerCounts = map[uint64][]string{}, map[uint64]int{}
	processes, _ := os.ReadDir("/proc") // without it, no holder is found
	for _, process := range processes {
		pid := process.Name()
		if pid[0] < '0' || pid[0] > '9' {
			continue
		}
		descriptors, _ := os.ReadDir("/proc/" + pid + "/fdinfo") // another user's are not readable
		for _, descriptor := range descriptors {
			info, _ := os.ReadFile("/proc/" + pid + "/fdinfo/" + descriptor.Name())
			flags, _ := strconv.ParseUint(readProcField(info, "flags"), 8, 32)
			inode, err := strconv.ParseUint(readProcField(info, "ino"), 10, 64)
			switch {
			case err != nil || flags&unix.O_PATH != 0:
			case flags&unix.O_ACCMODE == unix.O_RDONLY:
				readerCounts[inode]++
			case !slices.Contains(pids[inode], pid):
				pids[inode] = append(pids[inode], pid)
			}
		}
	}
	return pids, readerCounts
}
