package policy

import (
	"slices"
	"strings"

	"mcp-runtime/policy/shell"
)

// A HostDecision is the decision on one connection.
type HostDecision struct {
	Decision
	// Named means that it is allowed, and that a rule spells the host out. A
	// wildcard is not enough for an address that is private.
	Named bool
}

// DecideHost judges a connection to host:port that call makes while it runs.
func (p Policy) DecideHost(call Call, hostPort string) HostDecision {
	agent, err := p.Agents.Lookup(call.Agent)
	if err != nil {
		return HostDecision{Decision: unknownAgent(err)}
	}
	j := newJudge(p, call, agent)
	s := &subject{permission: PermissionNetwork, host: new(newEndpoint(hostPort))}
	v := j.decide(s)
	d := HostDecision{
		Action: v.action, Rule: v.rule, Source: v.source, Reason: v.reason, agent: agent.FullName(), tool: PermissionNetwork,
		Parts: []Part{{s.permission, s.String(), v.action, v.rule, v.source, v.reason, s}},
	}
	d.Named = v.action == Allow && j.namesHost(s)
	return d
}

func (j *judge) namesHost(s *subject) bool {
	p := &j.policy
	named := func(set *RuleSet, facts *facts) bool {
		return slices.ContainsFunc(set.collect(nil, s, facts, ScopeSession, false), func(h hit) bool {
			return h.allows(s) && h.host != nil && !strings.Contains(h.host.host, "*")
		})
	}
	written := named(p.Session, &j.facts) || named(p.Global, &j.facts) || named(j.agent.Rules, &j.facts) || p.ProjectTrusted && named(p.Project, &j.facts)
	return named(p.Remembered, j.approvalFacts()) || written && (j.parent == nil || j.parent.namesHost(s))
}

// allowsHosts reports whether there are hosts, and rules allow them all. The
// sandbox blocks any other, so such a download has nothing to ask about.
func (j *judge) allowsHosts(hosts []string) bool {
	for _, host := range hosts {
		// SSH needs the user's keys, which only an approval lends.
		if strings.HasSuffix(host, ":22") || j.decide(&subject{permission: PermissionNetwork, host: new(newEndpoint(host))}).action != Allow {
			return false
		}
	}
	return len(hosts) > 0
}

// An Outgoing is a command that downloads, installs or pushes with the user's consent.
type Outgoing struct {
	*shell.Command
	Asked bool // a person sees it; otherwise rule allows it
	rule  string
}

// Covers reports whether the consent extends to a host of the command's own
// choosing. A rule for `curl *` says nothing of hosts.
func (o Outgoing) Covers(host string) bool {
	return o.Asked || slices.Contains(strings.FieldsFunc(strings.ToLower(o.rule), func(c rune) bool { return strings.ContainsRune(` /:@"'`, c) }), host)
}

// Outgoing returns the commands that may reach what they need if the call goes
// ahead. An allow for every command is no such consent: leaving the sandbox takes a rule that says so.
func (d Decision) Outgoing() (list []Outgoing) {
	for _, part := range d.Parts {
		s := part.subject
		if s == nil || s.command == nil || s.command.Risks&(shell.Download|shell.Install|shell.GitPush) == 0 {
			continue
		}
		if d.Action == Ask || part.Source == Approval || part.Action == Allow && s.singledOut {
			list = append(list, Outgoing{s.command, d.Action == Ask, part.Rule})
		}
	}
	return list
}

// singlesOut reports whether one of the user's allow rules is about this command in particular.
func singlesOut(hits []hit, s *subject) bool {
	return slices.ContainsFunc(hits, func(h hit) bool { return h.allows(s) && !h.untrusted && (!h.everything || h.when != nil) })
}
