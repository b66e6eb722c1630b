package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/testtools"
)

const consoleRules = `rules:
  - {tool: bash, pattern: "make deploy *", action: ask}
  - {tool: bash, pattern: "touch *", action: ask}
  - {tool: edit, pattern: "migrations/**", action: ask}
  - {tool: bash, pattern: "sudo *", action: deny}
`

// inBackground starts a call that will wait.
func inBackground(c *client, tool string, arguments args) <-chan reply {
	done := make(chan reply, 1)
	go func() {
		defer close(done)
		done <- c.Call(tool, arguments)
	}()
	return done
}

func (b *browser) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b.t, err)
}

func TestConsoleInChromium(t *testing.T) {
	t.Parallel()
	if !offline(t) {
		return
	}
	f := newFixture(t)
	f.Write("~/code/shop/cart.py", "def total(prices, discount):\n    return sum(prices) - discount\n")
	f.Workspace = f.Path("~/code/shop")
	f.Write("migrations/004_orders.sql", "CREATE TABLE orders (\n  id INTEGER PRIMARY KEY,\n  total INTEGER\n);\n")
	f.Write("test_cart.py", "import unittest, cart\n\nclass Cart(unittest.TestCase):\n    def test_never_negative(self):\n        self.assertEqual(cart.total([5], 8), 0)\n")
	f.Write(".gitignore", "__pycache__\n")
	f.Configure(consoleRules + "mcpServers: {tickets: {command: no-such-server}}\nlsp: {sqls: {command: ['false'], extensions: [.sql]}}\nhooks: {after_edit: []}\n")
	c := f.Serve("--session", "fix-discount")
	address, stop := f.Console(true)
	b := f.Browse(address)
	b.Sees("main", "No session yet")
	assert.Empty(t, b.Eval("location.hash"), "the token leaves the address bar")

	t.Log("calls appear as they are made, with their output and diff")
	f.CLI("call", "--agent", "plan", "fs_glob", `{"pattern": "*.py"}`)
	c.Fails("python3 -B -m unittest")
	b.Click("nav button", "fix-discount")
	b.Sees("summary", "exit 1")
	c.Must("fs_grep", args{"pattern": "discount"})
	c.Refused("deny", "bash_run", args{"command": "sudo apt-get install sqlite3"})
	c.Must("fs_edit", args{"path": "cart.py", "old_text": "sum(prices) - discount", "new_text": "max(0, sum(prices) - discount)"})
	c.Out("python3 -B -m unittest")
	b.Until("document.querySelector('summary').innerText.startsWith('#5')")
	b.Sees("summary .deny", "denied")
	b.Click("summary", "fs_edit")
	b.Sees(".detail .added", "+    return max(0, sum(prices) - discount)")
	b.Sees(".detail .removed", "-    return sum(prices) - discount")
	b.Click("summary", "fs_edit")

	t.Log("a call waits for its answer, and holds up no other")
	edit := inBackground(c, "fs_edit", args{"path": "migrations/004_orders.sql", "old_text": "total INTEGER", "new_text": "total INTEGER CHECK (total >= 0)"})
	b.Sees(".approval .added", "CHECK (total >= 0)")
	b.Sees(".approval .ask", `ask edit "migrations/**"`)
	assert.Equal(t, "(1) mcp-runtime", b.Eval("document.title"))
	assert.Contains(t, c.Out("ls migrations"), "004")
	assert.NotContains(t, f.Read("migrations/004_orders.sql"), "CHECK")
	b.Until("document.querySelector('.approval button:enabled') && %s", shown("summary", "ls migrations"))
	background := "getComputedStyle(document.body).backgroundColor"
	b.prefer("dark")
	b.Picture("console-dark")
	dark := b.Eval("%s", background)
	b.prefer("light")
	b.Picture("console")
	assert.NotEqual(t, dark, b.Eval("%s", background))
	b.Type("ay")
	assert.False(t, (<-edit).IsError)
	assert.Contains(t, f.Read("migrations/004_orders.sql"), "CHECK")

	t.Log("refusing, and remembering")
	refused := inBackground(c, "bash_run", args{"command": "touch refused"})
	b.Sees(".approval", "touch refused")
	b.Click(".approval button", "Deny")
	assert.Contains(t, (<-refused).Shown, "The user refused")
	assert.False(t, f.Exists("refused"))
	remembered := inBackground(c, "bash_run", args{"command": "touch notes"})
	b.Sees(".approval", "touch notes")
	b.Click(".approval button", "for the session")
	assert.False(t, (<-remembered).IsError)
	c.Out("touch notes")
	b.Until("!document.querySelector('.approval') && /^#13.*ok/s.test(document.querySelector('summary').innerText)") // or rows would move under the next click

	t.Log("undo, of one call and of all, passes the rules")
	b.Click("details:has(.added) summary", "cart.py")
	b.Picture("console-call")
	b.Click(".detail button", "Undo this call")
	b.Click("dialog button", "Undo")
	b.Sees("#notice", "undid call 4")
	assert.NotContains(t, f.Read("cart.py"), "max")
	b.Type("2")
	b.Sees("#diff .added", "CHECK")
	b.Picture("console-changes")
	b.Click("button", "Undo all")
	b.Click("dialog button", "Undo")
	b.Sees(".approval .removed", "CHECK")
	assert.Contains(t, f.Read("migrations/004_orders.sql"), "CHECK")
	b.Click(".approval button", "Approve once")
	b.Sees("#changes-count", "no changes")
	assert.NotContains(t, f.Read("migrations/004_orders.sql"), "CHECK")

	t.Log("health and explanations")
	c.Call("lsp_symbols", args{"path": "migrations/004_orders.sql"})
	b.Type("3")
	b.Sees(".finding:has(.bad)", "sqls in .")
	b.Sees(".finding", "running")
	b.Sees(".finding:has(.bad)", "no-such-server")
	b.Picture("console-health")
	b.Type("4touch x && make deploy now; sudo id\r")
	b.Sees("#decision strong", "deny")
	b.Sees("#decision .finding:has(.ask)", "make deploy now")
	b.Picture("console-explain")
	assert.False(t, f.Exists("x"))

	t.Log("applying a staged session takes only what was shown, and passes the rules")
	staged := func(command string) {
		require.Zero(t, f.CLI("exec", "--session", "trial", "--mode", "staged", "--", command).Code)
	}
	staged("echo tried >trial.txt")
	b.Click("nav button", "trial")
	b.Click("button", "Changes")
	b.Sees("#diff .added", "+tried")
	b.Picture("console-apply")
	b.Click("button", "Apply to the host")
	staged("echo unseen >later.txt; python3 -c 'open(\"migrations/005.sql\", \"w\").write(\"late\")'")
	b.Click("dialog button", "Apply")
	b.Sees("#notice", "has changed more")
	b.Sees("#diff .added", "+unseen")
	b.Click("button", "Apply to the host")
	b.Click("dialog button", "Apply")
	b.Sees(".approval .ask", "migrations/005.sql")
	assert.False(t, f.Exists("trial.txt"))
	b.Click(".approval button", "Approve once")
	b.Sees("#notice", "applied to")
	assert.Equal(t, "tried\n", f.Read("trial.txt"))
	b.Click("nav button", "fix-discount")

	t.Log("what a model wrote stays text")
	const markup = `<img src=x onerror="document.title=1"><b id=injected>`
	c.Must("fs_write", args{"path": markup, "content": markup + "\u202eevil\rdiff --git a/forged b/forged\n"})
	waiting := inBackground(c, "bash_run", args{"command": "make deploy '" + markup + "\nAsks: nothing\u202e'"})
	b.Sees(".approval pre", markup+"\nAsks: nothing"+`\u202e`)
	b.Type("\x1b1")
	b.Sees("summary", "asked")
	b.Until("document.querySelector('summary').innerText.includes('make deploy')")
	b.Type("jj\r")
	b.Sees(".detail .added", markup+`\u202eevil\u000ddiff --git`)
	assert.Equal(t, "0", b.Eval("document.querySelectorAll('main img, #injected').length"))
	assert.Equal(t, "TypeError", b.Eval("(() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } })()"))

	t.Log("closing the console lets a waiting call return")
	stop()
	assert.Equal(t, "ask", (<-waiting).Decision)
	b.Sees("#fault", "has stopped")

	t.Log("a history of 100,000 records")
	writeLongHistory(t, f, "plan", 50_000)
	address, _ = f.Console(true)
	b.Do(chromedp.Navigate(address))
	b.Click("nav button", "plan")
	b.Sees("summary", "step 50000")
	assert.Equal(t, "100", b.Eval("document.querySelectorAll('details').length"))
	b.Click("button", "Older")
	b.Until("document.querySelector('summary').innerText.includes('step 49900')")
	b.Type("/STEP 17.")
	b.Until("document.querySelectorAll('details').length == 1 && %s", shown("summary", "step 17."))
}

