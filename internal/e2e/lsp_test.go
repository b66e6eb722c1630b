package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/testtools"
)

// A language is one small project, written so that the same questions have the same answers in each.
type language struct {
	programs  []string
	files     map[string]string
	lib, main string    // lib declares Shape, Square, Circle, twice and total, which calls twice; main calls total
	area      string    // Square's method
	library   string    // a symbol from outside the workspace that main uses
	mistake   [2]string // an edit of lib that is wrong in itself
	breaking  [2]string // one that is wrong only for main
	caller    [2]string // a further file that calls total, and its content
	lacks     string    // a question that the server does not answer
}

func languages() map[string]language {
	return map[string]language{
		"gopls": {
			programs: []string{"gopls", "go"}, lib: "lib.go", main: "main.go", area: "Square.area", library: "utf8.RuneLen",
			mistake: [2]string{"return n * 2", `return "two"`}, breaking: [2]string{"total(n int)", "total(n, more int)"},
			caller: [2]string{"extra.go", "package main\n\nvar Extra = total(3)\n"},
			files: map[string]string{
				"go.mod": "module example.com/shapes\n\ngo 1.22\n",
				"lib.go": `package main

type Shape interface{ area() int }

type Square struct{ side int }

func (s *Square) area() int { return s.side }

type Circle struct{}

func (Circle) area() int { return 3 }

func twice(n int) int {
	return n * 2
}

// total adds it all up.
func total(n int) int {
	return twice(n)
}
`,
				"main.go": "package main\n\nimport \"unicode/utf8\"\n\nfunc main() {\n\tprintln(\"😀é\", total(1), utf8.RuneLen('a'))\n}\n",
			},
		},
		"pyright": {
			programs: []string{"pyright-langserver", "node"}, lib: "lib.py", main: "main.py", area: "Square.area", library: "math.floor", lacks: "implementation",
			mistake: [2]string{"return n * 2", `return "two"`}, breaking: [2]string{"total(n: int)", "total(n: int, more: int)"},
			caller: [2]string{"extra.py", "import lib\n\nlib.total(3)\n"},
			files: map[string]string{
				"pyproject.toml": "[project]\nname = \"shapes\"\n",
				"lib.py": `class Shape:
    pass


class Square(Shape):
    def area(self) -> int:
        return 1


class Circle(Shape):
    def area(self) -> int:
        return 3


def twice(n: int) -> int:
    return n * 2


def total(n: int) -> int:
    """total adds it all up."""
    return twice(n)
`,
				"main.py": "import math\nimport lib\n\n\ndef main() -> None:\n    print(\"😀é\", lib.total(1), math.floor(1.5))\n",
			},
		},
		"typescript": {
			programs: []string{"typescript-language-server", "tsserver", "node"}, lib: "lib.ts", main: "main.ts", area: "Square.area", library: "Math.floor",
			mistake: [2]string{"return n * 2", `return "two"`}, breaking: [2]string{"total(n: number)", "total(n: number, more: number)"},
			caller: [2]string{"extra.ts", "import * as lib from \"./lib\";\nlib.total(3);\n"},
			files: map[string]string{
				"tsconfig.json": `{"compilerOptions": {"strict": true, "lib": ["es5"], "types": []}}`,
				"lib.ts": `export interface Shape {
  area(): number;
}
export class Square implements Shape {
  area() { return 1; }
}
export class Circle implements Shape {
  area() { return 3; }
}
function twice(n: number): number {
  return n * 2;
}
/** total adds it all up. */
export function total(n: number): number {
  return twice(n);
}
`,
				"main.ts": "import * as lib from \"./lib\";\n\nexport function main() {\n  return [\"😀é\", lib.total(1), Math.floor(1.5)];\n}\n",
			},
		},
		"clangd": {
			programs: []string{"clangd"}, lib: "lib.hpp", main: "main.cpp", area: "Square::area", library: "toupper", lacks: "outgoing",
			mistake: [2]string{"return n * 2", `return "two"`}, breaking: [2]string{"total(int n)", "total(int n, int more)"},
			caller: [2]string{"extra.cpp", "#include \"lib.hpp\"\nint extra = total(3);\n"},
			files: map[string]string{
				"compile_flags.txt": "-xc++\n",
				"lib.hpp": `#pragma once
struct Shape {
  virtual int area() = 0;
};
struct Square : Shape {
  int area() override { return 1; }
};
struct Circle : Shape {
  int area() override { return 3; }
};
inline int twice(int n) {
  return n * 2;
}
// total adds it all up.
inline int total(int n) {
  return twice(n);
}
`,
				"main.cpp": "#include <ctype.h>\n#include \"lib.hpp\"\n\nint main() {\n  return sizeof(\"😀é\") + total(1) + toupper(1);\n}\n",
			},
		},
		"rust-analyzer": {
			programs: []string{"cargo", "rustc", "rust-analyzer"}, lib: "src/shapes.rs", main: "src/main.rs", area: "Square::area",
			mistake: [2]string{"    n * 2", "    false"}, breaking: [2]string{"total(n: i32)", "total(n: i32, _more: i32)"},
			caller: [2]string{"src/extra.rs", "pub fn extra() -> i32 {\n    crate::shapes::total(3)\n}\n"},
			files: map[string]string{
				"Cargo.toml":   "[package]\nname = \"shapes\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
				"Cargo.lock":   "version = 4\n\n[[package]]\nname = \"shapes\"\nversion = \"0.1.0\"\n",
				"src/extra.rs": "",
				"src/shapes.rs": `pub trait Shape {
    fn area(&self) -> i32;
}
pub struct Square;
impl Shape for Square {
    fn area(&self) -> i32 {
        1
    }
}
pub struct Circle;
impl Shape for Circle {
    fn area(&self) -> i32 {
        3
    }
}
fn twice(n: i32) -> i32 {
    n * 2
}
/// total adds it all up.
pub fn total(n: i32) -> i32 {
    twice(n)
}
`,
				"src/main.rs": "mod extra;\nmod shapes;\n\nfn main() {\n    let _ = (\"😀é\", shapes::total(1));\n}\n",
			},
		},
	}
}

