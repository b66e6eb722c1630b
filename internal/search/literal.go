package search

import (
	"bytes"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// commonBytes are the bytes of source code, the most frequent first.
	commonBytes = " et\traisn0ol,c\"dpu.f)(xm1_g/hb=:2vy-TSAE{}CRI436kwP8ONLDM5F*;97B[]UV'G<>\\H&Wz#X+jqKY!|`%Z$QJ"
	maxProbes   = 16
	// maxCost is where probing stops being faster than the automaton alone.
	maxCost = 0.2
)

// A probe finds a literal by its rarest byte, which IndexByte seeks with vector instructions.
type probe struct {
	literal []byte
	fold    bool
	rare    byte
	offset  int // of rare in literal
	next    int // the last hit in the current buffer, which holds until it is passed
}

// probesFor returns probes of which every match of re trips one, or nil if there are no good ones.
func probesFor(re *syntax.Regexp) []probe {
	var best []probe
	consider := func(probes []probe) {
		if len(probes) > 0 && len(probes) <= maxProbes && cost(probes) < maxCost && (best == nil || cost(probes) < cost(best)) {
			best = probes
		}
	}
	switch re.Op {
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		for _, part := range strings.FieldsFunc(string(re.Rune), func(r rune) bool { return !findable(r, fold) }) {
			consider(literalProbes([]byte(part), fold))
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range re.Sub {
			consider(probesFor(sub))
		}
	case syntax.OpAlternate:
		var all []probe
		for _, sub := range re.Sub {
			probes := probesFor(sub)
			if probes == nil {
				return nil
			}
			all = append(all, probes...)
		}
		consider(all)
	}
	return best
}

// findable reports whether all that r matches has r's length in bytes.
// U+FFFD matches any invalid byte; k and s also fold to the Kelvin sign and the long s.
func findable(r rune, fold bool) bool {
	if r == utf8.RuneError {
		return false
	}
	return !fold || unicode.SimpleFold(r) == r || r < utf8.RuneSelf && !strings.ContainsRune("kKsS", r)
}

func literalProbes(literal []byte, fold bool) []probe {
	var best []probe
	for offset, b := range literal {
		probes := []probe{{literal: literal, fold: fold, rare: b, offset: offset}}
		if fold && b < utf8.RuneSelf && unicode.IsLetter(rune(b)) {
			probes = append(probes, probe{literal: literal, fold: true, rare: b ^ ('a' - 'A'), offset: offset})
		}
		if best == nil || cost(probes) < cost(best) {
			best = probes
		}
	}
	return best
}

// cost estimates the stops per byte searched. A short literal counts for more,
// since most of its stops go on to test a line.
func cost(probes []probe) (total float64) {
	for _, p := range probes {
		share := 0.001
		if rank := strings.IndexByte(commonBytes, p.rare); rank >= 0 {
			share = 0.8 / float64((rank+4)*(rank/16+4)) // about 5% for "e" and 0.1% for "Q"
		}
		total += share * (1 + 8/float64(len(p.literal)*len(p.literal)))
	}
	return total
}

// nextHit returns the first offset from on at which a literal starts, or len(b).
func nextHit(probes []probe, b []byte, from int) int {
	first := len(b)
	for i := range probes {
		p := &probes[i]
		if p.next < from {
			p.next = p.find(b, from)
		}
		first = min(first, p.next)
	}
	return first
}

func (p *probe) find(b []byte, from int) int {
	n := len(p.literal)
	for ; from+n <= len(b); from++ {
		i := bytes.IndexByte(b[from+p.offset:], p.rare)
		if from += i; i < 0 || from+n > len(b) {
			break
		}
		const caseBit = 'a' - 'A'
		if b[from]|caseBit != p.literal[0]|caseBit || b[from+n-1]|caseBit != p.literal[n-1]|caseBit {
			continue
		}
		if candidate := b[from : from+n]; bytes.Equal(candidate, p.literal) || p.fold && bytes.EqualFold(candidate, p.literal) {
			return from
		}
	}
	return len(b)
}
