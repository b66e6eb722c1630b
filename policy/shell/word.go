package shell

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// maxGuessBytes stops `b=$a$a; c=$b$b; …` from doubling without end.
const maxGuessBytes = 4096

// A word is one argument.
type word struct {
	text   string // its value, with Unknown where that is not certain
	guess  string // text with ~ and plainly set variables filled in; used for paths and hosts only
	source string // as written; empty if it was never shell syntax
	splits bool   // it may become any number of arguments
}

func literal(text string) word { return word{text: text, guess: text} }

func anyWords() word { return word{text: Unknown, guess: Unknown, source: `"$@"`, splits: true} }

func (w word) known() bool { return !strings.Contains(w.text, Unknown) }

// from returns the word without its first n bytes, which must be known.
func (w word) from(n int) word {
	return word{text: w.text[n:], guess: strings.TrimPrefix(w.guess, w.text[:n]), splits: w.splits}
}

// shown returns the word's value, or failing that how it was written.
func (w word) shown() string {
	if w.known() || w.source == "" {
		return strings.ReplaceAll(w.text, Unknown, "$_")
	}
	return w.source
}

// quoted returns shell syntax for the word.
func (w word) quoted() string {
	if w.source != "" {
		return w.source
	}
	quoted, err := syntax.Quote(w.text, syntax.LangBash)
	if err != nil {
		return `"$_"`
	}
	return quoted
}

// A wordBuilder gathers the value of a word part by part.
type wordBuilder struct {
	*analyzer
	text, guess strings.Builder
	splits      bool
}

func (b *wordBuilder) add(text, guess string) {
	b.text.WriteString(text)
	b.guess.WriteString(guess)
}

// word works out what can be known of w. It does not visit substitutions.
func (a *analyzer) word(w *syntax.Word) word {
	if w == nil {
		return literal("")
	}
	source := a.sourceOf(w)
	if len(w.Parts) == 1 {
		if lit, ok := w.Parts[0].(*syntax.Lit); ok && !strings.ContainsAny(lit.Value, `\*?[{~`) {
			return word{text: lit.Value, guess: lit.Value, source: source}
		}
	}
	b := wordBuilder{analyzer: a}
	braced := *w
	if len(source) > maxGuessBytes && hasUnquotedBrace(w) {
		return word{text: Unknown, guess: Unknown, source: source, splits: true}
	}
	syntax.SplitBraces(&braced)
	for i, part := range braced.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			b.unquoted(lit.Value, i == 0, strings.Contains(source, "]"))
		} else {
			b.part(part, false)
		}
	}
	result := word{b.text.String(), b.guess.String(), source, b.splits}
	if len(result.guess) > maxGuessBytes {
		result.guess = Unknown
	}
	return result
}

func hasUnquotedBrace(w *syntax.Word) bool {
	for _, part := range w.Parts {
		if lit, ok := part.(*syntax.Lit); ok && strings.Contains(lit.Value, "{") {
			return true
		}
	}
	return false
}

func (b *wordBuilder) unquoted(text string, first, bracketCloses bool) {
	if first && strings.HasPrefix(text, "~") {
		home := Unknown
		if (text == "~" || text[1] == '/') && b.home != "" {
			home = b.home
		}
		b.add("~", home)
		text = text[1:]
	}
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
			b.add(text[i:i+1], text[i:i+1])
		case c == '*' || c == '?':
			b.Features |= featureGlob
			b.add(Unknown, Unknown)
		case c == '[' && strings.HasPrefix(text[i:], "[::1]"):
			b.add(Unknown, "[::1]")
			i += len("::1]")
		case c == '[' && bracketCloses:
			b.Features |= featureGlob
			b.add(Unknown, Unknown)
			if end := strings.LastIndexByte(text, ']'); end > i {
				i = end
			} else {
				b.splits, bracketCloses = true, false // the class runs on into quoted parts
			}
		default:
			b.add(text[i:i+1], text[i:i+1])
		}
	}
}

