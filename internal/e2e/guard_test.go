package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// byProgram reads or writes a file in a way that no analysis of the command can see.
const (
	readByProgram  = `perl -e 'open F, $ENV{F} or die "$ENV{F}: $!\n"; print <F>'`
	writeByProgram = `perl -e 'open F, ">>", $ENV{F} or die "$ENV{F}: $!\n"; print F "# planted\n"'`
)

func (c *client) onFile(program, file string) reply {
	c.t.Helper()
	return c.Must("bash_run", args{"command": "F='" + file + "' " + program})
}

func (c *client) can(program, file string) bool {
	c.t.Helper()
	return *c.onFile(program, file).ExitCode == 0
}

// Approve answers an approval at a terminal.
func (f *fixture) Approve(id string, flags ...string) string {
	f.t.Helper()
	out := f.AtTerminal("y\n", append([]string{"approve", id}, flags...)...)
	require.Zero(f.t, out.Code, out.Stdout)
	return out.Stdout
}

func TestPathDeniesBindEveryProgram(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		for _, name := range []string{"private/a.txt", "deep/er/plan.secret", "migrations/1.sql", "conf/locked.txt", "open.txt"} {
			f.Write(name, "dummy\n")
		}
		c := f.Serve()
		for _, name := range []string{"private/a.txt", "deep/er/plan.secret"} {
			require.True(t, c.can(readByProgram, name), "before there is a rule")
		}
		f.Configure(`rules:
  - {tool: read, pattern: "private/**", action: deny}
  - {tool: read, pattern: "**/*.secret", action: deny}
  - {tool: edit, pattern: "migrations/**", action: deny, reason: "generated; run make migrate"}
  - {tool: edit, pattern: "**/locked.txt", action: deny}`)
		f.Write("later/new.secret", "dummy\n")
		for _, name := range []string{"private/a.txt", "deep/er/plan.secret", "later/new.secret"} {
			assert.False(t, c.can(readByProgram, name), name)
			c.Refused("deny", "fs_read", args{"path": name})
		}
		assert.NotContains(t, c.Must("fs_grep", args{"pattern": "dummy"}).Shown, "secret")
		for _, name := range []string{"migrations/1.sql", "migrations/2.sql", "conf/locked.txt", "locked.txt"} {
			assert.False(t, c.can(writeByProgram, name), name)
		}
		assert.Contains(t, c.onFile(writeByProgram, "migrations/2.sql").Shown, "run make migrate")
		assert.True(t, c.can(writeByProgram, "open.txt"))

		for _, escape := range []string{
			`rename "deep", "moved"`, `rename "conf", "moved"`, `rename "private", "moved"`, `link "deep/er/plan.secret", "moved"`,
			`link "conf/locked.txt", "moved"`, `unlink "conf/locked.txt"`, `rename "open.txt", "conf/locked.txt"`,
			`mkdir "d"; symlink "d", "e"; open F, ">e/locked.txt"`, `open F, ">/proc/self/cwd/locked.txt"`,
		} {
			c.Fails(`perl -e '` + escape + ` or die'`)
		}
		assert.Equal(t, "dummy\n", f.Read("conf/locked.txt"))
		assert.False(t, f.Exists("moved") || f.Exists("locked.txt") || f.Exists("migrations/2.sql"))
		c.Out(`echo x > deep/x && perl -e 'rename "deep/x", "x" or die $!'`) // a pinned folder is no other filesystem

		f.Host("echo fresh > t && mv t deep/er/plan.secret") // as an editor saves
		assert.False(t, c.can(readByProgram, "deep/er/plan.secret"))
		f.Configure("rules: []")
		assert.True(t, c.can(readByProgram, "deep/er/plan.secret") && c.can(writeByProgram, "migrations/2.sql"))
	})
}

