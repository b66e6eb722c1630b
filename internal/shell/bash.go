package shell

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/wire"
)

//go:embed driver.bash
var driverSource string

var driver = sync.OnceValue(func() string {
	var statements []string
	for line := range strings.Lines(driverSource) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			statements = append(statements, line)
		}
	}
	return strings.Join(statements, " ")
})

const (
	// maxState bounds the variables and functions that are carried over.
	maxState = 32 << 20
	// driverPatience bounds the steps in which only the driver runs.
	driverPatience = 10 * time.Second
)

// What we and the driver tell each other.
const (
	orderRun       = 'g'
	signalReported = 'r' // the script has ended, and the state is being saved
	signalIdle     = 's'
)

// A bash is a process running driver.bash.
type bash struct {
	*tree
	control  *net.UnixConn
	signals  chan byte // closed when the shell lets go of control
	exchange *os.File
	start    int64  // where the shell's fields begin in exchange
	pristine []byte // field p before any command
}

// fields are the last text that the shell wrote under each letter.
type fields map[byte][]byte

// startBash returns a shell that has taken on state and waits for a script.
func startBash(sandbox *container.Sandbox, state *State, streams streams) (_ *bash, err error) {
	b := &bash{signals: make(chan byte, 2)}
	exchange, err := unix.MemfdCreate("shell", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	b.exchange = os.NewFile(uintptr(exchange), "shell exchange")
	defer func() {
		if err != nil {
			b.discard()
		}
	}()
	if err := b.load(state.restoreScripts()); err != nil {
		return nil, err
	}
	var far *os.File
	if b.control, far, err = wire.SocketPair(); err != nil {
		return nil, err
	}
	defer far.Close()
	b.tree, err = startTree(sandbox, container.Command{
		// The driver travels in a variable, so that `ps` and `pkill -f` do not see it.
		Args: []string{"bash", "--noprofile", "--norc", "-c", `eval "$__mcp_driver"`},
		// With SHELL, bash does not look its user up.
		Env: []string{"__mcp_driver=" + driver(), "SHELL=/bin/bash", "PATH=" + state.base.path() + ":/usr/bin:/bin"},
	}, streams, far, b.exchange)
	if errors.Is(err, unix.ENOENT) {
		return nil, errors.New("bash is not installed in the sandbox; use bash_exec")
	} else if err != nil {
		return nil, err
	}
	go b.readSignals()
	for range 2 { // reported, then saved
		if !b.awaitSignal() {
			return nil, errors.New("bash did not start; it must be version 4.4 or later")
		}
	}
	report, _ := b.read()
	if b.pristine = report['p']; string(report['d']) != state.Dir {
		return nil, &missingDirError{state.Dir}
	}
	return b, nil
}

type missingDirError struct{ dir string }

func (e *missingDirError) Error() string {
	return fmt.Sprintf("cannot enter the folder %s, so nothing ran", e.dir)
}

func (b *bash) readSignals() {
	defer close(b.signals)
	var signal [1]byte
	for {
		if _, err := b.control.Read(signal[:]); err != nil {
			return
		}
		select {
		case b.signals <- signal[0]:
		default: // more than the driver sends
		}
	}
}

func (b *bash) awaitSignal() bool {
	select {
	case _, ok := <-b.signals:
		return ok
	case <-b.Exited():
		return false
	case <-time.After(driverPatience):
		return false
	}
}

// load leaves text for the shell, which shares our offset in the file.
func (b *bash) load(text string) error {
	b.start = int64(len(text))
	if _, err := b.exchange.WriteAt([]byte(text), 0); err != nil {
		return err
	}
	_, err := b.exchange.Seek(0, io.SeekStart)
	return errors.Join(err, b.exchange.Truncate(b.start))
}

// submit starts a script. If the shell has died, Exited will say so.
func (b *bash) submit(script string) error {
	if err := b.load(keepState(script) + "\x00"); err != nil {
		return err
	}
	_, _ = b.control.Write([]byte{orderRun})
	return nil
}

// began reports whether the shell has read the script that was submitted.
func (b *bash) began() bool {
	offset, err := b.exchange.Seek(0, io.SeekCurrent)
	return err != nil || offset > 0
}

// retire makes the shell exit after its script, as `bash -c` would.
func (b *bash) retire() { _ = b.control.CloseWrite() }

// read returns what the shell has written, and the fields of its last whole dump, if any.
func (b *bash) read() (all, dump fields) {
	info, err := b.exchange.Stat()
	if err != nil || info.Size() <= b.start {
		return nil, nil
	}
	data := make([]byte, min(info.Size()-b.start, maxState))
	n, _ := b.exchange.ReadAt(data, b.start)
	return parseFields(data[:n])
}

func parseFields(data []byte) (all, dump fields) {
	all = fields{}
	for field := range bytes.SplitSeq(data, []byte{0}) {
		if len(field) > 0 {
			if all[field[0]] = field[1:]; field[0] == 'e' {
				dump = maps.Clone(all)
			}
		}
	}
	return all, dump
}

func (f fields) status() int {
	status, _ := strconv.Atoi(string(f['s']))
	return status
}

// closeControl lets go of a shell that has exited.
func (b *bash) closeControl() {
	if b.control != nil {
		b.control.Close()
	}
	b.exchange.Close()
}

func (b *bash) discard() {
	if b.tree != nil {
		_ = b.Kill() // an idle shell is never stuck
		b.close()
	}
	b.closeControl()
}
