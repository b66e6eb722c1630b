package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func extractApprovalID(t *testing.T, output string) string {
	t.Helper()
	match := regexp.MustCompile("mcp-runtime approve ([^`]+)`").FindStringSubmatch(output)
	require.NotNil(t, match, output)
	return match[1]
}

func TestWriteThatCannotBeStoredNeedsApproval(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("sandbox: {limits: {undo: 1MiB}}")
	content := strings.Repeat("row\n", 1<<20)
	f.Write(".gitignore", "*.db\n")
	f.Write("big.db", content)
	c := f.Serve()
	const overwrite = "echo x >big.db"
	denied := c.Fails(overwrite)
	require.Len(t, f.Read("big.db"), len(content), denied.Shown)
	f.Approve(extractApprovalID(t, denied.Shown))
	assert.Contains(t, c.Run(overwrite).Shown, "cannot be undone")
	assert.Equal(t, "x\n", f.Read("big.db"))

	f.Write("big.db", content)
	c.Fails(overwrite) // an approval is for one run
	assert.Len(t, f.Read("big.db"), len(content))
}

func TestIgnoreRuleOfSessionDoesNotMakeUserFilesRegenerable(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("sandbox: {limits: {undo: 1MiB}}")
	f.Host("mkdir build; head -c 3M /dev/urandom >build/paper.pdf; echo notes >build/notes")
	c := f.Serve("--session", "s")
	assert.Contains(t, c.Fails("echo build/ >.gitignore; rm -r build").Shown, "deleted build/notes")
	require.NoError(t, c.Close())
	c = f.Serve("--session", "s")
	c.Fails("rm build/paper.pdf")
	c.Out("head -c 3M /dev/zero >build/output")
	c.Out("rm build/output")
}

func TestDeleteIsStoredOrDeniedWhenStateFails(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ inject, lift string }{
		"full":      {"! cat /dev/zero >../state/filler 2>/dev/null", "rm ../state/filler"},
		"read-only": {"chmod -R a-w ../state", "chmod -R u+w ../state"},
		"deleted":   {"rm -r ../state/*/workspaces", "run exec true"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).Unruled("")
			f.Host("head -c 3M /dev/urandom >thesis.md; sha256sum thesis.md >../sums")
			// The fault begins while the command runs, after its call was recorded. The nested namespace drops the capability to ignore modes.
			out := f.RunInNamespace(`mkdir ../state; mount -t tmpfs -o size=16m tmpfs ../state; export XDG_STATE_HOME=$PWD/../state
				run() { unshare -U --map-user=1000 --map-group=1000 $0 "$@"; }; trap 'run reset >/dev/null' EXIT
				run exec 'touch paused; until [ -e resume ]; do sleep 0.01; done; rm thesis.md' &
				until [ -e paused ]; do sleep 0.01; done
				` + fault.inject + `
				touch resume; wait $! || echo denied
				` + fault.lift + `
				[ -e thesis.md ] || run undo
				sha256sum -c ../sums`)
			assert.Regexp(t, "(?s)(mcp-runtime approve .*denied|undid call).*thesis.md: OK\n$", out)
		})
	}
}

func TestUndoRestoresIgnoredFilesNearLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("sandbox: {limits: {undo: 20MiB}}")
	f.Host("echo '*.bin' >.gitignore; for i in {1..14}; do head -c 1M /dev/urandom >$i.bin; done")
	expected := f.treeOf(".")
	c := f.Serve()
	c.Out("for f in *.bin; do head -c 1M /dev/urandom >$f; done")
	c.Must("session_undo", nil)
	assert.Equal(t, expected, f.treeOf("."))
}

func TestBuildsNeitherEvictUserContentNorExceedBudget(t *testing.T) {
	t.Parallel()
	const budgetMiB = 8
	f := newFixture(t).Unruled(fmt.Sprintf("sandbox: {limits: {undo: %dMiB}}", budgetMiB))
	f.Host("printf '*.db\nbuild/\n' >.gitignore; mkdir build; head -c 1M /dev/urandom >dev.db; sha256sum dev.db >../sums")
	f.Serve("--session", "first").Out("rm dev.db")
	for _, name := range []string{"second", "third"} {
		c := f.Serve("--session", name)
		for index := range 13 {
			c.Out(fmt.Sprintf("rm -f build/*; head -c 2M /dev/urandom >build/app-%d", index))
		}
		c.Out("head -c 20M /dev/zero >build/large")
		c.Out("echo x >build/large")
	}
	f.Await("the eviction", func() bool { return f.MeasureState() < (budgetMiB+6)<<20 })
	f.Done("undo", "--session", "first")
	f.Host("sha256sum -c ../sums")
}

