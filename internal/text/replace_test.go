package text

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestReplaceKeepsEveryOtherByte(t *testing.T) {
	for name, c := range map[string]struct{ file, old, new, want string }{
		"no final newline": {"a\nb", "a", "x", "x\nb"},
		"CRLF":             {"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\nc\r\n"},
		"CRLF, last line":  {"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		"CRLF, from break": {"a\r\nb\r\n", "\nb", "", "a\r\n"},
		"CRLF in new text": {"a\r\n", "a", "a\r\nb", "a\r\nb\r\n"},
		"mixed endings":    {"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "A\nb\nc\nD\n", "A\r\nb\nc\r\nD\n"},
		"explicit CR":      {"a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"},
		"BOM":              {BOM + "a\n", "a", "é", BOM + "é\n"},
		"Latin-1":          {"caf\xe9 old\n", "old", "new", "caf\xe9 new\n"},
		"GBK":              {"\xd6\xd0\xce\xc4old\n", "old", "new", "\xd6\xd0\xce\xc4new\n"},
		"UTF-16LE":         {"\xff\xfea\x00\r\x00\n\x00", "a\n", "é\n", "\xff\xfe\xe9\x00\r\x00\n\x00"},
		"UTF-16BE":         {"\xfe\xff\x00a\x00b", "b", "c", "\xfe\xff\x00a\x00c"},
		"empty file":       {"", "", "a\n", "a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			edit, err := Replace([]byte(c.file), c.old, c.new, false)
			require.NoError(t, err)
			assert.Equal(t, c.want, string(edit.Content))
		})
	}
}

func TestReplaceExplainsRefusals(t *testing.T) {
	var long strings.Builder
	for i := 1; i <= 500; i++ {
		fmt.Fprintf(&long, "line %d;\n", i)
	}
	for name, c := range map[string]struct{ file, old, new, want string }{
		"twice":              {"a = 1\nb\na = 1\n", "a = 1", "x", "2 places; include more surrounding lines, or set replace_all:\n1\ta = 1\n3\ta = 1"},
		"overlapping":        {"aaa", "aa", "x", "2 places"},
		"spaces for a tab":   {"all:\n\tgo build\n", "all:\n    go build", "x", "line 2, where the file has a tab (\\t) and the text given has not:\n  file:  \"\\tgo build\""},
		"trailing space":     {"first \nsecond\n", "first\nsecond", "x", "line 1, only in white space"},
		"distant lines":      {long.String(), "line 2;\nline 400;", "x", "399\tline 399;"},
		"typo":               {"x\nreturn compute(total)\n", "return compute(totl)", "y", "2\treturn compute(total)"},
		"line numbers":       {"a\nb\n", "1\ta\n2\tb", "x", "Leave out the line numbers"},
		"already made":       {"x\nnew value\n", "old thing", "new value", "already at line 2"},
		"nothing like it":    {"a\n", "something else", "x", "read the file again"},
		"empty old text":     {"a\n", "", "x", "old_text is empty"},
		"no change":          {"a\n", "a", "a", "are the same"},
		"binary":             {"a\x00", "a", "b", "binary"},
		"UTF-8 into Latin-1": {"caf\xe9 old\n", "old", "é", "only ASCII"},
		"legacy byte copied": {"caf\xe9 old\n", "caf\ufffd old", "x", "match only the ASCII"},
		"half a GBK letter":  {"\x81Abc\n", "Abc", "xbc", "inside a two-byte character"},
		"broken UTF-16":      {"\xff\xfea\x00\x00\xd8", "a", "b", "not valid UTF-16"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Replace([]byte(c.file), c.old, c.new, false)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestReplaceAllIsTheSameWithEitherEnding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.StringMatching(`[ab\n]{0,20}\n[ab\n]{0,20}`).Draw(t, "file")
		old := rapid.StringMatching(`[ab\n]{1,3}`).Draw(t, "old")
		replacement := rapid.StringMatching(`[ab\n]{0,2}c\n?`).Draw(t, "new")
		ending := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "ending")
		edit, err := Replace([]byte(strings.ReplaceAll(file, "\n", ending)), old, replacement, true)
		if !strings.Contains(file, old) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, strings.Count(file, old), edit.Count)
		require.Equal(t, strings.ReplaceAll(strings.ReplaceAll(file, old, replacement), "\n", ending), string(edit.Content))
	})
}

func TestOverwriteKeepsTheFilesForm(t *testing.T) {
	for name, c := range map[string]struct{ old, content, want string }{
		"new file":     {"", "a\n", "a\n"},
		"BOM and CRLF": {BOM + "a\r\n", "x\ny\n", BOM + "x\r\ny\r\n"},
		"BOM given":    {BOM + "a\n", BOM + "x\n", BOM + "x\n"},
		"CRLF given":   {"a\n", "x\r\n", "x\r\n"},
		"mixed":        {"a\r\nb\nc\r\n", "a\nb\nc\nd\n", "a\r\nb\nc\r\nd\r\n"},
		"UTF-16":       {"\xff\xfea\x00", "b", "\xff\xfeb\x00"},
		"binary":       {"\x00\r\n", "é\n", "é\n"},
	} {
		got, err := Overwrite([]byte(c.old), c.content)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, string(got), name)
	}
	_, err := Overwrite([]byte("caf\xe9\n"), "caf\ufffd\n")
	assert.ErrorContains(t, err, "not UTF-8")
}

func FuzzReplace(f *testing.F) {
	f.Add([]byte("a\r\nb\nc\r"), "a\nb", "x\n", false)
	f.Add([]byte("\xff\xfea\x00"), "a", "b", true)
	f.Fuzz(func(t *testing.T, file []byte, old, replacement string, all bool) {
		original := bytes.Clone(file)
		if edit, err := Replace(file, old, replacement, all); err == nil {
			require.Positive(t, edit.Count)
		}
		require.Equal(t, original, file)
	})
}

func BenchmarkReplace80KB(b *testing.B) {
	for name, ending := range map[string]string{"LF": "\n", "CRLF": "\r\n"} {
		src := bytes.ReplaceAll(sourceOf80KB(), newline, []byte(ending))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := Replace(src, "\tvalue900 := compute(input, 900)", "\tvalue900 := 0", false)
				require.NoError(b, err)
			}
		})
	}
}
