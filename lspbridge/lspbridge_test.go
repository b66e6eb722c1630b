package lspbridge

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sourcegraph/go-lsp"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

// anyText has characters of one to four bytes, and both line endings.
var anyText = rapid.StringMatching(`([a_ \té日😀]|\n|\r\n){0,30}`)

// boundaries returns the offsets that a position can name: not those within a character or a line ending.
func boundaries(text string) (offsets []int) {
	for offset := range text + " " {
		if !strings.HasSuffix(text[:offset], "\r") {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

func at(line, character int) lsp.Position { return lsp.Position{Line: line, Character: character} }

func TestOffsetsPositionsAndColumnsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &source{text: anyText.Draw(t, "text")}
		for _, offset := range boundaries(s.text) {
			before := strings.Split(s.text[:offset], "\n")
			start := []rune(before[len(before)-1])
			position := at(len(before)-1, len(utf16.Encode(start)))
			require.Equal(t, position, s.position(offset))
			require.Equal(t, offset, s.offset(position))

			place := s.place(position)
			require.Equal(t, []int{len(before), len(start) + 1}, []int{place.Line, place.Column})
			back, ok := s.atColumn(place.Line, place.Column)
			require.True(t, ok)
			require.Equal(t, position, back)
		}
	})
}

func TestPositionsOutsideTheText(t *testing.T) {
	s := &source{text: "a😀\r\nb"}
	for position, offset := range map[lsp.Position]int{at(0, 99): 5, at(0, 2): 5, at(0, -1): 0, at(9, 0): 8, at(-1, 0): 8} {
		require.Equal(t, offset, s.offset(position), position)
	}
	for _, column := range []int{0, 4} {
		_, ok := s.atColumn(1, column)
		require.False(t, ok, column)
	}
}

func TestEditsApplyInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &source{text: anyText.Draw(t, "text")}
		cuts := slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.SampledFrom(boundaries(s.text)), rapid.ID).Draw(t, "cuts")))
		wanted := s.text
		var edits []lsp.TextEdit
		for i := len(cuts) - 2; i >= 0; i -= 2 {
			edit := lsp.TextEdit{Range: lsp.Range{Start: s.position(cuts[i]), End: s.position(cuts[i+1])}, NewText: anyText.Draw(t, "new")}
			wanted, edits = wanted[:cuts[i]]+edit.NewText+wanted[cuts[i+1]:], append(edits, edit, edit)
		}
		got, err := s.apply(rapid.Permutation(edits).Draw(t, "edits"))
		require.NoError(t, err)
		require.Equal(t, wanted, got)
	})
}

func TestUnsoundEditsAreRefused(t *testing.T) {
	for name, ranges := range map[string][]lsp.Range{
		"overlapping": {{Start: at(0, 0), End: at(0, 2)}, {Start: at(0, 1), End: at(0, 3)}},
		"backwards":   {{Start: at(0, 2), End: at(0, 1)}},
		"past":        {{Start: at(5, 0), End: at(5, 1)}},
		"before":      {{Start: at(-1, 0), End: at(-1, 0)}},
	} {
		var edits []lsp.TextEdit
		for _, r := range ranges {
			edits = append(edits, lsp.TextEdit{Range: r})
		}
		_, err := (&source{text: "abc\n"}).apply(edits)
		require.Error(t, err, name)
	}
}

func TestWordsAreWhole(t *testing.T) {
	s := &source{text: "sum sums _sum $sum sumé 😀sum(sum)"}
	require.Equal(t, []int{0, 29, 33}, slices.Collect(occurrences(s.text, "sum")))
	require.Equal(t, "sumé", s.wordAt(at(0, 20)))
	require.Equal(t, "sum", s.wordAt(at(0, 3)))
}

func TestPathsSurviveAsURIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := rapid.StringMatching(`(/[a %#?:+\\é😀\n]{1,5}){1,3}`).Draw(t, "path")
		require.Equal(t, path, pathOf(uriOf(path)))
	})
	for uri, path := range map[lsp.DocumentURI]string{"file:///a/%40b/../c%20d": "/a/c d", "jdt://contents/A.class": "", "file:a": "", "file:///%zz": ""} {
		require.Equal(t, path, pathOf(uri))
	}
}

func TestNamesInEveryNotation(t *testing.T) {
	for text, wanted := range map[string]string{
		"Parser.Parse": "Parser.Parse", "(*Parser[T]).Parse": "Parser.Parse", "Parser<A<B>>::parse": "Parser.parse", "Parser#parse": "Parser.parse",
		"parse(java.lang.String)": "parse", "impl<T> Read for &Parser<T>": "Parser", "func  größe": "größe", "": "", "..": "",
	} {
		require.Equal(t, wanted, parseName(text).String(), text)
	}
	method := symbol{name: parseName("Parser.Parse")}
	for text, means := range map[string]bool{"Parse": true, "syntax.Parser.Parse": true, "other.Parser.Parse": false, "Lexer.Parse": false, "Parser": false, "": false} {
		require.Equal(t, means, parseName(text).names(method, "/work/syntax/parser.go"), text)
	}
}

