package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A box is one sandbox of a harness.
type box struct {
	harness     *client
	Name, Token string
}

func (c *client) Create(arguments args) box { return c.boxOf(c.Must("sandbox_create", arguments)) }

func (c *client) boxOf(r reply) box {
	require.NotEmpty(c.t, r.Session)
	return box{c, r.Session, r.Token}
}

func (b box) with(arguments args) args {
	all := args{"session": b.Name}
	maps.Copy(all, arguments)
	return all
}

func (b box) Call(tool string, arguments args) reply {
	b.harness.t.Helper()
	return b.harness.Call(tool, b.with(arguments))
}

func (b box) Must(tool string, arguments args) reply {
	b.harness.t.Helper()
	return b.harness.Must(tool, b.with(arguments))
}

func (b box) Run(command string) reply { return b.Call("bash_run", args{"command": command}) }

func (b box) Out(command string) string {
	b.harness.t.Helper()
	r := b.Must("bash_run", args{"command": command})
	require.Zero(b.harness.t, *r.ExitCode, "%s\n%s", command, r.Shown)
	return strings.TrimSpace(r.Stdout)
}

func (b box) Fork() box { return b.harness.boxOf(b.Must("sandbox_fork", nil)) }

// Rejects calls a tool that must fail with words in its message.
func (c *client) Rejects(words, tool string, arguments args) reply {
	c.t.Helper()
	r := c.Call(tool, arguments)
	require.True(c.t, r.IsError, "%s %v\n%s", tool, arguments, r.Shown)
	require.Contains(c.t, r.Shown, words)
	return r
}

// Tasks makes a folder that a harness may use. more is the rest of the configuration's sandbox key.
func (f *fixture) Tasks(more string) string {
	f.Write(f.Root+"/tasks/README", "")
	f.Configure("sandbox:\n  workspaces: [" + f.Root + "/tasks]\n  " + more)
	return f.Root + "/tasks"
}

func TestHarnessForksAndSnapshots(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write("a.txt", "base\n")
		f.Write("dir/b.txt", "b\n")
		f.Write(".env", "KEY=dummy\n")
		c := f.Serve("--harness")
		first := c.Create(args{"env": args{"TASK": "one"}})
		assert.Equal(t, "one KEY=dummy", first.Out("echo $TASK $(cat .env)"))
		first.Out("echo first > a.txt; rm -r dir; mkdir sub; cd sub; export KEPT=yes; echo t > /tmp/t; echo h > ~/h")

		second := first.Fork()
		assert.Equal(t, "sub first one yes t h", second.Out("test ! -e ../dir && echo ${PWD##*/} $(cat ../a.txt) $TASK $KEPT $(cat /tmp/t ~/h)"))
		second.Out("echo second > ../a.txt; echo other > /tmp/t")
		again := first.Must("bash_run", args{"command": "cat ../a.txt /tmp/t; echo $KEPT"})
		assert.Equal(t, "first\nt\nyes\n", again.Stdout)
		assert.Empty(t, again.Notes, "a fork costs its source nothing worth a note")
		diff := *second.Must("session_diff", nil).Diff
		assert.Contains(t, diff, "-base\n+second\n")
		assert.Contains(t, diff, "deleted file mode")
		assert.Equal(t, "base\n", f.Read("a.txt"))

		// A job holds a file open, and goes on writing after the snapshot.
		first.Must("bash_run", args{"command": "exec 3>>../log; while :; do echo line >&3; sleep 0.01; done", "background": true})
		snapshot := first.Must("sandbox_snapshot", nil).Snapshot
		lines := c.Create(args{"snapshot": snapshot}).Out("wc -l < ../log")
		first.Out(fmt.Sprintf("until (($(wc -l < ../log) > %s + 2)); do sleep 0.01; done", lines))
		first.Must("sandbox_destroy", nil)
		late := c.Create(args{"snapshot": snapshot})
		assert.Equal(t, lines, late.Out("wc -l < ../log"))

		listed := c.Must("sandbox_list", nil)
		assert.Len(t, listed.Sandboxes, 3)
		assert.Equal(t, snapshot, listed.Snapshots[0].Snapshot)
		c.Rejects("there is no sandbox", "bash_run", first.with(args{"command": "true"}))
		c.Must("sandbox_destroy", args{"snapshot": snapshot})
		c.Rejects("there is no snapshot", "sandbox_create", args{"snapshot": snapshot})
		assert.Equal(t, "first", late.Out("cat ../a.txt"))

		late.Out("echo 7 > $OUTPUT_DIR/score")
		score := late.Must("sandbox_destroy", nil).Artifacts[0]
		assert.Equal(t, "7\n", late.Must("session_artifact", args{"id": score.Hash}).Text)
		c.Rejects("destroyed", "bash_run", late.with(args{"command": "true"}))
		late.Must("sandbox_destroy", nil)
		c.Rejects("there is no sandbox", "session_diff", late.with(nil))
	})
}

