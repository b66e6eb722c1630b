package container

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/container/listener"
	"mcp-runtime/container/supervisor"
)

// loopbackPatience bounds a connection within the sandbox, which waits only if a backlog is full.
const loopbackPatience = 10 * time.Second

// A Connect is a command's attempt at a TCP connection that nothing in the
// sandbox would answer. Unless it is accepted, the kernel fails it.
type Connect struct {
	Tree    uint64
	Address netip.AddrPort

	sandbox *Sandbox
	call    *listener.Connect
}

// WatchSockets calls connect, side by side, for each [Connect], and listen
// when a command starts to listen on a TCP port. Close waits for both.
func (s *Sandbox) WatchSockets(connect func(*Connect), listen func(tree uint64, port uint16)) error {
	if s.Ended() {
		return ErrGone
	}
	s.listener.WatchSockets(listener.SocketHandlers{
		Connect: func(call *listener.Connect) {
			connect(&Connect{Tree: call.Tree, Address: call.Address, sandbox: s, call: call})
		},
		Listen: listen,
	})
	return nil
}

// Accept makes the attempt succeed, and returns the other end of the connection.
func (c *Connect) Accept() (*net.TCPConn, error) {
	ip := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if to := c.Address.Addr(); to.Is6() && !to.Is4In6() {
		ip = netip.IPv6Loopback()
	}
	file, err := c.sandbox.bind(unix.SOCK_STREAM, netip.AddrPortFrom(ip, 0))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := unix.Listen(int(file.Fd()), 8); err != nil {
		return nil, err
	}
	acceptor, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	defer acceptor.Close()
	if c.Address.Addr().Is4In6() {
		ip = netip.AddrFrom16(ip.As16())
	}
	fd := int(c.call.Socket.Fd())
	err = unix.Connect(fd, sockaddr(netip.AddrPortFrom(ip, uint16(acceptor.Addr().(*net.TCPAddr).Port))))
	if err != nil && err != unix.EINPROGRESS {
		return nil, err
	}
	errno, _ := err.(syscall.Errno) //nolint:errorlint // a bare system call
	_ = acceptor.(*net.TCPListener).SetDeadline(time.Now().Add(loopbackPatience))
	for {
		conn, err := acceptor.(*net.TCPListener).AcceptTCP()
		if err != nil {
			return nil, err
		}
		// Another process in the sandbox may have got there first.
		if conn.RemoteAddr().(*net.TCPAddr).AddrPort() == listener.LocalAddress(fd) {
			c.call.Finish(errno)
			return conn, nil
		}
		conn.Close()
	}
}

// ListenUDP listens on the sandbox's loopback.
func (s *Sandbox) ListenUDP(address netip.AddrPort) (net.PacketConn, error) {
	file, err := s.bind(unix.SOCK_DGRAM, address)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FilePacketConn(file)
}

// Listening reports whether something in the sandbox listens on a TCP port.
func (s *Sandbox) Listening(port uint16) bool {
	for _, ip := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		file, err := s.bind(unix.SOCK_STREAM, netip.AddrPortFrom(ip, port))
		if errors.Is(err, unix.EADDRINUSE) {
			return true
		}
		file.Close()
	}
	return false
}

// Dial connects to a port of the sandbox's localhost, by either version of IP.
func (s *Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := s.dial(ctx, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port))
	if errors.Is(err, unix.ECONNREFUSED) {
		if conn, err := s.dial(ctx, netip.AddrPortFrom(netip.IPv6Loopback(), port)); err == nil {
			return conn, nil
		}
	}
	return conn, err
}

func (s *Sandbox) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	file, err := s.socket(unix.SOCK_STREAM, address.Addr())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd, patience := int(file.Fd()), unix.NsecToTimeval(int64(loopbackPatience))
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &patience); err != nil {
		return nil, err
	}
	for err = unix.EINTR; err == unix.EINTR && ctx.Err() == nil; {
		err = unix.Connect(fd, sockaddr(address))
	}
	if err != nil {
		return nil, fmt.Errorf("connect to port %d in the sandbox: %w", address.Port(), err)
	}
	return net.FileConn(file)
}

func (s *Sandbox) bind(kind int, address netip.AddrPort) (*os.File, error) {
	file, err := s.socket(kind, address.Addr())
	if err != nil {
		return nil, err
	}
	fd := int(file.Fd())
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, sockaddr(address))); err != nil {
		file.Close()
		return nil, fmt.Errorf("bind %s in the sandbox: %w", address, err)
	}
	return file, nil
}

// socket returns a socket of the sandbox's network namespace, where it stays whoever holds it.
func (s *Sandbox) socket(kind int, ip netip.Addr) (*os.File, error) {
	socket := &supervisor.Socket{Family: unix.AF_INET6, Type: kind}
	if ip.Is4() {
		socket.Family = unix.AF_INET
	}
	reply, err := s.call(supervisor.Request{Socket: socket}, nil)
	if err != nil {
		return nil, err
	}
	return reply.files[0], nil
}

func sockaddr(address netip.AddrPort) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}
