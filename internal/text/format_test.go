package text

import (
	"go/format"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestFormatEdit(t *testing.T) {
	for name, c := range map[string]struct{ before, old, new, want string }{
		"unformatted neighbours stay": {
			"package p\n\nvar a=1\nvar b=2\nvar c=3\n", "b=2", "b=20",
			"package p\n\nvar a=1\nvar b = 20\nvar c=3\n",
		},
		"a formatted file stays formatted": {
			"package p\n\nvar (\n\ta = 1\n\tb = 2\n)\n", "b = 2", "long = 2",
			"package p\n\nvar (\n\ta    = 1\n\tlong = 2\n)\n",
		},
		"one line becomes several": {
			"package p\n\nvar a=1\n\nfunc f() {\nx()\ny()\n}\n", "x()", "if a>0 { x() }",
			"package p\n\nvar a=1\n\nfunc f() {\n\tif a > 0 {\n\t\tx()\n\t}\ny()\n}\n",
		},
		"unsorted imports elsewhere stay": {
			"package p\n\nimport (\n\t\"os\"\n\t\"io\"\n)\n\nvar a=1\nvar b=2\n", "b=2", "b=3",
			"package p\n\nimport (\n\t\"os\"\n\t\"io\"\n)\n\nvar a=1\nvar b = 3\n",
		},
		"a deletion formats nothing else": {
			"package p\n\nvar a=1\nvar b=2\nvar c=3\n", "var b=2\n", "",
			"package p\n\nvar a=1\nvar c=3\n",
		},
		"BOM and CRLF stay": {
			BOM + "package p\r\n\r\nvar a = 1\r\n", "a = 1", "a=2",
			BOM + "package p\r\n\r\nvar a = 2\r\n",
		},
		"a new file is formatted whole": {"", "", "package p\nvar a=1", "package p\n\nvar a = 1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			edit, err := Replace([]byte(c.before), c.old, c.new, false)
			require.NoError(t, err)
			got, err := FormatEdit([]byte(c.before), edit.Content, format.Source)
			require.NoError(t, err)
			assert.Equal(t, c.want, string(got))
		})
	}
}

func TestFormatEditOfLongUnformattedFileChangesOneLine(t *testing.T) {
	filler := strings.Repeat("func f() {\n  if a {\n    x( 1 )\n  }\n}\n\n", 200)
	file := func(middle string) []byte {
		return []byte("package p\n\n" + filler + middle + "\n\n" + filler + "var z int\n")
	}
	got, err := FormatEdit(file("var a=1"), file("var a=2"), format.Source)
	require.NoError(t, err)
	assert.Equal(t, string(file("var a = 2")), string(got))
}

func TestAlignLosesNoLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.StringMatching(`([ab(){} ]{0,3}\n){0,12}`)
		src, formatted := file.Draw(t, "src"), file.Draw(t, "formatted")
		a, b := SplitLines([]byte(src)), SplitLines([]byte(formatted))
		var gotA, gotB []byte
		for _, piece := range align(a, b) {
			gotA = appendLines(gotA, a[piece.Old.Start:piece.Old.End])
			gotB = appendLines(gotB, b[piece.New.Start:piece.New.End])
		}
		require.Equal(t, []string{src, formatted}, []string{string(gotA), string(gotB)})
	})
}
