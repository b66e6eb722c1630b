package container

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"mcp-runtime/internal/wire"
)

// Run runs a short program of the runtime's own choosing to its end, and then
// kills whatever it left. command.Files is set here. If ctx ends first, that is the error.
func (s *Sandbox) Run(ctx context.Context, command Command, stdin io.Reader, stdout, stderr io.Writer) (*Process, error) {
	var near []*os.File
	defer func() { wire.CloseAll(near) }()
	command.Files = nil
	for stream := range 3 {
		ours, theirs, err := wire.Pipe(stream > 0)
		if err != nil {
			wire.CloseAll(command.Files)
			return nil, err
		}
		near, command.Files = append(near, ours), append(command.Files, theirs)
	}
	process, err := s.Start(command)
	wire.CloseAll(command.Files)
	if err != nil {
		return nil, err
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		if stdin != nil {
			_, _ = io.Copy(near[0], stdin) // the program need not read it all
		}
		near[0].Close()
	})
	var failures [2]error
	for i, output := range []io.Writer{stdout, stderr} {
		copying.Go(func() {
			_, failures[i] = io.Copy(output, near[i+1])
			near[i+1].Close()
		})
	}
	select {
	case <-process.Exited():
	case <-ctx.Done():
	}
	select {
	case <-process.Gone():
	default:
		err = process.Kill()
	}
	// Another process may have been handed the pipes, and hold them open.
	defer context.AfterFunc(ctx, func() { wire.CloseAll(near) })()
	copying.Wait()
	if ctx.Err() != nil {
		return process, context.Cause(ctx)
	}
	return process, errors.Join(err, failures[0], failures[1])
}
