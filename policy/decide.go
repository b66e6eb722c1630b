package policy

import (
	"cmp"
	"net"
	"slices"
)

// A Policy is the rules in force for one session. Nil sets are empty, so the
// zero Policy is the agents' own behaviour. It is cheap to copy.
type Policy struct {
	Global, Project, Session *RuleSet
	Agents                   *AgentSet

	// ProjectTrusted lets the project's rules loosen. If false, the stricter of
	// the decisions with and without them holds.
	ProjectTrusted bool
	// Remembered holds approvals. They only ever answer an ask.
	Remembered *RuleSet
	// ShowSecrets turns off the default hiding of untracked secrets.
	ShowSecrets bool
	// Narrower holds one sandbox's rules, which count only where they are stricter than the rest.
	Narrower *RuleSet
	// Unattended means that nobody can be asked. Contained commands run whatever
	// their risks, with no more network for that, and what would ask is denied.
	Unattended bool
}

// A Decision is the strictest of the decisions on a call's parts.
type Decision struct {
	Action Action `json:"action"`
	Rule   string `json:"rule"`   // in readable form
	Source string `json:"source"` // file:line, [BuiltIn] or [Approval]
	Reason string `json:"reason"` // for a refusal, what a model may do instead
	Parts  []Part `json:"parts,omitempty"`

	agent, tool, prefix string
}

// A Part is the decision on one command, path or host of a call.
type Part struct {
	Permission string `json:"permission,omitempty"` // empty for a tool that exercises none
	Subject    string `json:"subject"`              // the command, path, host or tool
	Action     Action `json:"action"`
	Rule       string `json:"rule"`
	Source     string `json:"source"`
	Reason     string `json:"reason,omitempty"`

	subject *subject
}

// Approval is the Source of a decision that a remembered approval made.
const Approval = "approval"

type verdict struct {
	action               Action
	rule, source, reason string
}

// A judge decides the subjects of one call.
type judge struct {
	facts
	policy Policy
	agent  Agent
	parent *judge // nil unless the agent was delegated to

	rawShell  bool
	overLimit string // the limit that cut the analysis of a script short
}

func newJudge(p Policy, call Call, agent Agent) *judge {
	call.Agent = cmp.Or(agent.Name, call.Agent)
	call.Mode = cmp.Or(call.Mode, "live")
	call.Cwd = cmp.Or(call.Cwd, call.Workspace)
	j := &judge{call: call, policy: p, agent: agent}
	if agent.parent != nil {
		j.parent = newJudge(p, call, *agent.parent)
	}
	return j
}

// Decide judges a call.
func (p Policy) Decide(call Call) Decision {
	agent, err := p.Agents.Lookup(call.Agent)
	if err != nil {
		return unknownAgent(err)
	}
	j := newJudge(p, call, agent)
	subjects := j.subjects()
	d := Decision{Parts: make([]Part, 0, len(subjects)), agent: agent.FullName(), tool: call.Tool}
	if call.Upstream {
		d.prefix = call.Prefix
	}
	for i := range subjects {
		s := &subjects[i]
		v := j.decide(s)
		if s.incidental && v.action == Allow && v.source == BuiltIn {
			continue
		}
		d.Parts = append(d.Parts, Part{s.permission, s.String(), v.action, v.rule, v.source, v.reason, s})
	}
	if j.overLimit != "" {
		v := p.unasked(builtIn(Ask, "ask scripts too large to check", j.overLimit+"; split it up, or write it to a file first"))
		d.Parts = append(d.Parts, Part{PermissionBash, "the script", v.action, v.rule, v.source, v.reason, new(subject)})
	}
	deciding := slices.MaxFunc(d.Parts, func(a, b Part) int { return a.weight() - b.weight() })
	d.Action, d.Rule, d.Source, d.Reason = deciding.Action, deciding.Rule, deciding.Source, deciding.Reason
	if d.Action != Allow {
		d.Reason = deciding.Subject + ": " + d.Reason
	} else if d.Reason == "" {
		d.Reason = "every part of the call is allowed"
	}
	return d
}

func unknownAgent(err error) Decision {
	return Decision{Action: Deny, Rule: "deny unknown agents", Source: BuiltIn, Reason: err.Error()}
}

// weight ranks parts by strictness, then puts the user's rules before built-in ones.
func (p *Part) weight() int {
	if p.Source == BuiltIn {
		return 2 * p.Action.strictness()
	}
	return 2*p.Action.strictness() + 1
}

func (s *subject) String() string {
	switch {
	case s.command != nil:
		return s.command.Text
	case s.path != nil:
		return s.path.String()
	case s.host != nil:
		return net.JoinHostPort(s.host.host, s.host.port)
	}
	return cmp.Or(s.tool, "a path known only at run time")
}

func (j *judge) decide(s *subject) verdict {
	v := j.decideByScopes(s)
	if j.policy.Narrower != nil {
		own := j.resolve(j.policy.Narrower.collect(nil, s, &j.facts, ScopeSession, false), s)
		if own.source != BuiltIn && own.action.strictness() > v.action.strictness() {
			v = own
		}
	}
	return j.policy.unasked(v)
}

