// Package devenv decides what of the host a sandbox sees: the system, the
// user's toolchains and download caches, and the workspace. Everything is an
// allowlist. It reads the host's files, and runs none of them.
package devenv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

// OutputDir is $OUTPUT_DIR, whose files become artifacts.
const OutputDir = "/output"

// Options describe one sandbox's surroundings.
type Options struct {
	Dirs      xdg.Dirs
	Workspace string   // from [CheckWorkspace]; empty for none
	ReadOnly  bool     // the workspace, its git folder and Folders cannot be written
	Output    string   // the host folder behind OutputDir; empty for none
	Variables []string // of this process, to pass on
	Folders   []Folder
	Programs  []string // to show read-only with what they are installed with, although PATH does not lead to them
	CacheKey  string   // sandboxes with the same key share build caches; empty for a caller that gives each [container.Cache] its own layer

	Image    *Image // nil means the host's system
	Detached bool   // the files at Workspace are not that folder's, so its repository stays out of sight
}

// A Folder is a further part of the host to show at its own path.
type Folder struct {
	Path     string
	Writable bool
}

// An Env is the mounts and variables of one sandbox.
type Env struct {
	Variables []string            // NAME=value
	Home      string              // private, at the real path of the user's
	GitDirs   []string            // the workspace's git folders that lie outside it
	GitHooks  string              // core.hooksPath in the user's own settings, which the host's git follows in every repository
	Folders   []string            // the real paths of Options.Folders
	User      *container.Identity // nil without an image

	options  Options
	userHome string // the host's; in an image it is not Home
	mounts   []container.Mount
	given    int // how many of mounts the sandbox has
	awaited  []awaitedPath
	slot     *os.File // lock on this sandbox's cache layers
	own      []string // see ownDirs
}

// An awaitedPath is a toolchain or cache that the host does not have yet.
type awaitedPath struct {
	path string
	show func()
}

