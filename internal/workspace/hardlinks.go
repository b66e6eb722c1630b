package workspace

import (
	"path"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/policy"
)

// A linkIndex lists the names of the workspace's files by inode number, outside git's and generated directories.
type linkIndex struct {
	names      map[uint64][]Name
	isOutdated bool
}

func (w *Workspace) buildLinkIndex() *linkIndex {
	index := &linkIndex{names: map[uint64][]Name{}}
	for queue := []Name{rootName}; len(queue) > 0; queue = queue[1:] {
		entries, _ := w.listDir(queue[0]) // a name in a directory that cannot be listed is not found
		for _, entry := range entries {
			name := queue[0].join(entry.Name)
			if entry.Type.IsRegular() {
				index.names[entry.Inode] = append(index.names[entry.Inode], name)
			} else if entry.Type.IsDir() && entry.Name != ".git" && !w.classify(name, true).isGeneratedDir {
				queue = append(queue, name)
			}
		}
	}
	return index
}

func (s *changeSet) invalidateLinks() {
	if s.links != nil {
		s.links.isOutdated = true
	}
}

// findNames returns the names that currently refer to the inode id.
func (w *Workspace) findNames(index *linkIndex, id FileID) []Name {
	return slices.DeleteFunc(slices.Clone(index.names[id[0]]), func(name Name) bool {
		file := w.stat(name)
		defer file.close()
		return file.ID != id
	})
}

// findOtherNames returns the other names that file has in the workspace. It rebuilds the set's index at most when one is missing.
func (op *operation) findOtherNames(file *liveFile) []Name {
	if file.name.gitDir() != "" { // git links each new object to its final name
		return nil
	}
	var names []Name
	if op.set.links != nil {
		names = op.w.findNames(op.set.links, file.ID)
	}
	if op.set.links == nil || op.set.links.isOutdated && len(names) < int(file.Links) {
		op.set.links = op.w.buildLinkIndex()
		names = op.w.findNames(op.set.links, file.ID)
	}
	return slices.DeleteFunc(names, func(name Name) bool { return name == file.name })
}

// isSharedWithCache reports whether the other names of a file at name must not change with it. pnpm and uv
// hard-link what they install to the host's caches, and a local `git clone` its objects to the other repository.
func isSharedWithCache(name Name) bool {
	return name.isGitObject() || slices.ContainsFunc(strings.Split(path.Dir(string(name)), "/"), policy.IsDependencyFolder)
}

// unshare gives the file that the operation modifies, or links to, an inode of its own if it shares one with a cache.
func (op *operation) unshare() error {
	var path string
	switch op.write.Op {
	case container.Open, container.Truncate, container.Chmod, container.SetAttribute:
		if !op.write.Missing {
			path = op.write.Path
		}
	case container.HardLink:
		if !isSharedWithCache(op.w.NameOf(op.write.Path)) { // otherwise a write through the new name unshares that
			path = op.write.From
		}
	}
	if path == "" || !op.w.Contains(path) || !isSharedWithCache(op.w.NameOf(path)) {
		return nil
	}
	file := op.w.stat(op.w.NameOf(path))
	defer file.close()
	if file.Links == 0 {
		return nil
	}
	if c := op.changes[file.name]; c != nil && c.Old.needsContent() {
		if err := op.storeContent(file, false); err != nil {
			return err
		}
	}
	op.expectAnyFile(file.name)
	return op.w.raw.Unshare(path)
}
