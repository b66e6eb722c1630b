package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"mcp-runtime/policy"
)

func TestEachPartOfAChainHasItsOwnRule(t *testing.T) {
	p := global(t, "ask bash *", "allow bash cd *", "allow bash git status *", "allow bash head *")
	d := p.Decide(bash("cd sub && git status -s | head -3"))
	assert.Equal(t, allow, d.Action)
	var explained []string
	for _, part := range d.Parts {
		explained = append(explained, part.Subject+" by "+part.Source)
	}
	assert.Equal(t, []string{"cd sub by config.yaml:2", "git status -s by config.yaml:3", "head -3 by config.yaml:4"}, explained)
}

func TestDenySeesEveryCommand(t *testing.T) {
	p := global(t, "allow bash *", "deny bash rm *")
	expectScripts(t, p, deny,
		"true && rm a.tmp", "echo a.tmp | xargs rm", "find . -name '*.tmp' -exec rm {} +",
		"for n in *.txt; do rm \"$n\"; done", "(cd sub; rm a)", `echo "$(ls | rm a)"`, "cat <(rm a)", "echo `rm a`",
		"f() { rm a; }", "if x; then :; else rm a; fi", "case x in x) rm a;; esac", "cat <<EOF\n$(rm a)\nEOF",
		"/bin/rm a", "./rm a", `"$dir/rm" a`, `r\m a`, `'r'"m" a`, `$'\x72m' a`, "A=1 rm a", "x=$(rm a)", "export x=$(rm a)",
		"bash -c 'rm a'", "sh -euo pipefail -c 'rm a'", "bash <<EOF\nrm a\nEOF", "bash <<< 'rm a'", "eval 'rm a'", `eval "rm $x"`,
		"env -u X A=1 rm a", "sudo -u root rm a", "timeout -s KILL 5 nice -n 3 rm a", "timeout --sig KILL 5 rm a", "command rm a",
		"time rm a", "trap 'rm a' EXIT", "xargs -I{} sh -c 'rm {}'", "flock l -c 'rm a'", "su root -c 'rm a'", "watch -n1 rm a",
		"uv run rm a", "git rebase -x 'rm a' main", "git submodule foreach 'rm a'", "alias x=rm\nx a", "rm a\necho \"open",
	)
	expect(t, p, deny, execute("rm", "a"), execute("env", "rm", "a"), execute("bash", "-lc", "ls; rm a"))
}

func TestQuotedTextIsData(t *testing.T) {
	p := global(t, "deny bash rm *")
	expectScripts(t, p, allow, "grep rm notes.txt", "echo 'rm a; $(rm b)'", "cat <<'EOF'\n$(rm a)\nrm b\nEOF", "ls # rm a",
		"command -v rm", "rmdir a", `wc -l "$f"`, "source .venv/bin/activate", "bash build.sh", `"$VENV/bin/python" x.py`,
		"git commit -m 'fix [x] in `a` [y]'", `[ -f "$x" ] && echo $((1 + 2))`)
	expect(t, p, allow, execute("echo", "; rm a", "$(rm a)"))
}

func TestUnknownProgramAsksOnlyWhereARestrictionMightApply(t *testing.T) {
	scripts := []string{"$CC x.c", `"$PYTHON" -m pytest`, `eval "$(pyenv init -)"`, "echo ls | sh", "{rm,a}", "/bin/r? a",
		`echo "open`, "source <(echo ls)", "x='a[$(rm b)]'; echo $((x))", `echo "${x@P}"`, "env -S 'rm a'",
		"hash -p /bin/rm ls", "git -c alias.x='!rm a' x", "timeout $t ls", "find . $options", "PS4='$(rm a)'"}
	expectScripts(t, policy.Policy{}, allow, scripts...)
	expectScripts(t, global(t, "deny edit a", "deny github_*", "allow bash ls *"), allow, scripts...)
	expectScripts(t, global(t, "deny bash rm *"), ask, scripts...)
	expectScripts(t, global(t, `deny bash when command.program == "rm"`), ask, scripts...)

	p := global(t, "deny bash git push *", "deny bash make clean")
	expectScripts(t, p, ask, "git $verb", "git $empty push", "git pu$x", "make clean $x", "echo push | xargs git")
	expectScripts(t, p, allow, "git log $range", "gitk $x", "make test $x", "ls $x")
}

