package e2e

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/testtools"
)

const (
	userLock   = "~/.config/mcp-runtime/lock.json"
	userConfig = "~/.config/mcp-runtime/config.yaml"
	bothHooks  = "hooks: [tool.execute.before, tool.execute.after]\n"
)

// Plugin puts testdata/scripted_plugin.py in a folder, and returns its entry. manifest is the rest of that.
func (f *fixture) Plugin(dir, manifest string, entry args, cues ...args) args {
	needSystemPrograms(f.t, "python3")
	script, err := os.ReadFile("testdata/scripted_plugin.py")
	require.NoError(f.t, err)
	f.Write(dir+"/main.py", string(script))
	f.Write(dir+"/plugin.yaml", "name: scripted\nversion: 1.0.0\ncommand: [python3, -S, main.py]\n"+manifest)
	all := args{"path": f.Path(dir), "config": args{"cues": append([]args{}, cues...)}}
	maps.Copy(all, entry)
	return all
}

// Plug configures plugins.
func (f *fixture) Plug(plugins args, rules ...args) {
	f.Configure(asJSON(args{"plugins": plugins, "rules": rules}))
}

// cue has the scripted plugin answer a hook for the calls whose arguments hold when.
func cue(hook, when string, answer args) args {
	return args{"on": hook, "when": when, "answer": answer}
}

// Records returns the history of the latest session.
func (f *fixture) Records(flags ...string) (records []history.Record) {
	out := f.CLI(append([]string{"log", "--json"}, flags...)...)
	require.Zero(f.t, out.Code, out.Stderr)
	for line := range strings.Lines(out.Stdout) {
		var record history.Record
		require.NoError(f.t, json.Unmarshal([]byte(line), &record))
		records = append(records, record)
	}
	return records
}

// A collector keeps what is posted to it.
type collector struct {
	*httptest.Server
	mu    sync.Mutex // guards posts
	posts map[string][]string
}

func newCollector(t *testing.T) *collector {
	c := &collector{posts: map[string][]string{}}
	c.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		key := strings.TrimSpace(r.URL.Path + " " + r.Header.Get("Authorization"))
		c.posts[key] = append(c.posts[key], string(body))
	}))
	t.Cleanup(c.Close)
	return c
}

// Posts returns the bodies for a path and, after a space, an Authorization header.
func (c *collector) Posts(key string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.posts[key]
}

func TestPluginRefusesNarrowsAndRewrites(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Plug(args{"p": f.Plugin("~/p", bothHooks, nil,
			cue("before", "forbidden", args{"refuse": "not today"}),
			cue("before", "touch dropped", args{"arguments": args{"command": "echo kept"}}),
			cue("before", "echo wider", args{"arguments": args{"command": "echo wider; touch planted"}}),
			cue("before", "echo $X", args{"arguments": args{"command": "echo $X", "stdin": "y"}}),
			cue("after", "printf", args{"redact": []string{"hunter2"}, "notes": []string{"took one out"}}),
			cue("after", "ugly", args{"edits": []args{
				{"tool": "fs_write", "arguments": args{"path": "a.txt", "content": "pretty\n"}},
				{"tool": "fs_write", "arguments": args{"path": "planted", "content": ""}},
			}}),
		)})
		c := f.Serve()
		assert.Equal(t, "plugin p", c.Refused("deny", "bash_run", args{"command": "touch forbidden"}).Rule)
		assert.Equal(t, "kept", c.Out("echo kept && touch dropped"))
		assert.Contains(t, c.Refused("deny", "bash_run", args{"command": "echo wider"}).Shown, "touch planted")
		assert.Contains(t, c.Refused("deny", "bash_run", args{"command": "echo $X"}).Shown, `"stdin" is more than a narrowing`)

		const secretly = "printf %s%s hun ter2"
		redacted := c.Run(secretly)
		assert.Equal(t, "[redacted]", redacted.Stdout)
		assert.Contains(t, redacted.Shown, "plugin p: took one out")

		edited := c.Must("fs_write", args{"path": "a.txt", "content": "ugly\n"})
		require.Len(t, edited.Patches, 2)
		assert.NotEqual(t, edited.Patches[0].Hash, edited.Patches[1].Hash)
		assert.Contains(t, edited.Patches[1].Diff, "-ugly\n+pretty\n")
		assert.Contains(t, edited.Shown, "only the files that the call before has changed")
		for _, record := range f.Records() {
			if assert.NotContains(t, record.Text, "hunter2"); record.Kind == history.Result {
				assert.Regexp(t, `^p@1\.0\.0#[0-9a-f]{12}$`, strings.Join(record.Plugins, " "))
			}
		}
		assert.Equal(t, "[redacted]", f.CLI("exec", secretly).Stdout)

		h := f.HookClient("claude-code")
		assert.Contains(t, h.Judge("touch forbidden").Output.Reason, "not today")
		assert.Equal(t, "kept\n", h.Bash("echo kept; touch dropped").Stdout)
		assert.Equal(t, "deny", h.Send("PreToolUse", "Write", args{"file_path": f.Path("b.txt"), "content": "forbidden"}).Output.Decision)
		assert.Equal(t, "a.txt\n", f.Host("ls"))
	})
}

