package shell

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// uncarried variables belong to one bash process, or make later programs run other code.
var uncarried = []string{
	"BASH_ENV", "ENV", "LD_PRELOAD", "PROMPT_COMMAND",
	"_", "BASH", "BASHOPTS", "BASHPID", "COMP_WORDBREAKS", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "EUID",
	"FUNCNAME", "GROUPS", "HISTCMD", "LINENO", "PIPESTATUS", "POSIXLY_CORRECT", "PPID", "PWD", "RANDOM", "SECONDS",
	"SHELLOPTS", "SHLVL", "SRANDOM", "UID",
}

func carried(name string) bool {
	return !slices.Contains(uncarried, name) && !strings.HasPrefix(name, "BASH_") && !strings.HasPrefix(name, "__mcp_")
}

// environment is the NAME=value list that a new session starts with.
type environment []string

func (e environment) path() string { return expand.ListEnviron(e...).Get("PATH").String() }

// A State is what carries over between commands. It never changes once made.
type State struct {
	Dir string

	base environment
	dump fields // as driver.bash wrote them

	variables   func() map[string]string // name -> its declare command
	exported    func() map[string]string
	definitions func() (functions, aliases map[string]string)
}

func newState(base environment, dir string, dump fields) *State {
	s := &State{Dir: dir, base: base, dump: dump}
	s.variables = sync.OnceValue(func() map[string]string { return splitDeclarations(string(dump['v'])) })
	s.exported = sync.OnceValue(s.parseExported)
	s.definitions = sync.OnceValues(s.parseDefinitions)
	return s
}

// Saved is a state as it is stored between sandboxes.
type Saved struct {
	Dir       string `json:"dir"`
	Variables []byte `json:"variables,omitempty"`
	Functions []byte `json:"functions,omitempty"`
	Aliases   []byte `json:"aliases,omitempty"`
	Options   []byte `json:"options,omitempty"`
	Umask     []byte `json:"umask,omitempty"`
}

// Restore returns the state that saved describes, on top of the variables in base.
func Restore(saved Saved, base []string) *State {
	variables := map[string]string{}
	for _, variable := range base {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = declareExported(name, value)
	}
	maps.Copy(variables, splitDeclarations(string(saved.Variables)))
	return newState(base, saved.Dir, fields{
		'v': joinDeclarations(variables), 'f': saved.Functions, 'a': saved.Aliases, 'o': saved.Options, 'u': saved.Umask,
	})
}

// Save leaves out the variables that came from the host, which may be secrets.
func (s *State) Save() Saved {
	variables := maps.Clone(s.variables())
	for _, variable := range s.base {
		if name, value, _ := strings.Cut(variable, "="); s.exported()[name] == value {
			delete(variables, name)
		}
	}
	return Saved{Dir: s.Dir, Variables: joinDeclarations(variables), Functions: s.dump['f'], Aliases: s.dump['a'], Options: s.dump['o'], Umask: s.dump['u']}
}

// with returns the state in another folder and with other declarations; an empty one unsets.
func (s *State) with(dir string, declarations map[string]string) *State {
	dump := maps.Clone(s.dump)
	if len(declarations) > 0 {
		variables := maps.Clone(s.variables())
		maps.Copy(variables, declarations)
		dump['v'] = joinDeclarations(variables)
	}
	return newState(s.base, dir, dump)
}

// restoreScripts are separate so that one which fails does not stop the rest.
func (s *State) restoreScripts() string {
	scripts := []string{
		"builtin cd -- " + quote(s.Dir) + "; builtin unset -v OLDPWD PATH SHELL",
		string(joinDeclarations(s.variables())),
		"builtin shopt -s extglob", // functions may need it to parse
		string(s.dump['f']),
		"builtin shopt -u extglob; builtin shopt -s expand_aliases",
	}
	if options := s.dump['o']; len(options) > 0 {
		scripts = append(scripts, "builtin shopt -u ${BASHOPTS//:/ }; builtin shopt -s "+strings.ReplaceAll(string(options), ":", " "))
	}
	if umask := s.dump['u']; len(umask) > 0 {
		scripts = append(scripts, "builtin umask "+string(umask))
	}
	return strings.Join(append(scripts, string(s.dump['a'])), "\x00") + "\x00"
}

