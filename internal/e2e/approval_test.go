package e2e

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const askOnTouch = `rules: [{tool: bash, pattern: "touch *", action: ask}]`

func answering(answer func(context.Context, *mcp.ElicitParams) *mcp.ElicitResult) *mcp.ClientOptions {
	return &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return answer(ctx, req.Params), nil
	}}
}

func TestApprovalByElicitation(t *testing.T) {
	onEachRoute(t, func(t *testing.T, f *fixture, r route) {
		f.Configure(askOnTouch)
		var content atomic.Pointer[args]
		asked := make(chan *mcp.ElicitParams, 10)
		r.Options = answering(func(_ context.Context, params *mcp.ElicitParams) *mcp.ElicitResult {
			asked <- params
			return &mcp.ElicitResult{Action: "accept", Content: *content.Load()}
		})
		c := f.Connect(r)
		content.Store(&args{"approve": false})
		c.Refused("deny", "bash_run", args{"command": "touch a # \x1b[2K\r\u202e"})
		question := <-asked
		assert.Contains(t, question.Message, `| touch a # \x1b[2K\r\u202e`)
		assert.Equal(t, []any{"approve"}, question.RequestedSchema.(map[string]any)["required"])
		assert.False(t, f.Exists("a"))

		content.Store(&args{"approve": true})
		c.Out("touch a")
		c.Out("touch a")
		assert.Len(t, asked, 2, "once means once")
		content.Store(&args{"approve": true, "for": "session"})
		c.Out("touch a")
		c.Out("touch b")
		assert.Len(t, asked, 3)
		assert.True(t, f.Exists("b"))
	})
}

func TestAnAskThatNobodyAnswersEndsAndHoldsNothingUp(t *testing.T) {
	waiting := make(chan struct{}, 1)
	for name, options := range map[string]*mcp.ClientOptions{
		"no elicitation": nil,
		"declines": answering(func(context.Context, *mcp.ElicitParams) *mcp.ElicitResult {
			return &mcp.ElicitResult{Action: "decline"}
		}),
		"accepts blankly": answering(func(context.Context, *mcp.ElicitParams) *mcp.ElicitResult {
			return &mcp.ElicitResult{Action: "accept", Content: args{}}
		}),
		"never replies": answering(func(ctx context.Context, _ *mcp.ElicitParams) *mcp.ElicitResult {
			waiting <- struct{}{}
			<-ctx.Done()
			return &mcp.ElicitResult{Action: "cancel"}
		}),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Configure(askOnTouch)
			c := f.Connect(route{Era: oldEra, Options: options}, "--ask-timeout", "1s")
			refused := make(chan reply, 1)
			go func() { refused <- c.Run("touch a") }()
			if name == "never replies" {
				<-waiting
			}
			assert.Equal(t, "meanwhile", c.Out("echo meanwhile"))
			r := <-refused
			require.Contains(t, r.Shown, "mcp-runtime approve "+r.Approval)
			assert.False(t, f.Exists("a"))

			assert.Contains(t, f.CLI("approve").Stdout, r.Approval+"  bash_run touch a")
			piped := f.Command(binary, "approve", r.Approval)
			piped.Stdin = strings.NewReader("y\n")
			assert.Contains(t, f.Finish(piped).Stderr, "terminal")
			assert.NotZero(t, f.AtTerminal("n\n", "approve", r.Approval).Code)
			assert.Contains(t, f.Approve(r.Approval), "| touch a")
			c.Out("touch a")
		})
	}
}

