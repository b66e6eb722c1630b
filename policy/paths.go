package policy

import "slices"

// PathRules are the read and edit rules that hold whatever the tool, in the
// form that the sandbox needs to enforce them. They leave out the agent's own
// behaviour (see [Agent.ReadOnly]), [HostRuns], and rules whose condition looks
// at more than path and agent. Paths must be absolute and clean. PathRules are
// safe for concurrent use.
type PathRules struct {
	judge      *judge
	unknown    error // the agent does not exist
	read, edit pathRuleList
}

// A pathRuleList is the rules that bear on one permission.
type pathRuleList struct {
	restrictions []*rule // deny and ask
	exceptions   []*rule // allow and ask, which can be exceptions to a deny

	index      index // of the restrictions
	everywhere bool  // some restriction has no pattern
}

// Paths returns the path rules for one agent in one workspace.
func (p Policy) Paths(agent, workspace, home string) *PathRules {
	known, err := p.Agents.Lookup(agent)
	r := &PathRules{judge: newJudge(p, Call{Agent: agent, Workspace: workspace, Home: home}, known), unknown: err}
	r.judge.standing = true
	r.read, r.edit = r.list(PermissionRead), r.list(PermissionEdit)
	return r
}

func (r *PathRules) list(permission string) pathRuleList {
	var list pathRuleList
	for j := r.judge; j != nil; j = j.parent {
		list.add(j, permission)
	}
	return list
}

func (list *pathRuleList) add(j *judge, permission string) {
	p := &j.policy
	for _, set := range []*RuleSet{p.Session, p.Project, p.Global, j.agent.Rules, p.Remembered, p.Narrower} {
		for _, rule := range set.all() {
			if !rule.appliesToAgent(j.call.Agent) || !rule.appliesToTool(&subject{permission: permission}) ||
				rule.when != nil && rule.when.needsCall {
				continue
			}
			if rule.Action != Allow {
				list.restrictions = append(list.restrictions, rule)
				list.everywhere = list.everywhere || rule.everything
				for _, glob := range rule.path {
					list.index.addPath(glob, rule)
				}
			}
			if rule.Action != Deny {
				list.exceptions = append(list.exceptions, rule)
			}
		}
	}
}

// Read decides whether a path may be read. An untracked secret asks. A denied
// folder may hold allowed files: see [PathRules.DeniesReadTree].
func (r *PathRules) Read(abs string, isDir, tracked bool) Decision {
	at := r.locate(abs)
	s := subject{permission: PermissionRead, incidental: true}
	if !isDir && !tracked && !r.judge.policy.ShowSecrets && LooksSecret(at.String()) {
		s.guard = guardSecret
	}
	return r.decide(&r.read, s, at)
}

// ShowsSecrets reports whether only rules hide files.
func (r *PathRules) ShowsSecrets() bool { return r.judge.policy.ShowSecrets }

// Edit decides whether a path may be created, changed or removed.
func (r *PathRules) Edit(abs string) Decision {
	return r.decide(&r.edit, subject{permission: PermissionEdit, incidental: true}, r.locate(abs))
}

func (r *PathRules) locate(abs string) place {
	return locate(abs, r.judge.call.Workspace, r.judge.call.Home)
}

func (r *PathRules) decide(list *pathRuleList, s subject, at place) Decision {
	if r.unknown != nil {
		return unknownAgent(r.unknown)
	}
	if s.guard == unguarded && !list.mayRestrict(&at) {
		return Decision{Action: Allow, Rule: "allow paths that no rule restricts", Source: BuiltIn}
	}
	return r.decideFully(s, at)
}

// decideFully is apart from decide so that only this path allocates.
func (r *PathRules) decideFully(s subject, at place) Decision {
	s.path = &at
	v := r.judge.decide(&s)
	return Decision{Action: v.action, Rule: v.rule, Source: v.source, Reason: v.reason}
}

func (list *pathRuleList) mayRestrict(at *place) bool {
	found := list.everywhere
	list.index.pathCandidates(at, func(rules []*rule) {
		for _, r := range rules {
			found = found || r.path.matches(at)
		}
	})
	return found
}

// DeniesReadTree reports whether reading dir and everything that could ever be
// beneath it is denied, so that one mount can stand for it all.
func (r *PathRules) DeniesReadTree(dir string) bool {
	return r.Read(dir, true, false).Action == Deny && r.uniformBelow(&r.read, dir)
}

// DeniesEditTree is [PathRules.DeniesReadTree] for edits.
func (r *PathRules) DeniesEditTree(dir string) bool {
	return r.Edit(dir).Action == Deny && r.uniformBelow(&r.edit, dir)
}

// uniformBelow reports whether a deny of dir has no exception beneath it. A
// pattern that matches dir matches all beneath it, so only conditions and the
// patterns that begin to match further down can make one.
func (r *PathRules) uniformBelow(list *pathRuleList, dir string) bool {
	at := r.locate(dir)
	return !slices.ContainsFunc(list.restrictions, func(rule *rule) bool { return rule.when != nil && r.reaches(rule, &at) }) &&
		!slices.ContainsFunc(list.exceptions, func(rule *rule) bool {
			return r.reaches(rule, &at) && (rule.when != nil || !rule.everything && !rule.path.matches(&at))
		})
}

// RestrictsBelow reports whether a read or edit rule could restrict something
// at or beneath dir. If not, a scan need enter dir only to look for secrets,
// and so can skip it if [IsDependencyFolder].
func (r *PathRules) RestrictsBelow(dir string) bool {
	at := r.locate(dir)
	reaches := func(rule *rule) bool { return r.reaches(rule, &at) }
	return r.unknown != nil || slices.ContainsFunc(r.read.restrictions, reaches) || slices.ContainsFunc(r.edit.restrictions, reaches)
}

func (r *PathRules) reaches(rule *rule, dir *place) bool {
	return rule.everything || rule.path.reachesBelow(dir, r.judge.call.Workspace, r.judge.call.Home)
}