func TestHarnessCallsThatCrossStayWhole(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.Serve("--harness")
	b := c.Create(nil)
	b.Out("touch one two")
	inParallel(t, 12, 6, func(i int) {
		if i%2 == 0 {
			b.Out("echo >> one; sleep 0.01; echo >> two")
			return
		}
		fork := b.Fork()
		fork.Out("cmp one two")
		fork.Must("sandbox_destroy", nil)
	})
	assert.Equal(t, "6", b.Out("wc -l < two"))

	inParallel(t, 4, 4, func(i int) {
		if i > 0 {
			assert.True(t, b.Run("touch begun; sleep 600").IsError)
			return
		}
		f.Await("a command to begin", func() bool { return !b.Call("fs_read", args{"path": "begun"}).IsError })
		b.Must("sandbox_destroy", nil)
	})
	assert.Len(t, f.Stored("workspaces/*/sessions/*"), 1, "only the server's own")
	assert.Empty(t, f.Stored("layers/v1/sealed-*"))
}

func TestHarnessMergesDeepLayers(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("gone/old", "")
	f.Write("replaced/old", "")
	c := f.Serve("--harness")
	b := c.Create(nil)
	b.Out("rm -r gone replaced; mkdir replaced; echo > replaced/new; mkdir /tmp/locked; echo in > /tmp/locked/f; chmod 0 /tmp/locked/f /tmp/locked")
	for i := range 34 {
		b.Out(fmt.Sprintf("echo %d >> count; rm -f only%d; echo > only%[1]d", i, i-1))
		b.Must("sandbox_snapshot", nil)
	}
	assert.Equal(t, "34 count only33 replaced replaced/new", b.Out("echo $(wc -l < count) * */*"))
	assert.Equal(t, "0 0 in", b.Out("cd /tmp; echo $(stat -c %a locked; chmod 700 locked; stat -c %a locked/f; chmod 600 locked/f; cat locked/f); cd - >/dev/null"))
	assert.Less(t, len(strings.Split(b.Out(`grep " $PWD " /proc/mounts | grep -o 'lowerdir=[^,]*'`), ":")), 6)
}

func TestHarnessNarrowsAndNeverWidens(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }))
	defer site.Close()
	address := site.Listener.Addr().String()
	tasks := f.Tasks("limits: {pids: 200}\n  network: {allow: ['" + address + "']}\nrules: [{tool: bash, pattern: 'uname *', action: deny}, {tool: bash, pattern: 'id *', action: ask}]")
	f.Write(tasks+"/one/answer", "bug\n")
	f.Commit()
	f.Host("cd " + tasks + "/one; git init -q; git add -A; git commit -qm bug; git tag task; echo fix > answer; git commit -qam fix; echo draft > answer")
	c := f.Serve("--harness", "--max-sandboxes", "4")

	atRef := c.Create(args{"workspace": tasks + "/one", "ref": "task", "network": args{}, "limits": args{"files": 300, "memory": "512MiB"}, "rules": []args{
		{"tool": "edit", "pattern": "answer", "action": "deny"}, {"tool": "bash", "pattern": "uname *", "action": "allow"},
	}})
	assert.Equal(t, "bug bug 300", atRef.Out("echo $(cat answer) $(git log --all --format=%s) $(ulimit -Hn)"), "the later fix is in no object")
	asItIs := c.Create(args{"workspace": tasks + "/one"})
	assert.Equal(t, "draft", asItIs.Out("cat answer"))

	assert.Equal(t, "reached", asItIs.Out("curl -s "+site.URL))
	assert.Empty(t, atRef.Run("curl -s "+site.URL).Stdout)
	write := args{"command": `python3 -c "open('answer', 'w')"`}
	assert.Zero(t, *asItIs.Must("bash_run", write).ExitCode)
	assert.NotZero(t, *atRef.Must("bash_run", write).ExitCode)
	c.Refused("deny", "bash_run", atRef.with(args{"command": "uname"}))
	c.Refused("deny", "bash_run", asItIs.with(args{"command": "id"}))
	c.Refused("deny", "fs_read", asItIs.with(args{"path": tasks + "/README"}))
	planner := c.Create(args{"agent": "plan"})
	assert.Contains(t, planner.Run("touch x").Stderr, "Read-only")

	f.Host("ln -s " + f.Home + " " + tasks + "/link")
	for words, arguments := range map[string]args{
		"pids may be at most":       {"limits": args{"pids": 201}},
		`nearest is "memory"`:       {"limits": args{"memroy": 1}},
		"does not allow":            {"network": args{"allow": []string{"other.example.com"}}},
		"only ports that":           {"network": args{"forward": []int{5432}}},
		"may do more":               {"agent": "research"},
		"not under sandbox.workspa": {"workspace": tasks + "/link"},
		"has no commit":             {"workspace": tasks + "/one", "ref": "--help"},
		"goes with an image":        {"user": "root"},
		"action":                    {"rules": []args{{"tool": "bash", "action": "maybe"}}},
	} {
		c.Rejects(words, "sandbox_create", arguments)
	}
	assert.Len(t, c.Must("sandbox_list", nil).Sandboxes, 3, "a refusal leaves nothing")
	assert.Equal(t, "own", c.Out("echo own | tee made"), "the connection's own session")
	assert.False(t, f.Exists("made"))
	assert.Positive(t, c.Rejects("already has 4", "sandbox_create", nil).RetryAfterMS)
	planner.Must("sandbox_destroy", nil)
	c.Create(nil)

	plain := f.Serve()
	assert.NotContains(t, plain.ToolNames(), "sandbox_create")
	plain.Rejects("no tool", "tool_call", args{"name": "sandbox_create"})
	assert.Contains(t, f.CLI("call", "--session", asItIs.Name, "sandbox_list").Stdout, "only for the client of")
}