// useLanguage puts a language's programs on PATH, and its project in dir.
func (f *fixture) useLanguage(l language, dir string) {
	for _, program := range l.programs {
		// The system's come with the fixture's PATH. The caller's rust-analyzer may be a stub in a home of theirs.
		if path := testtools.Path(f.t, program); !exists("/usr/bin/" + program) {
			f.AddToPath(filepath.Dir(path))
		}
	}
	for name, content := range l.files {
		f.Write(filepath.Join(dir, name), content)
	}
}

// placeIn returns path:line:column of word, on the first line of a file that holds within.
func (f *fixture) placeIn(name, within, word string) string {
	for i, line := range strings.Split(f.Read(name), "\n") {
		if start := strings.Index(line, within); start >= 0 {
			return fmt.Sprintf("%s:%d:%d", name, i+1, len([]rune(line[:start+strings.Index(within, word)]))+1)
		}
	}
	require.Fail(f.t, "no such line", "%s in %s", within, name)
	return ""
}

func placesOf(r reply) (places []string) {
	for _, place := range r.Places {
		places = append(places, fmt.Sprintf("%s:%d:%d", place.Path, place.Line, place.Column))
	}
	return places
}

func filesWithErrors(r reply) (files []string) {
	for _, d := range r.Diagnostics {
		if d.Severity == "error" && (len(files) == 0 || files[len(files)-1] != d.Path) {
			files = append(files, d.Path)
		}
	}
	return files
}

