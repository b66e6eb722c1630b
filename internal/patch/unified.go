package patch

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const devNull = "/dev/null"

var hunkNumbers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d+(?:,(\d{1,9}))?`)
})

func (p *parser) unified() error {
	fenced := false
	for !p.done() {
		switch line := p.lines[p.at]; {
		case strings.HasPrefix(line, "diff --git "), p.namesAt(p.at):
			if err := p.file(fenced); err != nil {
				return err
			}
			continue
		case strings.HasPrefix(line, "@@"):
			return errors.New(`this hunk belongs to no file; put "--- a/PATH" and "+++ b/PATH" before it`)
		case strings.HasPrefix(line, "```"):
			fenced = !fenced
		}
		p.at++
	}
	return nil
}

func (p *parser) namesAt(i int) bool { return p.startsWith(i, "--- ") && p.startsWith(i+1, "+++ ") }

func (p *parser) file(fenced bool) error {
	s := new(step)
	git := p.startsWith(p.at, "diff --git ")
	if git {
		if err := p.gitHeader(s); err != nil {
			return err
		}
	}
	if p.namesAt(p.at) {
		from, to := headerName(p.lines[p.at]), headerName(p.lines[p.at+1])
		if renamed := s.from != s.to && s.from != "" && s.to != ""; !renamed {
			s.from, s.to = stripPrefixes(from, to)
		}
		p.at += 2
	}
	if s.from == "" && s.to == "" {
		return errors.New(`cannot tell which file this is; add "--- a/PATH" and "+++ b/PATH"`)
	}
	for !p.done() && p.lines[p.at] == "" {
		p.at++
	}
	for p.startsWith(p.at, "@@") {
		if h := p.unifiedHunk(git, fenced); len(h.lines) > 0 {
			s.hunks = append(s.hunks, h)
		}
	}
	if len(s.hunks) == 0 && !p.namesAt(p.at) && (p.startsWith(p.at, "+") || p.startsWith(p.at, "-")) {
		return errors.New(`a hunk must start with a line "@@"`)
	}
	return p.add(s)
}

func (p *parser) add(s *step) error {
	for _, name := range []*string{&s.from, &s.to} {
		if *name != "" {
			*name = path.Clean(*name)
		}
	}
	if s.from == s.to && len(s.hunks) == 0 && s.mode == "" && s.binary == nil {
		return fmt.Errorf(`nothing changes in %s; add a hunk that starts with "@@"`, s.from)
	}
	p.steps = append(p.steps, s)
	return nil
}

func (p *parser) gitHeader(s *step) error {
	s.from, s.to = stripPrefixes(splitNames(strings.TrimPrefix(p.lines[p.at], "diff --git ")))
	oldID := ""
	for p.at++; !p.done(); p.at++ {
		var value string
		is := func(prefix string) (ok bool) {
			value, ok = strings.CutPrefix(p.lines[p.at], prefix)
			return ok
		}
		switch {
		case is("new file mode "):
			s.from, s.mode = "", value
		case is("deleted file mode "):
			s.to = ""
		case is("new mode "):
			s.mode = value
		case is("rename from "):
			s.from = unquote(value)
		case is("copy from "):
			s.from, s.copies = unquote(value), true
		case is("rename to "), is("copy to "):
			s.to = unquote(value)
		case is("index "):
			oldID, _, _ = strings.Cut(value, "..")
		case is("old mode "), is("similarity index "), is("dissimilarity index "):
		case is("GIT binary patch"):
			return p.binary(s, oldID)
		case is("Binary files "):
			if s.to != "" {
				return errors.New("the patch leaves out a binary file's contents; make it with git diff --binary")
			}
		default:
			return nil
		}
		if !slices.Contains([]string{"", modeRegular, modeExecutable, modeLink}, s.mode) {
			return fmt.Errorf("mode %s is not that of a file or link; use 100644, 100755 or 120000", s.mode)
		}
	}
	return nil
}

