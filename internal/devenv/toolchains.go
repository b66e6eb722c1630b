package devenv

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
)

var (
	cargoHome = location{"CARGO_HOME", ".cargo"}
	pnpmHome  = location{"PNPM_HOME", ".local/share/pnpm"}
)

// managers install toolchains, and reach them through shims that PATH does not
// explain. Only the parts named here are shown, so a token beside them is not.
var managers = []struct {
	location
	parts []string
}{
	{location{"RUSTUP_HOME", ".rustup"}, []string{"toolchains", "settings.toml"}},
	{location{"PYENV_ROOT", ".pyenv"}, []string{"bin", "libexec", "plugins", "pyenv.d", "shims", "versions", "version"}},
	{location{"RBENV_ROOT", ".rbenv"}, []string{"bin", "libexec", "plugins", "rbenv.d", "shims", "versions", "version"}},
	{location{"NVM_DIR", ".nvm"}, []string{"versions", "alias", "nvm.sh", "nvm-exec"}},
	{location{"VOLTA_HOME", ".volta"}, []string{"bin", "tools", "layout.v4"}},
	{location{"MISE_DATA_DIR", ".local/share/mise"}, []string{"bin", "installs", "shims", "plugins"}},
	{location{"ASDF_DATA_DIR", ".asdf"}, []string{"bin", "lib", "installs", "shims", "plugins"}},
	{location{"UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"}, []string{"."}},
	{location{"PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright"}, []string{"."}},
}

// prefixParts are what an installation keeps beside its bin folder, apart from etc.
var prefixParts = []string{"bin", "lib", "lib64", "libexec", "include", "share", "ssl", "conf", "pyvenv.cfg"}

// maxPrograms bounds how many entries of one PATH folder are looked at.
const maxPrograms = 4096

func (e *Env) addToolchains() {
	for _, manager := range managers {
		if dir := e.locate(manager.location); exists(dir) {
			for _, part := range manager.parts {
				e.show(filepath.Join(dir, part))
			}
			e.hideGlobalSettings(realPath(dir))
		}
	}
	e.addVersionChoices()
	for _, program := range e.options.Programs {
		e.addLinkedProgram(program)
		if bin := filepath.Dir(program); exists(bin + "/../pyvenv.cfg") { // whose python links to one outside
			e.addPathFolder(bin)
		}
		if packages, _, ok := strings.Cut(program, "/node_modules/"); ok {
			e.show(packages + "/node_modules")
		}
		e.show(program) // a script need not be executable
	}
	for _, dir := range filepath.SplitList(e.get("PATH")) {
		e.addPathFolder(dir)
	}
	for _, variable := range []string{"GOROOT", "JAVA_HOME"} {
		if dir := e.get(variable); filepath.IsAbs(dir) {
			e.addPathFolder(filepath.Join(dir, "bin"))
		}
	}
	if e.options.Workspace != "" {
		for _, venv := range []string{".venv", "venv"} {
			python := filepath.Join(e.options.Workspace, venv, "bin/python")
			e.await(python, func() { e.addInterpreter(python) })
		}
	}
}

// hideGlobalSettings hides what `npm config --global` and `pip config --site`
// write into an installed version, since that is often a registry's token.
func (e *Env) hideGlobalSettings(manager string) {
	for _, pattern := range []string{"versions/node/*/etc/npmrc", "installs/node*/*/etc/npmrc", "tools/image/node/*/etc/npmrc", "versions/*/pip.conf", "installs/python/*/pip.conf"} {
		found, _ := fs.Glob(os.DirFS(manager), pattern)
		for _, name := range found {
			e.add(container.Mount{Kind: container.Hide, Path: realPath(filepath.Join(manager, name))})
		}
	}
}

// addVersionChoices gives shims the user's default versions. mise's file can
// also set variables, which are often secrets.
func (e *Env) addVersionChoices() {
	e.show(filepath.Join(e.Home, ".tool-versions"))
	if tools := tomlTables(ReadSettings(e.locate(location{usual: ".config/mise/config.toml"})), "[tools"); tools != "" {
		e.addFile(filepath.Join(e.Home, ".config/mise/config.toml"), tools)
	}
}

