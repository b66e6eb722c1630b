// Package watch reports changes in folders of the host. A process has one
// inotify instance, and takes at most half of the user's watches; folders
// beyond that are polled.
package watch

import (
	"bytes"
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An Op is what happened to a path.
type Op int

const (
	Created Op = iota
	Written    // closed after being open for writing
	MovedIn
	Removed // or moved away
	Unknown // anything in this folder, or with an empty Path anywhere, may have changed

	// Only [Watcher.AddFile] reports these.
	Opened
	Modified
	ClosedReadOnly
)

// An Event is one change.
type Event struct {
	Op    Op
	Path  string
	IsDir bool
}

// batchPause lets events gather, so that a build does not wake us for each.
const batchPause = 10 * time.Millisecond

// A Watcher is one user's set of folders.
type Watcher struct {
	notify func(Event)
	// These are guarded by hub.mu.
	watches map[int32]bool
	polled  map[string]unix.Timespec // folder -> its last change
}

// An interest is one watcher's in a folder. The kernel has one mask for all of them.
type interest struct {
	dir  string
	mask uint32
}

var hub struct {
	start sync.Once
	fd    int // -1 if the user has no instance left

	mu      sync.Mutex // guards the rest, and is held while events are delivered
	budget  int
	watches map[int32]map[*Watcher]interest
	buffer  []byte
}

// New returns a watcher of no folders. notify gets events in order, and must
// neither block nor call this package.
func New(notify func(Event)) *Watcher {
	hub.start.Do(start)
	return &Watcher{notify: notify, watches: map[int32]bool{}, polled: map[string]unix.Timespec{}}
}

func start() {
	hub.mu.Lock() // Flush may run before any watcher exists
	defer hub.mu.Unlock()
	hub.watches, hub.buffer = map[int32]map[*Watcher]interest{}, make([]byte, 32<<10)
	var err error
	if hub.fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
		return
	}
	limit, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches") // without it, everything is polled
	hub.budget, _ = strconv.Atoi(strings.TrimSpace(string(limit)))
	hub.budget /= 2
	conn, _ := os.NewFile(uintptr(hub.fd), "inotify").SyscallConn()
	go conn.Read(func(uintptr) bool { //nolint:errcheck // lasts as long as the process
		Flush()
		time.Sleep(batchPause)
		Flush()
		return false
	})
}

// Add watches the entries of the open folder fd, whose path is dir. Call it before reading them.
func (w *Watcher) Add(dir string, fd int) { w.add(dir, fd, 0) }

// AddGrowing is Add, and also reports each write to a file that stays open as Written.
func (w *Watcher) AddGrowing(dir string, fd int) { w.add(dir, fd, unix.IN_MODIFY) }

// AddClosely is AddGrowing, and also reports a change of mode or times as Written.
func (w *Watcher) AddClosely(dir string, fd int) { w.add(dir, fd, unix.IN_MODIFY|unix.IN_ATTRIB) }

// AddFile watches the inode of the open file fd, whatever it is renamed to, and reports whether that succeeded.
// Its events have no Path. The kernel merges identical events that are adjacent in its queue.
func (w *Watcher) AddFile(fd int) bool {
	hub.mu.Lock()
	defer hub.mu.Unlock()
	return w.addWatch(fd, interest{mask: unix.IN_OPEN | unix.IN_MODIFY | unix.IN_CLOSE})
}

// addWatch requires hub.mu.
func (w *Watcher) addWatch(fd int, requested interest) bool {
	if len(hub.watches) >= hub.budget {
		return false
	}
	descriptor, err := unix.InotifyAddWatch(hub.fd, "/proc/self/fd/"+strconv.Itoa(fd), requested.mask|unix.IN_MASK_ADD)
	if err != nil {
		return false
	}
	id := int32(descriptor)
	if hub.watches[id] == nil {
		hub.watches[id] = map[*Watcher]interest{}
	}
	hub.watches[id][w], w.watches[id] = requested, true
	return true
}

