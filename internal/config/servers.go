package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// Defaults and bounds for upstream servers.
const (
	DefaultStartupTimeout = 5 * time.Minute // a first npx may download for that long
	DefaultCallTimeout    = 2 * time.Minute
	MaxServers            = 256
)

// The transports of a [Server].
const (
	TransportStdio = "stdio"
	TransportHTTP  = "http"
	TransportSSE   = "sse"
)

// ModeNone is the Workspace of a [Server] that does not see it.
const ModeNone = "none"

// A Server is one entry of mcpServers. Its texts still hold their ${VARIABLES}.
type Server struct {
	File      string `json:"file"`      // that defines it
	Transport string `json:"transport"` // empty for a URL means HTTP, or else SSE
	Protocol  string `json:"protocol,omitempty"`
	Disabled  bool   `json:"disabled,omitempty"`

	OfProject bool `json:"-"`
	Unpinned  bool `json:"unpinned,omitempty"` // its program may change; its tools are still pinned

	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"-"`
	Dir     string            `json:"cwd,omitempty"`

	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"-"`
	OAuth   OAuth             `json:"-"`

	Prefix   *string  `json:"prefix"` // nil means the server's name
	Tools    []string `json:"tools"`  // globs over the server's own names; nil means all
	Exclude  []string `json:"exclude_tools,omitempty"`
	ReadOnly []string `json:"read_only,omitempty"`

	StartupTimeout time.Duration `json:"startup_timeout"`
	CallTimeout    time.Duration `json:"call_timeout"`

	OnHost    bool     `json:"on_host,omitempty"` // sandbox: false
	Workspace string   `json:"workspace"`         // [ModeNone], [ModeReadonly] or [ModeLive]
	Mounts    []Mount  `json:"mounts,omitempty"`
	Limits    Limits   `json:"limits"`
	Hosts     []string `json:"hosts,omitempty"`   // network.allow
	Session   bool     `json:"session,omitempty"` // network.session

	Plugin *PluginFiles `json:"-"` // nil unless the entry stands for a plugin
}

// PluginFiles are what a plugin's sandbox has in place of a program on the host.
type PluginFiles struct {
	Dir     string // the checked copy of its folder
	Config  []byte
	Problem string // why it must not start
}

// OAuth is for an authorization server that does not register clients by itself.
type OAuth struct {
	ClientID, ClientSecret string
	Scopes                 []string
	Port                   int // of the redirect on loopback; zero means any
}

// A ToolList bounds what is listed of upstream tools. Past either bound they are searched instead.
type ToolList struct {
	Size  ByteSize `json:"size"`
	Count int      `json:"count"`
}

// Over fills in what the bounds leave out. Clients refuse more than 128 tools in all.
func (l ToolList) Over(other ToolList) ToolList {
	return ToolList{cmp.Or(l.Size, other.Size, 128<<10), cmp.Or(l.Count, other.Count, 100)}
}

// ProtocolVersions are the revisions of MCP that a server can be pinned to, newest first.
var ProtocolVersions = []string{"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

func (d *decoder) servers(target *map[string]Server) func(*yaml.Node) {
	return func(entries *yaml.Node) {
		*target = map[string]Server{}
		d.entries(entries, func(name, node *yaml.Node) {
			if d.text(name) == "" || len(name.Value) > 128 {
				d.fail(name, "a server's name has from 1 to 128 bytes")
			}
			if (*target)[name.Value] = d.server(name, node); len(*target) > MaxServers {
				d.fail(name, "there may be at most %d servers", MaxServers)
			}
		})
	}
}

func (d *decoder) server(name, node *yaml.Node) Server {
	s := Server{File: d.File, OfProject: d.Workspace != "", Workspace: ModeNone, StartupTimeout: DefaultStartupTimeout, CallTimeout: DefaultCallTimeout}
	ignore := func(*yaml.Node) {}
	limits := &s.Limits
	d.fields(node, fields{
		"type": d.transport(&s.Transport), "protocol": &s.Protocol,
		"command": &s.Command, "args": &s.Args, "env": d.table(&s.Env), "cwd": &s.Dir,
		"url": &s.URL, "headers": d.table(&s.Headers),
		"oauth": fields{
			"client_id": &s.OAuth.ClientID, "client_secret": &s.OAuth.ClientSecret, "scopes": &s.OAuth.Scopes, "port": &s.OAuth.Port,
			"clientId": &s.OAuth.ClientID, "clientSecret": &s.OAuth.ClientSecret, "callbackPort": &s.OAuth.Port,
		},
		"prefix": func(node *yaml.Node) { s.Prefix = new(d.text(node)) },
		"tools":  d.globs(&s.Tools), "exclude_tools": d.globs(&s.Exclude), "read_only": d.globs(&s.ReadOnly),
		"startup_timeout": &s.StartupTimeout, "call_timeout": &s.CallTimeout,
		"disabled":  func(node *yaml.Node) { s.Disabled = d.truth(node) },
		"sandbox":   func(node *yaml.Node) { s.OnHost = !d.truth(node) },
		"pin":       func(node *yaml.Node) { s.Unpinned = !d.truth(node) },
		"workspace": &s.Workspace,
		"mounts": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) { s.Mounts = append(s.Mounts, d.mount(node)) })
		},
		"limits":  fields{"memory": &limits.Memory, "scratch": &limits.Scratch, "pids": &limits.Pids, "files": &limits.Files, "cpus": &limits.CPUs},
		"network": fields{"allow": &s.Hosts, "session": func(node *yaml.Node) { s.Session = d.truth(node) }},

		// Clients' own spellings, so that a pasted block works. Their approvals grant nothing here.
		"httpUrl": &s.URL, "serverUrl": &s.URL, "includeTools": d.globs(&s.Tools), "excludeTools": d.globs(&s.Exclude), "disabledTools": d.globs(&s.Exclude),
		"enabled":     func(node *yaml.Node) { s.Disabled = !d.truth(node) },
		"description": ignore, "timeout": ignore, "trust": ignore, "autoApprove": ignore, "alwaysAllow": ignore,
	})
	if s.Command != "" {
		s.Transport = cmp.Or(s.Transport, TransportStdio)
	}
	d.checkServer(name, node, s)
	return s
}