// quote keeps every byte but NUL. syntax.Quote would refuse some, and write others by locale.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func declareExported(name, value string) string {
	return "declare -x " + name + "=" + quote(value) + "\n"
}

func joinDeclarations(variables map[string]string) []byte {
	var out bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		out.WriteString(variables[name])
	}
	return out.Bytes()
}

// splitDeclarations cuts the output of `declare -p`, in which a quoted value may span lines.
func splitDeclarations(text string) map[string]string {
	variables := map[string]string{}
	start := 0
	var closing byte // of the open quote
	escapes := true
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && escapes:
			i++
		case closing != 0:
			if c == closing {
				closing, escapes = 0, true
			}
		case c == '"' || c == '\'':
			closing, escapes = c, c == '"' || i > 0 && text[i-1] == '$'
		case c == '\n':
			if words := strings.SplitN(text[start:i], " ", 3); len(words) == 3 && words[0] == "declare" {
				if name, _, _ := strings.Cut(words[2], "="); carried(name) {
					variables[name] = text[start : i+1]
				}
			}
			start = i + 1
		}
	}
	return variables
}

func (s *State) parseExported() map[string]string {
	exported := map[string]string{}
	for name, declaration := range s.variables() {
		head, word, assigned := strings.Cut(declaration, "=")
		if flags := strings.Fields(head)[1:]; assigned && len(flags) > 0 && strings.Contains(flags[0], "x") && !strings.ContainsAny(flags[0], "aAn") {
			exported[name], _ = firstWord(word)
		}
	}
	return exported
}

// Environ returns the exported variables, with extra on top, for a program that runs without a shell.
func (s *State) Environ(dir string, extra map[string]string) []string {
	variables := maps.Clone(s.exported())
	variables["PWD"] = dir
	maps.Copy(variables, extra)
	environ := make([]string, 0, len(variables))
	for name, value := range variables {
		environ = append(environ, name+"="+value)
	}
	slices.Sort(environ)
	return environ
}

// Definitions returns the source of each function and the value of each alias.
func (s *State) Definitions() (functions, aliases map[string]string) { return s.definitions() }

func (s *State) parseDefinitions() (functions, aliases map[string]string) {
	functions, aliases = map[string]string{}, map[string]string{}
	source := string(s.dump['f'])
	if file, err := syntax.NewParser().Parse(strings.NewReader(source), ""); err == nil {
		for _, statement := range file.Stmts {
			if function, ok := statement.Cmd.(*syntax.FuncDecl); ok && function.Name != nil && !strings.HasPrefix(function.Name.Value, "__mcp_") {
				functions[function.Name.Value] = source[statement.Pos().Offset():statement.End().Offset()]
			}
		}
	} else {
		// Whoever judges a call to any of them then fails to parse it too.
		for line := range strings.Lines(source) {
			if name, ok := strings.CutSuffix(line, " () \n"); ok {
				functions[name] = source
			}
		}
	}
	for rest := string(s.dump['a']); rest != ""; {
		var word string
		word, rest = firstWord(rest)
		if name, value, ok := strings.Cut(word, "="); ok {
			aliases[name] = value
		}
	}
	return functions, aliases
}

// next returns the state after a command whose shell wrote dump.
func (s *State) next(dump fields) *State {
	next := newState(s.base, string(dump['d']), dump)
	// Most commands change none of this, and parsing it again would cost more than they did.
	if bytes.Equal(dump['f'], s.dump['f']) && bytes.Equal(dump['a'], s.dump['a']) {
		next.definitions = s.definitions
	}
	return next
}
