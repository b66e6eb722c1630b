package patch

import (
	"errors"
	"fmt"
	"strings"
)

const (
	codexBegin  = "*** Begin Patch"
	codexEnd    = "*** End Patch"
	codexAdd    = "*** Add File:"
	codexDelete = "*** Delete File:"
	codexUpdate = "*** Update File:"
	codexMove   = "*** Move to:"
	codexEOF    = "*** End of File"
)

// isCodex judges by the first header, since a patch may quote one of the other form.
func isCodex(lines []string) bool {
	for _, line := range lines {
		for _, header := range []string{codexBegin, codexAdd, codexDelete, codexUpdate} {
			if strings.HasPrefix(strings.TrimSpace(line), header) {
				return true
			}
		}
		if strings.HasPrefix(line, "--- ") || strings.HasPrefix(line, "diff --git ") {
			return false
		}
	}
	return false
}

func (p *parser) codex() error {
	open := false // between the two markers; a shell heredoc or a code fence may lie outside
	for !p.done() {
		line := strings.TrimSpace(p.lines[p.at])
		_, name, _ := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		var s *step
		switch {
		case strings.HasPrefix(line, codexAdd):
			s = &step{to: name}
		case strings.HasPrefix(line, codexDelete):
			s = &step{from: name}
		case strings.HasPrefix(line, codexUpdate):
			s = &step{from: name, to: name}
		case strings.HasPrefix(line, codexBegin):
			open = true
		case strings.HasPrefix(line, codexEnd):
			open = false
		case open && line != "":
			return fmt.Errorf("expected %q, %q, %q or %q", codexAdd, codexUpdate, codexDelete, codexEnd)
		}
		if s != nil && name == "" {
			return errors.New("a path must follow the colon")
		}
		p.at++
		if s != nil {
			open = true
			if err := p.codexFile(s); err != nil {
				return err
			}
		}
	}
	if open {
		return fmt.Errorf("the patch stops before %q, so it may be cut short; send it whole", codexEnd)
	}
	return nil
}

func (p *parser) codexFile(s *step) error {
	if s.from == s.to && p.startsWith(p.at, codexMove) {
		if s.to = strings.TrimSpace(p.lines[p.at][len(codexMove):]); s.to == "" {
			return errors.New("a path must follow the colon")
		}
		p.at++
	}
	for !p.done() && !p.startsWith(p.at, "*** ") {
		if h := p.codexHunk(); len(h.lines) > 0 {
			s.hunks = append(s.hunks, h)
		}
	}
	if s.from == "" {
		for _, h := range s.hunks {
			for i, line := range h.lines {
				if line == " " {
					h.lines[i] = "+"
				} else if line[0] != '+' {
					return fmt.Errorf(`each line of the new file %s must start with "+", but %q does not`, s.to, line)
				}
			}
		}
	}
	return p.add(s)
}

func (p *parser) codexHunk() hunk {
	var h hunk
	for ; p.startsWith(p.at, "@@"); p.at++ {
		if m := hunkNumbers().FindStringSubmatch(p.lines[p.at]); m != nil {
			h.numbered, h.start = true, numberOr1(m[1])
		} else if anchor := strings.TrimSpace(strings.TrimSuffix(p.lines[p.at][2:], "@@")); anchor != "" {
			h.anchors = append(h.anchors, anchor)
		}
	}
	first := p.at
	for !p.done() && !p.startsWith(p.at, "@@") && !p.startsWith(p.at, "*** ") {
		p.at++
	}
	h.read(p.lines[first:p.at])
	if h.atEnd = p.startsWith(p.at, codexEOF); h.atEnd {
		p.at++
	}
	return h
}
