package clientconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A ServerList is a place where a client lists MCP servers. Its methods take the [File] at Path.
type ServerList struct {
	Client Client
	Path   string
	Key    Key
}

// A Server is an entry of a [ServerList], in no client's dialect. References
// to variables inside its strings stay as the client writes them.
type Server struct {
	Name     string
	Type     string // stdio, http or sse
	Command  string
	Args     []string
	Env      map[string]string
	Cwd      string
	URL      string
	Headers  map[string]string
	Disabled bool
	Other    map[string]json.RawMessage // the entry's remaining settings, by the client's names
}

// Servers returns the entries in the order of their names.
func (l ServerList) Servers(f *File) (servers []Server, err error) {
	var entries map[string]map[string]json.RawMessage
	if _, err := f.Get(l.Key, &entries); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		server := Server{Name: name, Other: entries[name]}
		if err := l.Client.read(&server); err != nil {
			return nil, fmt.Errorf("%s: %s.%w", f.Path, l.Key.Child(name), err)
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// read moves the settings that it knows out of s.Other.
func (c Client) read(s *Server) error {
	var argv []string
	var streamableURL string
	var env map[string]any // VS Code allows numbers and null
	enabled := true
	fields := map[string]any{
		"type": &s.Type, "command": &s.Command, "args": &s.Args, "env": &env, "cwd": &s.Cwd,
		"url": &s.URL, "headers": &s.Headers, "enabled": &enabled, "disabled": &s.Disabled,
	}
	switch c {
	case OpenCode:
		fields["command"], fields["environment"] = &argv, &env
	case Codex:
		fields["http_headers"] = &s.Headers
	case Gemini:
		fields["httpUrl"] = &streamableURL
	}
	for name, target := range fields {
		if value, found := s.Other[name]; found {
			if err := decodeJSON(value, target); err != nil {
				return fmt.Errorf("%s has an unexpected form: %w", name, err)
			}
			delete(s.Other, name)
		}
	}
	s.Disabled = s.Disabled || !enabled
	if len(argv) > 0 {
		s.Command, s.Args = argv[0], argv[1:]
	}
	if len(env) > 0 {
		s.Env = map[string]string{}
	}
	for name, value := range env {
		if value != nil {
			s.Env[name] = fmt.Sprint(value)
		}
	}
	switch {
	case streamableURL != "":
		s.Type, s.URL = "http", streamableURL
	case s.URL == "":
		s.Type = "stdio"
	case s.Type == "sse", c == Gemini && s.Type == "":
		s.Type = "sse"
	default:
		s.Type = "http"
	}
	return nil
}

// AddProgram lists a server that the client starts. An entry of that name keeps its other settings.
func (l ServerList) AddProgram(f *File, name string, argv []string) error {
	type program struct {
		Type    string   `json:"type,omitempty"`
		Command any      `json:"command"`
		Args    []string `json:"args,omitempty"`
	}
	entry := program{Command: argv[0], Args: argv[1:]}
	switch l.Client {
	case ClaudeCode, VSCode:
		entry.Type = "stdio"
	case OpenCode:
		entry = program{Type: "local", Command: argv}
	}
	key := l.Key.Child(name)
	if _, listed := lookup(f.settings, key.Child("command")); !listed {
		return f.Set(key, entry)
	} else if l.Client == OpenCode {
		return f.Set(key.Child("command"), entry.Command)
	}
	return errors.Join(f.Set(key.Child("command"), entry.Command), f.Set(key.Child("args"), entry.Args))
}

// Remove takes a server off the list.
func (l ServerList) Remove(f *File, name string) error { return f.Delete(l.Key.Child(name)) }
