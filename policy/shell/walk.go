package shell

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

// An analyzer walks a script in the order in which bash would run it.
type analyzer struct {
	Analysis
	home               string
	functions, aliases map[string]string

	source    string            // the script being walked
	cwd       string            // empty once it cannot be known
	env       []assignment      // set for every command of the script being walked
	variables map[string]string // guesses, by name
	marked    map[string]bool   // "NAME" once walked, "alias NAME" while walked, "moves NAME" if it changes folder

	ownAliases bool // aliases is no longer the caller's map

	depth, nesting, parsedBytes, wordBytes int
}

type assignment struct {
	name  string
	value word
}

func newAnalyzer(context Context) *analyzer {
	a := &analyzer{home: context.Home, cwd: context.Cwd, functions: context.Functions, aliases: context.Aliases}
	if len(context.Env) > 0 {
		for _, name := range slices.Sorted(maps.Keys(context.Env)) {
			a.env = append(a.env, assignment{name, literal(context.Env[name])})
			a.assigned(name, literal(context.Env[name]))
		}
	}
	return a
}

// A parser holds several kilobytes of buffers.
var parsers = sync.Pool{New: func() any { return syntax.NewParser() }}

func (a *analyzer) script(source string) {
	a.UsesShell = true
	if a.parsedBytes += len(source); a.parsedBytes > 4*MaxScriptBytes {
		a.exceed("the script and those nested in it are longer than 4 MiB")
	}
	if a.OverLimit != "" {
		return
	}
	a.checkCharacters(source)
	// Bash runs the lines before a syntax error, and may accept what the parser does not.
	var statements []*syntax.Stmt
	var fault error
	parser := parsers.Get().(*syntax.Parser)
	for statement, err := range parser.StmtsSeq(strings.NewReader(source)) {
		if err != nil {
			fault = err
		} else if fault == nil {
			statements = append(statements, statement)
		}
	}
	parsers.Put(parser)

	outer := a.source
	a.source = source
	if len(statements) > 1 {
		a.Features |= featureChain
	}
	for _, statement := range statements {
		a.walk(statement)
	}
	a.source = outer
	if fault != nil && strings.Contains(fault.Error(), "nesting is deeper") {
		a.exceed(tooDeep)
	} else if fault != nil {
		a.unknown("a script that does not parse (" + fault.Error() + ")")
	}
}

const tooDeep = "the script is nested or chained more than 1000 deep"

func (a *analyzer) exceed(limit string) {
	if a.OverLimit == "" {
		a.unknown("the rest of the script")
		a.OverLimit = limit
	}
}

// spend counts text that the analysis is about to build. A short script can
// repeat a long variable or folder name many times.
func (a *analyzer) spend(bytes int) (withinLimit bool) {
	const bookkeeping = 128
	if a.wordBytes += bytes + bookkeeping; a.wordBytes > MaxWordBytes {
		a.exceed("the script's words come to more than 32 MiB")
	}
	return a.OverLimit == ""
}

// unknown records that something runs which cannot be named.
func (a *analyzer) unknown(what string) {
	a.Features |= featureUnknown
	if a.OverLimit == "" && len(a.Commands) <= MaxCommands {
		a.Commands = append(a.Commands, &Command{Text: shorten(what), Cwd: a.cwd, Forms: []string{Unknown}})
	}
}

func (a *analyzer) sourceOf(node syntax.Node) string {
	start, end := node.Pos().Offset(), node.End().Offset()
	if start > end || end > uint(len(a.source)) {
		return ""
	}
	return a.source[start:end]
}

// walk visits root and all beneath it.
func (a *analyzer) walk(root syntax.Node) { a.walkChildren(root, true) }

// walkChildren visits what is beneath root, and root itself if andRoot is set.
func (a *analyzer) walkChildren(root syntax.Node, andRoot bool) {
	syntax.Walk(root, func(node syntax.Node) bool {
		if node == nil {
			a.depth--
			return true
		}
		if a.depth >= MaxDepth {
			a.exceed(tooDeep)
		}
		if a.OverLimit != "" || (andRoot || node != root) && !a.visit(node) {
			return false
		}
		a.depth++
		return true
	})
}