func decoded[T any](t *testing.T, text string) (value T) {
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

const (
	nameRange  = `{"start":{"line":1,"character":5},"end":{"line":1,"character":8}}`
	wholeRange = `{"start":{"line":1,"character":0},"end":{"line":2,"character":1}}`
	location   = `{"uri":"file:///a","range":` + nameRange + `}`
	nested     = `[{"name":"T","kind":5,"children":[{"name":"run","kind":6,"range":` + wholeRange + `,"selectionRange":` + nameRange + `}]}]`
	flat       = `[{"name":"run","kind":6,"containerName":"T","location":{"uri":"file:///a","range":` + wholeRange + `}}]`
	outlined   = "class T {\nvoid run() {\n}}"
)

func TestRepliesOfEveryShapeMeanTheSame(t *testing.T) {
	for _, text := range []string{location, "[" + location + "]", `[{"targetUri":"file:///a","targetRange":` + wholeRange + `,"targetSelectionRange":` + nameRange + `}]`} {
		require.Equal(t, decoded[lsp.Location](t, location), decoded[oneOrMany[link]](t, text)[0].location())
	}
	require.Empty(t, decoded[oneOrMany[link]](t, "null"))
	for _, text := range []string{`"a\nb"`, `{"kind":"markdown","value":"a\nb\n"}`, `[{"language":"go","value":"a"},"b"]`} {
		require.Equal(t, "a\nb", decoded[hoverReply](t, `{"contents":`+text+`}`).String())
	}
	for _, text := range []string{`{"code":7,"message":"m"}`, `{"code":"7","message":{"value":"m"}}`} {
		require.Equal(t, diagnostic{Code: "7", Message: "m"}, decoded[diagnostic](t, text))
	}
	for _, text := range []string{nested, flat} {
		symbols := flatten(&source{text: outlined}, decoded[[]symbolReply](t, text), symbol{})
		last := symbols[len(symbols)-1]
		require.Equal(t, []any{"T.run", at(1, 5)}, []any{last.name.String(), last.at})
	}
	const edits = `[{"newText":"x","range":` + nameRange + `}]`
	for _, text := range []string{`{"changes":{"file:///a":` + edits + `}}`, `{"documentChanges":[{"textDocument":{"uri":"file:///a","version":null},"edits":` + edits + `}]}`} {
		files, err := decoded[workspaceEdit](t, text).byFile()
		require.NoError(t, err)
		require.Equal(t, decoded[[]lsp.TextEdit](t, edits), files["file:///a"])
	}
	_, err := decoded[workspaceEdit](t, `{"documentChanges":[{"kind":"delete","uri":"file:///a"}]}`).byFile()
	require.ErrorContains(t, err, "nothing was changed")
	offered := decoded[capabilities](t, `{"a":true,"b":{},"c":false,"d":null}`)
	require.Equal(t, []bool{true, true, false, false, false}, []bool{offered.has("a"), offered.has("b"), offered.has("c"), offered.has("d"), offered.has("e")})
}

func TestOnlyNewProblemsAreNew(t *testing.T) {
	problem := func(line int, source string) Problem {
		return Problem{Line: line, Source: source, Severity: "error", Message: "undefined"}
	}
	before := []Problem{problem(1, "old()")}
	require.Empty(t, newProblems(before, []Problem{problem(9, "  old()"), {Severity: "note"}}), "it has moved")
	require.Empty(t, newProblems(before, []Problem{problem(1, "old() // why")}), "its line was edited")
	require.Equal(t, []Problem{problem(1, "fresh()")}, newProblems(before, []Problem{problem(1, "fresh()"), problem(2, "old()")}))
}

func TestOnlyWorkThatAnswersDependOnIsWaitedFor(t *testing.T) {
	for name, busy := range map[string]string{"pyright": "", "clangd": "working"} {
		h := &handler{instance: newInstance(&View{}, project{server: &Server{habits: habitsOf(name)}})}
		h.notice("window/logMessage", []byte(`{"message":"Found 3 source files"}`))
		h.notice("$/progress", []byte(`{"token":"t","value":{"kind":"begin","title":""}}`))
		require.Equal(t, busy, h.busy(), name)
	}
}

func TestBackOffDoublesUpToAMinute(t *testing.T) {
	require.Equal(t, []time.Duration{0, time.Second, 2 * time.Second, time.Minute}, []time.Duration{backOff(1), backOff(2), backOff(3), backOff(1000)})
}

func TestConfiguredServerReplacesItsNamesake(t *testing.T) {
	servers := Servers(map[string]config.LanguageServer{"gopls": {Command: []string{"mine"}}})
	require.Len(t, servers, len(builtIn()))
	require.Equal(t, config.LanguageServer{Command: []string{"mine"}, Roots: []string{"go.work", "go.mod"}}, servers[0].LanguageServer)
	require.True(t, servers[0].followsEvents)
}

func framed(body string) string { return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body) }

