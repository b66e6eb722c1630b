package rawjson

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strings"
)

// MaxDepth is how deeply values may nest.
const MaxDepth = 1000

// A scanner checks JSON and finds where its values lie. It exists because a
// relayed message is read only once, and encoding/json takes a call per byte for that.
type scanner struct {
	data    []byte
	at      int
	depth   int
	tooDeep bool
}

// finish turns the outcome of scanning a whole text into an error.
func (s *scanner) finish(ok bool, wanted string) error {
	switch s.space(); {
	case s.tooDeep:
		return fmt.Errorf("JSON may nest at most %d levels", MaxDepth)
	case ok && s.at == len(s.data):
		return nil
	case s.at == 0:
		return errors.New("expected a JSON " + wanted)
	}
	return fmt.Errorf("invalid JSON near byte %d", s.at)
}

// space skips white space, and returns the next byte, or 0 at the end.
func (s *scanner) space() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.at < len(s.data) && s.data[s.at] == c {
		s.at++
		return true
	}
	return false
}

func (s *scanner) token(c byte) bool { return s.space() == c && s.take(c) }

func (s *scanner) value() bool {
	switch s.space() {
	case '"':
		return s.text()
	case '{':
		return s.object(func([]byte) bool { return s.value() })
	case '[':
		return s.list('[', ']', s.value)
	}
	for _, word := range [...]string{"true", "false", "null"} {
		if bytes.HasPrefix(s.data[s.at:], []byte(word)) {
			s.at += len(word)
			return true
		}
	}
	return s.number()
}

func (s *scanner) list(open, end byte, item func() bool) bool {
	if s.depth++; s.depth > MaxDepth {
		s.tooDeep = true
		return false
	}
	if !s.token(open) {
		return false
	}
	for first := true; !s.token(end); first = false {
		if !first && !s.token(',') || !item() {
			return false
		}
	}
	s.depth--
	return true
}

// object calls value to scan the value of each quoted key.
func (s *scanner) object(value func(key []byte) bool) bool {
	return s.list('{', '}', func() bool {
		if s.space() != '"' {
			return false
		}
		start := s.at
		if !s.text() {
			return false
		}
		key := s.data[start:s.at]
		return s.token(':') && value(key)
	})
}

func (s *scanner) number() bool {
	digits := func() bool {
		start := s.at
		for s.at < len(s.data) && s.data[s.at]-'0' <= 9 {
			s.at++
		}
		return s.at > start
	}
	s.take('-')
	if !s.take('0') && !digits() || s.take('.') && !digits() {
		return false
	}
	if s.take('e') || s.take('E') {
		_ = s.take('+') || s.take('-')
		return digits()
	}
	return true
}

// text scans the string that starts here.
func (s *scanner) text() bool {
	data := s.data
	for at := plainUntil(data, s.at+1); at < len(data); at = plainUntil(data, at) {
		switch rest := data[at:]; {
		case rest[0] == '"':
			s.at = at + 1
			return true
		case rest[0] != '\\' || len(rest) < 2:
			return false
		case rest[1] == 'n' || rest[1] == '"' || strings.IndexByte(`\/bfrt`, rest[1]) >= 0:
			at += 2
		case rest[1] == 'u' && len(rest) >= 6 && isHex(rest[2]) && isHex(rest[3]) && isHex(rest[4]) && isHex(rest[5]):
			at += 6
		default:
			return false
		}
	}
	return false
}

func isHex(c byte) bool { return c-'0' <= 9 || (c|0x20)-'a' <= 5 }

// plainUntil returns where the next quote, backslash or control character is, looking at eight bytes at a time.
func plainUntil(data []byte, at int) int {
	for ; at+8 <= len(data); at += 8 {
		if plain := plainBytes(binary.LittleEndian.Uint64(data[at:])); plain < 8 {
			return at + plain
		}
	}
	for at < len(data) && data[at] != '"' && data[at] != '\\' && data[at] >= ' ' {
		at++
	}
	return at
}

// plainBytes is [plainUntil] for the eight bytes of a little-endian word.
func plainBytes(word uint64) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	// A byte below 0x80 gains its high bit from a subtraction only by borrowing.
	return bits.TrailingZeros64((((word^'"'*ones)-ones)|((word^'\\'*ones)-ones)|(word-' '*ones))&^word&highs) / 8
}
