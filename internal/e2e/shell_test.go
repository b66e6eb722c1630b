package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// Each change is run once in plain bash, and once followed by an ending that would lose it from a lesser shell.
var (
	stateChanges = []string{
		"NAME=VALUE", "export NAME=VALUE", "NAME+=VALUE", "unset NAME", "export -n NAME", "declare -i count+=3",
		"list+=(VALUE)", "unset 'list[0]'", "declare -A table; table[VALUE]=VALUE", "declare -n ref=NAME", "declare -l lower=VALUE",
		"fn() { echo VALUE \"$@\"; }", "fn() { cat <<'END'\n  $here }\nEND\n}", "fn() (case $1 in a|b) echo ab;; *) echo other;; esac)", "unset -f fn",
		"exported() { echo VALUE; }; export -f exported", "alias short=VALUE", "unalias -a",
		"cd WORKSPACE/'a b'", "cd WORKSPACE/link", "cd WORKSPACE", "umask 077", "umask 022",
		"shopt -s nullglob", "shopt -u nullglob", "shopt -s globstar", "IFS=VALUE", "export LC_ALL=C", "unset LC_ALL",
		"PATH=/bin:/usr/bin", "unset PAGER", "printf() { :; }", "unset -f printf",
	}
	stateValues = []string{"plain", "''", `'two words'`, `$'line\nbreak'`, `"it's"`, `'"$x\'`, `日本語`, `$'\xff\x01'`, "'`id`'", `$'\ndeclare -x B=1\n'`, `'*'`, `$'cr\r'`}
	endings     = []string{
		"", "", "", "false", "exit 3", "set -euo pipefail; false; A=unreached", "trap 'echo bye' EXIT", "trap 'exit 4' EXIT; exit",
		"exec true", "exec >/dev/null 2>&1", "exec 7</dev/null", "true & wait", "set -x", "set -u; : $never_set", "trap - EXIT; exit", "if then", "ulimit -Sn 300",
	}
)

const showState = `declare -p A B count list table ref lower IFS LC_ALL PAGER 2>/dev/null | cat -v; { declare -f fn exported printf; alias; } | cat -v
pwd; umask; shopt nullglob globstar; bash -c 'declare -p A B; declare -F' 2>/dev/null | cat -v; echo $- | tr -cd eux; trap -p INT; [[ ! -e /dev/fd/7 ]]`

func TestStateCarriesOverAsInOnePlainBash(t *testing.T) {
	f := newFixture(t).Unruled("")
	f.Env = append(f.Env, "PAGER=cat")
	f.Host("mkdir 'a b'; ln -s 'a b' link")
	url, _ := f.ServeHTTP("--structured")
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		c := f.Dial(url, route{Era: oldEra}, nil)
		plain, sent := "set +e; shopt -s expand_aliases\n", ""
		for range 25 {
			change := strings.NewReplacer("NAME", pick("A", "B"), "VALUE", pick(stateValues...), "WORKSPACE", f.Workspace).Replace(pick(stateChanges...))
			change = strings.ReplaceAll(change, "table['']", "table[key]")
			command := change + "\n" + pick(endings...)
			plain, sent = plain+change+"\n", sent+command+"\n---\n"
			c.Must("bash_run", args{"command": command})
		}
		want := f.Host(plain + showState)
		require.Equal(t, want, c.Run(showState).Stdout, "seed %d:\n%s", seed, sent)
	}
}

// bash_exec sees only what was saved, whatever the resident shell holds.
func TestAChangeIsSavedHoweverHarmlessItsCommandLooks(t *testing.T) {
	f := newFixture(t).Unruled("")
	c := f.Serve()
	saved := func(name string) string {
		return strings.TrimSpace(c.Must("bash_exec", args{"program": "printenv", "args": []string{name}}).Stdout)
	}
	c.Out("mkdir build; cd build; export A=0 OLDPWD; make() { A=function; }; alias ll='A=alias'")
	shell := c.Out("echo $$")
	for command, want := range map[string]string{"make": "function", "ls; ll": "alias", "ls | cat; A=plain": "plain"} {
		c.Out("ls")
		c.Out(command)
		c.Out("ls")
		require.Equal(t, want, saved("A"))
	}
	f.Host("rmdir build; mkdir build")
	c.Out("ls")
	require.Equal(t, f.Path("build"), saved("OLDPWD"))
	require.Equal(t, shell, c.Out("echo $$"), "one shell ran them all")

	c.Out("A=hidden __mcp_order=u")
	require.Equal(t, "hidden", saved("A"))
}