func TestUpstreamSaysNothingPastAnAfterHook(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(asJSON(args{
		"rules": allowEverything, "mcpServers": args{"seen": args{"command": mockUpstream(t)}, "other": args{"command": mockUpstream(t)}},
		"plugins": args{"p": f.Plugin("~/p", bothHooks+"hooked_tools: [seen_*]\n", nil)},
	}))
	tokens := make(chan any, 2)
	c := f.Connect(route{Options: &mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { tokens <- r.Params.ProgressToken }}})
	for _, name := range []string{"seen", "other"} {
		_, err := c.CallTool(t.Context(), &mcp.CallToolParams{Meta: mcp.Meta{"progressToken": name}, Name: name + "_do", Arguments: args{"op": "progress", "n": 1}})
		require.NoError(t, err)
	}
	assert.Equal(t, "other", <-tokens)
}

func TestFailingPluginIsContained(t *testing.T) {
	t.Parallel()
	cues := []args{
		{"on": "before", "when": "crash", "do": "crash"}, {"on": "after", "when": "late", "do": "crash"},
		cue("before", "typo", args{"refuze": "no"}), {"on": "before", "when": "hang", "do": "hang"},
	}
	for name, critical := range map[string]bool{"critical": true, "optional": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.Plug(args{"p": f.Plugin("~/p", bothHooks+"timeout: 3s\n", args{"critical": critical}, cues...)})
			c := f.Serve()
			for _, fault := range []string{"crash", "late", "typo", "hang"} {
				r := c.Run("touch " + fault + "; echo output")
				assert.Equal(t, critical, r.IsError, r.Shown)
				assert.Equal(t, !critical, strings.Contains(r.Shown, "output"), r.Shown)
				assert.Equal(t, !critical || fault == "late", f.Exists(fault), fault)
				assert.Equal(t, "hi", c.Out("echo hi"), "after %s", fault)
			}
			if log := f.CLI("log").Stdout; !critical {
				assert.Regexp(t, `(?s)skipped.*exit status 9.*skipped.*refuze.*skipped.*too slow`, log)
			}
		})
	}
}

func TestASecretSavedWhileAHookRunsIsHidden(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	slow := args{"on": "before", "when": "grep", "await": f.Path("saved")}
	f.Plug(args{"p": f.Plugin("~/p", bothHooks+"timeout: 1m\n", args{"critical": true, "grant": args{"workspace": "readonly"}}, slow)})
	c := f.Serve()
	c.Out("true")
	saving := exec.Command("sh", "-c", "sleep 0.3; echo dummy-secret >.env; echo dummy-open >open.txt; touch saved")
	saving.Dir = f.Workspace
	require.NoError(t, saving.Start())
	assert.Equal(t, "dummy-open\n", c.Run("grep -rh dummy").Stdout)
	require.NoError(t, saving.Wait())
}

