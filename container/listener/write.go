package listener

import "syscall"

// An Op is a kind of filesystem modification.
type Op int

const (
	Open Op = iota // open Path for writing
	Truncate
	Chmod
	Make         // create a symbolic link or a special file at Path
	Mkdir        // create a directory at Path
	Remove       // remove a file or an empty directory
	Rename       // move From to Path
	Exchange     // swap From and Path
	HardLink     // give From the second name Path
	SetAttribute // set or remove an extended attribute of Path
)

// A Write is a blocked system call that would modify a watched mount. Its paths
// are absolute, with symbolic links resolved as the call will resolve them.
type Write struct {
	Tree       uint64
	Op         Op
	Path, From string
	// Missing is true if the listener saw, while resolving Path, that nothing
	// exists there. False means "exists or unknown".
	Missing bool
	// Exclusive is true if the call fails when Path exists: O_CREAT|O_EXCL,
	// RENAME_NOREPLACE, mkdir, mknod, symlink and link.
	Exclusive bool
	Thread    Thread // nil in unit tests
}

// A Thread is the caller of one system call. Its methods may be called from
// any goroutine, also after the response and after the sandbox has exited.
type Thread interface {
	// Program returns the base name of the executable, or "" if that is unreadable. A command can forge it.
	Program() string
	// Completed reports whether the system call has certainly returned.
	Completed() bool
}

// A Verdict is the decision on a [Write]. The zero value lets the kernel perform it.
type Verdict struct {
	Errno syscall.Errno // the call fails with this error
	Done  bool          // the server has performed the write, so the call only returns success
	Later bool          // retry soon; other writes proceed meanwhile, so the server may run a program in the sandbox
}
