package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// measureRegenerable returns the allocated bytes of all sessions' regenerable content under stateHome.
func measureRegenerable(stateHome string) (byteCount int64) {
	paths, _ := filepath.Glob(stateHome + "/mcp-runtime/workspaces/*/sessions/*/packs/regenerable-*/*") // the pattern is valid
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil { // an eviction may be in progress
			byteCount += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return byteCount
}

// writeBuildOutputs creates fileCount files of 256 KiB in dir/build, which git ignores.
func (f *fixture) writeBuildOutputs(dir string, fileCount int) {
	f.Host(fmt.Sprintf("echo build/ > .gitignore; mkdir -p %s/build; for i in $(seq %d); do head -c 256K /dev/urandom > %[1]s/build/$i; done", dir, fileCount))
}

func TestRepeatedBuildsStoreOnlyFirstAndLatestOldOutput(t *testing.T) {
	t.Parallel()
	const outputBytes = 2 << 20
	build := fmt.Sprintf("head -c %d /dev/urandom > build/app", outputBytes)
	for name, command := range map[string]string{"overwritten": build, "unlinked first": "rm build/app; " + build} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.Host("echo build/ > .gitignore; mkdir build; " + build)
			original := f.treeOf(".")
			c := f.Serve("--session", "s")
			for range 9 {
				c.Out(command)
			}
			previous := f.treeOf(".")
			last := c.Must("bash_run", args{"command": command})
			require.NoError(t, c.Close())
			assert.Less(t, f.MeasureState(), 2.0*outputBytes+(1536<<10), "two outputs, the 1 MiB reserve and the history")

			f.Done("undo", fmt.Sprint(last.Call))
			assert.Equal(t, previous, f.treeOf("."))
			f.Done("undo", "--all")
			assert.Equal(t, original, f.treeOf("."))
		})
	}
}

func TestWriteToSparseFileStoresOnlyAllocatedBlocks(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("echo '*.img' > .gitignore; echo head > disk.img; truncate -s 700M disk.img; echo tail >> disk.img")
	const describeImage = "head -c 8 disk.img; tail -c 8 disk.img; stat -c %s disk.img; du -m disk.img"
	original := f.Host(describeImage)
	c := f.Serve()
	c.Out("echo new | dd of=disk.img conv=notrunc status=none")
	c.Must("session_undo", nil)
	assert.Less(t, f.MeasureState(), float64(4<<20))
	assert.Equal(t, original, f.Host(describeImage))
}

func TestRegenerableBudgetIsSharedAcrossSessions(t *testing.T) {
	t.Parallel()
	const budgetBytes = 4 << 20
	f := newFixture(t).Unruled("sandbox: {limits: {undo: 4MiB}}")
	f.Write("notes", "original\n")
	names := []string{"first", "second", "third"}
	for _, name := range names {
		f.writeBuildOutputs(name, 12)
	}
	original := f.treeOf("third")
	f.Done("exec", "--session", "first", "--", "rm notes")
	for _, name := range names {
		f.Done("exec", "--session", name, "--", "rm -r "+name+"/build")
	}
	f.Await("eviction to the budget", func() bool { return measureRegenerable(f.Path("~/.local/state")) <= budgetBytes })

	f.Done("undo", "--all", "--session", "third")
	assert.Equal(t, original, f.treeOf("third"), "the newest content is retained")
	undo := f.CLI("undo", "--all", "--session", "first")
	assert.Equal(t, 1, undo.Code)
	assert.Regexp(t, `^not restored: first/build/.*\(not stored\)`, undo.Stdout)
	assert.Equal(t, "original\n", f.Read("notes"), "user content is never evicted")
}

func TestGCFreesRegenerableContent(t *testing.T) {
	t.Parallel()
	for _, isDeleted := range []bool{false, true} {
		t.Run(fmt.Sprint("workspace deleted=", isDeleted), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.writeBuildOutputs(".", 12)
			f.Write("notes", "original\n")
			c, stateHome := f.Serve(), f.Path("~/.local/state")
			c.Out("rm -r build notes")
			if isDeleted {
				require.NoError(t, c.Close())
				require.NoError(t, os.RemoveAll(f.Workspace))
				f.Workspace = f.Home
			}
			require.GreaterOrEqual(t, measureRegenerable(stateHome), int64(3<<20))
			assert.GreaterOrEqual(t, parseSizeAfter(t, f.Done("gc"), "freed"), float64(3<<20))
			assert.Zero(t, measureRegenerable(stateHome))
			if !isDeleted {
				assert.Equal(t, "not_stored", c.UndoPartly(nil)["build/1"])
				assert.Equal(t, "original\n", f.Read("notes"))
			}
		})
	}
}

// serveOnSmallDisk puts the workspace and the state on one 16 MiB tmpfs. The workspace has 40 build outputs, 10 MiB in all.
func serveOnSmallDisk(t *testing.T) (c *client, env *undoEnvironment, runOnDisk func(script string) string) {
	env = newUndoEnvironment(t, sharedTmpfs)
	runOnDisk = func(script string) string {
		return env.Host(strings.Join(env.Launcher, " ") + " bash -ec '" + "mkdir -p " + env.Workspace + "; cd " + env.Workspace + "; " + script + "'")
	}
	runOnDisk("echo build/ > .gitignore; echo original > notes; mkdir build; for i in $(seq 40); do head -c 256K /dev/urandom > build/$i; done")
	return env.Serve("--workspace", env.Workspace), env, runOnDisk
}

func TestRegenerableContentIsLimitedToATenthOfTheDisk(t *testing.T) {
	t.Parallel()
	c, env, runOnDisk := serveOnSmallDisk(t)
	c.Out("rm -r build")
	env.Await("eviction to a tenth of the disk", func() bool { return measureRegenerable(env.resolvePath(env.stateDir)) <= 16<<20/10 })
	assert.Equal(t, "10485760\n", runOnDisk("head -c 10M /dev/zero > filler; stat -c %s filler"), "the deletion freed space")
}

func TestRegenerableContentIsEvictedWhenTheDiskIsLow(t *testing.T) {
	t.Parallel()
	c, env, runOnDisk := serveOnSmallDisk(t)
	stateHome := env.resolvePath(env.stateDir)
	c.Out("rm notes build/{1..4}")
	require.NotZero(t, measureRegenerable(stateHome))
	runOnDisk("cat /dev/zero > ../filler 2>/dev/null || truncate -s -256K ../filler")
	env.Await("eviction of all regenerable content", func() bool {
		c.Out("true")
		return measureRegenerable(stateHome) == 0
	})
	c.Out("rm -r build")
	assert.Equal(t, "9437184\n", runOnDisk("head -c 9M /dev/zero > ../second; stat -c %s ../second; rm ../second"), "the deletion freed space")
	assert.Equal(t, "not_stored", c.UndoPartly(args{"all": true})["build/1"])
	assert.Equal(t, "original\n", runOnDisk("cat notes"))
}
