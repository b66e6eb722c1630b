package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

type faultKind string

const (
	noFault           faultKind = ""
	fullStateDisk     faultKind = "full state disk"
	fullWorkspaceDisk faultKind = "full workspace disk"
	fileSizeLimit     faultKind = "RLIMIT_FSIZE"
	descriptorLimit   faultKind = "RLIMIT_NOFILE"
	readOnlyState     faultKind = "read-only state"
	serverKill        faultKind = "SIGKILL"
)

var faultKinds = []faultKind{fullStateDisk, fullWorkspaceDisk, fileSizeLimit, descriptorLimit, readOnlyState, serverKill}

func (k faultKind) listLayouts() []diskLayout {
	if k == fullStateDisk || k == fullWorkspaceDisk {
		return []diskLayout{sharedTmpfs, separateTmpfs}
	}
	return diskLayouts
}

func (s *undoScript) selectFault(step int) faultKind {
	if step == s.faultStep {
		return s.fault
	}
	return noFault
}

// injectFault starts a fault other than serverKill, and returns the function that ends it.
func (s *undoScript) injectFault(kind faultKind) (lift func()) {
	switch kind {
	case fullStateDisk:
		return s.fillDisk(filepath.Dir(s.env.stateDir))
	case fullWorkspaceDisk:
		return s.fillDisk(filepath.Dir(s.env.Workspace))
	case fileSizeLimit:
		return s.limitServer("fsize", pickRandom(s.random, 0, 20, 600, 2000, 8000, 50_000))
	case descriptorLimit:
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.env.server.Process.Pid))
		require.NoError(s.t, err)
		return s.limitServer("nofile", len(descriptors)+s.random.IntN(8))
	case readOnlyState:
		s.logf("fault: %s", kind)
		stateDir := s.env.resolvePath(s.env.stateDir)
		chmodDirectories(stateDir, 0o500)
		return func() { chmodDirectories(stateDir, 0o700) }
	}
	return func() {}
}

func (s *undoScript) fillDisk(mountPoint string) (lift func()) {
	freeBlocks := pickRandom[int64](s.random, 0, 0, 1, 2, 4)
	s.logf("fault: %s has %d free blocks", filepath.Base(mountPoint), freeBlocks)
	filler := s.env.resolvePath(mountPoint + "/filler")
	require.NoError(s.t, s.env.runAsUser(func() error {
		file, err := os.Create(filler)
		if err != nil {
			return err
		}
		defer file.Close()
		for err = unix.ENOSPC; errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EINTR); { // the server may allocate meanwhile
			var stat unix.Statfs_t
			if err = unix.Fstatfs(int(file.Fd()), &stat); err == nil {
				err = unix.Fallocate(int(file.Fd()), 0, 0, (int64(stat.Bavail)-freeBlocks)*stat.Bsize)
			}
		}
		return err
	}))
	lift = func() { require.NoError(s.t, os.RemoveAll(filler)) }
	s.t.Cleanup(lift) // for a script that fails first
	return lift
}

// limitServer lowers the soft limit of resource, which is an option of prlimit.
func (s *undoScript) limitServer(resource string, softLimit int) (lift func()) {
	s.logf("fault: the limit of %s is %d", resource, softLimit)
	runPrlimit := func(arguments ...string) string {
		output, err := s.env.Command("prlimit", append(arguments, "--pid", fmt.Sprint(s.env.server.Process.Pid))...).CombinedOutput()
		require.NoError(s.t, err, "%s", output)
		return strings.TrimSpace(string(output))
	}
	original := runPrlimit("--"+resource, "--raw", "--noheadings", "--output=SOFT")
	runPrlimit(fmt.Sprintf("--%s=%d:", resource, softLimit))
	return func() { runPrlimit(fmt.Sprintf("--%s=%s:", resource, original)) }
}

// drawDelay returns a time within which a small call is usually still running.
func (s *undoScript) drawDelay() time.Duration {
	return time.Duration(s.random.Int64N(int64(5 * time.Millisecond)))
}

// sleepPrecisely avoids the millisecond granularity of the runtime's timers.
func sleepPrecisely(duration time.Duration) {
	remaining := unix.NsecToTimespec(int64(duration))
	for errors.Is(unix.Nanosleep(&remaining, &remaining), unix.EINTR) {
		continue
	}
}

// killServer sends SIGKILL after a random delay, and starts a server for the same session.
func (s *undoScript) killServer() {
	delay := s.drawDelay()
	s.logf("fault: SIGKILL after %v", delay)
	sleepPrecisely(delay)
	require.NoError(s.t, s.env.server.Process.Kill())
	s.env.stopServer()
	s.env.startServer(s.t)
	s.job = nil
}
