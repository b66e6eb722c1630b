package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/history"
)

var (
	killCount = flag.Int("kills", 12, "how many processes each workspace mode of TestKills kills")
	killSeed  = flag.Uint64("seed", 1, "of TestKills")
)

// victims gives, for each kind of process below the server, a part of its command line.
var victims = map[string]string{"supervisor": "/supervisor", "language server": "/programs/scripted", "upstream": "mock-upstream", "plugin": "main.py"}

// A killRun works in one session while processes die, and knows what each file may hold.
type killRun struct {
	*fixture
	*client
	random *rand.Rand

	stamp        int
	possible     map[string][]int // by file; more than one stamp after a call whose outcome is unknown
	lastCall     int              // an acknowledged change, which may be undone
	beforeLast   map[string]int
	acknowledged []int

	staged     bool
	onHost     []map[string]int // what a staged session's applies may have left
	snapshot   string           // the last that was acknowledged
	inSnapshot map[string]int
	snapshots  int
}

// The files of the pair only ever change together.
var (
	singleFiles = []string{"a.txt", "b.txt", "sub/c.txt"}
	filePair    = []string{"left.txt", "sub/right.txt"}
)

func stamped(name string, stamp int) string {
	if slices.Contains(filePair, name) {
		return fmt.Sprintln(stamp)
	}
	return strings.Repeat(fmt.Sprintln(stamp), 5000)
}

func TestKills(t *testing.T) {
	t.Parallel()
	t.Run("live", func(t *testing.T) { runKills(t, false) })
	t.Run("staged", func(t *testing.T) { runKills(t, true) })
}

func runKills(t *testing.T, staged bool) {
	k := &killRun{fixture: newFixture(t), staged: staged, random: rand.New(rand.NewPCG(*killSeed, 0)), possible: map[string][]int{}}
	k.Lifetime = time.Hour
	k.setUp()
	killed := map[string]int{}
	for range *killCount {
		k.recover()
		kind := append(slices.Sorted(maps.Keys(victims)), "server", "server")[k.random.IntN(len(victims)+2)]
		victim, below := k.choose(kind), processesBelow(k.Server.Process.Pid)
		dead := make(chan struct{})
		time.AfterFunc(time.Duration(k.random.IntN(60_000))*time.Microsecond, func() {
			below = append(below, processesBelow(k.Server.Process.Pid)...)
			_ = victim.Kill()
			close(dead)
		})
		for done := false; !done; k.step() {
			select {
			case <-dead:
				done = true
			default:
			}
		}
		if killed[kind]++; kind == "server" {
			k.Close()
			for _, pid := range below {
				k.Await("the server's processes to end", func() bool { return !alive(pid) })
			}
			k.client = nil
		}
	}
	k.recover()
	k.checkHistory()
	k.Must("session_undo", args{"all": true})
	if staged {
		applied := k.CLI("apply", "--session", "s")
		require.True(t, applied.Code == 0 || strings.Contains(applied.Stderr, "nothing to apply"), applied.Stderr)
	}
	require.Empty(t, k.Host("git status --short"), "undoing all gives the starting tree")
	require.NotContains(t, k.Read("/proc/self/mountinfo"), k.Root)
	t.Logf("killed %v; %d calls and %d snapshots were acknowledged", killed, len(k.acknowledged), k.snapshots)
}

func (k *killRun) setUp() {
	t := k.fixture.t
	for _, name := range slices.Concat(singleFiles, filePair) {
		k.Write(name, stamped(name, 0))
		k.possible[name] = []int{0}
	}
	k.onHost = []map[string]int{k.stamps()}
	k.Write("cue.mock", "identity\n")
	k.Write(".gitignore", "draft\n")
	k.Commit()
	for _, name := range []string{"main.py", "plugin.yaml"} {
		content, err := os.ReadFile("../../examples/plugins/secret-scanner/" + name)
		require.NoError(t, err)
		k.Write("~/scanner/"+name, string(content))
	}
	k.useScriptedServer("plain", fmt.Sprintf("rules: [{tool: mock_do, action: allow}]\nmcpServers: {mock: {command: %s}}\nplugins: {scanner: {path: %s/scanner}}", mockUpstream(t), k.Home))
}

