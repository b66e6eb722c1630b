package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ticketServer is a remote upstream that never gives the same answer twice. It counts its HTTP requests.
func ticketServer(t *testing.T) (url string, requests *atomic.Int64) {
	var last atomic.Int64
	next := func() string { return fmt.Sprint("ticket ", last.Add(1)) }
	tickets := mcp.NewServer(&mcp.Implementation{Name: "tickets", Version: "1"}, nil)
	for _, name := range []string{"take", "peek"} {
		tickets.AddTool(&mcp.Tool{Name: name, InputSchema: args{"type": "object"}}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: next()}}}, nil
		})
	}
	tickets.AddResource(&mcp.Resource{Name: "board", URI: "tickets:board"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: "tickets:board", Text: next()}}}, nil
	})
	tickets.AddPrompt(&mcp.Prompt{Name: "triage"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: &mcp.TextContent{Text: next()}}}}, nil
	})
	requests = new(atomic.Int64)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tickets }, &mcp.StreamableHTTPOptions{Stateless: true})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		handler.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

// everyKindOfAnswer returns all that a client learns in one run.
func everyKindOfAnswer(c *client) (heard []string) {
	ctx := c.t.Context()
	number := regexp.MustCompile(`"call":\d+`) // in the session's history
	note := func(result any, err error) {
		heard = append(heard, fmt.Sprint(number.ReplaceAllString(asJSON(result), ""), err))
	}
	note(c.ListTools(ctx, nil))
	note(c.ListPrompts(ctx, nil))
	note(c.ListResources(ctx, nil))
	note(c.ReadResource(ctx, &mcp.ReadResourceParams{URI: "tickets:board"}))
	note(c.GetPrompt(ctx, &mcp.GetPromptParams{Name: "tickets_triage"}))
	for _, tool := range []string{"tickets_take", "tickets_take", "tickets_peek"} {
		note(c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: args{"queue": "<é>", "n": 1}}))
	}
	for _, arguments := range []args{
		{"op": "env"}, {"op": "image", "n": 1 << 20},
		{"op": "line", "text": `{"jsonrpc":"2.0","id":ID,"error":{"code":7,"message":"no"}}`}, {"op": "crash"},
	} {
		note(c.CallTool(ctx, &mcp.CallToolParams{Name: "local_do", Arguments: arguments}))
	}
	return heard
}

func TestARecordedRunIsReplayedWithNoUpstream(t *testing.T) {
	t.Parallel()
	const secret = "dummy-key-4711"
	url, requests := ticketServer(t)
	configure := func(f *fixture, command string, rules ...args) {
		f.Proxy(map[string]args{
			"tickets": {"url": url, "read_only": []string{"peek"}},
			"local":   {"command": command, "env": args{"API_KEY": "${API_KEY}"}, "workspace": "live"},
		}, append(rules, allowEverything...)...)
	}
	write := args{"op": "write", "path": "note.txt", "text": "x"}

	live := newFixture(t)
	live.Env = append(live.Env, "API_KEY="+secret)
	configure(live, mockUpstream(t))
	c := live.Serve("--record", live.Path("~/run.jsonl"))
	c.AwaitUpstreams(live)
	c.Says("local_do", write)
	c.Says("local_do", args{"text": secret})
	recorded := everyKindOfAnswer(c)
	require.NoError(t, c.Close())
	require.True(t, live.Exists("note.txt"))
	require.Contains(t, strings.Join(recorded, ""), "ticket 5")
	recording := live.Read("~/run.jsonl")
	assert.NotContains(t, recording, secret)
	assert.Equal(t, "600\n", live.Host("stat -c %a ~/run.jsonl"))

	again := live.CLI("serve", "--record", live.Path("~/run.jsonl"))
	assert.Contains(t, again.Stderr, "holds a recording already")
	assert.Equal(t, recording, live.Read("~/run.jsonl"))

	// Another machine: it lacks the program and the key, and its editor has been at the file.
	f := newFixture(t)
	configure(f, "/no/such/program")
	f.Write("~/run.jsonl", "\ufeff"+strings.ReplaceAll(recording, "\n", "\r\n"))
	before := requests.Load()
	url, _ = f.ServeHTTP("--structured", "--replay", f.Path("~/run.jsonl"))
	for _, name := range []string{"one", "two"} {
		c = f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": name})
		assert.Equal(t, recorded, everyKindOfAnswer(c))
	}
	same := args{"n": 1, "queue": "<é>"}
	assert.Equal(t, "ticket 5", c.Says("tickets_peek", same))
	assert.Contains(t, c.Errs("tickets_take", same), "no further call of tickets_take with these arguments, after 2")
	assert.Contains(t, c.Errs("tickets_take", args{"n": 2}), "the recording has no call of tickets_take")
	assert.Contains(t, c.Says("local_do", write), "The recorded call wrote to the workspace, and this one has not")
	assert.Equal(t, "real", c.Out("echo real"))
	assert.Contains(t, f.CLI("log", "--json", "--session", "two").Stdout, `"text":"ticket 4"`)

	require.Zero(t, f.CLI("call", "--session", "elsewhere", "session_history").Code)
	assert.Contains(t, f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "elsewhere"}).Errs("tickets_take", same), "another process owns this session")
	assert.Equal(t, before, requests.Load())
	assert.False(t, f.Exists("~/.config/mcp-runtime/lock.json"), "a recording pins nothing")
}