// visit reports whether the walk should go on to the node's children.
func (a *analyzer) visit(node syntax.Node) bool {
	if a.mayHideCode(node) {
		a.unknown(a.sourceOf(node))
	}
	switch node := node.(type) {
	case *syntax.Stmt:
		a.statement(node)
		return false
	case *syntax.BinaryCmd:
		if node.Op == syntax.AndStmt || node.Op == syntax.OrStmt {
			a.Features |= featureChain
			return true
		}
		a.Features |= featurePipe
		a.depth++
		a.inSubshell(func() { a.walk(node.X) })
		a.inSubshell(func() { a.walk(node.Y) })
		a.depth--
		return false
	case *syntax.Subshell, *syntax.CoprocClause:
		return a.isolated(node, featureSubshell)
	case *syntax.CmdSubst, *syntax.ProcSubst:
		return a.isolated(node, featureSubstitution)
	case *syntax.FuncDecl:
		a.Features |= featureFunction
		cwd := a.cwd
		if a.walkChildren(node, false); a.cwd != cwd && node.Name != nil {
			a.mark("moves " + node.Name.Value)
		}
		a.cwd = cwd
		return false
	case *syntax.IfClause, *syntax.CaseClause:
		return a.uncertain(node, featureConditional)
	case *syntax.WhileClause, *syntax.ForClause:
		return a.uncertain(node, featureLoop)
	case *syntax.WordIter:
		guess := Unknown
		if len(node.Items) == 1 {
			guess = a.word(node.Items[0]).guess
		}
		a.assigned(node.Name.Value, word{text: Unknown, guess: guess})
	case *syntax.ParamExp:
		a.Features |= featureVariable
	}
	return true
}

func (a *analyzer) inSubshell(run func()) {
	cwd := a.cwd
	run()
	a.cwd = cwd
}

// isolated walks a construct whose changes of folder do not outlast it.
func (a *analyzer) isolated(node syntax.Node, feature Features) bool {
	a.Features |= feature
	a.inSubshell(func() { a.walkChildren(node, false) })
	return false
}

// uncertain walks a construct whose body may run any number of times.
func (a *analyzer) uncertain(node syntax.Node, feature Features) bool {
	a.Features |= feature
	cwd := a.cwd
	a.walkChildren(node, false)
	if a.cwd != cwd {
		a.cwd = ""
	}
	return false
}

func (a *analyzer) statement(s *syntax.Stmt) {
	a.depth++
	cwd := a.cwd
	var stdin *word
	for _, redirect := range s.Redirs {
		a.redirect(redirect, &stdin)
	}
	switch command := s.Cmd.(type) {
	case nil:
	case *syntax.CallExpr:
		a.walkChildren(command, false)
		a.call(command, stdin)
	case *syntax.DeclClause:
		a.walkChildren(command, false)
		a.declaration(command)
	default:
		a.walk(command)
	}
	if s.Background {
		a.Features |= featureBackground
		a.cwd = cwd
	}
	a.depth--
}

func (a *analyzer) call(call *syntax.CallExpr, stdin *word) {
	if len(call.Args) == 0 {
		for _, assign := range call.Assigns {
			a.bareAssignment(a.assignment(assign))
		}
		return
	}
	run := invocation{words: make([]word, len(call.Args)), env: slices.Clip(a.env), stdin: stdin}
	for i, arg := range call.Args {
		run.words[i] = a.word(arg)
	}
	for _, assign := range call.Assigns {
		run.env = append(run.env, a.assignment(assign))
	}
	a.run(run)
}

func (a *analyzer) assignment(assign *syntax.Assign) assignment {
	value := a.word(assign.Value)
	if assign.Append || assign.Array != nil || assign.Index != nil {
		value = word{text: Unknown, guess: Unknown}
	}
	return assignment{assign.Name.Value, value}
}

// declaration handles export, declare, local and the like.
func (a *analyzer) declaration(clause *syntax.DeclClause) {
	words := []word{literal(clause.Variant.Value)}
	for _, arg := range clause.Args {
		switch {
		case arg.Name == nil:
			w := a.word(arg.Value)
			if name, value, ok := strings.Cut(w.text, "="); ok {
				a.assigned(name, literal(value))
			}
			words = append(words, w)
		case arg.Naked:
			words = append(words, literal(arg.Name.Value))
		default:
			set := a.assignment(arg)
			a.assigned(set.name, set.value)
			words = append(words, word{text: set.name + "=" + set.value.text, guess: Unknown, source: a.sourceOf(arg)})
		}
		// `declare -a x='($(…))'` parses the value again.
		if last := words[len(words)-1]; strings.Contains(last.text, "=(") && hasSubstitution(last.text) {
			a.unknown(last.quoted())
		}
	}
	a.run(invocation{words: words, env: slices.Clip(a.env)})
}
