// Command bench measures the built binary beside its peers, and prints ratios.
//
//	scripts/test-tools.sh bench
//	go run ./internal/bench [-rows warm,launch] [-time 3s]
//
// A row is a file that calls [register]. Rows run as an unprivileged user, in a
// network namespace of their own. The exit code is 1 if a row fails or misses a "must".
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/testtools"
)

// unprivileged is the uid and gid that root measures as.
const unprivileged = 61000

var rows = map[string]func(*bench){}

// register adds a row: var _ = register("name", run).
func register(name string, run func(*bench)) bool {
	rows[name] = run
	return true
}

func main() {
	if len(os.Args) == 2 && os.Args[1] == asUpstream {
		serveAsUpstream()
		return
	}
	names := slices.Sorted(maps.Keys(rows))
	chosen := flag.String("rows", strings.Join(names, ","), "the `rows` to run")
	budget := flag.Duration("time", 3*time.Second, "how long to sample each comparison, at least")
	binary := flag.String("binary", "", "measure this `file` in place of a fresh build")
	flag.Parse()
	var err error
	for name := range strings.SplitSeq(*chosen, ",") {
		if rows[name] == nil {
			err = fmt.Errorf("there is no row %q; there are: %s", name, strings.Join(names, ", "))
		}
	}
	switch {
	case err != nil:
	case testtools.IsOffline():
		err = measure(strings.Split(*chosen, ","), *budget)
	default:
		err = prepare(*binary)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// prepare puts both programs where any user can run them, and starts this one again offline.
func prepare(binary string) error {
	root, err := os.MkdirTemp("/var/tmp", "mcp-runtime-bench-")
	if err != nil {
		return err
	}
	defer removeTree(root)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the child gets it too, and we clean up
	self, err := os.Executable()
	if err := errors.Join(err, os.Mkdir(root+"/bin", 0o755)); err != nil {
		return err
	}
	obtain := exec.Command("go", "build", "-o", root+"/bin/mcp-runtime", "mcp-runtime/cmd/mcp-runtime")
	if binary != "" {
		obtain = exec.Command("cp", binary, root+"/bin/mcp-runtime")
	}
	again := exec.Command(root+"/bench", os.Args[1:]...)
	testtools.Offline(again)
	for _, cmd := range []*exec.Cmd{obtain, exec.Command("cp", self, root+"/bench"), again} {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
	}
	return nil
}

// removeTree also removes overlays' work folders, which cannot be entered as they are.
func removeTree(root string) {
	_ = exec.Command("chmod", "-R", "u+rwX", root).Run()
	os.RemoveAll(root)
}

func measure(names []string, budget time.Duration) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	root := filepath.Dir(self)
	if os.Geteuid() == 0 {
		if err := errors.Join(
			os.Chown(root, unprivileged, unprivileged),
			syscall.Setgroups(nil), syscall.Setgid(unprivileged), syscall.Setuid(unprivileged),
			unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0),
		); err != nil {
			return err
		}
	}
	var failed []string
	for _, name := range names {
		if !runRow(root, name, budget) {
			failed = append(failed, name)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed or missed a must: %s", strings.Join(failed, ", "))
	}
	return nil
}
