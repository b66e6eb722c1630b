package session

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"mcp-runtime/container"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/policy"
)

// A grant is a part of the host that external_directory has put in the sandbox.
type grant struct {
	mount container.Mount
	users int // calls that are running with it
}

// Grant shows commands what a call has been allowed outside the workspace. It
// stays after release only for as long as a rule allows all of it. What cannot
// be shown is reported, and the command finds nothing there.
func (s *Session) Grant(b *Sandbox, externals []policy.External) (release func(), err error) {
	b.envMu.Lock()
	defer b.envMu.Unlock()
	var held []*grant
	release = func() {
		b.envMu.Lock()
		defer b.envMu.Unlock()
		for _, g := range held {
			g.users--
		}
		if s.revokeGrants(b) != nil {
			b.Close() // fail closed; the next call makes a new one
		}
	}
	for _, external := range externals {
		mount, err := s.mountFor(b, external)
		if err != nil {
			s.Notify("%v", err)
			continue
		} else if mount.Path == "" {
			continue
		}
		g := b.grants[mount.Path]
		if g == nil || mount.Writable && !g.mount.Writable {
			var earlier []container.Mount
			if g != nil {
				earlier = append(earlier, g.mount)
			}
			b.Files.Guard.AddFolder(mount.Path)
			if err := errors.Join(b.Remount(earlier, append(b.env.TakeMounts(), mount)), b.Files.Guard.Sync()); err != nil {
				b.Close()
				return nil, err
			}
			g = cmp.Or(g, new(grant))
			g.mount, b.grants[mount.Path] = mount, g
		}
		g.users++
		held = append(held, g)
	}
	return release, nil
}

// mountFor picks the path itself, or its folder if that is needed or allowed anyway.
// A path that there is no need to show gets the zero mount.
func (s *Session) mountFor(b *Sandbox, external policy.External) (mount container.Mount, err error) {
	info, statErr := os.Stat(external.Path)
	var choices []string
	if statErr != nil || !info.IsDir() {
		dir := filepath.Dir(external.Path)
		for _, err := os.Stat(dir); err != nil && dir != "/"; _, err = os.Stat(dir) {
			dir = filepath.Dir(dir)
		}
		// Most programs write a file by making another beside it.
		if external.Write || statErr == nil && s.ruleGrants(b, dir) {
			choices = append(choices, dir)
		}
	}
	if statErr == nil {
		choices = append(choices, external.Path)
	}
	for _, path := range choices {
		if mount, err = b.env.Grant(devenv.Folder{Path: path, Writable: external.Write}); err == nil {
			break
		}
	}
	return mount, err
}

// ruleGrants reports whether the rules allow path, and whatever is in it, with no question.
func (s *Session) ruleGrants(b *Sandbox, path string) bool {
	decision := b.rules.Decide(policy.Call{
		Tool: "fs_read", Agent: s.Agent, Mode: s.Mode, Workspace: s.Workspace, Home: b.env.Home, Args: []byte("{}"),
		Paths: []policy.PathUse{{Path: path, IsDir: true}},
	})
	return slices.ContainsFunc(decision.Parts, func(part policy.Part) bool {
		return part.Permission == policy.PermissionExternal && part.Action == policy.Allow
	})
}

// revokeGrants takes out what no call uses and no rule allows. It needs b.envMu.
func (s *Session) revokeGrants(b *Sandbox) error {
	for path, g := range b.grants {
		if g.users == 0 && !s.ruleGrants(b, path) {
			if err := b.Remount([]container.Mount{g.mount}, nil); err != nil {
				return err
			}
			delete(b.grants, path)
			b.Files.Guard.RemoveFolder(path)
		}
	}
	return nil
}