// tomlTables returns the tables whose headers start with prefix, less any line that may hold a password.
func tomlTables(toml []byte, prefix string) string {
	var kept strings.Builder
	wanted := false
	for line := range strings.Lines(string(toml)) {
		if trimmed := strings.TrimSpace(line); strings.HasPrefix(trimmed, "[") {
			wanted = strings.HasPrefix(trimmed, prefix)
		}
		if wanted && !mayHoldPassword(line) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func mayHoldPassword(line string) bool {
	_, address, isURL := strings.Cut(line, "://")
	return isURL && strings.ContainsAny(address, "@?") || strings.Contains(strings.ToLower(line), "token")
}

func isSystem(path string) bool {
	return slices.ContainsFunc(systemFolders, func(dir string) bool { return beneath.Contains(dir, path) })
}

func (e *Env) addPathFolder(dir string) {
	if !exists(dir) {
		return
	}
	real, ok := e.follow(dir)
	if !ok || e.sandboxCanWrite(real) || e.tooWide(real) {
		return
	}
	if isSystem(real) && real != "/usr/local/bin" { // that one often links to /opt
		return
	}
	e.show(real)
	e.addInstallation(real)
	folder, err := os.Open(real)
	if err != nil {
		return
	}
	defer folder.Close()
	entries, _ := folder.ReadDir(maxPrograms)
	for _, entry := range entries {
		path := filepath.Join(real, entry.Name())
		if entry.Type() == os.ModeSymlink {
			e.addLinkedProgram(path)
		} else if looksSecret(entry) {
			e.add(container.Mount{Kind: container.Hide, Path: path})
		}
	}
}

// looksSecret picks out a credential that was left among programs.
func looksSecret(entry os.DirEntry) bool {
	name := strings.ToLower(entry.Name())
	if !slices.ContainsFunc([]string{"token", "secret", "credential", "passw", ".env", ".key", ".pem", "netrc", "npmrc"}, func(word string) bool {
		return strings.Contains(name, word)
	}) {
		return false
	}
	info, err := entry.Info()
	return err != nil || info.IsDir() || info.Mode()&0o111 == 0
}

// addInstallation shows what belongs to the programs in the folder bin, if it is part of an installation.
func (e *Env) addInstallation(bin string) bool {
	prefix := filepath.Dir(bin)
	switch {
	case filepath.Base(bin) != "bin" || isSystem(bin):
		return false
	case prefix == filepath.Join(e.Home, ".local"):
		e.show(prefix + "/lib") // pip --user and npm; share holds keyrings
		return false
	case e.tooWide(prefix):
		return false
	case exists(prefix + "/pkg/tool"): // Go
		e.show(prefix)
		return true
	case !exists(prefix+"/lib") && !exists(prefix+"/libexec"):
		return false
	}
	for _, part := range prefixParts {
		e.show(filepath.Join(prefix, part))
	}
	// Compilers from conda keep their headers in a folder named after the target.
	targets, _ := filepath.Glob(prefix + "/*-linux-gnu")
	for _, target := range targets {
		e.show(target)
	}
	if exists(prefix + "/pyvenv.cfg") {
		e.addInterpreter(prefix + "/bin/python")
	}
	return true
}

func (e *Env) addLinkedProgram(link string) {
	program, ok := e.follow(link)
	if !ok || isSystem(program) || e.sandboxCanWrite(program) || !isProgram(program) {
		return
	}
	if packages, _, ok := strings.Cut(program, "/node_modules/"); ok {
		e.show(packages + "/node_modules")
	} else if !e.addInstallation(filepath.Dir(program)) {
		e.show(program)
	}
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// addInterpreter shows the Python behind a virtual environment. Commands can
// point that link anywhere, so it counts only if it leads to a whole Python.
func (e *Env) addInterpreter(link string) {
	var outside string
	program, err := beneath.Host().Resolve(link, beneath.Lookup{OnLink: func(_, target string) {
		if outside == "" && filepath.IsAbs(target) {
			outside = target
		}
	}})
	if err != nil || isSystem(program) || !isProgram(program) || exists(filepath.Dir(program)+"/../pyvenv.cfg") {
		return
	}
	if library, _ := filepath.Glob(filepath.Dir(program) + "/../lib/python3*/os.py"); len(library) > 0 && outside != "" {
		e.addLinkedProgram(outside)
	}
}