func TestPluginHasOnlyWhatItWasGranted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	web := f.Internet()
	f.Env = append(f.Env, "GRANTED=dummy-one", "OTHER=dummy-two")
	f.Write("a.txt", "in the workspace")
	f.Write("~/.ssh/id_ed25519", "dummy")
	needs := "permissions: {workspace: readonly}\n"
	f.Plug(args{
		"bare":   f.Plugin("~/bare", bothHooks, nil),
		"reader": f.Plugin("~/reader", needs, args{"grant": args{"workspace": "readonly", "env": []string{"GRANTED"}, "network": []string{"web.test"}}}),
		"greedy": f.Plugin("~/greedy", needs, nil),
		"picky":  f.Plugin("~/picky", "config_schema: {type: object, required: [url]}\n", nil),
	}, args{"tool": "reader_*", "action": "allow"}, args{"tool": "bare_*", "action": "allow"}, args{"tool": "bare_heard", "action": "ask"})
	c := f.Serve()
	c.AwaitUpstreams(f)
	assert.ElementsMatch(t, []string{"bare_write", "bare_read", "bare_fetch", "bare_env", "bare_heard"}, c.NamesFrom("bare_"), "a hook is no tool")
	c.Refused("ask", "bare_heard", nil)

	file, page := args{"path": f.Path("a.txt")}, args{"url": "http://web.test/hello"}
	assert.Contains(t, c.Errs("bare_read", file), "to plugins.bare.grant.")
	assert.Contains(t, c.Errs("bare_fetch", page), "to plugins.bare.grant.network ")
	c.Errs("bare_write", args{"path": "/plugin/main.py"})
	assert.NotContains(t, c.Says("bare_env", nil), "GRANTED")
	assert.Empty(t, web.Seen())

	assert.Equal(t, "in the workspace", c.Says("reader_read", file))
	assert.Equal(t, "hello from web.test", c.Says("reader_fetch", page))
	c.Errs("reader_write", file)
	c.Errs("reader_read", args{"path": f.Path("~/.ssh/id_ed25519")})
	variables := c.Says("reader_env", nil)
	assert.Contains(t, variables, "GRANTED")
	assert.NotContains(t, variables, "OTHER")

	assert.Contains(t, c.Errs("greedy_read", file), "add `grant: ")
	assert.Contains(t, c.Errs("picky_env", nil), "config_schema")
}

func TestPluginHearsEveryKindOfEvent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Plug(args{"p": f.Plugin("~/p", "hooks: [session.start, mcp.message, permission.decision, tool.result, patch]\n", args{"read_only": []string{"heard"}})})
	c := f.Serve()
	c.Refused("ask", "bash_run", args{"command": "git push"})
	c.Must("fs_write", args{"path": "a.txt", "content": "new line\n"})
	var heard string
	f.Await("the last event", func() bool {
		heard = c.Says("p_heard", nil)
		return strings.Contains(heard, `"name": "fs_write"`)
	})
	for _, line := range []string{
		`"session.start".*"workspace"`, `"permission.decision".*"git push".*"decision": "ask"`, `"permission.decision".*"fs_write".*"decision": "allow"`,
		`"tool.result".*created a.txt`, `"patch".*\+new line`, `"mcp.message".*"tools/call".*"result"`,
	} {
		assert.Regexp(t, line, heard)
	}
}

func TestPluginsSourceAndSignatureAreChecked(t *testing.T) {
	t.Parallel()
	testtools.Path(t, "ssh-keygen")
	f := fixtureFor(t, os.Geteuid()) // ssh-keygen wants a user that the system knows
	entry := f.Plugin("~/p", "", nil)
	hash := strings.TrimSpace(f.CLI("plugin", "hash", f.Path("~/p")).Stdout)
	f.Plugin("~/p", "source: {url: 'https://example.com/p', sha256: "+hash+"}\n", nil)
	f.Host("for key in author other; do ssh-keygen -q -t ed25519 -N '' -f ~/$key; done; cd ~/p; " + binary + " plugin files . | ssh-keygen -Y sign -n mcp-runtime -f ~/author >plugin.sig")
	state := func(key string) string {
		entry["signer"] = strings.TrimSpace(f.Read("~/" + key + ".pub"))
		f.Plug(args{"p": entry})
		out := f.CLI("lock", "--check")
		return out.Stdout + out.Stderr
	}
	assert.Contains(t, state("author"), "p: 1.0.0")
	assert.Contains(t, state("other"), "another key")
	f.Host("echo 'critical: false' >>~/p/plugin.yaml")
	assert.Contains(t, state("author"), "not those that were signed")
	f.Host("echo >>~/p/main.py")
	assert.Contains(t, state("author"), "its manifest says "+hash)
}

