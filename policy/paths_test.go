package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mcp-runtime/policy"
)

func TestPathPatterns(t *testing.T) {
	for pattern, c := range map[string]struct{ match, miss []string }{
		"keep.md":         {[]string{"keep.md", "a/b/keep.md", "keep.md/x"}, []string{"keep.mdx", "xkeep.md"}},
		"./keep.md":       {[]string{"keep.md"}, []string{"a/keep.md"}},
		"migrations/**":   {[]string{"migrations", "migrations/a/.b"}, []string{"db/migrations/a", "migrations2/a"}},
		"build/":          {[]string{"build/a", "web/build/a"}, []string{"builds"}},
		"code":            {[]string{"code/a"}, []string{"a"}}, // the workspace's own parents do not count
		"src/**/gen/*.go": {[]string{"src/gen/a.go", "src/gen/x/gen/a.go"}, []string{"src/gen/x/a.go", "gen/a.go"}},
		"*.{pem,k?y}":     {[]string{"a/.pem", "b.key"}, []string{"pem", "a.kys"}},
		`\[id\].tsx`:      {[]string{"app/[id].tsx"}, []string{"i.tsx"}},
		"~/code/*/a":      {[]string{"a", home + "/code/b/a"}, []string{"b/a"}},
		"/tmp/x":          {[]string{"/tmp/x/y"}, []string{"tmp/x"}},
	} {
		p := global(t, "deny edit "+pattern)
		paths := p.Paths("default", workspace, home)
		for _, name := range c.match {
			expect(t, p, deny, write(name))
			assert.Equal(t, deny, paths.Edit(absolute(name)).Action, "%s on %s", pattern, name)
		}
		for _, name := range c.miss {
			expect(t, p, allow, write(name))
			assert.Equal(t, allow, paths.Edit(absolute(name)).Action, "%s on %s", pattern, name)
		}
	}
}

func TestUntrackedSecretsAsk(t *testing.T) {
	paths := noRules.Paths("default", workspace, home)
	for name, want := range map[string]policy.Action{
		".env": ask, "api/.env.local": ask, "tls/a.pem": ask, "a.key": ask, "id_ed25519": ask,
		".env.example": allow, ".env.local.sample": allow, "id_rsa.pub": allow, "node_modules/x/a.pem": allow, "environment": allow,
	} {
		expect(t, noRules, want, read(name), bash("cat "+name))
		assert.Equal(t, want, paths.Read(absolute(name), false, false).Action, name)
	}
	assert.Equal(t, allow, paths.Read(absolute(".env"), true, false).Action, "a virtualenv called .env")
	assert.Equal(t, allow, paths.Read(absolute(".env"), false, true).Action, "tracked")

	missing := bash("source .env")
	expect(t, noRules, ask, missing)
	missing.Absent = func(string) bool { return true }
	expect(t, noRules, allow, missing)

	edit := write(".env")
	edit.Tool = "fs_edit"
	expect(t, global(t, "allow *", "allow fs_read"), ask, read(".env"), edit)
	expect(t, global(t, "allow read .env"), allow, read(".env"), edit)
	expect(t, policy.Policy{ShowSecrets: true}, allow, read(".env"))
	assert.Equal(t, []policy.PathUse{{Path: absolute(".env")}}, noRules.Decide(read(".env")).Guarded())
}

func TestFilesThatTheHostRunsAsk(t *testing.T) {
	broad := global(t, "allow *", "allow edit", "allow edit *.json")
	for _, name := range []string{".claude/settings.local.json", ".mcp.json", "opencode.json", ".mcp-runtime/config.yaml", "web/.envrc",
		".git", ".git/config", ".git/hooks/pre-commit", "lib/.git/commondir", ".git/modules/a/b/hooks/x", ".git/worktrees/w/config.worktree"} {
		expect(t, broad, ask, write(name))
	}
	for _, name := range []string{".gitignore", ".github/x", "hooks/a", "config", ".git/refs/heads/config", ".git/modules/a/refs/heads/hooks/x"} {
		assert.False(t, policy.HostRuns(name), name)
	}
	expect(t, global(t, "allow edit .vscode/**"), allow, write(".vscode/settings.json"))
}

func TestExternalDirectoryIsItsOwnPermission(t *testing.T) {
	expect(t, global(t, "allow *", "allow read", "allow edit"), ask, read(home+"/data/a"), write(workspace+"2/a"), bash("ls ~/data"))
	expect(t, noRules, allow, read("/usr/include/a.h"), write("/tmp/a"))

	p := global(t, "allow external_directory ~/data/**")
	d := p.Decide(bash("cat ~/data/a; cp x ~/data/a"))
	assert.Equal(t, allow, d.Action)
	assert.Equal(t, []policy.External{{Path: home + "/data/a", Write: true}}, d.Externals())
	expect(t, p, deny, as("plan", bash("cp x ~/data/a")))
}

func TestWholeFolders(t *testing.T) {
	paths := global(t, "deny edit migrations/**", "deny read private", "allow read private/docs/README.md",
		`deny edit src when args.x == 1`, "deny fs_write lib").Paths("default", workspace, home)
	assert.True(t, paths.DeniesEditTree(absolute("migrations")))
	assert.False(t, paths.DeniesEditTree(absolute("src")), "depends on the call")
	assert.False(t, paths.DeniesEditTree(absolute("lib")), "is about one tool")
	assert.False(t, paths.DeniesReadTree(absolute("private")), "has an exception")
	assert.True(t, paths.DeniesReadTree(absolute("private/keys")))
	assert.True(t, paths.RestrictsBelow(absolute("node_modules")), "may hold a folder called private")

	paths = global(t, "deny edit db/migrations/**", "deny *").Paths("default", workspace, home)
	assert.True(t, paths.RestrictsBelow(absolute("db")))
	assert.True(t, paths.RestrictsBelow(home))
	assert.False(t, paths.RestrictsBelow(absolute("node_modules")))

	paths = global(t, `deny read when path.endsWith(".db")`).Paths("default", workspace, home)
	assert.Equal(t, deny, paths.Read(absolute("a.db"), false, true).Action)
	assert.False(t, paths.DeniesReadTree(absolute("a.db")))
}
