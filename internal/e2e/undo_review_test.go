package e2e

import (
	"net/http"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
)

func TestApplyRejectsChangesThatWereNotShown(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Host("mkdir data; for i in {1..30}; do echo $i >data/$i; done")
	c := f.Serve("--mode", "staged", "--session", "s")
	c.Out("echo new >shown")
	job := c.Must("bash_run", args{"background": true, "command": "read; rm data/*; touch /tmp/deleted; read"})
	assert.NotContains(t, f.Done("diff"), "data/")
	c.Must("bash_job", args{"action": "write", "id": job.Job, "input": "\n", "wait_ms": 1})
	c.Out("until [ -e /tmp/deleted ]; do sleep 0.01; done")

	status, body := f.ConsoleAPI(true).post("apply", args{"session": args{"workspace": f.Workspace, "caller": call.Owner, "name": "s"}, "patches": 1}, nil)
	assert.NotEqual(t, http.StatusOK, status)
	assert.Contains(t, body, "nothing was applied")
	assert.Contains(t, f.CLI("apply").Stdout, "nothing was applied")
	assert.Equal(t, "data\n30\n", f.Host("ls; ls data | wc -l"))

	assert.Contains(t, f.Done("diff"), "data/30")
	f.Done("apply")
	assert.Equal(t, "./shown\n", f.Host("find . -type f"))
}

func TestApprovedEditIsBoundToItsDiff(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("rules: [{tool: edit, action: ask}]")
	f.Write("notes", "old\n")
	c := f.Serve()
	write := args{"path": "notes", "content": "agent\n"}
	approval := c.Refused("ask", "fs_write", write).Approval
	f.Write("notes", "old\nhost\n")
	assert.NotContains(t, f.Approve(approval), "-host")

	approval = c.Refused("ask", "fs_write", write).Approval
	assert.Equal(t, "old\nhost\n", f.Read("notes"))
	assert.Contains(t, f.Approve(approval), "-host")
	c.Must("fs_write", write)
	assert.Equal(t, "agent\n", f.Read("notes"))
}

func TestApplyConflictAdviceSelectsItsSession(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.AddToPath(filepath.Dir(binary))
	f.Write("shared", "old\n")
	f.Commit()
	f.Serve("--mode", "staged", "--session", "mine").Out("echo mine | tee shared mine")
	f.Write("shared", "host\n")
	conflict := f.CLI("apply", "--session", "mine").Stdout
	advice := regexp.MustCompile("`(mcp-runtime diff [^`]*)`").FindStringSubmatch(conflict)
	require.NotNil(t, advice, conflict)
	f.Serve("--mode", "staged", "--session", "other").Out("echo other >other")
	assert.Equal(t, "mine\nshared\nshared.rej\n", f.Host(advice[1]+" || ls"))
}

func TestPatchOutsideWorkspaceIsAtomic(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	c := f.Serve()
	c.Out("cd /tmp; mkdir locked; echo old | tee first locked/second; chmod 555 locked")
	patch := args{"patch": "*** Begin Patch\n*** Update File: /tmp/first\n@@\n-old\n+new\n*** Add File: /tmp/created/added\n+new\n*** Delete File: /tmp/locked/second\n*** End Patch\n"}
	failed := c.Call("fs_patch", patch)
	assert.True(t, failed.IsError, failed.Shown)
	assert.Equal(t, "old\nold", c.Out("test ! -e /tmp/created && cat /tmp/first /tmp/locked/second"))
	c.Out("chmod 755 /tmp/locked")
	c.Must("fs_patch", patch)
	assert.Equal(t, "new\nnew", c.Out("cat /tmp/first /tmp/created/added"))
}

func TestApplyChangesNoOtherHardLink(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Host("mkdir src; echo old | tee src/text src/mode; cp -al src backup; cp -al src ../outside")
	expected := f.treeOf("backup")
	c := f.Serve("--mode", "staged", "--session", "s")
	c.Out("sed -i s/old/new/ src/text; chmod +x src/mode")
	f.Done("apply")
	assert.Equal(t, "new\n", f.Host("test -x src/mode; cat src/text"))
	assert.Equal(t, expected, f.treeOf("backup"))
	assert.Equal(t, expected, f.treeOf("../outside"))
	assert.Contains(t, c.Must("session_undo", nil).Shown, "the host keeps what was applied")
}

func TestApplyMovesFileIntoIgnoredDirectory(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("")
	f.Host("echo archive/ >.gitignore; echo thesis >thesis.md")
	f.Serve("--mode", "staged", "--session", "s").Out("mkdir archive; mv thesis.md archive")
	assert.Contains(t, f.Done("diff"), "rename to archive/thesis.md")
	f.Done("apply")
	assert.Equal(t, "archive\nthesis\n", f.Host("ls; cat archive/thesis.md"))
}
