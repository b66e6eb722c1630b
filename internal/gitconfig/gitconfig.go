// Package gitconfig reads and writes git's configuration format, so that git
// itself need not run on the host.
package gitconfig

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// An Entry is one setting. Section and Name are in lower case.
type Entry struct {
	Section, Subsection, Name string
	Value                     string // "true" for a name that stands alone
}

// Key is the entry's name without its subsection, such as "remote.url".
func (e Entry) Key() string { return e.Section + "." + e.Name }

// Parse follows the grammar in git-config(1).
func Parse(data []byte) ([]Entry, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("holds a NUL byte")
	}
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n", "\n") + "\n"
	p := parser{rest: text}
	var entries []Entry
	var current Entry
	for {
		var err error
		switch p.rest = strings.TrimLeft(p.rest, " \t\r\n"); {
		case p.rest == "":
			return entries, nil
		case p.rest[0] == '#' || p.rest[0] == ';':
			p.skipLine()
		case p.rest[0] == '[':
			current.Section, current.Subsection, err = p.header()
		default:
			// A name before any section means nothing to git.
			if current.Name, current.Value, err = p.setting(); current.Section != "" {
				entries = append(entries, current)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:len(text)-len(p.rest)], "\n"), err)
		}
	}
}

type parser struct{ rest string }

func (p *parser) skipLine() { _, p.rest, _ = strings.Cut(p.rest, "\n") }

func (p *parser) take(prefix string) (ok bool) {
	p.rest, ok = strings.CutPrefix(p.rest, prefix)
	return ok
}

// next returns a newline at the end, which ends whatever is being read.
func (p *parser) next() byte {
	if p.rest == "" {
		return '\n'
	}
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *parser) word(extra string) string {
	rest := strings.TrimLeft(p.rest, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"+extra)
	word := p.rest[:len(p.rest)-len(rest)]
	p.rest = rest
	return strings.ToLower(word)
}

func (p *parser) header() (section, subsection string, err error) {
	p.take("[")
	section, subsection, dotted := strings.Cut(p.word("."), ".")
	if section != "" && p.take("]") {
		return section, subsection, nil
	}
	if p.rest = strings.TrimLeft(p.rest, " \t"); section != "" && !dotted && p.take(`"`) {
		var name []byte
		for c := p.next(); c != '\n'; c = p.next() {
			if c == '"' {
				if p.take("]") {
					return section, string(name), nil
				}
				break
			}
			if c == '\\' {
				if c = p.next(); c == '\n' {
					break
				}
			}
			name = append(name, c)
		}
	}
	return "", "", errors.New("bad section header")
}

func (p *parser) setting() (name, value string, err error) {
	name = p.word("")
	switch p.rest = strings.TrimLeft(p.rest, " \t"); {
	case name == "" || name[0] < 'a': // it must start with a letter
	case p.take("\n"):
		return name, "true", nil
	case p.take("="):
		value, err = p.value()
		return name, value, err
	}
	return "", "", errors.New("bad setting")
}

func (p *parser) value() (string, error) {
	var value, spaces []byte
	for quoted := false; ; {
		c := p.next()
		switch {
		case c == '\n' && quoted:
			return "", errors.New("unclosed quote")
		case c == '\n':
			return string(value), nil
		case !quoted && (c == '#' || c == ';'):
			p.skipLine()
			return string(value), nil
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(value) > 0 {
				spaces = append(spaces, c)
			}
			continue
		}
		value, spaces = append(value, spaces...), nil
		switch c {
		case '"':
			quoted = !quoted
		case '\\':
			escape := strings.IndexByte("\nntb\\\"", p.next())
			if escape < 0 {
				return "", errors.New("unknown escape")
			}
			value = append(value, [...]string{"", "\n", "\t", "\b", `\`, `"`}[escape]...)
		default:
			value = append(value, c)
		}
	}
}

// Format writes entries so that git reads them back unchanged.
func Format(entries []Entry) []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var out []byte
	for _, entry := range entries {
		out = fmt.Appendf(out, "[%s", entry.Section)
		if entry.Subsection != "" {
			out = fmt.Appendf(out, ` "%s"`, quote(entry.Subsection))
		}
		out = fmt.Appendf(out, "]\n\t%s = \"%s\"\n", entry.Name, quote(entry.Value))
	}
	return out
}

// Last returns the value that holds for key, which has no subsection.
func Last(entries []Entry, key string) (value string) {
	for _, entry := range entries {
		if entry.Subsection == "" && entry.Key() == key {
			value = entry.Value
		}
	}
	return value
}
