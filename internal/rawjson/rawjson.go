// Package rawjson takes JSON apart and puts it together without decoding the
// values, so that what is relayed keeps its order, its numbers and its unknown fields.
package rawjson

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"unicode/utf8"
)

// An Object is a JSON object's members in order. Its methods never change it.
type Object []Member

// A Member is a key and its JSON value, which points into what was parsed.
type Member struct {
	Key   string
	Value []byte

	inner Object // Value's own members, if Parse came by them
}

// Parse checks that data is one JSON object, and splits it and the objects directly in it.
func Parse(data []byte) (Object, error) {
	s := scanner{data: data}
	object, ok := s.members(true)
	if err := s.finish(ok, "object"); err != nil {
		return nil, err
	}
	return object, nil
}

func (s *scanner) members(nested bool) (Object, bool) {
	object := make(Object, 0, 4)
	ok := s.object(func(key []byte) (ok bool) {
		member := Member{Key: Text(key)}
		first := s.space()
		start := s.at
		if nested && first == '{' {
			member.inner, ok = s.members(false)
		} else {
			ok = s.value()
		}
		member.Value = s.data[start:s.at:s.at]
		object = append(object, member)
		return ok
	})
	return object, ok
}

// Elements returns the values in an array, or none if data is no array.
func Elements(data []byte) (elements [][]byte) {
	s := scanner{data: data}
	ok := s.list('[', ']', func() bool {
		s.space()
		start := s.at
		ok := s.value()
		elements = append(elements, data[start:s.at:s.at])
		return ok
	})
	if !ok {
		return nil
	}
	return elements
}

// Objects returns the elements of an array of objects, up to one that is something else.
func Objects(data []byte) (objects []Object) {
	s := scanner{data: data}
	s.list('[', ']', func() bool {
		object, ok := s.members(true)
		if ok {
			objects = append(objects, object)
		}
		return ok
	})
	return objects
}

// member finds the last of that key, as most parsers do.
func (o Object) member(key string) Member {
	for _, member := range slices.Backward(o) {
		if member.Key == key {
			return member
		}
	}
	return Member{}
}

// Get returns a value, or nil if it is absent or null.
func (o Object) Get(key string) []byte {
	if value := o.member(key).Value; string(value) != "null" {
		return value
	}
	return nil
}

// Text returns a value that is a string, or else "".
func (o Object) Text(key string) string { return Text(o.Get(key)) }

// IsTrue reports whether a value is true.
func (o Object) IsTrue(key string) bool { return string(o.Get(key)) == "true" }

// Object returns a value that is an object, or else nil.
func (o Object) Object(key string) Object {
	member := o.member(key)
	if member.inner == nil && len(member.Value) > 0 && member.Value[0] == '{' {
		member.inner, _ = Parse(member.Value)
	}
	return member.inner
}

// With returns the object with a key set to a JSON value, or without the key if value is nil.
func (o Object) With(key string, value []byte) Object {
	changed := make(Object, 0, len(o)+1)
	for _, member := range o {
		if member.Key != key {
			changed = append(changed, member)
		} else if value != nil {
			changed, value = append(changed, Member{Key: key, Value: value}), nil
		}
	}
	if value != nil {
		changed = append(changed, Member{Key: key, Value: value})
	}
	return changed
}

// WithText is With for a string.
func (o Object) WithText(key, text string) Object { return o.With(key, Quote(text)) }

// Without returns the object less the keys that unwanted picks.
func (o Object) Without(unwanted func(key string) bool) Object {
	return slices.DeleteFunc(slices.Clone(o), func(member Member) bool { return unwanted(member.Key) })
}

// Append adds the object's JSON to buffer.
func (o Object) Append(buffer []byte) []byte {
	size := 2
	for _, member := range o {
		size += len(member.Key) + len(member.Value) + 4
	}
	buffer = append(slices.Grow(buffer, size+2), '{') // with room to end a message
	for i, member := range o {
		if i > 0 {
			buffer = append(buffer, ',')
		}
		buffer = append(append(AppendQuoted(buffer, member.Key), ':'), member.Value...)
	}
	return append(buffer, '}')
}

// JSON returns the object's JSON.
func (o Object) JSON() []byte { return o.Append(nil) }

