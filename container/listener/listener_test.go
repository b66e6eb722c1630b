package listener

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// A filtered thread must be able to exit, which the main thread cannot.
func init() { runtime.LockOSThread() }

type fakeSupervisor struct{ movedDirs []string }

func (s *fakeSupervisor) MakeMovable(dir string)                           { s.movedDirs = append(s.movedDirs, dir) }
func (s *fakeSupervisor) IsPortBound(uint16) bool                          { return false }
func (s *fakeSupervisor) ResolvePath(string, bool, string) (string, error) { return "", unix.EACCES }

// A fixture watches dir, which contains a file "file" and a symbolic link "link" to it.
type fixture struct {
	dir         string
	mounts      Mounts
	supervisor  fakeSupervisor
	handlers    *SocketHandlers
	beforeWrite func(Write) Verdict // nil allows every write
	writes      []Write
}

func newFixture(t *testing.T) *fixture {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/file", nil, 0o644))
	require.NoError(t, os.Symlink("file", dir+"/link"))
	f := &fixture{dir: dir}
	f.mounts.AddWatched(dir)
	return f
}

// runFiltered runs command on a thread under a seccomp filter, and serves the filter until that thread exits.
func (f *fixture) runFiltered(t *testing.T, command func() error) error {
	loaded, result := make(chan *os.File, 1), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread exits with the goroutine
		file, err := loadTestFilter()
		loaded <- file
		if err == nil {
			err = command()
		}
		result <- err
	}()
	file := <-loaded
	if file == nil {
		t.Fatalf("load the seccomp filter: %v", <-result)
	}
	l := New(file, Options{
		Root: beneath.Host(), Mounts: &f.mounts, Supervisor: &f.supervisor,
		TreeOf: func(int) (uint64, bool) { return 7, true },
		BeforeWrite: func(write Write) Verdict {
			f.writes = append(f.writes, write)
			if f.beforeWrite == nil {
				return Verdict{}
			}
			return f.beforeWrite(write)
		},
	})
	defer l.Close()
	if f.handlers != nil {
		l.WatchSockets(*f.handlers)
	}
	require.NoError(t, l.Serve())
	return <-result
}

