package e2e

import (
	"maps"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const docsAgent = `---
description: Writes the manual
model: small
subagent: true
tools: ["fs_*", "bash_run", "agent_start", "m_*"]
rules:
  - {tool: edit, pattern: "src/**", action: deny}
  - {tool: edit, action: allow}
---
Write short sentences.
`

// within adds a subagent's session to a call's arguments.
func within(session string, arguments args) args {
	all := args{"session": session}
	maps.Copy(all, arguments)
	return all
}

// Prompt returns the text of a prompt.
func (c *client) Prompt(name string, arguments map[string]string) (string, error) {
	result, err := c.GetPrompt(c.t.Context(), &mcp.GetPromptParams{Name: name, Arguments: arguments})
	if err != nil {
		return "", err
	}
	return result.Messages[0].Content.(*mcp.TextContent).Text, nil
}

func TestSubagentReportsItsDiffAndArtifacts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("src/main.txt", "code\n")
	f.Write("manual.txt", "one\n")
	require.NotContains(t, f.Serve().ToolNames(), "agent_start")
	f.Write("~/.config/mcp-runtime/agents/docs.md", docsAgent)
	f.Proxy(map[string]args{"m": {"read_only": []string{"*"}}})
	c := f.Serve()
	c.AwaitUpstreams(f)
	for tool, err := range c.Tools(t.Context(), nil) {
		require.NoError(t, err)
		assert.Contains(t, tool.InputSchema.(args)["properties"], "session", tool.Name)
		assert.Equal(t, tool.Name == "agent_start", strings.Contains(tool.Description, "docs: Writes the manual"))
	}
	prompt, err := c.Prompt("agent-docs", map[string]string{"task": "explain"})
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^Write short sentences.*model small.*The task: explain`, prompt)

	started := c.Must("agent_start", args{"agent": "docs"})
	child := started.Session
	assert.Equal(t, "small", started.Subagent.Model)
	assert.Contains(t, started.Shown, child)
	c.Must("fs_edit", within(child, args{"path": "manual.txt", "old_text": "one", "new_text": "two"}))
	c.Refused("deny", "fs_write", within(child, args{"path": "src/main.txt", "content": ""}))
	c.Refused("deny", "bash_exec", within(child, args{"program": "true"}))
	ran := c.Must("bash_run", within(child, args{"command": `bash -c "$S"; echo findings >$OUTPUT_DIR/notes.txt; sleep 1000 &`, "env": args{"S": "echo x >src/main.txt"}}))
	assert.Contains(t, ran.Stderr, "src/main.txt")
	assert.Equal(t, "do {}", c.Says("m_do", within(child, nil)))
	assert.Equal(t, `do {"session":"its own"}`, c.Says("m_do", within("its own", nil)))
	grandchild := c.Must("agent_start", within(child, args{"agent": "docs"})).Session
	c.Must("fs_write", within(grandchild, args{"path": "index.txt", "content": "index\n"}))
	c.Must("fs_edit", args{"path": "manual.txt", "old_text": "two", "new_text": "three"})

	finished := c.Must("agent_finish", args{"session": child, "summary": "rewrote it"})
	assert.Equal(t, "rewrote it", finished.Subagent.Summary)
	assert.Equal(t, []int{7, 2}, []int{finished.Subagent.Calls, finished.Subagent.Refused})
	assert.Regexp(t, `(?s)\+index\n.*-one\n\+two\n$`, *finished.Diff)
	assert.NotContains(t, finished.Shown, "src/main.txt", "the trace stays with the child")
	require.Len(t, finished.Artifacts, 1)
	assert.Equal(t, "findings\n", c.Must("session_artifact", args{"id": finished.Artifacts[0].ID()}).Shown)
	for _, over := range []string{child, grandchild} {
		assert.Contains(t, c.Call("fs_read", within(over, args{"path": "manual.txt"})).Shown, "has finished")
	}
	assert.Contains(t, f.CLI("log", "--session", child).Stdout, "src/main.txt")

	assert.Contains(t, *c.Must("session_diff", nil).Diff, "-one\n+three\n")
	c.Must("session_undo", args{"all": true})
	assert.Equal(t, "one\n", f.Read("manual.txt"))
	assert.False(t, f.Exists("index.txt"))
}

func TestSubagentHasNoRightThatItsParentLacks(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure(`
agents:
  free: {mode: live, subagent: true, rules: [{tool: "*", action: allow}]}
  alone: {}
rules: [{tool: bash, pattern: "date *", when: '"fs_glob" in session.tools', action: deny}]`)
	write := args{"path": "a.txt", "content": "a"}
	start := func(c *client) string { return c.Must("agent_start", args{"agent": "free"}).Session }

	plan := f.Serve("--agent", "plan")
	child := start(plan)
	plan.Refused("deny", "fs_write", within(child, write))
	assert.Contains(t, plan.Must("bash_run", within(child, args{"command": `bash -c "$S"`, "env": args{"S": "touch a.txt"}})).Stderr, "Read-only")

	build := f.Serve("--agent", "build")
	child = start(build)
	f.Approve(build.Refused("ask", "fs_write", within(child, write)).Approval)
	build.Refused("ask", "fs_write", write)
	assert.False(t, f.Exists("a.txt"))
	build.Must("fs_write", within(child, write))

	c := f.Serve("--session", "kept")
	child = start(c)
	c.Must("fs_write", within(child, args{"path": "b.txt", "content": "b"}))
	assert.Contains(t, plan.Call("fs_write", within(child, write)).Shown, "no subagent of this session")
	assert.Contains(t, plan.Call("fs_write", within("kept", write)).Shown, "no subagent of this session")
	assert.True(t, c.Call("fs_write", args{"session": 1, "path": "c.txt", "content": ""}).IsError)
	for _, name := range []string{"alone", "default", "default/free", "nobody"} {
		assert.Contains(t, c.Call("agent_start", args{"agent": name}).Shown, "there is no subagent", name)
	}

	date := args{"command": "date"}
	sibling := start(c)
	c.Must("bash_run", within(sibling, date))
	c.Must("fs_glob", within(child, args{"pattern": "*"}))
	c.Refused("deny", "bash_run", date)
	c.Refused("deny", "bash_run", within(sibling, date))

	deepest := child
	for range 3 {
		deepest = c.Must("agent_start", within(deepest, args{"agent": "free"})).Session
	}
	assert.Contains(t, c.Call("agent_start", within(deepest, args{"agent": "free"})).Shown, "at most 4 deep")

	require.NoError(t, c.Close())
	assert.Contains(t, f.Serve("--session", "kept", "--agent", "plan").Call("fs_write", within(child, write)).Shown, "under another agent")
}

func TestStagedSubagentChangesNothingUntilApply(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("agents: {attempt: {mode: staged, subagent: true}}")
	c := f.Serve()
	child := c.Must("agent_start", args{"agent": "attempt"}).Session
	c.Must("bash_run", within(child, args{"command": "echo tried >a.txt"}))
	assert.Contains(t, c.Call("agent_start", within(child, args{"agent": "attempt"})).Shown, "cannot delegate")
	assert.Regexp(t, `(?s)apply --session `+child+`.*\+tried`, c.Must("agent_finish", args{"session": child}).Shown)
	assert.Empty(t, *c.Must("session_diff", nil).Diff)
	assert.False(t, f.Exists("a.txt"))
	assert.Zero(t, f.CLI("apply", "--session", child).Code)
	assert.Equal(t, "tried\n", f.Read("a.txt"))
}

func TestProjectsAgentNeedsTrust(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write(".mcp-runtime/agents/docs.md", "\ufeff"+strings.ReplaceAll(docsAgent, "\n", "\r\n"))
	c := f.Serve()
	assert.NotContains(t, c.ToolNames(), "agent_start")
	assert.Contains(t, f.CLI("call", "--agent", "docs", "session_status").Stderr, "mcp-runtime trust")

	assert.Contains(t, f.AtTerminal("y\n", "trust").Stdout, "agents.docs")
	assert.Contains(t, c.ToolNames(), "agent_start")
	child := c.Must("agent_start", args{"agent": "docs"}).Session
	own := f.Serve("--agent", "docs")
	assert.NotContains(t, own.ToolNames(), "bash_exec")
	own.Refused("deny", "fs_write", args{"path": "src/a", "content": ""})

	f.Write(".mcp-runtime/agents/docs.md", strings.Replace(docsAgent, "deny", "allow", 1))
	assert.True(t, c.Call("fs_write", within(child, args{"path": "src/a", "content": ""})).IsError)
	assert.True(t, own.Call("fs_write", args{"path": "src/a", "content": ""}).IsError)
	assert.False(t, f.Exists("src/a"))
}
