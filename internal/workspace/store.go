package workspace

import (
	"path/filepath"
	"sync"

	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace/content"
)

// StoreDirName is the directory, in a session's, that has its contents and logs.
const StoreDirName = "packs"

// A Store holds one session's patches and the contents that they refer to. It outlives sandboxes.
type Store struct {
	sessionDir string
	dir        string
	blobs      history.Blobs
	contents   *content.Store
	pending    *pendingLog
	index      patchIndex
	origins    originTable
	seen       seenFiles

	firstPatch sync.Once // syncs the directories that lead to the store

	mu      sync.Mutex // guards backlog
	backlog []backlogEntry
}

// A backlogEntry is a step whose patch could not be saved, or could not be added to the history.
type backlogEntry struct {
	step    int
	changes []Change
	patch   *history.Patch // nil until it is saved
}

// OpenStore returns the store of the session in sessionDir, for reading.
func OpenStore(sessionDir string) *Store { return OpenOwnedStore(sessionDir, content.Limits{}) }

// OpenOwnedStore returns the store of a session that this process owns. Close it.
func OpenOwnedStore(sessionDir string, limits content.Limits) *Store {
	dir := filepath.Join(sessionDir, StoreDirName)
	contents := content.Open(dir, limits)
	return &Store{
		sessionDir: sessionDir, dir: dir, blobs: history.BlobsIn(sessionDir), contents: contents,
		pending: newPendingLog(dir, contents), index: patchIndex{path: filepath.Join(dir, patchIndexName)},
	}
}

// Close finishes the background work and closes the store's files.
func (s *Store) Close() {
	s.index.flush()
	s.pending.close()
	s.contents.Close()
}

// Flush completes the background work, so that the store's directory can be copied.
func (s *Store) Flush() { s.contents.Flush() }

// RetryOnFullDisk calls write, which stores a small record, and again after freeing space if the disk is full.
func (s *Store) RetryOnFullDisk(write func() error) error { return s.contents.RetryWithReserve(write) }

// MarkRecorded notifies the store that the history has patches, and schedules their sync.
func (s *Store) MarkRecorded(patches []history.Patch) {
	if len(patches) == 0 {
		return
	}
	durable.Schedule(history.PathIn(s.sessionDir), s.sessionDir)
	s.firstPatch.Do(func() {
		for dir := s.sessionDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			durable.Schedule(dir)
		}
	})
	s.index.add(patches)
	s.pending.markRecorded(patches)
}

// MarkUnrecorded notifies the store that patches could not be added to the history.
func (s *Store) MarkUnrecorded(patches []history.Patch) {
	for _, patch := range patches {
		s.addToBacklog(backlogEntry{patch: &patch})
	}
}

func (s *Store) addToBacklog(entry backlogEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = append(s.backlog, entry)
}

// DrainBacklog returns the patches that a full or read-only disk kept out of the history. The caller records them.
func (s *Store) DrainBacklog() (patches []history.Patch, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.backlog) > 0; s.backlog = s.backlog[1:] {
		entry := s.backlog[0]
		if entry.patch == nil {
			saved, err := s.savePatch(ByCommand, Patch{Changes: entry.changes})
			if err != nil {
				return patches, err
			}
			entry.patch = &saved
			s.pending.end(entry.step, entry.patch)
		}
		patches = append(patches, *entry.patch)
	}
	return patches, nil
}

// has reports whether v can be restored, as far as that is known without reading it.
func (s *Store) has(v Version) bool {
	if v.Kind != File || v.Size == 0 || v.data != nil {
		return v.Kind != Special && v.Kind != Unknown
	}
	return s.contents.Has(v.item())
}

// Read returns the verified content of a file or the target of a link, and nil for any other kind.
func (s *Store) Read(v Version) ([]byte, error) {
	switch {
	case !v.hasContent() || v.data != nil:
		return v.data, nil
	case v.Kind == Link || v.Size == 0:
		return []byte(v.Target), nil
	}
	return s.contents.ReadItem(v.item())
}

// computeHash returns the hash of a stored file, or "" if it cannot be read.
func (s *Store) computeHash(v Version) string {
	reader, err := s.contents.OpenItem(v.item())
	if err != nil {
		return ""
	}
	defer reader.Close()
	hash, _ := content.HashReader(reader, v.Size)
	return hash
}

// addHash sets the hash of a stored file that a diff may show.
func (s *Store) addHash(v *Version) {
	if v.Kind == File && v.Hash == "" && v.Pack != "" && v.Size <= MaxDiffedBytes {
		v.Hash = s.computeHash(*v)
	}
}

// putBytes stores data as the content of v. It sets the hash even if it fails.
func (s *Store) putBytes(v *Version, class content.Class, data []byte) error {
	v.Size, v.Hash = int64(len(data)), history.Hash(data)
	if len(data) == 0 {
		return nil
	}
	return s.contents.RetryAfterEviction(func() (err error) {
		v.Ref, err = s.contents.PutBytes(class, data, v.Hash)
		return err
	})
}

// Share gives the session in the directory to, by hard links, what patches require of the session in from.
func Share(from, to string, patches []history.Patch) error {
	for _, patch := range patches {
		if err := history.BlobsIn(to).Adopt(history.BlobsIn(from), patch.Hash); err != nil {
			return err
		}
	}
	return content.LinkAll(filepath.Join(from, StoreDirName), filepath.Join(to, StoreDirName))
}

// Import returns another session's patches as one patch of this store, which shares their contents.
func (s *Store) Import(from *Store, patches []history.Patch) (history.Patch, error) {
	changes, err := from.Load(patches)
	if err == nil {
		err = content.LinkAll(from.dir, s.dir)
	}
	if err == nil {
		err = content.MoveRegenerable(from.dir, s.dir)
	}
	if err != nil {
		return history.Patch{}, err
	}
	return s.savePatch(ByCommand, Patch{Changes: changes})
}
