package devenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/xdg"
)

// hostOnly folders hold other programs' sockets, secrets or the kernel's controls.
var hostOnly = []string{"/etc", "/tmp", "/var", "/var/tmp", "/var/lib", "/run", "/run/user", "/dev", "/dev/shm", "/home", "/root"}

// These are beneath the home folder.
var (
	keyFolders = []string{".ssh", ".gnupg", ".aws", ".kube", ".docker"}
	// A part of one may be shown, but never the whole.
	mixedFolders = []string{".config", ".local", ".local/share"}
)

// CheckWorkspace returns the real path of dir, unless sharing it would undo the sandbox.
func CheckWorkspace(dir string, dirs xdg.Dirs) (string, error) {
	real, err := filepath.Abs(dir)
	if err == nil {
		real, err = filepath.EvalSymlinks(real)
	}
	if err != nil {
		return "", fmt.Errorf("workspace %s: %w; pass an existing folder with --workspace", dir, errors.Unwrap(err))
	}
	const advice = "start in a project's folder, or pass one with --workspace"
	e := Env{options: Options{Dirs: dirs}, userHome: realPath(dirs.Home)}
	switch {
	case !isDir(real):
		return "", fmt.Errorf("workspace %s is not a folder; %s", dir, advice)
	case beneath.Contains(real, e.userHome):
		return "", fmt.Errorf("%s cannot be a workspace, because commands could read your keys and change your start-up files; %s", real, advice)
	case e.tooWide(real) || slices.Contains(systemFolders, real):
		return "", fmt.Errorf("%s cannot be a workspace, because it holds other programs' files, keys or sockets; %s", real, advice)
	case e.holdsOwnFiles(real):
		return "", fmt.Errorf("%s cannot be a workspace, because it holds this runtime's own configuration or state; move those with XDG_CONFIG_HOME, XDG_STATE_HOME and XDG_CACHE_HOME, or %s", real, advice)
	}
	return real, nil
}

// realPath resolves the links in as much of path as exists.
func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
		return real
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}

func (e *Env) ownDirs() []string {
	if e.own == nil {
		dirs := e.options.Dirs
		e.own = []string{realPath(dirs.Config), realPath(dirs.State), realPath(dirs.Cache)}
	}
	return e.own
}

func (e *Env) holdsOwnFiles(real string) bool {
	return slices.ContainsFunc(e.ownDirs(), func(own string) bool { return beneath.Contains(real, own) })
}

// tooWide reports whether a real path must never be mounted, whoever asks.
func (e *Env) tooWide(real string) bool {
	inHome, _ := strings.CutPrefix(real, e.userHome+"/")
	return beneath.Contains(real, e.userHome) || slices.Contains(hostOnly, real) || slices.Contains(keyFolders, inHome) || slices.Contains(mixedFolders, inHome) ||
		filepath.Dir(real) == "/run/user" || beneath.Contains("/proc", real) ||
		slices.ContainsFunc(e.ownDirs(), func(own string) bool { return beneath.Contains(own, real) })
}

// CheckOutside refuses a real path of the host that no grant of external_directory may open.
func (e *Env) CheckOutside(real string) error {
	forbidden := append([]string{"/proc", "/sys", "/dev", "/run"}, e.ownDirs()...)
	for _, folder := range keyFolders {
		forbidden = append(forbidden, realPath(filepath.Join(e.userHome, folder)))
	}
	if slices.ContainsFunc(forbidden, func(dir string) bool { return beneath.Contains(dir, real) }) {
		return fmt.Errorf("%s holds keys, sockets or this runtime's own state, and no approval opens it", real)
	}
	return nil
}

// CheckTransfer refuses a real path of the host that nothing may be copied from or to.
func CheckTransfer(real string, dirs xdg.Dirs) error {
	e := Env{options: Options{Dirs: dirs}, userHome: realPath(dirs.Home)}
	if e.tooWide(real) || e.holdsOwnFiles(real) {
		return fmt.Errorf("%s holds keys, sockets or this runtime's own state; name a narrower folder", real)
	}
	return e.CheckOutside(real)
}

// secretsIn hides what must stay unseen although it lies in a folder that is shown.
func (e *Env) secretsIn(mounts []container.Mount) (hidden []container.Mount) {
	cargo := e.locate(cargoHome)
	secrets := append([]string{cargo + "/credentials", cargo + "/credentials.toml", "/usr/etc/npmrc", "/usr/local/etc/npmrc"}, e.ownDirs()...)
	for _, secret := range secrets {
		if slices.ContainsFunc(mounts, func(m container.Mount) bool {
			return m.Kind == container.Bind && m.Source == m.Path && beneath.Contains(m.Path, secret)
		}) {
			hidden = append(hidden, container.Mount{Kind: container.Hide, Path: secret})
		}
	}
	return hidden
}

// Owns reports whether a path outside the workspace is the sandbox's to use,
// rather than a place on the host that a command is trying to reach.
func (e *Env) Owns(path string) bool {
	if e.options.Image != nil {
		return true
	}
	mount, found := e.parent(path + "/.")
	switch {
	case !found:
		return path == "/" || slices.ContainsFunc([]string{"/dev", "/proc", "/sys", "/etc"}, func(dir string) bool { return beneath.Contains(dir, path) })
	case mount.Kind != container.Scratch || path == mount.Path:
		return true
	}
	// /tmp and the home folder are private, but also lie on the way to the user's other folders.
	name, _, _ := strings.Cut(strings.TrimPrefix(path, mount.Path+"/"), "/")
	top := filepath.Join(mount.Path, name)
	workspace := e.options.Workspace
	switch {
	case beneath.Contains(top, workspace):
		return false
	case mount.Path == e.Home && slices.Contains([]string{".config", ".local", ".cargo", ".npm", ".m2", "go"}, name):
		return true
	case mount.Path == e.Home || mount.Path == filepath.Dir(workspace):
		info, err := os.Lstat(top)
		return err != nil || info.Mode().IsRegular()
	}
	return true
}
