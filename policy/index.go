package policy

import (
	"path"
	"slices"
	"strings"

	"mcp-runtime/policy/shell"
)

// An index finds the few rules that could match a subject, so that a decision
// does not slow down as rules are added. Each rule is filed under a piece of
// literal text that whatever it matches must contain.
type index struct {
	tools      shelf // rules without a pattern, by tool, or by "prefix_" for a glob
	commands   shelf // by their first two words, or their first
	paths      shelf // by a literal segment
	extensions shelf // path rules with no literal segment, by the ".go" of *.go
	hosts      shelf // by the host, or the ".example.com" of *.example.com

	// For commands whose first two words are not known: each deny or ask with a
	// command pattern, by its first word and all together.
	restrictedPrograms shelf
	restrictedCommands []*rule
}

// A shelf holds rules by key. Those that have no key are tried for every subject.
type shelf struct {
	keyed   map[string][]*rule
	unkeyed []*rule
}

func (s *shelf) add(key string, r *rule) {
	if key == "" {
		s.unkeyed = append(s.unkeyed, r)
		return
	}
	if s.keyed == nil {
		s.keyed = map[string][]*rule{}
	}
	s.keyed[key] = append(s.keyed[key], r)
}

func (x *index) add(r *rule) {
	if r.everything {
		key := r.Tool
		if literal, _, isGlob := strings.Cut(key, "*"); isGlob {
			key = toolPrefix(literal)
		}
		x.tools.add(key, r)
	}
	if r.command != nil {
		one, two := leadingWords(r.command.full)
		switch {
		case !strings.Contains(two, "*"):
			x.commands.add(two, r)
		case !strings.Contains(one, "*"):
			x.commands.add(one, r)
		default:
			x.commands.add("", r)
		}
		if r.Action != Allow {
			x.restrictedCommands = append(x.restrictedCommands, r)
			if !strings.Contains(one, "*") {
				x.restrictedPrograms.add(one, r)
			}
		}
	}
	for _, glob := range r.path {
		x.addPath(glob, r)
	}
	if r.host != nil {
		key := r.host.host
		if _, ending, wild := strings.CutLast(key, "*"); wild {
			if key = ending; !strings.HasPrefix(key, ".") {
				key = ""
			}
		}
		x.hosts.add(key, r)
	}
}

func (x *index) addPath(glob pathGlob, r *rule) {
	for _, segment := range slices.Backward(glob.segments) {
		if isLiteral(segment) {
			x.paths.add(segment, r)
			return
		}
		if extension := path.Ext(segment); extension != "" && onlyStars(segment) && isLiteral(extension) {
			x.extensions.add(extension, r)
			return
		}
	}
	x.paths.add("", r)
}

func toolPrefix(tool string) string { return tool[:strings.IndexByte(tool, '_')+1] }

// leadingWords returns text cut after its first word and after its second.
func leadingWords(text string) (one, two string) {
	one, rest, _ := strings.Cut(text, " ")
	if end := strings.IndexByte(rest, ' '); end >= 0 {
		return one, text[:len(one)+1+end]
	}
	return one, text
}

// candidates passes try every rule that could match s, some more than once.
func (x *index) candidates(s *subject, try func([]*rule)) {
	try(x.tools.unkeyed)
	try(x.tools.keyed[s.permission])
	if s.tool != "" {
		try(x.tools.keyed[s.tool])
		try(x.tools.keyed[toolPrefix(s.tool)])
	}
	switch {
	case s.command != nil:
		x.commandCandidates(s.command, try)
	case s.path != nil:
		x.pathCandidates(s.path, try)
	case s.host != nil:
		try(x.hosts.unkeyed)
		try(x.hosts.keyed[s.host.host])
		for i, c := range s.host.host {
			if c == '.' {
				try(x.hosts.keyed[s.host.host[i:]])
			}
		}
	}
}

func (x *index) commandCandidates(command *shell.Command, try func([]*rule)) {
	try(x.commands.unkeyed)
	unkeyable := false
	for _, forms := range [][]string{command.Forms, command.LooseForms} {
		for _, form := range forms {
			one, two := leadingWords(form)
			try(x.commands.keyed[one])
			if two != one {
				try(x.commands.keyed[two])
			}
			if strings.Contains(one, shell.Unknown) {
				unkeyable = true
			} else if strings.Contains(two, shell.Unknown) {
				try(x.restrictedPrograms.keyed[one])
			}
		}
	}
	if unkeyable {
		try(x.restrictedCommands)
	}
}

func (x *index) pathCandidates(at *place, try func([]*rule)) {
	try(x.paths.unkeyed)
	if x.paths.keyed == nil && x.extensions.keyed == nil {
		return
	}
	for segment := range strings.SplitSeq(strings.TrimPrefix(at.abs, "/"), "/") {
		if rules := x.paths.keyed[segment]; rules != nil {
			try(rules)
		}
		if dot := strings.LastIndexByte(segment, '.'); dot >= 0 {
			try(x.extensions.keyed[segment[dot:]])
		}
	}
}
