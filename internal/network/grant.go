package network

import (
	"maps"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/container/egress"
	"mcp-runtime/policy"
)

// A Grant is what one command may reach because it was approved.
type Grant struct {
	Env     map[string]string // for that command
	Reaches []string          // in words, for the person who approves

	asked  bool // a person has seen Reaches
	hosts  map[egress.Endpoint]*opening
	logins []login
}

// An opening is a grant's part for one endpoint.
type opening struct {
	why   string
	whole bool // any connection; otherwise only the requests of sites
	sites []*egress.Site
}

func newGrant() *Grant {
	return &Grant{Env: map[string]string{}, hosts: map[egress.Endpoint]*opening{}}
}

func (g *Grant) open(to egress.Endpoint, why, words string) *opening {
	if g.hosts[to] == nil {
		g.hosts[to] = &opening{why: why}
	}
	g.say(words)
	return g.hosts[to]
}

func (g *Grant) say(words string) {
	if !slices.Contains(g.Reaches, words) {
		g.Reaches = append(g.Reaches, words)
	}
}

// Plan returns what a call's commands will reach if it goes ahead, or nil.
// git runs git in the sandbox, in a folder, and returns what it prints.
func (n *Network) Plan(commands []policy.Outgoing, workspace string, git func(dir string, args ...string) string) *Grant {
	if len(commands) == 0 {
		return nil
	}
	g := newGrant()
	g.asked = commands[0].Asked
	granted := map[ecosystem]bool{"": true}
	for _, c := range commands {
		if kind := ecosystemOf(c.Program); !granted[kind] {
			granted[kind] = true
			n.grantRegistries(g, kind)
		}
		if c.Program == "git" {
			n.grantRemotes(g, c, workspace, git)
			continue
		}
		for _, host := range c.Hosts {
			if to, ok := egress.ParseEndpoint(host); ok && c.Covers(to.Host) && to.Host != egress.Localhost {
				g.open(to, "named in the command", "connect to "+to.String()).whole = true
			}
		}
	}
	if len(g.Reaches) == 0 {
		return nil
	}
	if g.intercepts() {
		maps.Copy(g.Env, egress.BundleVariables(egress.BundlePath))
	}
	return g
}

func (g *Grant) intercepts() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(g.hosts)), func(o *opening) bool { return o.sites != nil })
}

// mountFor gives the sandbox the files that a grant's variables name.
func (n *Network) mountFor(g *Grant) error {
	if g.intercepts() {
		if err := n.mountBundle(); err != nil {
			return err
		}
	}
	if len(g.logins) == 0 {
		return nil
	}
	// Optional, since it may be there already.
	return n.sandbox.Remount(nil, []container.Mount{{Kind: container.File, Path: sshPath, Data: []byte(strings.ReplaceAll(sshScript, "SERVICE", egress.Service)), Optional: true}})
}
