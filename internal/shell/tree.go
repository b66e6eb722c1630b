package shell

import (
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/wire"
)

// The size of a job's terminal.
const terminalRows, terminalColumns = 40, 160

// streams say how a tree is connected.
type streams struct {
	input    bool // stdin is a pipe rather than /dev/null
	terminal bool // all three are one terminal
}

// A tree is a process in the sandbox, with our ends of its streams.
type tree struct {
	*container.Process
	input   *os.File // nil for /dev/null
	outputs []*os.File
	pumps   sync.WaitGroup

	mu      sync.Mutex // held from a read until it is captured, so that redirect misses nothing
	capture *Capture   // nil drops the output
	pumping bool
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// startTree starts command with its streams and then extra as its descriptors.
// Its output waits in the pipes until the first redirect.
func startTree(sandbox *container.Sandbox, command container.Command, streams streams, extra ...*os.File) (*tree, error) {
	t := new(tree)
	far, err := t.connect(sandbox, streams)
	defer wire.CloseAll(far)
	if err == nil {
		command.Files, command.Terminal = append(far[:3:3], extra...), streams.terminal
		t.Process, err = sandbox.Start(command)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tree) connect(sandbox *container.Sandbox, streams streams) (far []*os.File, err error) {
	var stdin *os.File
	switch {
	case streams.terminal:
		if t.input, stdin, err = sandbox.OpenTerminal(terminalRows, terminalColumns); err != nil {
			return nil, err
		}
		t.outputs = []*os.File{t.input}
		return []*os.File{stdin, stdin, stdin}, nil
	case streams.input:
		t.input, stdin, err = wire.Pipe(false)
	default:
		// Not an empty pipe, which makes ripgrep and others read it instead of the folder.
		stdin, err = sandbox.Root().OpenExact("/dev/null", os.O_RDONLY)
	}
	if err != nil {
		return nil, err
	}
	far = []*os.File{stdin}
	for range 2 {
		near, output, err := wire.Pipe(true)
		if err != nil {
			return far, err
		}
		t.outputs, far = append(t.outputs, near), append(far, output)
	}
	return far, nil
}

// feed copies input to the tree's stdin, and then closes that.
func (t *tree) feed(input io.Reader) {
	if input != nil {
		go func() {
			_, _ = io.Copy(t.input, input) // the command need not read it all
			t.input.Close()
		}()
	}
}

// redirect gives everything written so far to the old capture, and the rest to
// the new. It never waits for the end of a stream, which any child can hold open.
func (t *tree) redirect(capture *Capture) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.capture != nil {
		for stream, output := range t.outputs {
			conn, _ := output.SyscallConn()
			_ = conn.Control(func(fd uintptr) {
				// No more than a pipe can hold, or a busy child would keep us here.
				for budget := 1 << 20; budget > 0; {
					n, _ := t.move(stream, fd)
					if n <= 0 {
						return
					}
					budget -= n
				}
			})
		}
	}
	t.capture = capture
	if !t.pumping {
		t.pumping = true
		for stream := range t.outputs {
			t.pumps.Go(func() { t.pump(stream) })
		}
	}
}

func (t *tree) pump(stream int) {
	conn, _ := t.outputs[stream].SyscallConn()
	for open := true; open; {
		if conn.Read(func(fd uintptr) bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			n, err := t.move(stream, fd)
			open = n > 0 || err == syscall.EAGAIN || err == syscall.EINTR
			return err != syscall.EAGAIN
		}) != nil {
			return
		}
	}
}

func (t *tree) move(stream int, fd uintptr) (int, error) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(int(fd), buffer[:])
	if n > 0 && t.capture != nil {
		t.capture.write(stream, buffer[:n])
	}
	return n, err
}

func (t *tree) close() {
	t.input.Close()
	wire.CloseAll(t.outputs)
	t.pumps.Wait()
}
