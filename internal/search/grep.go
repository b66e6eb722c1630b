package search

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"mcp-runtime/internal/text"
)

const (
	// MaxContext is the most lines shown on each side of a match.
	MaxContext = 50
	// MaxLineBytes is the longest line, with its context, that can be searched.
	MaxLineBytes = 32 << 20
	// MaxPatternBytes is the length of the longest pattern.
	MaxPatternBytes = 16 << 10

	maxShownBytes = 400 // of one line
	chunkBytes    = 64 << 10
)

var newline = []byte("\n")

// A Query says which lines to find.
type Query struct {
	Pattern string // in Go's syntax, matched against one line at a time; "(?i)" ignores case
	Glob    string // the files to search, as for [Glob]; "" means all
	Context int    // lines shown on each side of a match, up to [MaxContext]
	Budget  int    // most bytes of text; zero means [DefaultBudget]
}

// Grep returns the matching lines of the tree's text files as "path:line:text",
// and the lines around them as "path-line-text".
func Grep(ctx context.Context, tree Tree, q Query) (Result, error) {
	found, skipped, err := grep(ctx, tree, q)
	if err != nil {
		return Result{}, err
	}
	return found.result(skipped), nil
}

func grep(ctx context.Context, tree Tree, q Query) (found *collector, skipped int, err error) {
	if len(q.Pattern) > MaxPatternBytes {
		return nil, 0, fmt.Errorf("the pattern is over %d bytes; search for a part of it", MaxPatternBytes)
	}
	re, err := regexp.Compile(q.Pattern)
	if err != nil {
		return nil, 0, fmt.Errorf(`%.300w; put \ before ( [ { * + ? to match the character itself; look-around and back-references are not supported`, err)
	}
	parsed, err := syntax.Parse(q.Pattern, syntax.Perl)
	if err != nil {
		return nil, 0, err
	}
	parsed = parsed.Simplify()
	if needsNewline(parsed) {
		return nil, 0, errors.New(`the pattern has a line break, but each line is matched alone; search for one line, with context`)
	}
	prog, err := syntax.Compile(parsed)
	if err != nil {
		return nil, 0, err
	}
	probes, found := probesFor(parsed), newCollector(q.Budget)
	var unread atomic.Int64
	skipped, err = tree.walk(ctx, q.Glob, func() visitor {
		s := &scanner{
			ctx: ctx, re: re, dfa: newDFA(prog), probes: slices.Clone(probes),
			context: min(max(q.Context, 0), MaxContext), found: found,
		}
		return func(e entry) {
			if !e.link && s.search(e) != nil {
				unread.Add(1)
			}
		}
	})
	return found, skipped + int(unread.Load()), err
}

func needsNewline(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral:
		return slices.Contains(re.Rune, '\n')
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		return slices.ContainsFunc(re.Sub, needsNewline)
	}
	return false
}

// A scanner searches one file after another.
type scanner struct {
	ctx     context.Context
	re      *regexp.Regexp // only to find the match within a long line
	dfa     *dfa
	probes  []probe
	context int
	found   *collector
	buf     []byte

	fileState
}

type fileState struct {
	rel      string
	matches  int
	texts    []string
	room     int // bytes left to show; negative once matches are only counted
	line, at int // buf[at] starts this line
	shown    int // the last line shown
	after    int // lines of context still owed
}

func (s *scanner) search(e entry) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	f, err := openFile(e.dir, e.name)
	if err != nil {
		return err
	}
	defer closeFD(f.fd)
	if s.buf == nil {
		s.buf = make([]byte, chunkBytes)
	}
	filled, eof, err := fill(f, s.buf[:chunkBytes])
	if err != nil || text.IsBinary(s.buf[:filled]) {
		return err
	}
	var r io.Reader = f
	if text.HasBOM(s.buf[:filled]) {
		if r, err = text.NewReader(bytes.Clone(s.buf[:filled]), f); err != nil {
			return err
		}
		filled, eof = 0, false
	}
	s.fileState = fileState{rel: e.rel, line: 1, room: s.found.budget}
	err = s.scanAll(r, filled, eof)
	if s.matches > 0 {
		s.found.add(e.rel, s.matches, s.texts)
	}
	return err
}

func fill(r io.Reader, buf []byte) (n int, eof bool, err error) {
	if n, err = io.ReadFull(r, buf); err == io.EOF || err == io.ErrUnexpectedEOF {
		return n, true, nil
	}
	return n, false, err
}

