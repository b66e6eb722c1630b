package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
)

// treeOf describes every entry of a folder: kind, mode, link target and content.
func (f *fixture) treeOf(dir string) string {
	return f.Host("cd '" + dir + `'; find . -printf '%p %y %m %l\n' | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum`)
}

// gitsViewOf is treeOf for what a git diff can carry.
func (f *fixture) gitsViewOf(dir string) string {
	return f.Host("cd '" + dir + `'; find . ! -type d -printf '%p %y %l\n' | sort; find . -type f -perm -100 | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum`)
}

// UndoPartly calls session_undo, which must fail, and returns the reason for each path that it did not restore.
func (c *client) UndoPartly(arguments args) (reasons map[string]string) {
	c.t.Helper()
	r := c.Call("session_undo", arguments)
	require.True(c.t, r.IsError, r.Shown)
	reasons = map[string]string{}
	for _, item := range r.Unrestored {
		reasons[item.Path] = item.Reason
	}
	return reasons
}

func TestAShellWriteIsAnEdit(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write(".gitignore", "build/\n")
		f.Write("a.txt", "one\n")
		f.Write("dir/b.txt", "b\n")
		f.Write("move me.txt", "moved\n")
		f.Commit()
		f.Write("a.txt", "one\nuncommitted\n")
		f.Write("dir/untracked.txt", "u\n")
		f.Write("build/out.o", "ignored\n")
		before := f.treeOf(".")
		c := f.Serve()
		r := c.Must("bash_run", args{"command": `sed -i s/one/1/ a.txt; rm -r dir build .git/objects .git/refs; mv 'move me.txt' é.txt; printf '\0\1' > new.bin`})
		assert.ElementsMatch(t, []call.Change{
			{Path: "a.txt", Kind: "modified"}, {Path: "dir/b.txt", Kind: "deleted"}, {Path: "dir/untracked.txt", Kind: "deleted"},
			{Path: "é.txt", Kind: "renamed", From: "move me.txt"}, {Path: "new.bin", Kind: "created"},
		}, r.Changes)
		assert.Contains(t, r.Shown, "ignored files changed: 1")
		diff := *c.Must("session_diff", args{"call": r.Call}).Diff
		assert.Contains(t, diff, "-one\n+1\n uncommitted\n")
		assert.NotContains(t, diff, "build/")
		assert.Equal(t, diff, f.CLI("diff").Stdout)
		assert.Regexp(t, `"patches":\[\{"source":"command","hash":"[0-9a-f]{64}"`, f.CLI("log", "--json").Stdout)

		after := f.Host("cat a.txt é.txt; ls")
		undone := c.Must("session_undo", nil)
		assert.Equal(t, before, f.treeOf("."))
		c.Must("session_undo", args{"call": undone.Call})
		assert.Equal(t, after, f.Host("cat a.txt é.txt; ls"))

		require.NoError(t, c.Close())
		out := f.CLI("undo")
		require.Zero(t, out.Code, out)
		assert.Equal(t, before, f.treeOf("."), "with the server gone")
		assert.Contains(t, f.CLI("undo").Stdout, "nothing to undo")
	})
}

func TestTheUsersSavesAreNeitherBlamedNorUndone(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"theirs", "both", "later", "ours"} {
		f.Write(name, "old\n")
	}
	c := f.Serve()
	done := make(chan reply)
	go func() {
		done <- c.Run("for f in both later ours; do echo command > $f; done; touch ready; until [ -e go ]; do sleep 0.01; done")
	}()
	f.Await("the command's writes", func() bool { return f.Exists("ready") })
	f.Host("echo user > theirs; echo user > t; mv t both; touch go")
	r := <-done
	assert.ElementsMatch(t, []call.Change{
		{Path: "both", Kind: "modified"}, {Path: "later", Kind: "modified"}, {Path: "ours", Kind: "modified"}, {Path: "ready", Kind: "created"},
	}, r.Changes)
	assert.Contains(t, r.Shown, "undo may report them as conflicts: both")

	f.Write("later", "user\n")
	assert.Equal(t, map[string]string{"both": "conflict", "later": "conflict"}, c.UndoPartly(nil))
	assert.Equal(t, "user\nuser\nuser\nold\n", f.Host("cat theirs both later ours"))
}

func TestAJobsWritesBelongToThatJob(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	job := c.Must("bash_run", args{"command": "read; exec 3>log; echo one >&3; touch /tmp/ready; read; echo two >&3", "background": true})
	c.Must("bash_job", args{"action": "write", "id": job.Job, "input": "\n", "wait_ms": 1})
	r := c.Must("bash_run", args{"command": "until [ -e /tmp/ready ]; do sleep 0.01; done; touch own"})
	assert.Equal(t, []call.Change{{Path: "own", Kind: "created"}}, r.Changes)
	assert.Contains(t, *c.Must("session_diff", args{"call": job.Call}).Diff, "+one\n")
	c.Must("bash_job", args{"action": "write", "id": job.Job, "input": "\n", "wait_ms": patience.Milliseconds()})
	assert.Contains(t, *c.Must("session_diff", args{"call": job.Call}).Diff, "+one\n+two\n")
	c.Must("session_undo", args{"call": job.Call})
	assert.Equal(t, "own\n", f.Host("ls"))
}