// writeLongHistory adds calls to an ended session. Each starts before the one ahead of it ends.
func writeLongHistory(t *testing.T, f *fixture, name string, calls int) {
	require.Zero(t, f.CLI("reset", "--session", name).Code)
	var sessions []struct{ ID, Name string }
	require.NoError(t, json.Unmarshal([]byte(f.CLI("sessions", "--json").Stdout), &sessions))
	var lines bytes.Buffer
	add := func(kind history.Kind, number int, arguments json.RawMessage) {
		require.NoError(t, json.NewEncoder(&lines).Encode(history.Record{
			Version: history.Version, Time: time.Now(), Kind: kind, Call: 1000 + number, Tool: "bash_run", Summary: fmt.Sprintf("step %d.", number), Arguments: arguments,
		}))
	}
	for number := 1; number <= calls+1; number++ {
		if number <= calls {
			add(history.Start, number, fmt.Appendf(nil, `{"n":%d}`, number))
		}
		if number > 1 {
			add(history.Result, number-1, nil)
		}
	}
	for _, s := range sessions {
		if files, _ := filepath.Glob(f.Home + "/.local/state/mcp-runtime/workspaces/*/sessions/" + s.ID + "/history.jsonl"); s.Name == name {
			require.NoError(t, os.WriteFile(files[0], lines.Bytes(), 0o600))
		}
	}
}