func TestStateStaysInItsSessionAndVirtualenvsWork(t *testing.T) {
	f := newFixture(t)
	f.Host("mkdir sub; python3 -m venv --without-pip .venv")
	c := f.Serve()
	c.Fails("export A=1; f(){ echo hi; }; source .venv/bin/activate; cd sub; false")
	require.Equal(t, "1\nhi\n"+f.Path("sub"), c.Out("echo $A; f; pwd"))
	require.Equal(t, f.Path(".venv")+" 1\n", c.Must("bash_exec", args{"program": "python3", "args": []string{"-c", "import os, sys; print(sys.prefix, os.environ['A'])"}}).Stdout)
	c.Out("deactivate")
	require.Equal(t, "/usr/bin/python3", c.Out("command -v python3"))
	require.Equal(t, f.Workspace, f.Serve().Out("echo $A$(type -t f)$PWD"))
}

func TestVariablesThatRunCodeDoNotCarryOver(t *testing.T) {
	c := newFixture(t).Unruled("").Serve()
	for _, ending := range []string{"true", "exit", "readonly BASH_ENV"} {
		c.Out("export BASH_ENV=/tmp/a ENV=/tmp/a LD_PRELOAD=/tmp/a PROMPT_COMMAND=id KEPT=1; " + ending)
		require.Equal(t, "1", c.Out("echo $BASH_ENV$ENV$LD_PRELOAD$PROMPT_COMMAND$KEPT"))
		require.NotContains(t, c.Must("bash_exec", args{"program": "env"}).Stdout, "/tmp/a")
	}
}

func TestOverridesHoldForOneCall(t *testing.T) {
	f := newFixture(t)
	f.Write("sub/file", "")
	c := f.Serve()
	c.Out("export A=session")
	for tool, arguments := range map[string]args{
		"bash_run":  {"command": `echo "$A" "${PWD##*/}"; cat`},
		"bash_exec": {"program": "sh", "args": []string{"-c", `echo "$A" "${PWD##*/}"; cat`}},
	} {
		arguments["cwd"], arguments["env"], arguments["stdin"] = "sub", args{"A": "it's $(here)"}, "input"
		require.Equal(t, "it's $(here) sub\ninput", c.Must(tool, arguments).Stdout)
		require.Equal(t, "session work", c.Out(`echo "$A" "${PWD##*/}"`))
	}
}

func TestNoArgumentOfBashExecReachesAShell(t *testing.T) {
	f := newFixture(t)
	words := []string{"$(touch made)", "; touch made", "`touch made`", "*", "", "a\nb", "~"}
	require.Equal(t, strings.Join(words, "|")+"|", f.Serve().Must("bash_exec", args{"program": "printf", "args": append([]string{"%s|"}, words...)}).Stdout)
	require.False(t, f.Exists("made"))
}

func TestACommandEndsWithItsShell(t *testing.T) {
	t.Parallel()
	c := newFixture(t).Serve()
	for command, leavesJob := range map[string]bool{
		"sleep 300 & echo ok":                                    true,
		"setsid sleep 300 & echo ok":                             true,
		"while :; do echo noise >&2; sleep 0.01; done & echo ok": true,
		"exec > >(tee log); echo ok":                             false,
	} {
		r := c.Must("bash_run", args{"command": command})
		if leavesJob {
			require.Equal(t, "ok\n", r.Stdout)
			require.Contains(t, c.Must("bash_job", args{"action": "list"}).Shown, "job "+r.Job+" (running")
		} else if r.Job == "" { // on a busy machine tee may still be at work
			require.Equal(t, "ok\n", r.Stdout)
		}
		require.Equal(t, "next\n[exit 0]", c.Run("sleep 0.05; echo next").Shown)
	}
}

func TestNothingWaitsForAPerson(t *testing.T) {
	f := newFixture(t)
	f.Write("block", "#!/bin/sh\nsleep 300\n")
	f.Write("haystack", "needle\n")
	f.Commit()
	f.Host("git config core.pager ./block; git config core.editor ./block")
	c := f.Serve()
	assert.Contains(t, c.Out("git log"), "fixture")
	assert.Contains(t, c.Fails("git commit --allow-empty").Stderr, "git commit -m")
	assert.Contains(t, c.Fails("read x </dev/tty").Stderr, "/dev/tty")
	assert.Equal(t, "haystack:needle", c.Out("cat; "+testtools.Path(t, "rg")+" needle"))
}