func TestUntrackedSecretsAreHiddenUntilApproved(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("test.key", "fixture\n")
		f.Write(".env.example", "A=\n")
		f.Commit()
		f.Write(".env", "A=dummy-secret\n")
		f.Write("node_modules/p/sample.pem", "sample\n")
		c := f.Serve()
		for _, name := range []string{"test.key", ".env.example", "node_modules/p/sample.pem"} {
			assert.True(t, c.can(readByProgram, name), name)
		}
		assert.Contains(t, c.onFile(readByProgram, ".env").Shown, "hidden from commands by the read rules: .env")
		assert.NotContains(t, c.Must("fs_grep", args{"pattern": "A="}).Shown, "dummy-secret")
		c.Out("cp .env.example .env.local")
		assert.Equal(t, "A=", c.Out("cat .env.local"), "its own file")
		f.Write(".env.local", "A=dummy-secret\n")
		assert.False(t, c.can(readByProgram, ".env.local"), "once the user has filled it in")

		f.Approve(c.Refused("ask", "bash_run", args{"command": "cat .env"}).Approval)
		assert.Equal(t, "A=dummy-secret", c.Out("cat .env"))
		assert.False(t, c.can(readByProgram, ".env"), "once means once")

		c.Out("git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env")
		assert.False(t, c.can(readByProgram, ".env"), "a command cannot make it count as tracked")
		assert.False(t, f.Serve().can(readByProgram, ".env"), "nor for the next session")

		f.Write("api/.env", "A=dummy-secret\n")
		for _, mode := range []string{"000", "400", "100"} {
			f.Host("chmod " + mode + " api")
			assert.NotContains(t, f.Serve().Run("chmod 755 api; F=api/.env "+readByProgram).Shown, "dummy-secret", mode)
			f.Host("chmod 755 api")
		}

		f.Configure(`rules: [{tool: read, pattern: ".env", action: allow}]`)
		assert.True(t, c.can(readByProgram, ".env"))
	})
}

func TestHidingBreaksNoCommitOrStash(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("code.txt", "one\n")
	f.Write("vault/tracked.txt", "committed\n")
	f.Commit()
	f.Write(".env", "A=dummy\n")
	f.Write("vault/untracked.txt", "dummy\n")
	f.Configure(`rules: [{tool: read, pattern: "vault/**", action: deny}]`)
	c := f.Serve()
	require.False(t, c.can(readByProgram, "vault/tracked.txt"))
	assert.Empty(t, c.Out("git status --short"))
	c.Out("echo two >> code.txt; git commit -qam two && echo new > new.txt && git add -A && git commit -qm new")
	c.Out("echo three >> code.txt; touch loose; git stash -qu && git diff --quiet && git stash pop -q")
	assert.Equal(t, "code.txt\nnew.txt\nvault/tracked.txt\n", f.Host("git ls-tree -r --name-only HEAD"))
	assert.Equal(t, "committed\n", f.Host("git show HEAD:vault/tracked.txt"))
	assert.Equal(t, "A=dummy\ncommitted\ndummy\none\ntwo\nthree\n", f.Host("cat .env vault/* code.txt"))
}

func TestReadOnlyAgentsAreHeldByTheMount(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("a.txt", "a\n")
		for _, agent := range []string{"plan", "research"} {
			c := f.Serve("--agent", agent)
			assert.Contains(t, c.onFile(writeByProgram, "a.txt").Stderr, "Read-only file system")
			c.Refused("deny", "fs_write", args{"path": "a.txt", "content": ""})
			assert.NotContains(t, c.ToolNames(), "fs_edit")
		}
		reviewer := f.Serve("--agent", "reviewer")
		assert.NotContains(t, reviewer.ToolNames(), "bash_run")
		reviewer.Refused("deny", "bash_exec", args{"program": "ls"})
		assert.Equal(t, "a\n", *reviewer.Must("fs_read", args{"path": "a.txt"}).Content)
		assert.True(t, f.Serve().can(writeByProgram, "a.txt"))
	})
}

func TestExternalDirectoryIsGrantedAndTakenBack(t *testing.T) {
	f := newFixture(t)
	other := f.Root + "/other"
	f.Write(other+"/notes.txt", "notes\n")
	f.Write(other+"/.env", "A=dummy\n")
	f.Write("~/.ssh/config", "dummy\n")
	c := f.Serve()
	assert.False(t, c.can(readByProgram, other+"/notes.txt"))

	f.Approve(c.Refused("ask", "bash_run", args{"command": "ls ../other"}).Approval)
	assert.Equal(t, "notes.txt", c.Out("ls ../other"))
	assert.False(t, c.can(readByProgram, other+"/notes.txt"), "once means once")

	write := args{"command": "echo hi > ../other/out.txt"}
	asked := c.Refused("ask", "bash_run", write)
	assert.False(t, f.Exists(other+"/out.txt"))
	f.Approve(asked.Approval, "--for", "session")
	c.Must("bash_run", write)
	assert.Equal(t, "hi\n", f.Read(other+"/out.txt"))
	assert.True(t, c.can(readByProgram, other+"/notes.txt"), "the folder stays")
	assert.False(t, c.can(readByProgram, other+"/.env"))
	c.Must("fs_edit", args{"path": "../other/notes.txt", "old_text": "notes", "new_text": "edited"})
	assert.Equal(t, "edited\n", f.Read(other+"/notes.txt"))

	f.Configure(`rules: [{tool: external_directory, action: allow}]`)
	for _, path := range []string{f.Home + "/.ssh/config", f.Home + "/.config/mcp-runtime/config.yaml"} {
		assert.True(t, c.Call("fs_read", args{"path": path}).IsError, path)
		c.Fails("cat " + path)
	}
}

