package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxAlternatives bounds what the braces of one path pattern expand to.
const maxAlternatives = 64

// An anchor is the folder from which a path glob starts.
type anchor int

const (
	anywhere    anchor = iota // no slash, or a leading **/
	atWorkspace               // src/gen, ./Makefile
	atHome                    // ~/data
	atRoot                    // /srv/data
)

// A pathGlob matches a path and, as in .gitignore, everything beneath it.
type pathGlob struct {
	anchor   anchor
	segments []string
}

// A pathPattern is one glob for each alternative of the pattern's braces.
type pathPattern []pathGlob

func newPathPattern(pattern string) (pathPattern, error) {
	if !doublestar.ValidatePattern(pattern) {
		return nil, fmt.Errorf("%q is not a valid glob; close each [ and {, or escape it with \\", pattern)
	}
	if strings.HasPrefix(pattern, "!") {
		return nil, errors.New("a pattern cannot be negated with !; add a narrower rule with the other action")
	}
	alternatives := []string{pattern}
	var globs pathPattern
	for len(alternatives) > 0 {
		next := alternatives[0]
		expanded := expandFirstBraces(next)
		if alternatives = append(alternatives[1:], expanded...); len(alternatives)+len(globs) > maxAlternatives {
			return nil, fmt.Errorf("the braces give more than %d alternatives; split the rule", maxAlternatives)
		}
		if expanded != nil {
			continue
		}
		glob := newPathGlob(next)
		if slices.Contains(glob.segments, "..") {
			return nil, errors.New("paths are matched after .. is resolved; write an absolute path or one that starts with ~/")
		}
		globs = append(globs, glob)
	}
	return globs, nil
}

// expandFirstBraces returns nil if pattern has no braces.
func expandFirstBraces(pattern string) []string {
	var choices []string
	open, start, depth := 0, 0, 0
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '{':
			if depth++; depth == 1 {
				open, start = i, i+1
			}
		case c == ',' && depth == 1:
			choices, start = append(choices, pattern[start:i]), i+1
		case c == '}' && depth > 1:
			depth--
		case c == '}' && depth == 1:
			choices = append(choices, pattern[start:i])
			for n, choice := range choices {
				choices[n] = pattern[:open] + choice + pattern[i+1:]
			}
			return choices
		}
	}
	return nil
}

func newPathGlob(pattern string) pathGlob {
	var g pathGlob
	switch {
	case strings.HasPrefix(pattern, "/"):
		g.anchor = atRoot
	case pattern == "~" || strings.HasPrefix(pattern, "~/"):
		g.anchor, pattern = atHome, pattern[1:]
	case pattern == ".":
		g.anchor = atWorkspace
	case strings.HasPrefix(pattern, "**/") || !strings.Contains(strings.TrimSuffix(pattern, "/"), "/"):
		g.segments = []string{"**"}
	default:
		g.anchor = atWorkspace
	}
	for segment := range strings.SplitSeq(pattern, "/") {
		if segment != "" && segment != "." {
			g.segments = append(g.segments, segment)
		}
	}
	for len(g.segments) > 0 && g.segments[len(g.segments)-1] == "**" {
		g.segments = g.segments[:len(g.segments)-1]
	}
	return g
}

func (p pathPattern) matches(at *place) bool {
	for _, g := range p {
		if name, ok := g.anchor.view(at); ok && matchSegments(g.segments, name, matchSegment) {
			return true
		}
	}
	return false
}

// view returns the part of a path that a glob with this anchor is matched against.
func (a anchor) view(at *place) (string, bool) {
	switch {
	case a == atHome:
		return at.fromHome, at.inHome
	case a == atWorkspace, a == anywhere && at.inWorkspace:
		return at.rel, at.inWorkspace
	}
	return strings.TrimPrefix(at.abs, "/"), true
}

// matchSegments reports whether segments match the start of name. Going back
// only to the last ** keeps the time proportional to the product of the lengths.
func matchSegments(segments []string, name string, match func(glob, segment string) bool) bool {
	resume, resumeName := -1, ""
	for i := 0; i < len(segments); {
		if segments[i] == "**" {
			i++
			resume, resumeName = i, name
			continue
		}
		if name == "" {
			return false
		}
		if first, rest, _ := strings.Cut(name, "/"); match(segments[i], first) {
			i, name = i+1, rest
			continue
		}
		if resume < 0 {
			return false
		}
		_, resumeName, _ = strings.Cut(resumeName, "/")
		i, name = resume, resumeName
	}
	return true
}

func onlyStars(glob string) bool { return !strings.ContainsAny(glob, `?[\`) }

func isLiteral(glob string) bool { return !strings.ContainsAny(glob, `*?[\`) }

func matchSegment(glob, segment string) bool {
	if onlyStars(glob) {
		return matchStars(glob, segment)
	}
	return doublestar.MatchUnvalidated(glob, segment)
}

func coversSegment(wide, narrow string) bool {
	switch {
	case narrow == "**":
		return false
	case wide == narrow || wide == "*":
		return true
	case isLiteral(narrow):
		return matchSegment(wide, narrow)
	}
	return onlyStars(wide) && onlyStars(narrow) && matchStars(wide, narrow)
}

// covers reports whether p is known to match every path that q does.
func (p pathPattern) covers(q pathPattern) bool {
	for _, narrow := range q {
		name := strings.Join(narrow.segments, "/")
		if !slices.ContainsFunc(p, func(wide pathGlob) bool {
			return (wide.anchor == anywhere || wide.anchor == narrow.anchor) &&
				matchSegments(wide.segments, name, coversSegment)
		}) {
			return false
		}
	}
	return true
}

// reachesBelow reports whether p could match something beneath a folder.
func (p pathPattern) reachesBelow(dir *place, workspace, home string) bool {
	return slices.ContainsFunc(p, func(g pathGlob) bool {
		name, ok := g.anchor.view(dir)
		if !ok {
			start := workspace
			if g.anchor == atHome {
				start = home
			}
			_, ok = below(dir.abs, start)
			return ok
		}
		for _, glob := range g.segments {
			if glob == "**" || name == "" {
				return true
			}
			var first string
			if first, name, _ = strings.Cut(name, "/"); !matchSegment(glob, first) {
				return false
			}
		}
		return true
	})
}

// escapeGlob returns a pattern that matches name literally.
func escapeGlob(name string) string {
	var b strings.Builder
	for i := range len(name) {
		if strings.IndexByte(`*?[]{}\`, name[i]) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(name[i])
	}
	return b.String()
}
