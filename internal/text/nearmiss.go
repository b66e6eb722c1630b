package text

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	maxExcerptBytes = 300     // of a line quoted in an error
	maxMissBytes    = 8 << 20 // of a file searched for a near miss
	maxRepeats      = 50      // a line that occurs more often says nothing about a place
	missContext     = 3       // lines shown on each side of a difference
	minLikeness     = 0.6     // share of a line's letter triples that a similar line has
)

// NearMiss explains why wanted is not in body, with the real lines of the most similar place.
func NearMiss(body []byte, wanted string) string {
	const nothing = "Nothing like it is there; read the file again."
	have := bareLines(cutRunes(body, maxMissBytes))
	want := bareLines([]byte(wanted))
	if hasLineNumbers(want) && !hasLineNumbers(have[min(1, len(have)):]) { // a table may really start its rows with numbers
		return "Leave out the line numbers, and the tab after each: they are not part of the file."
	}
	start, ok := placeByEqualLines(have, want)
	if !ok {
		if start, ok = placeByLikeness(have, want); !ok {
			return nothing
		}
	}
	for i, line := range want {
		at := start + i
		switch {
		case at < 0:
			return "The text given starts before the file does:" + numbered(have, 0)
		case at >= len(have):
			return "The text given goes on after the file ends:" + numbered(have, len(have)-1)
		case !lineFits(have[at], line, i == 0, i == len(want)-1 && !strings.HasSuffix(wanted, "\n")):
			return fmt.Sprintf("The nearest place differs at line %d%s:\n  file:  %q\n  given: %q\nThe real lines:%s",
				at+1, hint(have[at], line), excerpt(have[at]), excerpt(line), numbered(have, at))
		}
	}
	return "The nearest place differs only where its lines start or end:" + numbered(have, start)
}

func bareLines(b []byte) []string {
	lines := SplitLines(toLF(b))
	for i, line := range lines {
		lines[i] = strings.TrimSuffix(line, "\n")
	}
	return lines
}

func hasLineNumbers(lines []string) bool {
	return len(lines) > 1 && !slices.ContainsFunc(lines, func(line string) bool {
		number, _, found := strings.Cut(line, "\t")
		return !found || number == "" || strings.Trim(number, " 0123456789") != ""
	})
}

// placeByEqualLines returns the start at which most lines agree, white space aside.
func placeByEqualLines(have, want []string) (start int, ok bool) {
	places := make(map[string][]int, len(want))
	for _, line := range want {
		places[squeeze(line)] = nil
	}
	for i, line := range have {
		key := squeeze(line)
		if at, wanted := places[key]; wanted && len(at) <= maxRepeats {
			places[key] = append(at, i)
		}
	}
	votes, best := make(map[int]int), 0
	for i, line := range want {
		key := squeeze(line)
		if len(places[key]) > maxRepeats {
			continue
		}
		for _, at := range places[key] {
			if votes[at-i] += len(key); votes[at-i] > best {
				start, best = at-i, votes[at-i]
			}
		}
	}
	return start, best > 2 // a lone bracket is no evidence
}

// placeByLikeness returns the start that puts want's longest line on the line most like it.
func placeByLikeness(have, want []string) (start int, ok bool) {
	longest, key := 0, ""
	for i, line := range want {
		if line = squeeze(line); len(line) > len(key) {
			longest, key = i, line
		}
	}
	lastSeenOn := make(map[string]int)
	for i := 0; i+3 <= len(key); i++ {
		lastSeenOn[key[i:i+3]] = -1
	}
	best := 0
	for n, line := range have {
		line = squeeze(line)
		shared := 0
		for i := 0; i+3 <= len(line); i++ {
			if on, wanted := lastSeenOn[line[i:i+3]]; wanted && on != n {
				lastSeenOn[line[i:i+3]] = n
				shared++
			}
		}
		if shared > best {
			start, best = n-longest, shared
		}
	}
	return start, best > 0 && float64(best) >= minLikeness*float64(len(lastSeenOn))
}

// lineFits allows for text that starts or ends in the middle of a line.
func lineFits(have, want string, openStart, openEnd bool) bool {
	switch {
	case openStart && openEnd:
		return strings.Contains(have, want)
	case openStart:
		return strings.HasSuffix(have, want)
	case openEnd:
		return strings.HasPrefix(have, want)
	}
	return have == want
}

func hint(have, want string) string {
	haveTabs, wantTabs := strings.Count(have, "\t"), strings.Count(want, "\t")
	switch {
	case strings.Contains(want, "\ufffd") && !strings.Contains(have, "\ufffd"):
		return ", which has bytes that are not UTF-8; match only the ASCII text beside them"
	case squeeze(want) == "" || !strings.Contains(squeeze(have), squeeze(want)):
		return ""
	case haveTabs > wantTabs:
		return `, where the file has a tab (\t) and the text given has not`
	case haveTabs < wantTabs:
		return `, where the text given has a tab (\t) and the file has not`
	}
	return ", only in white space"
}

func squeeze(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, s)
}

func numbered(lines []string, around int) string {
	var b strings.Builder
	for i := max(around-missContext, 0); i < min(around+missContext+1, len(lines)); i++ {
		fmt.Fprintf(&b, "\n%d\t%s", i+1, excerpt(lines[i]))
	}
	return b.String()
}

func excerpt(line string) string {
	if len(line) > maxExcerptBytes {
		line = string(cutRunes([]byte(line), maxExcerptBytes)) + "…"
	}
	return strings.ToValidUTF8(line, "\ufffd")
}
