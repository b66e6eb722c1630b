package hooks

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func lines(t *testing.T) func([]Command, error) []string {
	return func(commands []Command, err error) (out []string) {
		require.NoError(t, err)
		for _, c := range commands {
			out = append(out, c.Dir+": "+strings.Join(c.Argv, " "))
		}
		return out
	}
}

func TestMonorepoHasCommandsForEachPackage(t *testing.T) {
	w, show := workspace(t, files{
		"Makefile": "test := 1\nlint test: x\n", "api/go.mod": "", "api/Makefile": "test:\n",
		"py/pyproject.toml": "[tool.mypy]", "rs/Cargo.toml": "", "rs/member/Cargo.toml": "",
		"web/package.json": `{"scripts": {"test": "jest", "lint": "eslint"}}`, "web/node_modules/dep/go.mod": "",
	}), lines(t)
	assert.Equal(t, []string{
		".: make test", "api: go test -v -fullpath ./...", "py: " + pytest, "rs: cargo test --no-fail-fast", "web: npm test --silent",
	}, show(w.AllTestCommands(nil)))
	assert.Equal(t, []string{"web: npm run --silent lint", "py: mypy .", "rs/member: cargo check --all-targets --quiet"},
		show(w.CheckCommands([]string{"web/a.ts", "py/x/a.py", "web/b.ts", "rs/member/src/lib.rs"})))
	_, err := workspace(t, files{"Makefile": "test := 1\n"}).AllTestCommands(nil)
	assert.ErrorIs(t, err, ErrNoCommand)
}

func TestChangedGoTestsIncludeImporters(t *testing.T) {
	w, show := workspace(t, files{
		"go.mod": "module m\ngo 1.21\n", "a/a.go": "package a", "b/b.go": `package b; import _ "m/a"`, "c/c.go": `package c; import _ "m/b"`,
		"d/d_test.go": `package d_test; import _ "m/c"`, "e/e.go": `package e; import _ "m/gone"`,
	}, "go"), lines(t)
	for file, want := range (files{"a/a.go": "./a ./b ./c ./d", "c/testdata/x.go": "./c ./d", "gone/g.go": "./e", "go.sum": "./..."}) {
		assert.Equal(t, []string{".: go test -v -fullpath " + want}, show(w.ChangedTestCommands(t.Context(), []string{file})))
	}
	assert.Empty(t, show(w.ChangedTestCommands(t.Context(), []string{"README.md"})))
	w.Config.TestChanged = []string{"runner", "{packages}", "--", "{files}"}
	assert.Equal(t, []string{".: runner ./c ./d -- ./c/c.go"}, show(w.ChangedTestCommands(t.Context(), []string{"c/c.go"})))
}

