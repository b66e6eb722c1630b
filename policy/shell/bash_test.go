package shell_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
	"mcp-runtime/policy/shell"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 300) }

// In these templates PROG is a stand-in's name, CMD a simple command, BODY a
// script, and QUOTED a script as one quoted word.
var (
	plainNames  = []string{"PROG", "'PROG'", `"PROG"`, `\PROG`, `PROG""`, `$'PROG'`, "./bin/PROG", "./b?n/PROG", "PROG\\\n"}
	hiddenNames = []string{`$(echo PROG)`, `"${unset:-PROG}"`, `{PROG,x}`, `$unset PROG`, "`echo PROG`"}
	wrappers    = []string{"env CMD", "env -u X A=1 CMD", "env -- CMD", "timeout 9 CMD", "timeout -k 1 --sig=TERM 9 CMD", "nice -n 1 CMD",
		"nice -1 CMD", "nohup CMD", "stdbuf -oL CMD", "setsid -w CMD", "flock -s lock CMD", "xargs CMD", "xargs -n 1 -P1 CMD"}
	plainForms = []string{
		"A=1 CMD", "command CMD", "(exec CMD)", "time CMD", "! CMD", "BODY\nBODY", "{ BODY\n} && { BODY\n}", "false || { BODY\n}",
		"{ BODY\n} | { BODY\n}", "( BODY\n)", "{ BODY\n} & wait", ": $( BODY\n)", `: "a$( BODY` + "\n)\"", "v=$( BODY\n)", "export v=$( BODY\n)",
		"cat <( BODY\n)", ": ${unset:-$( BODY\n)}", ": $(( $( BODY\n) + 1 ))", "a=( $( BODY\n) )", ": > \"out$( BODY\n)\"", "[[ -n $( BODY\n) ]]",
		"if BODY\nthen BODY\nelse BODY\nfi", "for i in 1 $( BODY\n); do BODY\ndone", "while BODY\ndo break; done", "case x in y) ;; x) BODY\n;; esac",
		"fN() { BODY\n}; fN", "bash -c QUOTED", "bash -o pipefail -uc -- QUOTED", "eval QUOTED", "builtin eval QUOTED", "(trap QUOTED EXIT)",
		"bash <<< QUOTED", "bash <<'EN'\nBODY\nEN", "source /dev/stdin <<< QUOTED", "cat <<EN\n$( BODY\n)\nEN", "cat <<'EN'\nBODY\nEN", ": QUOTED",
		"flock -s lock -c QUOTED", "echo x | xargs -I%N bash -c QUOTED", "find . -maxdepth 0 -exec bash -c QUOTED ';'",
		"find . -maxdepth 0 -exec PROG {} + -exec PROG {} ';'", "shopt -s expand_aliases; alias aN='env '\naN CMD", ": # PROG",
	}
	hiddenForms = []string{
		"echo QUOTED | bash", "s=QUOTED; eval \"$s\"", "s=QUOTED; bash -c \"$s\"", "source <(echo QUOTED)", "env -S 'PROG a'",
		"x='a[$(PROG)]'; : $((x))", "x='$(PROG)'; : \"${x@P}\"", `: "${unset:-'$(PROG)'}"`, "(PS4='$(PROG)'; set -x; :)",
		"t='9 PROG'; timeout $t true", "hash -p ./bin/PROG hN; hN", "echo PROG | xargs env", "mapfile -C PROG -c 1 <<< x",
		"declare -a 'x=($(PROG))'", "printf -v 'x[$(PROG)]' a", ": \r#; PROG", "BODY\n: \"open", "o='-exec PROG ;'; find . -maxdepth 0 $o",
	}
)

// standIns is how many recording programs there are. Each use in a script takes
// a fresh one, so that listing one use cannot cover for missing another.
const standIns = 26 * 4

func standIn(n int) string { return "p" + string(rune('a'+n/26%4)) + string(rune('a'+n%26)) }

type generator struct {
	*rapid.T
	names, forms []string
	programs     int
	labels       int
}

func (g *generator) pick(from []string) string { return rapid.SampledFrom(from).Draw(g.T, "form") }

