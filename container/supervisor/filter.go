package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"mcp-runtime/container/listener"
)

// newestSyscall is the last one that was reviewed for this filter. Later ones
// report ENOSYS, as on an older kernel, so that programs fall back.
const newestSyscall = unix.SYS_MSEAL

const (
	allow   = unix.SECCOMP_RET_ALLOW
	notify  = unix.SECCOMP_RET_USER_NOTIF
	refuse  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	missing = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	pretend = unix.SECCOMP_RET_ERRNO // an errno of zero is success
)

// A sandbox has one id, so these would fail, and package managers with them.
var identityCalls = []uint32{
	unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS, unix.SYS_SETUID, unix.SYS_SETGID,
	unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID,
}

var refusedCalls = []uint32{
	// Mounts and namespaces are the boundary.
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_SETNS,
	unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT,
	// These are shared with the host.
	unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL, unix.SYS_SYSLOG, unix.SYS_ACCT,
	unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_REBOOT,
	unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE,
	// Frequent sources of kernel exploits, which builds do not need.
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
}

// io_uring opens and renames files without a system call that the listener could see.
var missingCalls = []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}

// filterProgram is written with x/net/bpf because it needs a listener, ENOSYS
// for other architectures, and no name tables built at every process start.
func filterProgram(fakeRoot bool) []bpf.Instruction {
	const numberOffset, archOffset = 0, 4
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: archOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: nativeArch, SkipTrue: 1},
		ret(missing),
		bpf.LoadAbsolute{Off: numberOffset, Size: 4},
	}
	program = append(program, when(bpf.JumpGreaterThan, newestSyscall, ret(missing))...) // x32 too
	on := func(call uint32, body ...[]bpf.Instruction) {
		var steps []bpf.Instruction
		for _, part := range body {
			steps = append(steps, part...)
		}
		program = append(program, when(bpf.JumpEqual, call, steps...)...)
	}
	for number, openFlags := range listener.InterceptedCalls() {
		if openFlags == 0 {
			on(number, always(notify))
		} else {
			on(number, argument(openFlags), when(bpf.JumpBitsSet, listener.WriteFlags, ret(notify)), always(allow))
		}
	}
	// Typing into a terminal reaches whoever reads it next (CVE-2017-5226).
	on(unix.SYS_IOCTL, argument(2), oneOf(refuse, unix.TIOCSTI, unix.TIOCLINUX), always(allow))
	// Other families either ignore the network namespace (vsock) or load kernel modules.
	for _, call := range []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		on(call, argument(1), oneOf(allow, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK),
			always(unix.SECCOMP_RET_ERRNO|uint32(unix.EAFNOSUPPORT)))
	}
	// Limits may be read, but neither the supervisor's nor the two that it relies on may be set.
	on(unix.SYS_SETRLIMIT, argument(1), oneOf(refuse, treeMark, unix.RLIMIT_NPROC), always(allow))
	on(unix.SYS_PRLIMIT64,
		argument(3), when(bpf.JumpEqual, 0, append(upperHalf(3), oneOf(allow, 0)...)...),
		argument(1), when(bpf.JumpNotEqual, 0, ret(refuse)),
		argument(2), oneOf(refuse, treeMark, unix.RLIMIT_NPROC), always(allow))
	if fakeRoot {
		program = append(program, oneOf(pretend, slices.Concat(identityCalls, olderIdentityCalls)...)...)
	}
	program = append(program, oneOf(refuse, refusedCalls...)...)
	program = append(program, oneOf(missing, missingCalls...)...)
	return append(program, ret(allow))
}

func ret(action uint32) bpf.Instruction      { return bpf.RetConstant{Val: action} }
func always(action uint32) []bpf.Instruction { return []bpf.Instruction{ret(action)} }

// argument loads the low half of the nth argument, from 1, on a little-endian machine.
func argument(n int) []bpf.Instruction {
	return []bpf.Instruction{bpf.LoadAbsolute{Off: uint32(8 + 8*n), Size: 4}}
}

func upperHalf(n int) []bpf.Instruction {
	return []bpf.Instruction{bpf.LoadAbsolute{Off: uint32(12 + 8*n), Size: 4}}
}

func when(test bpf.JumpTest, value uint32, body ...bpf.Instruction) []bpf.Instruction {
	return append([]bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(body))}}, body...)
}

func oneOf(action uint32, values ...uint32) (program []bpf.Instruction) {
	for _, value := range values {
		program = append(program, when(bpf.JumpEqual, value, ret(action))...)
	}
	return program
}

// loadFilter filters this thread and its children, and returns the listener.
func loadFilter(fakeRoot bool) (*os.File, error) {
	raw, err := bpf.Assemble(filterProgram(fakeRoot))
	if err != nil {
		return nil, err
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	load := func(flags uintptr) (uintptr, unix.Errno) {
		// SPEC_ALLOW: before Linux 5.16 a filter also turned on mitigations that slow builds.
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	// Since Linux 5.19 a call that the listener has received is no longer interrupted by signals.
	fd, errno := load(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(errno, unix.EINVAL) {
		fd, errno = load(0)
	}
	if errno != 0 {
		return nil, fmt.Errorf("load the seccomp filter: %w", errno)
	}
	return os.NewFile(fd, "seccomp listener"), nil
}
