package shell

import (
	"slices"
	"strings"
)

// follow lists what a command starts.
func (a *analyzer) follow(c *Command, in invocation, r *reading) {
	cwd, listed := a.cwd, len(a.Commands)
	a.cwd = r.dir
	if script, ok := r.options.find(r.script); ok {
		a.inner(script, in.env)
	}
	switch r.starts {
	case command, runner:
		a.followCommand(c, in, r)
	case module:
		if name, ok := r.options.find("-m"); ok {
			a.runAsPartOf(c, in, invocation{words: append([]word{name}, r.operands...), env: in.env})
		}
	case interpreter:
		a.followShell(c, in, r)
	case joined:
		a.checkPrefix(c, r)
		if rest := r.operands[min(r.skip, len(r.operands)):]; len(rest) > 0 {
			a.inner(literal(joinTexts(rest)), in.env)
		}
	case handler:
		if len(r.operands) > 1 && r.operands[0].text != "-" || len(r.operands) == 1 && r.operands[0].splits {
			a.inSubshell(func() { a.inner(r.operands[0], in.env) })
		}
	case sourced:
		if len(r.operands) > 0 && isStreamed(r.operands[0]) {
			a.inputScript(in)
		} else if len(r.operands) > 0 {
			c.Files = append(c.Files, r.operands[0].file(a.cwd, Read))
		}
	case perInput:
		a.followXargs(c, in, r)
	case perFile:
		a.followFind(c, in)
	case anything:
		a.unknown(c.Text)
	}
	if !r.inShell {
		a.cwd = cwd
	}
	if r.transparent && !c.Disguised && !r.options.any(r.unsafe) && len(a.Commands) > listed &&
		(r.starts != interpreter || r.options.any("-c") || len(r.operands) == 0) {
		c.Secondary = true
	}
}

// inner walks a script that is given as an argument.
func (a *analyzer) inner(script word, env []assignment) {
	if !script.known() {
		a.unknown("the script " + script.shown())
	}
	if strings.Trim(script.text, " "+Unknown) == "" {
		return
	}
	outer := a.env
	a.env = env
	a.script(strings.ReplaceAll(script.text, Unknown, "${_}"))
	a.env = outer
}

// checkPrefix covers expansions before the command that could move its start.
func (a *analyzer) checkPrefix(c *Command, r *reading) {
	skipped := r.operands[:min(r.skip, len(r.operands))]
	if slices.ContainsFunc(r.options, func(o option) bool { return o.value.splits || strings.Contains(o.name, Unknown) }) ||
		slices.ContainsFunc(skipped, func(w word) bool { return w.splits || strings.HasPrefix(w.text, Unknown) }) {
		a.unknown(c.Text)
	}
}

func (a *analyzer) followCommand(c *Command, in invocation, r *reading) {
	if r.options.any(r.inert) {
		c.Routine = true
		return
	}
	a.checkPrefix(c, r)
	next := invocation{words: r.operands[min(r.skip, len(r.operands)):], env: slices.Clip(in.env), stdin: in.stdin}
	for r.assigns && len(next.words) > 0 {
		w := next.words[0]
		name, _, ok := strings.Cut(w.text, "=")
		if w.text != "-" && (!ok || strings.Contains(name, Unknown)) {
			break
		}
		if w.splits {
			a.unknown(c.Text)
		}
		if next.words = next.words[1:]; ok {
			next.env = append(next.env, assignment{name, w.from(len(name) + 1)})
		}
	}
	switch {
	case len(next.words) > 1 && r.script.has(next.words[0].text): // flock FILE -c SCRIPT
		a.inner(next.words[1], in.env)
	case len(next.words) == 0 && r.orShell && !r.options.any(r.script) && !r.options.any("-v -l -k -V --version --help"):
		a.inputScript(in)
	case r.starts == runner:
		a.runAsPartOf(c, in, next)
	default:
		a.run(next)
	}
}

// runAsPartOf lists the tool that a runner starts. Allowing `uv run pytest`
// is enough to run it, so the runner answers for its risks.
func (a *analyzer) runAsPartOf(c *Command, in, next invocation) {
	listed := len(a.Commands)
	a.run(next)
	if len(a.Commands) == listed {
		return
	}
	tool := a.Commands[listed]
	tool.Secondary = true
	c.Risks |= tool.Risks
	c.Files, tool.Files = append(c.Files, tool.Files...), nil
	c.Hosts, tool.Hosts = append(c.Hosts, tool.Hosts...), nil
	c.Routine = tool.Routine && !tool.Disguised && len(in.words)-len(next.words) <= 2
	if strings.LastIndexByte(next.words[0].text, '@') > 0 {
		c.Risks |= Install
	}
	if start, ok := strings.CutSuffix(c.Forms[0], joinTexts(next.words)); ok && tool.stem != "" && !c.Disguised {
		c.stem = start + " " + tool.stem
	}
}

