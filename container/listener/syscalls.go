package listener

import (
	"iter"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// WriteFlags are the flags with which an open can modify a file.
const WriteFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC

// A writeCall is a system call that modifies a filesystem. Its int fields are
// 1-based argument positions; zero means that the call has no such argument.
type writeCall struct {
	op        Op
	path      pathArgs
	from      pathArgs
	follow    bool // a symbolic link at path is followed, unless a flag prevents that
	openFlags int  // O_*: the call is intercepted only if they include one of WriteFlags
	openHow   int  // openat2's flags are in memory, so it is always intercepted
	atFlags   int  // AT_* or RENAME_*
}

// pathArgs are the positions of a directory descriptor and of a path relative to it.
type pathArgs struct{ dir, name int }

// writeCalls is keyed by system call number. Some architectures add legacy calls.
var writeCalls = map[uint32]writeCall{
	unix.SYS_OPENAT:       {op: Open, path: pathArgs{1, 2}, follow: true, openFlags: 3},
	unix.SYS_OPENAT2:      {op: Open, path: pathArgs{1, 2}, follow: true, openHow: 3},
	unix.SYS_TRUNCATE:     {op: Truncate, path: pathArgs{0, 1}, follow: true},
	unix.SYS_FCHMOD:       {op: Chmod, path: pathArgs{1, 0}},
	unix.SYS_FCHMODAT:     {op: Chmod, path: pathArgs{1, 2}, follow: true},
	unix.SYS_FCHMODAT2:    {op: Chmod, path: pathArgs{1, 2}, follow: true, atFlags: 4},
	unix.SYS_MKDIRAT:      {op: Mkdir, path: pathArgs{1, 2}},
	unix.SYS_MKNODAT:      {op: Make, path: pathArgs{1, 2}},
	unix.SYS_SYMLINKAT:    {op: Make, path: pathArgs{2, 3}},
	unix.SYS_UNLINKAT:     {op: Remove, path: pathArgs{1, 2}},
	unix.SYS_LINKAT:       {op: HardLink, from: pathArgs{1, 2}, path: pathArgs{3, 4}, atFlags: 5},
	unix.SYS_RENAMEAT:     {op: Rename, from: pathArgs{1, 2}, path: pathArgs{3, 4}},
	unix.SYS_RENAMEAT2:    {op: Rename, from: pathArgs{1, 2}, path: pathArgs{3, 4}, atFlags: 5},
	unix.SYS_SETXATTR:     {op: SetAttribute, path: pathArgs{0, 1}, follow: true},
	unix.SYS_LSETXATTR:    {op: SetAttribute, path: pathArgs{0, 1}},
	unix.SYS_FSETXATTR:    {op: SetAttribute, path: pathArgs{1, 0}},
	unix.SYS_REMOVEXATTR:  {op: SetAttribute, path: pathArgs{0, 1}, follow: true},
	unix.SYS_LREMOVEXATTR: {op: SetAttribute, path: pathArgs{0, 1}},
	unix.SYS_FREMOVEXATTR: {op: SetAttribute, path: pathArgs{1, 0}},
}

// InterceptedCalls yields the number of each system call that the seccomp filter
// must send to a [Listener], and the 1-based position of its open flags. If
// that is not zero, only calls with one of [WriteFlags] need to be sent.
func InterceptedCalls() iter.Seq2[uint32, int] {
	return func(yield func(uint32, int) bool) {
		for _, number := range slices.Sorted(maps.Keys(writeCalls)) {
			if !yield(number, writeCalls[number].openFlags) {
				return
			}
		}
		if yield(unix.SYS_CONNECT, 0) {
			yield(unix.SYS_LISTEN, 0)
		}
	}
}
