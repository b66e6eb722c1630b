package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// patience bounds any one wait. It catches hangs, and measures nothing.
const patience = 3 * time.Minute

// unprivileged is the uid and gid that root runs most tests as.
const unprivileged = 61000

// binary is mcp-runtime, built where any user can run it.
var binary string

func TestMain(m *testing.M) {
	if binary = os.Getenv(builtVariable); testtools.IsOffline() || binary != "" {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "mcp-runtime-e2e-")
	if err == nil {
		binary = filepath.Join(dir, "mcp-runtime")
		build := exec.Command("go", "build", "-o", binary, "mcp-runtime/cmd/mcp-runtime")
		build.Stderr = os.Stderr
		err = errors.Join(os.Chmod(dir, 0o755), build.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "build mcp-runtime:", err)
		os.Exit(1)
	}
	code := m.Run()
	os.RemoveAll(dir)
	os.Exit(code)
}

// A fixture is one user's machine: a home, and a workspace beside it.
type fixture struct {
	t         *testing.T
	Root      string // holds both
	Home      string
	Workspace string
	Env       []string      // all that the binary gets; later entries win
	Launcher  []string      // a command that the binary is started through
	Lifetime  time.Duration // of each program; zero means patience
	uid       int
}

// newFixture is for an unprivileged user, whoever runs the tests.
func newFixture(t *testing.T) *fixture {
	if uid := os.Geteuid(); uid != 0 {
		return fixtureFor(t, uid)
	}
	return fixtureFor(t, unprivileged)
}

// asEachUser runs test as an unprivileged user and, when root runs the tests, as root too.
func asEachUser(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("user", func(t *testing.T) { test(t, newFixture(t)) })
	if os.Geteuid() == 0 {
		t.Run("root", func(t *testing.T) { test(t, fixtureFor(t, 0)) })
	}
}

func fixtureFor(t *testing.T, uid int) *fixture {
	// Not t.TempDir, which other users cannot enter; nor /tmp, which some clients refuse as a home.
	root, err := os.MkdirTemp("/var/tmp", "mcp-runtime-test-")
	require.NoError(t, err)
	f := &fixture{t: t, Root: root, Home: root + "/home", Workspace: root + "/work", uid: uid}
	f.Env = []string{"HOME=" + f.Home, "USER=tester", "PATH=/usr/bin:/bin", "LANG=C.UTF-8"}
	if options := os.Getenv("GORACE"); options != "" { // see scripts/test-race.sh
		f.Env = append(f.Env, "GORACE="+options)
	}
	require.NoError(t, errors.Join(os.Mkdir(f.Home, 0o700), os.Mkdir(f.Workspace, 0o755)))
	f.Own(root)
	t.Cleanup(func() {
		f.endOwners()
		// Go's module cache and overlays' work folders cannot be entered as they are.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		require.NoError(t, os.RemoveAll(root))
	})
	return f
}

// endOwners ends the detached processes that `exec` and `call` started for this fixture.
func (f *fixture) endOwners() {
	sockets, _ := filepath.Glob(f.Home + "/.local/state/mcp-runtime/owners/*")
	for _, socket := range sockets {
		if owner := f.ownerAt(socket); owner != nil && owner.Signal(syscall.SIGTERM) == nil {
			f.Await("the owner to end", func() bool { return !alive(owner.Pid) })
		}
	}
}

// ownerAt returns the process that listens on a session's socket, or nil.
func (f *fixture) ownerAt(socket string) *os.Process {
	dir, err := os.Open(filepath.Dir(socket))
	require.NoError(f.t, err)
	defer dir.Close()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(f.t, err)
	defer syscall.Close(fd)
	if syscall.Connect(fd, &syscall.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket))}) != nil {
		return nil
	}
	peer, err := syscall.GetsockoptUcred(fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	require.NoError(f.t, err)
	process, _ := os.FindProcess(int(peer.Pid))
	return process
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

// Await waits for something that announces itself in no other way.
func (f *fixture) Await(what string, happened func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(5 * time.Millisecond) {
		require.False(f.t, time.Now().After(deadline), "gave up waiting for "+what)
	}
}

// Own gives a tree to the fixture's user.
func (f *fixture) Own(path string) {
	if f.uid != os.Geteuid() {
		require.NoError(f.t, filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Lchown(path, f.uid, f.uid))
		}))
	}
}

// Path makes a name absolute: from the home folder after "~/", and else from the workspace.
func (f *fixture) Path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(f.Home, rest)
	} else if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(f.Workspace, name)
}

