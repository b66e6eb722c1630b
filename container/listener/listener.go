// Package listener serves a sandbox's seccomp notifications in the server
// process: it blocks each write to a watched mount, and each outbound TCP
// connect, until a callback has decided it. Another thread can change a path
// after it is read, so the listener records and rejects; only a mount is a boundary.
package listener

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// retryInterval is the delay before a write whose [Verdict] was Later is evaluated again.
const retryInterval = 2 * time.Millisecond

// A Supervisor performs the operations that need the sandbox's namespaces or capabilities.
type Supervisor interface {
	// MakeMovable rebuilds an overlay's directory in the upper layer, so that renaming it does not fail with EXDEV.
	MakeMovable(dir string)
	// IsPortBound reports whether a TCP port is in use in the sandbox.
	IsPortBound(port uint16) bool
	// ResolvePath is [beneath.Root.Resolve] with CAP_DAC_OVERRIDE.
	ResolvePath(name string, keepLastLink bool, procSelf string) (string, error)
}

// Options configure a [Listener]. Only BeforeWrite may be nil.
type Options struct {
	Root        *beneath.Root // the filesystem that commands see
	Mounts      *Mounts
	Supervisor  Supervisor
	TreeOf      func(tid int) (tree uint64, ok bool)
	BeforeWrite func(Write) Verdict // called one at a time; nil fails every watched write with EROFS
}

// A Listener responds to the notifications of one seccomp filter.
type Listener struct {
	options Options
	file    *os.File // owns fd
	fd      notifyFD
	sockets socketState

	// Only the goroutine that runs Serve uses the rest.
	decoder decoder
	threads threadTable
	retries []retry // ordered by deadline
}

// A retry is a blocked write whose [Verdict] was Later.
type retry struct {
	call     notification
	thread   *thread
	deadline time.Time
}

// New takes ownership of file, a seccomp listener descriptor.
func New(file *os.File, options Options) *Listener {
	l := &Listener{
		options: options, file: file, fd: notifyFD(file.Fd()),
		decoder: decoder{root: options.Root, supervisor: options.Supervisor},
		threads: threadTable{},
	}
	l.fd.enableSyncWakeUp()
	return l
}

// Serve responds to notifications until every thread under the filter has exited.
func (l *Listener) Serve() error {
	var call notification
	for {
		events, err := l.fd.poll(l.serveRetries())
		switch {
		case err != nil:
		case events&unix.POLLIN != 0:
			if err = l.fd.receive(&call); err == nil {
				l.serveCall(&call)
			}
		case events&(unix.POLLHUP|unix.POLLNVAL) != 0:
			return nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("receive a seccomp notification: %w", err)
		}
	}
}

// Close waits for the socket callbacks and closes the descriptor. Serve must have returned.
func (l *Listener) Close() {
	l.sockets.stop()
	l.file.Close()
}

// serveRetries evaluates the retries that are due, and returns the poll timeout for the next one.
func (l *Listener) serveRetries() (timeoutMillis int) {
	if len(l.retries) == 0 {
		return -1
	}
	for now := time.Now(); len(l.retries) > 0 && !l.retries[0].deadline.After(now); {
		due := l.retries[0]
		l.retries = l.retries[1:]
		if l.fd.isPending(due.call.id) {
			l.serveWrite(&due.call, due.thread) // decoded again, since Write.Missing may be stale
		}
	}
	return int(retryInterval.Milliseconds())
}

func (l *Listener) serveCall(call *notification) {
	l.threads.markCompleted(call.tid)
	switch call.number {
	case unix.SYS_CONNECT:
		l.serveConnect(call)
	case unix.SYS_LISTEN:
		l.serveListen(call)
	default:
		l.serveWrite(call, nil)
	}
}

// serveWrite responds to call or queues a retry. caller is nil on the first attempt.
func (l *Listener) serveWrite(call *notification, caller *thread) {
	write, err := l.decoder.decodeWrite(call)
	if err != nil {
		// A write that cannot be decoded must not happen unrecorded. Except for
		// EMFILE and the like, the kernel would fail it with the same error.
		errno, _ := errors.AsType[syscall.Errno](err)
		l.fd.finishCall(call.id, max(errno, unix.EPERM))
		return
	}
	mounts := l.options.Mounts
	isRename := write.Op == Rename || write.Op == Exchange
	if isRename && (mounts.containsWatched(write.From) || mounts.containsWatched(write.Path)) {
		l.fd.finishCall(call.id, unix.EBUSY)
		return
	}
	var verdict Verdict
	if mounts.isWatched(write.Path) || mounts.isWatched(write.From) {
		write.Tree, _ = l.options.TreeOf(int(call.tid))
		if !l.fd.isPending(call.id) {
			return // what was read may belong to another process with the same ID
		}
		if caller == nil {
			caller = l.threads.add(call)
		}
		write.Thread = caller
		verdict = l.evaluateWrite(write)
	}
	switch {
	case verdict.Later:
		l.retries = append(l.retries, retry{*call, caller, time.Now().Add(retryInterval)})
	case verdict != Verdict{}:
		l.fd.finishCall(call.id, verdict.Errno)
	default:
		if isRename {
			l.prepareRename(write.From)
		}
		if write.Op == Exchange {
			l.prepareRename(write.Path)
		}
		l.fd.continueCall(call.id)
	}
}

// evaluateWrite calls BeforeWrite, and converts a panic to EIO.
func (l *Listener) evaluateWrite(write Write) (verdict Verdict) {
	if l.options.BeforeWrite == nil {
		return Verdict{Errno: unix.EROFS}
	}
	defer func() {
		if panicValue := recover(); panicValue != nil {
			slog.Error("BeforeWrite panicked; the write fails with EIO", "path", write.Path, "panic", panicValue, "stack", string(debug.Stack()))
			verdict = Verdict{Errno: unix.EIO}
		}
	}()
	return l.options.BeforeWrite(write)
}

// prepareRename calls the supervisor only if source may be a directory of an overlay.
func (l *Listener) prepareRename(source string) {
	if !l.options.Mounts.isLayered(source) {
		return
	}
	stat, err := l.options.Root.Lstat(source)
	if beneath.Missing(err) || err == nil && !beneath.TypeOf(stat.Mode).IsDir() {
		return
	}
	l.options.Supervisor.MakeMovable(source)
}
