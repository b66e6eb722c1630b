package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

var goHarness = buildBeside("go-harness", "mcp-runtime/examples/harness/go")

func npmPackage(t *testing.T, name string) string {
	return filepath.Join(testtools.Installed(t, "npm", name), "lib/node_modules", name)
}

// plantBug copies the examples to ~/harness, and makes their task's repository at ~/tasks/lru.
func plantBug(f *fixture) {
	require.NoError(f.t, os.CopyFS(f.Path("~/harness"), os.DirFS("../../examples/harness")))
	f.Own(f.Path("~/harness"))
	f.AddToPath(filepath.Dir(testtools.Path(f.t, "node")))
	f.Host("mkdir ~/tasks; ~/harness/plant.sh ~/tasks/lru " + npmPackage(f.t, "lru_map"))
}

// checkWinner holds a harness to the grades that the task's attempts deserve, and its patch to the published source.
func checkWinner(f *fixture, run outcome) {
	f.t.Helper()
	require.Zero(f.t, run.Code, run.Stderr)
	var grades string
	for i, grade := range []string{"failed", "failed", "failed", "failed", "passed", "passed", "failed", "failed"} {
		grades += fmt.Sprintf("attempt %d %s\n", i+1, grade)
	}
	assert.Equal(f.t, grades+"attempt 6 wins\n", run.Stderr)
	assert.Empty(f.t, f.Host("git -C ~/tasks/lru status --porcelain"), "the repository is input only")
	f.Write("~/winner.patch", run.Stdout)
	f.Host("cd ~/tasks/lru; if node test.js; then exit 1; fi; git apply ~/winner.patch; diff -r -x .git . " + npmPackage(f.t, "lru_map"))
}

func TestTheGoHarnessFindsTheFix(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	plantBug(f)
	f.Configure("sandbox: {workspaces: [~/tasks]}")
	f.Env = append(f.Env, "MCP_RUNTIME_TOKEN="+testToken)
	url, _ := f.ServeHTTP("--harness", "--max-sandboxes=5") // so some forks have to wait for room
	checkWinner(f, f.Finish(f.Command(goHarness(t), "-url", url, "-workspace", f.Path("~/tasks/lru"), "-task", f.Path("~/harness/task.json"))))
	assert.Equal(t, "no sandboxes", f.Dial(url, route{}, nil).Must("sandbox_list", nil).Shown)
}

func TestTheTypeScriptHarnessFindsTheFix(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	plantBug(f)
	f.AddToPath(filepath.Dir(binary))
	dir := f.Path("~/harness/typescript")
	for _, name := range []string{"@modelcontextprotocol/client", "@types/node"} {
		f.Host(fmt.Sprintf("mkdir -p $(dirname %[1]s); ln -sfnT %s %[1]s", filepath.Join(dir, "node_modules", name), npmPackage(t, name)))
	}
	types := f.Finish(f.Command(testtools.Path(t, "tsc"), "--project", dir))
	assert.Zero(t, types.Code, types.Stdout)
	checkWinner(f, f.Finish(f.Command(testtools.Path(t, "node"), dir+"/harness.ts", f.Path("~/tasks/lru"), f.Path("~/harness/task.json"))))
}
