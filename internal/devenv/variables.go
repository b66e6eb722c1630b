package devenv

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/xdg"
)

// safeVariables choose a language, a time zone or a toolchain, and hold no secret.
var safeVariables = []string{
	"LANG", "LC_ALL", "LC_CTYPE", "TZ",
	"GOROOT", "GOPATH", "GOFLAGS", "GOTOOLCHAIN", "GOPRIVATE", "GONOSUMDB", "CGO_ENABLED",
	"RUSTUP_TOOLCHAIN", "PYENV_VERSION", "VIRTUAL_ENV", "JAVA_HOME",
}

const (
	editorPath = "/run/mcp-runtime/no-editor"
	editor     = `#!/bin/sh
echo "No editor can open here. Give the text another way (git commit -m MESSAGE), or accept it as it is (GIT_EDITOR=true)." >&2
exit 1
`
)

// addUnattended sets what every sandbox has, whoever its user is.
func (e *Env) addUnattended() {
	e.Variables = []string{
		"SHELL=/bin/bash", "LANG=C.UTF-8", "MCP_RUNTIME_SANDBOX=1",
		// Nobody is there to page, edit or answer.
		"TERM=dumb", "PAGER=cat", "GIT_PAGER=cat", "EDITOR=" + editorPath, "GIT_EDITOR=" + editorPath,
		"GIT_MERGE_AUTOEDIT=no", "GIT_TERMINAL_PROMPT=0",
		// uv's cache is another mount than the workspace, and hard links cannot cross.
		"UV_LINK_MODE=copy",
	}
	e.addFile(editorPath, editor)
}

func (e *Env) addVariables() {
	e.addUnattended()
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	e.SetVariables([]string{
		"PATH=" + cmp.Or(strings.Join(path, ":"), "/usr/local/bin:/usr/bin:/bin"),
		"HOME=" + e.Home, "USER=" + userName(), "LOGNAME=" + userName(),
	})
	// `go env -w` keeps its settings in a file, beside a GOPROXY that may hold a password.
	goSettings := ReadSettings(filepath.Join(xdg.Base("XDG_CONFIG_HOME", e.Home, ".config"), "go/env"))
	for line := range strings.Lines(string(goSettings)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); slices.Contains(safeVariables, name) || name == "GOMODCACHE" {
			e.set(name, value)
		}
	}
	e.passVariables(slices.Concat(safeVariables, e.options.Variables))
}

func (e *Env) passVariables(names []string) {
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			e.set(name, value)
		}
	}
}

func (e *Env) set(name, value string) {
	e.Variables = append(slices.DeleteFunc(e.Variables, func(v string) bool { return strings.HasPrefix(v, name+"=") }), name+"="+value)
}

// SetVariables adds NAME=value pairs, in the place of any with the same names.
func (e *Env) SetVariables(variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		e.set(name, value)
	}
}

func (e *Env) get(name string) string {
	for _, variable := range e.Variables {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// A location is where a tool keeps its files: where variable says, or else at
// usual beneath the home folder.
type location struct{ variable, usual string }

// locate finds a location on the host, and tells the sandbox's tool to look there too.
func (e *Env) locate(l location) string {
	usual := filepath.Join(e.userHome, l.usual)
	path := usual
	for variable, base := range map[string]string{"XDG_CACHE_HOME": ".cache/", "XDG_DATA_HOME": ".local/share/", "XDG_CONFIG_HOME": ".config/"} {
		if rest, ok := strings.CutPrefix(l.usual, base); ok {
			path = filepath.Join(xdg.Base(variable, e.userHome, base), rest)
		}
	}
	if chosen := cmp.Or(os.Getenv(l.variable), e.get(l.variable)); filepath.IsAbs(chosen) {
		path = filepath.Clean(chosen)
	}
	if path != usual && l.variable != "" {
		e.set(l.variable, path)
	}
	return path
}