// Settled is Must for a question that is repeated while its server says that it is not ready.
func (c *client) Settled(tool string, arguments args) (r reply) {
	c.t.Helper()
	for range 5 {
		if r = c.Call(tool, arguments); !strings.Contains(r.Shown, "still indexing") {
			break
		}
	}
	require.False(c.t, r.IsError, "%s %v\n%s", tool, arguments, r.Shown)
	return r
}

// Replace edits a file, and takes the edit back and repeats it if a busy machine kept its diagnostics from coming in time.
func (c *client) Replace(path, from, to string) (r reply) {
	c.t.Helper()
	for range 5 {
		if r = c.Must("fs_edit", args{"path": path, "old_text": from, "new_text": to}); !strings.Contains(r.Shown, "has not answered yet") {
			break
		}
		c.Must("session_undo", nil)
		c.Settled("lsp_diagnostics", args{"path": path})
	}
	return r
}

func TestRealLanguageServers(t *testing.T) {
	for name, l := range languages() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.useLanguage(l, ".")
			c := f.Serve()
			askAboutSymbols(t, f, c, l)
			followChanges(t, f, c, l)
			renameAndUndo(t, f, c, l)
		})
	}
}

func askAboutSymbols(t *testing.T, f *fixture, c *client, l language) {
	declared, used := f.placeIn(l.lib, " total(", "total"), f.placeIn(l.main, "total(1)", "total")
	first := c.Settled("lsp_references", args{"symbol": "total"})
	assert.ElementsMatch(t, []string{declared, used}, placesOf(first), first.Shown)
	assert.Contains(t, first.Shown, "😀é")

	assert.Equal(t, []string{declared}, placesOf(c.Must("lsp_definition", args{"path": used})), "a place can be passed back")
	assert.Equal(t, []string{declared}, placesOf(c.Must("lsp_definition", args{"path": l.main, "symbol": "total"})))
	use := first.Places[0]
	if use.Path != l.main {
		use = first.Places[1]
	}
	assert.Equal(t, []string{declared}, placesOf(c.Must("lsp_definition", args{"path": l.main, "line": use.Line, "symbol": "total"})))
	assert.Contains(t, c.Must("lsp_hover", args{"path": l.main, "line": use.Line, "column": use.Column}).Shown, "adds it all up")

	ambiguous := c.Call("lsp_definition", args{"symbol": "area"})
	require.True(t, ambiguous.IsError, ambiguous.Shown)
	assert.Contains(t, ambiguous.Shown, "Square.area")
	assert.Contains(t, ambiguous.Shown, "Circle.area")
	assert.Subset(t, placesOf(ambiguous), placesOf(c.Must("lsp_definition", args{"symbol": l.area})))
	assert.Contains(t, c.Call("lsp_definition", args{"symbol": "nowhere"}).Shown, "found no symbol nowhere")

	if r := c.Call("lsp_implementation", args{"symbol": "Shape"}); l.lacks != "implementation" || !r.IsError {
		assert.Contains(t, r.Shown, "Square")
		assert.Contains(t, r.Shown, "Circle")
	} else {
		assert.Contains(t, r.Shown, "not supported")
	}
	callers := c.Must("lsp_calls", args{"symbol": "total"})
	assert.Equal(t, []string{used}, placesOf(callers), callers.Shown)
	if r := c.Call("lsp_calls", args{"symbol": "total", "direction": "outgoing"}); l.lacks != "outgoing" || !r.IsError {
		assert.Equal(t, []string{f.placeIn(l.lib, " twice(", "twice")}, placesOf(r), r.Shown)
	} else {
		assert.Contains(t, r.Shown, "not supported")
	}
	assert.Contains(t, c.Must("lsp_symbols", args{"path": l.lib}).Shown, "function twice")
	assert.Equal(t, []string{declared}, placesOf(c.Must("lsp_symbols", args{"query": "TOTA"})))

	if l.library != "" {
		found := c.Must("lsp_definition", args{"symbol": l.library})
		require.NotEmpty(t, found.Places, found.Shown)
		place := found.Places[0]
		require.True(t, filepath.IsAbs(place.Path), found.Shown)
		assert.Contains(t, c.Must("fs_read", args{"path": place.Path, "offset": place.Line, "limit": 1}).Shown, place.Source[:10])
		assert.NotContains(t, c.Must("lsp_hover", args{"path": placesOf(found)[0]}).Shown, "no information")
	}
}