func (a *analyzer) followShell(c *Command, in invocation, r *reading) {
	operands := r.operands
	if len(operands) > 0 && operands[0].text == "-" {
		operands = operands[1:]
	}
	switch {
	case r.hasUnknownOption() && !r.options.any("-c") && (len(operands) != 1 || operands[0].splits):
		a.unknown(c.Text)
	case r.options.any("-c"):
		if len(operands) > 0 {
			a.checkPrefix(c, r)
			a.inner(operands[0], in.env)
		}
	case r.options.any("--version --help"):
	case len(operands) == 0 || r.options.any("-s") || isStreamed(operands[0]):
		a.inputScript(in)
	default:
		c.Files = append(c.Files, operands[0].file(a.cwd, Read))
	}
}

// isStreamed reports whether a script's "file" is really a pipe.
func isStreamed(file word) bool {
	return strings.HasPrefix(file.guess, "/dev/") || strings.HasPrefix(file.guess, "/proc/")
}

// inputScript walks the script that a shell reads from its input.
func (a *analyzer) inputScript(in invocation) {
	if in.stdin == nil || slices.ContainsFunc(in.words, func(w word) bool { return isStreamed(w) && w.text != "/dev/stdin" }) {
		a.unknown("the script that " + display(in.words) + " reads")
		return
	}
	a.inner(*in.stdin, in.env)
}

func (a *analyzer) followXargs(c *Command, in invocation, r *reading) {
	a.checkPrefix(c, r)
	words := slices.Clone(r.operands)
	if len(words) == 0 {
		words = []word{literal("echo")}
	}
	placeholder, replaces := r.options.find("-I -i --replace")
	if replaces {
		if !placeholder.known() {
			a.unknown(c.Text)
		}
		if placeholder.text == "" {
			placeholder.text = "{}"
		}
		substitute(words, placeholder.text)
	}
	// A later -L or -n cancels -I.
	if !replaces || r.options.any("-L -l -n --max-lines --max-args") {
		words = append(words, anyWords())
	}
	a.run(invocation{words: words, env: in.env})
}

// substitute makes each placeholder in words unknown.
func substitute(words []word, placeholder string) {
	for i, w := range words {
		if strings.Contains(w.text, placeholder) {
			words[i].source = w.quoted()
			words[i].text = strings.ReplaceAll(w.text, placeholder, Unknown)
			words[i].guess = strings.ReplaceAll(w.guess, placeholder, Unknown)
		}
	}
}

func (a *analyzer) followFind(c *Command, in invocation) {
	args := in.words[1:]
	if slices.ContainsFunc(args, func(w word) bool { return w.splits }) {
		a.unknown(c.Text)
	}
	for len(args) > 0 && set("-H -L -P").has(args[0].text) {
		args = args[1:]
	}
	var roots []word
	for len(args) > 0 && strings.IndexAny(args[0].text, "-(!") != 0 {
		roots, args = append(roots, args[0]), args[1:]
	}
	if roots == nil {
		roots = []word{literal(".")}
	}
	access := Look
	for ; len(args) > 0; args = args[1:] {
		switch action := args[0].text; action {
		case "-delete":
			c.Risks, access = c.Risks|Delete, Remove
		case "-exec", "-execdir", "-ok", "-okdir":
			end := 1
			for end < len(args) && args[end].text != ";" && (args[end].text != "+" || args[end-1].text != "{}") {
				end++
			}
			a.runOnFound(slices.Clone(args[1:end]), in, roots, strings.HasSuffix(action, "dir"))
			args = args[end-1:]
		}
	}
	for _, root := range roots {
		c.Files = append(c.Files, root.file(a.cwd, access))
	}
}

func (a *analyzer) runOnFound(words []word, in invocation, roots []word, inItsFolder bool) {
	for i, w := range words {
		if w.text == "{}" && len(roots) == 1 {
			words[i].guess = roots[0].guess + "/{}"
		}
	}
	substitute(words, "{}")
	a.inSubshell(func() {
		if inItsFolder {
			a.cwd = ""
		}
		a.run(invocation{words: words, env: in.env})
	})
}
