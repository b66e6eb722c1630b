package patch

import (
	"io/fs"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type files = map[string]string

func applyTo(before files, src string) (files, error) {
	p, err := Parse(src)
	if err != nil {
		return nil, err
	}
	changes, err := p.Apply(func(path string) (*File, error) {
		if data, ok := before[path]; ok {
			return &File{path, 0o644, []byte(data)}, nil
		}
		return nil, nil
	})
	after := maps.Clone(before)
	for _, c := range changes {
		if c.Old != nil {
			delete(after, c.Old.Path)
		}
		if c.New != nil {
			after[c.New.Path] = string(c.New.Data)
		}
	}
	return after, err
}

const names = "--- a/f\n+++ b/f\n"

func update(body string) string {
	return "*** Begin Patch\n*** Update File: f\n" + body + "*** End Patch\n"
}

var edits = map[string]struct{ before, patch, want string }{
	"no final newline":     {"a\nb", names + "@@ -1 +1 @@\n-a\n+x\n", "x\nb"},
	"final blank line":     {"a\nb\n\n", update("-a\n+x\n"), "x\nb\n\n"},
	"append to unended":    {"a", update("@@\n a\n+b\n"), "a\nb"},
	"append, CRLF":         {"a\r\nb", update("+c\n"), "a\r\nb\r\nc"},
	"newline added":        {"a", names + "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n", "a\n"},
	"wrong counts":         {"a\nb\nc\n", names + "@@ -40,1 +41,9 @@\n a\n-b\n+x\n c\n", "a\nx\nc\n"},
	"no numbers":           {"a\n\nb\n", names + "@@ ... @@\n a\n\n-b\n+x\n\n", "a\n\nx\n"},
	"lost context space":   {"a\nb\nc\n", names + "@@ -1 +1 @@\n-a\nb\n-c\n", "b\n"},
	"number breaks a tie":  {"a\na\n", names + "@@ -2 +2 @@\n-a\n+x\n", "a\nx\n"},
	"hunks out of order":   {"a\nb\n", names + "@@\n-b\n+y\n@@\n-a\n+x\n", "x\ny\n"},
	"fence and prose":      {"a\n", "Here:\n```diff\n" + names + "@@\n-a\n+x\n```\n- done\n", "x\n"},
	"CRLF file":            {"a\r\nb\r\n", names + "@@\n a\n+x\n b\n", "a\r\nx\r\nb\r\n"},
	"CRLF patch":           {"a\n", "--- f\r\n+++ f\r\n@@\r\n-a\r\n+x\r\n", "x\n"},
	"BOM":                  {"\ufeffa\n", update("-a\n+x\n"), "\ufeffx\n"},
	"UTF-16":               {"\xff\xfea\x00\n\x00", update("-a\n+x\n"), "\xff\xfex\x00\n\x00"},
	"context keeps spaces": {"a \nb\n", update(" a\n-b\n+x\n"), "a \nx\n"},
	"diff -u":              {"a\n", "--- f.orig\t2020-01-01\n+++ f\t2020-01-02\n@@ -1 +1 @@\n-a\n+x\n", "x\n"},
	"anchors":              {"A:\n f:\n  1\nB:\n f:\n  1\n", update("@@ B:\n@@ f:\n-  1\n+  2\n"), "A:\n f:\n  1\nB:\n f:\n  2\n"},
	"end of file":          {"a\nb\na\n", update("-a\n+x\n*** End of File\n"), "a\nb\nx\n"},
	"heredoc":              {"a\n", "apply_patch <<'EOF'\n" + update("-a\n+x\n") + "EOF\n", "x\n"},
}

func TestApplyEdits(t *testing.T) {
	for name, c := range edits {
		t.Run(name, func(t *testing.T) {
			after, err := applyTo(files{"f": c.before}, c.patch)
			require.NoError(t, err)
			assert.Equal(t, files{"f": c.want}, after)
		})
	}
}

func TestCodexAddsDeletesAndMoves(t *testing.T) {
	after, err := applyTo(files{"f": "a\n", "old": "x\n"},
		update("*** Move to: d/g\n-a\n+b\n*** Delete File: old\n*** Add File: new\n+1\n\n+2\n"))
	require.NoError(t, err)
	assert.Equal(t, files{"d/g": "b\n", "new": "1\n\n2\n"}, after)
}

func TestRenameKeepsPrivatePermissions(t *testing.T) {
	p, err := Parse("diff --git a/f b/g\nold mode 100644\nnew mode 100755\nrename from f\nrename to g\n")
	require.NoError(t, err)
	old := &File{"f", 0o640, []byte("a")}
	changes, err := p.Apply(func(path string) (*File, error) { return map[string]*File{"f": old}[path], nil })
	require.NoError(t, err)
	assert.Equal(t, []Change{{old, &File{"g", fs.FileMode(0o750), old.Data}}}, changes)
}

func TestRefusalsChangeNothing(t *testing.T) {
	before := files{"f": "a\nb\na\nall:\n\tgo build\n", "g": "g\n"}
	for patch, want := range map[string]string{
		update("-b\n+x\n*** Add File: g\n+new\n"):           "g: already exists",
		update("*** Move to: g\n"):                          "g: already exists",
		update("-a\n+x\n"):                                  "fits at lines [1 3]",
		update(" all:\n-    go build\n"):                    "has a tab",
		update("-b\n-all:\n"):                               "not in the file",
		update("-b\n+x\n@@\n-b\n+y\n"):                      "two hunks change line 2",
		update("@@ nowhere\n-b\n"):                          "the line after @@",
		update("-b\n*** Add File: h\nplain\n+x\n"):          `must start with "+"`,
		"*** Begin Patch\n*** Update File: f\n-b\n":         "cut short",
		"--- a/h\n+++ b/h\n@@\n-a\n":                        "h: no such file",
		"--- a/f\n+++ /dev/null\n@@\n-b\n":                  "more lines than the patch deletes",
		"--- /dev/null\n+++ b/h\n+lost\n":                   `must start with a line "@@"`,
		"@@ -1 +1 @@\n-a\n":                                 "belongs to no file",
		"hello":                                             "names no file",
		"diff --git a/f b/f\nBinary files a and b differ\n": "--binary",
	} {
		after, err := applyTo(before, patch)
		assert.ErrorContains(t, err, want, patch)
		assert.True(t, after == nil || maps.Equal(before, after), patch)
	}
}

func FuzzParseAndApply(f *testing.F) {
	for _, c := range edits {
		f.Add(c.before, c.patch)
	}
	f.Add("\x00", string(Diff(Change{&File{"f", 0, []byte{0}}, &File{"g", 0o755, []byte{0, 1}}})))
	f.Fuzz(func(t *testing.T, content, patch string) {
		before := files{"f": content}
		after, err := applyTo(before, patch)
		if err != nil && after != nil {
			require.Equal(t, before, after)
		}
		require.NotContains(t, after, "")
	})
}
