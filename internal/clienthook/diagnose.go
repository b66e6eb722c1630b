package clienthook

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

// Diagnose describes the hooks that hold in a workspace, and lists the ways in which commands get past them.
func Diagnose(dirs xdg.Dirs, workspace string) (installed, faults []string) {
	for _, client := range []clientconfig.Client{clientconfig.ClaudeCode, clientconfig.Codex} {
		for _, project := range []string{"", workspace} {
			if i, found := (Installation{Client: client, Dirs: dirs, Project: project}).installedHook(); found {
				installed = append(installed, fmt.Sprintf("%s, in %s", client, i.hooksPath()))
				faults = append(faults, i.faults(workspace)...)
			}
		}
	}
	return installed, faults
}

// installedHook returns the installation with the program and flags that its hook really has.
func (i Installation) installedHook() (Installation, bool) {
	file, err := clientconfig.Open(i.hooksPath())
	if err != nil {
		return i, false
	}
	groups, _ := groupsOf(file, preToolUse) // the client cannot read them either
	for _, g := range groups {
		if words := i.hookWords(g); words != nil {
			i.Binary, i.Flags = words[0], words[3:]
			return i, true
		}
	}
	return i, false
}

func (i Installation) reinstall() string {
	if i.Project != "" {
		return fmt.Sprintf("run `mcp-runtime install %s --hook --project`", i.Client)
	}
	return fmt.Sprintf("run `mcp-runtime install %s --hook`", i.Client)
}

// faults checks an installed hook. workspace may be empty.
func (i Installation) faults(workspace string) (faults []string) {
	own, err := clientconfig.Open(i.hooksPath())
	if err != nil {
		return []string{err.Error()}
	}
	if _, err := exec.LookPath(i.Binary); err != nil {
		faults = append(faults, fmt.Sprintf("the hook's program %s is missing, so every call is blocked; %s", i.Binary, i.reinstall()))
	}
	if real, _ := filepath.EvalSymlinks(i.Binary); workspace != "" && (beneath.Contains(workspace, real) || beneath.Contains(workspace, i.Binary)) {
		faults = append(faults, fmt.Sprintf("the hook's program %s is in the workspace, where a command can replace it; move it out and %s", i.Binary, i.reinstall()))
	}
	if slices.ContainsFunc(i.events(), func(event string) bool {
		groups, _ := groupsOf(own, event)
		return !slices.ContainsFunc(groups, i.groupFor(event).equal)
	}) {
		faults = append(faults, fmt.Sprintf("the hook in %s has been edited, and may let commands past; %s", own.Path, i.reinstall()))
	}
	if i.Client == clientconfig.Codex {
		faults = append(faults, i.codexFaults(own)...)
	}

	// Of each switch, the value that the last file to set it gives, if that lets commands past.
	switches, passing := i.switches(), make([]string, len(i.switches()))
	for _, path := range i.layers(workspace) {
		file, err := clientconfig.Open(path)
		if err != nil {
			faults = append(faults, err.Error())
			continue
		}
		faults = append(faults, i.rivalsIn(file)...)
		for n, s := range switches {
			var value bool
			if found, _ := file.Get(s.key, &value); found && value == s.safe {
				passing[n] = ""
			} else if found {
				passing[n] = fmt.Sprintf("%s sets %s to %t, so %s; remove that", path, s.key, value, s.effect)
			}
		}
	}
	return append(faults, slices.DeleteFunc(passing, func(fault string) bool { return fault == "" })...)
}

// A toggle is a setting of the client that can let commands past the hook.
type toggle struct {
	key    clientconfig.Key
	safe   bool
	effect string
}

func (i Installation) switches() []toggle {
	const unhooked = "no hook runs and commands stay on the host"
	if i.Client == clientconfig.Codex {
		return []toggle{{clientconfig.Key{"features", "hooks"}, true, unhooked}}
	}
	return []toggle{
		{clientconfig.Key{"disableAllHooks"}, false, unhooked},
		{clientconfig.Key{"allowManagedHooksOnly"}, false, unhooked},
		{clientconfig.Key{"disableSkillShellExecution"}, true, "skills run their inline commands on the host"},
		{clientconfig.Key{"sandbox", "enabled"}, false, "the executor starts in Claude Code's own sandbox, which may keep it from its session"},
	}
}

// layers lists the files that may hold hooks and switches, the one that overrides the others last.
func (i Installation) layers(workspace string) (paths []string) {
	if i.Client == clientconfig.ClaudeCode {
		return claudeSettings(i.Dirs.Home, workspace)
	}
	for _, dir := range codexDirs(i.Dirs.Home, workspace) {
		paths = append(paths, filepath.Join(dir, "hooks.json"), filepath.Join(dir, "config.toml"))
	}
	return paths
}

// rivalsIn lists other hooks that see shell calls. Whether one rewrites them cannot be told without running it.
func (i Installation) rivalsIn(file *clientconfig.File) (rivals []string) {
	groups, err := groupsOf(file, preToolUse)
	if err != nil {
		return []string{err.Error()}
	}
	for _, g := range groups {
		// An expression that we cannot read, such as "*", may match.
		if matches, err := regexp.MatchString(g.Matcher, "Bash"); i.hookWords(g) != nil || err == nil && !matches {
			continue
		}
		for _, h := range g.Hooks {
			if h.Type != "prompt" && h.Type != "agent" { // which only allow or deny
				rivals = append(rivals, fmt.Sprintf("%s has another hook on Bash (%.80s); if it rewrites commands, its rewrite can replace ours and run on the host, so remove it", file.Path, h.Command))
			}
		}
	}
	return rivals
}
