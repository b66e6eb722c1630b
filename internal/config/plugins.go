package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// Defaults and bounds for plugins.
const (
	MaxPlugins         = 32
	DefaultHookTimeout = 5 * time.Second
)

// A Plugin is one entry of plugins: what the user says of it.
type Plugin struct {
	File      string `json:"file"` // that defines it
	InProject bool   `json:"in_project,omitempty"`
	Path      string `json:"path"` // its folder, absolute

	Config   json.RawMessage `json:"-"`
	Grant    Permissions     `json:"grant"`
	Signer   string          `json:"signer,omitempty"`   // an SSH public key that must have signed it
	Critical *bool           `json:"critical,omitempty"` // nil leaves it to the manifest
	Timeout  time.Duration   `json:"timeout,omitempty"`  // zero leaves it to the manifest
	ReadOnly []string        `json:"read_only,omitempty"`
	Limits   Limits          `json:"limits"`
}

// Permissions are what a plugin has beyond its own files.
type Permissions struct {
	Workspace string   `json:"workspace,omitempty"` // empty, [ModeReadonly] or [ModeLive]
	Network   []string `json:"network,omitempty"`
	Env       []string `json:"env,omitempty"` // names of the host's variables
}

// String is the permissions as a file has them.
func (p Permissions) String() string {
	text, _ := json.Marshal(p) // only strings
	return string(text)
}

// Covers reports whether p has all of wanted.
func (p Permissions) Covers(wanted Permissions) bool {
	within := func(some, all []string) bool {
		return !slices.ContainsFunc(some, func(item string) bool { return !slices.Contains(all, item) })
	}
	return (wanted.Workspace == "" || p.Workspace == ModeLive || p.Workspace == wanted.Workspace) && within(wanted.Network, p.Network) && within(wanted.Env, p.Env)
}

func (d *decoder) permissions(p *Permissions) fields {
	return fields{
		"workspace": func(node *yaml.Node) {
			if p.Workspace = d.text(node); p.Workspace == ModeNone {
				p.Workspace = ""
			} else if p.Workspace != ModeReadonly && p.Workspace != ModeLive {
				d.fail(node, "workspace must be none, readonly or live, not %q", p.Workspace)
			}
		},
		"network": &p.Network,
		"env": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) {
				if p.Env = append(p.Env, d.text(node)); !isVariableName(node.Value) {
					d.fail(node, "expected only the name of a host variable, such as AUDIT_TOKEN")
				}
			})
		},
	}
}

func (d *decoder) object(target *json.RawMessage) func(*yaml.Node) {
	return func(node *yaml.Node) {
		value := map[string]any{}
		err := node.Decode(&value)
		if err == nil && value != nil {
			*target, err = json.Marshal(value)
		}
		if err != nil {
			d.fail(node, "expected keys and values that JSON can hold")
		}
	}
}

func (d *decoder) plugins(c *Config) func(*yaml.Node) {
	return func(entries *yaml.Node) {
		c.Plugins = map[string]Plugin{}
		d.entries(entries, func(name, node *yaml.Node) {
			p := Plugin{File: d.File, InProject: d.Workspace != "", Config: []byte("{}")}
			d.fields(node, fields{
				"path": &p.Path, "config": d.object(&p.Config), "grant": d.permissions(&p.Grant), "signer": &p.Signer,
				"critical": func(node *yaml.Node) { p.Critical = new(d.truth(node)) },
				"timeout":  &p.Timeout, "read_only": d.globs(&p.ReadOnly),
				"limits": fields{"memory": &p.Limits.Memory, "scratch": &p.Limits.Scratch, "pids": &p.Limits.Pids, "cpus": &p.Limits.CPUs},
			})
			switch {
			case !IsName(name.Value):
				d.fail(name, "a plugin's name %s", NameRule)
			case p.Path == "":
				d.fail(name, "%q needs the path of its folder", name.Value)
			case len(c.Plugins) == MaxPlugins:
				d.fail(name, "there may be at most %d plugins", MaxPlugins)
			case strings.HasPrefix(p.Path, "~/"):
				p.Path = d.Home + p.Path[1:]
			case !filepath.IsAbs(p.Path):
				p.Path = filepath.Join(cmp.Or(d.Workspace, filepath.Dir(d.File)), p.Path)
			}
			p.Path = filepath.Clean(p.Path)
			c.Plugins[name.Value] = p
		})
	}
}

// A Manifest is a plugin.yaml: what a plugin says of itself.
type Manifest struct {
	Name, Version, Description string

	Command      []string
	Hooks        []string
	Tools        []string // globs of the tools whose calls its before and after hooks see; nil means all
	Critical     bool
	Timeout      time.Duration // for one hook
	Permissions  Permissions   // that it cannot work without
	ConfigSchema json.RawMessage

	Source, Hash string // where it comes from, and the hash of its other files; either may be empty
}

// ParseManifest reads a plugin.yaml that may ask for any of hooks. A fault is an [*Error].
func ParseManifest(text []byte, file string, hooks []string) (Manifest, error) {
	d, m := &decoder{File: file}, Manifest{Timeout: DefaultHookTimeout}
	root, err := d.document(text)
	if err != nil {
		return m, err
	}
	root = cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode})
	d.fields(root, fields{
		"name": &m.Name, "version": &m.Version, "description": &m.Description, "command": d.command(&m.Command),
		"hooks": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) {
				if m.Hooks = append(m.Hooks, d.text(node)); !slices.Contains(hooks, node.Value) {
					d.fail(node, "unknown hook %q; %s", node.Value, suggestion(node.Value, hooks))
				}
			})
		},
		"hooked_tools": d.globs(&m.Tools), "timeout": &m.Timeout,
		"critical":    func(node *yaml.Node) { m.Critical = d.truth(node) },
		"permissions": d.permissions(&m.Permissions), "config_schema": d.object(&m.ConfigSchema),
		"source": fields{"url": &m.Source, "sha256": &m.Hash},
	})
	switch {
	case m.Name == "" || m.Version == "" || m.Command == nil:
		d.fail(root, "a manifest needs a name, a version and a command")
	case !IsName(m.Name) || !IsName(strings.ReplaceAll(m.Version, "+", "-")):
		d.fail(root, "a name or a version %s", NameRule)
	case strings.Contains(strings.Join(m.Command, " "), "${"): // an upstream's would be filled in from the host
		d.fail(valueOf(root, "command"), "a command cannot hold ${…}; list a variable under permissions.env, and read it in the program")
	case m.Timeout > time.Minute:
		d.fail(valueOf(root, "timeout"), "timeout is at most 1m, since every call may wait that long")
	}
	return m, d.err
}

// extensionGrants describes the agents and plugins that take effect only with trust.
func (c *Config) extensionGrants() (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		lines = append(lines, fmt.Sprintf("agents.%s: %s", name, describeAgent(c.Agents[name])))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Plugins)) {
		p := c.Plugins[name]
		lines = append(lines, fmt.Sprintf("plugins.%s: run %s, which may see and narrow every call, with the grants %v and the unasked tools %q", name, p.Path, p.Grant, p.ReadOnly))
	}
	return lines
}
