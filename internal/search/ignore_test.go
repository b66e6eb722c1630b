package search

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
)

func TestIgnoringAgreesWithGit(t *testing.T) {
	folders := []string{"a", "b", "a/a", "a/b", "a/b/a", "b/ab"}
	ignoreFiles := []string{".gitignore", "a/.gitignore", "a/b/.gitignore"}
	files := map[string]string{}
	paths := slices.Concat(folders, ignoreFiles)
	for _, folder := range append([]string{""}, folders...) {
		for _, name := range []string{"x", "a.x", "ba", "{x}", "x ", "#x", "!x", "1"} {
			rel := strings.TrimPrefix(folder+"/"+name, "/")
			files[rel], paths = "", append(paths, rel)
		}
	}
	tree, program := plant(t, files), testtools.Path(t, "git")
	git := func(stdin string, args ...string) ([]byte, error) {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Stdin, cmd.Env = tree.Root.Name(), strings.NewReader(stdin), []string{"GIT_CONFIG_NOSYSTEM=1"}
		return cmd.Output()
	}
	_, err := git("", "init", "-q")
	require.NoError(t, err)
	const segment = `(a|b|x|\*|\*\*|\?|\*\.x|\*a|\*\*x|a\*|b\?|\[ab\]|\[!a\]|\[a-x\]\*|\[\[:digit:\]\]|\[a|\{x\}|\\?#x|\\!x|x\\ )`
	ignoreFile := rapid.StringMatching(`(!?/?` + segment + `(/` + segment + `){0,2}/? ?\r?\n){0,4}`)

	rapid.Check(t, func(t *rapid.T) {
		for _, name := range append(ignoreFiles, ".git/info/exclude") {
			write(t, tree.Root.Name(), map[string]string{name: ignoreFile.Draw(t, name)})
		}
		out, err := git(strings.Join(paths, "\x00"), "check-ignore", "-z", "--stdin")
		if err != nil {
			require.EqualError(t, err, "exit status 1") // nothing is ignored
		}
		ignored, ignorer := strings.Split(string(out), "\x00"), NewIgnorer(FileReader(tree.Root))
		var visible []string
		for _, rel := range paths {
			isDir, want := slices.Contains(folders, rel), slices.Contains(ignored, rel)
			require.Equal(t, want, ignorer.Ignored(rel, isDir), rel)
			if !isDir && !want {
				visible = append(visible, rel+"\n")
			}
		}
		slices.Sort(visible)
		result, err := Glob(t.Context(), tree, "*", 0)
		require.NoError(t, err)
		require.Equal(t, strings.Join(visible, ""), result.Text)
	})
}

func TestIgnorerCachesUntilToldToForget(t *testing.T) {
	files := map[string][]byte{}
	ignorer := NewIgnorer(func(rel string) []byte { return files[rel] })
	assert.False(t, ignorer.Ignored("d/x", false))
	files["d/.gitignore"] = []byte("x")
	assert.False(t, ignorer.Ignored("d/x", false))
	ignorer.Forget()
	assert.True(t, ignorer.Ignored("d/x", false))
}
