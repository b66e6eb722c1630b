package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// StartHostPython starts an interpreter on the host, and returns a function that runs one statement in it.
func (f *fixture) StartHostPython() (execute func(statement string)) {
	cmd := f.Command("/usr/bin/python3", "-uc", "import sqlite3, sys, time\nfor line in sys.stdin: exec(line); print()")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(f.t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() {
		stdin.Close()
		assert.NoError(f.t, cmd.Wait())
	})
	lines := bufio.NewReader(stdout)
	return func(statement string) {
		_, err := io.WriteString(stdin, statement+"\n")
		require.NoError(f.t, err)
		_, err = lines.ReadString('\n')
		require.NoError(f.t, err, statement)
	}
}

// pauseCommand is a shell command that waits for the action of [client.RunAround].
const pauseCommand = "touch $OUTPUT_DIR/paused; until [ -e resume ]; do sleep 0.01; done"

// RunAround runs a command that contains pauseCommand, and calls action while it is paused.
func (c *client) RunAround(f *fixture, command string, action func()) reply {
	done := inBackground(c, "bash_run", args{"command": command})
	f.Await("the command to pause", func() bool { return len(f.Stored("workspaces/*/sessions/*/output/paused")) > 0 })
	action()
	f.Write("resume", "")
	result := <-done
	require.Zero(c.t, *result.ExitCode, result.Shown)
	return result
}

// createDatabase makes an ignored dev.db with one row, which the returned interpreter has open as db.
func (f *fixture) createDatabase() (execute func(statement string)) {
	f.Write(".gitignore", "*.db\n")
	execute = f.StartHostPython()
	execute(`db = sqlite3.connect("dev.db", isolation_level=None); db.executescript("create table t(v); insert into t values(1)")`)
	return execute
}

func (f *fixture) countRows() string {
	return f.Host(`python3 -c 'import sqlite3; print(*sqlite3.connect("dev.db").execute("select count(*) from t").fetchone(), end="")'`)
}

func formatSQLCommand(statement string) string {
	return fmt.Sprintf(`python3 -c 'import os, sqlite3, sys; db = sqlite3.connect("dev.db", isolation_level=None); db.execute("%s"); os.system(sys.argv[1])' '%s'`, statement, pauseCommand)
}

func TestUndoKeepsRowThatHostInserted(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	execute := f.createDatabase()
	c := f.Serve()
	result := c.RunAround(f, formatSQLCommand("select * from t"), func() { execute(`db.execute("insert into t values(2)")`) })
	assert.Contains(t, result.Shown, "conflicts: dev.db")
	assert.Equal(t, map[string]string{"dev.db": "conflict"}, c.UndoPartly(nil))
	assert.Equal(t, "2", f.countRows())
}

func TestUndoRestoresTableWhileHostOnlyReads(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	execute := f.createDatabase()
	c := f.Serve()
	c.RunAround(f, formatSQLCommand("drop table t"), func() {
		// The interpreter then writes its reply, as a server writes its log.
		execute(`db.execute("select * from sqlite_master").fetchall(); time.sleep(1)`)
	})
	c.Must("session_undo", nil)
	assert.Equal(t, "1", f.countRows())
}

func TestUndoKeepsLineThatHostAppendedThroughOpenDescriptor(t *testing.T) {
	t.Parallel()
	for name, launcher := range map[string][]string{
		"with inotify":    nil,
		"without inotify": {"unshare", "-Ur", "sh", "-ec", `echo 0 >/proc/sys/user/max_inotify_instances; exec "$@"`, "sh"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).Unruled("")
			f.Launcher = launcher
			f.Write("log", "old\n")
			execute := f.StartHostPython()
			execute(`log = open("log", "a", buffering=1)`)
			c := f.Serve()
			c.RunAround(f, "exec 3>>log; echo command >&3; "+pauseCommand, func() { execute(`log.write("host\n")`) })
			assert.Equal(t, map[string]string{"log": "conflict"}, c.UndoPartly(nil))
			assert.Equal(t, "old\ncommand\nhost\n", f.Read("log"))
		})
	}
}

func TestUndoOfRenameLeavesBothNamesIfOldNameIsTaken(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("a", "original\n")
	c := f.Serve()
	c.Out("mv a a.bak")
	f.Write("a", "new\n")
	assert.Equal(t, "conflict", c.UndoPartly(nil)["a"])
	assert.Equal(t, "new\noriginal\n", f.Host("cat a a.bak"))
}