func TestRealRunnersGiveCountsAndFailures(t *testing.T) {
	const jsTests = "test('good', () => {})\ntest.skip('later', () => {})\ntest('bad', () => {\n  expect(two).toBe(3)\n})\n"
	const goTests = "package a\nimport \"testing\"\n"
	for name, c := range map[string]struct {
		runner, changed string
		tree            files
		counts          [3]int
		want            []Failure // each message is a part of the real one
	}{
		"go": {"go", "p/a/a_test.go", files{"p/go.mod": "module m\ngo 1.21\n", "p/a/a_test.go": goTests +
			"func TestGood(t *testing.T) { t.Parallel(); t.Log(`fine`) }\nfunc TestLater(t *testing.T) { t.Skip() }\n" +
			"func TestBad(t *testing.T) { t.Parallel(); t.Run(`sub`, func(t *testing.T) { t.Error(`got 2`) }) }\n"},
			[3]int{1, 1, 1}, []Failure{{"TestBad/sub", "p/a/a_test.go:5", "got 2"}}},
		"go panic": {"go", "a_test.go", files{"go.mod": "module m\ngo 1.21\n", "a_test.go": goTests + "func TestBad(t *testing.T) { panic(`boom`) }\n"},
			[3]int{0, 1, 0}, []Failure{{"TestBad", "a_test.go:3", "panic: boom"}}},
		"go build": {"go", "p/a/a_test.go", files{"p/go.mod": "module m\ngo 1.21\n", "p/a/a_test.go": goTests + "func TestBad(t *testing.T) { x() }\n"},
			[3]int{}, []Failure{{"build failed", "p/a/a_test.go:3:30", "undefined: x"}}},
		"pytest": {"pytest", "p/calc.py", files{"p/pyproject.toml": "", "p/calc.py": "two = 2\n", "p/test_other.py": "def test_x(): assert 0\n",
			"p/test_sum.py": "import pytest, calc\ndef test_good(): pass\ndef test_later(): pytest.skip()\ndef test_bad():\n    assert calc.two == 3\n"},
			[3]int{1, 1, 1}, []Failure{{"test_bad", "p/test_sum.py:5", "assert 2 == 3"}}},
		"vitest": {"vitest", "p/-two.js", files{"p/package.json": `{"type": "module", "scripts": {"test": "vitest"}}`,
			"p/vitest.config.js": "export default {test: {globals: true}}", "p/-two.js": "export const two = 2\n",
			"p/a.test.js": "import {two} from './-two.js'\n" + jsTests, "p/other.test.js": "throw 1"},
			[3]int{1, 1, 1}, []Failure{{"a.test.js > bad", "p/a.test.js:5:15", "expected 2 to be 3"}}},
		"jest": {"jest", "p/-two.js", files{"p/package.json": `{"devDependencies": {"jest": "*"}}`, "p/-two.js": "exports.two = 2\n",
			"p/a.test.js": "const {two} = require('./-two.js')\n" + jsTests, "p/other.test.js": "throw 1"},
			[3]int{1, 1, 1}, []Failure{{"bad", "p/a.test.js:5:15", "Expected: 3\nReceived: 2"}}},
		"cargo": {"cargo", "p/src/lib.rs", files{"Cargo.toml": "[workspace]\nmembers = ['p']\n", "p/Cargo.toml": "[package]\nname = 'p'\n",
			"p/src/lib.rs": "#[test] fn good() {}\n#[test] #[ignore] fn later() {}\n#[test] fn bad() { assert_eq!(2, 3) }\n"},
			[3]int{1, 1, 1}, []Failure{{"bad", "p/src/lib.rs:3:20", "left: 2\nright: 3"}}},
		"cargo build": {"cargo", "src/lib.rs", files{"Cargo.toml": "[package]\nname = 'p'\n", "src/lib.rs": "pub fn f() { x() }\n"},
			[3]int{}, []Failure{{"build failed", "src/lib.rs:1:14", "cannot find function `x`"}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := workspace(t, c.tree, c.runner)
			commands, err := w.ChangedTestCommands(t.Context(), []string{c.changed})
			require.NoError(t, err)
			require.Len(t, commands, 1)
			r, err := w.Run(t.Context(), commands[0])
			require.NoError(t, err)
			assert.Equal(t, c.counts, [3]int{r.Passed, r.Failed, r.Skipped}, r.Output)
			require.Len(t, r.Failures, len(c.want), r.Output)
			for i, want := range c.want {
				assert.Contains(t, r.String(), "\n"+want.Place+": "+want.Name+"\n", r.Output)
				assert.Contains(t, r.Failures[i].Message, want.Message)
			}
		})
	}
}

func TestUnknownOutputIsShownAsItIs(t *testing.T) {
	w := workspace(t, nil)
	w.Config.Check = []string{"sh", "-c", "echo broken >&2; exit 3"}
	commands, err := w.CheckCommands(nil)
	require.NoError(t, err)
	r, err := w.Run(t.Context(), commands[0])
	require.NoError(t, err)
	assert.Equal(t, "sh -c echo broken >&2; exit 3: exit code 3\nbroken\n", r.String())
}
