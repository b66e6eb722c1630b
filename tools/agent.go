package tools

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
)

// These are listed only when a profile may be a subagent.
const (
	AgentStart  = "agent_start"
	AgentFinish = "agent_finish"
)

// ListSubagents has a line for each agent that may be delegated to.
func ListSubagents(agents *policy.AgentSet) string {
	var list strings.Builder
	for _, agent := range agents.All() {
		if agent.Subagent {
			fmt.Fprintf(&list, "\n- %s: %.400s", agent.Name, printable.Line(cmp.Or(agent.Description, "no description")))
		}
	}
	return list.String()
}

// Briefing is what a model needs in order to act as an agent.
func Briefing(agent policy.Agent) string {
	text := cmp.Or(agent.Prompt, agent.Description, "You are the "+agent.Name+" agent.")
	if agent.Model != "" {
		text += "\n\n[This agent is meant for the model " + agent.Model + ".]"
	}
	return text
}

// AgentTools returns [AgentStart], whose description is to be followed by [ListSubagents], and [AgentFinish].
func AgentTools() []Tool {
	return []Tool{
		define[agentStartArgs](AgentStart, "Open a session for a subagent, with at most this one's rights. Returns its instructions, and the session to name in each of its calls. The agents:"),
		define[agentFinishArgs](AgentFinish, "End a subagent's session, and get its diff and artifacts."),
	}
}

type agentStartArgs struct {
	Agent string `json:"agent"`
}

func (a *agentStartArgs) Summary() string { return oneLine(a.Agent) }

func (a *agentStartArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	agent, err := c.Policy.Agents.Lookup(a.Agent)
	if err != nil || !agent.Subagent || agent.Name != a.Agent {
		return call.Result{}, fmt.Errorf("there is no subagent %.80q; there are:%s", a.Agent, cmp.Or(ListSubagents(c.Policy.Agents), " none"))
	}
	child, err := c.Session.Delegate(agent)
	if err != nil {
		return call.Result{}, err
	}
	return call.Result{
		Text:    fmt.Sprintf("[session %s, %s. Give it as `session` in each of the subagent's calls, and last to %s.]\n%s", child.Name, child.Mode, AgentFinish, Briefing(agent)),
		Session: child.Name, Subagent: &call.Subagent{Agent: agent.Name, Mode: child.Mode, Model: agent.Model, Prompt: agent.Prompt},
	}, nil
}

type agentFinishArgs struct {
	Session string `json:"session" jsonschema:"from agent_start"`
	Report  string `json:"summary,omitempty" jsonschema:"what it found or did"`
}

func (a *agentFinishArgs) Summary() string { return oneLine(a.Session) }

func (a *agentFinishArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	work, err := c.Session.Finish(a.Session)
	if err != nil {
		return call.Result{}, err
	}
	result, err := c.showPatches(work.Patches)
	result.Session, result.Recorded, result.Artifacts = a.Session, work.Patches, append(work.Artifacts, result.Artifacts...)
	result.Subagent = &call.Subagent{Agent: work.Agent, Mode: work.Mode, Summary: a.Report, Calls: work.Calls, Failed: work.Failed, Refused: work.Refused}
	text := fmt.Sprintf("[%s has finished: %d calls, %d failed, %d refused]\n", a.Session, work.Calls, work.Failed, work.Refused) + endLine(a.Report)
	for _, artifact := range work.Artifacts {
		text += fmt.Sprintf("[artifact %s: %s, %d bytes]\n", artifact.ID(), oneLine(artifact.Name), artifact.Size)
	}
	if work.Mode == session.Staged && result.Recorded != nil {
		result.Recorded = nil
		text += "[these changes are staged; the user can bring them into the workspace with `mcp-runtime apply --session " + a.Session + "`]\n"
	}
	result.Text = text + result.Text
	return result, err
}
