package hostfile

import (
	"errors"
	"syscall"
	"time"
)

// A Stamp changes when a file does.
type Stamp struct {
	device, inode uint64
	size          int64
	changed       int64 // ctime, which no program can set back
	fault         syscall.Errno
}

// SettleTime is longer than a tick of the clock that stamps files. Two writes
// within one tick can leave the same stamp, so a younger one proves nothing.
const SettleTime = 20 * time.Millisecond

// StampOf looks at a file, which need not exist. The empty path has the zero stamp.
func StampOf(path string) Stamp {
	var stat syscall.Stat_t
	if path == "" {
		return Stamp{}
	}
	if err := syscall.Stat(path, &stat); err != nil {
		fault, _ := errors.AsType[syscall.Errno](err)
		return Stamp{fault: fault}
	}
	return Stamp{device: stat.Dev, inode: stat.Ino, size: stat.Size, changed: stat.Ctim.Nano()}
}

// StampOfAll is zero if none of the files exists.
func StampOfAll(paths []string) (all Stamp) {
	for _, path := range paths {
		one := StampOf(path)
		all = Stamp{inode: all.inode*31 + one.inode, size: all.size*31 + one.size + one.changed, changed: max(all.changed, one.changed)}
	}
	return all
}

// Exists reports whether there was a file.
func (s Stamp) Exists() bool { return s.fault == 0 && s != Stamp{} }

// SettledBy reports whether any write after now would change the stamp.
func (s Stamp) SettledBy(now time.Time) bool {
	wait := SettleTime
	if s.changed%int64(time.Second) == 0 { // the filesystem keeps whole seconds, or pairs of them
		wait = 2 * time.Second
	}
	return now.Sub(time.Unix(0, s.changed)).Abs() > wait
}
