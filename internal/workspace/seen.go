package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"mcp-runtime/internal/buffers"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/printable"
)

// maxSeenFiles bounds how many read files are recorded for the check on stale writes.
const maxSeenFiles = 100_000

// seenFiles has the version of each file that the model last read or wrote, or that a person was last shown for approval.
type seenFiles struct {
	mu       sync.Mutex // guards versions
	versions map[Name]seenVersion
}

type seenVersion struct {
	size, modTime int64
	hash          string
	isPreview     bool // only a person has seen it
}

func newSeenVersion(v Version) seenVersion {
	return seenVersion{size: v.Size, modTime: v.ModTime, hash: v.Hash}
}

func (s seenVersion) matches(v Version) bool {
	return v.hasSameContent(Version{Kind: File, Size: s.size, ModTime: s.modTime, Hash: s.hash})
}

// put requires f.mu.
func (f *seenFiles) put(name Name, version seenVersion) {
	if f.versions == nil || len(f.versions) == maxSeenFiles {
		f.versions = map[Name]seenVersion{}
	}
	f.versions[name] = version
}

// followOwnChanges keeps the session's own changes from counting as another program's.
func (f *seenFiles) followOwnChanges(source string, changes []Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, change := range changes {
		seen, isKnown := f.versions[change.Path]
		switch {
		case change.OtherWriter != "" || isKnown && !seen.isPreview && !seen.matches(change.Old):
		case change.New.Kind != File:
			delete(f.versions, change.Path)
		case isKnown && !seen.isPreview || source == ByEdit:
			f.put(change.Path, newSeenVersion(change.New))
		}
	}
}

// checkFresh fails if current, a file at name, is not what was last seen there.
func (f *seenFiles) checkFresh(name Name, current Version) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	seen, isKnown := f.versions[name]
	switch {
	case !isKnown || current.Kind != File || seen.matches(current):
		return nil
	case seen.isPreview:
		return fmt.Errorf("%s has changed since the user was shown this edit, so it was not overwritten; read it, and repeat the edit", printable.Line(string(name)))
	}
	return fmt.Errorf("%s has changed since it was read, so it was not overwritten; read it again", printable.Line(string(name)))
}

// MarkPreviewed notes that a person is being shown an overwrite of the file at path, whose content is data, or nil
// if it is absent. An approval that becomes a rule then does not cover a later version either.
func (w *Workspace) MarkPreviewed(path string, data []byte) {
	name, f := w.NameOf(path), &w.store.seen
	f.mu.Lock()
	defer f.mu.Unlock()
	if seen, isKnown := f.versions[name]; !isKnown || seen.isPreview {
		f.put(name, seenVersion{size: int64(len(data)), hash: history.Hash(data), isPreview: true})
	}
}

// OpenFile opens a file in the workspace for the model to read, and records its version.
func (w *Workspace) OpenFile(path string) (io.ReadSeekCloser, error) {
	// A larger file is identified by its size and time, which a mere touch changes too.
	const maxHashedBytes = 8 << 20
	file, stat, err := w.raw.OpenRegular(path)
	if err != nil {
		return nil, err
	}
	version, reader := seenVersion{size: stat.Size, modTime: stat.Mtim.Nano()}, io.ReadSeekCloser(file)
	if stat.Size <= maxHashedBytes {
		defer file.Close()
		buffer := buffers.Borrow()
		buffer.Bytes = slices.Grow(buffer.Bytes, int(stat.Size))[:stat.Size]
		length, err := io.ReadFull(file, buffer.Bytes)
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
			return nil, err
		}
		data := buffer.Bytes[:length]
		version.hash, reader = history.Hash(data), &bufferReader{bytes.NewReader(data), buffer}
	}
	w.store.seen.mu.Lock()
	defer w.store.seen.mu.Unlock()
	w.store.seen.put(w.NameOf(path), version)
	return reader, nil
}

// A bufferReader returns its buffer to the pool when it is closed.
type bufferReader struct {
	*bytes.Reader
	buffer *buffers.Buffer
}

func (r *bufferReader) Close() error {
	r.Reset(nil)
	r.buffer.Return()
	r.buffer = nil
	return nil
}