// New looks at the host. Close the Env after its sandbox.
func New(options Options) (*Env, error) {
	e := &Env{options: options}
	if options.Image != nil {
		e.userHome = realPath(options.Dirs.Home)
		if err := e.addImage(); err != nil {
			e.Close()
			return nil, err
		}
		return e, nil
	}
	var ok bool
	if e.Home, ok = e.follow(options.Dirs.Home); !ok || e.Home == "/" {
		e.Home = "/home/sandbox"
	}
	e.userHome = e.Home
	e.addSystem()
	e.addVariables()
	err := e.addWorkspace()
	if err == nil {
		err = e.addCaches()
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	e.addToolchains()
	e.addGit()
	return e, nil
}

// Close lets another sandbox use the cache layers.
func (e *Env) Close() { e.slot.Close() }

// TakeMounts returns the mounts that the sandbox does not have yet: at first
// all, then those for what the host has installed or downloaded since.
func (e *Env) TakeMounts() []container.Mount {
	e.awaited = slices.DeleteFunc(e.awaited, func(awaited awaitedPath) bool {
		if !exists(awaited.path) {
			return false
		}
		awaited.show()
		return true
	})
	if e.given == len(e.mounts) {
		return nil
	}
	fresh := slices.Clone(e.mounts[e.given:])
	e.given = len(e.mounts)
	fresh = slices.DeleteFunc(fresh, e.redundant)
	fresh = append(fresh, e.secretsIn(fresh)...)
	slices.SortStableFunc(fresh, func(a, b container.Mount) int {
		return cmp.Compare(depth(a.Path), depth(b.Path))
	})
	return fresh
}

func depth(path string) int { return strings.Count(strings.TrimSuffix(path, "/"), "/") }

func (e *Env) add(mount container.Mount) {
	if !slices.ContainsFunc(e.mounts, func(m container.Mount) bool {
		return m.Path == mount.Path && m.Kind == mount.Kind && m.Writable == mount.Writable
	}) {
		e.mounts = append(e.mounts, mount)
	}
}

func (e *Env) addFile(path, content string) {
	e.add(container.Mount{Kind: container.File, Path: path, Data: []byte(content), Optional: true})
}

// parent returns the innermost mount above path.
func (e *Env) parent(path string) (parent container.Mount, found bool) {
	for _, mount := range e.mounts {
		if mount.Path != path && len(mount.Path) > len(parent.Path) && beneath.Contains(mount.Path, path) {
			parent, found = mount, true
		}
	}
	return parent, found
}

// redundant reports whether the host's own file already shows at an optional
// mount's path. Making one there could also leave a stray file on the host.
func (e *Env) redundant(mount container.Mount) bool {
	parent, found := e.parent(mount.Path)
	return mount.Optional && found && parent.Kind == container.Bind && parent.Source == parent.Path &&
		(mount.Kind != container.Cache || parent.Writable)
}

// follow resolves a host path, and repeats the links on its way in the sandbox.
// It refuses one that leads out through a link that a sandbox could have made.
func (e *Env) follow(path string) (real string, ok bool) {
	var links []container.Mount
	real, err := beneath.Host().Resolve(path, beneath.Lookup{OnLink: func(link, target string) {
		links = append(links, container.Mount{Kind: container.Link, Path: link, Source: target, Optional: true})
	}})
	if err != nil || slices.ContainsFunc(links, func(link container.Mount) bool { return e.sandboxCanWrite(link.Path) }) {
		return "", false
	}
	for _, link := range links {
		e.add(link)
	}
	return real, true
}

func (e *Env) sandboxCanWrite(path string) bool {
	return e.options.Workspace != "" && beneath.Contains(e.options.Workspace, path) ||
		slices.ContainsFunc(e.options.Folders, func(f Folder) bool {
			return f.Writable && f.Path != path && beneath.Contains(f.Path, path)
		})
}

// show mounts a host path read-only, if it exists and is no whole home or the like.
func (e *Env) show(path string) {
	if !exists(path) {
		return
	}
	if real, ok := e.follow(path); ok && !e.sandboxCanWrite(real) && !e.tooWide(real) {
		e.add(container.Mount{Path: real, Source: real, Optional: true})
	}
}

// await calls show once the host has path, which may be now.
func (e *Env) await(path string, show func()) {
	e.awaited = append(e.awaited, awaitedPath{path, show})
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ReadSettings returns a small regular file, or nothing.
func ReadSettings(path string) []byte {
	const largestMiB = 1
	data, _ := hostfile.Read(path, largestMiB)
	return data
}

func (e *Env) addWorkspace() error {
	if dir := e.options.Workspace; dir != "" {
		e.add(e.shared(dir, true))
	}
	if e.options.Output != "" {
		source, err := filepath.EvalSymlinks(e.options.Output)
		if err != nil {
			return err
		}
		e.add(container.Mount{Path: OutputDir, Source: source, Writable: true})
		e.set("OUTPUT_DIR", OutputDir)
	}
	for _, folder := range e.options.Folders {
		mount, err := e.folderMount(folder)
		if err != nil {
			return &MountError{err}
		}
		e.add(mount)
		e.Folders = append(e.Folders, mount.Path)
	}
	return nil
}

// shared is a mount of the user's own files. Writes to it need [container.Spec.BeforeWrite].
func (e *Env) shared(real string, writable bool) container.Mount {
	writable = writable && !e.options.ReadOnly
	return container.Mount{Path: real, Source: real, Writable: writable, Watched: writable}
}

// Grant returns the mount that shows a further part of the host to a running
// sandbox. The links on the way to it come with the next [Env.TakeMounts].
func (e *Env) Grant(folder Folder) (container.Mount, error) {
	mount, err := e.folderMount(folder)
	if err == nil && (e.holdsOwnFiles(mount.Path) || e.options.Workspace != "" && beneath.Contains(mount.Path, e.options.Workspace)) {
		err = fmt.Errorf("%s holds the workspace or this runtime's own files; name a narrower folder", folder.Path)
	}
	return mount, cmp.Or(err, e.CheckOutside(mount.Path))
}

func (e *Env) folderMount(folder Folder) (mount container.Mount, err error) {
	if _, err := os.Stat(folder.Path); err != nil {
		return mount, fmt.Errorf("%s: %w", folder.Path, errors.Unwrap(err))
	}
	real, ok := e.follow(folder.Path)
	switch {
	case !ok:
		return mount, fmt.Errorf("%s leads through a link that commands can change; name its real path", folder.Path)
	case e.tooWide(real), folder.Writable && e.holdsOwnFiles(real):
		return mount, fmt.Errorf("%s would show keys, sockets or this runtime's own state; name a narrower folder", folder.Path)
	}
	return e.shared(real, folder.Writable), nil
}

// ShowCopy shows one of the runtime's own folders read-only at path, from the next
// [Env.TakeMounts] on. It returns the mount that has to make way for it, if there is one.
func (e *Env) ShowCopy(path, source string) (replaced []container.Mount) {
	i := slices.IndexFunc(e.mounts, func(m container.Mount) bool { return m.Path == path })
	if i >= 0 && e.mounts[i].Source == source {
		return nil
	} else if i >= 0 {
		if i < e.given {
			replaced, e.given = []container.Mount{e.mounts[i]}, e.given-1
		}
		e.mounts = slices.Delete(e.mounts, i, i+1)
	}
	e.add(container.Mount{Path: path, Source: source})
	return replaced
}

// A MountError means that a directory which the configuration grants cannot be mounted.
type MountError struct{ Cause error }

func (e *MountError) Error() string { return "sandbox.mounts: " + e.Cause.Error() }
func (e *MountError) Unwrap() error { return e.Cause }
