package policy

import (
	"strings"

	"mcp-runtime/policy/shell"
)

// An Agent is a profile: denies that only a system rule outranks, and defaults
// for whatever no rule decides.
type Agent struct {
	Name        string
	Description string
	ReadOnly    bool // the workspace is mounted read-only, and edits are denied

	noShell          bool
	readOnlyUpstream bool // only upstream tools declared read-only may run
	cautious         bool // edits, raw shell and upstream tools ask
	web              bool // public web hosts and upstream tools need no approval

	// A custom agent starts as a copy of a built-in one, and adds these.
	Source   string // file:line
	Prompt   string
	Model    string   // a hint for the client
	Mode     string   // empty leaves the choice to the session
	Subagent bool     // others may delegate to it
	Tools    []string // globs of all that it may call; nil means no limit
	Rules    *RuleSet

	parent *Agent // that delegated to it
}

var agents = []Agent{
	{Name: "default", Description: "everyday work; asks before downloads, installs, pushes and deletes that cannot be undone"},
	{Name: "build", Description: "asks before everything but reading, building and testing", cautious: true},
	{Name: "plan", Description: "reads and runs commands, and changes nothing", ReadOnly: true, readOnlyUpstream: true},
	{Name: "reviewer", Description: "only reads", ReadOnly: true, readOnlyUpstream: true, noShell: true},
	{Name: "research", Description: "reads, runs commands and reaches the public web", ReadOnly: true, web: true},
}

// LookupAgent returns a built-in agent. The empty name means "default".
func LookupAgent(name string) (Agent, error) { return (*AgentSet)(nil).Lookup(name) }

// Within reports whether a may do nothing that other may not. A custom agent's rules may allow anything.
func (a Agent) Within(other Agent) bool {
	return a.Name == other.Name || other.Name == "default" && other.Rules == nil && !a.web && a.Rules == nil
}

// BuiltIn is the Source of a decision that no configured rule made.
const BuiltIn = "built-in"

func builtIn(action Action, rule, reason string) verdict {
	return verdict{action, rule, BuiltIn, reason}
}

// forbids returns the agent's deny for s, if it has one.
func (j *judge) forbids(s *subject) (verdict, bool) {
	name := j.agent.Name
	switch {
	case s.tool != "" && !j.agent.hasTool(s.tool):
		return builtIn(Deny, "deny tools that agent "+name+" does not list",
			"the "+name+" agent may use only "+strings.Join(j.agent.Tools, ", ")), true
	case j.agent.noShell && runsCommands(s.tool):
		return builtIn(Deny, "deny bash for agent "+name,
			"the "+name+" agent runs no commands; read with fs_read, fs_grep and fs_glob"), true
	case j.agent.readOnlyUpstream && j.call.Upstream && !j.call.ReadOnlyTool && s.tool != "":
		return builtIn(Deny, "deny upstream tools that are not read-only for agent "+name,
			"the "+name+" agent may use only the upstream tools listed under read_only; describe the step instead"), true
	case s.incidental && s.permission != PermissionExternal:
		// The mount refuses the write, and the rest of the command still runs.
	case j.agent.ReadOnly && (s.permission == PermissionEdit || s.write):
		return builtIn(Deny, "deny edit for agent "+name,
			"the "+name+" agent changes no files; describe the change instead, or have a command write under /tmp"), true
	case j.call.Mode == "readonly" && s.permission == PermissionEdit && (s.path == nil || s.path.inWorkspace):
		return builtIn(Deny, "deny edit in mode readonly",
			"the workspace is read-only in this session; describe the change instead, or write under /tmp"), true
	}
	return verdict{}, false
}

func runsCommands(tool string) bool {
	return permissionOf(tool) == PermissionBash || tool == "bash_job" || tool == "hooks_check" || tool == "hooks_test"
}

// byDefault decides a subject that no rule matches.
func (j *judge) byDefault(s *subject) verdict {
	switch {
	case s.permission == PermissionExternal:
		return builtIn(Ask, "ask external_directory", "this path is outside the workspace; work inside it, or get approval")
	case s.incidental:
		return builtIn(Allow, "allow what an allowed command touches", "")
	case s.command != nil:
		return j.commandByDefault(s.command)
	case s.host != nil && j.agent.web && (s.host.port == "80" || s.host.port == "443"):
		return builtIn(Allow, "allow web hosts for agent research", "")
	case s.host != nil:
		return builtIn(Ask, "ask network", "the sandbox reaches only approved hosts; work offline, or get approval")
	case j.call.Upstream && !j.agent.web && (j.agent.cautious || !j.call.ReadOnlyTool):
		return builtIn(Ask, "ask upstream tools", "this tool acts outside the sandbox, so it needs approval")
	case j.call.Upstream:
		return builtIn(Allow, "allow upstream tools that only read", "")
	case j.call.OverwritesConflicts && s.path == nil && !j.policy.Unattended:
		return builtIn(Ask, "ask undo force", "a forced undo replaces changes that may be the user's")
	case s.permission == PermissionBash && j.agent.cautious:
		return builtIn(Ask, "ask bash for agent build", "the build agent needs approval for raw shell")
	case s.permission == PermissionEdit && j.agent.cautious:
		return builtIn(Ask, "ask edit for agent build", "the build agent needs approval for each edit")
	}
	return builtIn(Allow, "allow built-in tools", "")
}

// RuleIrreversibleDelete names the built-in rule that asks before a delete that undo could not restore.
const RuleIrreversibleDelete = "ask risk delete"

func (j *judge) commandByDefault(c *shell.Command) verdict {
	switch {
	case c.Secondary:
		return builtIn(Allow, "allow what another part answers for", "")
	case j.policy.Unattended && !j.agent.cautious:
	case c.Risks&shell.GitPush != 0:
		return builtIn(Ask, "ask risk git_push", "pushing needs approval; committing does not")
	case c.Risks&shell.Install != 0:
		return builtIn(Ask, "ask risk install", "installing packages needs approval; use what is installed, or install from the cache with --offline")
	case c.Risks&shell.Download != 0 && !j.agent.web && !j.allowsHosts(c.Hosts):
		return builtIn(Ask, "ask risk download", "reaching the network needs approval; localhost does not")
	case j.agent.cautious && (j.rawShell || c.Disguised || !c.Routine):
		return builtIn(Ask, "ask bash for agent build",
			"the build agent runs only read-only programs and build and test commands unasked, and only through bash_exec")
	case c.Risks&shell.Delete != 0 && j.deletesForGood(c):
		return builtIn(Ask, RuleIrreversibleDelete, "undo could not restore what this deletes; name fewer or smaller paths, or get approval")
	}
	return builtIn(Allow, "allow contained commands", "")
}

// deletesForGood reports whether c may remove from the host something that undo cannot restore.
func (j *judge) deletesForGood(c *shell.Command) bool {
	if j.agent.ReadOnly || j.call.Mode != "live" {
		return false
	}
	for _, file := range c.Files {
		if file.Access != shell.Remove {
			continue
		}
		target := file.Path
		if _, holdsWorkspace := below(target, j.call.Workspace); holdsWorkspace || target == "" {
			target = j.call.Workspace
		}
		if _, inWorkspace := below(j.call.Workspace, target); inWorkspace && !holds(j.call.Undoable, target) {
			return true
		}
	}
	return false
}