func TestForcedUndoIsReversible(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("echo old >shared; echo old >own")
	c := f.Serve()
	c.Out("echo command | tee shared own")
	f.Write("shared", "user\n")
	refused := f.CLI("undo")
	assert.Equal(t, 1, refused.Code)
	assert.Regexp(t, "^not restored: shared: ", refused.Stdout)
	assert.Equal(t, "user\nold\n", f.Host("cat shared own"))

	f.Approve(c.Refused("ask", "session_undo", args{"force": true}).Approval)
	forced := c.Must("session_undo", args{"force": true})
	assert.Equal(t, "old\n", f.Read("shared"))
	c.Must("session_undo", args{"call": forced.Call})
	assert.Equal(t, "user\nold\n", f.Host("cat shared own"))
}

func TestSavesDuringLargeUndoSurvive(t *testing.T) {
	t.Parallel()
	const fileCount = 1500
	f := newFixture(t).Unruled("")
	f.Host(fmt.Sprintf("for i in {%d..%d}; do echo old >f$i; done", 1000, 1000+fileCount-1))
	c := f.Serve()
	c.Out("for f in f*; do echo command >$f; done")
	done := inBackground(c, "session_undo", nil)
	var saved []string
	for index := fileCount - 1; len(done) == 0 && index >= 0; index -= 7 {
		name := fmt.Sprint("f", 1000+index)
		f.Host(map[bool]string{true: "echo user >" + name, false: "echo user >save; mv save " + name}[index%2 == 0])
		saved = append(saved, name)
	}
	unrestored := (<-done).Unrestored
	assert.Equal(t, strings.Repeat("user\n", len(saved)), f.Host("cat "+strings.Join(saved, " ")))
	assert.Empty(t, f.Host("grep -l command f* || true"))
	for _, item := range unrestored {
		assert.Contains(t, saved, item.Path)
	}
}

func TestUndoAllAroundHostChange(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("seq 30 >apart; echo start >adjacent")
	c := f.Serve()
	c.Out("sed -i 1s/$/first/ apart; echo first >>adjacent")
	f.Host("sed -i 15s/$/host/ apart; echo host >>adjacent")
	c.Out("sed -i 30s/$/second/ apart; echo second >>adjacent")
	assert.Equal(t, map[string]string{"adjacent": "conflict"}, c.UndoPartly(args{"all": true}))
	assert.Equal(t, f.Host("seq 30 | sed 15s/$/host/"), f.Read("apart"))
	assert.Contains(t, f.Read("adjacent"), "host\n")
}

func TestUndoMergesWithLaterCall(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("seq 30 >list")
	c := f.Serve()
	first := c.Must("bash_run", args{"command": "sed -i 5s/$/first/ list"})
	c.Out("sed -i 15s/$/second/ list")
	assert.Contains(t, c.Must("session_undo", args{"call": first.Call}).Shown, "merged with later changes: list")
	assert.Equal(t, f.Host("seq 30 | sed 15s/$/second/"), f.Read("list"))
}

func TestUndoKeepsDatabaseWithLaterWriteAheadLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	execute := f.createDatabase()
	execute(`db.execute("pragma journal_mode=wal"); db.close()`)
	c := f.Serve()
	c.Out(`python3 -c 'import sqlite3; db = sqlite3.connect("dev.db"); db.execute("create table u(v)"); db.close()'`)
	f.Host(`python3 -c 'import os, sqlite3; db = sqlite3.connect("dev.db"); db.executescript("insert into u values(2); insert into t values(2)"); os._exit(0)'`)
	assert.Equal(t, map[string]string{"dev.db": "conflict"}, c.UndoPartly(nil))
	assert.Contains(t, f.Done("undo", "--force"), "dev.db-wal")
	assert.Equal(t, "1", f.countRows())
}

func TestUndoKeepsObjectsOfBareRepository(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Commit()
	f.Host("git clone -q --bare . origin.git")
	c := f.Serve()
	c.Out("git commit -q --allow-empty -m agent; git push -q origin.git main")
	f.Host("git -C origin.git branch keep main")
	assert.Empty(t, c.Must("session_undo", nil).Notes)
	assert.Equal(t, "fixture\nagent\n", f.Host("cd origin.git; git fsck; git log -1 --format=%s main; git log -1 --format=%s keep"))
}

func TestUndoKeepsCommitIfIndexHasChanged(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Commit()
	c := f.Serve()
	c.Out("echo a >a; git add a; git commit -qm agent")
	f.Host("echo u >u; git add u")
	assert.Equal(t, "conflict", c.UndoPartly(nil)[".git"])
	assert.Equal(t, "agent\nu\n", f.Host("git log -1 --format=%s; git diff --cached --name-only"))
}