func followChanges(t *testing.T, f *fixture, c *client, l language) {
	diagnose := func(path string) reply { return c.Settled("lsp_diagnostics", args{"path": path}) }
	assert.Contains(t, diagnose(l.lib).Shown, "no problems")

	c.Out(fmt.Sprintf("sed -i 's/%s/%s/' %s", strings.ReplaceAll(l.mistake[0], "*", `\*`), l.mistake[1], l.lib))
	broken := diagnose(l.lib)
	require.Equal(t, []string{l.lib}, filesWithErrors(broken), broken.Shown)
	f.Write(l.lib, "\n\n"+f.Read(l.lib)) // as the user's editor would
	assert.Equal(t, broken.Diagnostics[0].Line+2, diagnose(l.lib).Diagnostics[0].Line)
	old := c.Replace(l.lib, "adds it all up", "adds it up")
	assert.Contains(t, old.Shown, "no new problems", "the mistake was there before")
	f.Write(l.lib, l.files[l.lib])
	assert.Empty(t, filesWithErrors(diagnose(l.lib)))

	edited := c.Replace(l.lib, l.mistake[0], l.mistake[1])
	assert.Equal(t, []string{l.lib}, filesWithErrors(edited), edited.Shown)
	assert.Contains(t, c.Replace(l.lib, l.mistake[1], l.mistake[0]).Shown, "no new problems")
	edited = c.Replace(l.lib, l.breaking[0], l.breaking[1])
	assert.Equal(t, []string{l.main}, filesWithErrors(edited), edited.Shown)
	all := c.Settled("lsp_diagnostics", nil)
	assert.Equal(t, []string{l.main}, filesWithErrors(all), all.Shown)
	assert.Empty(t, c.Replace(l.lib, l.breaking[1], l.breaking[0]).Diagnostics)
	assert.Empty(t, filesWithErrors(diagnose(l.main)))

	assert.Len(t, c.Must("lsp_references", args{"symbol": "total"}).Places, 2)
	c.Must("bash_run", args{"command": "cat >" + l.caller[0], "stdin": l.caller[1]})
	assert.Contains(t, placesOf(c.Settled("lsp_references", args{"symbol": "total"})), f.placeIn(l.caller[0], "total(3)", "total"))
	c.Out("rm " + l.caller[0])
	assert.Len(t, c.Settled("lsp_references", args{"symbol": "total"}).Places, 2)
}

func renameAndUndo(t *testing.T, f *fixture, c *client, l language) {
	f.Write(l.main, "\ufeff"+strings.ReplaceAll(l.files[l.main], "\n", "\r\n"))
	lib, main := f.Read(l.lib), f.Read(l.main)
	renamed := c.Settled("lsp_rename", args{"path": l.main, "symbol": "total", "new_name": "sum"})
	assert.ElementsMatch(t, []call.Change{{Path: l.lib, Kind: "modified"}, {Path: l.main, Kind: "modified"}}, renamed.Changes, renamed.Shown)
	assert.Equal(t, strings.Replace(main, "total", "sum", 1), f.Read(l.main))
	assert.Contains(t, f.Read(l.lib), " sum(")
	assert.NotEmpty(t, renamed.Patches)
	assert.Empty(t, filesWithErrors(renamed), renamed.Shown)
	c.Must("session_undo", nil)
	assert.Equal(t, []string{lib, main}, []string{f.Read(l.lib), f.Read(l.main)})
	assert.Len(t, c.Settled("lsp_references", args{"symbol": "total"}).Places, 2)
}
