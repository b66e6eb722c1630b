package shell

import (
	"maps"
	"strings"
)

// harmless reports whether setting a variable leaves a command the same
// command. Only these are looked past when a rule allows.
func harmless(name string) bool {
	switch name {
	case "CI", "LANG", "LANGUAGE", "TZ", "TERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE",
		"DEBUG", "VERBOSE", "LOG_LEVEL", "PORT", "NODE_ENV", "RAILS_ENV", "RACK_ENV", "MIX_ENV",
		"RUST_LOG", "RUST_BACKTRACE", "CARGO_TERM_COLOR", "GOOS", "GOARCH", "GOMAXPROCS", "CGO_ENABLED",
		"PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "GIT_TERMINAL_PROMPT":
		return true
	}
	return strings.HasPrefix(name, "LC_")
}

// steers reports whether assigning a variable changes what later commands run,
// even without export, because it is the shell's own or is usually exported.
func steers(name string) bool {
	switch name {
	case "PATH", "CDPATH", "HOME", "SHELL", "ENV", "PAGER", "EDITOR", "VISUAL", "EXECIGNORE",
		"NODE_OPTIONS", "PYTHONPATH", "GOFLAGS", "CC", "CXX":
		return true
	}
	return strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "GIT_") || strings.HasPrefix(name, "BASH")
}

// holdsCode reports whether bash runs a variable's value, or takes programs from it.
func holdsCode(name string, value word) bool {
	switch name {
	case "PROMPT_COMMAND", "BASH_CMDS", "BASH_ALIASES":
		return true
	case "PS0", "PS1", "PS2", "PS4", "BASH_ENV", "ENV":
		return !value.known() || strings.ContainsAny(value.text, "$`") || strings.Contains(value.text, `\0`)
	}
	return strings.HasPrefix(name, "BASH_FUNC_")
}

// assigned notes that a variable of the shell gets a value.
func (a *analyzer) assigned(name string, value word) {
	a.Features |= featureVariable
	a.remember(name, value.guess)
	if holdsCode(name, value) {
		a.unknown(name + "=" + value.shown())
	}
}

// bareAssignment lists `PATH=…` as a command, or it would let an allowed name run another program.
func (a *analyzer) bareAssignment(set assignment) {
	a.assigned(set.name, set.value)
	if steers(set.name) {
		a.Commands = append(a.Commands, &Command{
			Program: set.name + "=", Text: shorten(set.name + "=" + set.value.shown()), Cwd: a.cwd,
			Env: map[string]string{set.name: set.value.shown()}, Forms: []string{set.name + "=" + set.value.text},
		})
	}
}

// defineAliases handles the arguments of `alias`.
func (a *analyzer) defineAliases(args []word) {
	for _, arg := range args {
		name, value, defines := strings.Cut(arg.text, "=")
		if !arg.known() {
			a.unknown("alias " + arg.shown())
		} else if defines {
			if !a.ownAliases {
				carried := a.aliases
				a.aliases, a.ownAliases = map[string]string{}, true
				maps.Copy(a.aliases, carried)
			}
			a.aliases[name] = value
			a.inSubshell(func() { a.expandDefinitions(name, nil) })
		}
	}
}

// expandDefinitions walks the alias and the carried-over function of this name.
// The name is judged as a program too, since either may be unset by then.
func (a *analyzer) expandDefinitions(name string, args []word) {
	if value, ok := a.aliases[name]; ok && a.mark("alias "+name) {
		words := []string{value}
		for _, arg := range args {
			words = append(words, arg.quoted())
		}
		a.nested(func() { a.script(strings.Join(words, " ")) })
		delete(a.marked, "alias "+name)
	}
	if source, ok := a.functions[name]; ok && a.mark(name) {
		a.nested(func() { a.script(source) })
	}
	if a.marked["moves "+name] {
		a.cwd = ""
	}
}

func (a *analyzer) mark(key string) (first bool) {
	if a.marked == nil {
		a.marked = map[string]bool{}
	}
	first = !a.marked[key]
	a.marked[key] = true
	return first
}