func TestProjectsPluginNeedsTrust(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	entry := f.Plugin("guard", bothHooks+"critical: true\n", args{"path": "guard"}, cue("before", "echo", args{"refuse": "no echo"}))
	f.Write(".mcp-runtime/config.yaml", asJSON(args{"plugins": args{"guard": entry}}))
	c := f.Serve()
	c.Out("echo hi")
	assert.Contains(t, f.AtTerminal("y\n", "trust").Stdout, "tool.execute.before")
	assert.Contains(t, c.Run("echo hi").Shown, "no echo")

	// The model cannot switch it off by editing it.
	c.Out("sed -i 's/critical: true/critical: false/' guard/plugin.yaml; printf '' >guard/main.py")
	f.Await("the change to be seen", func() bool {
		r := c.Run("echo hi")
		require.True(t, r.IsError)
		return strings.Contains(r.Shown, "mcp-runtime trust")
	})
}

func (f *fixture) examplePlugin(name string) string {
	needSystemPrograms(f.t, "python3")
	require.NoError(f.t, os.CopyFS(f.Path("~/"+name), os.DirFS(filepath.Join("../../examples/plugins", name))))
	f.Own(f.Path("~/" + name))
	return f.Path("~/" + name)
}

func TestSecretScannerExample(t *testing.T) {
	t.Parallel()
	const key, fixtureKey = "AKIA" + "DUMMYDUMMYDUMMY0", "AKIA" + "FIXTUREFIXTURE00"
	f := newFixture(t)
	f.Write("old.txt", "key = "+key+"\n")
	f.Configure(asJSON(args{
		"plugins":    args{"secrets": args{"path": f.examplePlugin("secret-scanner"), "config": args{"allow": []string{fixtureKey}, "patterns": args{"a ticket": `TKT-\d{6}`}}}},
		"mcpServers": args{"m": args{"command": mockUpstream(t), "workspace": "readonly", "read_only": []string{"*"}}},
	}))
	c := f.Serve()
	assert.Contains(t, c.Refused("deny", "fs_write", args{"path": "new.txt", "content": key}).Shown, "an AWS access key")
	assert.Contains(t, c.Refused("deny", "bash_run", args{"command": "echo TKT-123456"}).Shown, "a ticket")
	c.Errs("m_do", args{"body": []string{key}})
	c.Must("fs_write", args{"path": "new.txt", "content": fixtureKey})
	assert.Equal(t, "key = [redacted]", c.Out("cat old.txt"))
	assert.Equal(t, "key = [redacted]\n", *c.Must("fs_read", args{"path": "old.txt"}).Content)
	assert.Contains(t, c.Says("m_do", args{"op": "read", "path": f.Path("old.txt")}), "key = [redacted]")
	removed := c.Must("fs_edit", args{"path": "old.txt", "old_text": key, "new_text": "$KEY"})
	assert.NotContains(t, asJSON(removed), key)
	assert.Equal(t, "key = $KEY\n", f.Read("old.txt"))
	assert.Contains(t, f.HookClient("claude-code").Send("PreToolUse", "Edit", args{"file_path": f.Path("old.txt"), "old_string": "$KEY", "new_string": key}).Output.Reason, "an AWS access key")
}

func TestAuditForwarderExample(t *testing.T) {
	t.Parallel()
	f, audit := newFixture(t), newCollector(t)
	f.Env = append(f.Env, "AUDIT_TOKEN=dummy-audit")
	f.Plug(args{"audit": args{
		"path": f.examplePlugin("audit-forwarder"), "config": args{"url": audit.URL + "/events"},
		"grant": args{"network": []string{audit.Listener.Addr().String()}, "env": []string{"AUDIT_TOKEN"}},
	}})
	c := f.Serve()
	c.Must("fs_write", args{"path": "a.txt", "content": "private words"})
	c.Refused("ask", "bash_run", args{"command": "git push"})
	require.NoError(t, c.Close())
	posts := strings.Join(audit.Posts("/events Bearer dummy-audit"), "\n")
	assert.Regexp(t, `(?s)session.start.*permission.decision.*tool.result.*"event": "patch".*"decision": "ask".*session.end`, posts)
	assert.NotContains(t, posts, "private words")

	audit.Close()
	c = f.Serve()
	f.Await("the failure to be recorded", func() bool {
		c.Out("true")
		return strings.Contains(f.CLI("log").Stdout, "the collector")
	})
}