// Write makes a file as the user would, executable if it starts with "#!".
func (f *fixture) Write(name, content string) {
	f.t.Helper()
	path, mode := f.Path(name), os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	fresh := path
	for !exists(filepath.Dir(fresh)) {
		fresh = filepath.Dir(fresh)
	}
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f.t, os.WriteFile(path, []byte(content), mode))
	f.Own(fresh)
}

// Read returns a file as the host has it.
func (f *fixture) Read(name string) string {
	f.t.Helper()
	content, err := os.ReadFile(f.Path(name))
	require.NoError(f.t, err)
	return string(content)
}

// Exists reports whether the host has anything at name.
func (f *fixture) Exists(name string) bool { return exists(f.Path(name)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Configure writes the user's configuration.
func (f *fixture) Configure(yaml string) { f.Write("~/.config/mcp-runtime/config.yaml", yaml) }

// Unruled allows every command, so that only the sandbox stands in its way. yaml is the rest of the configuration.
func (f *fixture) Unruled(yaml string) *fixture {
	f.Configure("rules: [{tool: bash, action: allow}]\n" + yaml)
	return f
}

// AddToPath puts folders first on the user's PATH.
func (f *fixture) AddToPath(dirs ...string) {
	for i, variable := range f.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			f.Env[i] = "PATH=" + strings.Join(dirs, ":") + ":" + path
		}
	}
}

// Command prepares a program to run on the host, as the user, in the workspace.
func (f *fixture) Command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(f.Lifetime, patience))
	f.t.Cleanup(cancel)
	if program == binary && f.Launcher != nil {
		program, args = f.Launcher[0], slices.Concat(f.Launcher[1:], []string{binary}, args)
	}
	needSystemPrograms(f.t, program+" "+strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = f.Workspace, slices.Clone(f.Env), 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if f.uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(f.uid), Gid: uint32(f.uid)}
	}
	return cmd
}

// missingSystemPrograms are those that tests take for granted, and that this machine lacks.
var missingSystemPrograms = sync.OnceValue(func() []string {
	return slices.DeleteFunc([]string{"git", "python3", "curl", "unshare", "setpriv"}, func(name string) bool {
		_, err := exec.LookPath("/usr/bin/" + name)
		return err == nil
	})
})

// needSystemPrograms skips a test that is about to run a program which the machine lacks.
func needSystemPrograms(t *testing.T, command any) {
	t.Helper()
	for _, name := range missingSystemPrograms() {
		if regexp.MustCompile(`(^|[^.\w-])` + name + `\b`).MatchString(fmt.Sprint(command)) {
			testtools.Missing(t, "/usr/bin/"+name+" is not installed")
		}
	}
}

// An outcome is how a program ended.
type outcome struct {
	Stdout, Stderr string
	Code           int
}

// Finish runs cmd to its end.
func (f *fixture) Finish(cmd *exec.Cmd) outcome {
	f.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		require.ErrorAs(f.t, err, new(*exec.ExitError), stderr.String())
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Host runs a script on the host, with no sandbox. It must succeed.
func (f *fixture) Host(script string) string {
	f.t.Helper()
	out := f.Finish(f.Command("/bin/bash", "-ec", script))
	require.Zero(f.t, out.Code, "%s\n%s%s", script, out.Stdout, out.Stderr)
	return out.Stdout
}

// CLI runs mcp-runtime.
func (f *fixture) CLI(args ...string) outcome {
	f.t.Helper()
	return f.Finish(f.Command(binary, args...))
}

// AtTerminal runs mcp-runtime for a person who types keys. Stdout is all that they see.
func (f *fixture) AtTerminal(keys string, args ...string) outcome {
	f.t.Helper()
	cmd := f.Command(binary, args...)
	terminal, err := pty.Start(cmd)
	require.NoError(f.t, err)
	defer terminal.Close()
	_, err = terminal.WriteString(keys)
	require.NoError(f.t, err)
	screen, _ := io.ReadAll(terminal) // ends with EIO
	_ = cmd.Wait()
	return outcome{Stdout: string(screen), Code: cmd.ProcessState.ExitCode()}
}

// Commit makes the workspace a repository if it is none, and commits all of it.
func (f *fixture) Commit() {
	f.t.Helper()
	if !f.Exists("~/.gitconfig") {
		f.Write("~/.gitconfig", "[user]\nname = Ada Example\nemail = ada@example.com\n[init]\ndefaultBranch = main\n")
	}
	f.Host("git init -q; git add -A; git commit -q --allow-empty -m fixture")
}