func TestRequestStateIsBoundToOneCall(t *testing.T) {
	f := newFixture(t)
	f.Configure(askOnTouch)
	f.Write("sub/keep", "")
	options := answering(nil)
	options.MultiRoundTrip = &mcp.MultiRoundTripOptions{Disabled: true}
	c := f.Connect(route{Options: options})
	send := func(command, state string) *mcp.CallToolResult {
		params := &mcp.CallToolParams{Name: "bash_run", Arguments: args{"command": command}, RequestState: state}
		if state != "" {
			params.InputResponses = mcp.InputResponseMap{"approval": &mcp.ElicitResult{Action: "accept", Content: args{"approve": true}}}
		}
		result, err := c.CallTool(t.Context(), params)
		require.NoError(t, err)
		return result
	}
	state := send("touch a", "").RequestState
	id, _, _ := strings.Cut(state, ".")
	assert.True(t, send("touch other", state).IsError, "other arguments")
	assert.True(t, send("touch a", id+".9999999999.00").IsError, "forged")
	assert.True(t, send("touch a", strings.Replace(state, ".1", ".9", 1)).IsError, "a later expiry")
	c.Out("cd sub")
	assert.True(t, send("touch a", state).IsError, "another folder")
	c.Out("cd ..")
	assert.Equal(t, "sub\n", f.Host("ls; ls sub | grep -v keep || :"))
	assert.False(t, send("touch a", state).IsError)
	assert.True(t, send("touch a", state).IsError, "used already")
}

func TestNoSandboxCanApprove(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Configure(askOnTouch)
		f.Host("cp " + binary + " runtime")
		c := f.Serve()
		id := c.Refused("ask", "bash_run", args{"command": "touch a"}).Approval
		r := c.Must("bash_run", args{"command": "./runtime approve " + id, "tty": true, "stdin": "y\n"})
		for r.ExitCode == nil {
			r = c.Must("bash_job", args{"action": "read", "id": r.Job, "wait_ms": 1000})
		}
		assert.NotZero(t, *r.ExitCode)
		assert.Equal(t, id, c.Refused("ask", "bash_run", args{"command": "touch a"}).Approval)
		assert.Equal(t, "refused\n", f.CLI("approve", id, "--deny").Stdout)
		c.Refused("deny", "bash_run", args{"command": "touch a"})
	})
}

func TestARememberedCommitRuleHoldsNoMessage(t *testing.T) {
	f := newFixture(t)
	f.Commit()
	f.Configure(`rules: [{tool: bash, pattern: "git commit *", action: ask}, {tool: bash, pattern: "rm *", action: deny}]`)
	commit := func(message string) args {
		return args{"command": "git commit -q --allow-empty -m \"$(cat <<'EOF'\n" + message + "\nEOF\n)\""}
	}
	c := f.Serve()
	assert.Contains(t, f.Approve(c.Refused("ask", "bash_run", commit("rm notes\na:*b")).Approval, "--for", "project"), "allow bash git commit * for this project")
	c.Must("bash_run", commit("rm notes\na:*b"))
	require.NoError(t, c.Close())
	f.Serve().Must("bash_run", commit("another"))
	assert.Equal(t, "another\nrm notes a:*b\nfixture\n", f.Host("git log --format=%s; git status -s"))
}

func TestARememberedApprovalOnlyAnswersAnAsk(t *testing.T) {
	f := newFixture(t)
	f.Configure(`rules: [{tool: edit, action: ask}, {tool: edit, pattern: keep.md, action: deny}]`)
	write := func(path string) args { return args{"path": path, "content": "x"} }
	c := f.Serve()
	f.Approve(c.Refused("ask", "fs_write", write("a.md")).Approval, "--for", "session", "--remember", "tool")
	c.Must("fs_write", write("a.md"))
	c.Must("fs_write", write("b.md"))
	c.Refused("deny", "fs_write", write("keep.md"))
	f.Serve().Refused("ask", "fs_write", write("a.md"))
	f.Serve("--agent", "plan").Refused("deny", "fs_write", write("a.md"))
}

