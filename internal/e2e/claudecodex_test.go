package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// onEachTransport runs test offline, with a real client that knows our server.
func onEachTransport(t *testing.T, test func(*testing.T, *fixture, func() *realClient)) {
	for name, connect := range map[string]func(*realClient, ...string) *realClient{"stdio": (*realClient).Stdio, "http": (*realClient).HTTP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if offline(t) {
				f := newFixture(t)
				test(t, f, func() *realClient { return connect(f.RealClient()) })
			}
		})
	}
}

func TestClaudeCodeFixesAndTestsAGoModuleInTheSandbox(t *testing.T) {
	if !offline(t) {
		return
	}
	// One fixture, since both transports then share a build cache.
	f := newFixture(t)
	f.AddToPath(filepath.Dir(testtools.Path(t, "go")))
	f.Write("go.mod", "module example.com/sum\n\ngo 1.22\n")
	f.Write("sum_test.go", "package sum\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {\n\tif Sum(2, 3) != 5 {\n\t\tt.Fatal(\"wrong sum\")\n\t}\n}\n")
	for _, client := range []*realClient{f.RealClient().Stdio(), f.RealClient().HTTP()} {
		f.Write("sum.go", "package sum\n\nfunc Sum(a, b int) int { return a - b }\n")
		results, ended := client.Claude(
			ours("bash_run", args{"command": "go test -vet=off ./...", "timeout_ms": patience.Milliseconds()}),
			ours("bash_exec", args{"program": "sed", "args": []string{"-i", "s/a - b/a + b/", "sum.go"}}),
			ours("bash_run", args{"command": "go test -vet=off ./... && echo on $(hostname) key=$ANTHROPIC_API_KEY."}),
		)
		require.Len(t, results, 3, "%+v", ended)
		require.Contains(t, results[0], "wrong sum")
		require.Contains(t, results[0], "[exit 1]")
		require.Regexp(t, `(?s)ok\s+example.com/sum.*on sandbox key=\.\n\[exit 0\]`, results[2])
		require.Contains(t, f.Read("sum.go"), "a + b")
	}
}

const askBeforeTouch = `rules: [{tool: bash, pattern: "touch *", action: ask}]`

func TestClaudeCodeCompletesAnApproval(t *testing.T) {
	onEachTransport(t, func(t *testing.T, f *fixture, connect func() *realClient) {
		f.Configure(askBeforeTouch)
		// The hook stands in for the person, and approves only what it can see is wanted.
		f.Write("~/person", `#!/bin/sh
approve=false
if grep -q 'touch wanted'; then approve=true; fi
echo '{"hookSpecificOutput": {"hookEventName": "Elicitation", "action": "accept", "content": {"approve": '$approve'}}}'
`)
		f.Write("~/.claude/settings.json", asJSON(args{"hooks": args{"Elicitation": []args{{"hooks": []args{{"type": "command", "command": f.Path("~/person")}}}}}}))
		results, ended := connect().Claude(ours("bash_run", args{"command": "touch wanted"}), ours("bash_run", args{"command": "touch other"}))
		require.Len(t, results, 2, "%+v", ended)
		requireOnlyWantedRan(t, f, results)
	})
}

func TestCodexCompletesAnApproval(t *testing.T) {
	onEachTransport(t, func(t *testing.T, f *fixture, connect func() *realClient) {
		f.Configure(askBeforeTouch)
		var asked []string
		results := connect().CodexWithPerson(func(message string) args {
			asked = append(asked, message)
			return args{"approve": len(asked) == 1}
		}, ours("bash_run", args{"command": "touch wanted"}), ours("bash_run", args{"command": "touch other"}))
		require.Len(t, asked, 2, results)
		require.Contains(t, asked[0], "touch wanted")
		requireOnlyWantedRan(t, f, results)
	})
}

func TestHeadlessCodexIsToldHowAPersonCanApprove(t *testing.T) {
	t.Parallel()
	if !offline(t) {
		return
	}
	f := newFixture(t)
	f.Configure(askBeforeTouch)
	results, ended := f.RealClient().Stdio().Codex(ours("bash_run", args{"command": "touch wanted"}))
	require.Len(t, results, 1, "%+v", ended)
	require.Contains(t, results[0], "mcp-runtime approve ")
	require.False(t, f.Exists("wanted"))
}

func requireOnlyWantedRan(t *testing.T, f *fixture, results []string) {
	require.Contains(t, results[0], "[exit 0]")
	require.Contains(t, results[1], "The user refused")
	require.True(t, f.Exists("wanted"))
	require.False(t, f.Exists("other"))
}