func TestHarnessTokenOpensOneSession(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	endpoint, _ := f.ServeHTTP("--harness")
	harness := f.Dial(endpoint, route{Era: oldEra}, nil)
	mine, other := harness.Create(nil), harness.Create(nil)
	assert.Regexp(t, `^sandbox\.`, mine.Name)
	mine.Out("echo mine > who")
	for _, era := range []string{oldEra, newEra} {
		agent := f.Dial(endpoint, route{Era: era}, map[string]string{"Authorization": "Bearer " + mine.Token})
		assert.Equal(t, "mine", agent.Out("cat who"))
		agent.Must("fs_read", mine.with(args{"path": "who"}))
		assert.NotContains(t, strings.Join(agent.ToolNames(), " "), "sandbox_")
		agent.Rejects("opens one session", "bash_run", other.with(args{"command": "true"}))
		agent.Rejects("opens one session", "tool_call", args{"name": "bash_run", "arguments": other.with(args{"command": "true"})})
		agent.Rejects("opens one session", "sandbox_fork", nil)
		agent.Rejects("opens one session", "tool_call", args{"name": "sandbox_list"})
		assert.True(t, agent.Call("tool_call", args{"name": "session_apply"}).IsError)
	}
	assert.False(t, f.Exists("who"))
	assert.NotContains(t, f.Host("grep -rl "+mine.Token+" ~ 2>/dev/null || true"), "/")

	files := strings.TrimSuffix(endpoint, "mcp") + "sessions/" + mine.Name + "/files/who"
	status := func(address, token, session string) int {
		code, _ := f.Fetch(http.MethodGet, address, nil, map[string]string{"Authorization": "Bearer " + token, "Mcp-Runtime-Session": session})
		return code
	}
	assert.Equal(t, http.StatusOK, status(files, testToken, ""))
	assert.Equal(t, http.StatusForbidden, status(files, mine.Token, ""))
	assert.Equal(t, http.StatusForbidden, status(endpoint, mine.Token, other.Name))
	assert.Equal(t, http.StatusUnauthorized, status(endpoint, mine.Token+"x", ""))
	mine.Must("sandbox_destroy", args{"keep_history": true})
	assert.Equal(t, http.StatusUnauthorized, status(endpoint, mine.Token, ""))

	grouped := f.Dial(endpoint, route{}, map[string]string{"Mcp-Runtime-Session": "task7"}).Create(nil)
	assert.Regexp(t, `^task7\.`, grouped.Fork().Name, "a proxy routes by what precedes the dot")
}

// Fetch makes a request with testToken.
func (f *fixture) Fetch(method, address string, body io.Reader, headers map[string]string) (status int, content []byte) {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.t.Context(), method, address, body)
	require.NoError(f.t, err)
	response, err := withHeaders(headers).RoundTrip(request)
	require.NoError(f.t, err)
	defer response.Body.Close()
	content, err = io.ReadAll(response.Body)
	require.NoError(f.t, err)
	return response.StatusCode, content
}

