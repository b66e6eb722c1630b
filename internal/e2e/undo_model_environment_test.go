package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A diskLayout says which filesystems have the workspace and the state directory.
type diskLayout string

const (
	hostDisk      diskLayout = "host disk"
	sharedTmpfs   diskLayout = "shared tmpfs"
	separateTmpfs diskLayout = "separate tmpfs"
)

var diskLayouts = []diskLayout{hostDisk, sharedTmpfs, separateTmpfs}

const (
	// maxScriptsPerSession bounds the history that an undo reads. Scripts share a session because starting a sandbox costs more than a script.
	maxScriptsPerSession = 30
	undoCallTimeout      = 30 * time.Second
)

// An undoEnvironment is a fixture and its server, which run one script at a time.
type undoEnvironment struct {
	*fixture
	layout     diskLayout
	stateDir   string
	rootPrefix string // leads into the mount namespace that has the tmpfs mounts

	server      *exec.Cmd // nil while stopped
	session     *mcp.ClientSession
	stderr      bytes.Buffer
	scriptCount int // of the current session
	lastCall    int

	foregroundBarrier, jobBarrier commandBarrier
}

func newUndoEnvironment(t *testing.T, layout diskLayout) *undoEnvironment {
	f := newFixture(t)
	f.Configure("rules: [{tool: bash, action: allow}, {tool: session_undo, action: allow}]")
	f.Lifetime = 24 * time.Hour
	env := &undoEnvironment{fixture: f, layout: layout, stateDir: f.Root + "/disk1/state"}
	if layout == separateTmpfs {
		env.stateDir = f.Root + "/disk2/state"
	}
	f.Host("mkdir -p ../disk1/work ../disk2")
	f.Workspace = f.Root + "/disk1/work"
	f.Env = append(f.Env, "XDG_STATE_HOME="+env.stateDir)
	if layout != hostDisk {
		env.mountTmpfs(t)
	}
	t.Cleanup(env.stopServer)
	return env
}

// mountTmpfs starts a process whose namespace retains the mounts across server restarts.
func (env *undoEnvironment) mountTmpfs(t *testing.T) {
	holder := env.Command("unshare", "-Um", "--map-current-user", "--keep-caps", "sh", "-ec",
		`for dir in "$0/disk1" "$0/disk2"; do mount -t tmpfs -o size=16m,mode=755 tmpfs "$dir"; done; echo mounted; exec cat`, env.Root)
	holder.Stderr = os.Stderr
	stdin, err := holder.StdinPipe()
	require.NoError(t, err)
	stdout, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(stdin.Close(), holder.Wait())) })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err, "mount tmpfs")
	pid := fmt.Sprint(holder.Process.Pid)
	env.rootPrefix = "/proc/" + pid + "/root"
	env.Launcher = []string{"nsenter", "-t", pid, "-U", "-m", "--preserve-credentials"}
}

func (env *undoEnvironment) resolvePath(path string) string { return env.rootPrefix + path }

// runAsUser calls action with the fixture user's file permissions.
func (env *undoEnvironment) runAsUser(action func() error) error {
	// A process forked meanwhile would have the action's files open for writing until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if env.uid == os.Geteuid() {
		return action()
	}
	err := errors.Join(unix.Setfsgid(env.uid), unix.Setfsuid(env.uid))
	if err == nil {
		err = action()
	}
	return errors.Join(err, unix.Setfsuid(os.Geteuid()), unix.Setfsgid(os.Getegid()))
}

// prepareSession ensures that a server runs. A new session begins with an empty workspace and state directory.
func (env *undoEnvironment) prepareSession(t *testing.T, requiresNew bool) {
	if env.scriptCount++; env.server != nil && !requiresNew && env.scriptCount <= maxScriptsPerSession {
		return
	}
	env.stopServer()
	env.scriptCount, env.lastCall = 1, 0
	env.stderr.Reset()
	workspace := env.resolvePath(env.Workspace)
	for _, dir := range []string{workspace, env.resolvePath(env.stateDir)} {
		chmodDirectories(dir, 0o700)
		require.NoError(t, os.RemoveAll(dir))
	}
	require.NoError(t, env.runAsUser(func() error {
		return errors.Join(os.Mkdir(workspace, 0o755), os.WriteFile(workspace+"/.gitignore", []byte("*.db\nbuild/\n"), 0o644))
	}))
	env.startServer(t)
}

// chmodDirectories sets the mode of root and of every directory under it, as far as they exist.
func chmodDirectories(root string, mode os.FileMode) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, mode)
		}
		return nil
	})
}

// startServer also starts the sandbox, which would otherwise inherit a fault's resource limits.
func (env *undoEnvironment) startServer(t *testing.T) {
	env.foregroundBarrier.create(t, env, "foreground")
	env.jobBarrier.create(t, env, "job")
	server := env.Command(binary, "serve", "--structured", "--session", "model", "--workspace", env.Workspace)
	server.Stderr = &env.stderr
	session, err := mcp.NewClient(&mcp.Implementation{Name: "e2e", Version: "1"}, nil).
		Connect(context.Background(), &mcp.CommandTransport{Command: server}, &mcp.ClientSessionOptions{ProtocolVersion: newEra})
	require.NoError(t, err)
	env.server, env.session = server, session
	response := <-env.startCall("bash_run", args{"command": ":"})
	require.NoError(t, response.err)
	require.False(t, response.result.IsError, replyOf(t, response.result).Shown)
}

func (env *undoEnvironment) stopServer() {
	if env.server != nil {
		_ = env.session.Close() // returns the exit status of a killed server
		env.server = nil
	}
	env.foregroundBarrier.close()
	env.jobBarrier.close()
}

type callResponse struct {
	result *mcp.CallToolResult
	err    error
}

func (env *undoEnvironment) startCall(tool string, arguments args) <-chan callResponse {
	responses, session := make(chan callResponse, 1), env.session
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), undoCallTimeout)
		defer cancel()
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
		responses <- callResponse{result, err}
	}()
	return responses
}

// A commandBarrier is a pair of FIFOs by which the test pauses a command. They work on a full disk.
type commandBarrier struct {
	name            string
	definition      string // of the shell function "pause", which reports its arrival until it reads the line "next"
	reached, resume *os.File
	arrivals        chan struct{}
}

func (b *commandBarrier) create(t *testing.T, env *undoEnvironment, name string) {
	prefix := env.Workspace + "/" + name
	openFIFO := func(suffix string) *os.File {
		path := env.resolvePath(prefix + suffix)
		require.NoError(t, env.runAsUser(func() error { return errors.Join(os.RemoveAll(path), unix.Mkfifo(path, 0o600)) }))
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		require.NoError(t, err)
		return file
	}
	reached, arrivals := openFIFO(".reached"), make(chan struct{}, 8)
	*b = commandBarrier{
		name:       name,
		definition: fmt.Sprintf("pause() { REPLY=; until [[ $REPLY = next ]]; do echo >>%s.reached; read <%[1]s.resume || exit; done; }", prefix),
		reached:    reached, resume: openFIFO(".resume"), arrivals: arrivals,
	}
	go func() {
		for buffer := make([]byte, 1); ; arrivals <- struct{}{} {
			if _, err := reached.Read(buffer); err != nil {
				return
			}
		}
	}()
}

func (b *commandBarrier) close() {
	b.reached.Close()
	b.resume.Close()
}
