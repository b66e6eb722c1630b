package shell

import (
	"cmp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// keepState makes a script save the shell's state where it would otherwise slip
// away unsaved: in an EXIT trap of its own, and before `exec PROGRAM`. Lines
// keep their numbers, and in a shell without the driver the additions vanish.
func keepState(script string) string {
	if !strings.Contains(script, "trap") && !strings.Contains(script, "exec") {
		return script
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return script // bash will explain
	}
	type splice struct {
		from, to uint
		text     string
	}
	var splices []splice
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok || len(call.Args) < 2 {
			continue
		}
		switch program, args := call.Args[0], call.Args[1:]; program.Lit() {
		case "exec":
			// With a word that may expand to nothing, it could be an exec that only redirects.
			if slices.ContainsFunc(args, func(w *syntax.Word) bool { return w.Lit() != "" && w.Lit()[0] != '-' }) {
				splices = append(splices, splice{program.Pos().Offset(), program.End().Offset(), `"${__mcp_exec-exec}"`})
			}
		case "trap":
			if args[0].Lit() == "--" {
				args = args[1:]
			}
			if len(args) < 2 || !slices.ContainsFunc(args[1:], isExit) {
				continue
			}
			action := splice{args[0].Pos().Offset(), args[0].Pos().Offset(), `"${__mcp_keep-}"`}
			switch text := script[action.from:args[0].End().Offset()]; {
			case text == "-" || text == "''" || text == `""`:
				// These reset or ignore; for a real signal that differs from running nothing.
				if action.to += uint(len(text)); len(args) == 2 {
					splices = append(splices, action)
				}
			case text[0] != '-':
				splices = append(splices, action)
			}
		}
	}
	slices.SortFunc(splices, func(a, b splice) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	var done uint
	for _, s := range splices {
		out.WriteString(script[done:s.from] + s.text)
		done = s.to
	}
	return out.String() + script[done:]
}

func isExit(word *syntax.Word) bool {
	return word.Lit() == "0" || strings.EqualFold(word.Lit(), "EXIT")
}
