package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// extractFormat1State returns a fixture for one workspace of testdata/undo-v1, and that workspace's original tree.
func extractFormat1State(t *testing.T, name string) (f *fixture, originalTree string) {
	archive, err := os.ReadFile("testdata/undo-v1/state.tar.gz")
	require.NoError(t, err)
	tree, err := os.ReadFile("testdata/undo-v1/" + name + ".tree")
	require.NoError(t, err)
	f = newFixture(t)
	f.Write("../state.tar.gz", string(archive))
	f.Host("cd ..; tar --no-same-owner -xpzf state.tar.gz; find home -name pending.json -exec touch {} +")
	f.Workspace = f.Root + "/" + name
	f.Launcher = []string{
		"unshare", "-Um", "--map-current-user", "--keep-caps", "sh", "-ec",
		`mount --bind .. /mnt; cd "/mnt/$0"; HOME=/mnt/home exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, name,
	}
	return f, string(tree)
}

// dropIndexLines removes the blob hashes from a git diff.
func dropIndexLines(diff string) string {
	var filtered strings.Builder
	for line := range strings.Lines(diff) {
		if !strings.HasPrefix(line, "index ") {
			filtered.WriteString(line)
		}
	}
	return filtered.String()
}

const (
	format1DeletionDiff = `diff --git a/deleted b/deleted
deleted file mode 100644
--- a/deleted
+++ /dev/null
@@ -1 +0,0 @@
-original deleted
`
	format1AppendDiff = `diff --git a/src/edited b/src/edited
--- a/src/edited
+++ b/src/edited
@@ -1 +1,2 @@
 original src/edited
+command
`
	format1LiveDiff = format1DeletionDiff + format1AppendDiff + `diff --git a/src/renamed b/src/moved
rename from src/renamed
rename to src/moved
diff --git a/tool b/tool
--- a/tool
+++ b/tool
@@ -1 +1 @@
-original tool
+edited tool`
	format1KilledDiff = `diff --git a/created b/created
new file mode 100644
--- /dev/null
+++ b/created
@@ -0,0 +1 @@
+new
` + format1DeletionDiff + format1AppendDiff + `diff --git a/tool b/tool
--- a/tool
+++ b/tool
@@ -1 +1 @@
-original tool
+interrupted`
)

func TestDiffAndUndoOfFormat1State(t *testing.T) {
	t.Parallel()
	for name, session := range map[string]struct {
		diff      string
		callCount int // that have not been undone
	}{"live": {format1LiveDiff, 4}, "killed": {format1KilledDiff, 2}} {
		t.Run(name+" whole session", func(t *testing.T) {
			t.Parallel()
			f, original := extractFormat1State(t, name)
			assert.Equal(t, session.diff, dropIndexLines(f.Done("diff", "--session", "s")))
			f.Done("undo", "--all", "--session", "s")
			assert.Equal(t, original, f.treeOf("."))
			assert.Empty(t, f.Done("diff", "--session", "s"))
		})
		t.Run(name+" call by call", func(t *testing.T) {
			t.Parallel()
			f, original := extractFormat1State(t, name)
			for range session.callCount {
				f.Done("undo", "--session", "s")
			}
			assert.Equal(t, original, f.treeOf("."))
			assert.Contains(t, f.CLI("undo", "--session", "s").Stdout, "nothing to undo")
		})
	}
}
