package main

import (
	"strconv"
	"strings"
	"time"

	"mcp-runtime/policy"
	"mcp-runtime/policy/shell"
)

var _ = register("policy", policyDecision)

func mixedRules(count int) []policy.Rule {
	forms := []policy.Rule{
		{Action: policy.Allow, Tool: "bash", Pattern: "tool# *"},
		{Action: policy.Deny, Tool: "bash", Pattern: "git verb# *"},
		{Action: policy.Deny, Tool: "edit", Pattern: "gen/part#/**"},
		{Action: policy.Deny, Tool: "read", Pattern: "*.ext#"},
		{Action: policy.Ask, Tool: "github_tool#", When: `args.owner == "acme"`},
	}
	rules := []policy.Rule{{Action: policy.Ask, Tool: "bash", Pattern: "git status *"}}
	for i := len(rules); i < count; i++ {
		rule := forms[i%len(forms)]
		numbered := strings.NewReplacer("#", strconv.Itoa(i))
		rule.Tool, rule.Pattern = numbered.Replace(rule.Tool), numbered.Replace(rule.Pattern)
		rules = append(rules, rule)
	}
	return rules
}

func policyDecision(b *bench) {
	inForce := policy.Policy{Global: must(policy.Compile(mixedRules(1000)))}
	call := policy.Call{Tool: "bash_run", Script: "git status -s", Workspace: b.Workspace, Cwd: b.Workspace, Home: b.Home}
	expect(string(inForce.Decide(call).Action), string(policy.Ask))

	batched := func(name string, work func()) *contender {
		const batch = 100
		return &contender{Name: name, Sample: func() time.Duration {
			started := time.Now()
			for range batch {
				work()
			}
			return time.Since(started) / batch
		}}
	}
	parsing := batched("parsing alone", func() { shell.Analyze(call.Script, shell.Context{Cwd: call.Cwd}) })
	deciding := batched("parsing and deciding", func() { inForce.Decide(call) })
	b.Compare("Policy decision, 1,000 rules", parsing, deciding)
	b.Judge("beyond parsing", float64(deciding.Median-parsing.Median)/float64(time.Microsecond), " µs", 20, 5)
}
