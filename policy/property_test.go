package policy_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
	"mcp-runtime/policy"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 500) }

// The pools are small and overlap, so that most draws have rules that compete.
var (
	ruleTargets = []string{
		"*", "* *.md", "bash", "bash *", "bash_*", "bash_run", "bash git *", "bash git status *", "bash git status", "bash git push *",
		"bash * --force*", "bash g*", "bash_run git *", "bash timeout *", "edit", "edit src", "edit src/**", "edit *.md", "edit src/*.md",
		"edit src/a.?d", "edit {src,docs}/**", "edit ./.envrc", "fs_write", "fs_* src/**", "read", "read .env", "external_directory ~/**",
		"github_*", "github_get*", "github_get_issue", "network", "network *.com", "network example.com:443",
	}
	conditions = []string{"", "", "", "", `mode == "live"`, `path.endsWith(".md")`, `"status" in command.args`, `args.id == 1`}
	someCalls  = []policy.Call{
		bash("git status"), bash("git -C a push --force"), bash("timeout 5 git status -s > src/a.md"), bash("git $x"), bash("$x"),
		bash("cat .env ~/a"), bash("curl https://example.com"), execute("git", "status"), write("src/a.md"), write("docs/b"),
		write(".envrc"), read(".env"), read("src/a.md"), upstream("github_get_issue", `{"id": 1}`), upstream("github_set", "{}"),
		connect("example.com:443"), as("build", bash("git status")), as("plan", write("src/a.md")),
	}
	strictness = map[policy.Action]int{allow: 0, ask: 1, deny: 2}
)

func anyRule(actions ...string) *rapid.Generator[policy.Rule] {
	return rapid.Custom(func(t *rapid.T) policy.Rule {
		r := parseRule(rapid.SampledFrom(actions).Draw(t, "action") + " " + rapid.SampledFrom(ruleTargets).Draw(t, "target"))
		r.When = rapid.SampledFrom(conditions).Draw(t, "when")
		r.Agent = rapid.SampledFrom([]string{"", "", "", "default", "build"}).Draw(t, "agent")
		return r
	})
}

// layers are the global, project, session and remembered rules.
type layers struct {
	rules   [4][]policy.Rule
	trusted bool
}

func drawLayers(t *rapid.T) layers {
	l := layers{trusted: rapid.Bool().Draw(t, "trusted")}
	for i, most := range []int{10, 4, 2, 1} {
		l.rules[i] = rapid.SliceOfN(anyRule("allow", "ask", "deny"), 0, most).Draw(t, "rules")
	}
	return l
}

func (l layers) policy(t *rapid.T) policy.Policy {
	return policy.Policy{Global: compile(t, l.rules[0]...), Project: compile(t, l.rules[1]...),
		Session: compile(t, l.rules[2]...), Remembered: compile(t, l.rules[3]...), ProjectTrusted: l.trusted}
}

func requireNoLooser(t *rapid.T, before, after policy.Policy) {
	for _, call := range someCalls {
		require.GreaterOrEqual(t, strictness[after.Decide(call).Action], strictness[before.Decide(call).Action], "%+v", call)
	}
}

func TestRuleOrderNeverMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLayers(t)
		before := l.policy(t)
		for i := range l.rules {
			l.rules[i] = rapid.Permutation(l.rules[i]).Draw(t, "order")
		}
		after := l.policy(t)
		requireNoLooser(t, before, after)
		requireNoLooser(t, after, before)
	})
}

func TestAddingADenyNeverAllowsMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLayers(t)
		before := l.policy(t)
		i := rapid.IntRange(0, 3).Draw(t, "layer")
		l.rules[i] = append(l.rules[i], anyRule("deny").Draw(t, "added"))
		requireNoLooser(t, before, l.policy(t))
	})
}

func TestUntrustedProjectNeverAllowsMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		with := drawLayers(t).policy(t)
		with.ProjectTrusted = false
		without := with
		without.Project = nil
		requireNoLooser(t, without, with)
	})
}

func TestUnlistedToolIsAlwaysDenied(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawLayers(t).policy(t)
		for _, call := range someCalls {
			if call.Upstream && !p.ListsUpstream(call.Agent, call.Tool, false) || !call.Upstream && !p.Lists(call.Agent, call.Tool) {
				require.Equal(t, deny, p.Decide(call).Action, "%+v", call)
			}
		}
	})
}

func TestConcurrentDecisionsAgree(t *testing.T) {
	p := global(t, "deny bash git push *", `ask * when path.endsWith(".md")`, `deny github_* when args.id == 1`)
	paths := p.Paths("default", workspace, home)
	var group sync.WaitGroup
	for _, call := range append(someCalls, bash(`bash -c $'git \x70ush'`)) {
		want := explain(p.Decide(call))
		for range 4 {
			group.Go(func() {
				assert.Equal(t, want, explain(p.Decide(call)))
				assert.Equal(t, ask, paths.Edit(absolute("a.md")).Action)
			})
		}
	}
	group.Wait()
}

func TestPathPatternsAgreeWithDoublestar(t *testing.T) {
	path := func(segments ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(segments), 1, 4), func(s []string) string { return strings.Join(s, "/") })
	}
	rapid.Check(t, func(t *rapid.T) {
		pattern := path("a", "b.go", "*", "**", "*.go", "a*", "?", "[ab]", "{a,b.go}", "{a/a,*.go}").Draw(t, "pattern")
		name := path("a", "b", "ab", "b.go", "a.x.go").Draw(t, "name")
		if strings.HasSuffix(pattern, "**") {
			pattern += "/a"
		}
		want := false
		for prefix := name + "/"; prefix != ""; prefix = prefix[:strings.LastIndexByte(prefix, '/')+1] {
			prefix = strings.TrimSuffix(prefix, "/")
			want = want || doublestar.MatchUnvalidated(pattern, prefix)
		}
		p := policy.Policy{Global: compile(t, parseRule("deny edit ./"+pattern))}
		require.Equal(t, want, p.Decide(write(name)).Action == deny)
	})
}

// FuzzPatterns checks that a pair of rules decides alike in either order, and
// that every suggestion for an ask does answer it.
func FuzzPatterns(f *testing.F) {
	f.Add("git *", "git status *", "git -C a status")
	f.Add("src/**", "src/{a,b}/*.go", "src/a/x.go")
	f.Add("*.example.com", "a.example.com:443", "a.example.com:443")
	f.Add("*", "x", "caf\xe9")
	f.Add("*", "x", "0]0")
	f.Add("*", "x", `A="b c" uv run 'a b' > "[x]"`)
	f.Fuzz(func(t *testing.T, asked, allowed, subject string) {
		for permission, call := range map[string]policy.Call{"bash": bash(subject), "edit": write(subject), "network": connect(subject)} {
			pair := []policy.Rule{{Tool: permission, Pattern: asked, Action: ask}, {Tool: permission, Pattern: allowed, Action: allow}}
			set, err := policy.Compile(pair)
			if err != nil {
				continue
			}
			d := policy.Policy{Global: set}.Decide(call)
			slices.Reverse(pair)
			expect(t, policy.Policy{Global: compile(t, pair...)}, d.Action, call)
			for _, suggestion := range d.Suggest() {
				expect(t, remember(t, policy.Policy{Global: set}, suggestion), allow, call)
			}
		}
	})
}