// unifiedHunk reads up to the next header. Models miscount, so the counts only settle doubts.
func (p *parser) unifiedHunk(git, fenced bool) hunk {
	var h hunk
	oldLeft, newLeft := -1, -1
	if m := hunkNumbers().FindStringSubmatch(p.lines[p.at]); m != nil {
		oldLeft, newLeft = numberOr1(m[2]), numberOr1(m[3])
		h.numbered, h.start = true, numberOr1(m[1])
	}
	p.at++
	first := p.at
	for ; !p.done(); p.at++ {
		line := p.lines[p.at]
		// Replacing "-- a" by "++ b" looks like the names of the next file.
		names := p.namesAt(p.at) && (p.startsWith(p.at+2, "@@") || p.lines[p.at+1] == "+++ "+devNull) &&
			(!git || oldLeft != 1 || newLeft != 1)
		signature := line == "-- " && oldLeft == 0 && newLeft == 0 // git format-patch
		if names || signature || strings.HasPrefix(line, "@@") || strings.HasPrefix(line, "diff --git ") ||
			fenced && strings.HasPrefix(line, "```") {
			break
		}
		if !strings.HasPrefix(line, "+") && !strings.HasPrefix(line, `\`) {
			oldLeft--
		}
		if !strings.HasPrefix(line, "-") && !strings.HasPrefix(line, `\`) {
			newLeft--
		}
	}
	h.read(p.lines[first:p.at])
	return h
}

// read takes a line with no sign as context whose space was lost, or at the
// end as prose. Stopping at one would silently drop the changes after it.
func (h *hunk) read(lines []string) {
	signed := func(line string) bool { return line != "" && strings.Contains(` +-\`, line[:1]) }
	for len(lines) > 0 && !signed(lines[len(lines)-1]) {
		lines = lines[:len(lines)-1]
	}
	for _, line := range lines {
		switch {
		case strings.HasPrefix(line, `\ `) && len(h.lines) > 0:
			sign := h.lines[len(h.lines)-1][0]
			h.oldUnended, h.newUnended = h.oldUnended || sign != '+', h.newUnended || sign != '-'
		case !signed(line) || line[0] == '\\':
			h.lines = append(h.lines, " "+line)
		default:
			h.lines = append(h.lines, line)
			h.newUnended = h.newUnended && line[0] == '-'
		}
	}
	if h.start > 0 && len(h.old()) > 0 { // with no old lines, the number is that of the line before
		h.start--
	}
}

func numberOr1(digits string) int {
	if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	return 1
}

// headerName returns the name in a "---" or "+++" line, without the time after it.
func headerName(line string) string {
	name, _, tab := strings.Cut(line[len("--- "):], "\t")
	if !tab {
		name = strings.TrimSpace(name)
	}
	if name == devNull {
		return ""
	}
	return unquote(name)
}

// splitNames splits the two names of a "diff --git" line, which may hold spaces.
func splitNames(names string) (from, to string) {
	if quoted, err := strconv.QuotedPrefix(names); err == nil {
		return unquote(quoted), unquote(strings.TrimPrefix(names[len(quoted):], " "))
	}
	if half := len(names) / 2; len(names)%2 == 1 && names[half] == ' ' {
		return names[:half], names[half+1:]
	}
	from, to, _ = strings.Cut(names, " ")
	return from, unquote(to)
}

// stripPrefixes removes git's a/ and b/. Two different names without them, as
// from diff -u x.orig x, mean the second file and no rename.
func stripPrefixes(from, to string) (string, string) {
	a, hasA := strings.CutPrefix(from, "a/")
	b, hasB := strings.CutPrefix(to, "b/")
	switch {
	case (hasA || from == "") && (hasB || to == ""):
		return a, b
	case from != "" && to != "":
		return to, to
	}
	return from, to
}

func unquote(name string) string {
	if plain, err := strconv.Unquote(name); err == nil && name[0] == '"' {
		return plain
	}
	return name
}
