package gitrepo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/testtools"
)

func shell(t testing.TB, dir, script string) string {
	testtools.Path(t, "git")
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "EMAIL=a@example.com", "GIT_AUTHOR_NAME=A", "GIT_COMMITTER_NAME=A"}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
}

func repository(t testing.TB, format, indexVersion string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	shell(t, dir, `git init -q --object-format=`+format+`; long=$(printf 'x%.0s' {1..200}); mkdir -p a/b "$long"
		for f in a/b/c a/b.txt a-b 'ü ü' "$long/$long" z later; do echo "$f" > "$f"; done; chmod +x z
		git add -- . ':!later'; git commit -qm one; git tag t; git pack-refs --all; git commit -q --allow-empty -m two
		git add -N later; git update-index --index-version `+indexVersion)
	return dir
}

func TestIndexAndTipsAreWhatGitSays(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		for _, version := range []string{"3", "4"} {
			dir := repository(t, format, version)
			repo := Open(beneath.Host(), dir)
			var listing strings.Builder
			for _, file := range repo.Index().Files {
				listing.WriteString(map[bool]string{false: "100644 ", true: "100755 "}[file.Executable] + file.ID() + " 0\t" + file.Path + "\x00")
			}
			assert.Equal(t, shell(t, dir, "git ls-files -sz"), listing.String())
			z, _ := repo.Index().Lookup("z")
			assert.Contains(t, BlobIDs([]byte("z\n")), z.ID())
			assert.True(t, repo.Index().Holds("a/b"))
			assert.False(t, repo.Index().Holds("a/"+"b.t"))
			assert.ElementsMatch(t, strings.Fields(shell(t, dir, "git rev-parse HEAD t")), repo.Tips())
		}
	}
}

func FuzzParseIndex(f *testing.F) {
	for _, version := range []string{"3", "4"} {
		data, err := os.ReadFile(repository(f, "sha1", version) + "/.git/index")
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		require.LessOrEqual(t, len(parseIndex(data, 20)), len(data)/62)
	})
}

func TestOnlyHarmlessKeysMayChange(t *testing.T) {
	const before = "[core]\nhooksPath = h\n[remote \"o\"]\nurl = a\n"
	for after, complaint := range map[string]string{
		before + "[branch \"b\"]\nremote = o\nmerge = refs/heads/b\n": "",
		"[core]\nhooksPath = h\n":                                     "",
		"[remote \"o\"]\nurl = a\n":                                   "changes core.hookspath",
		before + "url = b\n":                                          "address",
		before + "[CORE] FsMonitor = x\n":                             "sets core.fsmonitor",
		before + "[include]\npath = x\n":                              "sets include.path",
		before + "[remote \"p\"]\nurl = ext::x\n":                     "sets remote.url",
		before + "[core]\nworktree = /\n":                             "sets core.worktree",
		before + "[core\n":                                            "cannot be read",
	} {
		err := CheckConfigChange([]byte(before), []byte(after), func(string) bool { return false })
		if complaint == "" {
			assert.NoError(t, err, after)
		} else {
			assert.ErrorContains(t, err, complaint, after)
		}
	}
}
