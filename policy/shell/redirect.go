package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// redirect records a redirect's file, and sets stdin to text that is given in the script.
func (a *analyzer) redirect(r *syntax.Redirect, stdin **word) {
	a.Features |= featureRedirect
	a.walk(r.Word)
	if r.Hdoc != nil {
		a.walkChildren(r.Hdoc, false)
	}
	target, access := a.word(r.Word), Write
	var input *word
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		a.Features |= featureHeredoc
		input, access = new(a.heredoc(r)), 0
		if a.mayEndEarly(r, target.text, input.text) {
			a.unknown("a heredoc whose end is unclear")
		}
	case syntax.WordHdoc:
		a.Features |= featureHeredoc
		input, access = &target, 0
	case syntax.RdrIn:
		access = Read
	case syntax.DplIn:
		access = 0
	case syntax.DplOut:
		if strings.Trim(target.text, "0123456789-") == "" {
			access = 0
		}
	}
	if r.N == nil && strings.HasPrefix(r.Op.String(), "<") || r.N != nil && r.N.Value == "0" {
		*stdin = input
	}
	if access == 0 || !a.spend(len(a.cwd)) {
		return
	}
	if host, ok := socketHost(target.guess); !ok {
		a.Redirects = append(a.Redirects, target.file(a.cwd, access))
	} else if !isLocal(host) {
		c := &Command{Program: "exec", Text: shorten(a.sourceOf(r)), Cwd: a.cwd, Forms: []string{"exec " + r.Op.String() + target.text}}
		c.reach(host)
		a.Commands = append(a.Commands, c)
	}
}

func (a *analyzer) heredoc(r *syntax.Redirect) word {
	if r.Hdoc == nil {
		return literal("")
	}
	quoted := strings.ContainsAny(a.sourceOf(r.Word), `'"\`)
	var text strings.Builder
	for _, part := range r.Hdoc.Parts {
		switch lit, ok := part.(*syntax.Lit); {
		case !ok:
			text.WriteString(Unknown)
		case quoted:
			text.WriteString(lit.Value)
		default:
			text.WriteString(unescape(lit.Value, "$`\\"))
		}
	}
	return literal(text.String())
}