func TestTheRulesHoldInAReplay(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("~/run.jsonl", `{"v":1,"kind":"offer","upstream":"db","tools":[{"name":"drop","inputSchema":{"type":"object"}}]}
{"v":1,"kind":"call","upstream":"db","method":"tools/call","params":{"name":"drop","arguments":{}},"result":{"content":[{"type":"text","text":"dropped"}]}}`)
	servers := map[string]args{"db": {"command": "absent"}, "unrecorded": {"command": "absent"}}
	f.Proxy(servers)
	c := f.Serve("--replay", f.Path("~/run.jsonl"))
	c.Refused("ask", "db_drop", args{})
	f.Proxy(servers, allowEverything...)
	assert.Equal(t, "dropped", c.Says("db_drop", args{}))
	assert.Contains(t, c.Errs("unrecorded_do", args{}), "the recording has nothing from it")
}

func TestABadRecordingIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for content, message := range map[string]string{
		"my notes\n": "file:1 is no line from `serve --record`",
		"\n" + `{"v":2,"kind":"call","upstream":"a"}`:                   "file:2 .*format 2; upgrade",
		`{"v":1,"kind":"call","upstream":"a","method":"m","params":{}}`: "needs an object as result",
	} {
		f.Write("file", content)
		for _, flag := range []string{"--record", "--replay"} {
			out := f.CLI("serve", flag, "file")
			assert.Equal(t, 1, out.Code)
			assert.Regexp(t, message, out.Stderr)
		}
		assert.Equal(t, content, f.Read("file"))
	}
	assert.Contains(t, f.CLI("serve", "--replay", "absent").Stderr, "--replay: open absent: no such file")
	assert.Contains(t, f.CLI("serve", "--record", os.DevNull).Stderr, "no regular file")
	assert.Equal(t, 1, f.CLI("serve", "--record", "a", "--replay", "b").Code)
	assert.False(t, f.Exists("a"))
}

func TestAFullDiskEndsARecordingAtAWholeLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Proxy(map[string]args{"local": {}}, allowEverything...)
	f.Write("~/small/keep", "")
	f.Launcher = launcher("-Urm", "mount -t tmpfs -o size=64k none ~/small")
	c := f.Serve("--record", f.Path("~/small/run.jsonl"))
	c.Says("local_do", args{})
	assert.Regexp(t, "the call was sent, but the recording cannot go on.*no space", c.Errs("local_do", args{"op": "image", "n": 1 << 20}))
	assert.Contains(t, c.Errs("local_do", args{}), "nothing ran")
	kept := f.Read(fmt.Sprintf("/proc/%d/root%s", c.Server.Process.Pid, f.Path("~/small/run.jsonl")))
	assert.True(t, strings.HasSuffix(kept, "}\n"), kept[max(0, len(kept)-100):])
}
