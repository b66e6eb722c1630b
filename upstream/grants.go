package upstream

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/xdg"
)

// scriptExtensions mark an argument as the program that an interpreter is to run.
var scriptExtensions = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".pl", ".php", ".sh", ".jar"}

func (s *server) seesFolders() bool { return len(s.granted()) > 0 }

// granted returns the user's folders that the entry shows.
func (s *server) granted() (dirs []string) {
	if s.entry.Workspace != config.ModeNone {
		dirs = append(dirs, s.hub.options.Workspace)
	}
	for _, mount := range s.entry.Mounts {
		dirs = append(dirs, mount.Path)
	}
	return dirs
}

func (s *server) isGranted(path string) bool {
	return slices.ContainsFunc(s.granted(), func(dir string) bool { return beneath.Contains(dir, path) })
}

// roots answers roots/list for an upstream that has the workspace. Others keep to their arguments.
func (s *server) roots() []byte {
	if s.entry.Workspace == config.ModeNone {
		return nil
	}
	var roots [][]byte
	for _, dir := range s.granted() {
		roots = append(roots, rawjson.Object{}.WithText("uri", (&url.URL{Scheme: "file", Path: dir}).String()).WithText("name", filepath.Base(dir)).JSON())
	}
	return rawjson.Object{}.With("roots", rawjson.Array(roots)).JSON()
}

// absolute reads a path as a client does, which starts its servers in the workspace.
func (s *server) absolute(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(s.hub.options.Dirs.Home, rest)
	} else if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(s.hub.options.Workspace, path)
}

// named returns the file that the entry's command or one of its arguments names.
func (s *server) named(path string) string {
	if !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/") {
		path = filepath.Join(s.entry.Dir, path)
	}
	return s.absolute(path)
}

func (s *server) scriptArgument() int {
	return slices.IndexFunc(s.entry.Args, func(arg string) bool { return slices.Contains(scriptExtensions, filepath.Ext(arg)) })
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// startDir is the entry's cwd or else the workspace, if the sandbox has it. Empty means the private home folder.
func (s *server) startDir() string {
	switch dir := s.absolute(s.entry.Dir); {
	case s.entry.Plugin != nil:
		return PluginDir
	case s.isGranted(dir):
		return dir
	case s.entry.Workspace != config.ModeNone:
		return s.hub.options.Workspace
	}
	return ""
}

// surroundings returns the command line, and what of the host it sees: what
// the entry grants, and the file of the program that it names.
func (i *instance) surroundings() (args []string, o devenv.Options, err error) {
	options := i.hub.options
	o = devenv.Options{Dirs: options.Dirs, ReadOnly: i.scope.ReadOnly, CacheKey: xdg.Key("upstream", i.dir)}
	if i.entry.Workspace != config.ModeNone {
		o.Workspace = options.Workspace
	}
	for _, mount := range i.entry.Mounts {
		o.Folders = append(o.Folders, devenv.Folder{Path: mount.Path, Writable: mount.Mode == config.ModeLive})
	}
	args = append([]string{i.entry.Command}, i.entry.Args...)
	if i.entry.Plugin != nil {
		return args, o, nil // its manifest names nothing of the host's
	}
	for _, at := range slices.Compact([]int{0, i.scriptArgument() + 1}) {
		path := i.named(args[at])
		if at == 0 && !strings.Contains(args[0], "/") || !isRegular(path) {
			continue
		}
		switch args[at] = path; {
		case i.isGranted(path):
		case beneath.Contains(options.Workspace, path): // the file alone
			o.Folders = append(o.Folders, devenv.Folder{Path: path})
		default:
			o.Programs = append(o.Programs, path)
		}
	}
	// Without the workspace, devenv does not know that a model can plant links there.
	for _, folder := range o.Folders {
		path := folder.Path
		if real, _ := filepath.EvalSymlinks(path); beneath.Contains(options.Workspace, path) && real != "" && real != path {
			return nil, o, fmt.Errorf("%s leads through a link that commands can change; name its real path, or add `workspace: readonly` to mcpServers.%s", path, i.name)
		}
	}
	return args, o, nil
}

// grantKey is where the configuration says what it may reach.
func (s *server) grantKey() string {
	if s.entry.Plugin != nil {
		return "plugins." + s.name + ".grant"
	}
	return "mcpServers." + s.name
}

// missing returns the line that would show a path of the user's to the upstream, or "".
func (s *server) missing(path string) string {
	options := s.hub.options
	path = strings.TrimPrefix(path, "file://")
	info, err := os.Stat(path)
	switch {
	case !filepath.IsAbs(path) || s.isGranted(path):
		return ""
	case beneath.Contains(options.Workspace, path):
		return fmt.Sprintf("It does not see the workspace; to allow that, add `workspace: readonly` (or `live`) to %s.", s.grantKey())
	case err != nil || strings.HasPrefix(path, "/usr/") || beneath.Contains(path, options.Dirs.Home) || !s.isConfigured(path):
		return ""
	case !info.IsDir():
		path = filepath.Dir(path)
	}
	return fmt.Sprintf("It does not see %s; to allow that, add `mounts: [{path: %q, mode: readonly}]` (or `live`) to mcpServers.%s.", path, path, s.name)
}

// isConfigured keeps a model from probing for the host's files through hints.
func (s *server) isConfigured(path string) bool { return slices.Contains(s.configuredPaths(), path) }

func (s *server) configuredPaths() (paths []string) {
	words := slices.Clone(s.entry.Args)
	for _, value := range s.entry.Env {
		words = append(words, value)
	}
	for _, word := range words {
		_, value, _ := strings.Cut(word, "=")
		if word = cmp.Or(value, word); strings.HasPrefix(word, ".") || strings.HasPrefix(word, "/") || strings.HasPrefix(word, "~/") {
			paths = append(paths, s.absolute(word))
		}
	}
	return append(paths, s.absolute(s.entry.Dir))
}

func (s *server) hintsFor(paths []string) (hints []string) {
	for _, path := range paths {
		if hint := s.missing(path); hint != "" && !slices.Contains(hints, hint) {
			hints = append(hints, hint)
		}
	}
	return hints
}

// missingAtStart names the grants whose lack may have ended the program.
func (s *server) missingAtStart() []string { return s.hintsFor(s.configuredPaths()) }

// missingForCall names the grants whose lack may have failed a call.
func (i *instance) missingForCall(arguments []byte) (hints []string) {
	var paths []string
	local := false
	rawjson.ReplaceTexts(arguments[:min(len(arguments), 16<<10)], func(text string) string {
		paths, local = append(paths, text), local || strings.Contains(text, "//localhost") || strings.Contains(text, "//127.0.0.1")
		return text
	})
	if hints = i.hintsFor(paths); local && !i.entry.Session && i.entry.Plugin == nil {
		hints = append(hints, fmt.Sprintf("It does not reach the session's dev servers; to allow that, add `network: {session: true}` to mcpServers.%s.", i.name))
	}
	if i.entry.Workspace == config.ModeReadonly && slices.ContainsFunc(paths, i.isGranted) {
		hints = append(hints, fmt.Sprintf("It cannot write the workspace; if it has to, set `workspace: live` in %s.", i.grantKey()))
	}
	return hints
}
