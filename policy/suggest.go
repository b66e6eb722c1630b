package policy

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Suggestion is a choice of rules to remember when a person approves a call.
type Suggestion struct {
	Kind  SuggestionKind `json:"kind"`
	Label string         `json:"label"` // what it would allow, for a person
	Rules []Rule         `json:"rules"`
}

// A SuggestionKind says how much a [Suggestion] allows.
type SuggestionKind string

// The kinds of suggestion, from the narrowest.
const (
	SuggestNarrow   SuggestionKind = "narrow"   // calls like this one
	SuggestTool     SuggestionKind = "tool"     // every call of the tool
	SuggestUpstream SuggestionKind = "upstream" // every tool of the upstream
)

// Suggest returns, narrowest first, the choices of rules that would answer this
// ask if they were in [Policy.Remembered]. They hold for this agent only. A
// command that cannot be described safely gets no narrow choice.
func (d Decision) Suggest() []Suggestion {
	if d.Action != Ask {
		return nil
	}
	var suggestions []Suggestion
	offer := func(kind SuggestionKind, tool string) {
		rules := d.answeringRules(tool)
		if rules == nil || slices.ContainsFunc(suggestions, func(s Suggestion) bool { return s.Label == label(rules) }) {
			return
		}
		suggestions = append(suggestions, Suggestion{kind, label(rules), rules})
	}
	offer(SuggestNarrow, "")
	offer(SuggestTool, d.tool)
	if d.prefix != "" {
		offer(SuggestUpstream, d.prefix+"_*")
	}
	return suggestions
}

// maxSuggestedRules is as many as a person will read before agreeing.
const maxSuggestedRules = 20

// answeringRules returns a rule for each part that asks, using wholeTool where
// it is given and is enough. It returns nil if some part has no such rule.
func (d Decision) answeringRules(wholeTool string) []Rule {
	var rules []Rule
	for _, part := range d.Parts {
		if part.Action != Ask {
			continue
		}
		s := part.subject
		if s == nil {
			return nil
		}
		r := Rule{Agent: d.agent, Action: Allow, Tool: wholeTool}
		if wholeTool == "" || s.tool == "" || s.guard != unguarded {
			r.Tool, r.Pattern = s.narrowRule()
		}
		// JSON could not store a pattern that is not UTF-8.
		if check := (rule{Rule: r}); !utf8.ValidString(r.Pattern) || check.checkTool() != nil || check.compilePattern() != nil ||
			check.matchPattern(s) != fits {
			return nil
		}
		if !slices.ContainsFunc(rules, func(other Rule) bool { return other.Tool == r.Tool && other.Pattern == r.Pattern }) {
			rules = append(rules, r)
		}
		if len(rules) > maxSuggestedRules {
			return nil
		}
	}
	return rules
}

// narrowRule returns an empty tool if no rule describes s well.
func (s *subject) narrowRule() (tool, pattern string) {
	switch {
	case s.command != nil:
		if pattern := s.command.Pattern(); pattern != "" {
			return PermissionBash, pattern
		}
		return "", ""
	case s.host != nil:
		if strings.Contains(s.host.host, "*") {
			return "", ""
		}
		return PermissionNetwork, s.String()
	case s.path == nil && s.permission == PermissionBash:
		return "", ""
	case s.path == nil:
		return s.tool, ""
	case s.path.inWorkspace && s.path.rel == "":
		return s.permission, "./**"
	case s.path.inWorkspace:
		return s.permission, "./" + escapeGlob(s.path.rel)
	}
	// Offer a file's folder, unless that is the home folder or one above it.
	dir := path.Dir(s.path.abs)
	tooWide := strings.Count(dir, "/") < 3 || s.path.inHome && !strings.Contains(s.path.fromHome, "/")
	if s.permission == PermissionExternal && !s.isDir && path.Ext(s.path.abs) != "" && !tooWide {
		return s.permission, escapeGlob(dir) + "/**"
	}
	return s.permission, escapeGlob(s.path.abs)
}

func label(rules []Rule) string {
	var texts []string
	for _, r := range rules {
		texts = append(texts, strings.TrimSpace(r.Tool+" "+r.Pattern))
	}
	return strings.Join(texts, ", ")
}
