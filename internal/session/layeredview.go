package session

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/devenv"
)

// viewsDir, in a session's folder, takes what its language servers write over its layers.
const viewsDir = "views"

// lendLayers makes a language server's sandbox show b's layers: a staged workspace itself, read-only,
// and the rest as it is now, copy-on-write. Call release if the program does not start.
func (s *Session) lendLayers(b *Sandbox, program *contained.Program) (release func()) {
	if b.disk == nil {
		return func() {}
	}
	b.envMu.Lock()
	own := maps.Clone(b.disk.mounts)
	b.envMu.Unlock()
	s.surroundLayers(b.disk, &program.Surroundings)
	if s.task != nil {
		program.Env = slices.Concat(s.task.Env, program.Env)
	}
	program.Env = append([]string{"PATH=" + b.searchPath()}, program.Env...)
	var scratch string
	var staged []string
	release = func() { _ = archive.RemoveAll(scratch) } // or else the session's next sandbox does
	amend, attach := program.Amend, program.Attach
	program.Amend = func(spec *container.Spec, env *devenv.Env) (err error) {
		if scratch, err = makeViewDir(s.Dir); err != nil {
			return err
		}
		spec.User = env.User
		for i, m := range spec.Mounts {
			layered, isLayered := own[m.Path]
			layer := filepath.Join(scratch, strconv.Itoa(i))
			switch {
			case isLayered && m.Kind == container.Bind && m.Path != "/":
				staged, spec.Mounts[i] = append(staged, m.Path), container.Mount{Kind: container.Scratch, Path: m.Path}
				continue
			case isLayered:
				layered.Lower = slices.Concat([]string{layered.Layer + "/upper"}, layered.Lower)
				layered.Layer = layer
				spec.Mounts[i] = layered
			case m.Kind == container.Cache && s.task != nil:
				spec.Mounts[i].Layer = layer
			default:
				continue
			}
			err = errors.Join(err, os.Mkdir(layer, 0o700))
		}
		return errors.Join(err, amend(spec, env))
	}
	program.Attach = func(box *container.Sandbox) ([]string, func(), error) {
		for _, path := range staged {
			if err := box.Borrow(b.Sandbox, path); err != nil {
				return nil, nil, err
			}
		}
		variables, detach, err := attach(box)
		return variables, func() { detach(); release() }, err
	}
	return release
}

// searchPath is where language servers are looked for. In an image, its shell profile has a say.
func (b *Sandbox) searchPath() string {
	variables := b.Variables()
	if b.disk != nil && b.disk.image != nil {
		variables = b.Shell.State().Environ("/", nil)
	}
	for _, variable := range slices.Backward(variables) {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			return path
		}
	}
	return ""
}

func makeViewDir(sessionDir string) (string, error) {
	parent := filepath.Join(sessionDir, viewsDir)
	if err := os.Mkdir(parent, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}
