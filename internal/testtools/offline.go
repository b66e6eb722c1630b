package testtools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const offlineVariable = "MCP_RUNTIME_TEST_OFFLINE"

// Offline makes cmd, which runs this same program, start in a network namespace
// of its own. Outside programs may listen on every address, or send telemetry.
// The program must begin by calling [IsOffline].
func Offline(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Environ(), offlineVariable+"=starting")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
}

// IsOffline reports whether [Offline] started this process. If so, its loopback is up.
func IsOffline() bool {
	if os.Getenv(offlineVariable) == "starting" {
		// Only exec takes the lent capability from every thread.
		runtime.LockOSThread()
		const loopbackIndex = 1
		err := errors.Join(
			netlink.LinkSetUp(&netlink.Device{Index: loopbackIndex}),
			unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
			os.Setenv(offlineVariable, "ready"),
		)
		if err == nil {
			err = syscall.Exec("/proc/self/exe", os.Args, os.Environ())
		}
		fmt.Fprintln(os.Stderr, "enter a network namespace:", err)
		os.Exit(1)
	}
	return os.Getenv(offlineVariable) != ""
}

// NativeCodex returns the binary behind npm's launcher, which needs no Node.
func NativeCodex(launcher string) string {
	script, _ := filepath.EvalSymlinks(launcher)
	if found, _ := filepath.Glob(filepath.Dir(script) + "/../node_modules/@openai/codex-linux-*/vendor/*/bin/codex"); len(found) > 0 {
		return found[0]
	}
	return launcher
}
