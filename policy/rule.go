// Package policy decides whether a tool call may run. It runs nothing and does
// no I/O: the caller describes a [Call], asks [Policy.Decide], and acts on the
// [Decision]. [Policy.Paths] gives the same rules in the form that the sandbox
// enforces.
package policy

import (
	"fmt"
	"strconv"
	"strings"
)

// An Action is what a rule or a decision says about a call.
type Action string

// The actions, from the most to the least permissive.
const (
	Allow Action = "allow"
	Ask   Action = "ask"
	Deny  Action = "deny"
)

// strictness orders actions. Anything unrecognised counts as a deny.
func (a Action) strictness() int {
	switch a {
	case Allow:
		return 0
	case Ask:
		return 1
	}
	return 2
}

// A Scope is a layer of rules. The first scope with a matching rule decides.
type Scope string

// The scopes, in the order in which they are consulted.
const (
	ScopeSystem  Scope = "system"
	ScopeSession Scope = "session"
	ScopeProject Scope = "project"
	ScopeGlobal  Scope = "global"
)

// Permissions stand in a rule's Tool and hold whichever tool is used.
const (
	PermissionBash     = "bash"
	PermissionRead     = "read"
	PermissionEdit     = "edit"
	PermissionExternal = "external_directory"
	PermissionNetwork  = "network"
)

// A Rule gives an action to the calls that it matches.
type Rule struct {
	Agent    string   `json:"agent,omitempty"`   // name or glob; empty means every agent
	Tool     string   `json:"tool"`              // tool name, glob or permission
	Pattern  string   `json:"pattern,omitempty"` // command, path or host; empty means all
	When     string   `json:"when,omitempty"`    // CEL condition; empty means always
	Action   Action   `json:"action"`
	Reason   string   `json:"reason,omitempty"` // shown to the model
	Scope    Scope    `json:"scope,omitempty"`  // empty means that of the set's place in the Policy
	Examples Examples `json:"examples,omitzero"`

	// Where the rule was written, for errors and explanations.
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// Examples are checked when a rule is compiled. Each is a string (a command
// line, a path or a host) or a map (a tool's arguments).
type Examples struct {
	Match   []any `json:"match,omitempty"`
	NoMatch []any `json:"no_match,omitempty"`
}

// String returns the rule on one line, such as `deny bash "rm *"`.
func (r Rule) String() string {
	text := string(r.Action) + " " + r.Tool
	if r.Pattern != "" {
		text += " " + strconv.Quote(r.Pattern)
	}
	if r.When != "" {
		text += " when " + strings.Join(strings.Fields(r.When), " ")
	}
	if r.Agent != "" {
		text += " for agent " + r.Agent
	}
	return text
}

// A RuleError is a fault in one rule.
type RuleError struct {
	Rule  Rule
	Index int    // of the rule among those compiled together
	Field string // the key at fault, such as "when"
	Err   error
}

func (e *RuleError) Error() string {
	if e.Rule.File == "" {
		return fmt.Sprintf("rule %d: %s: %v", e.Index+1, e.Field, e.Err)
	}
	return fmt.Sprintf("%s:%d:%d: %s: %v", e.Rule.File, e.Rule.Line, e.Rule.Column, e.Field, e.Err)
}

func (e *RuleError) Unwrap() error { return e.Err }
