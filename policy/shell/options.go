package shell

import "strings"

// A set is words separated by spaces, as the table of programs writes them.
type set string

func (s set) has(name string) bool {
	for rest := string(s); rest != "" && name != ""; {
		var item string
		if item, rest, _ = strings.Cut(rest, " "); item == name {
			return true
		}
	}
	return false
}

// complete returns the one long option of which name is an abbreviation, or name.
func (s set) complete(name string) string {
	if len(name) > 2 && !s.has(name) {
		for item := range strings.FieldsSeq(string(s)) {
			if strings.HasPrefix(item, name) {
				return item
			}
		}
	}
	return name
}

type option struct {
	name  string
	value word
}

type options []option

func (list options) find(names set) (word, bool) {
	for i := len(list) - 1; i >= 0 && names != ""; i-- {
		if names.has(list[i].name) {
			return list[i].value, true
		}
	}
	return word{}, false
}

func (list options) any(names set) bool {
	_, found := list.find(names)
	return found
}

// parse splits arguments as getopt would. With leadingOnly, it stops at the
// first operand and returns all the rest as operands.
func (p *program) parse(args []word, leadingOnly bool) (list options, operands []word) {
	for len(args) > 0 {
		arg := args[0]
		switch {
		case arg.text == "--":
			return list, append(operands, args[1:]...)
		case len(arg.text) < 2 || arg.text[0] != '-' && (arg.text[0] != '+' || !p.plusOptions):
			if leadingOnly {
				return list, args
			}
			operands, args = append(operands, arg), args[1:]
		case arg.text[1] == '-' || p.wholeOptions:
			list, args = p.parseLong(list, arg, args[1:])
		default:
			list, args = p.parseCluster(list, arg, args[1:])
		}
		if len(list) > 0 && p.final.has(list[len(list)-1].name) {
			return list, append(operands, args...)
		}
	}
	return list, operands
}

func (p *program) parseLong(list options, arg word, rest []word) (options, []word) {
	name, _, attached := strings.Cut(arg.text, "=")
	o := option{name: name}
	if p.starts != nothing && p.starts != runner && strings.HasPrefix(name, "--") {
		o.name = (p.valued + " " + p.attached).complete(name)
	}
	if attached {
		o.value = arg.from(len(name) + 1)
	} else if p.valued.has(o.name) && len(rest) > 0 {
		o.value, rest = rest[0], rest[1:]
	}
	return append(list, o), rest
}

func (p *program) parseCluster(list options, arg word, rest []word) (options, []word) {
	for i := 1; i < len(arg.text); i++ {
		o := option{name: "-" + arg.text[i:i+1]}
		valued := p.valued.has(o.name)
		switch {
		case (valued || p.attached.has(o.name)) && i+1 < len(arg.text) && !p.plusOptions:
			o.value = arg.from(i + 1)
			return append(list, o), rest
		case valued && len(rest) > 0:
			o.value, rest = rest[0], rest[1:]
		}
		list = append(list, o)
	}
	return list, rest
}
