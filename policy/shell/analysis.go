// Package shell lists what a bash script would run and touch, without running
// it. What it cannot work out, it reports as unknown. The list serves to explain
// and to ask; the sandbox, not this package, is what confines a command.
package shell

import (
	"slices"
	"strings"
)

// Limits on the analysis. What lies beyond one is reported in [Analysis.OverLimit].
const (
	MaxScriptBytes = 1 << 20 // of a script, and four times that with the scripts nested in it
	MaxCommands    = 10_000
	MaxNesting     = 32       // of programs and scripts that start one another
	MaxDepth       = 1000     // of the syntax tree
	MaxWordBytes   = 32 << 20 // of all words and paths, with variables and folders filled in
)

// Unknown stands for text that is known only when the script runs. No real
// argument can contain it.
const Unknown = "\x00"

// A Context is the state of the shell in which a script starts.
type Context struct {
	Cwd, Home string
	Env       map[string]string // variables set for this script alone
	Functions map[string]string // name to `name () {…}` source
	Aliases   map[string]string // name to value
}

// An Analysis is what a script may do.
type Analysis struct {
	Commands  []*Command
	Redirects []File
	Features  Features
	UsesShell bool   // false for a program started directly, unless it starts a shell
	OverLimit string // the limit that cut the analysis short, if any did
}

// A Command is one simple command.
type Command struct {
	Program string   // without its folder; empty if it cannot be known
	Args    []string // as written, where their value is not known
	Text    string   // for people: on one line, and shortened
	Cwd     string   // empty if it cannot be known
	Env     map[string]string

	// Forms are spellings that mean the same as the command: its words, joined
	// by spaces, with and without harmless prefixes and options. They may
	// contain [Unknown].
	Forms []string
	// LooseForms also look past what could change the command's meaning, such as
	// PATH=… or `git -c`. They are fit only for refusing it.
	LooseForms []string

	Risks Risks
	Hosts []string // host:port, other than the sandbox's own
	Files []File

	// Secondary marks a command that another listed one answers for: the timeout
	// of `timeout 5 make`, or the pytest of `uv run pytest`. It needs no allow of
	// its own, though a rule may still refuse it.
	Secondary bool
	Disguised bool // its variables, folder or options may make it another program than its name says
	Routine   bool // it only reads, or is a usual build or test command

	stem string // the words that say what kind of command it is, if any do
}

// HasUnknownWords reports whether part of the command is known only when it runs.
func (c *Command) HasUnknownWords() bool { return strings.Contains(c.Forms[0], Unknown) }

// maxPatternBytes keeps messages and inline programs out of saved rules.
const maxPatternBytes = 200

// Pattern returns a rule pattern for commands like this one, such as
// `git commit *`, or "" if no pattern would be both narrow and readable.
func (c *Command) Pattern() string {
	text, suffix := c.stem, " *"
	if text == "" {
		text, suffix = c.Forms[0], ""
	}
	if c.Program == "" || len(text) > maxPatternBytes || strings.ContainsAny(text, "*"+Unknown) ||
		text != strings.Join(strings.Fields(text), " ") {
		return ""
	}
	return text + suffix
}

// A File is a path that a command or redirect names.
type File struct {
	// Path is absolute, with links not resolved. For a glob it is the folder that
	// holds all matches. It is empty if it cannot be known.
	Path   string
	IsDir  bool // known to be a folder
	Access Access
}

// An Access is what is done to a [File].
type Access int

// The kinds of access.
const (
	Look Access = iota + 1 // at names and metadata only
	Enter
	Read
	Write
	Remove
)

// Risks is a set of things that a command does which deserve a rule of their own.
type Risks uint8

// The risks.
const (
	Delete Risks = 1 << iota
	Download
	Install
	GitPush
	Privilege
)

// Names returns the risks as rules spell them.
func (r Risks) Names() []string {
	return namesOfBits(uint(r), "delete", "download", "install", "git_push", "privilege")
}

// Features is the set of shell constructs that a script uses.
type Features uint16

const (
	featurePipe Features = 1 << iota
	featureChain
	featureRedirect
	featureHeredoc
	featureSubstitution
	featureSubshell
	featureBackground
	featureLoop
	featureConditional
	featureFunction
	featureVariable
	featureGlob
	featureUnknown
)

// Names returns the features as rules spell them.
func (f Features) Names() []string {
	return namesOfBits(uint(f), "pipe", "chain", "redirect", "heredoc", "substitution", "subshell",
		"background", "loop", "conditional", "function", "variable", "glob", "unknown")
}

func namesOfBits(set uint, all ...string) []string {
	var names []string
	for bit, name := range all {
		if set&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// Analyze lists what script may do.
func Analyze(script string, context Context) *Analysis {
	a := newAnalyzer(context)
	if len(script) > MaxScriptBytes {
		a.exceed("the script is longer than 1 MiB")
		return &a.Analysis
	}
	a.script(script)
	a.expandDefinitions("command_not_found_handle", nil)
	return &a.Analysis
}

// AnalyzeArgv lists what a program that is started without a shell may do.
func AnalyzeArgv(argv []string, context Context) *Analysis {
	a := newAnalyzer(context)
	words := make([]word, len(argv))
	for i, arg := range argv {
		words[i] = literal(arg)
	}
	a.run(invocation{words: words, env: slices.Clip(a.env)})
	return &a.Analysis
}
