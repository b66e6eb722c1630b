package patch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"mcp-runtime/internal/text"
)

const (
	maxCandidates  = 5          // places looked for when a hunk is not unique
	maxComparisons = 50_000_000 // of lines, in one search for a hunk's place
)

type hunk struct {
	lines    []string // each starts with ' ', '-' or '+', and has no "\n"
	numbered bool     // start is given
	start    int      // lines before the hunk in the old file
	anchors  []string // Codex: lines that come before the hunk, in order
	atEnd    bool     // the hunk belongs at the end of the file

	oldUnended, newUnended bool // "\ No newline at end of file", for each side
}

// old returns the lines that the hunk expects.
func (h hunk) old() []string {
	var old []string
	for _, line := range h.lines {
		if line[0] != '+' {
			old = append(old, line[1:])
		}
	}
	return old
}

// A splice replaces the lines from start up to end.
type splice struct {
	start, end int
	lines      []string // with their endings
}

func applyHunks(raw []byte, hunks []hunk) ([]byte, error) {
	var all, added strings.Builder
	for _, h := range hunks {
		for _, line := range h.lines {
			all.WriteString(line)
			if line[0] == '+' {
				added.WriteString(line)
			}
		}
	}
	// A patch that holds the file's own mark or legacy bytes speaks of raw bytes.
	doc := text.Document{Body: raw}
	if utf8.ValidString(all.String()) && !strings.Contains(all.String(), text.BOM) {
		var err error
		if doc, err = text.Decode(raw); err != nil {
			return nil, err
		}
		if err := doc.Accepts(added.String()); err != nil {
			return nil, err
		}
	}
	body, err := spliceHunks(doc.Body, hunks)
	if err != nil {
		return nil, err
	}
	return doc.Encode(body)
}

func spliceHunks(body []byte, hunks []hunk) ([]byte, error) {
	lines := text.SplitLines(body)
	ended := len(body) == 0 || body[len(body)-1] == '\n'
	lastEnding := text.EndingAt(body, len(body))
	var splices []splice
	cursor, drift := 0, 0
	for n, h := range hunks {
		old := h.old()
		at, err := h.place(body, lines, cursor, drift)
		if err != nil {
			return nil, fmt.Errorf("hunk %d: %w", n+1, err)
		}
		cursor, drift = at+len(old), at-h.start
		marked := h.oldUnended || h.newUnended
		if marked && cursor == len(lines) {
			ended = !h.newUnended
		}
		ending := lastEnding
		if at < len(lines) && strings.HasSuffix(lines[at], "\n") {
			ending = text.EndingAt([]byte(lines[at]), 0)
		}
		// A hunk that has the endings right is trusted with those of its new lines.
		showsEndings := marked || len(old) > 0 && strings.HasSuffix(lines[at], "\n")
		verbatim := len(lines) == 0 || showsEndings && matches(lines[at:], old, exactly)
		splices = append(splices, h.splices(at, ending, verbatim)...)
	}
	slices.SortStableFunc(splices, func(a, b splice) int { return a.start - b.start })
	var result []string
	next := 0
	for _, s := range splices {
		if s.start < next {
			return nil, fmt.Errorf("two hunks change line %d; merge them into one", s.start+1)
		}
		result = append(append(result, lines[next:s.start]...), s.lines...)
		next = s.end
	}
	result = append(result, lines[next:]...)
	out := make([]byte, 0, len(body))
	for i, line := range result {
		switch wanted, has := ended || i < len(result)-1, strings.HasSuffix(line, "\n"); {
		case wanted && !has:
			line += lastEnding
		case has && !wanted:
			line = strings.TrimSuffix(line, text.EndingAt([]byte(line), 0))
		}
		out = append(out, line...)
	}
	return out, nil
}