func (g *generator) command(depth int) string {
	if depth > 0 && rapid.Bool().Draw(g.T, "wrapped") {
		return g.fill(g.pick(wrappers), depth-1)
	}
	return g.fill(g.pick(g.names)+g.pick([]string{"", " a", " -x 'b c'"}), 0)
}

func (g *generator) script(depth int) string {
	if depth == 0 {
		return g.command(1)
	}
	// Spreads the draw over all forms; SampledFrom favours the first few.
	return g.fill(rapid.Permutation(g.forms).Draw(g.T, "forms")[0], depth-1)
}

func (g *generator) fill(template string, depth int) string {
	g.labels++
	label := standIn(g.labels)
	var out strings.Builder
	for template != "" {
		text, width := template[:1], 1
		switch {
		case strings.HasPrefix(template, "PROG"):
			g.programs++
			text, width = standIn(g.programs), 4
		case strings.HasPrefix(template, "CMD"):
			text, width = g.command(depth), 3
		case strings.HasPrefix(template, "BODY"):
			text, width = g.script(depth), 4
		case strings.HasPrefix(template, "QUOTED"):
			text, width = "'"+strings.ReplaceAll(g.script(depth), "'", `'\''`)+"'", 6
		case text == "N":
			text = label
		}
		out.WriteString(text)
		template = template[width:]
	}
	return out.String()
}

// recordingBash returns a function that runs a script in real bash, and reports which stand-ins ran.
func recordingBash(t *testing.T) func(require.TestingT, string) []string {
	dir := t.TempDir()
	bin, log := filepath.Join(dir, "bin"), filepath.Join(dir, "log")
	require.NoError(t, os.Mkdir(bin, 0o700))
	for n := range standIns {
		require.NoError(t, os.WriteFile(filepath.Join(bin, standIn(n)), []byte("#!/bin/sh\necho "+standIn(n)+" >> '"+log+"'\n"), 0o700))
	}
	return func(t require.TestingT, script string) []string {
		require.NoError(t, os.WriteFile(log, nil, 0o600))
		bash := exec.Command("bash", "-c", script)
		bash.Dir, bash.Env = dir, []string{"PATH=" + bin + ":/usr/bin:/bin", "SHELL=/bin/bash"}
		// The script may fail. Collecting its output waits for what it left running.
		_, _ = bash.CombinedOutput()
		ran, err := os.ReadFile(log)
		require.NoError(t, err)
		return strings.Fields(string(ran))
	}
}

func programsOf(script string) []string {
	var programs []string
	for _, command := range shell.Analyze(script, shell.Context{Cwd: "/app"}).Commands {
		programs = append(programs, command.Program)
	}
	return programs
}

func TestEveryProgramThatRunsIsListed(t *testing.T) {
	run, total := recordingBash(t), 0
	rapid.Check(t, func(t *rapid.T) {
		script := (&generator{T: t, names: plainNames, forms: plainForms}).script(rapid.IntRange(1, 3).Draw(t, "depth"))
		ran := run(t, script)
		total += len(ran)
		require.Subset(t, programsOf(script), ran, script)
	})
	require.Greater(t, total, 100, "the scripts hardly ran anything")
}

// In a large script one flagged form could cover for another, so each is also tried alone.
func TestEachWayToHideAProgramIsFlagged(t *testing.T) {
	run := recordingBash(t)
	for _, form := range slices.Concat(hiddenNames, hiddenForms) {
		script := strings.NewReplacer("PROG", "paa", "QUOTED", "paa", "BODY", "paa").Replace(form)
		require.Equal(t, "paa", strings.Join(slices.Compact(run(t, script)), " "), script)
		require.Contains(t, programsOf(script), "", script)
	}
}

