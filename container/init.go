package container

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // makes the namespaces before Go starts
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"mcp-runtime/container/supervisor"
	"mcp-runtime/internal/wire"
)

// This binary is also each stage of starting a sandbox. Taking over here, and not in main, works in tests too.
func init() {
	switch {
	case os.Getenv("_LIBCONTAINER_INITPIPE") != "":
		libcontainer.Init()
	case os.Getenv(supervisor.Variable) != "" && os.Getpid() == 1:
		supervisor.Main()
	case os.Getenv(helperVariable) != "":
		logrus.SetOutput(io.Discard)
		helperMain()
	}
	logrus.SetOutput(io.Discard) // libcontainer also returns whatever matters
}

// Hostname is the name of every sandbox.
const Hostname = "sandbox"

const supervisorPath = "/supervisor"

// loaderDirs let the supervisor find the C library until it has its own root.
var loaderDirs = []string{"bin", "etc", "lib", "lib64", "nix", "usr"}

// initProcess is a supervisor, seen from the host.
type initProcess struct {
	process           *os.Process // nil until it has started
	starter           *starter    // nil for root
	requests, queries *wire.Conn
	stderr            *os.File
	killing           sync.Once
}

func startInit(dir string) (_ *initProcess, err error) {
	p := new(initProcess)
	var sockets []*os.File
	defer func() {
		wire.CloseAll(sockets)
		if err != nil {
			p.stop()
		}
	}()
	for _, conn := range []**wire.Conn{&p.requests, &p.queries} {
		near, far, err := wire.Pair()
		if err != nil {
			return nil, err
		}
		*conn, sockets = near, append(sockets, far)
	}
	stderr, err := unix.MemfdCreate("supervisor-stderr", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	p.stderr = os.NewFile(uintptr(stderr), "supervisor stderr")

	var pid int
	if files := append([]*os.File{p.stderr}, sockets...); os.Geteuid() == 0 {
		pid, err = runSupervisor(dir, false, files)
	} else if p.starter, err = takeStarter(); err == nil {
		pid, err = p.starter.start(dir, files)
	}
	if err == nil {
		p.process, err = os.FindProcess(pid)
	}
	return p, err
}

// runSupervisor starts a supervisor as a child of this process. files are its stderr and its sockets.
func runSupervisor(dir string, rootless bool, files []*os.File) (pid int, err error) {
	rootfs, err := makeRootfs(dir)
	if err != nil {
		return 0, err
	}
	config, program := containerConfig(rootfs)
	config.RootlessEUID = rootless
	id := rand.Text()
	defer os.RemoveAll(filepath.Join(dir, id)) // the socket is our only handle from here on
	container, err := createWithoutCgroups(dir, id, config)
	if err != nil {
		return 0, err
	}
	process := &libcontainer.Process{
		Args: []string{program},
		// Two processors let a query run while requests are served. More only cost memory.
		Env:    []string{supervisor.Variable + "=1", "HOME=/", "GOMAXPROCS=2", "MALLOC_ARENA_MAX=1"},
		Stderr: files[0], ExtraFiles: files[1:], Init: true,
		LogLevel: strconv.Itoa(int(logrus.ErrorLevel)),
	}
	if err := container.Run(process); err != nil {
		if process.Signal(unix.SIGKILL) == nil {
			_, _ = process.Wait() // it was killed
		}
		return 0, err
	}
	return process.Pid()
}

// stop kills the supervisor, and closes what led to it.
func (p *initProcess) stop() {
	p.kill()
	for _, conn := range []*wire.Conn{p.requests, p.queries} {
		if conn != nil {
			conn.Close()
		}
	}
	p.stderr.Close()
}

// kill returns once every process in the sandbox has ended: the kernel lets PID 1 go only then.
func (p *initProcess) kill() {
	p.killing.Do(func() {
		killed := p.process != nil && p.process.Kill() == nil
		if p.starter != nil {
			p.starter.dismiss()
		}
		if killed {
			_, _ = p.process.Wait() // it was killed
		}
	})
}

// lastWords returns what a failed supervisor printed, if anything.
func (p *initProcess) lastWords() error {
	text := make([]byte, 1024)
	if n, _ := p.stderr.ReadAt(text, 0); n > 0 {
		return errors.New(strings.TrimSpace(string(text[:n])))
	}
	return nil
}

// makeRootfs makes the empty root that all supervisors start in.
func makeRootfs(dir string) (string, error) {
	rootfs := filepath.Join(dir, "rootfs")
	if _, err := os.Stat(rootfs + supervisorPath); err != nil {
		err := os.MkdirAll(rootfs+supervisor.StagingDir, 0o700)
		for _, name := range loaderDirs {
			if linkErr := os.Symlink(supervisor.HostDir+"/"+name, filepath.Join(rootfs, name)); !errors.Is(linkErr, os.ErrExist) {
				err = errors.Join(err, linkErr)
			}
		}
		if err == nil {
			err = os.WriteFile(rootfs+supervisorPath, nil, 0o600) // last, as the sign that all is there
		}
		if err != nil {
			return "", err
		}
	}
	return filepath.EvalSymlinks(rootfs)
}

func containerConfig(rootfs string) (config *configs.Config, program string) {
	const bind = unix.MS_BIND | unix.MS_REC
	// Mapping uid 0 into the nested namespace takes CAP_SETFCAP since Linux 5.12.
	capabilities := []string{"CAP_SETFCAP"}
	config = &configs.Config{
		Rootfs:          rootfs,
		RootPropagation: unix.MS_PRIVATE | unix.MS_REC,
		Hostname:        Hostname,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID},
			{Type: configs.NEWNET}, {Type: configs.NEWIPC}, {Type: configs.NEWUTS},
		},
		UIDMappings:     []configs.IDMap{{HostID: int64(os.Geteuid()), Size: 1}},
		GIDMappings:     []configs.IDMap{{HostID: int64(os.Getegid()), Size: 1}},
		RootlessCgroups: true,
		Cgroups:         &cgroups.Cgroup{Rootless: true, Resources: &cgroups.Resources{}},
		Capabilities:    &configs.Capabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		NoNewPrivileges: true,
		NoNewKeyring:    true, // the filter refuses keyrings, and each would count against the user's quota
		Networks:        []*configs.Network{{Type: "loopback"}},
		Sysctl:          map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
		Mounts: []*configs.Mount{
			{Device: "proc", Source: "proc", Destination: "/proc", Flags: unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
			{Device: "bind", Source: "/dev", Destination: "/dev", Flags: bind},
			{Device: "bind", Source: "/", Destination: supervisor.HostDir, Flags: bind},
		},
	}
	// libcontainer runs a sealed view or copy of this binary. Going on from a
	// read-only mount of the file instead lets all sandboxes share its pages.
	path, err := os.Executable()
	if err != nil || !sameFile(path, "/proc/self/exe") {
		return config, "/proc/self/exe" // upgraded or deleted since we started
	}
	config.Mounts = append(config.Mounts, &configs.Mount{Device: "bind", Source: path, Destination: supervisorPath, Flags: unix.MS_BIND | unix.MS_RDONLY})
	return config, supervisorPath
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// createWithoutCgroups is libcontainer.Create, except that Create always makes
// cgroups where it can: beside our own rather than beneath it, and with the
// supervisor inside. Only a loaded container can be told to have none.
func createWithoutCgroups(dir, id string, config *configs.Config) (*libcontainer.Container, error) {
	state := libcontainer.State{
		ID: id, Config: *config,
		CgroupPaths: map[string]string{"none": ""},
	}
	if cgroups.IsCgroup2UnifiedMode() {
		state.CgroupPaths = map[string]string{"": filepath.Join(dir, id, "none")}
	}
	data, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Join(dir, id), 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, id, "state.json")
	if err := os.WriteFile(file, data, 0o600); err != nil {
		return nil, err
	}
	defer os.Remove(file) // ext4 flushes a file that is renamed over another
	container, err := libcontainer.Load(dir, id)
	if err != nil {
		return nil, fmt.Errorf("load the container: %w", err)
	}
	return container, nil
}
