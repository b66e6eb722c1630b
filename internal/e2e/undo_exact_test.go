package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// describeMetadata lists the link counts, sizes, allocated blocks and extended attributes of the workspace's files.
func (f *fixture) describeMetadata() string {
	return f.Host(`python3 - <<'END'
import os
for directory, directories, files in sorted(os.walk(".")):
    for path in sorted(os.path.join(directory, name) for name in directories + files):
        stat = os.lstat(path)
        print(path, oct(stat.st_mode), sorted((key, os.getxattr(path, key)) for key in os.listxattr(path, follow_symlinks=False)))
        if os.path.isfile(path):
            print(stat.st_nlink, stat.st_size, "sparse" if stat.st_blocks * 1024 < stat.st_size else "dense")
END`)
}

// RunInNamespace runs script as root of a new user and mount namespace. $0 is the binary.
func (f *fixture) RunInNamespace(script string) string {
	f.t.Helper()
	f.Write(f.Root+"/script", "trap '$0 reset >/dev/null 2>&1' EXIT\n"+script)
	return f.Host(`unshare -Urm bash -ec "$(cat ../script)" ` + binary + " 2>&1")
}

func TestUndoRestoresExactTree(t *testing.T) {
	t.Parallel()
	const setXattrs = `python3 -c 'import os, struct
acl = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, os.getuid(), 4, 4, -1, 16, 4, -1, 32, 0, -1)
for path in "src/a.py", "notes.md":
    os.setxattr(path, "user.origin", b"mine")
    os.setxattr(path, "system.posix_acl_access", acl)
os.setxattr("src", "user.label", b"directory")'`
	const createSparse = "truncate -s 64M disk.img; echo data | dd of=disk.img bs=1M seek=9 conv=notrunc status=none"
	for name, test := range map[string]struct{ setup, command string }{
		"write after directory rename":     {"", "mv src lib && echo x >>lib/a.py"},
		"write between directory renames":  {"", "mv src lib && echo x >lib/a.py && mv lib pkg && mkdir src && echo y >src/a.py"},
		"exchange of two files":            {"", "mv notes.md tmp; mv src/a.py notes.md; mv tmp src/a.py"},
		"rename over a file":               {"", "mv notes.md src/a.py"},
		"mode of the workspace":            {"", "rm notes.md; chmod 700 ."},
		"read-only directories":            {"", "echo x >src/new; chmod -R a-w src"},
		"unreadable directory":             {"", "echo x >src/a.py; chmod 0 src/a.py src"},
		"removal of an unreadable file":    {"", "chmod 0 notes.md; rm -f notes.md"},
		"write through a hard link":        {"ln notes.md src/alias", "echo x >>src/alias"},
		"removal of one hard link":         {"ln notes.md src/alias", "rm src/alias"},
		"removal of every hard link":       {"ln notes.md src/alias", "rm src/alias notes.md"},
		"replacement of files with xattrs": {setXattrs, "echo x >tmp; mv tmp notes.md; rm -r src"},
		"change of xattrs":                 {setXattrs, `python3 -c 'import os; os.removexattr("notes.md", "user.origin"); os.setxattr("src", "user.new", b"x")'`},
		"overwrite of a sparse file":       {createSparse, "echo x >disk.img"},
		"removal of a sparse file":         {createSparse, "rm disk.img"},
		"removal of a FIFO and a symlink":  {"mkfifo pipe; ln -s src link", "rm pipe link"},
	} {
		t.Run(name, func(t *testing.T) {
			asEachUser(t, func(t *testing.T, f *fixture) {
				f.Unruled("").Host("mkdir src; echo a >src/a.py; echo notes >notes.md\n" + test.setup)
				expected := f.treeOf(".") + f.describeMetadata()
				c := f.Serve()
				command := c.Must("bash_run", args{"command": test.command})
				require.Zero(t, *command.ExitCode, command.Shown)
				require.Empty(t, command.Notes)
				c.Must("session_diff", nil)
				undo := c.Must("session_undo", nil)
				assert.Empty(t, undo.Notes)
				assert.Equal(t, expected, f.treeOf(".")+f.describeMetadata())

				redo := c.Must("session_undo", args{"call": undo.Call})
				assert.NotContains(t, redo.Shown, "already as it was")
				c.Must("session_undo", args{"all": true})
				assert.Equal(t, expected, f.treeOf(".")+f.describeMetadata(), "after a redo")
			})
		})
	}
}

func TestUndoRenamesFileLargerThanLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("sandbox: {limits: {undo: 1MiB}}")
	f.Host("head -c 2M /dev/urandom >disk.img; truncate -s 3G disk.img")
	expected := f.Host("stat -c '%n %i %s' *")
	c := f.Serve()
	c.Out("mv disk.img old.img")
	c.Must("session_undo", nil)
	assert.Equal(t, expected, f.Host("stat -c '%n %i %s' *"))
}

func TestApplyAfterWorkspaceModeChange(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Write("notes.md", "notes\n")
	f.Serve("--mode", "staged", "--session", "s").Out("rm notes.md; chmod 700 .")
	diff := f.CLI("diff")
	assert.Contains(t, diff.Stdout, "-notes")
	assert.Contains(t, diff.Stderr, ". (now 0700)")
	f.Done("apply")
	assert.Equal(t, "700\n", f.Host("ls; stat -c %a ."))
}

func TestUndoAfterCommandFillsWorkspaceDisk(t *testing.T) {
	t.Parallel()
	out := newFixture(t).Unruled("").RunInNamespace(`mount -t tmpfs -o size=4m tmpfs .; cd "$PWD"
		head -c 1M /dev/urandom >data; sha256sum data >../sums
		$0 exec 'echo x >data; cat /dev/zero >filler; true' 2>&1 | grep -o 'No space left'
		$0 undo >/dev/null; ls; sha256sum -c ../sums`)
	assert.Equal(t, "No space left\ndata\ndata: OK\n", out)
}

func TestUndoWithFewDescriptors(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Launcher = []string{"prlimit", "--nofile=256:256"}
	f.Host("for i in {1..600}; do mkdir d$i; echo $i >d$i/f; done")
	expected := f.treeOf(".")
	c := f.Serve()
	for _, command := range []string{"for f in d*/f; do echo x >>$f; done", "rm -r d*"} {
		c.Out(command)
		c.Must("session_undo", nil)
		assert.Equal(t, expected, f.treeOf("."), command)
	}
}

func TestJobWritesToOpenFilesAfterDiff(t *testing.T) {
	t.Parallel()
	const fileCount = 300
	f := newFixture(t).Unruled("")
	f.Host(fmt.Sprintf("for i in {1..%d}; do echo old >f$i; done", fileCount))
	expected := f.treeOf(".")
	c := f.Serve()
	job := c.Must("bash_run", args{"background": true, "command": `for f in f*; do exec {fd}>>$f; fds+=($fd); done; touch /tmp/ready
		read; for fd in ${fds[@]}; do echo late >&$fd; done`})
	c.Out("until [ -e /tmp/ready ]; do sleep 0.01; done")
	assert.NotContains(t, c.Must("session_diff", nil).Shown, "late")
	c.Must("bash_job", args{"action": "write", "id": job.Job, "input": "\n", "wait_ms": patience.Milliseconds()})
	assert.Equal(t, fileCount, strings.Count(f.Done("diff")+"\n", "+late\n"))
	c.Must("session_undo", args{"call": job.Call})
	assert.Equal(t, expected, f.treeOf("."))
}

func TestJobAndCommandAppendToOneFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Write("log", "user\n")
	c := f.Serve()
	job := c.Must("bash_run", args{"background": true, "command": "exec 3>>log; echo job1 >&3; touch /tmp/ready; read; echo job2 >&3"})
	c.Out("until [ -e /tmp/ready ]; do sleep 0.01; done")
	command := c.Must("bash_run", args{"command": "echo command >>log"})
	c.Must("bash_job", args{"action": "write", "id": job.Job, "input": "\n", "wait_ms": patience.Milliseconds()})
	assert.Contains(t, *c.Must("session_diff", args{"call": command.Call}).Diff, " job1\n+command\n")
	assert.Contains(t, *c.Must("session_diff", nil).Diff, " user\n+job1\n+command\n+job2\n")
	c.Must("session_undo", args{"all": true})
	assert.Equal(t, "user\n", f.Read("log"))
}

func TestWorkspaceRenamedDuringCall(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Host("echo a >a; echo b >b")
	c := f.Serve()
	done := inBackground(c, "bash_run", args{"command": "echo x >a; until [ -e resume ]; do sleep 0.01; done; echo x >b"})
	f.Await("the first write", func() bool { return f.Read("a") == "x\n" })
	f.Host("mv ../work ../moved; touch ../moved/resume")
	assert.Len(t, (<-done).Changes, 2)
	require.NoError(t, os.Rename(f.Root+"/moved", f.Workspace))
	c.Must("session_undo", nil)
	assert.Equal(t, "a\nb\n", f.Host("cat a b"))
}
