package clientconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// samples are files as people keep them. Every comment says "note".
var samples = []struct{ name, text string }{
	{"empty.json", ""},
	{"bare.json", "{}"},
	{"line.json", `{"a":{"b":1,"list":["x"]},"big":12345678901234567890}`},
	{"tabs.json", "\xef\xbb\xbf{\r\n\t\"a\": {\r\n\t\t\"b\": \"é\" // note\r\n\t},\r\n\t\"list\": []\r\n}\r\n"},
	{"commas.json", "// note\n{\n  /* note */\n  \"a\": {\"c\": [1, 2,],}, // note\n  \"list\": [\n    \"x\", // note\n  ],\n} // note"},
	{"empty.toml", ""},
	{"tables.toml", "# note\nmodel = 'm'\n\n[a]\n# note\nb = 1\nlist = [\n 'x',\n]\n\n[a.c]\nb = \"\"\"\n[z]\n\"\"\"\n\n[other]\nb = 1.5"},
	{"dotted.toml", "# note\r\na.b = true\r\nc = { b = 1, list = [] }\r\n[[other]]\r\nb = 1979-05-27\r\n"},
}

func write(t require.TestingT, path, text string) *File {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o640))
	f, err := Open(path)
	require.NoError(t, err)
	return f
}

func read(t require.TestingT, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// editAtRandom makes edits that fit the file, all of which must succeed.
func editAtRandom(t *rapid.T, f *File) {
	tables := rapid.SampledFrom([]Key{{}, {"a"}, {"new"}, {"new", "odd name.é"}})
	values := rapid.OneOf(rapid.String().AsAny(), rapid.Int32().AsAny(), rapid.Just[any](map[string]any{"k": []string{"v"}, "t": map[string]bool{"on": true}}))
	for range rapid.IntRange(1, 6).Draw(t, "edits") {
		table := tables.Draw(t, "table")
		key := table.Child(rapid.SampledFrom([]string{"b", "c", "d"}).Draw(t, "name"))
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			require.NoError(t, f.Set(key, values.Draw(t, "value")))
		case 1:
			require.NoError(t, f.Delete(key))
		case 2:
			require.NoError(t, f.Append(table.Child("list"), values.Draw(t, "value")))
		case 3:
			require.NoError(t, f.Remove(table.Child("list"), "x"))
		}
	}
}

func TestEditsKeepCommentsAndRevertToTheSameBytes(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		sample := rapid.SampledFrom(samples).Draw(t, "sample")
		path, journal := filepath.Join(dir, sample.name), Journal{dir, "test"}
		f := write(t, path, sample.text)
		for range 2 {
			editAtRandom(t, f)
			require.NoError(t, journal.Save(f))
		}
		saved := read(t, path)
		assert.Equal(t, strings.Count(sample.text, "note"), strings.Count(saved, "note"))
		if strings.Contains(sample.text, "\r\n") {
			assert.Equal(t, strings.Count(saved, "\n"), strings.Count(saved, "\r\n"))
		}
		_, err := journal.Revert(path, nil)
		require.NoError(t, err)
		assert.Equal(t, sample.text, read(t, path))
	})
}

func TestRevertKeepsLaterChanges(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		sample := rapid.SampledFrom(samples).Draw(t, "sample")
		path, journal := filepath.Join(dir, sample.name), Journal{dir, "test"}
		f := write(t, path, sample.text)
		wanted := with(f.settings, Key{"later"}, true)
		editAtRandom(t, f)
		require.NoError(t, journal.Save(f))
		require.NoError(t, f.Set(Key{"later"}, true))
		require.NoError(t, f.write())

		_, err := journal.Revert(path, nil)
		require.NoError(t, err)
		f, err = Open(path)
		require.NoError(t, err)
		assert.Equal(t, wanted, f.settings)
	})
}

