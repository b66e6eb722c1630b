package guard

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/policy"
)

// apply makes the sandbox's mounts match wanted.
func (g *Guard) apply() error {
	if !g.stale {
		return nil
	}
	wanted := g.wantedNow()
	changed := map[string]bool{}
	for path, old := range g.mounted {
		// When the host replaces a file by rename, the mount on it vanishes.
		if now, ok := wanted[path]; !ok || !now.same(old) || !g.isMountPoint(path) {
			changed[path] = true
		}
	}
	for path, now := range wanted {
		if _, ok := g.mounted[path]; !ok {
			if changed[path] = true; now.hostRuns && g.attached && g.gitPart(path) == "" && !g.explained[path] && g.coveredBy(path, container.Protect) == "" {
				g.note(0, "%s is new or no longer tracked, and the host runs it; no command was allowed to write it, so tell the user if they did not", g.relative(path))
			}
			g.explained[path] = true
		}
	}
	// A folder's cover goes on before those inside it, and comes off after them.
	var remove, add []container.Mount
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(g.mounted))) {
		if anyAbove(changed, path) {
			remove = append(remove, g.mounted[path].Mount)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		if anyAbove(changed, path) {
			add = append(add, wanted[path].Mount)
		}
	}
	pins := g.pinsFor(wanted)
	for path, inode := range g.pinned {
		if pins[path] != inode {
			remove = append(remove, container.Mount{Kind: container.Pin, Path: path})
		}
	}
	for path, inode := range pins {
		if g.pinned[path] != inode {
			add = append(add, container.Mount{Kind: container.Pin, Path: path})
		}
	}
	if len(remove)+len(add) > 0 {
		if err := g.box.Remount(remove, add); err != nil {
			return fmt.Errorf("the path rules could not be enforced, so nothing ran: %w", err)
		}
	}
	g.mounted, g.pinned, g.stale, g.attached = wanted, pins, false, true
	g.tellGit()
	return nil
}

// wantedNow is wanted, less what has been opened. Opening a file in a protected folder opens the folder.
func (g *Guard) wantedNow() map[string]cover {
	wanted := maps.Clone(g.wanted)
	for opened := range g.opened {
		g.explained[opened] = true
		for path := range upward(opened) {
			if g.explained[path] = true; wanted[path].hostRuns {
				delete(wanted, path)
			}
		}
		if g.rules.Load().Read(opened, false, false).Action == policy.Ask {
			delete(wanted, opened)
		}
	}
	return wanted
}

// pinsFor returns the folders, with their inodes, whose renaming would carry a cover away from its path.
func (g *Guard) pinsFor(covers map[string]cover) map[string]uint64 {
	pins := map[string]uint64{}
	if g.options.ReadOnly {
		return pins
	}
	for path := range covers {
		root := g.rootOf(path)
		for dir := range upward(filepath.Dir(path)) {
			if _, done := pins[dir]; done || dir == root || !beneath.Contains(root, dir) {
				break
			}
			if stat, err := g.host.Lstat(dir); err == nil && !anyAbove(covers, dir) {
				pins[dir] = stat.Ino
			}
		}
	}
	return pins
}

func (g *Guard) isMountPoint(path string) bool {
	file, err := g.box.Root().OpenExact(path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer file.Close()
	var stat unix.Statx_t
	return unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
