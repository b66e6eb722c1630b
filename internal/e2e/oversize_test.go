package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// capped ends a server that takes more processor time or memory than any refusal should.
var capped = []string{"prlimit", "--cpu=60", "--data=" + fmt.Sprint(3<<30)}

func nested(open, middle, end string, depth int) string {
	return strings.Repeat(open, depth) + middle + strings.Repeat(end, depth)
}

func TestOversizedArgumentsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("a.txt", strings.Repeat("same\n", 200_000))
	f.Launcher = capped
	c := f.Serve()
	for name, test := range map[string]struct {
		tool      string
		arguments args
		limit     string
	}{
		"long script":        {"bash_run", args{"command": strings.Repeat("#", 2<<20)}, "1 MiB"},
		"many commands":      {"bash_run", args{"command": strings.Repeat("a;", 20_000)}, "10000"},
		"deep substitutions": {"bash_run", args{"command": nested("$(", "a", ")", 200_000)}, "1000"},
		"deep arithmetic":    {"bash_run", args{"command": "echo $((" + nested("(", "1", ")", 400_000) + "))"}, "1000"},
		"deep wrappers":      {"bash_run", args{"command": strings.Repeat("env ", 5000) + "true"}, "32"},
		"long time-out":      {"bash_run", args{"command": "true", "timeout_ms": 1 << 40}, "3600000"},
		"long pattern":       {"fs_grep", args{"pattern": strings.Repeat("a", 1<<20)}, "16384"},
		"deep pattern":       {"fs_grep", args{"pattern": nested("(", "a", ")", 5000)}, "nests too deeply"},
		"repeated pattern":   {"fs_grep", args{"pattern": "((a{1000}){1000}){1000}"}, "repeat"},
		"many braces":        {"fs_glob", args{"pattern": strings.Repeat("{a,b}", 60)}, "4096"},
		"deep braces":        {"fs_glob", args{"pattern": nested("{a,", "b", "}", 200_000)}, "16384"},
		"long path":          {"fs_read", args{"path": strings.Repeat("a/", 1<<20)}, "4096"},
		"long path to write": {"fs_write", args{"path": strings.Repeat("a/", 1<<20) + "a", "content": ""}, "4096"},
		"hunk that nearly fits everywhere": {"fs_patch", args{
			"patch": "*** Begin Patch\n*** Update File: a.txt\n@@\n" + strings.Repeat(" same\n", 100_000) + "-other\n+new\n*** End Patch\n",
		}, "repeats itself"},
		"huge line numbers": {"fs_patch", args{"patch": "--- a/a.txt\n+++ b/a.txt\n@@ -99999999999999999999,99999999999 +1,99999999999 @@\n-x\n+y\n"}, "not in the file"},
		"long symbol":       {"lsp_definition", args{"symbol": strings.Repeat("a", 1<<20)}, "1000"},
	} {
		r := c.Call(test.tool, test.arguments)
		assert.True(t, r.IsError, name)
		assert.Less(t, len(r.Shown), 8<<10, name)
		assert.Contains(t, r.Shown[:min(len(r.Shown), 8<<10)], test.limit, name)
	}
	require.Equal(t, "ok", c.Out("echo ok"))
}

func TestOversizedConfigurationsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Launcher = capped
	aliases := "rules:\n- &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		aliases += fmt.Sprintf("- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	when := func(condition string) string {
		return fmt.Sprintf("rules: [{tool: bash, action: deny, when: %q}]", condition)
	}
	for name, test := range map[string][2]string{
		"long file":      {strings.Repeat("# comment\n", 1<<20), "4 MiB"},
		"deep lists":     {"rules: " + nested("[", "", "]", 500_000), "depth"},
		"deep enough":    {"rules: " + nested("[", "", "]", 100), "64"},
		"aliases":        {aliases, "1000000"},
		"many rules":     {"rules:\n" + strings.Repeat("- {tool: a, action: deny}\n", 50_001), "50000"},
		"long pattern":   {"rules: [{tool: bash, action: deny, pattern: " + strings.Repeat("a", 5000) + "}]", "4096"},
		"many braces":    {`rules: [{tool: read, action: deny, pattern: "` + strings.Repeat("{a,b}", 60) + `"}]`, "64"},
		"long condition": {when(strings.Repeat("true && ", 2000) + "true"), "8192"},
		"deep condition": {when(nested("(", "true", ")", 3000)), "recursion"},
	} {
		f.Configure(test[0])
		out := f.CLI("policy", "test")
		assert.Equal(t, 1, out.Code, name)
		assert.Less(t, len(out.Stderr), 8<<10, name)
		assert.Contains(t, out.Stderr[:min(len(out.Stderr), 8<<10)], test[1], name)
	}
}
