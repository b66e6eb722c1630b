package hooks

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/text"
)

func TestRealFormattersTouchOnlyTheEdit(t *testing.T) {
	for _, c := range []struct {
		formatter, file string
		tree            files
		around          string // the file, with @ for the edit
		edit, want      string
	}{
		{"gofmt", "-w.go", nil, "package p\n\n@var a=1\n", "import   \"os\"\n\n", "import \"os\"\n\n"},
		{"ruff", "--fix.py", files{"pyproject.toml": "[tool.ruff]\n"}, "@\na=1\n", "import   os\n", "import os\n"},
		{"ruff", "sub/a.py", files{"ruff.toml": "line-length = 12\n"}, "a=1\n@b=2\n", "f(first,second)\n", "f(\n    first,\n    second,\n)\n"},
		{"ruff", "gen/a.py", files{"ruff.toml": "exclude = ['gen']\n"}, "a=1\n@", "b=2\n", "b=2\n"},
		{"prettier", "web/--write.ts", files{"web/.prettierrc.json": `{"singleQuote": true}`}, "let a=1\r\n@let b=2\r\n", "import {x} from \"y\"\r\n", "import { x } from 'y';\r\n"},
		{"rustfmt", "c/src/-a.rs", files{"Cargo.toml": "[workspace.package]\nedition = \"2021\"\n", "c/Cargo.toml": "edition.workspace = true\n", "c/rustfmt.toml": "tab_spaces = 2\n"},
			"mod absent;\nconst A:u8=1;\n@", "async fn f(){g();}\n", "async fn f() {\n  g();\n}\n"},
	} {
		t.Run(c.formatter, func(t *testing.T) {
			with := func(edit string) string { return strings.Replace(c.around, "@", edit, 1) }
			tree := files{c.file: with(c.edit)}
			maps.Copy(tree, c.tree)
			f, err := workspace(t, tree, c.formatter).Formatter(c.file)
			require.NoError(t, err)
			require.Equal(t, c.formatter, f.Name)
			got, err := text.FormatEdit([]byte(with("")), []byte(with(c.edit)), func(src []byte) ([]byte, error) { return f.Format(t.Context(), src) })
			require.NoError(t, err)
			assert.Equal(t, with(c.want), string(got))
		})
	}
}

func TestHalfAReindentationIsNotKept(t *testing.T) {
	f, err := workspace(t, files{"ruff.toml": ""}, "ruff").Formatter("a.py")
	require.NoError(t, err)
	// With four spaces, c() would move into the if.
	_, err = text.FormatEdit([]byte("def f():\n  if a:\n    b()\n"), []byte("def f():\n  if a:\n    b()\n  c()\n"),
		func(src []byte) ([]byte, error) { return f.Format(t.Context(), src) })
	assert.ErrorIs(t, err, text.ErrEntangled)
}

func TestChoiceOfFormatter(t *testing.T) {
	w := workspace(t, files{
		"web/biome.json": "{}", "web/old/.prettierrc": "", "web/old/node_modules/.bin/prettier": "#!/bin/sh\necho local\n",
	}, "prettier", "ruff", "gofmt")
	for _, unconfigured := range []string{"a.ts", "a.py", "Makefile"} {
		f, err := w.Formatter(unconfigured)
		require.NoError(t, err)
		assert.Nil(t, f, unconfigured)
	}
	format := func(file, src string) (string, error) {
		f, err := w.Formatter(file)
		if err != nil {
			return "", err
		}
		out, err := f.Format(t.Context(), []byte(src))
		return string(out), err
	}
	out, err := format("web/old/a.ts", "x")
	require.NoError(t, err)
	assert.Equal(t, "local\n", out)
	_, err = format("a.go", "package p\nfunc (")
	assert.ErrorContains(t, err, "gofmt failed with exit code 2: <standard input>:2:")

	w.Config.Format = map[string]FormatConfig{
		"gofmt":  {},
		"echo":   {[]string{"echo", "{file}"}, []string{".txt"}},
		"silent": {[]string{"true"}, []string{".md"}},
		"biome":  {Command: []string{"no-such-formatter"}},
	}
	f, err := w.Formatter("a.go")
	require.NoError(t, err)
	assert.Nil(t, f)
	out, err = format("-n.txt", "x")
	require.NoError(t, err)
	assert.Equal(t, "./-n.txt\n", out)
	_, err = format("a.md", "x")
	assert.ErrorContains(t, err, "printed nothing")
	_, err = format("web/a.ts", "x")
	assert.ErrorContains(t, err, "no-such-formatter is not installed")
}
