package container

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// starterLife is short, because a starter has the host's mounts as they were when it began.
const starterLife = 500 * time.Millisecond

// A starter is a helper that runs [runSupervisor] for a process that may not mount.
// libcontainer protects the binary with an overlay where it can, and otherwise
// copies all of it, which takes several times as long as starting a helper.
type starter struct {
	*helper
	life   context.Context
	cancel context.CancelFunc
	gone   chan struct{}
}

// idleStarters spares a burst of sandboxes one start of this binary each.
var idleStarters = make(chan *starter)

func takeStarter() (*starter, error) {
	select {
	case s := <-idleStarters:
		return s, nil
	default:
	}
	// Its supervisors become our children when it exits.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	h, err := startHelper(syscall.CLONE_NEWNS)
	if err != nil {
		return nil, err
	}
	s := &starter{helper: h, gone: make(chan struct{})}
	s.life, s.cancel = context.WithTimeout(context.Background(), starterLife)
	return s, nil
}

// start gives the starter up when it is done.
func (s *starter) start(dir string, files []*os.File) (pid int, err error) {
	reply, _, err := s.ask(helperTask{Start: dir}, files...)
	if err != nil || reply.Error != "" {
		if err = errors.Join(err, s.end()); reply.Error != "" {
			err = errors.New(reply.Error)
		}
		return 0, err
	}
	go func() {
		if s.life.Err() == nil {
			select {
			case idleStarters <- s:
				return
			case <-s.life.Done():
			}
		}
		_ = s.end() // it has done its work
	}()
	return reply.PID, nil
}

func (s *starter) end() error {
	defer close(s.gone)
	s.cancel()
	return s.close()
}

// dismiss returns once the starter's supervisors can be waited for.
func (s *starter) dismiss() {
	s.cancel()
	<-s.gone
}
