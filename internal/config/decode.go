package config

import (
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"mcp-runtime/policy"
)

func (d *decoder) config(root *yaml.Node, c *Config) {
	d.fields(root, fields{
		"rules": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) { c.Rules = append(c.Rules, d.rule(node)) })
		},
		"sandbox":    d.sandbox(c),
		"hooks":      d.hooks(&c.Hooks),
		"mcpServers": d.servers(&c.Servers),
		"tool_list":  fields{"size": &c.ToolList.Size, "count": &c.ToolList.Count},
		"agents":     d.agents(c), "plugins": d.plugins(c), "telemetry": d.telemetry(&c.Telemetry),
		"history": fields{"retention": d.decodeRetention(&c.History)},
		"lsp": func(servers *yaml.Node) {
			c.LSP = map[string]LanguageServer{}
			d.entries(servers, func(name, node *yaml.Node) {
				var s LanguageServer
				d.fields(node, fields{"command": d.command(&s.Command), "extensions": d.extensions(&s.Extensions), "roots": &s.Roots})
				d.require(name, s.Command, s.Extensions)
				c.LSP[name.Value] = s
			})
		},
	})
}

func (d *decoder) rule(node *yaml.Node) policy.Rule {
	r := policy.Rule{File: d.File, Line: node.Line, Column: node.Column}
	d.ruleNodes = append(d.ruleNodes, node)
	d.fields(node, fields{
		"agent": &r.Agent, "tool": &r.Tool, "pattern": &r.Pattern, "when": &r.When, "reason": &r.Reason,
		"action": (*string)(&r.Action), "scope": (*string)(&r.Scope),
		"examples": fields{"match": d.examples(&r.Examples.Match), "no_match": d.examples(&r.Examples.NoMatch)},
	})
	// A template that left a value blank must not widen the rule to everything.
	for _, key := range []string{"agent", "pattern", "when"} {
		if value := valueOf(node, key); value != node && resolved(value).Value == "" {
			d.fail(value, "the value is missing; give one, or remove the key")
		}
	}
	if d.Workspace != "" && (r.Scope == policy.ScopeSystem || r.Scope == policy.ScopeSession) {
		d.fail(valueOf(node, "scope"), "a project cannot use scope %s; move the rule to the user's configuration", r.Scope)
	}
	return r
}

func (d *decoder) examples(target *[]any) func(*yaml.Node) {
	return func(list *yaml.Node) {
		d.items(list, func(node *yaml.Node) {
			var example any
			if node.Kind == yaml.ScalarNode {
				example = d.text(node)
			} else if err := node.Decode(&example); err != nil {
				d.fail(node, "cannot read the example: %v", err)
			}
			*target = append(*target, example)
		})
	}
}

func (d *decoder) sandbox(c *Config) fields {
	s := &c.Sandbox
	limits := &s.Limits
	return fields{
		"limits": fields{
			"memory": &limits.Memory, "scratch": &limits.Scratch, "output": &limits.Output, "undo": &limits.Undo,
			"pids": &limits.Pids, "files": &limits.Files, "cpus": &limits.CPUs, "language_servers": &limits.LanguageServers,
		},
		"network": d.network(c), "credentials": d.credentials(&s.Credentials),
		"idle": &s.Idle,
		"hook_mode": func(node *yaml.Node) {
			if s.HookMode = d.text(node); s.HookMode != ModeLive && s.HookMode != ModeReadonly {
				d.fail(node, "hook_mode is live or readonly")
			}
		},
		"timeout": func(node *yaml.Node) {
			if s.Timeout = d.duration(node); s.Timeout > MaxTimeout {
				d.fail(node, "timeout is at most 1h; run longer commands in the background")
			}
		},
		"env": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) {
				if s.Env = append(s.Env, d.text(node)); !isVariableName(node.Value) {
					d.fail(node, "expected only the name of a host variable, such as CI")
				}
			})
		},
		"image": func(node *yaml.Node) { s.Image, s.ImageFile = d.text(node), d.File },
		"user":  &s.User,
		"workspaces": func(list *yaml.Node) {
			if d.Workspace != "" {
				d.fail(list, "a project cannot set workspaces; move it to the user's configuration")
			}
			d.items(list, func(node *yaml.Node) { s.Workspaces = append(s.Workspaces, d.hostPath(node, d.text(node))) })
		},
		"mounts": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) { s.Mounts = append(s.Mounts, d.mount(node)) })
		},
	}
}

func isVariableName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(c rune) bool {
		return c != '_' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
	})
}

func (d *decoder) mount(node *yaml.Node) Mount {
	m := Mount{Mode: ModeReadonly}
	d.fields(node, fields{"path": &m.Path, "mode": &m.Mode})
	if m.Mode != ModeReadonly && m.Mode != ModeLive {
		d.fail(valueOf(node, "mode"), "mode must be readonly or live, not %q", m.Mode)
	}
	m.Path = d.hostPath(valueOf(node, "path"), m.Path)
	return m
}

func (d *decoder) hostPath(at *yaml.Node, path string) string {
	switch {
	case path == "" || strings.ContainsRune(path, 0):
		d.fail(at, "a path is needed here, such as ~/datasets")
	case filepath.IsAbs(path):
	case (path == "~" || strings.HasPrefix(path, "~/")) && d.Home != "":
		path = d.Home + path[1:]
	case d.Workspace != "" && !strings.HasPrefix(path, "~") && !strings.HasPrefix(path, "$"):
		path = filepath.Join(d.Workspace, path)
	default:
		d.fail(at, "cannot tell where %q is; write an absolute path, or with HOME set one that starts with ~/", path)
	}
	return filepath.Clean(path)
}

func (d *decoder) hooks(h *Hooks) fields {
	return fields{
		"format": func(formatters *yaml.Node) {
			h.Format = map[string]Formatter{}
			d.entries(formatters, func(name, node *yaml.Node) {
				var f Formatter
				d.fields(node, fields{"command": d.command(&f.Command), "extensions": d.extensions(&f.Extensions)})
				d.require(name, f.Command, f.Extensions)
				h.Format[name.Value] = f
			})
		},
		"check": d.command(&h.Check),
		"test":  fields{"changed": d.command(&h.Test.Changed), "all": d.command(&h.Test.All)},
		"after_edit": func(list *yaml.Node) {
			steps := []string{"format", "diagnostics", "test_changed", "test_all"}
			h.AfterEdit = d.texts(list)
			d.items(list, func(node *yaml.Node) {
				if !slices.Contains(steps, node.Value) {
					d.fail(node, "unknown step %q; %s", node.Value, suggestion(node.Value, steps))
				}
			})
		},
	}
}

func (d *decoder) command(target *[]string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		if node.Kind != yaml.SequenceNode || len(node.Content) == 0 || resolved(node.Content[0]).Value == "" {
			d.fail(node, "expected a program and its arguments as a list, as in [go, vet, ./...]")
		}
		*target = d.texts(node)
	}
}

func (d *decoder) extensions(target *[]string) func(*yaml.Node) {
	return func(list *yaml.Node) {
		d.items(list, func(node *yaml.Node) {
			if *target = append(*target, d.text(node)); !strings.HasPrefix(node.Value, ".") {
				d.fail(node, "an extension starts with a dot, as in .go")
			}
		})
	}
}

func (d *decoder) require(name *yaml.Node, command, extensions []string) {
	if len(command) == 0 || len(extensions) == 0 {
		d.fail(name, "%q needs both command and extensions", name.Value)
	}
}