// readAll returns the messages in input, and the fault that the stream reported.
func readAll(input string) (messages []json.RawMessage, fault error) {
	s := newStream(strings.NewReader(input), func(err error) { fault = err })
	for {
		var message json.RawMessage
		if s.ReadObject(&message) != nil {
			return messages, fault
		}
		messages = append(messages, message)
	}
}

func TestFraming(t *testing.T) {
	messages, fault := readAll(framed(`{"a":"é"}`) + "a banner\ncontent-length:2\nContent-Type: x\n\n{}" + framed("{}")[:20])
	require.NoError(t, fault, "the process's end says more than a message that was cut short")
	require.Equal(t, []json.RawMessage{[]byte(`{"a":"é"}`), []byte("{}")}, messages)
	for input, said := range map[string]string{
		"Content-Length: 99999999999\r\n\r\n": "the limit is", "Content-Length: x\r\n\r\n": "announced", framed("null"): "not JSON-RPC", framed("[{}]"): "not JSON-RPC",
		"Content-Length: -1" + strings.Repeat("\r\n", 20): "not the language server protocol", strings.Repeat("x", 1<<17): "not the language server protocol",
		strings.Repeat(framed("{}"), 3*floodMessages): "flood",
	} {
		_, fault := readAll(input)
		require.ErrorContains(t, fault, said)
	}
	s := newStream(io.MultiReader(), func(err error) { fault = err })
	for range maxUnread {
		require.NoError(t, s.WriteObject(nil))
	}
	require.Error(t, s.WriteObject(nil))
	require.ErrorContains(t, fault, "does not read")
}

func FuzzFraming(f *testing.F) {
	f.Add(framed("{}") + framed(`{"id":1}`))
	f.Add("Content-Length: 3\n\nContent-Length: -3\r\n\r\n{")
	f.Fuzz(func(t *testing.T, input string) {
		messages, _ := readAll(input)
		for _, message := range messages {
			require.Contains(t, input, string(message))
			require.EqualValues(t, '{', message[0])
		}
	})
}

// FuzzReplies reads one reply as each kind, about a text that it need not fit.
func FuzzReplies(f *testing.F) {
	for _, reply := range []string{
		nested, flat, location, `{"contents":["a",{"value":"b"}]}`, `[{"newText":"x","range":` + wholeRange + `}]`,
		`{"uri":"file:///a","version":1,"diagnostics":[{"code":1,"range":` + nameRange + `}]}`, `{"token":1,"value":{"kind":"begin"}}`,
		`[{"name":"f","kind":12,"range":{"start":{"line":-9},"end":{"line":9000000000000}},"selectionRange":{"start":{"line":-9000000000000}}}]`,
	} {
		f.Add(reply, outlined)
	}
	f.Fuzz(func(t *testing.T, reply, text string) {
		s, data := &source{text: text}, []byte(reply)
		var links oneOrMany[link]
		_ = json.Unmarshal(data, &links)
		for _, link := range links {
			place := s.place(link.location().Range.Start)
			require.LessOrEqual(t, place.Column, utf8.RuneCountInString(place.Source)+1)
			require.Contains(t, text, s.wordAt(link.location().Range.Start))
		}
		var symbols []symbolReply
		_ = json.Unmarshal(data, &symbols)
		outline := flatten(s, symbols, symbol{})
		for _, symbol := range outline {
			require.NotContains(t, symbol.item(s).Name, "\x1b")
			require.LessOrEqual(t, bodyStart(s, symbol), symbol.whole.End.Line)
		}
		var edits []lsp.TextEdit
		if json.Unmarshal(data, &edits) == nil && utf8.ValidString(text) {
			edited, _ := s.apply(edits)
			require.True(t, utf8.ValidString(edited))
		}
		h := &handler{instance: newInstance(&View{}, project{server: &Server{}})}
		for _, method := range []string{"textDocument/publishDiagnostics", "$/progress", "experimental/serverStatus", "window/showMessage", "workspace/configuration", "client/registerCapability"} {
			h.notice(method, data)
			h.answer(method, data)
		}
		require.Empty(t, h.published, "no file is open")
		require.NotContains(t, h.busy()+h.trouble, "\x1b")
	})
}

func FuzzParseName(f *testing.F) {
	f.Add("(*Parser[T]).Parse")
	f.Add("impl<T> a::B for c#d(e)")
	f.Fuzz(func(t *testing.T, text string) {
		for _, part := range parseName(text) {
			require.Regexp(t, `^[^.:#/ (<\[]+$`, part)
			require.Regexp(t, wordPattern(part), " "+part+" ")
		}
	})
}

func TestTheManualNamesEveryServer(t *testing.T) {
	manual, err := os.ReadFile("../docs/lsp.md")
	require.NoError(t, err)
	for _, server := range builtIn() {
		require.Contains(t, string(manual), "`"+server.Name+"`")
	}
}