func (p *Policy) unasked(v verdict) verdict {
	if p.Unattended && v.action == Ask {
		v.action, v.reason = Deny, v.reason+" (nobody can be asked here, so go on without it)"
	}
	return v
}

func (j *judge) decideByScopes(s *subject) verdict {
	var room [8]hit
	p := &j.policy
	hits := p.Session.collect(room[:0], s, &j.facts, ScopeSession, false)
	hits = p.Global.collect(hits, s, &j.facts, ScopeGlobal, false)
	hits = j.agent.Rules.collect(hits, s, &j.facts, scopeAgent, false)
	withoutProject := len(hits)
	hits = p.Project.collect(hits, s, &j.facts, ScopeProject, !p.ProjectTrusted)

	s.singledOut = s.command != nil && singlesOut(hits, s)
	v := j.resolve(hits, s)
	if !p.ProjectTrusted && len(hits) > withoutProject {
		if without := j.resolve(hits[:withoutProject], s); without.action.strictness() >= v.action.strictness() {
			v = without
		}
	}
	if j.parent != nil {
		v = j.withParent(v, s)
	}
	if v.action == Ask {
		for _, h := range p.Remembered.collect(room[:0], s, j.approvalFacts(), ScopeSession, false) {
			if h.allows(s) {
				return verdict{Allow, h.text, Approval, ""}
			}
		}
	}
	return v
}

func (h *hit) allows(s *subject) bool {
	return h.Action == Allow && h.err == nil && s.guard.liftedBy(h.rule)
}

// resolve applies the order of scopes to the rules that match a subject.
func (j *judge) resolve(hits []hit, s *subject) verdict {
	var doubt *hit // a restriction that might apply, from a scope that would outrank the deciding one
	v, decided := verdict{}, false
	own, hasOwn := verdict{}, false // the agent's rules, which decide last unless they deny
	for _, scope := range [...]Scope{ScopeSystem, scopeAgent, ScopeSession, ScopeProject, ScopeGlobal} {
		if len(hits) > 0 {
			if doubt == nil {
				doubt = strictestUnrefined(hits, s, scope, mightFit)
			}
			v, decided = decideScope(hits, s, scope)
		}
		if scope == scopeAgent && decided && v.action != Deny {
			own, hasOwn, decided = v, true, false
		}
		if !decided && scope == ScopeSystem {
			v, decided = j.forbids(s)
		}
		if decided {
			break
		}
	}
	if !decided && hasOwn {
		v = own
	} else if !decided {
		v = j.byDefault(s)
	}
	if v.action != Allow {
		return v
	}
	if doubt != nil {
		return verdict{Ask, doubt.text, doubt.origin(),
			"cannot tell whether the rule applies until this runs; write the program and its arguments out in full"}
	}
	if s.guard != unguarded {
		for i := range hits {
			if h := &hits[i]; h.allows(s) && !h.untrusted {
				return v
			}
		}
		return s.guard.verdict()
	}
	return v
}

func decideScope(hits []hit, s *subject, scope Scope) (verdict, bool) {
	for i := range hits {
		if h := &hits[i]; h.scope == scope && h.err != nil {
			return verdict{Deny, h.text, h.origin(),
				"the rule's condition failed (" + h.err.Error() + "); supply what it reads, or ask the user to fix the rule"}, true
		}
	}
	h := strictestUnrefined(hits, s, scope, fits)
	if h == nil {
		return verdict{}, false
	}
	reason := h.Reason
	if reason == "" && h.Action == Deny {
		reason = "a rule forbids this; do not try another route to the same end, but go on without it or ask the user"
	} else if reason == "" && h.Action == Ask {
		reason = "a rule requires approval for this"
	}
	return verdict{h.Action, h.text, h.origin(), reason}, true
}

func (h *hit) origin() string {
	if h.source == "" {
		return string(h.scope) + " rules"
	}
	return h.source
}

// An External is a path outside the workspace that a call needs to be given.
type External struct {
	Path  string // absolute
	IsDir bool   // if false, it may be a file, a folder or absent
	Write bool
}

// Externals returns the paths that needed the external_directory permission,
// each once, whether that was granted or is still to be asked for.
func (d Decision) Externals() []External {
	var list []External
	position := map[string]int{}
	for _, part := range d.Parts {
		s := part.subject
		if s == nil || s.permission != PermissionExternal {
			continue
		}
		if i, seen := position[s.path.abs]; seen {
			list[i].Write = list[i].Write || s.write
		} else {
			position[s.path.abs] = len(list)
			list = append(list, External{s.path.abs, s.isDir, s.write})
		}
	}
	return list
}

// Guarded returns the hidden secrets that the call reads and the files run by
// the host that it edits. The sandbox must open them if the call goes ahead.
func (d Decision) Guarded() []PathUse {
	var list []PathUse
	for _, part := range d.Parts {
		if s := part.subject; s != nil && s.guard != unguarded {
			list = append(list, PathUse{Path: s.path.abs, Write: s.guard == guardHostRuns})
		}
	}
	return list
}
