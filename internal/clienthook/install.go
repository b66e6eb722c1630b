package clienthook

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

// ServerName is what clients call our MCP server. They put it before each tool's name.
const ServerName = "runtime"

// personalCommands are for a person alone. The client's own shell is denied them.
var personalCommands = []string{"approve", "trust", "lock"}

// An Installation is the runtime's place in one client's settings.
type Installation struct {
	Client  clientconfig.Client
	Dirs    xdg.Dirs
	Project string // empty means the user's settings
	Binary  string
	Flags   []string // for the server and the hook
	Hook    bool
}

// A Report says what an installation changed, and what the user should know.
type Report struct {
	Files    []FileReport
	Warnings []string
}

// A FileReport lists the changes to one file.
type FileReport struct {
	Path    string
	Changes []string
}

func (r *Report) add(path string, changes []string) {
	if len(changes) > 0 {
		r.Files = append(r.Files, FileReport{path, changes})
	}
}

func (r Report) String() string {
	var lines []string
	for _, file := range r.Files {
		lines = append(lines, file.Path+"\n  "+strings.Join(file.Changes, "\n  "))
	}
	if len(lines) == 0 {
		lines = append(lines, "Nothing needed changing.")
	} else {
		lines = append(lines, "Start the client again for this to take effect.")
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "Warning: "+warning)
	}
	return strings.Join(lines, "\n")
}

// A draft holds edits to several files, so that a fault in one changes none.
type draft struct{ files []*clientconfig.File }

func (d *draft) edit(path string, change func(*clientconfig.File) error) error {
	i := slices.IndexFunc(d.files, func(f *clientconfig.File) bool { return f.Path == path })
	if i < 0 {
		file, err := clientconfig.Open(path)
		if err != nil {
			return err
		}
		i, d.files = len(d.files), append(d.files, file)
	}
	return change(d.files[i])
}

func (i Installation) journal() clientconfig.Journal {
	return clientconfig.Journal{StateDir: i.Dirs.State, Purpose: "install " + string(i.Client) + " " + i.Project}
}

func (i Installation) servers() clientconfig.ServerList {
	if i.Project != "" {
		return i.Client.ProjectServers(i.Project)
	}
	return i.Client.UserServers(i.Dirs.Home)
}

// settingsDir is the client's folder for the user, or in the project.
func (i Installation) settingsDir() string {
	if i.Project == "" {
		return i.Client.UserDir(i.Dirs.Home)
	} else if i.Client == clientconfig.ClaudeCode {
		return filepath.Join(i.Project, ".claude")
	}
	return filepath.Dir(i.servers().Path)
}

// hooksPath is where the hook goes. For a project that is the file which git
// ignores, since the hook would block every call of a colleague who lacks it.
func (i Installation) hooksPath() string {
	name := "settings.json"
	if i.Client == clientconfig.Codex {
		name = "hooks.json"
	} else if i.Project != "" {
		name = "settings.local.json"
	}
	return filepath.Join(i.settingsDir(), name)
}

// Install adds whatever is missing.
func (i Installation) Install() (report Report, err error) {
	if err := Supports(i.Client); err != nil && i.Hook {
		return report, fmt.Errorf("%w; leave out --hook", err)
	}
	d := new(draft)
	if err = d.edit(i.servers().Path, i.addServer); err != nil {
		return report, err
	}
	switch i.Client {
	case clientconfig.ClaudeCode:
		err = d.edit(i.hooksPath(), i.editClaudeSettings)
	case clientconfig.Codex:
		err = i.editCodexSettings(d, &report)
	}
	if err != nil {
		return Report{}, err
	}
	for _, file := range d.files {
		changes := file.Changes()
		if err := i.journal().Save(file); err != nil {
			return report, err
		}
		report.add(file.Path, changes)
	}
	if i.Client == clientconfig.Codex {
		err = i.writeCodexRules(&report)
	}
	if i.Hook {
		report.Warnings = append(report.Warnings, i.faults(i.Project)...)
	}
	return report, err
}

// IsOurs reports whether a client's server is this runtime.
func IsOurs(server clientconfig.Server) bool {
	return strings.HasPrefix(filepath.Base(server.Command), "mcp-runtime") && slices.Contains(server.Args, "serve")
}

func (i Installation) isOurs(server clientconfig.Server) bool {
	return IsOurs(server) || server.Command == i.Binary
}

func (i Installation) addServer(file *clientconfig.File) error {
	list := i.servers()
	servers, err := list.Servers(file)
	if err != nil {
		return err
	}
	argv := slices.Concat([]string{i.Binary, "serve"}, i.Flags)
	if i.Client == clientconfig.VSCode || i.Client == clientconfig.Cursor {
		argv = append(argv, "--workspace=${workspaceFolder}") // they start servers in the home folder
	}
	for _, server := range servers {
		if server.Name == ServerName && !i.isOurs(server) {
			return fmt.Errorf("%s already has another server called %q; rename that one first", file.Path, ServerName)
		}
	}
	return list.AddProgram(file, ServerName, argv)
}

func (i Installation) editClaudeSettings(file *clientconfig.File) (err error) {
	for _, command := range personalCommands {
		err = errors.Join(err, file.Append(clientconfig.Key{"permissions", "deny"}, fmt.Sprintf("Bash(mcp-runtime %s *)", command)))
	}
	if err != nil || !i.Hook {
		return err
	}
	// A skill's !`command` lines pass no hook.
	return errors.Join(file.Set(clientconfig.Key{"disableSkillShellExecution"}, true), i.addHooks(file))
}

// Uninstall takes back what Install did, and removes our server and hook even if they have been edited since.
func (i Installation) Uninstall() (report Report, err error) {
	tidying := map[string]func(*clientconfig.File) error{i.servers().Path: i.removeServer}
	paths := []string{i.servers().Path}
	if Supports(i.Client) == nil {
		paths, tidying[i.hooksPath()] = append(paths, i.hooksPath()), i.removeHooks
	}
	if i.Client == clientconfig.Codex && i.Project != "" {
		paths = append(paths, i.Client.UserServers(i.Dirs.Home).Path) // holds the trust in the project's hook
	}
	for _, path := range paths {
		if _, err := clientconfig.Open(path); err != nil {
			return report, err
		}
	}
	for _, path := range paths {
		changes, err := i.journal().Revert(path, tidying[path])
		if report.add(path, changes); err != nil {
			return report, err
		}
	}
	if i.Client == clientconfig.Codex {
		err = i.removeCodexRules(&report)
	}
	return report, err
}

func (i Installation) removeServer(file *clientconfig.File) error {
	servers, err := i.servers().Servers(file)
	if slices.ContainsFunc(servers, func(s clientconfig.Server) bool { return s.Name == ServerName && i.isOurs(s) }) {
		return i.servers().Remove(file, ServerName)
	}
	return err
}
