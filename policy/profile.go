package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Delegation joins a parent's name to its child's, as in "build/docs". Such an
// agent gets the stricter of the two agents' decisions, wherever rules apply.
const Delegation = "/"

// scopeAgent holds a profile's own rules: its denies come straight after the system's, and the rest last.
const scopeAgent Scope = "agent"

// An AgentSet is the built-in agents and some custom ones. It never changes, and nil has only the former.
type AgentSet struct{ all []Agent }

// NewAgentSet adds custom agents to the built-in ones.
func NewAgentSet(custom []Agent) *AgentSet { return &AgentSet{slices.Concat(agents, custom)} }

// All returns the agents. The caller must not change them.
func (s *AgentSet) All() []Agent {
	if s == nil {
		return agents
	}
	return s.all
}

// Lookup returns an agent, or the last of a chain of delegations. The empty name means "default".
func (s *AgentSet) Lookup(name string) (Agent, error) {
	if i := strings.LastIndex(name, Delegation); i > 0 && i < len(name)-1 {
		parent, parentErr := s.Lookup(name[:i])
		child, err := s.Lookup(name[i+1:])
		child.parent, child.ReadOnly = &parent, child.ReadOnly || parent.ReadOnly
		return child, cmp.Or(parentErr, err)
	}
	all := s.All()
	for i := range all {
		if all[i].Name == name || name == "" {
			return all[i], nil
		}
	}
	var names []string
	for _, agent := range all {
		names = append(names, agent.Name)
	}
	return Agent{}, fmt.Errorf("unknown agent %.80q; use one of %s (a project's own need `mcp-runtime trust`)", name, strings.Join(names, ", "))
}

// IsBuiltInAgent reports whether name means the same whatever the configuration.
func IsBuiltInAgent(name string) bool {
	return name == "" || slices.ContainsFunc(agents, func(a Agent) bool { return a.Name == name })
}

// FullName includes the agents that delegated to this one.
func (a Agent) FullName() string {
	if a.parent == nil {
		return a.Name
	}
	return a.parent.FullName() + Delegation + a.Name
}

// AppliesTo reports whether the rule holds for an agent of that name.
func (r Rule) AppliesTo(agent string) bool { return matchStars(orStar(r.Agent), agent) }

// MatchesTool reports whether a glob, as a rule would have it, covers a tool.
func MatchesTool(glob, tool string) bool { return matchStars(glob, tool) }

func (a *Agent) hasTool(tool string) bool {
	return a.Tools == nil || slices.ContainsFunc(a.Tools, func(glob string) bool { return matchStars(glob, tool) })
}

// withParent makes a child's verdict no wider than its parent's.
func (j *judge) withParent(v verdict, s *subject) verdict {
	parent, singledOut := j.parent, s.singledOut
	parent.features, parent.rawShell, parent.standing = j.features, j.rawShell, j.standing
	if inherited := parent.decide(s); inherited.action.strictness() > v.action.strictness() {
		v = inherited
	}
	s.singledOut = s.singledOut && singledOut
	return v
}

// approvalFacts name the whole chain, so that what was approved for an agent by itself does not answer for its parent.
func (j *judge) approvalFacts() *facts {
	if j.parent == nil {
		return &j.facts
	}
	chained := j.facts
	chained.call.Agent = j.agent.FullName()
	return &chained
}
