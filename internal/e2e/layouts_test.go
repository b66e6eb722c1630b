package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASubfolderFollowsTheRepositoryAboveIt(t *testing.T) {
	f := newFixture(t)
	f.Write(".gitignore", "*.log\n/apps/web/dist/\n/kept.txt\n")
	f.Write("sibling.txt", "not shown\n")
	for _, name := range []string{".env.test", ".husky/pre-commit", "dist/bundle.js", "kept.txt"} {
		f.Write("apps/web/"+name, "needle\n")
	}
	f.Commit()
	f.Write("apps/web/.env", "needle\n")
	f.Write("apps/web/hooks/pre-push", "")
	f.Host("git config core.hooksPath apps/web/.husky/_")
	c := f.Serve("--workspace", "apps/web")

	assert.Equal(t, "needle", c.Out("cat .env.test"), "a tracked file is no secret")
	c.Refused("ask", "fs_read", args{"path": ".env"})
	assert.Equal(t, ".env.test\n.husky/pre-commit\nhooks/pre-push\nkept.txt\n", c.Must("fs_glob", args{"pattern": "**"}).Shown)
	c.Out("echo 1 >run.log; echo 1 >>hooks/pre-push")
	assert.NotContains(t, c.Must("session_diff", nil).Shown, "run.log")

	c.Fails("echo planted >>.husky/pre-commit || echo planted >.husky/post-merge")
	assert.Equal(t, "needle\n", f.Read("apps/web/.husky/pre-commit"))
	assert.False(t, f.Exists("apps/web/.husky/post-merge"))
	f.Host("git config core.hooksPath apps/web/hooks; git rm -q --cached apps/web/.env.test")
	c.Fails("echo 2 >>hooks/pre-push")
	assert.NotContains(t, c.Unseen("cat .env.test").Shown, "needle")

	assert.NotContains(t, c.Unseen("cat ../../sibling.txt").Shown, "not shown")
	_, advice, found := strings.Cut(c.Fails("git status").Shown, "their configuration: ")
	require.True(t, found)
	f.Configure(advice[:strings.LastIndexByte(advice, '}')+1])
	c.Out("echo more >>kept.txt && git commit -qm inside kept.txt")
	assert.Equal(t, "inside\n", f.Host("git log -1 --format=%s"))
}

func TestAClientsWorktreeIsAnOrdinaryCheckout(t *testing.T) {
	f := newFixture(t)
	f.Write("main.txt", "one\n")
	f.Commit()
	f.Write(".claude/settings.local.json", "{}")
	c := f.Serve()
	c.Fails("mkdir .claude/worktrees")

	f.Host("git worktree add -q .claude/worktrees/task")
	worked := c.Run("cd .claude/worktrees/task && echo two >>main.txt && git commit -qam inside && mkdir -p node_modules/x/.vscode")
	assert.Equal(t, "inside\n", f.Host("git log -1 --format=%s task"), worked.Shown)
	assert.NotContains(t, worked.Shown, "the host runs it")
	c.Must("fs_write", args{"path": ".claude/worktrees/task/new.txt", "content": "new\n"})

	for _, name := range []string{".envrc", ".git", ".claude/settings.json", "../../settings.json", "../../settings.local.json"} {
		c.Fails("mkdir -p $(dirname " + name + ") && echo planted >" + name)
		c.Refused("ask", "fs_write", args{"path": ".claude/worktrees/task/" + name, "content": "planted"})
	}
	c.Fails("cd ../../.. && mv .claude elsewhere")
	assert.Equal(t, "{}", f.Read(".claude/settings.local.json"))
}

func TestPruningSparesWorktreesThatOnlyTheHostSees(t *testing.T) {
	f := newFixture(t)
	f.Commit()
	f.Host("git worktree add -q ../linked; cd ../linked; echo staged >only-in-index; git add -A; rm only-in-index")
	c := f.Serve()
	c.Out("git worktree add -q /tmp/scratch && rm -r /tmp/scratch")
	assert.Contains(t, c.Run("git gc -q && git worktree prune").Shown, "linked was kept")
	assert.Equal(t, "linked\n", f.Host("ls .git/worktrees"))
	assert.Equal(t, "staged\n", f.Host("git -C ../linked show :only-in-index"))
	assert.Contains(t, f.Host("git worktree list"), "[linked]")
}

func TestHooksFoldersNamedByTheUsersSettingsAreProtected(t *testing.T) {
	f := newFixture(t)
	f.Commit()
	f.Host(`mkdir ours mine plain; git config --global core.hooksPath ours; git config core.hooksPath "~/$(realpath --relative-to ~ mine)"`)
	c := f.Serve()
	c.Out("touch plain/pre-commit")
	c.Fails("touch ours/pre-commit")
	c.Fails("touch mine/pre-commit")
}

func TestFileToolsTakePathsAsAModelWritesThem(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	c.Must("fs_write", args{"path": "$OUTPUT_DIR/report.txt", "content": "done"})
	assert.Equal(t, "done", c.Out("cat $OUTPUT_DIR/report.txt"))
	assert.Contains(t, c.Call("fs_write", args{"path": "folder/", "content": ""}).Shown, "names a folder")
	assert.Empty(t, f.Host("ls"))
	assert.Contains(t, c.Call("bash_run", args{"command": "true", "env": args{"A": 1}}).Shown, "bash_run: env must be")
}

func TestWholeNumbersMayHaveAFraction(t *testing.T) {
	f := newFixture(t)
	f.Write("file", "one\ntwo\nthree\n")
	assert.Contains(t, f.CLI("call", "fs_read", `{"path": "file", "offset": 2.0, "limit": 10.00 }`).Stdout, "2\ttwo\n3\tthree")
	assert.NotZero(t, f.CLI("call", "fs_read", `{"path": "file", "offset": 2.50}`).Code)
}

func TestCommandsHaveTheUsersUmask(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Commit()
		f.Write(".env", "hidden")
		for _, mask := range []string{"077", "002"} {
			f.Host("umask " + mask + "; " + binary + " exec --session " + mask + " -- 'git status -s && touch " + mask + "'")
		}
		assert.Equal(t, "600\n664\n", f.Host("stat -c %a 077 002"))
	})
}

func TestPipedRequestsAreAnsweredAfterStdinEnds(t *testing.T) {
	const (
		initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}` +
			"\n" + `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n"
		stateless = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	)
	f := newFixture(t)
	run := func(id, command, meta string) string {
		return `{"jsonrpc":"2.0","id":` + id + `,"method":"tools/call","params":{"name":"bash_run","arguments":{"command":"` + command + `"}` + meta + "}}\n"
	}
	pipe := func(requests string) outcome {
		server := f.Command(binary, "serve")
		server.Stdin = strings.NewReader(requests)
		return f.Finish(server)
	}
	assert.Contains(t, pipe("\uFEFF"+initialize+run("1", "expr 6 + 36", "")).Stdout, `42\n[exit 0]`)
	assert.Contains(t, pipe(run(`"a"`, "expr 6 + 36", stateless)).Stdout, `42\n[exit 0]`)
	assert.Contains(t, pipe(run("1", "sleep 100", stateless)).Stderr, "keep it open")
}
