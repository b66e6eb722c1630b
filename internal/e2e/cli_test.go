package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/history"
)

func TestExecPassesStreamsAndExitCodes(t *testing.T) {
	f := newFixture(t)
	f.Configure(`rules: [{tool: bash, pattern: "shred *", action: deny}]`)
	assert.Equal(t, outcome{"out\n", "err\n", 7}, f.CLI("exec", "--", "echo out; echo err >&2; exit 7"))
	assert.Equal(t, outcome{Stdout: "$(id); *\n"}, f.CLI("exec", "--", "echo", "$(id); *"))
	assert.Equal(t, 127, f.CLI("exec", "--", "no-such-program", "x").Code)
	assert.Equal(t, 137, f.CLI("exec", "--", "kill -9 $$").Code)
	assert.Equal(t, 126, f.CLI("exec", "--", "shred x").Code)
	assert.Equal(t, 125, f.CLI("exec", "--workspace", "/no/such", "--", "true").Code)
	assert.Equal(t, 125, f.CLI("exec", "--no-such-flag", "true").Code)
	assert.Equal(t, 124, f.CLI("exec", "--timeout", "50ms", "--", "sleep 300").Code)

	everyByte := make([]byte, 3<<20)
	for i := range everyByte {
		everyByte[i] = byte(i % 257)
	}
	for _, words := range [][]string{{"cat"}, {"cat", "-"}} {
		cat := f.Command(binary, append([]string{"exec", "--"}, words...)...)
		cat.Stdin = strings.NewReader(string(everyByte))
		assert.True(t, f.Finish(cat) == outcome{Stdout: string(everyByte)}, "the bytes changed")
	}
	assert.Equal(t, "y\n", f.Host(binary+" exec -- yes | head -1"))
}

func TestInterruptingExecKillsItsCommand(t *testing.T) {
	f := newFixture(t)
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGKILL} {
		cmd := f.Command(binary, "exec", "--", "echo started; sleep 300")
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		require.Equal(t, "started\n", line, "output comes while the command runs")
		require.NoError(t, cmd.Process.Signal(signal))
		require.Error(t, cmd.Wait())
		require.Equal(t, outcome{}, f.CLI("exec", "--", listSleeps))
	}
}

func TestExecRunsWhereItIsCalled(t *testing.T) {
	f := newFixture(t)
	f.Workspace += "/my project, 日本語: 'a'"
	f.Write("file", "here\n")
	require.Equal(t, outcome{Stdout: "here\n" + f.Workspace + "\n"}, f.CLI("exec", "--", "cat file; pwd"))
}

func TestTwentyFirstExecsShareOneSession(t *testing.T) {
	f := newFixture(t)
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() { assert.Equal(t, outcome{}, f.CLI("exec", "--", "count=$((count + 1))")) })
	}
	all.Wait()
	require.Equal(t, "20\n", f.CLI("exec", "--", "echo $count").Stdout)
	require.Equal(t, 1, strings.Count(f.CLI("sessions").Stdout, "active"))
}

func TestCallsReachTheProcessThatOwnsTheSession(t *testing.T) {
	f := newFixture(t)
	first, second := f.Serve("--session", "shared"), f.Serve("--session", "shared")
	first.Out("trail=a; echo kept >/tmp/note")
	second.Out("trail+=b")
	require.Equal(t, outcome{Stdout: "ab kept\n"}, f.CLI("exec", "--session", "shared", "--", "echo $trail $(cat /tmp/note)"))
	require.Contains(t, f.CLI("exec", "--session", "shared", "--agent", "plan", "--", "true").Stderr, "is running as the default agent")

	require.NoError(t, first.Close())
	after := second.Run("echo $trail")
	require.Equal(t, "ab\n", after.Stdout)
	require.Contains(t, after.Shown, "its server stopped")
}

