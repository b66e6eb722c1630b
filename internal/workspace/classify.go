package workspace

import (
	"maps"
	"strings"
	"sync"

	"mcp-runtime/internal/search"
	"mcp-runtime/internal/workspace/content"
	"mcp-runtime/policy"
)

// generatedDirs are the names of dependency, build and cache directories. A name that people
// also use for their own files maps to true, and counts only where git ignores the path.
var generatedDirs = map[string]bool{
	"node_modules": false, "bower_components": false, ".pnpm-store": false, ".next": false, ".nuxt": false, ".svelte-kit": false,
	".turbo": false, ".parcel-cache": false, ".nyc_output": false,
	"__pycache__": false, ".venv": false, ".tox": false, ".nox": false, ".pytest_cache": false, ".mypy_cache": false,
	".ruff_cache": false, ".hypothesis": false, ".gradle": false, ".dart_tool": false, ".zig-cache": false, ".stack-work": false,

	"target": true, "build": true, "_build": true, "dist": true, "obj": true, "zig-out": true, "dist-newstyle": true,
	"venv": true, "vendor": true, "coverage": true, "htmlcov": true, ".cache": true,
}

// A classification says how the changes of a path are recorded.
type classification struct {
	isIgnored      bool // in no diff
	isGitIgnored   bool // by an ignore file, and not tracked
	isGeneratedDir bool // it is or lies in a generated directory
}

func (w *Workspace) classify(name Name, isDir bool) classification {
	return w.classifyWith(w.ignorer, name, isDir)
}

// classifyVersion is classify for a path that currently is current. A rule that the session
// has added does not apply to an older file, or a command could hide the user's files and then destroy them.
func (w *Workspace) classifyVersion(name Name, isDir bool, current Version) classification {
	class := w.classify(name, isDir)
	if class.isGitIgnored && current.Kind != Absent && w.predatesIgnoreChange(name, current) {
		return w.classifyWith(w.baseline, name, isDir)
	}
	return class
}

func (w *Workspace) classifyWith(ignorer *search.Ignorer, name Name, isDir bool) (c classification) {
	if name == rootName || name.gitDir() != "" {
		return classification{isIgnored: true}
	}
	path := w.pathOf(name)
	matchesIgnore := ignorer.Ignored(string(name), isDir)
	dir := name
	if !isDir {
		dir = name.parent()
	}
	for segment := range strings.SplitSeq(string(dir), "/") {
		requiresIgnore, isListed := generatedDirs[segment]
		c.isGeneratedDir = c.isGeneratedDir || isListed && (matchesIgnore || !requiresIgnore)
	}
	if (matchesIgnore || c.isGeneratedDir) && w.Guard.Tracked(path) {
		matchesIgnore, c.isGeneratedDir = false, false
	}
	c.isIgnored = matchesIgnore || !isDir && w.Guard.Hides(path, false)
	c.isGitIgnored = matchesIgnore
	return c
}

func (w *Workspace) isIgnored(name Name, isDir bool) bool { return w.classify(name, isDir).isIgnored }

// isRegenerable reports whether current, and whatever a command replaces it with, can be produced again.
func (w *Workspace) isRegenerable(name Name, class classification, current Version) bool {
	if !class.isGeneratedDir && !class.isGitIgnored || policy.LooksSecret(string(name)) {
		return false
	}
	if current.Kind == Absent {
		return true
	}
	origin, isKnown := w.store.origins.get(w, name)
	if class.isGeneratedDir {
		return !isKnown || origin.isRegenerable
	}
	return origin.isRegenerable && origin.revision == current.revision()
}

// maxOrigins bounds the memory of an [originTable]. A file beyond it counts as the user's.
const maxOrigins = 200_000

// minSupersededBytes is the size from which an intermediate build output is deleted before the budget requires that.
const minSupersededBytes = 1 << 20

// An originTable lists the exceptions to classifying a file by its directory: ignored files
// that the session's commands created, and the user's files in generated directories.
type originTable struct {
	load sync.Once

	mu      sync.Mutex // guards the rest
	origins map[Name]origin
	// ignoreFiles has the session's first change of each ignore file.
	ignoreFiles map[Name]Change
	// intermediates has, for each large regenerable file, the stored version that only an incidental patch refers to.
	intermediates map[Name]content.Ref
}

type origin struct {
	revision
	isRegenerable bool
}

func (t *originTable) get(w *Workspace, name Name) (origin, bool) {
	t.loadOnce(w)
	t.mu.Lock()
	defer t.mu.Unlock()
	found, isKnown := t.origins[name]
	return found, isKnown
}

// loadOnce replays the history of an earlier process. A patch that cannot be read contributes nothing.
func (t *originTable) loadOnce(w *Workspace) {
	t.load.Do(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		recent := t.origins
		t.origins = map[Name]origin{}
		patches, _ := w.store.listPatches()
		for _, recorded := range patches {
			patch, _ := w.store.loadPatch(recorded.Hash)
			if patch.Version > 1 {
				t.addLocked(patch.Changes)
			}
		}
		maps.Copy(t.origins, recent)
	})
}

func (t *originTable) add(changes []Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addLocked(changes)
}

func (t *originTable) addLocked(changes []Change) {
	if t.origins == nil {
		t.origins = map[Name]origin{}
	}
	for _, change := range changes {
		t.addIgnoreFile(change)
		delete(t.origins, change.Path)
		if change.New.Kind == Absent || !change.Ignored || change.IsInGitDir() {
			continue
		}
		isException := change.Regenerable != hasGeneratedDirName(change.Path)
		if isException && (!change.Regenerable || len(t.origins) < maxOrigins) {
			t.origins[change.Path] = origin{change.New.revision(), change.Regenerable}
		}
	}
}

func hasGeneratedDirName(name Name) bool {
	for segment := range strings.SplitSeq(string(name.parent()), "/") {
		if _, isListed := generatedDirs[segment]; isListed {
			return true
		}
	}
	return false
}

// supersede returns the stored build outputs that changes make unnecessary. Of repeated
// builds, undo requires only the version before the first and the one before the latest.
func (t *originTable) supersede(changes []Change, isIncidental bool) (obsolete []content.Ref) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, change := range changes {
		if !change.Regenerable || max(change.Old.Size, change.New.Size) < minSupersededBytes {
			continue
		}
		if t.intermediates == nil {
			t.intermediates = map[Name]content.Ref{}
		}
		previous, wasChanged := t.intermediates[change.Path]
		obsolete = append(obsolete, previous)
		t.intermediates[change.Path] = content.Ref{}
		if wasChanged && isIncidental && change.Old.Class() == content.Regenerable {
			t.intermediates[change.Path] = change.Old.Ref
		}
	}
	return obsolete
}