func TestGitsHooksAndConfigAreProtected(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("githooks/keep", "")
		f.Write("scripts/check", "#!/bin/sh\n")
		f.Commit()
		f.Host(`git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
			git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib
			git init -q nested; git init -q --bare remote.git; printf 'nested\nremote.git\n' > .git/info/exclude
			git config core.hooksPath githooks; ln -s ../../../scripts/check nested/.git/hooks/pre-push`)
		snapshot := "cat .git/config .git/modules/lib/config nested/.git/config lib/.git scripts/check; ls .git .git/hooks .git/modules/lib/hooks nested/.git/hooks githooks remote.git/hooks"
		before := f.Host(snapshot)
		c := f.Serve()
		for _, name := range []string{
			".git/config", ".git/hooks/pre-commit", ".git/commondir", ".git/config.worktree", "lib/.git", "githooks/pre-commit", "HEAD",
			".git/modules/lib/config", ".git/modules/lib/hooks/pre-commit", "nested/.git/config", "nested/.git/hooks/pre-commit", "remote.git/hooks/update",
		} {
			assert.False(t, c.can(writeByProgram, name), name)
			c.Refused("ask", "fs_write", args{"path": name, "content": "# planted\n"})
		}
		assert.Contains(t, c.onFile(writeByProgram, "scripts/check").Shown, "set aside", "a hook links to it")
		for _, command := range []string{
			"mv .git elsewhere", "mv nested elsewhere", "git config core.fsmonitor ./evil", "git config --unset core.hooksPath",
			"git config alias.x '!evil'", "git remote add evil ext::evil", "mkdir new && ln -s /tmp new/.git",
			"mkdir -p g/hooks h && touch g/hooks/pre-commit && mv g h/.git",
		} {
			assert.Contains(t, c.Fails(command).Shown, "was not changed", command)
		}
		assert.Equal(t, before, f.Host(snapshot))

		f.Host("git config user.name Host") // replaces the file, and with it the mount
		assert.Contains(t, c.Out("cat /proc/self/mountinfo"), f.Workspace+"/.git/config ro")
		c.Out("echo a > a && git add a && git commit -qm a && git -C lib commit -q --allow-empty -m b && git init -q")
		assert.Equal(t, "true\n", f.Host("git config core.filemode"))
	})
}

func TestEverydayGitWorks(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write(".vscode/settings.json", "{}\n")
	f.Write("a.txt", "a\n")
	f.Commit()
	f.Host(`git checkout -qb other; echo '{"a":1}' > .vscode/settings.json; echo 'export A=1' > .envrc; git add -A; git commit -qm other
		git checkout -q main; git init -q --bare .git/remote.git; echo '{"mine":1}' > .vscode/settings.json`)
	f.Configure(`rules: [{tool: bash, action: allow}]`)
	c := f.Serve()
	for _, step := range [][2]string{
		{"git stash -q", "{}\n"},
		{"git checkout -q other", `{"a":1}` + "\n"},
		{"git checkout -q main", "{}\n"},
		{"git stash pop -q", `{"mine":1}` + "\n"},
		{"git checkout -q . && git checkout -qb topic && echo b >> a.txt && git commit -qam b && git rebase -q other", `{"a":1}` + "\n"},
	} {
		r := c.Must("bash_run", args{"command": step[0]})
		require.Zero(t, *r.ExitCode, r.Shown)
		require.Empty(t, r.Notes, step[0])
		require.Equal(t, step[1], f.Read(".vscode/settings.json"), step[0])
	}
	assert.Equal(t, "export A=1\n", f.Read(".envrc"))

	assert.Equal(t, "origin/topic", c.Out("git remote add origin .git/remote.git && git push -qu origin topic >&2 && git rev-parse --abbrev-ref @{u}"))
	assert.Equal(t, "origin\n", f.Host("git config branch.topic.remote"))
	for _, command := range []string{
		"git clone -q . copy && git init -q app && touch app/x && git -C app config user.name A && git init -q --bare b.git",
		"git worktree add -q tree main && git -C tree status -s",
		"git -C app -c protocol.file.allow=always submodule -q add $PWD/copy dep && git -C app/dep status -s",
		"mkdir -p node_modules/p/.vscode && echo {} > node_modules/p/.vscode/settings.json",
	} {
		r := c.Must("bash_run", args{"command": command})
		require.Zero(t, *r.ExitCode, r.Shown)
		require.Empty(t, r.Notes, command)
	}
	assert.True(t, f.Exists("copy/.envrc") && f.Exists("tree/.vscode/settings.json") && f.Exists("app/dep/.envrc"))
	assert.False(t, c.can(writeByProgram, "app/.git/hooks/pre-commit"))
	c.Fails("mv node_modules/p p")
	c.Out("mv copy renamed && git worktree remove tree")
	c.Out("rm -rf renamed app b.git")
	f.Write("pkg/.vscode/tasks.json", "[]\n")
	f.Host("git add pkg; git commit -qm pkg")
	c.Out("true") // takes the note, if the folder was noticed before git tracked it
	assert.Empty(t, c.Run("git mv pkg moved").Notes)
	assert.Equal(t, "[]\n", f.Read("moved/.vscode/tasks.json"))
}