func TestHistoryRecordsEachCall(t *testing.T) {
	f := newFixture(t)
	f.Configure("rules:\n- {tool: bash, pattern: 'shred *', action: deny}\n- {tool: bash, pattern: 'seq *', action: allow}\n")
	f.CLI("call", "bash_run", `{"command": "seq 100000"}`)
	f.CLI("exec", "--", "kill -TERM $$")
	require.Equal(t, 126, f.CLI("call", "bash_run", `{"command": "shred x"}`).Code)
	require.Equal(t, 1, f.CLI("call", "no_such_tool").Code)

	results := map[int]history.Record{}
	for line := range strings.Lines(f.CLI("log", "--json").Stdout) {
		var record history.Record
		require.NoError(t, json.Unmarshal([]byte(line), &record))
		require.Equal(t, history.Version, record.Version)
		if record.Kind == history.Result {
			results[record.Call] = record
		}
	}
	require.Len(t, results, 4)
	assert.Equal(t, "allow", results[1].Decision)
	assert.Contains(t, results[1].Rule, "seq *")
	assert.Contains(t, results[1].Source, "config.yaml:3")
	assert.Equal(t, 0, *results[1].ExitCode)
	assert.Positive(t, results[1].DurationMS)
	require.Len(t, results[1].Artifacts, 1)
	assert.Equal(t, "100000\n", f.CLI("call", "session_artifact", fmt.Sprintf(`{"id": %q, "offset": -7}`, results[1].Artifacts[0].ID())).Stdout)
	assert.Equal(t, "SIGTERM", results[2].Signal)
	assert.Equal(t, "deny", results[3].Decision)
	assert.Contains(t, f.CLI("log").Stdout, "shred x")
	assert.Contains(t, f.CLI("call", "session_history").Stdout, "seq 100000")
	assert.Empty(t, f.Host("find ~/.local/state/mcp-runtime -perm /077 ! -type s"), "state must be private")
}

func TestAHistoryCutShortByACrashStillWorks(t *testing.T) {
	f := newFixture(t)
	c := f.Serve("--session", "s")
	c.Out("echo before")
	require.NoError(t, c.Close())
	files := strings.Fields(f.Host("find ~ -name history.jsonl"))
	require.Len(t, files, 1)
	f.Write(files[0], f.Read(files[0])+`{"v":1,"kind":"sta`)
	f.Serve("--session", "s").Out("echo after")
	log := f.CLI("log")
	require.Zero(t, log.Code, log.Stderr)
	require.Regexp(t, `(?s)echo before.*echo after`, log.Stdout)
}

func TestResetClearsTheShellAndKeepsTheHistory(t *testing.T) {
	f := newFixture(t)
	f.CLI("exec", "--", "kept=yes; touch /tmp/a file; sleep 300 &")
	require.Zero(t, f.CLI("reset").Code)
	require.Contains(t, f.CLI("sessions").Stdout, "ended")
	require.Equal(t, "no\nfile\n", f.CLI("exec", "--", "echo ${kept-no}; ls /tmp/a file;"+listSleeps).Stdout)
	require.Contains(t, f.CLI("log").Stdout, "kept=yes")
}

func TestDoctorStartsASandboxAndLeavesNoSession(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		report := f.CLI("doctor")
		require.Zero(t, report.Code, report.Stdout)
		require.Regexp(t, `(?s)no capabilities.*memory .*processes .*open files .*scratch `, report.Stdout)
		require.Equal(t, "[]\n", f.CLI("sessions", "--json").Stdout)
	})
}

func TestTheShippedAppArmorProfileIsTheOneThatDoctorPrints(t *testing.T) {
	shipped, err := os.ReadFile("../../deploy/apparmor")
	require.NoError(t, err)
	require.Equal(t, string(shipped), strings.ReplaceAll(newFixture(t).CLI("doctor", "--apparmor").Stdout, binary, "/usr/local/bin/mcp-runtime"))
}

func TestWideFoldersAreRefusedAsWorkspaces(t *testing.T) {
	f := newFixture(t)
	f.Host("mkdir ~/.ssh; ln -s ~ link")
	for _, dir := range []string{"/", f.Home, f.Root, "link", "/etc", "/tmp", "/usr", f.Path("~/.ssh")} {
		refused := f.CLI("exec", "--workspace", dir, "--", "true")
		assert.Equal(t, 125, refused.Code, dir)
		assert.Regexp(t, "cannot be a workspace.*--workspace", refused.Stderr)
	}
}
