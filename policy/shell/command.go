package shell

import (
	"cmp"
	"path"
	"strings"
)

// An invocation is a simple command on its way to being listed.
type invocation struct {
	words []word
	env   []assignment
	stdin *word // nil unless the script itself gives the input
}

// A reading is a command's arguments, understood with the table of programs.
type reading struct {
	*program
	options  options
	operands []word
	dir      string // the folder in which it works

	name       string // the program and its subcommands, as written
	plain      []word // the arguments without options that precede a subcommand
	meaningful bool   // one of those options may change what the subcommand does
}

func (a *analyzer) nested(run func()) {
	if a.nesting >= MaxNesting {
		a.exceed("programs start one another more than 32 deep")
		return
	}
	a.nesting++
	run()
	a.nesting--
}

// run lists a command, and then whatever it starts.
func (a *analyzer) run(in invocation) {
	if len(a.Commands) >= MaxCommands {
		a.exceed("the script has more than 10000 commands")
	}
	for _, w := range in.words {
		a.spend(len(w.text) + len(a.cwd))
	}
	for _, set := range in.env {
		a.spend(len(set.name) + len(set.value.text))
	}
	if a.OverLimit != "" || len(in.words) == 0 {
		return
	}
	first, args := in.words[0], in.words[1:]
	c := &Command{Cwd: a.cwd, Text: display(in.words), Args: make([]string, len(args))}
	for i, arg := range args {
		c.Args[i] = arg.shown()
	}
	a.Commands = append(a.Commands, c)

	dir, name := path.Split(first.text)
	if first.splits || name == "" || strings.Contains(name, Unknown) {
		a.Features |= featureUnknown
		// Whatever runs may ignore or reorder the words that follow.
		c.Forms = []string{Unknown}
		return
	}
	c.Program = name
	r := a.read(c, name, args)
	c.spell(in, dir, &r)
	a.assess(c, &r)
	for _, set := range in.env[min(len(a.env), len(in.env)):] {
		if holdsCode(set.name, set.value) {
			a.unknown(set.name + "=" + set.value.shown())
		}
	}
	if r.starts != nothing || r.script != "" {
		a.nested(func() { a.follow(c, in, &r) })
	}
	if dir == "" {
		a.builtin(c, args, &r)
		a.expandDefinitions(name, args)
	}
}

// read follows subcommands down the table, as in `git -C dir submodule update`.
func (a *analyzer) read(c *Command, name string, args []word) reading {
	key := family(name)
	r := reading{program: lookup(key), dir: a.cwd, name: name}
	for hasSubcommands(key) {
		leading, rest := r.parse(args, true)
		r.options = append(r.options, leading...)
		a.enter(c, &r, leading)
		if len(rest) == 0 || !rest[0].known() {
			if len(rest) > 0 {
				r.program, r.plain, r.meaningful = unlisted(), append(r.plain, rest...), r.meaningful || len(leading) > 0
			} else {
				r.plain = append(r.plain, args...)
			}
			r.name = ""
			return r
		}
		for _, o := range leading {
			r.meaningful = r.meaningful || !r.harmless.has(o.name) && !r.chdir.has(o.name) || o.value.splits
		}
		key += " " + rest[0].text
		r.program, r.name, r.plain, args = lookup(key), r.name+" "+rest[0].text, append(r.plain, rest[0]), rest[1:]
	}
	if r.plain != nil {
		r.plain = append(r.plain, args...)
	}
	if r.program != unlisted() {
		var own options
		own, r.operands = r.parse(args, r.starts != nothing && !r.permutes)
		r.options = append(r.options, own...)
		a.enter(c, &r, own)
	}
	return r
}

// enter follows options such as `-C dir`.
func (a *analyzer) enter(c *Command, r *reading, list options) {
	for _, o := range list {
		if r.chdir.has(o.name) && a.spend(len(r.dir)) {
			c.Files = append(c.Files, o.value.file(r.dir, Look))
			c.Files[len(c.Files)-1].IsDir = true
			r.dir = o.value.folder(r.dir)
			c.Cwd = r.dir
		}
	}
}

// builtin follows the shell's own commands that change how the rest is read.
func (a *analyzer) builtin(c *Command, args []word, r *reading) {
	switch c.Program {
	case "cd", "pushd":
		target := word{text: "~", guess: cmp.Or(a.home, Unknown)}
		if len(r.operands) > 0 {
			target = r.operands[0]
		}
		if target.text == "-" || c.Program == "pushd" && (len(r.operands) == 0 || strings.HasPrefix(target.text, "+")) {
			a.cwd = ""
			return
		}
		c.Files = append(c.Files, target.file(a.cwd, Enter))
		a.cwd = target.folder(a.cwd)
	case "popd":
		a.cwd = ""
	case "alias":
		a.defineAliases(args)
	case "read":
		for _, arg := range args {
			a.assigned(arg.text, anyWords())
		}
	}
}