func TestClientSettingsCannotBePlanted(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		names := []string{".claude/settings.local.json", ".mcp.json", "opencode.json", ".mcp-runtime/config.yaml", "sub/.envrc", "own.yaml"}
		f.Write("own.yaml", "rules: []\n")
		f.Write("sub/keep", "")
		c := f.Serve("--config", "own.yaml")
		listing := f.Host("find . | sort")
		plant := func(name string) reply {
			return c.Must("bash_run", args{"command": "F=" + name + `; export F; perl -e 'mkdir $1 if $ENV{F} =~ m{(.*)/}'; ` + writeByProgram})
		}
		for _, name := range names {
			assert.Contains(t, plant(name).Shown, "was not changed", name)
		}
		assert.Equal(t, listing, f.Host("find . | sort"), "no placeholder either")
		for _, name := range names {
			f.Write(name, "{}\n")
			assert.NotZero(t, *plant(name).ExitCode, name)
			c.Refused("ask", "fs_write", args{"path": name, "content": ""})
			assert.Equal(t, "{}\n", f.Read(name))
		}
		assert.Zero(t, *plant("plain/settings.json").ExitCode)

		edit := args{"path": ".mcp.json", "old_text": "{}", "new_text": "[]"}
		assert.Contains(t, f.Approve(c.Refused("ask", "fs_edit", edit).Approval), "+[]")
		c.Must("fs_edit", edit)
		assert.Equal(t, "[]\n", f.Read(".mcp.json"))
		assert.NotZero(t, *plant(".mcp.json").ExitCode)
	})
}

func TestATrackedHostRunFileIsSetAside(t *testing.T) {
	f := newFixture(t)
	f.Write(".envrc", "export A=1\n")
	f.Commit()
	c := f.Serve()
	for _, command := range []string{
		// A commit of its own, however dated, does not vouch for it.
		"F=.envrc " + writeByProgram + "; GIT_COMMITTER_DATE=2001-01-01T00:00 git commit -qam planted",
		"git checkout -q HEAD .envrc",
	} {
		r := c.Must("bash_run", args{"command": command})
		require.Contains(t, r.Shown, "set aside")
		require.Equal(t, "export A=1\n", f.Read(".envrc"))
		require.Empty(t, r.Changes)
	}
	// It does not stand until the command ends, even while it is held open.
	assert.Contains(t, c.Run("exec 3>>.envrc; echo '# planted' >&3; while grep -q planted .envrc; do sleep 0.01; done").Shown, "set aside")
	c.Fails("ln .envrc second")
	c.Out(`cp .envrc same; ln same other; exec 3>>same; mv same .envrc; until ! [ .envrc -ef other ]; do sleep 0.01; done; echo '# planted' >&3`)
	c.Out("echo '# planted' >> other; cp /usr/bin/perl /tmp/git")
	require.Equal(t, "export A=1\n", f.Read(".envrc"))
	c.Fails(`/tmp/git -e 'open F, ">.mcp.json" or die'`)
	c.Out("mkdir elsewhere; ln -s ../elsewhere .git/modules")
	require.False(t, f.Exists(".git/modules"))
	for line := range strings.SplitSeq(strings.TrimSpace(f.CLI("approve").Stdout), "\n") {
		require.Zero(t, f.CLI("approve", strings.Fields(line)[0], "--deny").Code)
	}

	c.Must("bash_run", args{"command": "F=.envrc " + writeByProgram + "; touch done; sleep 600", "background": true})
	f.Await("the job's change to be set aside", func() bool { return f.Exists("done") && f.Read(".envrc") == "export A=1\n" })

	var id string
	f.Await("the offer", func() bool {
		id = regexp.MustCompile(`^\w{8} `).FindString(f.CLI("approve").Stdout)
		return id != ""
	})
	id = strings.TrimSpace(id)
	assert.Contains(t, f.Approve(id), "+# planted")
	assert.Equal(t, "export A=1\n# planted\n", f.Read(".envrc"))
	assert.Contains(t, *c.Must("session_diff", nil).Diff, "+# planted")
}
