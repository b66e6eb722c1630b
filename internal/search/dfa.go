package search

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

const (
	maxStates    = 2000    // 1 KiB each; past it the automaton starts afresh
	maxWideSteps = 100_000 // remembered steps on characters beyond ASCII

	unknown   = 0   // a step not yet worked out
	matched   = -1  // a step that completes a match
	lineStart = 256 // the first state; each is named by the offset of its row
)

// A dfa tells which lines match a program. It is built as the text needs it and
// costs one table look-up a byte, where package regexp takes tens of times longer.
type dfa struct {
	prog   *syntax.Prog
	table  []int32 // state + byte → state
	wide   map[[2]int32]int32
	states []state
	ids    map[string]int32
}

type state struct {
	previous rune     // stands for the character before: -1, a word character or another
	waiting  []uint32 // instructions to follow
}

func newDFA(prog *syntax.Prog) *dfa {
	d := &dfa{prog: prog}
	d.reset()
	return d
}

func (d *dfa) reset() {
	d.table, d.states = make([]int32, lineStart), make([]state, 1)
	d.wide, d.ids = make(map[[2]int32]int32), make(map[string]int32)
	d.intern(state{previous: -1})
}

func (d *dfa) intern(s state) int32 {
	key := make([]byte, 0, 1+3*len(s.waiting))
	key = append(key, byte(s.previous))
	for _, pc := range s.waiting {
		key = append(key, byte(pc), byte(pc>>8), byte(pc>>16))
	}
	id, ok := d.ids[string(key)]
	if !ok {
		id = int32(len(d.table))
		d.ids[string(key)] = id
		d.states, d.table = append(d.states, s), append(d.table, make([]int32, lineStart)...)
	}
	return id
}

// find returns an offset within the first matching line of b, or len(b).
func (d *dfa) find(b []byte) int {
	at, table := int32(lineStart), d.table
	for i := 0; i < len(b); i++ {
		next := table[int(at)+int(b[i])]
		if next > unknown {
			at = next
			continue
		}
		if next == unknown {
			r, size := utf8.DecodeRune(b[i:])
			next, i = d.step(at, r), i+size-1
			table = d.table
		}
		if next == matched {
			return i
		}
		at = next
	}
	if len(b) > 0 && b[len(b)-1] != '\n' && d.step(at, '\n') == matched {
		return len(b) - 1
	}
	return len(b)
}

// step works out and remembers where r leads from a state.
func (d *dfa) step(from int32, r rune) int32 {
	if to, ok := d.wide[[2]int32{from, r}]; ok {
		return to
	}
	s := d.states[from/lineStart]
	if len(d.states) > maxStates || len(d.wide) > maxWideSteps {
		d.reset()
		from = d.intern(s)
	}
	to := d.follow(s, r)
	if r < utf8.RuneSelf {
		d.table[from+r] = to
	} else {
		d.wide[[2]int32{from, r}] = to
	}
	return to
}

func (d *dfa) follow(s state, r rune) int32 {
	if r == '\n' || r == '\r' { // so that $ also holds in a CRLF file
		if _, match := d.advance(s, -1); match {
			return matched
		}
		if r == '\n' {
			return lineStart
		}
	}
	waiting, match := d.advance(s, r)
	switch {
	case match:
		return matched
	case syntax.IsWordChar(r):
		return d.intern(state{'a', waiting})
	}
	return d.intern(state{' ', waiting})
}

// advance runs the program over r, or over the end of the line if r is -1.
// It returns the instructions that come next, or that a match ended before r.
func (d *dfa) advance(s state, r rune) (waiting []uint32, match bool) {
	holds := syntax.EmptyOpContext(s.previous, r)
	seen := make([]bool, len(d.prog.Inst))
	stack := append(slices.Clone(s.waiting), uint32(d.prog.Start)) // a match may start anywhere
	for len(stack) > 0 {
		pc := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &d.prog.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^holds == 0 {
				stack = append(stack, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if r >= 0 && inst.MatchRune(r) {
				waiting = append(waiting, inst.Out)
			}
		}
	}
	slices.Sort(waiting)
	return slices.Compact(waiting), false
}