// scanAll scans whole lines, and carries the last few over as context for the next chunk.
func (s *scanner) scanAll(r io.Reader, filled int, eof bool) error {
	for from := 0; !eof; {
		end := bytes.LastIndexByte(s.buf[:filled], '\n') + 1
		s.scan(s.buf[:end], from)
		s.moveTo(end)
		keep := linesBack(s.buf, end, s.context)
		filled = copy(s.buf, s.buf[keep:filled])
		from, s.at = end-keep, end-keep
		if filled >= MaxLineBytes {
			return bytes.ErrTooLarge
		}
		if filled > len(s.buf)/2 {
			s.buf = append(s.buf, make([]byte, len(s.buf))...)
		}
		n, atEnd, err := fill(r, s.buf[filled:])
		if err := errors.Join(err, s.ctx.Err()); err != nil {
			return err
		}
		filled, eof = filled+n, atEnd
	}
	s.scan(s.buf[:filled], s.at)
	return nil
}

func (s *scanner) scan(b []byte, from int) {
	for i := range s.probes {
		s.probes[i].next = -1
	}
	for from < len(b) {
		start, end := s.nextMatch(b, from)
		s.showAfter(b, from, start)
		if start == len(b) {
			return
		}
		if s.matches++; s.matches == 1 && !s.found.wants(s.rel) {
			s.room = -1
		}
		if s.room >= 0 {
			s.showMatch(b, start, end)
		}
		from = end
	}
}

// nextMatch returns the bounds of the first matching line from on, or twice len(b).
func (s *scanner) nextMatch(b []byte, from int) (start, end int) {
	for from < len(b) {
		var hit int
		if len(s.probes) > 0 {
			hit = nextHit(s.probes, b, from)
		} else {
			hit = from + s.dfa.find(b[from:])
		}
		if hit == len(b) {
			break
		}
		start, end = from+bytes.LastIndexByte(b[from:hit], '\n')+1, lineEnd(b, hit)
		if len(s.probes) == 0 || s.dfa.find(b[start:end]) < end-start {
			return start, end
		}
		from = end
	}
	return len(b), len(b)
}

func (s *scanner) moveTo(offset int) {
	s.line, s.at = s.line+bytes.Count(s.buf[s.at:offset], newline), offset
}

func (s *scanner) showMatch(b []byte, start, end int) {
	s.moveTo(start)
	before := min(s.context, s.line-1-s.shown)
	s.texts = append(s.texts, "")
	for at := linesBack(b, start, before); at < start; at, before = lineEnd(b, at), before-1 {
		s.show(b[at:lineEnd(b, at)], s.line-before, '-')
	}
	s.show(b[start:end], s.line, ':')
	s.after = s.context
}

func (s *scanner) showAfter(b []byte, from, until int) {
	for ; s.after > 0 && from < until; from, s.after = lineEnd(b, from), s.after-1 {
		s.show(b[from:lineEnd(b, from)], s.shown+1, '-')
	}
}

func (s *scanner) show(line []byte, number int, mark byte) {
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, newline), []byte("\r"))
	shown := string(line[:min(len(line), maxShownBytes)])
	if len(line) > maxShownBytes {
		start, dots := 0, ""
		if mark == ':' {
			if match := s.re.FindIndex(line); match != nil && match[0] > maxShownBytes/2 {
				start, dots = runeStart(line, match[0]-maxShownBytes/4), "…"
			}
		}
		end := runeStart(line, min(start+maxShownBytes, len(line)))
		if shown = dots + string(line[start:end]); end < len(line) {
			shown += "…"
		}
	}
	shown = fmt.Sprintf("%s%c%d%c%s\n", printable(s.rel), mark, number, mark, strings.ToValidUTF8(shown, "\ufffd"))
	s.texts[len(s.texts)-1] += shown
	s.shown, s.room = number, s.room-len(shown)
}

func runeStart(b []byte, at int) int {
	for back := 1; back < utf8.UTFMax && at > 0 && at < len(b) && !utf8.RuneStart(b[at]); back++ {
		at--
	}
	return at
}

// lineEnd returns the offset just after the line that holds at.
func lineEnd(b []byte, at int) int {
	if i := bytes.IndexByte(b[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(b)
}

// linesBack returns the start of the line n before the one that starts at start.
func linesBack(b []byte, start, n int) int {
	for ; n > 0 && start > 0; n-- {
		start = bytes.LastIndexByte(b[:start-1], '\n') + 1
	}
	return start
}

// Files returns, sorted, the tree's text files in which a line matches pattern.
func Files(ctx context.Context, tree Tree, pattern string) ([]string, error) {
	found, _, err := grep(ctx, tree, Query{Pattern: pattern, Budget: 1})
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(found.names)), nil
}
