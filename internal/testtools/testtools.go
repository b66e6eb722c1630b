// Package testtools is what the tests of several packages share: above all the
// outside programs that they drive, which scripts/test-tools.sh installs.
package testtools

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Bin returns the folder in which scripts/test-tools.sh links its programs.
func Bin() string {
	return filepath.Join(cmp.Or(os.Getenv("MCP_RUNTIME_TEST_TOOLS"), "/var/tmp/mcp-runtime-test-tools"), "bin")
}

// Path returns the program called name, from [Bin] or else from PATH.
// If there is none it skips the test, or fails it when CI is set.
func Path(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(Bin(), name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name+" is neither in "+Bin()+" nor on PATH; run scripts/test-tools.sh")
	return ""
}

// Installed returns the folder of a package that has no program. If there is none, it does as [Path].
func Installed(t testing.TB, installer, pkg string) string {
	t.Helper()
	marks, _ := filepath.Glob(filepath.Join(filepath.Dir(Bin()), installer, strings.ReplaceAll(pkg, "/", "-")+"-[0-9v]*", ".complete"))
	if len(marks) == 0 {
		Missing(t, pkg+" is not installed; run scripts/test-tools.sh")
	}
	return filepath.Dir(marks[len(marks)-1])
}

// Missing skips a test for want of something, or fails it when CI is set.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
