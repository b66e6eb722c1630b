package policy

import (
	"encoding/json"
	"path"
	"strings"
)

// A Call is everything that the policy may know about one tool call.
type Call struct {
	Tool  string
	Agent string // empty means "default"
	Mode  string // live, staged or readonly; empty means live
	Args  json.RawMessage

	Workspace, Home string // absolute
	Cwd             string // absolute; empty means Workspace

	Script string            // bash_run
	Argv   []string          // bash_exec: the program, then its arguments
	Env    map[string]string // variables that the call asks for

	// Programs are what a hook will run, each judged as bash_exec would be.
	Programs []Program

	// Definitions returns what the session's shell carries over from earlier
	// calls: each function's whole `name () {…}` source and each alias's value.
	// Nil means none.
	Definitions func() (functions, aliases map[string]string)

	Paths []PathUse // file tools
	Hosts []string  // host:port

	// Inside reports whether a path is in one of the sandbox's own folders,
	// which need no external_directory permission. Nil means none is.
	Inside func(abs string) bool
	// Undoable reports whether undo could restore a path, and all beneath it,
	// after a delete. Nil means no.
	Undoable func(abs string) bool
	// HostRuns adds to [HostRuns] the paths whose names do not show it, such as
	// a core.hooksPath folder. Nil means there are none.
	HostRuns func(abs string) bool
	// Tracked reports whether git tracks a file. Nil means no.
	Tracked func(abs string) bool
	// Absent reports whether nothing is at a path, so that there is no secret
	// to ask about. Nil means that something may be.
	Absent func(abs string) bool

	// OverwritesConflicts is set for an undo that replaces what other programs have written.
	OverwritesConflicts bool

	Upstream     bool   // the tool belongs to an upstream server
	ReadOnlyTool bool   // the user has declared that upstream tool read-only
	Prefix       string // the upstream's prefix, without "_"; empty means it has none

	Session Past
}

// A Program is a command that runs with no shell.
type Program struct {
	Argv []string
	Cwd  string // absolute
}

// A PathUse is one path that a file tool reads or changes.
type PathUse struct {
	Path  string // absolute, with links resolved
	Write bool
	IsDir bool
}

// Past counts the calls that a session has made so far, by tool name.
type Past map[string]int

// permissionOf returns the permission that a built-in tool exercises, if any.
func permissionOf(tool string) string {
	switch tool {
	case "bash_run", "bash_exec", "hooks_check", "hooks_test":
		return PermissionBash
	case "fs_read", "fs_glob", "fs_grep":
		return PermissionRead
	case "fs_write", "fs_edit", "fs_patch", "lsp_rename", "hooks_format", "session_undo", "session_apply":
		return PermissionEdit
	}
	return ""
}

// pathTools are the built-in tools whose calls name paths.
var pathTools = []string{
	"fs_read", "fs_glob", "fs_grep", "fs_write", "fs_edit", "fs_patch",
	"lsp_definition", "lsp_references", "lsp_implementation", "lsp_hover",
	"lsp_calls", "lsp_rename", "lsp_symbols", "lsp_diagnostics",
	"hooks_format", "hooks_check", "hooks_test", "session_undo", "session_apply",
}

func isPermission(name string) bool {
	switch name {
	case PermissionBash, PermissionRead, PermissionEdit, PermissionExternal, PermissionNetwork:
		return true
	}
	return false
}

// A place is a path as the three kinds of path pattern see it.
type place struct {
	abs                 string
	rel, fromHome       string // below the workspace and below home; empty for those folders themselves
	inWorkspace, inHome bool
}

func locate(abs, workspace, home string) place {
	p := place{abs: abs}
	p.rel, p.inWorkspace = below(workspace, abs)
	p.fromHome, p.inHome = below(home, abs)
	return p
}

func (c *Call) locate(name string) place {
	if !path.IsAbs(name) {
		name = path.Join(c.Cwd, name)
	}
	return locate(path.Clean(name), c.Workspace, c.Home)
}

// String returns the path as results show it.
func (p place) String() string {
	switch {
	case !p.inWorkspace:
		return p.abs
	case p.rel == "":
		return "."
	}
	return p.rel
}

// below returns abs relative to dir, if it is dir or lies beneath it.
func below(dir, abs string) (string, bool) {
	if dir == "" {
		return "", false
	}
	rest, ok := strings.CutPrefix(abs, strings.TrimSuffix(dir, "/"))
	if !ok || rest == "" {
		return "", ok
	}
	if rest[0] != '/' {
		return "", false
	}
	return rest[1:], true
}

func holds(test func(string) bool, abs string) bool { return test != nil && test(abs) }