func TestUnfinishedInputEndsAtOnce(t *testing.T) {
	c := newFixture(t).Serve()
	assert.Equal(t, "3", c.Out("awk -f /dev/stdin <<'END'\nBEGIN {\n  if (1 < 2) print 1 + 2\n}\nEND"))
	assert.Contains(t, c.Fails(`echo "open`).Stderr, "unexpected EOF")
	assert.Contains(t, c.Run("cat <<END\ntext").Stderr, "here-document")
	assert.Contains(t, c.Fails("true\nno-such-program").Stderr, "line 2: no-such-program")
	assert.Equal(t, "0", c.Out("echo $?"))
	c.Out("exit")
}

func TestScriptsThatMeddleWithTheShellLeaveItUsable(t *testing.T) {
	f := newFixture(t).Unruled("")
	c := f.Serve()
	c.Out("kept=yes")
	for _, command := range []string{
		"for n in {1..64}; do kill -$n 1; done; sleep 0.05", "kill -9 -1", "kill -9 0", "kill -9 $$", "kill -INT $$",
		"break", "continue", "continue 5", "return", "set -n", "set -t", "set -o posix", "set -a", "set -r", "set -- a b", "enable -n echo",
		"exec <&- >&- 2>&-", "exec 121>&- 122>&-", "exec 3>/dev/null 4>&3 10>&3", "trap 'echo debug' DEBUG", "trap 'echo err' ERR; false",
		"TMOUT=1", "FUNCNEST=1; unset FUNCNEST", "ulimit -n 20", "ulimit -f 0", "PATH=$PATH:; hash -p /bin/false cat", "pushd /tmp", "alias builtin=false; unalias builtin",
		"coproc cat", "shopt -s extdebug", "shopt -s failglob", "declare -r constant=1", "eval() { :; }; exit() { :; }; read() { :; }", "unset -f eval exit read",
	} {
		assert.False(t, c.Call("bash_run", args{"command": command, "timeout_ms": 20_000}).IsError, command)
		r := c.Call("bash_run", args{"command": "echo $kept $# | cat", "cwd": f.Workspace, "timeout_ms": 20_000})
		require.NotNil(t, r.Command, "after %s: %s", command, r.Shown)
		assert.Equal(t, "yes 0\n", r.Stdout+r.Stderr, "after %s: %s", command, r.Shown)
	}
}

func TestADeletedFolderStopsOneCommand(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	c.Out("mkdir gone; cd gone")
	f.Host("rmdir gone")
	r := c.Run("touch made")
	require.True(t, r.IsError, r.Shown)
	require.Contains(t, r.Shown, "the session is now in")
	require.False(t, f.Exists("made"))
	require.Equal(t, f.Workspace, c.Out("pwd"))

	// A build tool on the host replaces the folder.
	c.Out("mkdir build; cd build")
	f.Host("rmdir build; mkdir build; touch build/new")
	require.Equal(t, "new", c.Out("ls"))
}

func TestATimeOutKillsTheWholeTreeAndSparesJobs(t *testing.T) {
	t.Parallel()
	c := newFixture(t).Serve()
	c.Out("sleep 301 & kept=yes")
	r := c.Call("bash_run", args{"command": "echo early; trap '' TERM; setsid sleep 300 & (env -i sleep 300 &); sleep 300", "timeout_ms": 1500})
	require.True(t, r.IsError && r.TimedOut, r.Shown)
	require.Equal(t, "early\n", r.Stdout)
	require.Equal(t, "yes\n301", c.Out("echo $kept;"+listSleeps))
}

func TestCommandsTakeTurnsInASessionAndNotBetweenSessions(t *testing.T) {
	f := newFixture(t)
	url, _ := f.ServeHTTP("--structured")
	one, other := f.Dial(url, route{Era: oldEra}, nil), f.Dial(url, route{Era: oldEra}, nil)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { assert.Equal(t, "[exit 0]", one.Run("mkdir /tmp/turn && sleep 0.01 && rmdir /tmp/turn").Shown) })
	}
	all.Go(func() { one.Run("touch waiting; until test -e go; do sleep 0.01; done") })
	other.Out("until test -e waiting; do sleep 0.01; done; touch go")
	all.Wait()
}

