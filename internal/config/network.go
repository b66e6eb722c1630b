package config

import (
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"mcp-runtime/policy"
)

// Network is sandbox.network. Its allow list is read as rules.
type Network struct {
	Forward []int `json:"forward,omitempty"` // the host's ports that appear on the sandbox's localhost
	Publish []int `json:"publish,omitempty"` // the other way round
}

// A Credential is a header that is added, outside the sandbox, to one host's requests.
type Credential struct {
	Header string `json:"header"`
	Value  string `json:"-"` // still holds its ${VARIABLES}
}

func (d *decoder) network(c *Config) fields {
	return fields{
		"allow": func(list *yaml.Node) {
			d.items(list, func(node *yaml.Node) {
				if d.text(node) == "" {
					d.fail(node, "expected a host and an optional port, such as \"*.example.com:443\"")
				}
				d.ruleNodes = append(d.ruleNodes, node)
				c.Rules = append(c.Rules, policy.Rule{
					Tool: policy.PermissionNetwork, Pattern: node.Value, Action: policy.Allow, File: d.File, Line: node.Line, Column: node.Column,
				})
			})
		},
		"forward": d.ports(&c.Sandbox.Network.Forward),
		"publish": d.ports(&c.Sandbox.Network.Publish),
	}
}

func (d *decoder) ports(target *[]int) func(*yaml.Node) {
	return func(list *yaml.Node) {
		d.items(list, func(node *yaml.Node) {
			port := int(d.number(node, true))
			if *target = append(*target, port); port > math.MaxUint16 {
				d.fail(node, "a port is a number from 1 to 65535")
			}
		})
	}
}

func (d *decoder) credentials(target *map[string]Credential) func(*yaml.Node) {
	return func(entries *yaml.Node) {
		*target = map[string]Credential{}
		d.entries(entries, func(host, node *yaml.Node) {
			c := Credential{Header: "Authorization"}
			if node.Kind != yaml.MappingNode {
				d.fail(node, `expected a header and its value, as in {header: Authorization, value: "Bearer ${TOKEN}"}`)
			}
			d.fields(node, fields{"header": &c.Header, "value": &c.Value})
			address := host.Value
			if !strings.Contains(address, "://") {
				address = "https://" + address
			}
			switch u, err := url.Parse(address); {
			case err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsAny(address, "*?#") || u.Scheme != "https" && u.Scheme != "http":
				d.fail(host, "a credential is for one host, as in api.example.com, api.example.com:8443 or https://api.example.com/v1")
			case !isVariableName(strings.ReplaceAll(c.Header, "-", "_")):
				d.fail(valueOf(node, "header"), "expected only the name of a header, such as Authorization")
			case c.Value == "":
				d.fail(host, `the credential needs a value, such as "Bearer ${TOKEN}"`)
			}
			(*target)[host.Value] = c
		})
	}
}

// addNetwork takes on a trusted project's settings.
func (s *Sandbox) addNetwork(project Sandbox) {
	s.Network = Network{slices.Concat(s.Network.Forward, project.Network.Forward), slices.Concat(s.Network.Publish, project.Network.Publish)}
	s.Credentials = overlaid(s.Credentials, project.Credentials)
}

// networkGrants names the variables that a credential sends, and never its value.
func (s Sandbox) networkGrants() (lines []string) {
	for _, port := range s.Network.Forward {
		lines = append(lines, fmt.Sprintf("sandbox.network.forward: let commands reach the host's port %d", port))
	}
	for _, port := range s.Network.Publish {
		lines = append(lines, fmt.Sprintf("sandbox.network.publish: open the sandbox's port %d on the host", port))
	}
	for _, host := range slices.Sorted(maps.Keys(s.Credentials)) {
		line := fmt.Sprintf("sandbox.credentials: send %s the header %s", host, s.Credentials[host].Header)
		for _, name := range variablesIn(s.Credentials[host].Value) {
			line += ", with the host's " + name
		}
		lines = append(lines, line)
	}
	return lines
}