func TestUndoRejectsDamagedContent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		path, command string
		size          int
	}{
		"small tracked file": {"notes.txt", "echo x >notes.txt", 600},
		"small ignored file": {"dev.db", "echo x >dev.db", 600},
		"large ignored file": {"dev.db", "echo x >dev.db", 6 << 20},
		"deleted file":       {"dev.db", "rm dev.db", 6 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).Unruled("")
			f.Write(".gitignore", "*.db\n")
			f.Write(test.path, strings.Repeat("marker", test.size/6))
			c := f.Serve()
			c.Out(test.command)
			require.NoError(t, c.Close())
			f.Host(`grep -rl markermarker ~/.local/state | xargs python3 -c 'import os, sys
for path in sys.argv[1:]:
    stat, data = os.stat(path), open(path, "rb").read()
    os.chmod(path, 0o600)
    open(path, "wb").write(data.replace(b"marker", b"marked", 1))
    os.chmod(path, stat.st_mode)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))'`)
			before := f.treeOf(".")
			undo := f.CLI("undo")
			assert.Equal(t, 1, undo.Code)
			assert.Regexp(t, "^not restored: "+test.path+`: .*\(damaged\)`, undo.Stdout)
			assert.Equal(t, before, f.treeOf("."))
		})
	}
}

func TestUndoRejectsTruncatedHistory(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.Serve("--session", "s")
	for index := range 8 {
		c.Out(fmt.Sprint("echo x >f", index))
	}
	require.NoError(t, c.Close())
	path := f.FindSessionDir("s") + "/history.jsonl"
	require.NoError(t, os.Truncate(path, int64(len(f.Read(path))/2)))
	for _, words := range [][]string{{"undo", "--all"}, {"undo"}, {"diff"}} {
		out := f.CLI(words...)
		assert.NotZero(t, out.Code, words)
		assert.Contains(t, out.Stdout+out.Stderr, "history.jsonl", words)
	}
	assert.Equal(t, "8\n", f.Host("ls | wc -l"))
}

// maxSyncDelay is far above the promised second, and below the 30 seconds after which the kernel writes dirty pages anyway.
const maxSyncDelay = 12 * time.Second

func TestUndoDataLeavesNoDirtyPages(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("echo old >small; head -c 3M /dev/urandom | tee large >deleted")
	f.Serve("--session", "s").Out("echo x | tee small large; rm deleted")
	paths := strings.Fields(f.Host("cd " + f.FindSessionDir("s") + "; find $PWD/{packs,blobs,history.jsonl} -type f ! -name reserve ! -name 'pending*'"))
	require.NotEmpty(t, paths)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, path := range paths {
			file, err := os.Open(path)
			require.NoError(t, err)
			var stat unix.Cachestat_t
			assert.NoError(t, unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0))
			assert.Zero(t, stat.Dirty, path)
			file.Close()
		}
	}, maxSyncDelay, 100*time.Millisecond)

	if os.Geteuid() == 0 { // only root can mount a disk image
		t.Run("power cut", testUndoAfterPowerCut)
	}
}

func testUndoAfterPowerCut(t *testing.T) {
	f := fixtureFor(t, 0)
	f.AddToPath("/usr/sbin")
	f.Write(f.Root+"/script", fmt.Sprintf(`cd ..; mkdir disk; truncate -s 64M image; mkfs.ext4 -q image; mount -o loop image disk
		export XDG_STATE_HOME=$PWD/disk/state; mkdir disk/work; cd disk/work; trap '$0 reset >/dev/null' EXIT
		echo old >small; head -c 3M /dev/urandom | tee large >deleted; sha256sum * >../../sums; sync -f .
		$0 exec 'echo x | tee small large; rm deleted' >/dev/null 2>&1; sync small large .
		sleep %.0f; cp --sparse=always ../../image ../../crashed
		$0 reset >/dev/null; cd ../..; umount -l disk; mount -o loop crashed disk; cd disk/work
		cat small; $0 undo --session default >&2; sha256sum -c ../../sums`, maxSyncDelay.Seconds()))
	assert.Equal(t, "x\ndeleted: OK\nlarge: OK\nsmall: OK\n", f.Host(`unshare -m bash -ec "$(cat ../script)" `+binary))
}
