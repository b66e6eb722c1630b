package listener

import (
	"encoding/binary"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A sandbox's network namespace has only a loopback interface, and that is the
// boundary. To let a TCP connection out, the listener blocks the connect call and
// duplicates the caller's socket, which the server connects to itself. So programs
// need no proxy settings, and each connection is attributed to its process tree.

const (
	maxPendingConnects = 256 // further calls go to the kernel, which fails them
	maxQueuedListens   = 256 // further calls block the listener
)

// SocketHandlers receive connect and listen calls.
type SocketHandlers struct {
	// Connect runs in its own goroutine. If it returns without calling [Connect.Finish], the kernel performs the call.
	Connect func(*Connect)
	// Listen is called in order, and does not delay the system call.
	Listen func(tree uint64, port uint16)
}

// A Connect is a blocked TCP connect to an address at which nothing in the sandbox listens.
type Connect struct {
	Tree    uint64
	Address netip.AddrPort
	Socket  *os.File // a duplicate of the caller's; closed by Finish

	listener *Listener
	id       uint64
	respond  sync.Once
}

// Finish makes the call return errno, or success for zero. Later calls have no effect.
func (c *Connect) Finish(errno syscall.Errno) {
	c.release(func() { c.listener.fd.finishCall(c.id, errno) })
}

func (c *Connect) release(sendResponse func()) {
	c.respond.Do(func() {
		c.Socket.Close() // or the command's close would not terminate the connection
		c.listener.sockets.pendingCount.Add(-1)
		sendResponse()
	})
}

// socketState is the part of a Listener that serves connect and listen.
type socketState struct {
	handlers     atomic.Pointer[SocketHandlers] // nil until WatchSockets
	pendingCount atomic.Int32
	callbacks    sync.WaitGroup

	// Only the goroutine that runs Serve uses these. The first listen call creates them.
	listenedPorts map[uint16]bool
	listenQueue   chan func()
}

// WatchSockets reports subsequent connect and listen calls to handlers.
func (l *Listener) WatchSockets(handlers SocketHandlers) { l.sockets.handlers.Store(&handlers) }

func (s *socketState) stop() {
	if s.listenQueue != nil {
		close(s.listenQueue)
	}
	s.callbacks.Wait()
}

func (l *Listener) serveListen(call *notification) {
	defer l.fd.continueCall(call.id)
	s := &l.sockets
	handlers := s.handlers.Load()
	if handlers == nil {
		return
	}
	socket := l.duplicateIdleSocket(call)
	if socket == nil {
		return
	}
	defer socket.Close()
	port := LocalAddress(int(socket.Fd())).Port()
	if port == 0 {
		return
	}
	if s.listenQueue == nil {
		s.listenedPorts = map[uint16]bool{}
		s.listenQueue = make(chan func(), maxQueuedListens)
		s.callbacks.Go(func() {
			for notify := range s.listenQueue {
				notify()
			}
		})
	}
	s.listenedPorts[port] = true
	tree, _ := l.options.TreeOf(int(call.tid))
	s.listenQueue <- func() { handlers.Listen(tree, port) }
}

func (l *Listener) serveConnect(call *notification) {
	s := &l.sockets
	var connect *Connect
	handlers := s.handlers.Load()
	if handlers != nil && s.pendingCount.Load() < maxPendingConnects {
		connect = l.decodeConnect(call)
	}
	if connect == nil {
		l.fd.continueCall(call.id) // the kernel can reach only the sandbox itself
		return
	}
	s.pendingCount.Add(1)
	s.callbacks.Go(func() {
		defer connect.release(func() { l.fd.continueCall(connect.id) })
		handlers.Connect(connect)
	})
}

// decodeConnect returns nil unless call is an outbound TCP connect.
func (l *Listener) decodeConnect(call *notification) *Connect {
	raw, _ := l.decoder.readMemory(call.tid, call.argument(2), int(min(uint32(call.argument(3)), unix.SizeofSockaddrInet6)))
	address, ok := parseSockaddr(raw)
	if !ok || l.isServedInSandbox(address) {
		return nil
	}
	tree, _ := l.options.TreeOf(int(call.tid))
	socket := l.duplicateIdleSocket(call)
	if socket == nil {
		return nil
	}
	return &Connect{Tree: tree, Address: address, Socket: socket, listener: l, id: call.id}
}

// isServedInSandbox reports whether a command listens at address.
func (l *Listener) isServedInSandbox(address netip.AddrPort) bool {
	ip, port := address.Addr().Unmap(), address.Port()
	if !ip.IsLoopback() && !ip.IsUnspecified() || !l.sockets.listenedPorts[port] {
		return false
	}
	if l.options.Supervisor.IsPortBound(port) {
		return true
	}
	delete(l.sockets.listenedPorts, port)
	return false
}

// duplicateIdleSocket returns a duplicate of the call's socket if that is TCP and neither connected nor listening, or else nil.
func (l *Listener) duplicateIdleSocket(call *notification) *os.File {
	tgid, err := readStatusField(call.tid, "Tgid")
	if err != nil {
		return nil
	}
	pid, err := strconv.Atoi(tgid)
	if err != nil {
		return nil
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(pidfd)
	// If the caller has exited, pid may now identify a process of the host.
	if !l.fd.isPending(call.id) {
		return nil
	}
	fd, err := unix.PidfdGetfd(pidfd, int(int32(call.argument(1))), 0)
	if err != nil {
		return nil
	}
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err != nil || info.State != unix.BPF_TCP_CLOSE {
		unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), "socket")
}

// parseSockaddr reads a struct sockaddr_in or sockaddr_in6.
func parseSockaddr(raw []byte) (netip.AddrPort, bool) {
	if len(raw) < unix.SizeofSockaddrInet4 {
		return netip.AddrPort{}, false
	}
	port := binary.BigEndian.Uint16(raw[2:])
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port), true
	case family == unix.AF_INET6 && len(raw) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])), port), true
	}
	return netip.AddrPort{}, false
}

// LocalAddress returns the address that a socket is bound to. It is zero for one that has none.
func LocalAddress(fd int) netip.AddrPort {
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	return netip.AddrPort{}
}