func TestSaveKeepsModeAndLinkAndStoresNoOtherSetting(t *testing.T) {
	dir := t.TempDir()
	target, link, journal := filepath.Join(dir, "dotfile"), filepath.Join(dir, "my settings.json"), Journal{dir, "test"}
	write(t, target, "{\n    \"key\": \"dummy-secret\" // note\n}\n")
	require.NoError(t, os.Symlink(target, link))
	f, err := Open(link)
	require.NoError(t, err)
	require.NoError(t, f.Append(Key{"a", "list"}, "x && y"))
	require.NoError(t, journal.Save(f))

	assert.Equal(t, "{\n    \"key\": \"dummy-secret\", // note\n    \"a\": {\n        \"list\": [\n            \"x && y\"\n        ]\n    }\n}\n", read(t, target))
	info, err := os.Stat(target)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o640), info.Mode())
	entry, err := journal.load(link)
	require.NoError(t, err)
	assert.Equal(t, " // note", string(entry.Edits[0].Splice.Old))
	assert.NotContains(t, read(t, journal.pathFor(link)), "dummy-secret")
}

func TestSaveRefusesAFileThatChangedMeanwhile(t *testing.T) {
	dir := t.TempDir()
	f := write(t, filepath.Join(dir, "a.json"), "{}")
	require.NoError(t, f.Set(Key{"a"}, 1))
	write(t, f.Path, `{"b": 2}`)
	assert.ErrorContains(t, Journal{dir, "test"}.Save(f), "changed meanwhile")
	assert.Equal(t, `{"b": 2}`, read(t, f.Path))
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	for name, c := range map[string][2]string{
		"cut.json": {"{\n\"a\": ", "line 3"}, "list.json": {"[]", "one JSON object"}, "null.json": {"null", "one JSON object"},
		"wide.json": {"\xff\xfe{\x00}\x00", "UTF-16"}, "cut.toml": {"a = 1\n[b", "line 2"},
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(c[0]), 0o600))
		_, err := Open(path)
		assert.ErrorContains(t, err, c[1], name)
	}
}

func TestEveryClientListsWhatWasAdded(t *testing.T) {
	for _, name := range Names() {
		dir := t.TempDir()
		list, journal := Client(name).ProjectServers(dir), Journal{dir, "test"}
		f, err := Open(list.Path)
		require.NoError(t, err)
		require.NoError(t, list.AddProgram(f, "ours", []string{"/my bin/x", "serve"}))
		require.NoError(t, journal.Save(f))

		f, err = Open(list.Path)
		require.NoError(t, err)
		servers, err := list.Servers(f)
		require.NoError(t, err)
		require.Len(t, servers, 1)
		assert.Equal(t, []any{"ours", "stdio", "/my bin/x", []string{"serve"}, 0}, []any{servers[0].Name, servers[0].Type, servers[0].Command, servers[0].Args, len(servers[0].Other)})
		_, err = journal.Revert(list.Path, nil)
		require.NoError(t, err)
		assert.NoFileExists(t, list.Path)
	}
}

func FuzzEdit(f *testing.F) {
	for _, sample := range samples {
		f.Add(strings.TrimPrefix(sample.text, byteOrderMark), strings.HasSuffix(sample.name, "toml"))
	}
	f.Fuzz(func(t *testing.T, source string, isTOML bool) {
		file := &File{syntax: jsonSyntax{}, text: []byte(source)}
		if isTOML {
			file.syntax = tomlSyntax{}
		}
		var err error
		if file.settings, err = file.syntax.decode(file.text); err != nil {
			return
		}
		// An edit may be refused; those that are made must be reversible.
		_, _, _, _ = file.Set(Key{"a", "d"}, 1), file.Append(Key{"list"}, "y"), file.Remove(Key{"list"}, "x"), file.Delete(Key{"a", "b"})
		for i := len(file.edits) - 1; i >= 0; i-- {
			require.NoError(t, file.takeBack(file.edits[i]))
		}
		require.Equal(t, source, string(file.text))
	})
}