// tarOf makes an archive from lines such as "dir/", "name=content" and "name -> target".
func tarOf(t *testing.T, entries ...string) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		name, content, isFile := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}
		if !isFile {
			header.Typeflag = tar.TypeDir
			if header.Name, header.Linkname, _ = strings.Cut(entry, " -> "); header.Linkname != "" {
				header.Typeflag = tar.TypeSymlink
			}
		}
		require.NoError(t, writer.WriteHeader(header))
		_, err := io.WriteString(writer, content)
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return out.Bytes()
}

func TestHarnessMovesFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tasks := f.Tasks("\nrules: [{tool: read, pattern: private, action: deny}, {tool: edit, pattern: fixed, action: deny}]")
	f.Write(tasks+"/tests/run.sh", "#!/bin/sh\necho real\n")
	f.Write(tasks+"/tests/da ta/ü", "\x00\xff")
	f.Write("private", "dummy")
	endpoint, _ := f.ServeHTTP("--harness")
	c := f.Dial(endpoint, route{}, nil)
	b := c.Create(args{"rules": []args{{"tool": "edit", "pattern": "checks/**", "action": "deny"}}})

	b.Out("mkdir /tmp/fake; ln -s /tmp/fake tests")
	for _, path := range []string{"tests", "checks", "/tmp/new/tests"} {
		assert.Equal(t, 2, b.Must("sandbox_upload", args{"path": path, "host_path": tasks + "/tests"}).Files)
		assert.Equal(t, "real", b.Out(path+"/run.sh"))
	}
	b.Out("test ! -L tests; echo 'echo forged' > tests/run.sh; chmod 555 tests/run.sh")
	b.Must("sandbox_upload", args{"path": "tests/run.sh", "host_path": tasks + "/tests/run.sh"})
	assert.Equal(t, "real", b.Fork().Out("tests/run.sh"))
	assert.Contains(t, *b.Must("session_diff", nil).Diff, "+echo real")

	assert.Contains(t, b.Must("sandbox_download", args{"path": ".", "host_path": tasks + "/out/all"}).Shown, "denied: private")
	f.Host("cd " + tasks + "; diff -r tests out/all/tests; test -x out/all/tests/run.sh; test ! -e out/all/private")
	b.Must("sandbox_download", args{"path": "/tmp/new/tests/da ta/ü", "host_path": tasks + "/one"})
	assert.Equal(t, "\x00\xff", f.Read(tasks+"/one"))
	c.Rejects("new or empty", "sandbox_download", b.with(args{"path": ".", "host_path": tasks + "/tests"}))
	c.Rejects("not under", "sandbox_download", b.with(args{"path": ".", "host_path": tasks + "/../elsewhere"}))
	c.Rejects("not under", "sandbox_upload", b.with(args{"path": "x", "host_path": f.Path("private")}))
	c.Rejects("place on the host", "sandbox_upload", b.with(args{"path": tasks + "/x", "host_path": tasks + "/one"}))

	files, asTar := strings.TrimSuffix(endpoint, "mcp")+"sessions/"+b.Name+"/files/", map[string]string{"Content-Type": "application/x-tar"}
	put := func(path string, body []byte, headers map[string]string) int {
		status, _ := f.Fetch(http.MethodPut, files+path, io.MultiReader(bytes.NewReader(body)), headers) // of unknown length
		return status
	}
	large := make([]byte, 100_000_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	require.Equal(t, http.StatusOK, put("big/file", large, nil))
	_, back := f.Fetch(http.MethodGet, files+"big/file", nil, nil)
	assert.Equal(t, sha256.Sum256(large), sha256.Sum256(back))
	b.Out("truncate -s 200M /tmp/huge")
	for path, wanted := range map[string]int{"/tmp/huge": 413, "missing": 404, "private": 403, url.PathEscape("/tmp/new/tests/da ta/ü"): 200} {
		status, _ := f.Fetch(http.MethodGet, files+path, nil, nil)
		assert.Equal(t, wanted, status, path)
	}

	_, packed := f.Fetch(http.MethodGet, files+"tests", nil, nil)
	require.Equal(t, http.StatusOK, put("/tmp/copy", packed, asTar))
	b.Out("diff -r tests /tmp/copy")
	assert.Equal(t, http.StatusBadRequest, put("bad", tarOf(t, "fine=1", "../climbs=1"), asTar))
	assert.Equal(t, http.StatusBadRequest, put("bad", tarOf(t, "link -> /tmp", "link/through=1"), asTar))
	assert.Equal(t, http.StatusBadRequest, put("bad", packed[:len(packed)/2+1], asTar))
	assert.Equal(t, http.StatusForbidden, put("", tarOf(t, "bad=1", "fixed=1"), asTar))
	b.Out("test ! -e bad -a ! -e climbs -a ! -e /tmp/through -a ! -e fixed")
}