// Array returns the JSON array of values.
func Array(values [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(values, []byte(",")), []byte("]"))
}

// Number returns the JSON of n.
func Number(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

// Quote returns the JSON of a string.
func Quote(text string) []byte { return AppendQuoted(nil, text) }

// AppendQuoted adds the JSON of a string to buffer. Bytes that are not UTF-8 become U+FFFD.
func AppendQuoted(buffer []byte, text string) []byte {
	if !utf8.ValidString(text) {
		text = string([]rune(text))
	}
	buffer = append(slices.Grow(buffer, len(text)+len(text)/4+8), '"')
	for data := []byte(text); len(data) > 0; {
		if len(data) >= 8 {
			// Copying all eight and taking some back is faster than a copy of each run.
			word := binary.LittleEndian.Uint64(data)
			plain := plainBytes(word)
			buffer = binary.LittleEndian.AppendUint64(buffer, word)
			if plain == 8 {
				data = data[8:]
				continue
			}
			buffer, data = buffer[:len(buffer)-8+plain], data[plain:]
		}
		switch c := data[0]; {
		case c == '"' || c == '\\':
			buffer = append(buffer, '\\', c)
		case c == '\n':
			buffer = append(buffer, `\n`...)
		case c == '\t':
			buffer = append(buffer, `\t`...)
		case c == '\r':
			buffer = append(buffer, `\r`...)
		case c < ' ':
			buffer = hex.AppendEncode(append(buffer, `\u00`...), data[:1])
		default:
			buffer = append(buffer, c)
		}
		data = data[1:]
	}
	return append(buffer, '"')
}

// Text returns the string that a JSON value is, or "" if it is something else.
func Text(value []byte) (text string) {
	switch {
	case len(value) < 2 || value[0] != '"':
	case bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value):
		text = string(value[1 : len(value)-1])
	default:
		_ = json.Unmarshal(value, &text)
	}
	return text
}

// TextStart is Text for about the first limit bytes, at no cost for the rest.
func TextStart(value []byte, limit int) string {
	if len(value) <= limit+2 {
		return Text(value)
	}
	// The cut may fall inside an escape.
	for end := limit + 1; end > max(0, limit-8); end-- {
		if text := Text(append(value[:end:end], '"')); text != "" && utf8.RuneStart(value[end]) {
			return text
		}
	}
	return ""
}

// ReplaceTexts returns valid JSON with each string, keys too, put through
// replace. One that stays the same keeps its spelling.
func ReplaceTexts(data []byte, replace func(string) string) []byte {
	var out []byte
	copied := 0
	for s := (scanner{data: data}); ; {
		next := bytes.IndexByte(data[s.at:], '"')
		start := s.at + next
		if s.at = start; next < 0 || !s.text() {
			break
		}
		text := Text(data[start:s.at])
		if replaced := replace(text); replaced != text {
			out, copied = AppendQuoted(append(out, data[copied:start]...), replaced), s.at
		}
	}
	if out == nil {
		return data
	}
	return append(out, data[copied:]...)
}

// RepeatedKey returns a key that some object in data has twice. Parsers disagree on which of the two counts.
func RepeatedKey(data []byte) (repeated string, found bool) {
	s := scanner{data: data}
	var value func() bool
	value = func() bool {
		switch s.space() {
		case '[':
			return s.list('[', ']', value)
		case '{':
			seen := map[string]bool{}
			return s.object(func(key []byte) bool {
				repeated = Text(key)
				found, seen[repeated] = seen[repeated], true
				return !found && value()
			})
		}
		return s.value()
	}
	value()
	return repeated, found
}

// Flatten replaces, in place, the line breaks in valid JSON, where they can only be white space.
func Flatten(data []byte) []byte {
	for _, c := range [...]byte{'\n', '\r'} {
		for rest := data; ; {
			i := bytes.IndexByte(rest, c)
			if i < 0 {
				break
			}
			rest[i], rest = ' ', rest[i+1:]
		}
	}
	return data
}

// Canonical returns one spelling for all JSON texts of the same value, indented for a person. It is nil for invalid JSON.
func Canonical(data []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // what was decoded can be encoded
	return out.Bytes()
}

// Marshal is json.Marshal, but leaves <, > and & as they are.
func Marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
