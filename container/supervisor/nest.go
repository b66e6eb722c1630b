package supervisor

// libcontainer insists that its user namespace maps uid 0, but commands must
// have the user's own uid. So the supervisor moves into a nested namespace,
// where it keeps every capability and its children lose them all at exec.
// The kernel allows that only to a process with one thread, which a Go
// program never is: hence a constructor, as in libcontainer's own nsenter.

/*
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

int mcp_runtime_nest_errno = EINVAL;

__attribute__((constructor)) static void nest(void) {
	if (getenv("MCP_RUNTIME_SUPERVISOR") && getpid() == 1)
		mcp_runtime_nest_errno = unshare(CLONE_NEWUSER | CLONE_NEWNS) ? errno : 0;
}
*/
import "C"

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// becomeUser finishes the nested user namespace and closes it to commands.
func becomeUser(uid, gid int) error {
	if errno := syscall.Errno(C.mcp_runtime_nest_errno); errno != 0 {
		return fmt.Errorf("make the commands' user namespace: %w", errno)
	}
	for _, setting := range [][2]string{
		{"self/setgroups", "deny"},
		{"self/uid_map", fmt.Sprintf("%d 0 1", uid)},
		{"self/gid_map", fmt.Sprintf("%d 0 1", gid)},
		// A further namespace would hand a command capabilities, and with them
		// most of the kernel's attack surface. Seccomp cannot see clone3's flags.
		{"sys/user/max_user_namespaces", "0"},
	} {
		if err := os.WriteFile("/proc/"+setting[0], []byte(setting[1]), 0); err != nil {
			return err
		}
	}
	// Commands share our uid. This keeps them out of /proc/1 and from tracing us.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