func TestCornersWhereParsersDisagree(t *testing.T) {
	run := recordingBash(t)
	for _, script := range []string{
		": # a \\\npaa", "# a \\\npaa", "cat <<EOF\nE\\\nOF\npaa\nEOF", "cat <<'EOF'\na\\\nEOF\npaa\nEOF", "cat <<-EOF\n\tEOF\npaa\nEOF",
		"cat <<E\\\nOF\n$(paa)\nEOF", "cat <<$'E'\nE\npaa\n$E", "cat <<\"E\\\"\"\nE\"\npaa", "cat <<A <<B\nA\n$(paa)\nB",
		"cat <<EOF\n$\\\n(paa)\nEOF", "cat <<EOF\n\\\\$(paa)\nEOF", "cat <<EOF\n'`paa`'\nEOF", "cat <<$'\\x45'\nE\npaa",
		": $(cat <<EOF\nEOF)\npaa\nEOF\n)", "cat <<EOF\n${x:-'$(paa)'}\nEOF",
		"coproc paa a; wait", "coproc paa; wait", "coproc x { paa; }; wait", "time -p paa", "time -- paa", "time -p -- paa", "! ! paa", "!(paa)",
		"((paa) )", ": $((paa) )", ": $[ $(paa) 1 ]", "for ((i = $(paa) 0; i < 1; i++)); do :; done", "select x in $(paa); do :; done",
		": `: \\`paa\\``", ": `: \\$(paa)`", ": \"`: \\\"'\\\"; paa; : \\\"'\\\"`\"", ": `: '` `paa` `'`", ": `: #` `paa`", ": `p\\\\aa`",
		": \"$\\\n(paa)\"", ": $\\\n(paa)", "p\\\naa", ": a\\\n#; paa", ": \"\"#; paa", ": $(:)#; paa", ": ${#}#; paa", ": a\\\\\npaa",
		"x=a; : ${x/a/$(paa)}", "x=a; : ${x:$(paa)}", ": ${x[$(paa)0]}", ": ${x:-<(paa)}; wait $!", ": \"${x:-\"$(paa)\"}\"", ": ${x:-{}; paa; : }",
		"[[ a =~ $(paa) ]]", "[[ a =~ ($(paa)) ]]", "[[ a == @($(paa)) ]]", "[[ -v 'a[$(paa)]' ]]", "case a in $(paa)) esac", "let 'a[$(paa)]'",
		"x=$'a\\x5b$(paa)]'; : $((x))", "a['$(paa)']=1", "$'paa\\0x'", "$'p\\141a'", "$\"paa\"", "{paa,}", "pa{a..a}", "2>&1 paa", "{fd}>out paa",
		"a=1 >out b=2 paa", "a[0]=1 paa", "a+=1 paa", "function f { paa; }; f", "f() ( paa ); f", "command -p true; command -- paa", "exec -a x paa",
		"eval -- paa", "eval ':;' paa", "bash -c -e paa", "bash +e -c paa", "bash -s a <<< paa", "bash - <<< paa", "env - ./bin/paa", "env 'a b=1' paa",
		"xargs -i paa {} <<< a", "xargs -I@ @ <<< paa; xargs -I@ env @ <<< paa", "xargs -e paa", "find bin -name paa -exec {} ';'",
		"command_not_found_handle() { paa; }; missing", "x=paa; declare -n y=x; $y", "set -- paa; \"$@\"", "echo paa > >(bash); wait $!",
	} {
		assert.Contains(t, run(t, script), "paa", "bash did not run it: %s", script)
		if listed := programsOf(script); !slices.Contains(listed, "paa") && !slices.Contains(listed, "") {
			t.Errorf("%q: found only %q", script, listed)
		}
	}
}

func TestEveryHiddenProgramIsFlagged(t *testing.T) {
	run, total := recordingBash(t), 0
	rapid.Check(t, func(t *rapid.T) {
		g := &generator{T: t, names: slices.Concat(plainNames, hiddenNames), forms: slices.Concat(plainForms, hiddenForms)}
		script := g.script(rapid.IntRange(1, 2).Draw(t, "depth"))
		listed := programsOf(script)
		for _, program := range run(t, script) {
			if !slices.Contains(listed, program) {
				total++
				require.Contains(t, listed, "", "%s ran in:\n%s", program, script)
			}
		}
	})
	require.Greater(t, total, 20, "the scripts hardly hid anything")
}
