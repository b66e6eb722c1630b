package hooks

import (
	"regexp"
	"sync"
)

// A pattern is compiled when it is first used, so that starting the program costs nothing.
type pattern string

var compiled sync.Map // pattern → *regexp.Regexp

func (p pattern) re() *regexp.Regexp {
	re, ok := compiled.Load(p)
	if !ok {
		re, _ = compiled.LoadOrStore(p, regexp.MustCompile(string(p)))
	}
	return re.(*regexp.Regexp)
}

// find returns the groups of the first match in s, from index 1, or nil.
func (p pattern) find(s string) []string { return p.re().FindStringSubmatch(s) }

// sections cuts s at each match, and returns each match's first group with the text up to the next.
func (p pattern) sections(s string) (titles, bodies []string) {
	matches := p.re().FindAllStringSubmatchIndex(s, -1)
	for i, m := range matches {
		end := len(s)
		if i+1 < len(matches) {
			end = matches[i+1][0]
		}
		titles, bodies = append(titles, s[m[2]:m[3]]), append(bodies, s[m[1]:end])
	}
	return titles, bodies
}

// before returns s up to the first match.
func (p pattern) before(s string) string { return p.re().Split(s+" ", 2)[0] }