func loadTestFilter() (*os.File, error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for number := range InterceptedCalls() {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	// Go's preemption signal would restart a call, and so report it twice.
	blocked := unix.Sigset_t{}
	blocked.Val[0] = 1 << (unix.SIGURG - 1)
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil); err != nil {
		return nil, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(fd, "seccomp listener"), nil
}

func openFile(t *testing.T, name string, flags int) int {
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func TestDecodeWrite(t *testing.T) {
	f := newFixture(t)
	f.beforeWrite = func(Write) Verdict { return Verdict{Done: true} }
	file, link, absent := f.dir+"/file", f.dir+"/link", f.dir+"/absent"
	longPath := f.dir + strings.Repeat("/directory", shortPathBytes/10+1)
	dirFD, fileFD := openFile(t, f.dir, unix.O_PATH), openFile(t, file, unix.O_RDONLY)
	suffixFD := openFile(t, f.dir+"/name (deleted)", unix.O_CREAT)
	open := func(name string, flags int) func() error {
		return func() error { _, err := unix.Openat(dirFD, name, flags, 0o600); return err }
	}
	for name, test := range map[string]struct {
		call     func() error
		expected Write
	}{
		"create":               {open("absent", unix.O_CREAT), Write{Op: Open, Path: absent, Missing: true}},
		"open through link":    {open("link", unix.O_WRONLY), Write{Op: Open, Path: file}},
		"exclusive open":       {open("link", unix.O_CREAT|unix.O_EXCL), Write{Op: Open, Path: link, Exclusive: true}},
		"trailing slash":       {open("file/", unix.O_WRONLY), Write{Op: Open, Path: file}},
		"missing then dotdot":  {open("absent/../file", unix.O_WRONLY), Write{Op: Open, Path: file}},
		"proc self":            {open(formatSelfPath(fileFD), unix.O_WRONLY), Write{Op: Open, Path: file}},
		"long path":            {func() error { return unix.Mkdir(longPath, 0) }, Write{Op: Mkdir, Path: longPath, Missing: true, Exclusive: true}},
		"unlink":               {func() error { return unix.Unlinkat(dirFD, "link", 0) }, Write{Op: Remove, Path: link}},
		"symlink":              {func() error { return unix.Symlink("x", file) }, Write{Op: Make, Path: file, Exclusive: true}},
		"link":                 {func() error { return unix.Linkat(dirFD, "link", dirFD, "absent", unix.AT_SYMLINK_FOLLOW) }, Write{Op: HardLink, Path: absent, From: file, Missing: true, Exclusive: true}},
		"rename":               {func() error { return unix.Rename(absent, file) }, Write{Op: Rename, Path: file, From: absent}},
		"rename noreplace":     {func() error { return unix.Renameat2(dirFD, "file", dirFD, "link", unix.RENAME_NOREPLACE) }, Write{Op: Rename, Path: link, From: file, Exclusive: true}},
		"exchange":             {func() error { return unix.Renameat2(dirFD, "file", dirFD, "link", unix.RENAME_EXCHANGE) }, Write{Op: Exchange, Path: link, From: file}},
		"setxattr":             {func() error { return unix.Setxattr(link, "user.a", nil, 0) }, Write{Op: SetAttribute, Path: file}},
		"lsetxattr":            {func() error { return unix.Lsetxattr(link, "user.a", nil, 0) }, Write{Op: SetAttribute, Path: link}},
		"fsetxattr":            {func() error { return unix.Fsetxattr(fileFD, "user.a", nil, 0) }, Write{Op: SetAttribute, Path: file}},
		"removexattr":          {func() error { return unix.Removexattr(link, "user.a") }, Write{Op: SetAttribute, Path: file}},
		"lremovexattr":         {func() error { return unix.Lremovexattr(link, "user.a") }, Write{Op: SetAttribute, Path: link}},
		"fremovexattr":         {func() error { return unix.Fremovexattr(fileFD, "user.a") }, Write{Op: SetAttribute, Path: file}},
		"name ends in deleted": {func() error { return unix.Fchmod(suffixFD, 0) }, Write{Op: Chmod, Path: f.dir + "/name (deleted)"}},
	} {
		t.Run(name, func(t *testing.T) {
			f.writes = nil
			require.NoError(t, f.runFiltered(t, test.call))
			require.Len(t, f.writes, 1)
			test.expected.Tree = 7
			test.expected.Thread = f.writes[0].Thread
			assert.Equal(t, test.expected, f.writes[0])
		})
	}
}

func formatSelfPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func TestUnlinkedFileIsNotReported(t *testing.T) {
	f := newFixture(t)
	unlinkedFD := openFile(t, f.dir+"/unlinked", unix.O_CREAT)
	require.NoError(t, os.Remove(f.dir+"/unlinked"))
	relinkedFD := openFile(t, f.dir+"/file", unix.O_RDONLY)
	require.NoError(t, os.Link(f.dir+"/file", f.dir+"/second"))
	require.NoError(t, os.Remove(f.dir+"/file"))
	for _, fd := range []int{unlinkedFD, relinkedFD} {
		require.NoError(t, f.runFiltered(t, func() error { return unix.Fchmod(fd, 0o400) }))
	}
	assert.Empty(t, f.writes)
}

func TestPanicFailsOnlyThatWrite(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	f := newFixture(t)
	f.beforeWrite = func(Write) Verdict {
		if len(f.writes) == 1 {
			panic("test")
		}
		return Verdict{}
	}
	require.NoError(t, f.runFiltered(t, func() error {
		assert.ErrorIs(t, unix.Mkdir(f.dir+"/new", 0o755), unix.EIO)
		return unix.Mkdir(f.dir+"/new", 0o755)
	}))
}

func TestLaterDecodesAgain(t *testing.T) {
	f := newFixture(t)
	f.beforeWrite = func(write Write) Verdict {
		assert.False(t, write.Thread.Completed())
		if write.Missing {
			assert.NoError(t, os.Mkdir(write.Path, 0o755))
			return Verdict{Later: true}
		}
		return Verdict{Errno: unix.EACCES}
	}
	require.ErrorIs(t, f.runFiltered(t, func() error { return unix.Mkdir(f.dir+"/new", 0o755) }), unix.EACCES)
	require.Len(t, f.writes, 2)
	assert.Same(t, f.writes[0].Thread, f.writes[1].Thread)
}

func TestThreadReportsProgramAndCompletion(t *testing.T) {
	executable, err := os.Executable()
	require.NoError(t, err)
	f := newFixture(t)
	f.beforeWrite = func(write Write) Verdict {
		assert.Equal(t, filepath.Base(executable), write.Thread.Program())
		assert.False(t, write.Thread.Completed())
		if len(f.writes) == 2 {
			assert.True(t, f.writes[0].Thread.Completed(), "an identical call has followed")
		}
		return Verdict{}
	}
	require.NoError(t, f.runFiltered(t, func() error {
		fd, err := unix.Open(os.DevNull, unix.O_WRONLY, 0) // not watched
		if err != nil {
			return err
		}
		return errors.Join(unix.Close(fd), unix.Chmod(f.dir+"/file", 0o600), unix.Chmod(f.dir+"/file", 0o600))
	}))
	require.Len(t, f.writes, 2)
	assert.Eventually(t, f.writes[1].Thread.Completed, 5*time.Second, time.Millisecond, "the thread has exited")
}

func TestRenameOfWatchedMountFails(t *testing.T) {
	f := newFixture(t)
	require.ErrorIs(t, f.runFiltered(t, func() error { return unix.Rename(f.dir, f.dir+"-moved") }), unix.EBUSY)
}

func TestOnlyLayeredDirectoriesAreMadeMovable(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, os.Mkdir(f.dir+"/a", 0o755))
	require.NoError(t, f.runFiltered(t, func() error { return unix.Rename(f.dir+"/a", f.dir+"/b") }))
	f.mounts.AddLayered(f.dir)
	require.NoError(t, f.runFiltered(t, func() error {
		return errors.Join(unix.Rename(f.dir+"/file", f.dir+"/moved"), unix.Rename(f.dir+"/b", f.dir+"/c"))
	}))
	assert.Equal(t, []string{f.dir + "/b"}, f.supervisor.movedDirs)
}

func TestConnectHandlerDecidesResult(t *testing.T) {
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer server.Close()
	address := server.Addr().(*net.TCPAddr).AddrPort()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(fd)
	connect := func() error {
		return unix.Connect(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())})
	}

	f := newFixture(t)
	f.handlers = &SocketHandlers{Connect: func(call *Connect) {
		assert.Equal(t, address, call.Address)
		call.Finish(unix.ENETUNREACH)
	}}
	require.ErrorIs(t, f.runFiltered(t, connect), unix.ENETUNREACH)
	f.handlers.Connect = func(*Connect) {}
	require.NoError(t, f.runFiltered(t, connect))
}
