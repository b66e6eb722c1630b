package policy

import (
	"net"
	"strings"

	"mcp-runtime/policy/shell"
)

// matchStars reports whether text matches pattern, in which * stands for any
// run of characters. Since a * in text is matched only by a * in pattern, it
// also tells whether one pattern covers another.
func matchStars(pattern, text string) bool {
	literal, pattern, starred := strings.Cut(pattern, "*")
	if !starred {
		return literal == text
	}
	text, ok := strings.CutPrefix(text, literal)
	for ok {
		if literal, pattern, starred = strings.Cut(pattern, "*"); !starred {
			return strings.HasSuffix(text, literal)
		}
		_, text, ok = strings.Cut(text, literal)
	}
	return false
}

// A commandPattern matches the words of a simple command, joined by spaces.
type commandPattern struct {
	full string
	bare string // full without a final " *", so that `npm test *` matches `npm test`
}

func newCommandPattern(pattern string) commandPattern {
	full := strings.Join(strings.Fields(pattern), " ")
	return commandPattern{full, strings.TrimSuffix(full, " *")}
}

// matches reports whether text matches whatever its unknown parts turn out to be.
func (p commandPattern) matches(text string) bool {
	return matchStars(p.full, text) || matchStars(p.bare, text)
}

func (p commandPattern) covers(q commandPattern) bool {
	return p.matches(q.full) && p.matches(q.bare)
}

// mightMatch reports whether some value of text's unknown parts could match.
// Only the known ends of the two can rule that out.
func (p commandPattern) mightMatch(text string) bool {
	first := strings.Index(text, shell.Unknown)
	if first < 0 {
		return false
	}
	// An unknown word may vanish, and take the space beside it along.
	head := text[:first]
	tail := strings.TrimPrefix(text[strings.LastIndex(text, shell.Unknown)+1:], " ")
	return endsAgree(p.full, head, tail) || endsAgree(p.bare, head, tail)
}

func endsAgree(pattern, head, tail string) bool {
	first := strings.IndexByte(pattern, '*')
	if first < 0 {
		return (strings.HasPrefix(pattern, head) || pattern == strings.TrimSuffix(head, " ")) &&
			strings.HasSuffix(pattern, tail)
	}
	start, end := pattern[:first], pattern[strings.LastIndexByte(pattern, '*')+1:]
	return (strings.HasPrefix(start, head) || strings.HasPrefix(head, start)) &&
		(strings.HasSuffix(end, tail) || strings.HasSuffix(tail, end))
}

// An endpoint is a host and port, or a pattern for them.
type endpoint struct{ host, port string }

// newEndpoint normalises host[:port]. A missing port stands for every port.
func newEndpoint(text string) endpoint {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), "*"
	}
	return endpoint{strings.TrimSuffix(strings.ToLower(host), "."), port}
}

func (e endpoint) covers(other endpoint) bool {
	return matchStars(e.host, other.host) && matchStars(e.port, other.port)
}
