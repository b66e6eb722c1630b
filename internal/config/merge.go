package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
)

// Loaded is the configuration in force. It must not be changed.
type Loaded struct {
	Sandbox Sandbox // Idle and Timeout are never zero
	Hooks   Hooks
	LSP     map[string]LanguageServer
	Policy  policy.Policy // with Global, Project and ProjectTrusted set

	Servers  map[string]Server
	ToolList ToolList // never zero

	Plugins   map[string]Plugin
	Telemetry Telemetry
	History   History // always the user's

	Files []string // those that were read
	// Withheld describes, a line each, what an untrusted project asked for and did not get.
	Withheld []string
}

func merge(user, project *Config, trusted bool, defaults Limits) *Loaded {
	l := &Loaded{Sandbox: user.Sandbox, Hooks: user.Hooks, LSP: user.LSP, History: user.History}
	l.Servers, l.ToolList = user.Servers, project.ToolList.Over(user.ToolList)
	l.Policy = policy.Policy{Global: user.ruleSet, Project: project.ruleSet, ProjectTrusted: trusted, Agents: agentSet(user.Agents)}
	l.Plugins, l.Telemetry = user.Plugins, user.Telemetry
	l.Sandbox.Idle = cmp.Or(l.Sandbox.Idle, DefaultIdle)
	l.Sandbox.Timeout = cmp.Or(l.Sandbox.Timeout, DefaultTimeout)
	if mode := project.Sandbox.HookMode; mode == ModeReadonly || trusted && mode != "" {
		l.Sandbox.HookMode = mode
	}

	bounds := boundsMerger{trusted: trusted}
	have, want := &l.Sandbox.Limits, project.Sandbox.Limits
	mergeBound(&bounds, "sandbox.limits.memory", &have.Memory, want.Memory, defaults.Memory)
	mergeBound(&bounds, "sandbox.limits.scratch", &have.Scratch, want.Scratch, defaults.Scratch)
	mergeBound(&bounds, "sandbox.limits.output", &have.Output, want.Output, defaults.Output)
	mergeBound(&bounds, "sandbox.limits.pids", &have.Pids, want.Pids, defaults.Pids)
	mergeBound(&bounds, "sandbox.limits.language_servers", &have.LanguageServers, want.LanguageServers, defaults.LanguageServers)
	mergeBound(&bounds, "sandbox.limits.files", &have.Files, want.Files, defaults.Files)
	mergeBound(&bounds, "sandbox.limits.cpus", &have.CPUs, want.CPUs, defaults.CPUs)
	mergeBound(&bounds, "sandbox.idle", &l.Sandbox.Idle, project.Sandbox.Idle, 0)
	mergeBound(&bounds, "sandbox.timeout", &l.Sandbox.Timeout, project.Sandbox.Timeout, 0)
	if !trusted {
		l.Withheld = append(project.grants(), bounds.withheld...)
		return l
	}

	have.Undo = cmp.Or(want.Undo, have.Undo)
	l.Sandbox.Env = slices.Concat(user.Sandbox.Env, project.Sandbox.Env)
	slices.Sort(l.Sandbox.Env)
	l.Sandbox.Env = slices.Compact(l.Sandbox.Env)
	l.Sandbox.Mounts = append(slices.DeleteFunc(slices.Clone(user.Sandbox.Mounts), func(m Mount) bool {
		return slices.ContainsFunc(project.Sandbox.Mounts, func(other Mount) bool { return other.Path == m.Path })
	}), project.Sandbox.Mounts...)
	if l.Sandbox.User = cmp.Or(project.Sandbox.User, l.Sandbox.User); project.Sandbox.Image != "" {
		l.Sandbox.Image, l.Sandbox.ImageFile = project.Sandbox.Image, project.Sandbox.ImageFile
	}
	l.Sandbox.addNetwork(project.Sandbox)
	l.Servers = overlaid(user.Servers, project.Servers)
	l.Policy.Agents = agentSet(overlaid(user.Agents, project.Agents))
	l.Plugins = overlaid(project.Plugins, user.Plugins) // a project cannot stand in for the user's guard
	l.LSP = overlaid(user.LSP, project.LSP)
	l.Hooks = Hooks{
		Format:    overlaid(user.Hooks.Format, project.Hooks.Format),
		Check:     orElse(project.Hooks.Check, user.Hooks.Check),
		Test:      Test{orElse(project.Hooks.Test.Changed, user.Hooks.Test.Changed), orElse(project.Hooks.Test.All, user.Hooks.Test.All)},
		AfterEdit: orElse(project.Hooks.AfterEdit, user.Hooks.AfterEdit),
	}
	return l
}

type boundsMerger struct {
	trusted  bool
	withheld []string
}

// mergeBound lets an untrusted project lower a bound, but only one that is
// known: against an unknown default, any value might raise it.
func mergeBound[T ~int | ~int64 | ~float64](m *boundsMerger, key string, have *T, want, fallback T) {
	switch {
	case want == 0:
	case m.trusted || want <= cmp.Or(*have, fallback):
		*have = want
	default:
		m.withheld = append(m.withheld, fmt.Sprintf("%s: %v", key, want))
	}
}

func overlaid[V any](under, over map[string]V) map[string]V {
	if len(over) == 0 {
		return under
	}
	both := map[string]V{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

func orElse(first, second []string) []string {
	if first != nil {
		return first
	}
	return second
}

// grants describes the settings that take effect only with trust, other than
// bounds, which depend on the user's own.
func (c *Config) grants() []string {
	var lines []string
	add := func(format string, args ...any) {
		lines = append(lines, printable.Line(fmt.Sprintf(format, args...)))
	}
	for _, r := range c.Rules {
		if r.Action == policy.Allow {
			add("rule on line %d: %s", r.Line, r)
		}
	}
	for _, name := range c.Sandbox.Env {
		add("sandbox.env: give commands the host's %s", name)
	}
	if c.Sandbox.Image != "" || c.Sandbox.User != "" {
		add("sandbox.image: run commands in %q as %q", c.Sandbox.Image, c.Sandbox.User)
	}
	for _, m := range c.Sandbox.Mounts {
		add("sandbox.mounts: %s (%s)", m.Path, m.Mode)
	}
	for _, line := range c.Sandbox.networkGrants() {
		add("%s", line)
	}
	// A smaller budget would leave changes that cannot be undone, so neither direction tightens.
	if undo := c.Sandbox.Limits.Undo; undo != 0 {
		add("sandbox.limits.undo: %v", undo)
	}
	commands := map[string][]string{"hooks.check": c.Hooks.Check, "hooks.test.changed": c.Hooks.Test.Changed, "hooks.test.all": c.Hooks.Test.All}
	for name, formatter := range c.Hooks.Format {
		commands["hooks.format."+name] = formatter.Command
	}
	for name, server := range c.LSP {
		commands["lsp."+name] = server.Command
	}
	for _, key := range slices.Sorted(maps.Keys(commands)) {
		if commands[key] != nil {
			add("%s: run %q", key, commands[key])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Servers)) {
		add("mcpServers.%s: %s", name, c.Servers[name].describe())
	}
	for _, line := range c.extensionGrants() {
		add("%s", line)
	}
	if c.Hooks.AfterEdit != nil {
		add("hooks.after_edit: %v", c.Hooks.AfterEdit)
	}
	return lines
}
