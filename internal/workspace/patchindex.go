package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/xdg"
)

// patchIndexName has a patch's hash on each line, as a JSON string. The suffix keeps it out of forks and restored exports.
const patchIndexName = "recorded.json"

// unknownPatches stands in the index for any number of patches that were lost before it existed.
const unknownPatches = "unknown"

// ErrHistoryDamaged means that the history lacks records that it once had.
var ErrHistoryDamaged = errors.New("the history is damaged")

// A patchIndex is a second list of the patches in the history, which reveals the loss of
// records. A hash is appended only after its record is on the disk, so a power cut loses both.
type patchIndex struct {
	path string

	mu        sync.Mutex // guards unwritten, and is held while the file is appended to
	unwritten []string
}

func (x *patchIndex) add(patches []history.Patch) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, patch := range patches {
		x.unwritten = append(x.unwritten, patch.Hash)
		durable.AfterSync(func() { x.writeThrough(patch.Hash) })
	}
}

// writeThrough appends the unwritten hashes up to and including lastHash.
func (x *patchIndex) writeThrough(lastHash string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	count := slices.Index(x.unwritten, lastHash) + 1
	if count > 0 && x.appendHashes(x.unwritten[:count]) == nil {
		x.unwritten = x.unwritten[count:]
	}
}

// flush is for a session that is closing, whose directory may be removed next.
func (x *patchIndex) flush() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.unwritten) > 0 {
		_ = x.appendHashes(x.unwritten) // without them, only a loss of these records goes undetected
		x.unwritten = nil
	}
}

func (x *patchIndex) appendHashes(hashes []string) error {
	file, err := xdg.Open(x.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = file.WriteString(`"` + strings.Join(hashes, "\"\n\"") + "\"\n")
	return errors.Join(err, file.Close())
}

func (x *patchIndex) read() (hashes []string, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	data, err := os.ReadFile(x.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		if hash := strings.Trim(line, "\"\n"); hash == unknownPatches || len(hash) == len(history.Hash(nil)) && line[0] == '"' {
			hashes = append(hashes, hash)
		}
	}
	return append(hashes, x.unwritten...), nil
}

// MarkHistoryTruncated is for a history that is shorter than it once was. An index, if there is one, detects that by itself.
func (s *Store) MarkHistoryTruncated() {
	if _, err := os.Lstat(s.index.path); errors.Is(err, fs.ErrNotExist) {
		_ = s.index.appendHashes([]string{unknownPatches}) // fails if the session has no patches
	}
}

// checkHistory fails if a hash that follows firstHash in expected, or with "" any hash, is not among found.
// Read expected from the index before found from the history, which another process may be appending to.
func (s *Store) checkHistory(expected []string, found []history.Patch, firstHash string) error {
	isFound := make(map[string]bool, len(found))
	for _, patch := range found {
		isFound[patch.Hash] = true
	}
	if slices.ContainsFunc(expected[slices.Index(expected, firstHash)+1:], func(hash string) bool { return !isFound[hash] }) {
		return fmt.Errorf("%w: %s lacks records of changes that this session made; restore that file from a backup, or name a call that `mcp-runtime log` still shows",
			ErrHistoryDamaged, history.PathIn(s.sessionDir))
	}
	return nil
}
