package policy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"mcp-runtime/policy"
)

func TestConditionsSeeTheCall(t *testing.T) {
	call := bash("cd sub && A=1 curl -s https://example.com/x | head")
	call.Args, call.Session = []byte(`{"timeout_ms": 5}`), policy.Past{"web_fetch": 2}
	for _, when := range []string{
		`tool == "bash_run" && agent == "default" && mode == "live"`, `args.timeout_ms > 4 && args.timeout_ms == 5`,
		`args.?cwd.orValue("") == ""`, `command.program == "curl" && command.args[0] == "-s"`, `command.cwd.endsWith("/sub")`,
		`"A" in command.env`, `"pipe" in command.features`, `"download" in command.risks`, `command.hosts == ["example.com"]`,
		`"web_fetch" in session.tools && session.counts["web_fetch"] == 2`,
	} {
		d := global(t, "deny bash when "+when).Decide(call)
		assert.Equal(t, deny, d.Action, when)
		assert.NotContains(t, d.Reason, "failed", when)
		expect(t, global(t, `deny bash when command.program == "curl" && !(`+when+")", "allow bash *"), allow, call)
	}
	expect(t, global(t, `deny * when path == "a/b"`), deny, read("a/b"), bash("ls > a/b"))
	expect(t, global(t, `allow network when host.endsWith(".org")`), allow, connect("example.org:443"))
}

func TestConditionsOnWordsThatAreNotYetKnown(t *testing.T) {
	p := global(t, `deny bash when command.program == "git" && "--force" in command.args`)
	expectScripts(t, p, deny, "git tag --force $name")
	expectScripts(t, p, ask, "git tag $option")
	expectScripts(t, p, allow, "ls $option", "git tag a")

	p = global(t, "ask bash", `allow bash when command.program == "git" && !command.args.exists(a, a == "--force")`)
	expectScripts(t, p, allow, "git tag a")
	expectScripts(t, p, ask, "git tag $option", "./git tag a", "PATH=. git tag a", "$x")
}

func TestFailingConditionDenies(t *testing.T) {
	p := global(t, `allow docs_set when args.owner == "acme"`)
	expect(t, p, allow, upstream("docs_set", `{"owner": "acme"}`))
	expect(t, p, deny, upstream("docs_set", `{}`), upstream("docs_set", `[`), upstream("docs_set", `null`))
	expect(t, global(t, `allow docs_set when args.owner`), deny, upstream("docs_set", `{"owner": "acme"}`))
}

func TestCostlyConditionsDeny(t *testing.T) {
	const when = `allow docs_set when !args.text.contains(args.part)`
	call := func(size int) policy.Call {
		return upstream("docs_set", `{"text": "`+strings.Repeat("a", size)+`", "part": "`+strings.Repeat("b", 1000)+`"}`)
	}
	expect(t, global(t, when), allow, call(90_000))
	assert.Contains(t, global(t, when).Decide(call(200_000)).Reason, "cost limit")
	assert.Contains(t, global(t, slices.Repeat([]string{when}, 9)...).Decide(call(90_000)).Reason, "cost limit")
}

func TestFaultyRulesDoNotCompile(t *testing.T) {
	for text, want := range map[string]string{
		"permit bash":                         "action: must be allow, ask or deny",
		"deny":                                "tool: missing",
		"deny Bash":                           "write bash",
		"deny Bash(rm:*)":                     "put a command or path in pattern",
		"deny github_get acme":                "test its arguments with when",
		"deny bash curl * | sh":               "one rule per command",
		"deny edit a/[":                       "not a valid glob",
		"deny edit ../a":                      "absolute path",
		"deny edit !a":                        "cannot be negated",
		"deny edit {a,b,c}{a,b,c}{a,b,c}{,,}": "more than 64",
		"deny network https://example.com":    "not a host",
		"deny bash when command.progam == 1":  "undeclared reference",
		"deny bash when tool":                 "gives string",
		"deny bash when tool == 1":            "no matching overload",
		`deny bash when tool.matches("(")`:    "invalid matches argument",
	} {
		r := parseRule(text)
		r.File, r.Line, r.Column = "a.yaml", 3, 5
		_, err := policy.Compile([]policy.Rule{r})
		assert.ErrorContains(t, err, "a.yaml:3:5: ", text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestExamplesRunAtLoad(t *testing.T) {
	for text, c := range map[string]struct{ match, miss any }{
		"deny bash git push *":                   {"cd a && git -C b push", "echo git push"},
		"deny bash_exec rm *":                    {map[string]any{"program": "rm", "args": []any{"a"}}, "ls"},
		"deny edit migrations/**":                {"migrations/1.sql", map[string]any{"path": "a.sql"}},
		"allow external_directory ~/data":        {"~/data/a", "/srv/a"},
		"allow network *.example.com:443":        {"a.example.com", "a.example.com:80"},
		`ask github_* when args.owner == "acme"`: {map[string]any{"owner": "acme"}, map[string]any{"owner": "other"}},
	} {
		r := parseRule(text)
		r.Examples = policy.Examples{Match: []any{c.match}, NoMatch: []any{c.miss}}
		compile(t, r)

		r.Examples = policy.Examples{Match: []any{c.miss}}
		_, err := policy.Compile([]policy.Rule{r})
		assert.ErrorContains(t, err, "listed under match", text)
		r.Examples = policy.Examples{NoMatch: []any{c.match}}
		_, err = policy.Compile([]policy.Rule{r})
		assert.ErrorContains(t, err, "listed under no_match", text)
	}
}
