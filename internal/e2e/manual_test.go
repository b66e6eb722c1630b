package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scriptAfter returns the shell blocks of a page, from some text to the next heading.
func scriptAfter(t *testing.T, page, start string) (script string) {
	text, err := os.ReadFile("../../" + page)
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(text), start)
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```$").FindAllStringSubmatch(section, -1) {
		script += block[1]
	}
	require.NotEmpty(t, script, "%s has no example after %q", page, start)
	return script
}

func newUser(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t)
	f.AddToPath(filepath.Dir(binary))
	return f
}

func TestManualFirstSteps(t *testing.T) {
	f := newUser(t)
	f.Write("~/diary", "")
	f.Commit()
	script, _, _ := strings.Cut(scriptAfter(t, "README.md", "in the folder of any project"), "mcp-runtime console") // which would wait
	out := f.Host(script)
	assert.Contains(t, out, "On branch main")
	assert.NotContains(t, out, "diary")
	assert.Contains(t, f.Read("~/.claude/settings.json"), "hook claude-code")

	out = f.Host(scriptAfter(t, "docs/usage.md", "## Sandbox a client"))
	assert.Regexp(t, `(?s)client hook +claude-code.*ask, by the rule.*\+draft.*undid`, out)
	assert.False(t, f.Exists("notes.txt"))
	assert.Contains(t, f.Host(scriptAfter(t, "docs/configuration.md", "## Keys")), "in 1 files")
}

func TestManualProxy(t *testing.T) {
	f := newUser(t).withPrograms("node", "mcp-server-memory")
	// The same server, without the download.
	out := f.Host(strings.Replace(scriptAfter(t, "docs/usage.md", "## Proxy other servers"), "command: npx", "command: mcp-server-memory", 1))
	assert.Regexp(t, `(?s)memory_create_entities.*"entities": \[\].*deny, by the rule.*notes are only ever added`, out)
	assert.NotRegexp(t, `(?m)^memory_delete_\w+  `, out)
}

func TestManualEval(t *testing.T) {
	f := newUser(t)
	script := scriptAfter(t, "docs/usage.md", "## Run an eval")
	for range 2 {
		assert.Equal(t, "add passed\ngreet failed\n", f.Host(script))
	}
	assert.Contains(t, f.Read("~/tasks/add.patch"), "+echo $(($1 + $2))")
	assert.Contains(t, f.Read("~/tasks/add/main.sh"), "$1 - $2")
}
