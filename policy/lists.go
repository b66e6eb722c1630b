package policy

import "slices"

// Lists reports whether a built-in tool is worth listing: it is false when
// every call of the tool would be denied.
func (p Policy) Lists(agent, tool string) bool {
	return p.lists(Call{Agent: agent, Tool: tool}, permissionOf(tool))
}

// ListsUpstream is [Policy.Lists] for an upstream's tool.
func (p Policy) ListsUpstream(agent, tool string, readOnly bool) bool {
	return p.lists(Call{Agent: agent, Tool: tool, Upstream: true, ReadOnlyTool: readOnly}, "")
}

func (p Policy) lists(call Call, permission string) bool {
	agent, err := p.Agents.Lookup(call.Agent)
	if err != nil {
		return false
	}
	s := &subject{tool: call.Tool, permission: permission}
	for j := newJudge(p, call, agent); j != nil; j = j.parent {
		if !j.lists(s) {
			return false
		}
	}
	return true
}

func (j *judge) lists(s *subject) bool {
	p := &j.policy
	if _, forbidden := j.forbids(s); forbidden || alwaysDenied(j.prospects(j.agent.Rules, s, scopeAgent, nil), s) {
		return false
	}
	hits := j.prospects(p.Global, s, ScopeGlobal, j.prospects(p.Session, s, ScopeSession, nil))
	if !p.ProjectTrusted && alwaysDenied(hits, s) {
		return false
	}
	return !alwaysDenied(j.prospects(p.Project, s, ScopeProject, hits), s)
}

// prospects appends the rules that match every call of a tool, as fits, and the
// allows and asks that match some calls, as mightFit.
func (j *judge) prospects(set *RuleSet, s *subject, home Scope, hits []hit) []hit {
	for _, r := range set.all() {
		switch {
		case !r.appliesToAgent(j.call.Agent) || !r.appliesToTool(s):
		case r.everything && r.when == nil:
			hits = append(hits, hit{rule: r, scope: r.scopeIn(home), fit: fits})
		case r.Action != Deny && (r.everything || s.permission != "" || slices.Contains(pathTools, s.tool)):
			hits = append(hits, hit{rule: r, scope: r.scopeIn(home), fit: mightFit})
		}
	}
	return hits
}

func alwaysDenied(hits []hit, s *subject) bool {
	for _, scope := range [...]Scope{ScopeSystem, scopeAgent, ScopeSession, ScopeProject, ScopeGlobal} {
		var exceptions []hit
		for _, h := range hits {
			if h.scope == scope && h.fit == mightFit {
				exceptions = append(exceptions, h)
			}
		}
		if strictestUnrefined(hits, s, scope, fits) == nil && len(exceptions) == 0 {
			continue
		}
		// The scope decides some call, so it needs a deny to which it makes no exception.
		return slices.ContainsFunc(hits, func(deny hit) bool {
			return deny.scope == scope && deny.Action == Deny && refiner(&deny, hits, s) == nil &&
				!slices.ContainsFunc(exceptions, func(e hit) bool { return e.refines(deny.rule, s) })
		})
	}
	return false
}