// splices leaves context out, so that those lines keep the file's own bytes.
func (h hunk) splices(at int, ending string, verbatim bool) []splice {
	var splices []splice
	for i, line := range h.lines {
		if line[0] == ' ' {
			at++
			continue
		}
		if i == 0 || h.lines[i-1][0] == ' ' {
			splices = append(splices, splice{start: at, end: at})
		}
		switch s := &splices[len(splices)-1]; {
		case line[0] == '-':
			at++
			s.end = at
		case verbatim && h.newUnended && i == len(h.lines)-1:
			s.lines = append(s.lines, line[1:])
		case verbatim:
			s.lines = append(s.lines, line[1:]+"\n")
		default:
			s.lines = append(s.lines, strings.TrimSuffix(line[1:], "\r")+ending)
		}
	}
	return splices
}

func exactly(have, want string) bool { return strings.TrimSuffix(have, "\n") == want }

// Indentation has meaning, so only the end of a line may differ.
func apartFromLineEnd(have, want string) bool {
	return strings.TrimRight(have, " \t\r\n") == strings.TrimRight(want, " \t\r")
}

func matches(lines, old []string, same func(have, want string) bool) bool {
	return len(lines) >= len(old) && slices.EqualFunc(lines[:len(old)], old, same)
}

// place returns the line at which the hunk starts. The previous hunk ended at
// cursor, and was found drift lines after the place that it gave.
func (h hunk) place(body []byte, lines []string, cursor, drift int) (int, error) {
	anchorAt := -1
	for _, anchor := range h.anchors {
		if anchorAt = findAnchor(lines, anchor, max(cursor, anchorAt+1)); anchorAt < 0 {
			return 0, fmt.Errorf("the line after @@ is not in the file. %s", text.NearMiss(body, anchor))
		}
	}
	old := h.old()
	if len(old) == 0 {
		switch {
		case h.numbered:
			return min(max(h.start+drift, 0), len(lines)), nil
		case anchorAt >= 0 && !h.atEnd:
			return anchorAt + 1, nil
		}
		return len(lines), nil
	}
	var stated []int
	if h.atEnd || h.oldUnended {
		stated = append(stated, len(lines)-len(old))
	}
	if h.numbered {
		stated = append(stated, h.start+drift, h.start)
	}
	for _, at := range stated {
		if at >= 0 && at < len(lines) && matches(lines[at:], old, apartFromLineEnd) {
			return at, nil
		}
	}
	starts := []int{cursor, 0} // hunks are usually in order
	if anchorAt >= 0 {
		starts = []int{anchorAt}
	}
	for _, from := range starts {
		for _, same := range []func(string, string) bool{exactly, apartFromLineEnd} {
			switch found, err := find(lines, old, from, same); {
			case err != nil:
				return 0, err
			case len(found) == 1 || len(found) > 1 && anchorAt >= 0:
				return found[0] - 1, nil
			case len(found) > 1:
				return 0, fmt.Errorf("it fits at lines %v; add context lines that tell them apart", found)
			}
		}
	}
	if anchorAt >= 0 {
		if found, _ := find(lines, old, 0, apartFromLineEnd); len(found) > 0 {
			return 0, fmt.Errorf("it fits at line %d, before its @@ line at %d; name a line above the change", found[0], anchorAt+1)
		}
	}
	return 0, fmt.Errorf("its lines are not in the file. %s", text.NearMiss(body, strings.Join(old, "\n")+"\n"))
}

// find returns the first few lines, counted from 1, at which old starts.
func find(lines, old []string, from int, same func(have, want string) bool) ([]int, error) {
	var found []int
	comparisons := 0
	counted := func(have, want string) bool {
		comparisons++
		return same(have, want)
	}
	for at := from; at < len(lines) && len(found) < maxCandidates; at++ {
		if matches(lines[at:], old, counted) {
			found = append(found, at+1)
		}
		if comparisons > maxComparisons {
			return nil, errors.New("the file repeats itself too much to search; give the right line number in the @@ line")
		}
	}
	return found, nil
}

// findAnchor prefers a whole line to the start of one, and a line from on to an earlier one.
func findAnchor(lines []string, anchor string, from int) int {
	for _, fits := range []func(string, string) bool{func(a, b string) bool { return a == b }, strings.HasPrefix} {
		for i := range lines {
			if at := (from + i) % len(lines); fits(strings.TrimSpace(lines[at]), anchor) {
				return at
			}
		}
	}
	return -1
}
