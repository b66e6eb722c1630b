package shell

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// spell fills in the forms under which rules see the command.
func (c *Command) spell(in invocation, dir string, r *reading) {
	all, significant := c.setEnv(in.env)
	written := in.words[0].shown()
	if strings.ContainsAny(written, " \t\n") {
		written = strconv.Quote(written)
	}
	standard := dir == "" || dir == "/bin/" || dir == "/usr/bin/" || dir == "/usr/local/bin/" || dir == "/sbin/" || dir == "/usr/sbin/"
	c.Disguised = significant != "" || !standard || r.meaningful

	args := joinTexts(in.words[1:])
	plain := args
	if r.plain != nil {
		plain = joinTexts(r.plain)
	}
	add := func(list *[]string, form string) {
		if !slices.Contains(c.Forms, form) && !slices.Contains(*list, form) {
			*list = append(*list, form)
		}
	}
	c.Forms = []string{significant + written + args}
	if r.meaningful || r.program == unlisted() {
		for _, rest := range pastOptions(in.words[1:]) {
			add(&c.LooseForms, c.Program+joinTexts(rest))
		}
	}
	if all == "" && written == c.Program && plain == args {
		c.setStem(r, "")
		return
	}
	same := written
	if standard && dir != "" {
		same = c.Program
	}
	add(&c.Forms, all+written+args)
	add(&c.Forms, significant+same+args)
	if !r.meaningful {
		add(&c.Forms, significant+same+plain)
		c.setStem(r, significant+strings.TrimSuffix(same, c.Program))
	}
	add(&c.LooseForms, written+args)
	add(&c.LooseForms, c.Program+args)
	add(&c.LooseForms, c.Program+plain)
	c.Text = shorten(strings.ReplaceAll(all, Unknown, "…") + c.Text)
}

// setEnv returns the assignments as a prefix: all of them, and those that are not harmless.
func (c *Command) setEnv(env []assignment) (all, significant string) {
	if len(env) == 0 {
		return "", ""
	}
	c.Env = map[string]string{}
	var every, some strings.Builder
	for _, set := range env {
		c.Env[set.name] = set.value.shown()
		// With a space in it, the value could pass for the command.
		text := set.name + "=" + strings.ReplaceAll(set.value.text, " ", `\ `) + " "
		if every.WriteString(text); !harmless(set.name) {
			some.WriteString(text)
		}
	}
	return every.String(), some.String()
}

// maxSubcommandGuesses bounds the forms of one command.
const maxSubcommandGuesses = 16

// pastOptions returns args from each word that could be a subcommand, when it
// is not known which of the leading options take a value.
func pastOptions(args []word) (starts [][]word) {
	for i := 1; i < len(args) && len(starts) < maxSubcommandGuesses && strings.HasPrefix(args[0].text, "-"); i++ {
		if strings.HasPrefix(args[i].text, "-") {
			continue
		}
		starts = append(starts, args[i:])
		if before := args[i-1].text; !strings.HasPrefix(before, "-") || strings.Contains(before, "=") {
			break
		}
	}
	return starts
}

// setStem leaves the stem empty for commands whose arguments are what matters.
func (c *Command) setStem(r *reading, prefix string) {
	if r.name != "" && r.starts == nothing && !r.exact && r.remote != urls && r.remote != login && r.risks&(Delete|Privilege) == 0 {
		c.stem = prefix + r.name
	}
}

// joinTexts puts a space before each word.
func joinTexts(words []word) string {
	size := 0
	for _, w := range words {
		size += len(w.text) + 1
	}
	var b strings.Builder
	b.Grow(size)
	for _, w := range words {
		b.WriteByte(' ')
		b.WriteString(w.text)
	}
	return b.String()
}

const maxTextBytes = 160

func display(words []word) string {
	var b strings.Builder
	b.Grow(32)
	for i, w := range words {
		if b.Len() > maxTextBytes {
			break
		}
		if i > 0 {
			b.WriteByte(' ')
		}
		b.WriteString(w.quoted())
	}
	return shorten(b.String())
}

func shorten(text string) string {
	line, _, cut := strings.Cut(text, "\n")
	if len(line) > maxTextBytes {
		end := maxTextBytes
		for end > 0 && !utf8.RuneStart(line[end]) {
			end--
		}
		line, cut = line[:end], true
	}
	if cut {
		return line + "…"
	}
	return line
}
