package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Limits on what [Compile] accepts.
const (
	MaxRules        = 50_000
	MaxPatternBytes = 4096
)

// A RuleSet is compiled rules. It never changes, and nil is the empty set.
type RuleSet struct {
	rules []*rule
	index index
}

// A rule is a [Rule] ready for matching.
type rule struct {
	Rule
	text, source string

	everything bool // there is no pattern, or it matches everything
	permission bool // Tool names a permission
	command    *commandPattern
	path       pathPattern
	host       *endpoint
	when       *condition
}

// Compile checks rules, compiles their conditions and runs their examples.
// A fault in a rule is reported as a [*RuleError].
func Compile(rules []Rule) (*RuleSet, error) {
	if len(rules) > MaxRules {
		return nil, fmt.Errorf("%d rules is more than the limit of %d; merge some with globs", len(rules), MaxRules)
	}
	set := &RuleSet{rules: make([]*rule, len(rules))}
	var exampleCost uint64
	for i, written := range rules {
		r := &rule{Rule: written, text: written.String(), source: written.File, permission: isPermission(written.Tool)}
		if written.Line > 0 {
			r.source += ":" + strconv.Itoa(written.Line)
		}
		for _, step := range []struct {
			field string
			run   func() error
		}{
			{"tool", r.checkTool}, {"action", r.checkAction}, {"scope", r.checkScope},
			{"pattern", r.compilePattern}, {"when", r.compileWhen},
			{"examples", func() error { return r.runExamples(&exampleCost) }},
		} {
			if err := step.run(); err != nil {
				return nil, &RuleError{Rule: written, Index: i, Field: step.field, Err: err}
			}
		}
		set.rules[i] = r
		set.index.add(r)
	}
	return set, nil
}

// Rules returns the rules as they were given to [Compile].
func (s *RuleSet) Rules() []Rule {
	var rules []Rule
	for _, r := range s.all() {
		rules = append(rules, r.Rule)
	}
	return rules
}

func (s *RuleSet) all() []*rule {
	if s == nil {
		return nil
	}
	return s.rules
}

func (r *rule) checkTool() error {
	switch lower := strings.ToLower(r.Tool); {
	case r.Tool == "":
		return errors.New(`missing; name a tool, a permission such as bash or edit, or "*"`)
	case lower != r.Tool && (isPermission(lower) || permissionOf(lower) != ""):
		return fmt.Errorf("names are case-sensitive; write %s", lower)
	case strings.ContainsFunc(withoutMethodSlash(lower), func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9') && !strings.ContainsRune("_-.*", c)
	}):
		return fmt.Errorf("%q can name no tool; use letters, digits, _, - and *, and put a command or path in pattern", r.Tool)
	}
	return nil
}

func (r *rule) checkAction() error {
	if r.Action != Allow && r.Action != Ask && r.Action != Deny {
		return fmt.Errorf("must be allow, ask or deny, not %q", r.Action)
	}
	return nil
}

func (r *rule) checkScope() error {
	switch r.Scope {
	case "", ScopeSession, ScopeProject, ScopeGlobal:
		return nil
	case ScopeSystem:
		if r.Action != Deny {
			return errors.New("only a deny can have scope system")
		}
		return nil
	}
	return fmt.Errorf("must be system, session, project or global, not %q", r.Scope)
}

// compilePattern reads the pattern in each way that the rule's tools call for.
func (r *rule) compilePattern() (err error) {
	switch {
	case len(r.Pattern) > MaxPatternBytes:
		return fmt.Errorf("longer than %d bytes; shorten it with *", MaxPatternBytes)
	case strings.ContainsRune(r.Pattern, 0):
		return errors.New("contains a NUL character; remove it")
	case strings.Trim(r.Pattern, "*") == "":
		r.everything = true
		return nil
	case strings.TrimSpace(r.Pattern) == "":
		return errors.New("is blank; leave it out to match everything")
	}
	names := func(tool string) bool { return matchStars(r.Tool, tool) }
	if r.Tool == PermissionBash || names("bash_run") || names("bash_exec") {
		if err := checkSimpleCommand(r.Pattern); err != nil {
			return err
		}
		r.command = new(newCommandPattern(r.Pattern))
	}
	if r.Tool == PermissionRead || r.Tool == PermissionEdit || r.Tool == PermissionExternal || slices.ContainsFunc(pathTools, names) {
		if r.path, err = newPathPattern(r.Pattern); err != nil {
			return err
		}
	}
	if r.Tool == PermissionNetwork && strings.ContainsAny(r.Pattern, "/ ") {
		return fmt.Errorf("%q is not a host; write a name and an optional port, such as *.example.com:443", r.Pattern)
	}
	if r.Tool == PermissionNetwork || r.Tool == "*" {
		r.host = new(newEndpoint(r.Pattern))
	}
	if r.command == nil && r.path == nil && r.host == nil {
		return fmt.Errorf("%s has no command, path or host to match; test its arguments with when", r.Tool)
	}
	return nil
}

// checkSimpleCommand refuses patterns that look right but would never match.
func checkSimpleCommand(pattern string) error {
	for word := range strings.FieldsSeq(pattern) {
		if word == "|" || word == "&&" || word == "||" {
			return fmt.Errorf("each command is matched alone, so %s never matches; write one rule per command", word)
		}
	}
	return nil
}

func (r *rule) compileWhen() (err error) {
	if r.When != "" {
		r.when, err = compileCondition(r.When)
	}
	return err
}

// refines reports whether r is strictly narrower than wide, for one kind of subject.
func (r *rule) refines(wide *rule, s *subject) bool {
	return wide.when == nil && wide.covers(r, s) && (r.when != nil || !r.covers(wide, s))
}

func (r *rule) covers(other *rule, s *subject) bool {
	if r.Agent != "" && !matchStars(r.Agent, orStar(other.Agent)) || !r.coversTool(other) {
		return false
	}
	switch {
	case r.everything || other.everything:
		return r.everything
	case s.command != nil:
		return r.command.covers(*other.command)
	case s.path != nil:
		return r.path.covers(other.path)
	}
	return r.host.covers(*other.host)
}

func (r *rule) coversTool(other *rule) bool {
	switch {
	case r.Tool == other.Tool || r.Tool == "*":
		return true
	case r.permission:
		return r.Tool == permissionOf(other.Tool)
	case other.Tool == PermissionBash:
		return matchStars(r.Tool, "bash_run") && matchStars(r.Tool, "bash_exec")
	}
	return !other.permission && matchStars(r.Tool, other.Tool)
}

func orStar(glob string) string {
	if glob == "" {
		return "*"
	}
	return glob
}

// withoutMethodSlash allows for an upstream's other methods, such as github_resources/read, but for no path.
func withoutMethodSlash(tool string) string {
	for _, family := range []string{"resources", "prompts", "completion", "sampling", "elicitation", "roots"} {
		tool = strings.Replace(tool, "_"+family+"/", "", 1)
	}
	return tool
}
