package rawjson

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

func FuzzParseAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` {"a" : [1, -0.5e+3, true, null, {"b":"\u00e9\n\"long enough for a word\\"}], "a":{"c":{}}} `, `{"a":01}`, `{"a":"\x"}`,
		"{\"a\":\"12345678\t\"}", `{"a":1,}`, `{"a":[1,]}`, `{,}`, `[]`, `{"a":1}x`, `{"a":"\ud83d\ude00 é"}`, `{"a":-}`, "{}\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > MaxDepth {
			return
		}
		var want map[string]json.RawMessage
		valid := json.Unmarshal(data, &want) == nil && want != nil
		object, err := Parse(data)
		require.Equal(t, valid, err == nil, "%v", err)
		if !valid {
			return
		}
		for key, value := range want {
			require.Equal(t, string(value), string(object.member(key).Value))
		}
		require.Equal(t, string(Canonical(data)), string(Canonical(Flatten(object.JSON()))))
		require.Equal(t, data, ReplaceTexts(data, func(text string) string { return text }))
		require.True(t, json.Valid(ReplaceTexts(data, func(text string) string { return text + `"` })))
	})
}

func TestQuoteAgreesWithTheStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"plain text", `\`, `"`, "\n", "\r", "\t", "\x00", "\x1f", "\x7f", "é", "\xff", "\xe2\x82", "\u2028"})).Draw(t, "parts"), "")
		theirs, err := json.Marshal(text)
		require.NoError(t, err)
		require.Equal(t, string(Canonical(theirs)), string(Canonical(Quote(text))))
	})
}

func TestTextStartIsAPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("a\\\"\n\x01é😀"))).Draw(t, "text")
		limit := rapid.IntRange(16, 40).Draw(t, "limit")
		start := TextStart(Quote(text), limit)
		require.True(t, strings.HasPrefix(text, start), "%q", start)
		require.Equal(t, text == "", start == "")
	})
}

func TestNestingIsBounded(t *testing.T) {
	_, err := Parse(append([]byte(`{"a":`), bytes.Repeat([]byte("["), 1<<20)...))
	require.ErrorContains(t, err, "nest at most")
}

func TestRepeatedKey(t *testing.T) {
	key, found := RepeatedKey([]byte(`{"a":[{"b":1,"\u0062":2}]}`))
	require.True(t, found)
	require.Equal(t, "b", key)
	_, found = RepeatedKey([]byte(`{"a":{"a":1},"b":{"a":2}}`))
	require.False(t, found)
}

func TestEditsKeepTheRest(t *testing.T) {
	object, err := Parse([]byte(`{"z":9007199254740993,"name":"a","x":{"y" : 1.0},"name":"b"}`))
	require.NoError(t, err)
	require.Equal(t, `{"z":9007199254740993,"name":"c","x":{"y" : 1.0},"new":1}`, string(object.WithText("name", "c").With("new", Number(1)).JSON()))
	require.Equal(t, "b", object.Text("name"))
}
