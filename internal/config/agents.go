package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/policy"
)

// MaxAgents is how many custom agents a configuration and the files beside it may define.
const MaxAgents = 256

// NameRule says what [IsName] accepts.
const NameRule = "may have up to 64 letters, digits, -, _ and ., and starts with a letter or digit"

// IsName reports whether an agent, a skill or a plugin may be called so.
func IsName(name string) bool {
	return len(name) <= 64 && strings.TrimLeft(name, "-_.") == name && isVariableName(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}

// A Profile is the text of a Markdown file that defines one agent.
type Profile struct{ File, Text string }

// profileFiles returns the folder of Markdown profiles, and then the files in it.
func profileFiles(dir string) []string {
	files := []string{dir}
	entries, _ := os.ReadDir(dir) // usually there is none
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".md") && !strings.HasPrefix(name, ".") && name != "README.md" {
			files = append(files, filepath.Join(dir, name))
		}
	}
	return files
}

// UserProfiles reads the folder of the user's Markdown profiles.
func UserProfiles(dir string) ([]Profile, error) { return readProfiles(dir, readUserFile) }

func readProfiles(dir string, read func(name string) ([]byte, error)) (profiles []Profile, err error) {
	files := profileFiles(dir)[1:]
	if len(files) > MaxAgents {
		return nil, &Error{File: dir, Message: fmt.Sprintf("there may be at most %d agents", MaxAgents)}
	}
	for _, file := range files {
		text, err := read(file)
		if err != nil && !beneath.Missing(err) {
			return nil, err
		} else if err == nil {
			profiles = append(profiles, Profile{file, string(text)})
		}
	}
	return profiles, nil
}

func (d *decoder) profile(p Profile, c *Config) {
	own := &decoder{Origin: d.Origin}
	own.File = p.File
	front, body, err := SplitFrontMatter([]byte(p.Text))
	if len(p.Text) > MaxFileBytes {
		err = errors.New("larger than 4 MiB")
	} else if front == "" && err == nil { // or rules below a title would pass for a part of the prompt
		err = errors.New("an agent's file starts with front matter, between two --- lines")
	}
	if err != nil {
		d.err = cmp.Or(d.err, error(&Error{File: p.File, Message: err.Error()}))
		return
	}
	root, err := own.document([]byte(front))
	if err == nil {
		name := &yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSuffix(filepath.Base(p.File), ".md"), Line: 1}
		own.agent(name, cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode}), body, c)
	}
	d.err = cmp.Or(d.err, err, own.err)
}

func (d *decoder) agents(c *Config) func(*yaml.Node) {
	return func(entries *yaml.Node) {
		d.entries(entries, func(name, node *yaml.Node) { d.agent(name, node, "", c) })
	}
}

func (d *decoder) agent(name, node *yaml.Node, prompt string, c *Config) {
	var a policy.Agent
	d.entries(node, func(key, value *yaml.Node) {
		if key.Value == "extends" {
			var err error
			if a, err = policy.LookupAgent(d.text(value)); err != nil {
				d.fail(value, "an agent can extend only default, build, plan, reviewer or research")
			}
		}
	})
	a.Name, a.Description, a.Prompt, a.Source = name.Value, "", prompt, fmt.Sprintf("%s:%d", d.File, name.Line)
	inner := &decoder{Origin: d.Origin, bangs: d.bangs} // its rules are numbered by themselves
	var rules []policy.Rule
	d.fields(node, fields{
		"extends": func(*yaml.Node) {}, "description": &a.Description, "prompt": &a.Prompt, "model": &a.Model,
		"name": func(node *yaml.Node) {
			if d.text(node) != a.Name {
				d.fail(node, "the agent is called %q after its file or key; rename that, or remove this line", a.Name)
			}
		},
		"subagent": func(node *yaml.Node) { a.Subagent = d.truth(node) },
		"tools":    d.globs(&a.Tools),
		"mode": func(node *yaml.Node) {
			if a.Mode = d.text(node); !slices.Contains([]string{ModeLive, "staged", ModeReadonly}, a.Mode) {
				d.fail(node, "mode is live, staged or readonly; for an agent that others delegate to, write `subagent: true`")
			} else if a.ReadOnly && a.Mode != ModeReadonly {
				d.fail(node, "the agent that this extends is read-only; remove mode, or extend another")
			}
			a.ReadOnly = a.Mode == ModeReadonly
		},
		"rules": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) {
				r := inner.rule(node)
				if rules = append(rules, r); r.Agent != "" || r.Scope != "" {
					d.fail(node, "an agent's own rule has no agent or scope; remove that key")
				}
			})
		},
	})
	if inner.err == nil {
		a.Rules = inner.compile(rules)
	}
	d.err = cmp.Or(d.err, inner.err)
	switch {
	case !IsName(a.Name):
		d.fail(name, "an agent's name %s", NameRule)
	case policy.IsBuiltInAgent(a.Name):
		d.fail(name, "%s is a built-in agent; choose another name, and write `extends: %[1]s`", a.Name)
	case c.Agents[a.Name].Name != "":
		d.fail(name, "the agent %s is also defined at %s; remove one", a.Name, c.Agents[a.Name].Source)
	case len(c.Agents) == MaxAgents:
		d.fail(name, "there may be at most %d agents", MaxAgents)
	}
	if c.Agents == nil {
		c.Agents = map[string]policy.Agent{}
	}
	c.Agents[a.Name] = a
}

func agentSet(agents map[string]policy.Agent) *policy.AgentSet {
	if len(agents) == 0 {
		return nil
	}
	return policy.NewAgentSet(slices.SortedFunc(maps.Values(agents), func(a, b policy.Agent) int { return strings.Compare(a.Name, b.Name) }))
}

// checkRuleAgents refuses a rule that could never apply, which is most likely a deny with a typing error.
func (d *decoder) checkRuleAgents(c *Config) {
	known := agentSet(overlaid(d.Agents, c.Agents))
	for i, r := range c.Rules {
		if !slices.ContainsFunc(known.All(), func(a policy.Agent) bool { return r.AppliesTo(a.Name) }) {
			d.fail(valueOf(d.ruleNodes[i], "agent"), "unknown agent %q; %s. For one that is defined elsewhere, write `when: agent == %[1]q`", r.Agent, suggestion(r.Agent, namesOf(known)))
		}
	}
}

func namesOf(agents *policy.AgentSet) (names []string) {
	for _, a := range agents.All() {
		names = append(names, a.Name)
	}
	return names
}

func describeAgent(a policy.Agent) string {
	parts := []string{"mode " + cmp.Or(a.Mode, "as chosen"), fmt.Sprintf("a prompt of %d bytes (%s)", len(a.Prompt), a.Source)}
	if a.Subagent {
		parts = append(parts, "may be a subagent")
	}
	for _, r := range a.Rules.Rules() {
		if r.Action != policy.Deny {
			parts = append(parts, r.String())
		}
	}
	return strings.Join(parts, ", ")
}