func TestOutputIsBytes(t *testing.T) {
	c := newFixture(t).Serve()
	r := c.Run(`printf 'a\xff\0b'`)
	require.Equal(t, "a?\x00b", r.Stdout)
	require.Contains(t, c.Must("session_artifact", args{"id": r.Artifact}).Shown, "Yf8AYg==")

	r = c.Run(`yes 日本語 | head -50000 | tr -d '\n'`)
	require.True(t, r.Truncated)
	require.NotContains(t, r.Stdout, "?", "no character is cut")
}

// peakMemory is the most that a process has had resident, in bytes.
func peakMemory(f *fixture, pid int) int {
	kilobytes, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(f.Read(fmt.Sprintf("/proc/%d/status", pid)))[1])
	require.NoError(f.t, err)
	return kilobytes << 10
}

func TestHugeOutputKeepsItsEndsInFlatMemory(t *testing.T) {
	f := newFixture(t)
	f.Configure("sandbox: {limits: {output: 1MiB}}")
	c := f.Serve()
	c.Out("true")
	before := peakMemory(f, c.Server.Process.Pid)
	const command = "echo START; yes | head -c 300M; echo END"
	foreground := c.Run(command)
	job := c.Must("bash_run", args{"command": "read; " + command + "; touch done", "background": true}).Job
	c.Must("bash_job", args{"action": "write", "id": job, "input": "\n", "wait_ms": 1})
	f.Await("the job", func() bool { return f.Exists("done") })
	background := c.Must("bash_job", args{"action": "read", "id": job})

	require.True(t, strings.HasPrefix(foreground.Stdout, "START\ny\n"))
	for _, r := range []reply{foreground, background} {
		require.True(t, r.Truncated && strings.HasSuffix(r.Stdout, "y\nEND\n"), r.Shown)
		require.Regexp(t, `first 1048576 of \d{9} bytes; \d{9} were dropped`, r.Shown)
		require.Less(t, len(r.Shown), 12_000)
		require.Less(t, strings.Count(r.Shown, "\n"), 2000)
	}
	require.Less(t, peakMemory(f, c.Server.Process.Pid)-before, 16<<20)
	require.Empty(t, f.Host("find ~ -size +1025k"))
}

// ReadJobUntil reads a job until what it has said, since seen, matches pattern.
func (c *client) ReadJobUntil(seen reply, pattern string) (all string) {
	c.t.Helper()
	for all = seen.Shown; !regexp.MustCompile(pattern).MatchString(all); all += seen.Shown {
		require.Nil(c.t, seen.ExitCode, "the job ended without %s:\n%s", pattern, all)
		seen = c.Must("bash_job", args{"action": "read", "id": seen.Job, "wait_ms": patience.Milliseconds() / 2})
		require.True(c.t, seen.Stdout+seen.Stderr != "" || seen.ExitCode != nil, "the job is silent after:\n%s", all)
	}
	return all
}

func TestAJobServesOnThePrivateLoopback(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("page", "served")
	c := f.Serve()
	server := c.Must("bash_run", args{"command": "python3 -u -m http.server 80 --bind 127.0.0.1", "background": true})
	c.ReadJobUntil(server, "Serving HTTP")
	require.Equal(t, "served", c.Out("curl -sS http://localhost/page"))
	c.ReadJobUntil(server, "GET /page")
	require.Equal(t, "SIGKILL", c.Must("bash_job", args{"action": "kill", "id": server.Job}).Signal)
	c.Fails("curl -sS http://localhost/page")
}

func TestATerminalRunsAREPL(t *testing.T) {
	t.Parallel()
	c := newFixture(t).Serve()
	repl := c.Must("bash_run", args{"command": "python3 -q", "tty": true})
	c.ReadJobUntil(repl, ">>>")
	for _, turn := range [][2]string{
		{"import os, time; print(6 * 7, os.isatty(0))\n", "42 True\n"},
		{"print('a' + 'sleep'); time.sleep(300)\n", "asleep"},
		{"\x03", "(?s)KeyboardInterrupt.*>>>"},
		{"exit(5)\n", "ended: exit 5"},
	} {
		c.ReadJobUntil(c.Must("bash_job", args{"action": "write", "id": repl.Job, "input": turn[0]}), turn[1])
	}
	sorter := c.Must("bash_run", args{"command": "sort", "background": true})
	c.ReadJobUntil(c.Must("bash_job", args{"action": "write", "id": sorter.Job, "input": "b\na\n\x04"}), "(?s)a\nb\n.*ended: exit 0")
}
