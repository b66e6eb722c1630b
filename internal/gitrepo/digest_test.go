package gitrepo

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDigestIndexDependsOnlyOnStagedEntries(t *testing.T) {
	for _, objectFormat := range []string{"sha1", "sha256"} {
		dir := t.TempDir()
		digestAfter := func(script string) string {
			cmd := exec.Command("sh", "-ec", script)
			cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			data, err := os.ReadFile(dir + "/.git/index")
			require.NoError(t, err)
			return DigestIndex(data)
		}
		initial := digestAfter("git init -q --object-format=" + objectFormat + "; echo a >a; git add a")
		require.NotEmpty(t, initial)
		assert.Equal(t, initial, digestAfter("touch -d 2001-01-01 a; git status; git write-tree"))
		for _, script := range []string{"git add --chmod=+x a", "git add --chmod=-x a; echo b >a; git add a"} {
			assert.NotContains(t, []string{initial, ""}, digestAfter(script), script)
		}
		assert.Empty(t, digestAfter("git update-index --split-index"))
	}
}

func FuzzDigestIndex(f *testing.F) {
	f.Add(append([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x00"), make([]byte, 20)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if DigestIndex(data) != "" {
			assert.Equal(t, "DIRC", string(data[:4]))
		}
	})
}
