package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Completions returns what a shell is offered after these words.
func (f *fixture) Completions(words ...string) (offered []string) {
	for line := range strings.Lines(f.CLI(append(append([]string{"__completeNoDesc"}, words...), "")...).Stdout) {
		if !strings.HasPrefix(line, ":") {
			offered = append(offered, strings.TrimSpace(line))
		}
	}
	return offered
}

// Helps returns the help of each command that does something, in the order of the list.
func (f *fixture) Helps(words ...string) (helps [][2]string) {
	help := f.CLI(append(words, "--help")...).Stdout
	listed := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]|^  ([a-z]+) [A-Z][a-z]`).FindAllStringSubmatch(help, -1)
	if !strings.Contains(help, " [command]\n") {
		return [][2]string{{strings.Join(words, " "), help}}
	}
	for _, match := range listed {
		if name := match[1] + match[2]; name != "help" && name != "completion" {
			helps = append(helps, f.Helps(append(words[:len(words):len(words)], name)...)...)
		}
	}
	return helps
}

func TestEachCommandHasAnExample(t *testing.T) {
	t.Parallel()
	helps := newFixture(t).Helps()
	require.Greater(t, len(helps), 20)
	for _, help := range helps {
		_, examples, _ := strings.Cut(help[1], "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		assert.Contains(t, examples, "mcp-runtime "+help[0], help[0])
	}
}

func TestMistakesOnTheCommandLineNameTheNextStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for typed, advice := range map[string]string{
		"sever":                  "did you mean `mcp-runtime serve`",
		"version":                "did you mean `mcp-runtime --version`",
		"policy tset":            "did you mean `mcp-runtime policy test`",
		"install":                "needs CLIENT (claude-code, codex",
		"install claude":         "there are: claude-code",
		"exec":                   "mcp-runtime exec --timeout 10m",
		"sessions mine":          "takes no arguments",
		"call fs_read README.md": `'{"path": "README.md"}'`,
		"log --colour":           "see `mcp-runtime log --help`",
		"log --session none":     "`mcp-runtime sessions` lists them",
		"serve --http 8080":      "such as :8080",
		"serve --config none":    "create it",
	} {
		out := f.CLI(strings.Fields(typed)...)
		assert.NotZero(t, out.Code, typed)
		assert.Contains(t, out.Stderr, advice, typed)
	}
	f.Workspace = f.Home
	for _, typed := range []string{"policy test", "policy explain session_status", "lock", "--version"} {
		out := f.CLI(strings.Fields(typed)...)
		assert.Zero(t, out.Code, "%s needs no project: %s", typed, out.Stderr)
	}
}

func TestCompletionKnowsNames(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("rules: [{tool: fs_glob, action: ask}]\nagents: {docs: {}}\nmcpServers: {tickets: {command: none, disabled: true}}")
	id := f.Serve("--session", "mine").Refused("ask", "fs_glob", args{"pattern": "*"}).Approval
	f.Serve("--session", "$(touch x)").Must("session_status", nil)
	assert.Equal(t, []string{"mine"}, f.Completions("log", "--session"))
	assert.Equal(t, []string{id}, f.Completions("approve"))
	assert.Equal(t, []string{"tickets"}, f.Completions("login"))
	assert.Contains(t, f.Completions("serve", "--agent"), "docs")
	assert.Contains(t, f.Completions("policy", "explain"), "bash_run")
	assert.Contains(t, f.Host(binary+" completion bash >script; . ./script; complete -p mcp-runtime"), "__start_mcp-runtime")
}

func TestOnlyATerminalGetsColourAndProgress(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const slow = `{"command": "printf 'a\\033[2J\\n' >file; echo halfway; sleep 2.5"}`
	assert.Regexp(t, `(?s)\[\ds\] halfway.*\r\x1b\[Khalfway`, f.AtTerminal("", "call", "bash_run", slow).Stdout)
	assert.Contains(t, f.AtTerminal("", "diff").Stdout, "\x1b[32m+a\\x1b[2J\x1b[m")
	assert.True(t, strings.HasSuffix(f.CLI("diff").Stdout, "\n+a\x1b[2J\n"), "a pipe gets the exact patch")
	f.Env = append(f.Env, "NO_COLOR=1")
	assert.NotContains(t, f.AtTerminal("", "diff").Stdout, "\x1b")
}
