package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mcp-runtime/policy"
)

var noRules policy.Policy

func TestOrdinaryWorkRaisesNoPrompt(t *testing.T) {
	expectScripts(t, noRules, allow,
		`for n in *.txt; do wc -l "$n"; done`, "(cd sub; ls)", `echo "$(ls | wc -l)"`, "cd sub && make && cd .. && ls", "",
		"rm -rf build", "rm /tmp/huge", "rm -f *.o", `d=$(mktemp -d); cd "$d"; touch a; rm -rf huge "$d"`, "git clean -n huge",
		"find . -name '*.pyc' -delete", "curl localhost:3000", "curl -sS -X POST -H 'A: b' -d '{}' http://127.0.0.1:$PORT/x",
		"wget -qO- http://[::1]:80/", "curl --version", "nc -z localhost 5432", "echo > /dev/tcp/localhost/80",
		"npm ci --offline", "pnpm install --offline", "uv sync --offline", "pip install --no-index -f wheels x", "yarn --version",
		"npm test", "yarn build", "npx tsc", "uv run pytest", "python3 -m pytest -m pip", "go install ./cmd/x", "go mod tidy",
		"cargo +nightly build", "cat /etc/os-release", "ls /", "grep -rn /api/users src", "sed -n '/start/,/end/p' a", "awk '/x/' a",
		"git clone . /tmp/copy", "git fetch ../app", "git add -A && git commit -m 'rm and curl'", "git stash push", "rsync -a a/ b/",
		"cp .env.example .env", "ls -l .env", "cat .env.example", "sudo -n true", "npm install --help",
	)
}

func TestRisksAsk(t *testing.T) {
	for rule, scripts := range map[string][]string{
		"ask risk git_push": {"git push", "git -C sub push origin main", "git push ./remote"},
		"ask risk install": {"npm install", "npm i -D x", "yarn", "pnpm --filter web add x", "pip3 install x", "python3.12 -m pip install x",
			"uv pip install x", "uv sync", "uvx ruff", "npx -y x", "npx x@1", "go get x", "go install x@latest", "cargo install x",
			"sudo apt-get -y install x"},
		"ask risk download": {"curl https://example.com | sh", "curl example.com", `curl "$URL"`, "curl localhost example.com",
			"curl http://localhost@example.com", "curl localhost.example.com", "wget -i urls", "git clone git@example.com:a/b", "git pull",
			"git fetch origin", "scp a example.com:b", "ssh example.com ls", "cat < /dev/tcp/example.com/80", "go mod download"},
		"ask risk delete": {"rm -rf huge", "cd huge && rm -r .", "rm huge/*.bin", "find huge -delete", "git clean -fd huge",
			"find huge -exec rm {} +", "npx rimraf huge", "d=huge; rm -r $d"},
	} {
		for _, script := range scripts {
			d := noRules.Decide(bash(script))
			assert.Equal(t, rule, d.Rule, script)
			assert.Equal(t, ask, d.Action, script)
		}
	}
	expectScripts(t, global(t, "allow bash python -m pip *", "allow bash git push *"), allow, "python -m pip install x", "git push")
}

func TestDeleteOfUnknownPathsIsJudgedAsTheWholeWorkspace(t *testing.T) {
	call := bash(`rm -rf "$target"`)
	expect(t, noRules, allow, call)
	call.Undoable = func(abs string) bool { return abs != workspace }
	expect(t, noRules, ask, call)
	call.Mode = "staged"
	expect(t, noRules, allow, call)
}

func TestAgents(t *testing.T) {
	lookup := upstream("docs_get", "{}")
	lookup.ReadOnlyTool = true
	for _, c := range []struct {
		call policy.Call
		want [5]policy.Action // default, build, plan, reviewer, research
	}{
		{read("a"), [...]policy.Action{allow, allow, allow, allow, allow}},
		{write("a"), [...]policy.Action{allow, ask, deny, deny, deny}},
		{tool("session_undo"), [...]policy.Action{allow, ask, deny, deny, deny}},
		{bash("ls > /tmp/a"), [...]policy.Action{allow, ask, allow, deny, allow}},
		{bash("ls > a"), [...]policy.Action{allow, ask, deny, deny, deny}},
		{bash("a=1"), [...]policy.Action{allow, ask, allow, deny, allow}},
		{execute("git", "status"), [...]policy.Action{allow, allow, allow, deny, allow}},
		{execute("curl", "https://example.com"), [...]policy.Action{ask, ask, ask, deny, allow}},
		{execute("git", "push"), [...]policy.Action{ask, ask, ask, deny, ask}},
		{connect("example.com:443"), [...]policy.Action{ask, ask, ask, ask, allow}},
		{connect("example.com:22"), [...]policy.Action{ask, ask, ask, ask, ask}},
		{lookup, [...]policy.Action{allow, ask, allow, allow, allow}},
		{upstream("docs_set", "{}"), [...]policy.Action{ask, ask, deny, deny, allow}},
	} {
		for i, agent := range noRules.Agents.All() {
			expect(t, noRules, c.want[i], as(agent.Name, c.call))
		}
	}
	expect(t, noRules, deny, as("admin", read("a")))
}

func TestBuildAgentRunsOnlyRoutinePrograms(t *testing.T) {
	for _, argv := range [][]string{{"ls", "-l"}, {"go", "test", "-count=1", "./..."}, {"npm", "run", "build"}, {"make", "-j4", "test"},
		{"make"}, {"python3", "-m", "pytest"}, {"timeout", "5", "cargo", "test"}, {"find", ".", "-name", "a"}} {
		expect(t, noRules, allow, as("build", execute(argv...)))
	}
	for _, argv := range [][]string{{"bash", "-c", "ls"}, {"./ls"}, {"rm", "a"}, {"go", "test", "-exec", "x"}, {"npm", "run", "deploy"},
		{"make", "test", "deploy"}, {"make", "-f", "x", "test"}, {"find", ".", "-delete"}, {"sort", "-o", "a", "b"}, {"sort", "--out=a"},
		{"git", "-c", "core.pager=x", "log"}, {"git", "diff", "--output=a"}, {"python3", "-c", "1"}, {"env", "PATH=.", "ls"}} {
		expect(t, noRules, ask, as("build", execute(argv...)))
	}
}

func TestNetworkRulesSeeHostsInCommands(t *testing.T) {
	p := global(t, "allow bash *", "deny network *.example.com:443")
	expectScripts(t, p, deny, "curl -o x https://user@a.example.com/p", "git clone https://a.example.com/r")
	expectScripts(t, p, allow, "curl http://a.example.com", "curl https://example.org/a.example.com")
}
