package policy

import (
	"slices"

	"mcp-runtime/policy/shell"
)

// A subject is one thing that a call needs a decision on: a command, a path, a
// host, or with none of those, the tool as a whole.
type subject struct {
	// tool is empty when the subject is a side effect, such as a redirect.
	// Otherwise allowing a tool would also allow all that it can reach.
	tool       string
	permission string

	command *shell.Command
	path    *place
	host    *endpoint

	guard guard
	isDir bool
	write bool // for external_directory
	// incidental marks a subject that is judged by rules only, never by the
	// agent, which has had its say on the command that it belongs to.
	incidental bool
	// singledOut marks a command that an allow rule names, once it is decided.
	singledOut bool
}

// A fit is how well a rule matches a subject.
type fit uint8

const (
	misses   fit = iota
	mightFit     // depends on text that is known only when the command runs
	fits
)

// A hit is a rule that matches, or might.
type hit struct {
	*rule
	scope     Scope
	fit       fit
	untrusted bool
	err       error // from evaluating the rule's condition
}

// match reports how r fits s. An error means that its condition failed.
func (r *rule) match(s *subject, facts *facts) (fit, error) {
	if !r.appliesToAgent(facts.call.Agent) || !r.appliesToTool(s) {
		return misses, nil
	}
	f := r.matchPattern(s)
	if f == misses || r.when == nil {
		return f, nil
	}
	if facts.standing && r.when.needsCall {
		return misses, nil
	}
	c := s.command
	if c != nil && c.Disguised && r.Action == Allow && r.when.readsCommand && !r.when.readsEnv {
		return misses, nil
	}
	met, err := r.when.eval(facts, s, c != nil && c.HasUnknownWords())
	if err != nil {
		return fits, err
	}
	if met == mightFit && r.Action == Allow {
		return misses, nil
	}
	if met == mightFit && c.Program != "" {
		// The words that are known may be enough.
		if known, err := r.when.eval(facts, s, false); known == fits && err == nil {
			met = fits
		}
	}
	return min(f, met), nil
}

func (r *rule) appliesToAgent(agent string) bool {
	return r.Agent == "" || matchStars(r.Agent, agent)
}

func (r *rule) appliesToTool(s *subject) bool {
	switch {
	case r.permission:
		return r.Tool == s.permission
	case s.tool != "":
		return matchStars(r.Tool, s.tool)
	case r.Tool != "*":
		return false
	case r.Action == Allow:
		// Leaving the sandbox takes a rule that says so.
		return s.permission == PermissionRead || s.permission == PermissionEdit
	}
	// A bare restriction on "*" has been weighed against the tool itself, where
	// a narrower rule can make an exception to it.
	return !r.everything || r.when != nil && r.when.readsPlace
}

func (r *rule) matchPattern(s *subject) fit {
	switch {
	case r.everything:
		// `timeout 5 npm test` is as allowed as `npm test`, unless a rule is about timeout.
		if s.command != nil && s.command.Secondary && r.when == nil && r.Action != Allow {
			return misses
		}
		return fits
	case s.command != nil && r.command != nil:
		return r.matchCommand(s.command)
	case s.path != nil && r.path.matches(s.path),
		s.host != nil && r.host != nil && r.host.covers(*s.host):
		return fits
	}
	return misses
}

func (r *rule) matchCommand(c *shell.Command) fit {
	switch {
	case slices.ContainsFunc(c.Forms, r.command.matches):
		return fits
	case r.Action == Allow:
		return misses
	case slices.ContainsFunc(c.LooseForms, r.command.matches):
		return fits
	case slices.ContainsFunc(c.Forms, r.command.mightMatch), slices.ContainsFunc(c.LooseForms, r.command.mightMatch):
		return mightFit
	}
	return misses
}

// collect appends the rules of set that match s. Rules without a scope get home.
func (set *RuleSet) collect(hits []hit, s *subject, facts *facts, home Scope, untrusted bool) []hit {
	if set == nil {
		return hits
	}
	set.index.candidates(s, func(rules []*rule) {
		for i, r := range rules {
			if f, err := r.match(s, facts); f != misses {
				if len(hits) == cap(hits) { // an unknown program might match every rule
					hits = slices.Grow(hits, len(rules)-i)
				}
				hits = append(hits, hit{r, r.scopeIn(home), f, untrusted, err})
			}
		}
	})
	return hits
}

// scopeIn returns the rule's scope. A project cannot promote its own rules.
func (r *rule) scopeIn(home Scope) Scope {
	if r.Scope == "" || home == ScopeProject && r.Scope != ScopeGlobal {
		return home
	}
	return r.Scope
}

// strictestUnrefined returns the hit that decides among those of one scope and
// fit: the strictest that no surely matching rule refines.
func strictestUnrefined(hits []hit, s *subject, scope Scope, f fit) *hit {
	var last *rule // trying it first keeps many rules with one exception linear
	for _, action := range [...]Action{Deny, Ask, Allow} {
		for i := range hits {
			h := &hits[i]
			if h.scope != scope || h.fit != f || h.Action != action || last != nil && last.refines(h.rule, s) {
				continue
			}
			if last = refiner(h, hits, s); last == nil {
				return h
			}
		}
	}
	return nil
}

// refiner returns a surely matching rule of wide's scope that is narrower, or nil.
func refiner(wide *hit, hits []hit, s *subject) *rule {
	for i := range hits {
		if h := &hits[i]; h.rule != wide.rule && h.scope == wide.scope && h.fit == fits && h.refines(wide.rule, s) {
			return h.rule
		}
	}
	return nil
}
