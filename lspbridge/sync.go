package lspbridge

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sourcegraph/go-lsp"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/search"
	"mcp-runtime/internal/watch"
	"mcp-runtime/policy"
)

const (
	// maxOpen bounds the documents that a server holds, and maxBatch how many are opened for one purpose.
	maxOpen  = 128
	maxBatch = 40
	// maxPending bounds the changes kept between queries. Past it the tree is compared instead.
	maxPending = 10_000
)

// A document is a file that the server has open.
type document struct {
	text    string
	stamp   stamp // of the file, if text is its content
	version int
	used    int
	stale   bool // another file has changed since the server last looked at it
	parsed  bool // the server has answered something about this version
}

// A stamp changes when its file does. That of a missing file is zero.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func stampOf(v *View, path string) stamp {
	stat, _ := v.stat(path)
	return stamp{stat.Ino, stat.Size, stat.Ctim}
}

// pending is what has changed since the last query.
type pending struct {
	events uint64          // ever, in any file but git's
	paths  map[string]bool // true for a folder
}

func (i *instance) concerns(path string) bool {
	return i.server.serves(path) || i.server.configuredBy(path) || filepath.Base(path) == i.server.lockFile
}

func (i *instance) observe(event watch.Event) {
	if strings.Contains(event.Path+"/", "/.git/") {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.pending.events++; !event.IsDir && !i.concerns(event.Path) {
		return
	}
	if i.pending.paths == nil {
		i.pending.paths = map[string]bool{}
	} else if len(i.pending.paths) > maxPending {
		event = watch.Event{IsDir: true}
	}
	i.pending.paths[event.Path] = i.pending.paths[event.Path] || event.IsDir
}

// dependencyStamps notice an install in the folders that are too large to watch.
func dependencyStamps(v *View, root string) map[string]stamp {
	stamps := map[string]stamp{}
	for dir := range v.upward(root) {
		folders := []string{"node_modules", "vendor/modules.txt"}
		for _, lib := range []string{".venv/lib", "venv/lib"} {
			versions, _ := v.Root.List(dir+"/"+lib, nil) // mostly there is none
			for _, version := range versions {
				folders = append(folders, lib+"/"+version.Name+"/site-packages")
			}
		}
		for _, folder := range folders {
			if now := stampOf(v, dir+"/"+folder); now != (stamp{}) {
				stamps[dir+"/"+folder] = stamp{changed: now.changed}
			}
		}
	}
	return stamps
}

// catchUp has every change so far delivered, and returns their count.
func (i *instance) catchUp(v *View) (events uint64, err error) {
	if err := i.guard.Sync(); err != nil {
		return 0, err
	} else if !maps.Equal(i.dependencies, dependencyStamps(v, i.root)) {
		return 0, errOutdated
	} else if !i.guard.SeesEveryWrite() {
		i.observe(watch.Event{Op: watch.Unknown, IsDir: true})
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.pending.events, nil
}

// rescan compares the files beneath dir with how they last were.
func (i *instance) rescan(v *View, dir string, changes map[string]lsp.FileChangeType) {
	present := map[string]bool{}
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		if name := filepath.Base(queue[0]); queue[0] != v.Dir && (name == ".git" || policy.IsDependencyFolder(name)) {
			continue
		}
		entries, _ := v.Root.List(queue[0], nil) // the server cannot list it either
		for _, entry := range entries {
			if path := queue[0] + "/" + entry.Name; entry.Type == fs.ModeDir {
				queue = append(queue, path)
			} else if i.concerns(path) {
				// Without the inode, which differs between two mounts of an overlay.
				if present[path] = true; stampOf(v, path).changed != i.files[path].changed {
					i.record(v, path, changes)
				}
			}
		}
	}
	for path := range i.files {
		if beneath.Contains(dir, path) && !present[path] {
			i.record(v, path, changes)
		}
	}
}

// record notes that a file has changed, and in what way.
func (i *instance) record(v *View, path string, changes map[string]lsp.FileChangeType) {
	_, existed := i.files[path]
	switch i.files[path] = stampOf(v, path); {
	case i.files[path] == stamp{}:
		if delete(i.files, path); existed {
			changes[path] = lsp.Deleted
		}
	case !existed:
		changes[path] = lsp.Created
	case changes[path] == 0:
		changes[path] = lsp.Changed
	}
}

// sync tells the server of every change, whoever made it.
func (q *query) sync() error {
	events, err := q.catchUp(q.view)
	if err != nil {
		return err
	}
	if earlier, ok := q.begun[q.instance]; ok {
		events = earlier // files were searched before this turn
	}
	q.seen = append(q.seen, seen{q.instance, events})
	q.mu.Lock()
	paths := q.pending.paths
	q.pending.paths = nil
	q.mu.Unlock()

	changes := map[string]lsp.FileChangeType{}
	everything := paths[""] || len(paths) > maxOpen
	if everything {
		q.rescan(q.view, q.view.Dir, changes)
	}
	for path, isDir := range paths {
		if isDir && !everything && beneath.Contains(q.view.Dir, path) {
			q.rescan(q.view, path, changes)
		}
		if path != "" && q.concerns(path) && !isDir {
			q.record(q.view, path, changes)
		}
	}
	// Neither a write through a descriptor that stays open nor one in a dependency makes an event.
	for path, doc := range q.docs {
		if changes[path] == 0 && doc.stamp != stampOf(q.view, path) {
			changes[path] = lsp.Changed
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return q.announce(changes)
}

func (q *query) announce(changes map[string]lsp.FileChangeType) error {
	ignorer := search.NewIgnorer(func(name string) []byte {
		data, _, _ := q.view.Root.ReadFile(q.view.Dir+"/"+name, search.MaxIgnoreBytes) // mostly there is none
		return data
	})
	var events []lsp.FileEvent
	var toOpen []string
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		isOpen, dir := q.docs[path] != nil, filepath.Dir(path)
		bears := beneath.Contains(q.root, dir) || beneath.Contains(dir, q.root)
		switch name := strings.TrimPrefix(path, q.view.Dir+"/"); {
		case bears && filepath.Base(path) == q.server.lockFile:
			return errOutdated
		case isOpen:
			toOpen = append(toOpen, path)
		case q.server.followsEvents || !bears:
		case q.server.configuredBy(path) && (beneath.Contains(dir, q.root) || !ignorer.Ignored(name, false) || strings.HasPrefix(name, "build/")):
			return errOutdated
		case q.server.serves(path) && beneath.Contains(q.root, path) && !ignorer.Ignored(name, false):
			toOpen = append(toOpen, path)
		}
		if q.since[path] = true; !isOpen || changes[path] != lsp.Changed {
			events = append(events, lsp.FileEvent{URI: uriOf(path), Type: int(changes[path])})
		}
	}
	if len(toOpen) > maxBatch && !q.server.followsEvents {
		return errOutdated
	} else if len(q.since) > maxPending {
		q.checked, q.since = nil, map[string]bool{}
	}
	if len(events) > 0 {
		q.changedOnDisk(events...)
	}
	for path, doc := range q.docs {
		doc.stale = doc.stale || len(changes) > 1 || changes[path] == 0
	}
	for _, path := range toOpen {
		if _, err := q.open(path); err != nil {
			q.close(path)
		}
	}
	return nil
}

func (q *query) changedOnDisk(events ...lsp.FileEvent) {
	q.notify("workspace/didChangeWatchedFiles", lsp.DidChangeWatchedFilesParams{Changes: events})
	if q.server.holdsEvents {
		nothing := filepath.Join(q.root, ".mcp-runtime-nothing")
		q.notify("textDocument/didOpen", lsp.DidOpenTextDocumentParams{TextDocument: lsp.TextDocumentItem{URI: uriOf(nothing), LanguageID: "plaintext"}})
		q.notify("textDocument/didClose", lsp.DidCloseTextDocumentParams{TextDocument: identifier(nothing)})
	}
}

// open gives the server a file's present content.
func (q *query) open(path string) (*source, error) {
	var now stamp // stays zero if the file was read earlier and may since have changed
	if q.sources[path] == nil {
		now = stampOf(q.view, path)
	} else if doc := q.docs[path]; doc != nil && doc.text == q.sources[path].text {
		now = doc.stamp
	}
	s, err := q.read(path)
	if err != nil {
		return nil, err
	}
	q.show(s).stamp = now
	return s, nil
}

// show gives the server any text for a file. The next sync puts the real one back.
func (q *query) show(s *source) *document {
	doc := q.docs[s.path]
	// A server that only publishes may keep what it made of a document's imports until that is opened anew.
	if pulls, versioned := q.reports(); doc != nil && doc.stale && !pulls && versioned {
		q.close(s.path)
		doc = nil
	}
	q.clock++
	switch pulls, _ := q.reports(); {
	case doc == nil:
		if len(q.docs) >= maxOpen {
			q.close(slices.MinFunc(slices.Collect(maps.Keys(q.docs)), func(a, b string) int { return q.docs[a].used - q.docs[b].used }))
		}
		doc = new(document)
		q.expectDiagnostics(s, doc)
		q.notify("textDocument/didOpen", lsp.DidOpenTextDocumentParams{TextDocument: lsp.TextDocumentItem{
			URI: uriOf(s.path), LanguageID: languageID(s.path), Version: doc.version, Text: s.text,
		}})
	case doc.text != s.text || doc.stale && !pulls:
		q.expectDiagnostics(s, doc)
		q.notify("textDocument/didChange", object{
			"textDocument":   lsp.VersionedTextDocumentIdentifier{TextDocumentIdentifier: identifier(s.path), Version: doc.version},
			"contentChanges": []object{{"text": s.text}},
		})
		if !pulls { // some check only then
			q.notify("textDocument/didSave", lsp.DidSaveTextDocumentParams{TextDocument: identifier(s.path)})
		}
	}
	doc.used = q.clock
	return doc
}

func (q *query) expectDiagnostics(s *source, doc *document) {
	*doc, q.docs[s.path] = document{text: s.text, version: q.clock}, doc
	q.update(func() { q.published[s.path] = nil })
}

func (q *query) close(path string) {
	if q.docs[path] == nil {
		return
	}
	delete(q.docs, path)
	q.update(func() { delete(q.published, path) })
	q.notify("textDocument/didClose", lsp.DidCloseTextDocumentParams{TextDocument: identifier(path)})
	// Its changes while it was open were not announced as changes on disk.
	if _, exists := q.files[path]; exists {
		q.changedOnDisk(lsp.FileEvent{URI: uriOf(path), Type: lsp.Changed})
	}
}

// reports says how the server gives diagnostics.
func (i *instance) reports() (pulls, versioned bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.pulls, i.versioned
}

// acquaint makes sure that the server has taken in some files, and all that are open.
func (q *query) acquaint(paths []string) error {
	if q.server.followsEvents {
		return nil
	}
	for _, path := range paths {
		_, _ = q.open(path) // what cannot be read cannot be in an answer
	}
	if pulls, _ := q.reports(); pulls || !q.capabilities.has("documentSymbolProvider") {
		return nil
	}
	// Servers that publish parse in the background. A question about each file waits for that.
	for path, doc := range q.docs {
		if !doc.parsed {
			if err := q.call("textDocument/documentSymbol", lsp.DocumentSymbolParams{TextDocument: identifier(path)}, nil); err != nil && !isRefusal(err) {
				return err
			}
			doc.parsed = true
		}
	}
	return nil
}