func (w *Watcher) add(dir string, fd int, mask uint32) {
	mask |= unix.IN_CREATE | unix.IN_CLOSE_WRITE | unix.IN_MOVE | unix.IN_DELETE | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
	hub.mu.Lock()
	defer hub.mu.Unlock()
	if w.addWatch(fd, interest{dir, mask}) {
		delete(w.polled, dir)
		return
	}
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // a zero time counts as a change
	w.polled[dir] = settledTime(stat.Ctim)
}

// settledTime is zero for a time so recent that a further change could get the same one.
func settledTime(changed unix.Timespec) unix.Timespec {
	if time.Since(time.Unix(changed.Unix())) < 20*time.Millisecond {
		return unix.Timespec{}
	}
	return changed
}

// Flush delivers the events of all changes so far, apart from those in polled folders.
func Flush() {
	hub.mu.Lock()
	defer hub.mu.Unlock()
	for hub.budget > 0 {
		n, _ := unix.Read(hub.fd, hub.buffer)
		if n <= 0 {
			return
		}
		for events := hub.buffer[:n]; len(events) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			deliver(id, mask, string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")))
			events = events[end:]
		}
	}
}

func deliver(id int32, mask uint32, name string) {
	event := Event{Op: Removed, IsDir: mask&unix.IN_ISDIR != 0}
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		told := map[*Watcher]bool{}
		for _, watchers := range hub.watches {
			for w := range watchers {
				if !told[w] {
					told[w] = true
					w.notify(Event{Op: Unknown, IsDir: true})
				}
			}
		}
		return
	case mask&unix.IN_IGNORED != 0:
		for w := range hub.watches[id] {
			delete(w.watches, id)
		}
		delete(hub.watches, id)
		return
	case name == "":
		deliverFileEvent(id, mask)
		return
	case mask&unix.IN_CREATE != 0:
		event.Op = Created
	case mask&(unix.IN_CLOSE_WRITE|unix.IN_MODIFY|unix.IN_ATTRIB) != 0:
		event.Op = Written
	case mask&unix.IN_MOVED_TO != 0:
		event.Op = MovedIn
	}
	for w, wanted := range hub.watches[id] {
		if event.Path = wanted.dir + "/" + name; mask&wanted.mask != 0 {
			w.notify(event)
		}
	}
}

var fileOps = map[uint32]Op{unix.IN_OPEN: Opened, unix.IN_MODIFY: Modified, unix.IN_CLOSE_WRITE: Written, unix.IN_CLOSE_NOWRITE: ClosedReadOnly}

func deliverFileEvent(id int32, mask uint32) {
	for w, requested := range hub.watches[id] {
		if op, known := fileOps[mask&requested.mask]; known && requested.dir == "" {
			w.notify(Event{Op: op})
		}
	}
}

// Poll is Flush, and also reports the polled folders whose entries have changed.
func (w *Watcher) Poll() {
	Flush()
	hub.mu.Lock()
	defer hub.mu.Unlock()
	for dir, seen := range w.polled {
		var stat unix.Stat_t
		if unix.Lstat(dir, &stat) != nil {
			delete(w.polled, dir)
		} else if stat.Ctim != seen {
			w.polled[dir] = settledTime(stat.Ctim)
			w.notify(Event{Op: Unknown, Path: dir, IsDir: true})
		}
	}
}

// Close stops all events.
func (w *Watcher) Close() {
	hub.mu.Lock()
	defer hub.mu.Unlock()
	for id := range w.watches {
		if delete(hub.watches[id], w); len(hub.watches[id]) == 0 {
			delete(hub.watches, id)
			_, _ = unix.InotifyRmWatch(hub.fd, uint32(id)) // the folder may be gone
		}
	}
	clear(w.watches)
	clear(w.polled)
}

// Polls reports whether some folders are beyond the budget. A write to a file in one of those makes no event.
func (w *Watcher) Polls() bool {
	hub.mu.Lock()
	defer hub.mu.Unlock()
	return len(w.polled) > 0
}