func (d *decoder) checkServer(name, node *yaml.Node, s Server) {
	address, err := url.Parse(s.URL)
	switch {
	case (s.Command == "") == (s.URL == ""):
		d.fail(name, "%q needs either a command or a url", name.Value)
	case (s.Command != "") != (s.Transport == TransportStdio):
		d.fail(valueOf(node, "type"), "type stdio goes with a command, and http and sse go with a url")
	case s.URL != "" && !strings.Contains(s.URL, "${") && (err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https"):
		d.fail(valueOf(node, "url"), "expected a URL that starts with https:// or http://")
	case s.Protocol != "" && !slices.Contains(ProtocolVersions, s.Protocol):
		d.fail(valueOf(node, "protocol"), "protocol must be one of %s", strings.Join(ProtocolVersions, ", "))
	case !slices.Contains([]string{ModeNone, ModeReadonly, ModeLive}, s.Workspace):
		d.fail(valueOf(node, "workspace"), "workspace must be none, readonly or live, not %q", s.Workspace)
	case s.OnHost && d.Workspace != "":
		d.fail(valueOf(node, "sandbox"), "a project cannot run a server outside the sandbox; move this entry to the user's configuration")
	case (s.OnHost || s.URL != "") && (s.Workspace != ModeNone || s.Mounts != nil || s.Hosts != nil || s.Session || s.Limits != Limits{}):
		d.fail(name, "%q has no sandbox, so workspace, mounts, network and limits would have no effect; remove them", name.Value)
	}
}

func (d *decoder) transport(target *string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		switch *target = d.text(node); *target {
		case TransportStdio, TransportHTTP, TransportSSE:
		case "streamable-http", "streamableHttp", "streamable_http":
			*target = TransportHTTP
		default:
			d.fail(node, "type must be stdio, http or sse, not %q", *target)
		}
	}
}

// describe says all that trusting the entry would allow, without the values that may be secrets.
func (s Server) describe() string {
	parts := []string{"connect to " + s.URL}
	if s.Command != "" {
		parts = []string{fmt.Sprintf("run %q", append([]string{s.Command}, s.Args...)), "workspace " + s.Workspace}
	}
	for _, value := range slices.Concat(slices.Sorted(maps.Values(s.Env)), slices.Sorted(maps.Values(s.Headers)), []string{s.OAuth.ClientID, s.OAuth.ClientSecret}) {
		for _, name := range variablesIn(value) {
			parts = append(parts, "give it the host's "+name)
		}
	}
	for _, mount := range s.Mounts {
		parts = append(parts, fmt.Sprintf("mount %s (%s)", mount.Path, mount.Mode))
	}
	for _, host := range s.Hosts {
		parts = append(parts, "reach "+host)
	}
	if s.Session {
		parts = append(parts, "reach the session's ports")
	}
	if s.ReadOnly != nil {
		parts = append(parts, fmt.Sprintf("run %q unasked", s.ReadOnly))
	}
	return strings.Join(parts, ", ")
}

// variablesIn names the host's variables that a value refers to.
func variablesIn(value string) (names []string) {
	for _, reference := range strings.Split(value, "${")[1:] {
		name, _, _ := strings.Cut(reference, "}")
		names = append(names, name)
	}
	return names
}

// IsContainerEngine reports whether a server's command is one that cannot run inside a sandbox.
func IsContainerEngine(command string) bool {
	return slices.Contains([]string{"docker", "podman", "nerdctl"}, path.Base(command))
}