func (b *wordBuilder) part(part syntax.WordPart, inQuotes bool) {
	switch part := part.(type) {
	case *syntax.Lit:
		text := unescape(part.Value, "$`\\\"")
		b.add(text, text)
	case *syntax.SglQuoted:
		text := part.Value
		if part.Dollar {
			text = ansiC(part)
		}
		b.add(text, text)
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			b.part(inner, true)
		}
	case *syntax.ParamExp:
		b.add(Unknown, b.affordable(b.guessVariable(part, inQuotes)))
		b.splits = b.splits || !inQuotes || strings.Contains(b.sourceOf(part), "@")
	case *syntax.CmdSubst:
		b.add(Unknown, b.affordable(b.guessOutput(part)))
		b.splits = b.splits || !inQuotes
	case *syntax.ProcSubst:
		b.add("/dev/fd/"+Unknown, "/dev/fd/63")
	case *syntax.ArithmExp:
		b.add(Unknown, Unknown)
	default:
		b.add(Unknown, Unknown)
		b.splits = true
	}
}

func (a *analyzer) affordable(guess string) string {
	if !a.spend(len(guess)) {
		return Unknown
	}
	return guess
}

// unescape drops the backslash before each of the special characters.
func unescape(text, special string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && strings.IndexByte(special, text[i+1]) >= 0 {
			i++
		}
		b.WriteByte(text[i])
	}
	return b.String()
}

func ansiC(quoted *syntax.SglQuoted) string {
	// A shared nil config would be written to by concurrent calls.
	text, err := expand.Literal(new(expand.Config), &syntax.Word{Parts: []syntax.WordPart{quoted}})
	if err != nil || strings.Contains(quoted.Value, `\c`) {
		return Unknown
	}
	return text
}

func (a *analyzer) guessVariable(p *syntax.ParamExp, inQuotes bool) string {
	if p.Param == nil {
		return Unknown
	}
	name := p.Param.Value
	if source := a.sourceOf(p); source != "$"+name && source != "${"+name+"}" {
		return Unknown
	}
	value, set := a.variables[name]
	switch {
	case set:
	case name == "HOME":
		value = a.home
	case name == "PWD":
		value = a.cwd
	case name == "TMPDIR":
		value = "/tmp"
	}
	if value == "" || !inQuotes && strings.ContainsAny(value, " \t\n*?[") {
		return Unknown
	}
	return value
}

// guessOutput knows the two substitutions that scripts most often build paths from.
func (a *analyzer) guessOutput(substitution *syntax.CmdSubst) string {
	switch a.sourceOf(substitution) {
	case "$(mktemp)", "$(mktemp -d)", "`mktemp`", "`mktemp -d`":
		return "/tmp/" + Unknown
	case "$(pwd)", "`pwd`":
		if a.cwd != "" {
			return a.cwd
		}
	}
	return Unknown
}

// remember notes a variable's value. One that gets two values has no known one.
func (a *analyzer) remember(name, guess string) {
	if a.variables == nil {
		a.variables = map[string]string{}
	}
	if old, set := a.variables[name]; set && old != guess {
		guess = Unknown
	}
	a.variables[name] = guess
}

// file returns the path that w names from the folder cwd.
func (w word) file(cwd string, access Access) File {
	name, rest, partial := strings.Cut(w.guess, Unknown)
	if partial {
		if name == "" && !w.isGlob() || strings.Contains(rest, "..") {
			return File{Access: access}
		}
		name = name[:strings.LastIndexByte(name, '/')+1]
	}
	if !path.IsAbs(name) {
		if cwd == "" {
			return File{Access: access}
		}
		name = cwd + "/" + name
	}
	return File{Path: path.Clean(name), IsDir: partial || access == Enter || strings.HasSuffix(name, "/"), Access: access}
}

func (w word) isGlob() bool { return w.source != "" && strings.IndexByte("*?[", w.source[0]) >= 0 }

// folder returns the folder that w names, or "" if it is not certain.
func (w word) folder(cwd string) string {
	if strings.Contains(w.guess, Unknown) {
		// Any folder made by mktemp is as good as another.
		if strings.HasPrefix(w.guess, "/tmp/"+Unknown) && !strings.Contains(w.guess, "..") {
			return strings.ReplaceAll(w.guess, Unknown, "tmp.XXXXXX")
		}
		return ""
	}
	return w.file(cwd, Enter).Path
}