// recover waits until everything answers again, and checks the files.
func (k *killRun) recover() {
	if k.client == nil && k.staged {
		k.client = k.Serve("--session", "s", "--harness")
	} else if k.client == nil {
		k.client = k.Serve("--session", "s")
	}
	for tool, arguments := range map[string]args{"bash_run": {"command": "true"}, "lsp_hover": {"path": "cue.mock:1:1"}, "mock_do": {}} {
		k.Await(tool+" to work again", func() bool {
			_, ok := k.try(tool, arguments)
			return ok
		})
	}
	for name, stamps := range k.possible {
		content := k.readIn("", name)
		i := slices.IndexFunc(stamps, func(stamp int) bool { return content == stamped(name, stamp) })
		require.GreaterOrEqual(k.fixture.t, i, 0, "%s has %d bytes, %.20q…, and should be one of %v", name, len(content), content, stamps)
		k.possible[name] = stamps[i : i+1]
	}
	require.Equal(k.fixture.t, k.possible[filePair[0]], k.possible[filePair[1]], "a patch lands whole or not at all")
	require.Empty(k.fixture.t, k.Host("find . -name '.mcp-runtime-*'"))
	k.lastCall = 0
	if k.staged {
		k.checkStaged()
	}
}

// readIn returns a file as a sandbox has it; the run's own has no name.
func (k *killRun) readIn(sandbox, name string) string {
	arguments := args{"path": name, "limit": 10_000}
	if sandbox != "" {
		arguments["session"] = sandbox
	}
	return *k.Must("fs_read", arguments).Content
}

// stamps returns what each file holds, or nil if that is not known.
func (k *killRun) stamps() map[string]int {
	known := map[string]int{}
	for name, stamps := range k.possible {
		if known[name] = stamps[0]; len(stamps) > 1 {
			return nil
		}
	}
	return known
}

func (k *killRun) checkStaged() {
	holds := func(stamps map[string]int, read func(name string) string) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Keys(stamps)), func(name string) bool { return read(name) != stamped(name, stamps[name]) })
	}
	i := slices.IndexFunc(k.onHost, func(stamps map[string]int) bool { return holds(stamps, k.Read) })
	require.GreaterOrEqual(k.fixture.t, i, 0, "an apply lands whole or not at all: %v\n%s", k.onHost, k.Host("head -n1 *.txt sub/*.txt"))
	k.onHost = k.onHost[i : i+1]
	if k.snapshot != "" {
		restored := k.Create(args{"snapshot": k.snapshot})
		require.True(k.fixture.t, holds(k.inSnapshot, func(name string) string { return k.readIn(restored.Name, name) }))
		restored.Must("sandbox_destroy", nil)
		k.Must("sandbox_destroy", args{"snapshot": k.snapshot})
		k.snapshot = ""
	}
}

// stagedStep applies the session's work, or takes a snapshot of it.
func (k *killRun) stagedStep() {
	stamps := k.stamps()
	if stamps == nil {
		return
	} else if k.random.IntN(2) == 0 {
		if k.onHost = append(k.onHost, stamps); k.CLI("apply", "--session", "s").Code == 0 {
			k.onHost = []map[string]int{stamps}
		}
	} else if result, err := k.CallTool(k.fixture.t.Context(), &mcp.CallToolParams{Name: "sandbox_snapshot", Arguments: args{"session": "s"}}); err == nil && !result.IsError {
		k.snapshot, k.inSnapshot = replyOf(k.fixture.t, result).Snapshot, stamps
		k.snapshots++
	}
}

