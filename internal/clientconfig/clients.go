package clientconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/xdg"
)

// A Client is a program that uses MCP servers.
type Client string

// The clients, by their names on the command line.
const (
	ClaudeCode Client = "claude-code"
	Codex      Client = "codex"
	OpenCode   Client = "opencode"
	Cursor     Client = "cursor"
	VSCode     Client = "vscode"
	Gemini     Client = "gemini"
)

// Names lists the clients.
func Names() []string {
	return []string{string(ClaudeCode), string(Codex), string(OpenCode), string(Cursor), string(VSCode), string(Gemini)}
}

// Find returns the client of that name.
func Find(name string) (Client, error) {
	if !slices.Contains(Names(), name) {
		return "", fmt.Errorf("there is no client %q; there are: %s", name, strings.Join(Names(), ", "))
	}
	return Client(name), nil
}

// UserDir is the folder of the user's own settings.
func (c Client) UserDir(home string) string {
	switch c {
	case ClaudeCode:
		return xdg.Base("CLAUDE_CONFIG_DIR", home, ".claude")
	case Codex:
		return xdg.Base("CODEX_HOME", home, ".codex")
	case OpenCode:
		return filepath.Join(xdg.Base("XDG_CONFIG_HOME", home, ".config"), "opencode")
	case VSCode:
		return filepath.Join(xdg.Base("XDG_CONFIG_HOME", home, ".config"), "Code", "User")
	}
	return filepath.Join(home, "."+string(c))
}

// UserServers is the list of servers that the client uses in every project.
func (c Client) UserServers(home string) ServerList {
	if c == ClaudeCode {
		return c.serversIn(xdg.Base("CLAUDE_CONFIG_DIR", home, ""), ".claude.json")
	}
	return c.serversIn(c.UserDir(home), c.serversFileName())
}

// ProjectServers is the list of servers that is kept in a project.
func (c Client) ProjectServers(project string) ServerList {
	if c != ClaudeCode && c != OpenCode {
		project = filepath.Join(project, "."+string(c))
	}
	return c.serversIn(project, c.serversFileName())
}

// LocalServers is the list that the user keeps for one project, outside it. Only Claude Code has one.
func (c Client) LocalServers(home, project string) (ServerList, bool) {
	list := c.UserServers(home)
	list.Key = slices.Concat(Key{"projects", project}, list.Key)
	return list, c == ClaudeCode
}

func (c Client) serversFileName() string {
	switch c {
	case ClaudeCode:
		return ".mcp.json"
	case Codex:
		return "config.toml"
	case OpenCode:
		return "opencode.json"
	case Gemini:
		return "settings.json"
	}
	return "mcp.json"
}

func (c Client) serversIn(dir, name string) ServerList {
	list := ServerList{Client: c, Path: filepath.Join(dir, name), Key: Key{"mcpServers"}}
	switch c {
	case Codex:
		list.Key = Key{"mcp_servers"}
	case VSCode:
		list.Key = Key{"servers"}
	case OpenCode:
		list.Key = Key{"mcp"}
		if _, err := os.Stat(list.Path + "c"); err == nil {
			list.Path += "c"
		}
	}
	return list
}