func TestWhatUndoCannotRestoreAsksAndIsSaid(t *testing.T) {
	f := newFixture(t)
	f.Configure("sandbox: {limits: {undo: 1MiB}}")
	f.Write("big/data", strings.Repeat("x", 2<<20))
	f.Write("small/data", "x")
	c := f.Serve()
	c.Out("rm -r small")
	remove := args{"command": "rm -r big"}
	f.Approve(c.Refused("ask", "bash_run", remove).Approval)
	assert.Contains(t, c.Must("bash_run", remove).Shown, "cannot be undone")
	assert.Equal(t, map[string]string{"big/data": "not_stored"}, c.UndoPartly(args{"all": true}))
	assert.Equal(t, "x", f.Read("small/data"))
}

func TestUndoNeverCorruptsARepository(t *testing.T) {
	f := newFixture(t)
	f.Commit()
	c := f.Serve()
	c.Must("bash_run", args{"command": "echo a > a; git add a; git commit -qm agent"})
	c.Must("session_undo", nil)
	assert.Equal(t, "fixture\n", f.Host("git log --format=%s; git status -s"))

	commit := c.Must("bash_run", args{"command": "echo b > b; git add b; git commit -qm agent"})
	f.Host("git commit -q --allow-empty -m user")
	assert.Equal(t, map[string]string{".git": "conflict"}, c.UndoPartly(args{"call": commit.Call}))
	assert.Equal(t, "user\nagent\nfixture\n", f.Host("git fsck --no-dangling; git log --format=%s"))
}

func TestManyFilesGiveAShortSummary(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	r := c.Must("bash_run", args{"command": "mkdir d; for i in {1..3000}; do echo $i > d/$i; done"})
	assert.Contains(t, r.Shown, "and 2980 more")
	assert.Less(t, len(r.Shown), 500)
	assert.Equal(t, 3000, strings.Count(f.CLI("diff").Stdout, "new file mode"))
	c.Must("session_undo", nil)
	assert.False(t, f.Exists("d"))
}

// randomChange makes one change, by the shell or a tool. Many fail, which must do no harm.
func randomChange(c *client, random *rand.Rand) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	path := func() string { return pick("", "", "d/", "d/e/", "x y/") + pick("a", "b", "d", "e", "x y", "ü") }
	text := pick("one\ntwo\n", "one\r\ntwo\r\n", "no newline", "", "\uFEFFone\n") + pick("", fmt.Sprintln(random.Int()))
	a, b := "'"+path()+"'", "'"+path()+"'"
	switch random.IntN(7) {
	case 0:
		c.Call("fs_write", args{"path": path(), "content": text})
	case 1:
		c.Call("fs_edit", args{"path": path(), "old_text": "one", "new_text": "1\nuno", "replace_all": true})
	case 2:
		c.Call("fs_patch", args{"patch": "*** Begin Patch\n*** Delete File: " + path() + "\n*** Add File: " + path() + "\n+one\n*** End Patch\n"})
	default:
		var script []string
		for range 1 + random.IntN(3) {
			script = append(script, pick(
				"echo one >> "+a, `printf '\0\377one' > `+a, "sed -i s/one/two/ "+a, "truncate -s 2 "+a, "rm -r "+a, "mkdir -p "+a,
				"mv -T "+a+" "+b, "cp -rT "+a+" "+b, "ln -sfnT "+pick("a", "d", "nowhere")+" "+a, "chmod "+pick("755 ", "700 ", "u+x ")+a,
				"rm -r "+a+"; echo file > "+a, "rm -r "+a+"; mkdir "+a+" && echo in > "+a+"/a", `touch $'bad\xff\nname'`,
			))
		}
		c.Call("bash_run", args{"command": strings.Join(script, "; ")})
	}
}

func TestDiffAndUndoAreExact(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFixture(t)
			f.Configure("rules: [{tool: bash, action: allow}]")
			f.Host(`mkdir -p d/e 'x y'; for f in a b d/a d/e/b 'x y/ü'; do printf 'one\n%s\n' "$f" > "$f"; done; chmod 600 b; cp -a . ../start`)
			before := f.treeOf(".")
			c := f.Serve()
			random := rand.New(rand.NewPCG(seed, 0))
			for range 40 {
				randomChange(c, random)
			}
			f.Write(f.Root+"/session.diff", f.CLI("diff").Stdout)
			f.Host("cd ../start; git apply --whitespace=nowarn ../session.diff")
			require.Equal(t, f.gitsViewOf("."), f.gitsViewOf("../start"))

			if seed%2 == 0 {
				c.Must("session_undo", args{"all": true})
			}
			for r := c.Call("session_undo", nil); !strings.Contains(r.Shown, "nothing to undo"); r = c.Call("session_undo", nil) {
				require.False(t, r.IsError || len(r.Notes) > 0, r.Shown)
			}
			require.Equal(t, before, f.treeOf("."))
			require.Empty(t, f.CLI("diff").Stdout)
		})
	}
}