func (k *killRun) choose(kind string) *os.Process {
	if kind == "server" {
		return k.Server.Process
	}
	var found []int
	k.Await("a "+kind, func() bool {
		found = slices.DeleteFunc(processesBelow(k.Server.Process.Pid), func(pid int) bool {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return !strings.Contains(string(line), victims[kind])
		})
		if len(found) == 0 {
			k.recover()
		}
		return len(found) > 0
	})
	process, err := os.FindProcess(found[k.random.IntN(len(found))])
	require.NoError(k.fixture.t, err)
	return process
}

// try makes a call that a kill may cut short.
func (k *killRun) try(tool string, arguments args) (_ reply, ok bool) {
	result, err := k.CallTool(k.fixture.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return reply{}, false
	}
	r := replyOf(k.fixture.t, result)
	if r.Call > 0 {
		k.acknowledged = append(k.acknowledged, r.Call)
	}
	return r, !r.IsError && (r.Command == nil || r.ExitCode != nil && *r.ExitCode == 0)
}

func (k *killRun) step() {
	k.stamp++
	name := singleFiles[k.random.IntN(len(singleFiles))]
	switch k.random.IntN(8) {
	case 0:
		k.change(map[string]int{name: k.stamp}, "fs_write", args{"path": name, "content": stamped(name, k.stamp)})
	case 1:
		k.change(map[string]int{name: k.stamp}, "bash_run", args{"command": fmt.Sprintf("yes %d | head -n 5000 > draft && mv draft %s", k.stamp, name)})
	case 2:
		patch := ""
		for _, name := range filePair {
			patch += fmt.Sprintf("--- a/%s\n+++ b/%[1]s\n@@ -1 +1 @@\n-%d\n+%d\n", name, k.possible[name][0], k.stamp)
		}
		k.change(map[string]int{filePair[0]: k.stamp, filePair[1]: k.stamp}, "fs_patch", args{"patch": patch})
	case 3:
		if k.lastCall != 0 {
			k.change(k.beforeLast, "session_undo", args{"call": k.lastCall})
		}
	case 4:
		k.try("lsp_hover", args{"path": "cue.mock:1:1"})
	case 5:
		k.try("mock_do", args{})
	default:
		if k.staged {
			k.stagedStep()
		}
	}
}

// change makes a call that gives files new stamps.
func (k *killRun) change(stamps map[string]int, tool string, arguments args) {
	r, ok := k.try(tool, arguments)
	k.lastCall, k.beforeLast = r.Call, map[string]int{}
	for name, stamp := range stamps {
		if k.beforeLast[name] = k.possible[name][0]; !ok || len(k.possible[name]) > 1 {
			k.lastCall = 0
		}
		if k.possible[name] = append(k.possible[name], stamp); ok {
			k.possible[name] = []int{stamp}
		}
	}
}

func (k *killRun) checkHistory() {
	out := k.CLI("log", "--json", "--session", "s")
	require.Zero(k.fixture.t, out.Code, out.Stderr)
	results := map[int]int{}
	for line := range strings.Lines(out.Stdout) {
		var record history.Record
		require.NoError(k.fixture.t, json.Unmarshal([]byte(line), &record))
		if record.Kind == history.Result {
			results[record.Call]++
		}
	}
	for _, call := range k.acknowledged {
		require.Equal(k.fixture.t, 1, results[call], "results of call %d", call)
	}
}

func TestWritesUpToASupervisorsDeathCanBeUndone(t *testing.T) {
	t.Parallel()
	k := &killRun{fixture: newFixture(t).Unruled(""), random: rand.New(rand.NewPCG(1, 0))}
	k.client = k.Serve()
	for range 20 {
		k.Out("true")
		victim, answered := k.choose("supervisor"), make(chan struct{})
		go func() {
			defer close(answered)
			k.try("bash_run", args{"command": "for _ in 1 2 3; do (exec >> log; for ((i = 0; i < 500000; i++)); do echo; done) & done; wait"})
		}()
		k.Await("the first write", func() bool { return k.Exists("log") })
		require.NoError(t, victim.Kill())
		<-answered
		k.Must("session_undo", nil)
		require.False(t, k.Exists("log"))
	}
}
