package policy

import (
	"strings"

	"mcp-runtime/policy/shell"
)

// subjects lists what the call needs decisions on. There is always at least one.
func (j *judge) subjects() []subject {
	call := &j.call
	permission := permissionOf(call.Tool)
	if call.Upstream {
		permission = ""
	}
	var list []subject
	if len(call.Programs) > 0 {
		for _, program := range call.Programs {
			call.Argv, call.Cwd = program.Argv, program.Cwd
			list = append(list, j.shellSubjects()...)
		}
	} else if permission == PermissionBash {
		list = j.shellSubjects()
	} else if len(call.Paths) == 0 || call.OverwritesConflicts {
		list = append(list, subject{tool: call.Tool, permission: permission})
	}
	for _, use := range call.Paths {
		at := call.locate(use.Path)
		s := subject{tool: call.Tool, permission: PermissionRead, path: &at, isDir: use.IsDir}
		if use.Write {
			s.permission = PermissionEdit
		}
		switch {
		case use.Write && (HostRuns(at.String()) && !j.inSandbox(&at) && (call.Mode != "staged" || !at.inWorkspace) || holds(call.HostRuns, at.abs)):
			s.guard = guardHostRuns
		case !use.Write && !use.IsDir && j.hidden(&at):
			s.guard = guardSecret
		}
		list = append(list, s)
		// An edit shows the old text in its diff and in its near misses.
		if use.Write && (call.Tool == "fs_edit" || call.Tool == "fs_patch") {
			list = append(list, j.incidentalRead(&at))
		}
		if !at.inWorkspace && !j.inSandbox(&at) {
			list = append(list, subject{permission: PermissionExternal, path: &at, write: use.Write, isDir: use.IsDir})
		}
	}
	for _, host := range call.Hosts {
		list = append(list, subject{permission: PermissionNetwork, host: new(newEndpoint(host))})
	}
	return list
}

func (j *judge) inSandbox(at *place) bool { return !at.inWorkspace && holds(j.call.Inside, at.abs) }

func (j *judge) hidden(at *place) bool {
	return !j.policy.ShowSecrets && LooksSecret(at.String()) && !j.inSandbox(at) &&
		!holds(j.call.Absent, at.abs) && !holds(j.call.Tracked, at.abs)
}

func (j *judge) incidentalRead(at *place) subject {
	s := subject{permission: PermissionRead, path: at, incidental: true}
	if j.hidden(at) {
		s.guard = guardSecret
	}
	return s
}

func (j *judge) shellSubjects() []subject {
	call := &j.call
	context := shell.Context{Cwd: call.Cwd, Home: call.Home, Env: call.Env}
	var analysis *shell.Analysis
	if len(call.Argv) > 0 {
		analysis = shell.AnalyzeArgv(call.Argv, context)
	} else {
		if call.Definitions != nil {
			context.Functions, context.Aliases = call.Definitions()
		}
		analysis = shell.Analyze(call.Script, context)
	}
	j.features, j.rawShell, j.overLimit = analysis.Features.Names(), analysis.UsesShell, analysis.OverLimit

	list := make([]subject, 0, len(analysis.Commands)+1)
	judged := false
	for _, command := range analysis.Commands {
		judged = judged || !command.Secondary
		list = append(list, subject{tool: call.Tool, permission: PermissionBash, command: command})
		for _, file := range command.Files {
			list = j.appendFile(list, file, true)
		}
		for _, host := range command.Hosts {
			list = append(list, subject{permission: PermissionNetwork, host: new(newEndpoint(host)), incidental: true})
		}
	}
	if !judged {
		// A script of only assignments or redirects is still a use of the shell.
		list = append(list, subject{tool: call.Tool, permission: PermissionBash})
	}
	for _, file := range analysis.Redirects {
		list = j.appendFile(list, file, false)
	}
	return list
}

// appendFile adds the subjects for a path that a command or a redirect names.
func (j *judge) appendFile(list []subject, file shell.File, operand bool) []subject {
	writes := file.Access == shell.Write || file.Access == shell.Remove
	if file.Path == "" {
		if writes {
			list = append(list, subject{permission: PermissionEdit, incidental: operand || j.agent.ReadOnly || j.call.Mode == "readonly"})
		}
		return list
	}
	at := j.call.locate(file.Path)
	if !at.inWorkspace {
		_, aboveWorkspace := below(at.abs, j.call.Workspace)
		// The folders that lead to the workspace exist in the sandbox, holding nothing else.
		if at.abs == "/" || aboveWorkspace && file.Access == shell.Enter || isStream(at.abs) || j.inSandbox(&at) {
			return list
		}
		list = append(list, subject{permission: PermissionExternal, path: &at, write: writes, isDir: file.IsDir})
	}
	switch {
	case writes:
		list = append(list, subject{permission: PermissionEdit, path: &at, isDir: file.IsDir, incidental: operand})
	case file.Access == shell.Read:
		list = append(list, j.incidentalRead(&at))
	}
	return list
}

func isStream(abs string) bool {
	switch abs {
	case "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/zero", "/dev/urandom", "/dev/random":
		return true
	}
	return strings.HasPrefix(abs, "/dev/fd/")
}
