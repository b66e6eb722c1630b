package listener

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A notification is the kernel's struct seccomp_notif.
type notification struct {
	id     uint64
	tid    uint32 // in this process's PID namespace
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// argument returns the argument at a 1-based position, or zero for position zero.
func (n *notification) argument(position int) uint64 {
	if position == 0 {
		return 0
	}
	return n.args[position-1]
}

// A response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// A notifyFD is a seccomp listener descriptor; see seccomp_unotify(2).
type notifyFD int

// enableSyncWakeUp makes Linux 6.6 and later switch directly between the caller
// and the listener on one CPU. Older kernels reject the flag, and are only slower.
func (fd notifyFD) enableSyncWakeUp() {
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
}

// poll waits up to timeoutMillis, or indefinitely if that is negative, and returns the poll(2) events.
// Go's netpoller would defeat the synchronous wake-up, and on Linux 5.15 a
// blocked receive does not return when the last filtered thread exits.
func (fd notifyFD) poll(timeoutMillis int) (events int16, err error) {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	_, err = unix.Poll(fds[:], timeoutMillis)
	return fds[0].Revents, err
}

// receive fails with ENOENT if the caller was interrupted or killed since poll returned.
func (fd notifyFD) receive(call *notification) error {
	*call = notification{} // the kernel rejects a non-zero buffer
	return fd.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(call))
}

// isPending reports whether the call still waits for a response, which proves that its thread ID has not been reused.
func (fd notifyFD) isPending(id uint64) bool {
	return fd.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id)) == nil
}

// continueCall lets the kernel perform the call.
func (fd notifyFD) continueCall(id uint64) {
	fd.send(response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// finishCall makes the call return errno, or success for zero, without being performed.
func (fd notifyFD) finishCall(id uint64, errno syscall.Errno) {
	fd.send(response{id: id, errno: -int32(errno)})
}

func (fd notifyFD) send(reply response) {
	_ = fd.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) // fails only if the caller no longer waits
}

func (fd notifyFD) ioctl(request uintptr, argument unsafe.Pointer) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}
