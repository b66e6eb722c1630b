// Package wire carries Go values and open files between two processes of this
// binary over a Unix stream socket.
package wire

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxFiles is the most files that one message may carry.
const maxFiles = 16

// keptBuffer is the most that a connection holds on to between messages.
const keptBuffer = 16 << 10

// One of these ends each message. An encoder keeps room for the largest that it
// has written, and can only be replaced together with its decoder.
const (
	goOn byte = iota
	startAfresh
)

// A Conn may be sent on from many goroutines, and received on from one.
// It uses gob because paths and arguments are bytes, which JSON would mangle.
type Conn struct {
	socket *net.UnixConn

	sendMu  sync.Mutex // guards encoder and pending
	encoder *gob.Encoder
	pending bytes.Buffer

	in      *bufio.Reader
	decoder *gob.Decoder
	control []byte
	files   []*os.File // arrived, and not yet claimed by a message
}

// New takes over socket.
func New(socket *net.UnixConn) *Conn {
	c := &Conn{socket: socket, control: make([]byte, unix.CmsgSpace(4*maxFiles))}
	c.encoder = gob.NewEncoder(&c.pending)
	c.in = bufio.NewReader(readerFunc(c.read))
	c.decoder = gob.NewDecoder(c.in)
	return c
}

// FromFile takes over an inherited socket.
func FromFile(file *os.File) (*Conn, error) {
	socket, err := adopt(file)
	if err != nil {
		return nil, err
	}
	return New(socket), nil
}

func adopt(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	socket, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return socket.(*net.UnixConn), nil
}

// SocketPair returns a socket and the file of its other end, for a child process.
func SocketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far := os.NewFile(uintptr(fds[1]), "socket")
	near, err := adopt(os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		far.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// Pair is [SocketPair] for a Conn.
func Pair() (*Conn, *os.File, error) {
	near, far, err := SocketPair()
	if err != nil {
		return nil, nil, err
	}
	return New(near), far, nil
}

// Pipe returns a pipe whose near end has deadlines and can be closed while in
// use, and whose far end blocks, as another program expects.
func Pipe(farWrites bool) (near, far *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	if !farWrites {
		fds[0], fds[1] = fds[1], fds[0]
	}
	_ = unix.SetNonblock(fds[0], true) // cannot fail on a new pipe
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe"), nil
}

// Send sends value and copies of files.
func (c *Conn) Send(value any, files ...*os.File) error {
	if len(files) > maxFiles {
		return fmt.Errorf("a message carries at most %d files", maxFiles)
	}
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	defer func() {
		if c.pending.Reset(); c.pending.Cap() > keptBuffer {
			c.pending = bytes.Buffer{}
		}
	}()
	if err := errors.Join(c.encoder.Encode(len(files)), c.encoder.Encode(value)); err != nil {
		return err
	}
	if c.pending.Len() > keptBuffer {
		c.pending.WriteByte(startAfresh)
		c.encoder = gob.NewEncoder(&c.pending)
	} else {
		c.pending.WriteByte(goOn)
	}
	data := c.pending.Bytes()
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		n, _, err := c.socket.WriteMsgUnix(data, unix.UnixRights(fds...), nil)
		if err != nil || n == len(data) {
			return err
		}
		data = data[n:]
	}
	_, err := c.socket.Write(data)
	return err
}

// Receive fills value, which must be zero, and returns the files sent with it.
func (c *Conn) Receive(value any) ([]*os.File, error) {
	var count int
	err := c.decoder.Decode(&count)
	if err == nil {
		err = c.decoder.Decode(value)
	}
	var next byte
	if err == nil {
		next, err = c.in.ReadByte()
	}
	if next == startAfresh {
		c.decoder = gob.NewDecoder(c.in)
	}
	if err == nil && count > len(c.files) {
		err = errors.New("files were lost in transit; raise the limit on open files (ulimit -n)")
	}
	if err != nil {
		CloseAll(c.files)
		c.files = nil
		return nil, err
	}
	files := c.files[:count:count]
	c.files = c.files[count:]
	return files, nil
}

// Block makes Send and Receive wait in the kernel rather than in Go's poller. Close then cannot interrupt them.
func (c *Conn) Block() error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { _ = unix.SetNonblock(int(fd), false) }) // cannot fail on an open socket
}

// Close makes a waiting Receive fail, here and at the other end.
func (c *Conn) Close() error { return c.socket.Close() }

// CloseAll closes files whose errors cannot matter: pipes, sockets and handles.
func CloseAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func (c *Conn) read(p []byte) (int, error) {
	n, controlLen, _, _, err := c.socket.ReadMsgUnix(p, c.control)
	if errors.Is(err, io.EOF) {
		return 0, io.EOF
	} else if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(c.control[:controlLen])
	if err != nil {
		return 0, err
	}
	for i := range messages {
		fds, err := unix.ParseUnixRights(&messages[i])
		if err != nil {
			return 0, err
		}
		for _, fd := range fds {
			c.files = append(c.files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return n, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
