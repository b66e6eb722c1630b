package upstream

import (
	"bytes"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/beneath"
)

// venvPackages lists the package that the command runs from a virtualenv, as a launcher or with `python -m`, and its dependencies.
func (s *server) venvPackages() []string {
	command := s.commandFile()
	var owned []string // how lines of that package's RECORD can start
	if s.interpreter() == "" {
		command, _ = filepath.EvalSymlinks(command) // pipx and uv link to their launchers
		owned = []string{"../../../bin/" + filepath.Base(command) + ","}
	} else if module := strings.ReplaceAll(s.module(), ".", "/"); module != "" {
		owned = []string{module + "/", module + ".py,"}
	}
	venv := filepath.Dir(filepath.Dir(command))
	if owned == nil || !isRegular(filepath.Join(venv, "pyvenv.cfg")) {
		return nil
	}
	root, err := beneath.OpenRoot(venv) // in a workspace, commands can leave anything in it
	if err != nil {
		return nil
	}
	defer root.Close()
	read := func(dir, name string) []byte {
		data, _, _ := root.ReadFile("/"+dir+"/"+name, maxPackageLock) // what is then missed matches no pin
		return append([]byte{'\n'}, data...)
	}

	all, _ := fs.Glob(root.FS("/"), sitePackages)
	var needed, packages []string
	others := map[string][]string{}
	for _, dir := range all {
		record := read(dir, "RECORD")
		if slices.ContainsFunc(owned, func(start string) bool { return bytes.Contains(record, []byte("\n"+start)) }) {
			needed = append(needed, dir)
		} else {
			name, _, _ := strings.Cut(path.Base(dir), "-")
			others[packageName(name)] = append(others[packageName(name)], dir)
		}
	}
	for ; len(needed) > 0; needed = needed[1:] {
		packages = append(packages, wheelPin(needed[0]))
		// Conditions and extras are not read: whatever is named and installed counts.
		for _, requirement := range strings.Split(string(read(needed[0], "METADATA")), "\nRequires-Dist:")[1:] {
			name := packageName(requirement)
			needed = append(needed, others[name]...)
			delete(others, name)
		}
	}
	slices.Sort(packages)
	return packages
}

// module returns what `python -m` is to run, or "".
func (s *server) module() string {
	if s.interpreter() != "python" {
		return ""
	}
	_, module, _ := cutModule(s.entry.Args)
	return module
}

// cutModule splits Python's arguments around -m and its module. Options may be grouped, as in -um, and end at a script.
func cutModule(args []string) (options []string, module string, rest []string) {
	for i := 0; i < len(args) && len(args[i]) > 1 && args[i][0] == '-' && args[i] != "--"; i++ {
		word, start := args[i], i
		if word == "--check-hash-based-pycs" { // the one long option with a value
			i++
		}
		at := strings.IndexAny(word, "cmWX") // the short ones
		if at < 0 || word[1] == '-' {
			continue
		}
		value := word[at+1:]
		if value == "" && i+1 < len(args) {
			i++
			value = args[i]
		}
		switch word[at] {
		case 'c':
			return nil, "", nil
		case 'm':
			if options = slices.Clone(args[:start]); at > 1 {
				options = append(options, word[:at])
			}
			return options, value, args[i+1:]
		}
	}
	return nil, "", nil
}

// packageName returns the name that text starts with, spelt as Python's tools compare it.
func packageName(text string) string {
	text = strings.TrimLeft(text, " \t")
	if end := strings.IndexAny(text, " \t\r\n<>=!~;@[("); end >= 0 {
		text = text[:end]
	}
	return strings.Join(strings.FieldsFunc(strings.ToLower(text), func(c rune) bool { return strings.ContainsRune("-_.", c) }), "_")
}
