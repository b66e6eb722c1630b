package policy

import (
	"slices"
	"strconv"
)

// Widening describes a command, path or host that changed touches and original does not, or is empty if there is none.
func Widening(original, changed Call) string {
	before := newJudge(Policy{}, original, Agent{}).subjects()
	j := newJudge(Policy{}, changed, Agent{})
	for _, s := range j.subjects() {
		if !slices.ContainsFunc(before, s.isWithin) {
			return s.permission + " " + strconv.Quote(s.String())
		}
	}
	if j.overLimit != "" {
		return "a script that is too large to compare"
	}
	return ""
}

func (s subject) isWithin(wider subject) bool {
	switch {
	case s.permission != wider.permission || s.write && !wider.write:
		return false
	case s.command != nil:
		return wider.command != nil && s.command.Text == wider.command.Text && s.command.Cwd == wider.command.Cwd
	case s.path != nil:
		if wider.path == nil {
			return false
		}
		rest, inside := below(wider.path.abs, s.path.abs)
		return inside && (rest == "" || wider.isDir)
	case s.host != nil:
		return wider.host != nil && s.String() == wider.String()
	}
	return s.tool != "" || wider.tool == "" && wider.path == nil
}