func TestOptionsBeforeASubcommand(t *testing.T) {
	p := global(t, "ask bash *", "deny bash git commit *", "allow bash git log *")
	expectScripts(t, p, deny, "git -C sub commit -m x", "git -c a=b commit", "git --git-dir x --no-pager commit")
	expectScripts(t, p, allow, "git -C sub --no-pager log -1", "/usr/bin/git log")
	expectScripts(t, p, ask, "git -c key=value log", "git --exec-path=. log", "./git log", "git -C $x log", `"git log /x"`)

	other := global(t, "deny bash kubectl delete *", "deny bash mytool drop *")
	expectScripts(t, other, deny, "kubectl -n prod delete pod a", "mytool -v --db a --yes drop b")
	expectScripts(t, other, allow, "kubectl -n prod get delete", "mytool --db=a list drop")

	d := p.Decide(bash("git -C ../other log"))
	assert.Equal(t, ask, d.Action)
	assert.Equal(t, []policy.External{{Path: home + "/code/other", IsDir: true}}, d.Externals())
}

func TestAssignmentsAndWrappers(t *testing.T) {
	expectScripts(t, global(t, "allow bash *", "ask bash git *"), ask, "LANG=C git tag t1", "X=1 git tag t1")

	p := global(t, "ask bash *", "allow bash npm test *", "allow bash uv run pytest *", "allow bash find *")
	expectScripts(t, p, allow, "CI=1 npm test", "timeout 5 npm test", "env CI=1 npm test", "bash -c 'npm test'", "n=1; npm test",
		"uv run pytest -x")
	expectScripts(t, p, ask, "PATH=./bin npm test", "env PATH=./bin npm test", "PATH=./bin; npm test", "PATH=./bin bash -c 'npm test'",
		"sudo npm test", "./timeout 5 npm test", "timeout 5 make", "npm tests", "find . -exec make \\;", "> file", "env", "bash x.sh")

	call := bash("npm test")
	call.Env = map[string]string{"NODE_OPTIONS": "-r ./x.js"}
	expect(t, p, ask, call)
}

func TestRedirectsAreEdits(t *testing.T) {
	p := global(t, "allow bash echo *", "deny edit locked.txt", "deny edit gen/**", "deny read private/**")
	expectScripts(t, p, deny, "echo hi > locked.txt", "echo hi >> ./sub/../locked.txt", "echo hi &> locked.txt", "echo hi >& locked.txt",
		"{ echo hi; } >| locked.txt", "cd gen && echo hi > a", "echo hi | tee locked.txt", "sed -i s/a/b/ gen/a", "cp a gen/",
		"wc < private/a", "cat private/*", "f=gen/a; echo > $f", "echo > ~/code/app/gen/a")
	expectScripts(t, p, ask, "echo hi > ../beside/file", "echo hi > ~/.bashrc")
	expectScripts(t, p, allow, "echo hi 2>&1 >/dev/null", "echo hi > /tmp/locked.txt", "(cd gen); echo hi > a", "cp gen/a b", "sed s/a/b/ gen/a")
}

func TestCarriedDefinitionsAreJudged(t *testing.T) {
	p := global(t, "deny bash rm *")
	for script, want := range map[string]policy.Action{"tidy": deny, "zap a": deny, "again": allow, "ls": allow} {
		call := bash(script)
		call.Definitions = func() (functions, aliases map[string]string) {
			return map[string]string{"tidy": "tidy () { inner; }", "inner": "inner () { rm a; }", "again": "again () { again; }"},
				map[string]string{"zap": "rm -f", "ls": "ls --color"}
		}
		expect(t, p, want, call)
	}
}

func TestScriptsBeyondTheLimitsAsk(t *testing.T) {
	for name, script := range map[string]string{
		"long":        "echo " + strings.Repeat("x", 1<<20),
		"many":        strings.Repeat("ls\n", 10_001),
		"chained":     strings.Repeat("ls && ", 5000) + "ls",
		"piped":       strings.Repeat("ls | ", 5000) + "ls",
		"nested":      strings.Repeat("env ", 40) + "ls",
		"deep":        strings.Repeat("( ", 2000) + "ls" + strings.Repeat(" )", 2000),
		"variable":    "a=" + strings.Repeat("x", 4000) + "; ls " + strings.Repeat("$a", 100_000),
		"environment": "A=" + strings.Repeat("x", 500_000) + " bash -c '" + strings.Repeat("ls;", 9000) + "'",
		"folder":      "cd " + strings.Repeat("x", 500_000) + "; rm " + strings.Repeat("a ", 100_000),
		"sum":         "echo $((" + strings.Repeat("1+", 300_000) + "1))",
	} {
		d := policy.Policy{}.Decide(bash(script))
		assert.Equal(t, ask, d.Action, name)
		assert.Empty(t, d.Suggest(), name)
	}
}
