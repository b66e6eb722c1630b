package clienthook

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.starlark.net/syntax"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clientconfig"
)

// maxPatterns bounds what the alternatives of one Codex rule may multiply to.
const maxPatterns = 10_000

// claudeSettings lists the files whose rules and hooks Claude Code adds up, the one that overrides the others last.
func claudeSettings(home, workspace string) []string {
	const managed = "/etc/claude-code"
	paths := []string{filepath.Join(clientconfig.ClaudeCode.UserDir(home), "settings.json")}
	if workspace != "" {
		paths = append(paths, filepath.Join(workspace, ".claude/settings.json"), filepath.Join(workspace, ".claude/settings.local.json"))
	}
	return slices.Concat(paths, []string{managed + "/managed-settings.json"}, filesIn(managed+"/managed-settings.d", ".json"))
}

// codexDirs is claudeSettings for the folders of Codex.
func codexDirs(home, workspace string) []string {
	dirs := []string{"/etc/codex", clientconfig.Codex.UserDir(home)}
	if workspace != "" {
		dirs = append(dirs, filepath.Join(workspace, ".codex"))
	}
	return dirs
}

func filesIn(dir, extension string) (paths []string) {
	entries, _ := os.ReadDir(dir) // most users have none
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == extension {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// claudeRules reads the Bash(...) rules, which the client itself would match only against our rewrite.
func claudeRules(home, workspace string) (rules []call.ClientRule, err error) {
	for _, path := range claudeSettings(home, workspace) {
		file, err := clientconfig.Open(path)
		if err != nil {
			return nil, err
		}
		for _, kind := range []string{"deny", "ask"} {
			var entries []string
			if _, err := file.Get(clientconfig.Key{"permissions", kind}, &entries); err != nil {
				return nil, err
			}
			for _, entry := range entries {
				if pattern, ok := bashPattern(entry); ok {
					rules = append(rules, newRule(pattern, kind == "ask", path))
				}
			}
		}
	}
	return rules, nil
}

func newRule(pattern string, ask bool, file string) call.ClientRule {
	rule := call.ClientRule{Pattern: pattern, Effect: call.ClientDeny, File: file}
	if ask {
		rule.Effect = call.ClientAsk
	} else if slices.ContainsFunc(personalCommands, func(command string) bool { return strings.HasSuffix(pattern, "mcp-runtime "+command+" *") }) {
		// install wrote it. In the sandbox these reach nothing, so no `$program` need ask on their account.
		rule.Effect = call.ClientDenyIfPlain
	}
	return rule
}

// bashPattern translates one of Claude Code's rules, if it is about Bash.
func bashPattern(entry string) (string, bool) {
	entry = strings.TrimSpace(entry)
	pattern, ok := strings.CutPrefix(entry, "Bash(")
	if !ok || !strings.HasSuffix(pattern, ")") {
		return "*", entry == "Bash"
	}
	pattern = strings.NewReplacer(`\(`, "(", `\)`, ")", `\\`, `\`, `\*`, "*").Replace(pattern[:len(pattern)-1])
	if prefix, ok := strings.CutSuffix(pattern, ":*"); ok {
		pattern = prefix + " *"
	}
	if strings.TrimSpace(pattern) == "" {
		return "*", true
	}
	return pattern, true
}

// codexRules reads the prefix rules that forbid or prompt.
func codexRules(home, workspace string) (rules []call.ClientRule, err error) {
	for _, dir := range codexDirs(home, workspace) {
		for _, path := range filesIn(filepath.Join(dir, "rules"), ".rules") {
			source, err := clientconfig.Read(path)
			if err != nil {
				return nil, err
			}
			more, err := parseCodexRules(path, source)
			if err != nil {
				return nil, err
			}
			rules = append(rules, more...)
		}
	}
	return rules, nil
}

// parseCodexRules reads Starlark without running it. A rule that is computed is an error, never ignored.
func parseCodexRules(path string, source []byte) (rules []call.ClientRule, err error) {
	file, err := new(syntax.FileOptions).Parse(path, strings.TrimPrefix(string(source), "\ufeff"), 0)
	if err != nil {
		return nil, err
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		rule, ok := node.(*syntax.CallExpr)
		if !ok || nameOf(rule.Fn) != "prefix_rule" {
			return true
		}
		decision, patterns := "allow", prefixPatterns(argument(rule, "pattern", 0))
		if given := argument(rule, "decision", 1); given != nil || slices.ContainsFunc(rule.Args, isUnpacked) {
			decision, _ = stringOf(given)
		}
		if decision != "allow" && (decision == "" || patterns == nil) {
			err = fmt.Errorf("%s: the hook cannot apply this rule; write its pattern and decision as plain strings", syntax.Start(rule))
		} else if decision != "allow" {
			for _, pattern := range patterns {
				rules = append(rules, newRule(pattern+"*", decision == "prompt", path))
			}
		}
		return false
	})
	return rules, err
}

// isUnpacked reports whether an argument is *list or **dict.
func isUnpacked(given syntax.Expr) bool {
	_, unary := given.(*syntax.UnaryExpr)
	return unary
}

func argument(rule *syntax.CallExpr, name string, position int) syntax.Expr {
	for i, given := range rule.Args {
		if named, ok := given.(*syntax.BinaryExpr); ok && named.Op == syntax.EQ {
			if nameOf(named.X) == name {
				return named.Y
			}
		} else if i == position {
			return given
		}
	}
	return nil
}

// prefixPatterns multiplies out a list of words and of lists of alternatives. Each result ends in a space.
func prefixPatterns(pattern syntax.Expr) []string {
	list, ok := pattern.(*syntax.ListExpr)
	if !ok {
		return nil
	}
	patterns := []string{""}
	for _, element := range list.List {
		alternatives := []syntax.Expr{element}
		if inner, ok := element.(*syntax.ListExpr); ok {
			alternatives = inner.List
		}
		var longer []string
		for _, alternative := range alternatives {
			word, ok := stringOf(alternative)
			if !ok || len(longer)+len(patterns) > maxPatterns {
				return nil
			}
			for _, start := range patterns {
				longer = append(longer, start+word+" ")
			}
		}
		patterns = longer
	}
	return patterns
}

func nameOf(expr syntax.Expr) string {
	if name, ok := expr.(*syntax.Ident); ok {
		return name.Name
	}
	return ""
}

func stringOf(expr syntax.Expr) (text string, ok bool) {
	if literal, isLiteral := expr.(*syntax.Literal); isLiteral {
		text, ok = literal.Value.(string)
	}
	return text, ok
}