// A consoleAPI is what the page talks to.
type consoleAPI struct {
	t           *testing.T
	base, token string
}

func (f *fixture) ConsoleAPI(atTerminal bool) consoleAPI {
	address, _ := f.Console(atTerminal)
	base, token, _ := strings.Cut(address, "#")
	return consoleAPI{f.t, base, token}
}

func (a consoleAPI) request(method, path string, query any, headers map[string]string) *http.Response {
	body, err := json.Marshal(query)
	require.NoError(a.t, err)
	req, err := http.NewRequestWithContext(a.t.Context(), method, a.base+path, bytes.NewReader(body))
	require.NoError(a.t, err)
	req.Header.Set("Authorization", "Bearer "+a.token)
	for name, value := range headers {
		req.Header.Set(name, value)
	}
	req.Host = headers["Host"]
	response, err := http.DefaultClient.Do(req)
	require.NoError(a.t, err)
	return response
}

func (a consoleAPI) post(name string, query any, headers map[string]string) (status int, body string) {
	response := a.request(http.MethodPost, "api/"+name, query, headers)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(a.t, err)
	return response.StatusCode, string(data)
}

func TestConsoleAnswersOnlyItsOwnPage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(consoleRules)
	c := f.Serve()
	approve := args{"id": c.Refused("ask", "bash_run", args{"command": "touch x"}).Approval, "approve": true}

	piped := f.ConsoleAPI(false)
	status, body := piped.post("answer", approve, nil)
	assert.Equal(t, http.StatusForbidden, status)
	assert.Contains(t, body, "without a terminal")
	for _, action := range []string{"undo", "apply"} {
		status, _ = piped.post(action, args{}, nil)
		assert.Equal(t, http.StatusForbidden, status)
	}

	api := f.ConsoleAPI(true)
	for wanted, headers := range map[int][]map[string]string{
		http.StatusUnauthorized: {{"Authorization": ""}, {"Authorization": "Bearer " + piped.token}, {"Authorization": "Bearer " + testToken}},
		http.StatusForbidden:    {{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Host": "rebound.example:80", "Origin": "http://rebound.example:80"}},
	} {
		for _, header := range headers {
			status, _ := api.post("answer", approve, header)
			assert.Equal(t, wanted, status, header)
		}
	}
	c.Refused("ask", "bash_run", args{"command": "touch x"})
	status, _ = api.post("answer", args{"id": strings.Repeat("x", 2<<20)}, nil)
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Empty(t, f.Finish(f.Command("grep", "-rlsF", api.token, f.Root)).Stdout, "the token is in no file")

	status, _ = api.post("answer", approve, map[string]string{"Origin": strings.TrimSuffix(api.base, "/")})
	assert.Equal(t, http.StatusOK, status)
	c.Out("touch x")
	status, _ = api.post("answer", approve, nil)
	assert.Equal(t, http.StatusUnprocessableEntity, status, "an approval is used once")
}

func TestConsoleScriptTypeChecks(t *testing.T) {
	t.Parallel()
	output, err := exec.Command(testtools.Path(t, "tsc"), "--project", "../console/page").CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestExecWaitsForTheConsole(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(consoleRules)
	api := f.ConsoleAPI(true)
	live := api.request(http.MethodGet, "api/live", nil, nil)
	defer live.Body.Close()

	cmd := f.Command(binary, "exec", "--", "touch x; cat")
	cmd.Stdin = strings.NewReader("kept for the command")
	done := make(chan outcome, 1)
	go func() { done <- f.Finish(cmd) }()
	for lines := bufio.NewScanner(live.Body); lines.Scan(); {
		var update struct{ Approvals []struct{ ID string } }
		if require.NoError(t, json.Unmarshal(lines.Bytes(), &update)); len(update.Approvals) > 0 {
			api.post("answer", args{"id": update.Approvals[0].ID, "approve": true}, nil)
			break
		}
	}
	assert.Equal(t, outcome{Stdout: "kept for the command"}, <-done)
}

func TestConsoleFiltersAndSearches(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(consoleRules)
	c := f.Serve("--session", "s")
	commands := []string{`echo 'Größe <"A\B">'`, "exit 10", "echo >file", "sudo id"}
	for _, command := range commands {
		c.Run(command)
	}
	api := f.ConsoleAPI(false)
	for i, query := range []args{{"search": `GRÖße <"a\b">`}, {"only": "failed"}, {"only": "changes"}, {"only": "refused", "search": "SUDO"}} {
		query["session"] = args{"workspace": f.Workspace, "caller": "owner", "name": "s"}
		var page struct{ Rows []history.Record }
		_, body := api.post("timeline", query, nil)
		require.NoError(t, json.Unmarshal([]byte(body), &page), body)
		require.Len(t, page.Rows, 1, query)
		assert.Equal(t, commands[i]+" result", fmt.Sprint(page.Rows[0].Summary, " ", page.Rows[0].Kind))
	}
}

func TestConsolePagesShowEachCallOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.CLI("call", "session_status")
	const calls = 1234
	writeLongHistory(t, f, "default", calls)
	api := f.ConsoleAPI(false)
	session := args{"workspace": f.Workspace, "caller": "owner", "name": "default"}
	next := calls
	for from := json.RawMessage("{}"); string(from) != "null"; {
		var page struct {
			Rows []struct {
				Kind, Summary string
				End           int64
			}
			Older json.RawMessage
		}
		_, body := api.post("timeline", args{"session": session, "from": from}, nil)
		require.NoError(t, json.Unmarshal([]byte(body), &page), body)
		_, detail := api.post("record", args{"session": session, "end": page.Rows[0].End}, nil)
		assert.Contains(t, detail, fmt.Sprintf(`{\"n\":%d}`, next))
		for _, row := range page.Rows {
			require.Equal(t, fmt.Sprintf("result step %d.", next), row.Kind+" "+row.Summary)
			next--
		}
		from = page.Older
	}
	assert.Zero(t, next)
}
