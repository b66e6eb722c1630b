package workspace

import (
	"path"
	"strings"
	"time"

	"mcp-runtime/internal/search"
)

const excludeFileName = ".git/info/exclude"

func isIgnoreFile(name Name) bool {
	return path.Base(string(name)) == ".gitignore" || strings.HasSuffix("/"+string(name), "/"+excludeFileName)
}

// addIgnoreFile retains change if it is the earliest of an ignore file. It requires t.mu.
func (t *originTable) addIgnoreFile(change Change) {
	if !isIgnoreFile(change.Path) {
		return
	}
	if t.ignoreFiles == nil {
		t.ignoreFiles = map[Name]Change{}
	}
	if first, exists := t.ignoreFiles[change.Path]; !exists || change.At < first.At {
		t.ignoreFiles[change.Path] = change
	}
}

// saveIgnoreBaseline precedes a command's write to name, whose patch does not exist until the command is collected.
func (w *Workspace) saveIgnoreBaseline(name Name) {
	if !isIgnoreFile(name) {
		return
	}
	data := search.FileReader(w.top)(string(name))
	origins := &w.store.origins
	origins.mu.Lock()
	defer origins.mu.Unlock()
	origins.addIgnoreFile(Change{Path: name, Old: Version{Kind: File, Size: int64(len(data)), data: data}, At: time.Now().UnixNano()})
}

func (w *Workspace) findFirstIgnoreChange(name Name) (first Change, exists bool) {
	origins := &w.store.origins
	origins.loadOnce(w)
	origins.mu.Lock()
	defer origins.mu.Unlock()
	first, exists = origins.ignoreFiles[name]
	return first, exists
}

// readBaselineIgnoreFile is the reader of w.baseline.
func (w *Workspace) readBaselineIgnoreFile(name string) []byte {
	first, wasChanged := w.findFirstIgnoreChange(Name(name))
	if !wasChanged {
		return search.FileReader(w.top)(name)
	}
	data, _ := w.store.Read(first.Old) // without its rules, more files count as the user's
	return data
}

// predatesIgnoreChange reports whether current was created before the session changed an ignore file that applies to name.
func (w *Workspace) predatesIgnoreChange(name Name, current Version) bool {
	// Birth times come from a clock that lags by up to one tick.
	const maxClockLag = int64(10 * time.Millisecond)
	for dir := name.parent(); ; dir = dir.parent() {
		for _, fileName := range []string{".gitignore", excludeFileName} {
			if first, wasChanged := w.findFirstIgnoreChange(dir.join(fileName)); wasChanged && int64(current.ID[1]) < first.At-maxClockLag {
				return true
			}
		}
		if dir == rootName {
			return false
		}
	}
}
