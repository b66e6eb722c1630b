package supervisor

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A Socket is a kind of socket to make in the sandbox's network namespace.
type Socket struct{ Family, Type int }

// sendFile answers a request with the file that open returns.
func (s *supervisor) sendFile(id uint64, open func() (*os.File, error)) {
	file, err := open()
	if err != nil {
		s.answer(id, err)
		return
	}
	defer file.Close()
	s.send(Event{ID: id}, file)
}

func (kind *Socket) open() (*os.File, error) {
	fd, err := unix.Socket(kind.Family, kind.Type|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// isPortBound tries to bind port, which is a thousand times faster than /proc/net/tcp.
func isPortBound(port uint16) bool {
	for family, wildcard := range map[int]unix.Sockaddr{
		unix.AF_INET: &unix.SockaddrInet4{Port: int(port)}, unix.AF_INET6: &unix.SockaddrInet6{Port: int(port)},
	} {
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			continue
		}
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // so that closed connections do not count
		err = unix.Bind(fd, wildcard)
		unix.Close(fd)
		if errors.Is(err, unix.EADDRINUSE) {
			return true
		}
	}
	return false
}
