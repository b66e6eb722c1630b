package container

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A step is something that a host may forbid. Trying each one tells them apart
// without reading error texts, which change.
type step string

const (
	stepNamespace step = "make a user namespace"
	stepLoopback  step = "bring up a private loopback"
	stepMount     step = "mount inside a user namespace"
	stepProc      step = "mount a fresh /proc"
)

const (
	appArmorFix = "AppArmor restricts user namespaces on Ubuntu 23.10 and later. Allow them for this one binary:\n" +
		"  mcp-runtime doctor --apparmor | sudo tee /etc/apparmor.d/mcp-runtime && sudo apparmor_parser -r /etc/apparmor.d/mcp-runtime"
	dockerFix = "Inside Docker or Podman, the container's own filters forbid this. Start that container with\n" +
		"  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined\n" +
		"It needs neither --privileged nor any added capability."
	procFix = "Parts of /proc are covered here, as inside Docker, so the kernel refuses a fresh one, and sharing this one would show outside processes.\n" +
		"Start the container with --security-opt systempaths=unconfined (Podman: unmask=ALL; Kubernetes: procMount: Unmasked)."
)

// AppArmorProfile lets the binary at path, and no other, make user namespaces.
func AppArmorProfile(path string) string {
	return fmt.Sprintf(`# Lets mcp-runtime make the user namespaces that its sandboxes need.
# Commands inside a sandbox cannot make any.
abi <abi/4.0>,
include <tunables/global>

profile mcp-runtime %q flags=(unconfined) {
  userns,

  include if exists <local/mcp-runtime>
}
`, path)
}

// explain adds the cause and the fix to a failure to start.
func explain(failure error) error {
	const all = syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID
	reply, _, err := runHelper(helperTask{Probe: true}, all)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOSPC) {
		reply = helperReply{Step: stepNamespace, Error: errors.Unwrap(err).Error()}
	}
	if reply.Step == "" {
		return fmt.Errorf("the sandbox could not start, so nothing ran: %w", failure)
	}
	return fmt.Errorf("the sandbox could not start, so nothing ran: this host does not let us %s (%s).\n%s", reply.Step, reply.Error, fixFor(reply.Step, err))
}

func fixFor(failed step, err error) string {
	switch {
	case sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1" && failed != stepProc:
		return appArmorFix
	case failed == stepProc:
		return procFix
	case sysctl("kernel/unprivileged_userns_clone") == "0":
		return "User namespaces are switched off. Switch them on: sudo sysctl kernel.unprivileged_userns_clone=1"
	case errors.Is(err, unix.ENOSPC):
		return fmt.Sprintf("The limit on namespaces is reached (user.max_user_namespaces is %s). If this is itself an mcp-runtime sandbox, run outside it; otherwise: sudo sysctl user.max_user_namespaces=16384",
			sysctl("user/max_user_namespaces"))
	}
	return appArmorFix + "\n" + dockerFix
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name) // absent where the kernel lacks the feature
	return strings.TrimSpace(string(value))
}

// probeSteps runs in a helper, and returns the first step that fails.
func probeSteps() (step, error) {
	if err := raiseLoopback(); err != nil {
		return stepLoopback, err
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return stepMount, err
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return stepProc, err
	}
	return "", nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
