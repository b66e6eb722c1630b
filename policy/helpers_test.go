package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/policy"
)

const (
	home      = "/home/ada"
	workspace = "/home/ada/code/app"

	allow, ask, deny = policy.Allow, policy.Ask, policy.Deny
)

// parseRule reads "ACTION TOOL [PATTERN] [when CONDITION]".
func parseRule(text string) policy.Rule {
	text, when, _ := strings.Cut(text, " when ")
	action, rest, _ := strings.Cut(text, " ")
	tool, pattern, _ := strings.Cut(rest, " ")
	return policy.Rule{Action: policy.Action(action), Tool: tool, Pattern: pattern, When: when}
}

func compile(t require.TestingT, rules ...policy.Rule) *policy.RuleSet {
	set, err := policy.Compile(rules)
	require.NoError(t, err)
	return set
}

func rules(t testing.TB, texts ...string) *policy.RuleSet {
	var list []policy.Rule
	for i, text := range texts {
		r := parseRule(text)
		r.File, r.Line = "config.yaml", i+1
		list = append(list, r)
	}
	return compile(t, list...)
}

func global(t testing.TB, texts ...string) policy.Policy {
	return policy.Policy{Global: rules(t, texts...)}
}

func tool(name string) policy.Call {
	return policy.Call{
		Tool: name, Workspace: workspace, Home: home,
		Inside: func(abs string) bool {
			top, _, _ := strings.Cut(abs[1:], "/")
			return top == "tmp" || top == "usr" || top == "etc" || top == "dev"
		},
		Undoable: func(abs string) bool { return !strings.Contains(abs, "huge") },
	}
}

func bash(script string) policy.Call {
	call := tool("bash_run")
	call.Script = script
	return call
}

func execute(argv ...string) policy.Call {
	call := tool("bash_exec")
	call.Argv = argv
	return call
}

func absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return workspace + "/" + path
}

func read(path string) policy.Call {
	call := tool("fs_read")
	call.Paths = []policy.PathUse{{Path: absolute(path)}}
	return call
}

func write(path string) policy.Call {
	call := tool("fs_write")
	call.Paths = []policy.PathUse{{Path: absolute(path), Write: true}}
	return call
}

func upstream(name, args string) policy.Call {
	call := tool(name)
	call.Upstream, call.Args = true, []byte(args)
	call.Prefix, _, _ = strings.Cut(name, "_")
	return call
}

func connect(host string) policy.Call {
	call := tool("session_status")
	call.Hosts = []string{host}
	return call
}

func as(agent string, call policy.Call) policy.Call {
	call.Agent = agent
	return call
}

func expect(t *testing.T, p policy.Policy, want policy.Action, calls ...policy.Call) {
	t.Helper()
	for _, call := range calls {
		if d := p.Decide(call); d.Action != want {
			t.Errorf("%s %s %q %v %v %v: got %s by %q (%s), want %s",
				call.Agent, call.Tool, call.Script, call.Argv, call.Paths, call.Hosts, d.Action, d.Rule, d.Reason, want)
		}
	}
}

func expectScripts(t *testing.T, p policy.Policy, want policy.Action, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		expect(t, p, want, bash(script))
	}
}
