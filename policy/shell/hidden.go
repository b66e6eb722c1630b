package shell

// This file lists the places where bash runs something that the parser takes
// for plain text. Each is reported as an unknown command.

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (a *analyzer) checkCharacters(source string) {
	if strings.ContainsAny(source, "\r\x00") { // white space to the parser, but not to bash
		a.unknown("a script with a carriage return or NUL")
	}
	if strings.Contains(source, "$\\\n") { // bash joins the lines, and may find $(…)
		a.unknown("a script with a line break right after $")
	}
}

func (a *analyzer) mayHideCode(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.ParamExp:
		if node.Short {
			return false
		}
		source := a.sourceOf(node)
		return strings.HasSuffix(source, "@P}") || hasProcessSubstitution(source) || a.quotesCode(node)
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		return a.quotesCode(node)
	case *syntax.Assign:
		return node.Index != nil && a.quotesCode(node.Index)
	case *syntax.ArrayElem:
		return node.Index != nil && a.quotesCode(node.Index)
	case *syntax.ExtGlob:
		return hasSubstitution(node.Pattern.Value) || hasProcessSubstitution(node.Pattern.Value)
	case *syntax.CmdSubst:
		// Bash ends `…` at the next backquote, even one in quotes.
		return node.Backquotes && strings.Count(strings.ReplaceAll(a.sourceOf(node), "\\`", ""), "`") > 2
	case *syntax.Word:
		return strings.ContainsAny(a.sourceOf(node), `[\`) && hidesCode(a.word(node).text)
	}
	return false
}

// quotesCode is for where single quotes do not quote, as in "${x:-'$(…)'}" and $(( '$(…)' )).
func (a *analyzer) quotesCode(node syntax.Node) bool {
	source := a.sourceOf(node)
	return strings.Contains(source, "'") && hasSubstitution(strings.TrimPrefix(source, "$("))
}

// mayEndEarly reports whether bash could end a heredoc within what the parser
// took for its body: at a delimiter split by \ and a newline, at one followed
// by ), or at one that is spelt with $'…'.
func (a *analyzer) mayEndEarly(r *syntax.Redirect, delimiter, body string) bool {
	for line := range strings.SplitSeq(strings.ReplaceAll(body, "\\\n", ""), "\n") {
		if r.Op == syntax.DashHdoc {
			line = strings.TrimLeft(line, "\t")
		}
		if rest, ok := strings.CutPrefix(line, delimiter); ok && (rest == "" || strings.Contains(rest, ")")) {
			return true
		}
	}
	return strings.Contains(a.sourceOf(r.Word), "$'")
}

// hidesCode reports whether text has the form name[$(…)], which bash runs
// whenever it evaluates the text as a number or a variable's name.
func hidesCode(text string) bool {
	for {
		open := strings.IndexByte(text, '[')
		if open < 0 {
			return false
		}
		subscript, rest, _ := strings.Cut(text[open+1:], "]")
		if open > 0 && syntax.ValidName("_"+text[open-1:open]) && hasSubstitution(subscript) {
			return true
		}
		text = rest
	}
}

func hasSubstitution(text string) bool {
	return strings.Contains(text, "$(") || strings.Contains(text, "`")
}

func hasProcessSubstitution(text string) bool {
	return strings.Contains(text, "<(") || strings.Contains(text, ">(")
}
