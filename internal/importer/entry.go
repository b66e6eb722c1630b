package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/config"
)

// An entry is one of mcpServers, as it is written.
type entry struct {
	Type           string            `json:"type,omitempty" yaml:"type,omitempty"`
	Command        string            `json:"command,omitempty" yaml:"command,omitempty"`
	Args           []string          `json:"args,omitempty" yaml:"args,omitempty,flow"`
	Env            map[string]string `json:"env,omitempty" yaml:"env,omitempty"`
	Cwd            string            `json:"cwd,omitempty" yaml:"cwd,omitempty"`
	URL            string            `json:"url,omitempty" yaml:"url,omitempty"`
	Headers        map[string]string `json:"headers,omitempty" yaml:"headers,omitempty"`
	OAuth          map[string]any    `json:"oauth,omitempty" yaml:"oauth,omitempty"`
	Tools          *[]string         `json:"tools,omitempty" yaml:"tools,omitempty,flow"`
	Exclude        []string          `json:"exclude_tools,omitempty" yaml:"exclude_tools,omitempty,flow"`
	ReadOnly       []string          `json:"read_only,omitempty" yaml:"read_only,omitempty,flow"`
	StartupTimeout string            `json:"startup_timeout,omitempty" yaml:"startup_timeout,omitempty"`
	CallTimeout    string            `json:"call_timeout,omitempty" yaml:"call_timeout,omitempty"`
}

// entryFor translates a client's server. dropped are the settings that mean nothing here.
// An error says why it has to stay with the client.
func entryFor(client clientconfig.Client, server clientconfig.Server) (e entry, dropped []string, err error) {
	expand := variablesOf(client)
	e = entry{Command: expand(server.Command), Cwd: expand(server.Cwd), URL: expand(server.URL), Env: map[string]string{}, Headers: map[string]string{}}
	if server.Type == "sse" {
		e.Type = server.Type
	}
	for _, arg := range server.Args {
		e.Args = append(e.Args, expand(arg))
	}
	for name, value := range server.Env {
		e.Env[name] = expand(value)
	}
	for name, value := range server.Headers {
		e.Headers[name] = expand(value)
	}
	for _, key := range slices.Sorted(maps.Keys(server.Other)) {
		if !e.take(key, server.Other[key]) {
			dropped = append(dropped, key)
		}
	}
	text, _ := json.Marshal(e)
	switch {
	case server.Disabled:
		err = errors.New("it is disabled")
	case config.IsContainerEngine(e.Command):
		err = fmt.Errorf("%s cannot run inside a sandbox; to gate it all the same, move it by hand and add `sandbox: false`", filepath.Base(e.Command))
	case strings.Contains(string(text), "${input:") || strings.Contains(string(text), "{file:") || slices.Contains(dropped, "envFile") || slices.Contains(dropped, "headersHelper"):
		err = errors.New("only the client can fill in some of its values; move it by hand, and write them as ${VARIABLE}")
	}
	return e, dropped, err
}

// variablesOf returns what turns a client's references to variables into ours.
func variablesOf(client clientconfig.Client) func(string) string {
	pattern := map[clientconfig.Client]string{clientconfig.OpenCode: `\{env:(\w+)\}`, clientconfig.Gemini: `\$([A-Za-z_]\w*)`}[client]
	if pattern == "" {
		return func(text string) string { return text }
	}
	reference := regexp.MustCompile(pattern)
	return func(text string) string { return reference.ReplaceAllString(text, "$${$1}") }
}

// take reports whether it understood one of a client's own settings.
func (e *entry) take(key string, value json.RawMessage) bool {
	var text string
	var seconds float64
	var names []string
	var table map[string]string
	is := func(target any, keys ...string) bool {
		return slices.Contains(keys, key) && json.Unmarshal(value, target) == nil
	}
	switch {
	case is(&e.Tools, "enabled_tools", "includeTools"), is(&e.Exclude, "disabled_tools", "excludeTools", "disabledTools"):
	case is(&e.OAuth, "oauth"):
		maps.DeleteFunc(e.OAuth, func(name string, _ any) bool {
			return !slices.Contains([]string{"clientId", "clientSecret", "scopes", "callbackPort"}, name)
		})
	case is(&seconds, "startup_timeout_sec"):
		e.StartupTimeout = fmt.Sprintf("%gs", seconds)
	case is(&seconds, "tool_timeout_sec"):
		e.CallTimeout = fmt.Sprintf("%gs", seconds)
	case is(&text, "bearer_token_env_var"):
		e.Headers["Authorization"] = "Bearer ${" + text + "}"
	case is(&table, "env_http_headers"):
		for header, variable := range table {
			e.Headers[header] = "${" + variable + "}"
		}
	case is(&names, "env_vars"):
		for _, name := range names {
			e.Env[name] = "${" + name + ":-}"
		}
	default:
		return false
	}
	return true
}