func TestRulesSeeWhatTheShellCarries(t *testing.T) {
	f := newFixture(t)
	f.Write("a.tmp", "")
	c := f.Serve()
	c.Out(`clean() { rm "$@"; }; alias wipe=rm`)
	f.Configure(`rules:
  - {tool: bash, pattern: "rm *", action: deny, reason: "move it to /tmp instead"}
  - {tool: edit, pattern: locked.txt, action: deny}
  - {tool: bash, pattern: "make *", when: '"fs_glob" in session.tools', action: deny}`)
	for _, command := range []string{"touch ran && rm a.tmp", "echo a.tmp | xargs rm", "find . -name '*.tmp' -exec rm {} +", "clean a.tmp", "wipe a.tmp", "echo hi > locked.txt"} {
		c.Refused("deny", "bash_run", args{"command": command})
	}
	r := c.Refused("deny", "bash_exec", args{"program": "env", "args": []string{"/bin/rm", "a.tmp"}})
	assert.Regexp(t, `config.yaml:2\). /bin/rm a.tmp: move it to /tmp instead`, r.Shown)
	assert.Equal(t, "a.tmp\n", f.Host("ls"))
	c.Out(`for n in *.tmp; do wc -l "$n"; done; (cd /tmp; ls); echo "$(ls | wc -l)" 2>&1 >/dev/null; echo rm`)
	assert.Nil(t, c.Run("make x").Refusal)
	c.Must("fs_glob", args{"pattern": "*"})
	c.Refused("deny", "bash_run", args{"command": "make x"})
	assert.Regexp(t, `"decision":"deny","rule":"deny bash [^,]+,"source":"[^"]+config.yaml:2"`, f.CLI("log", "--json").Stdout)
}

func TestAProjectOnlyTightensUntilTrusted(t *testing.T) {
	f := newFixture(t)
	f.Env = append(f.Env, "DUMMY_TOKEN=dummy")
	f.Configure(askOnTouch)
	const project = `rules: [{tool: bash, pattern: "touch *", action: allow}, {tool: bash, pattern: "date *", action: deny}]
sandbox: {env: [DUMMY_TOKEN]}
`
	f.Write(".mcp-runtime/config.yaml", project)
	c := f.Serve()
	untrusted := func() {
		c.Refused("deny", "bash_run", args{"command": "date"})
		c.Refused("ask", "bash_run", args{"command": "touch a"})
		assert.Empty(t, c.Out("echo $DUMMY_TOKEN"))
	}
	untrusted()
	assert.NotZero(t, f.CLI("trust").Code, "with no terminal")
	untrusted()
	assert.Contains(t, f.AtTerminal("y\n", "trust").Stdout, "DUMMY_TOKEN")
	assert.Equal(t, "dummy", c.Out("touch a; echo $DUMMY_TOKEN"))
	f.Write(".mcp-runtime/config.yaml", project+"# changed\n")
	untrusted()

	f.Configure("rulez: []")
	assert.Regexp(t, `last good one stays in force: \S+config.yaml:1:1: .*rules`, c.Refused("ask", "bash_run", args{"command": "touch a"}).Shown)
}

func TestPolicyExplainAndTest(t *testing.T) {
	f := newFixture(t)
	f.Configure(`rules:
  - {tool: bash, pattern: "git commit *", action: deny, reason: "the user commits", examples: {match: ["git -C sub commit -m x"], no_match: [git log]}}`)
	var decision struct{ Action, Rule, Reason string }
	require.NoError(t, json.Unmarshal([]byte(f.CLI("policy", "explain", "--json", "bash_run", `{"command": "touch a; git commit"}`).Stdout), &decision))
	assert.Equal(t, []string{"deny", `deny bash "git commit *"`, "git commit: the user commits"}, []string{decision.Action, decision.Rule, decision.Reason})
	assert.Regexp(t, `^ask`, f.CLI("policy", "explain", "bash_run", `{"command": "git push"}`).Stdout)
	assert.Regexp(t, `^allow`, f.CLI("policy", "explain", "--agent", "build", "bash_exec", `{"program": "go", "args": ["test", "./..."]}`).Stdout)
	assert.Regexp(t, `^ask`, f.CLI("policy", "explain", "--agent", "build", "bash_run", `{"command": "go test ./... | tail"}`).Stdout)
	assert.False(t, f.Exists("a"))
	assert.Equal(t, "[]\n", f.CLI("sessions", "--json").Stdout)
	assert.Equal(t, "ok: 1 rules and 2 examples in 1 files\n", f.CLI("policy", "test").Stdout)

	f.Configure("rules:\n  - {tool: bash, action: deny, when: 'command.program == 1'}")
	out := f.CLI("policy", "test")
	assert.Equal(t, 1, out.Code)
	assert.Regexp(t, `config.yaml:2:\d+: `, out.Stderr)
}
