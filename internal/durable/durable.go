// Package durable writes files through to the disk shortly after they change,
// in the background, so that no reply waits for the disk.
package durable

import (
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Delay is how long scheduled paths accumulate before they are synced together.
	Delay = 300 * time.Millisecond
	// maxSingleSyncs is the path count above which one syncfs is cheaper than an fsync for each.
	maxSingleSyncs = 256
)

var queue struct {
	flushing sync.Mutex // held while a batch is synced; acquired before mu

	mu        sync.Mutex // guards the rest
	paths     map[string]struct{}
	callbacks []func()
	timer     *time.Timer // nil if no flush is scheduled
}

// Schedule syncs the files or directories at paths after [Delay]. A path that no longer exists by then is skipped.
func Schedule(paths ...string) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	startTimer()
	for _, path := range paths {
		queue.paths[path] = struct{}{}
	}
}

// AfterSync calls callback once every path that has been scheduled so far is on the disk.
func AfterSync(callback func()) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	startTimer()
	queue.callbacks = append(queue.callbacks, callback)
}

func startTimer() {
	if queue.timer == nil {
		queue.paths = map[string]struct{}{}
		queue.timer = time.AfterFunc(Delay, Flush)
	}
}

// Flush syncs every scheduled path now.
func Flush() {
	queue.flushing.Lock()
	defer queue.flushing.Unlock()
	queue.mu.Lock()
	paths, callbacks := queue.paths, queue.callbacks
	if queue.timer != nil {
		queue.timer.Stop()
	}
	queue.paths, queue.callbacks, queue.timer = nil, nil, nil
	queue.mu.Unlock()

	if len(paths) > maxSingleSyncs {
		syncFilesystems(paths)
	} else {
		for path := range paths {
			syncPath(path, unix.Fsync)
		}
	}
	for _, callback := range callbacks {
		callback()
	}
}

// syncFilesystems syncs each filesystem that contains one of paths.
func syncFilesystems(paths map[string]struct{}) {
	seenDirs, syncedDevices := map[string]bool{}, map[uint64]bool{}
	for path := range paths {
		dir := filepath.Dir(path)
		if seenDirs[dir] {
			continue
		}
		seenDirs[dir] = true
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) == nil && !syncedDevices[stat.Dev] {
			syncedDevices[stat.Dev] = true
			syncPath(dir, unix.Syncfs)
		}
	}
}

func syncPath(path string, sync func(fd int) error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err == nil {
		err = sync(fd)
		unix.Close(fd)
	}
	switch err {
	case nil, unix.ENOENT, unix.ENOTDIR, unix.EINVAL, unix.EACCES: // EINVAL: the filesystem cannot sync this file type
	case unix.EMFILE, unix.ENFILE:
		Schedule(path)
	default:
		slog.Warn("sync failed", "path", path, "error", err)
	}
}
