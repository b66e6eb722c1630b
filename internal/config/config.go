// Package config reads the user's and the project's configuration, merges them
// according to trust, and keeps the result current while a server runs.
package config

import (
	"time"

	"mcp-runtime/policy"
)

// Defaults and bounds.
const (
	DefaultIdle    = 30 * time.Minute
	DefaultTimeout = 2 * time.Minute
	MaxTimeout     = time.Hour
)

// ProjectFile is where a project keeps its configuration, below the workspace.
const ProjectFile = ".mcp-runtime/config.yaml"

// A Config is one file's settings. What the file leaves out is zero.
type Config struct {
	Rules   []policy.Rule             `json:"rules,omitempty"`
	Sandbox Sandbox                   `json:"sandbox"`
	Hooks   Hooks                     `json:"hooks"`
	LSP     map[string]LanguageServer `json:"lsp,omitempty"`

	Servers  map[string]Server `json:"mcpServers,omitempty"`
	ToolList ToolList          `json:"tool_list"`

	Agents    map[string]policy.Agent `json:"-"`
	Plugins   map[string]Plugin       `json:"plugins,omitempty"`
	Telemetry Telemetry               `json:"telemetry,omitzero"`
	History   History                 `json:"history,omitzero"`

	ruleSet *policy.RuleSet
}

// Sandbox configures where commands run.
type Sandbox struct {
	Limits  Limits        `json:"limits"`
	Idle    time.Duration `json:"idle"`             // before an unused sandbox ends
	Timeout time.Duration `json:"timeout"`          // per foreground command
	Env     []string      `json:"env,omitempty"`    // host variables that commands may be given
	Mounts  []Mount       `json:"mounts,omitempty"` // host folders that commands may see

	Image      string   `json:"image,omitempty"`      // in place of the host's system folders
	ImageFile  string   `json:"-"`                    // that names it
	User       string   `json:"user,omitempty"`       // in the image; empty means the image's own
	Workspaces []string `json:"workspaces,omitempty"` // where a harness may open a workspace; only the user's file counts

	// HookMode is [ModeReadonly] if a hooked client's shell may not write the workspace.
	HookMode string `json:"hook_mode,omitempty"`

	Network     Network               `json:"network"`
	Credentials map[string]Credential `json:"credentials,omitempty"` // by host
}

// Limits bound a sandbox. Zero means the default.
type Limits struct {
	Memory  ByteSize `json:"memory"`
	Scratch ByteSize `json:"scratch"` // /tmp and the private home
	Output  ByteSize `json:"output"`  // kept of one command's output
	Undo    ByteSize `json:"undo"`    // old content kept for undo
	Pids    int      `json:"pids"`
	Files   int      `json:"files"` // open descriptors
	CPUs    float64  `json:"cpus"`

	LanguageServers int `json:"language_servers"` // running at once
}

// A ByteSize is written as a number of bytes or with a unit, such as 4GiB.
type ByteSize int64

// The modes of a [Mount].
const (
	ModeReadonly = "readonly"
	ModeLive     = "live"
)

// A Mount makes a host folder visible at the same path.
type Mount struct {
	Path string `json:"path"` // absolute
	Mode string `json:"mode"` // [ModeReadonly] or [ModeLive]
}

// Hooks are the project's format, check and test commands.
type Hooks struct {
	Format map[string]Formatter `json:"format,omitempty"`
	Check  []string             `json:"check,omitempty"`
	Test   Test                 `json:"test"`
	// AfterEdit lists the steps that follow an edit. Nil means the default, and empty means none.
	AfterEdit []string `json:"after_edit"`
}

// A Formatter formats the files that have one of its extensions.
type Formatter struct {
	Command    []string `json:"command"`
	Extensions []string `json:"extensions"` // with the dot
}

// Test holds the commands that run tests.
type Test struct {
	Changed []string `json:"changed,omitempty"`
	All     []string `json:"all,omitempty"`
}

// A LanguageServer serves the files that have one of its extensions.
type LanguageServer struct {
	Command    []string `json:"command"`
	Extensions []string `json:"extensions"`      // with the dot
	Roots      []string `json:"roots,omitempty"` // names of files that mark a project's root
}
