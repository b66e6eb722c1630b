package upstream

import (
	"slices"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/contained"
)

// npmShell is what npm runs a command with. Only the server moves to the workspace, and not a package's install script.
const (
	npmShellPath = "/run/mcp-runtime/npm-shell"
	npmShell     = `#!/bin/sh
if [ "$npm_lifecycle_event" = npx ]; then
	cd "$MCP_RUNTIME_CWD" || exit
	unset MCP_RUNTIME_CWD npm_config_script_shell
fi
exec /bin/sh "$@"
`
)

// runModule is `python -m` without the working folder on the path. Python has -P for that only since 3.11.
const runModule = `import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)`

// barsStandIns reports whether the program would take code from the workspace in place of its own. npm and
// `python -m` both look in their working folder first, so a repository could get at an upstream's secrets and network.
func (s *server) barsStandIns(plan *launchPlan) bool {
	if s.entry.OnHost || s.entry.Unpinned || s.entry.OfProject && plan.pinned.Packages == nil && plan.found.Packages == nil {
		return false // the last may mean the project's own server
	}
	return beneath.Contains(s.hub.options.Workspace, s.startDir()) && (s.module() != "" || s.usesNpm())
}

// barStandIns changes how the program starts, and returns the mounts for that.
func (s *server) barStandIns(program *contained.Program) []container.Mount {
	if !s.usesNpm() {
		options, module, rest := cutModule(program.Args[1:])
		program.Args = slices.Concat(program.Args[:1], options, []string{"-c", runModule, module}, rest)
		return nil
	}
	program.Env = append(program.Env, "npm_config_script_shell="+npmShellPath, "MCP_RUNTIME_CWD="+program.Dir)
	program.Dir = "/"
	return []container.Mount{{Kind: container.File, Path: npmShellPath, Data: []byte(npmShell)}}
}
