package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const commitAndShowAuthor = "echo change >>file && git add -A && git commit -qm inside && git log -1 --format='%an <%ae>'"

func TestCommitsCarryTheUsersName(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("~/.gitconfig", "\uFEFF[user]\r\n\tname = \"Zoë \\\"Z\\\" Example\"\r\n\temail = home@example.com\r\n[includeIf \"gitdir:"+f.Workspace+"/\"]\r\n\tpath = work.inc\r\n")
		f.Write("~/work.inc", "[user]\nemail = work@example.com\n")
		f.Write("~/.config/git/ignore", "*.swp\n")
		f.Write("notes.swp", "")
		f.Commit()
		require.Equal(t, `Zoë "Z" Example <work@example.com>`, f.Serve().Out(commitAndShowAuthor))
		require.Equal(t, "file\n", f.Host("git ls-files"))
	})
}

func TestACommitThatMustBeSignedFailsAndSaysWhy(t *testing.T) {
	for _, format := range []string{"openpgp", "ssh"} {
		for _, scope := range []string{"--global", "--local"} {
			f := newFixture(t)
			f.Commit()
			f.Host("for setting in 'commit.gpgsign true' 'gpg.format " + format + "' 'user.signingkey /no/key.pub'; do git config " + scope + " $setting; done")
			c := f.Serve()
			require.Contains(t, c.Fails(commitAndShowAuthor).Stderr, "signing keys stay outside", format+scope)
			require.Equal(t, "1\n", f.Host("git rev-list --count HEAD"))
			c.Out("git commit -qm inside --no-gpg-sign")
		}
	}
}

func TestGitWorksInWorktreesAndSubmodules(t *testing.T) {
	f := newFixture(t)
	f.Commit()
	f.Host(`git clone -q . ../library
		git -c protocol.file.allow=always submodule -q add ../library library
		git commit -qm submodule
		git worktree add -q ../linked
		git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../of-bare`)
	c := f.Serve()
	c.Out("git status && git submodule status && (cd library && " + commitAndShowAuthor + ")")
	c.Out("git init -q app && touch app/x")
	require.True(t, f.Exists("app/x"))

	for _, dir := range []string{"../linked", "../of-bare", "library"} {
		c := f.Serve("--workspace", dir)
		require.Equal(t, "Ada Example <ada@example.com>", c.Out(commitAndShowAuthor), dir)
		require.Equal(t, "inside\n", f.Host("git -C "+dir+" log -1 --format=%s"))
		// The other checkouts' files are not part of this workspace.
		require.NotContains(t, c.Unseen("cat "+f.Path(".gitmodules")).Shown, "[submodule")
	}
}
