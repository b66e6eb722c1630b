package content

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/xdg"
)

const (
	checksumsName = "checksums"
	// A checksum record is a marker and the checksum, both little-endian. A hole in the file is no record.
	checksumRecordSize = 8
	checksumMarker     = 0x31435243

	// finalizeDelay lets a burst of deletions finish before their objects are read.
	finalizeDelay = 200 * time.Millisecond
	// unlinkTimeout is how long an object may keep its name in the workspace before it is replaced by a copy.
	unlinkTimeout = 5 * time.Second
)

// A finalizer completes new objects in the background: it detaches them from
// the workspace, records their checksums, and then enforces the budget.
type finalizer struct {
	store *Store

	running   sync.Mutex // held during a run; acquired first
	replacing sync.Mutex // held while an object's name is replaced or removed

	mu    sync.Mutex // guards the rest
	queue []queuedObject
	timer *time.Timer // nil if no run is scheduled
}

type queuedObject struct {
	ref     Ref
	modTime time.Time // of the original file; zero if unknown
	created time.Time
}

func (f *finalizer) schedule(objects ...queuedObject) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queue = append(f.queue, objects...)
	if f.timer == nil {
		f.timer = time.AfterFunc(finalizeDelay, func() { f.run(false) })
	}
}

// Flush completes every object now, so that the store's directory can be copied.
func (s *Store) Flush() { s.finalizer.run(true) }

func (f *finalizer) run(isFinal bool) {
	f.running.Lock()
	defer f.running.Unlock()
	f.mu.Lock()
	queue, timer := f.queue, f.timer
	f.queue, f.timer = nil, nil
	f.mu.Unlock()
	if timer == nil {
		return
	}
	timer.Stop()

	var checksums *os.File
	defer func() { checksums.Close() }()
	for _, object := range queue {
		checksum, err := f.store.finalizeObject(object, isFinal || time.Since(object.created) > unlinkTimeout)
		if errors.Is(err, errStillLinked) {
			f.schedule(object)
		}
		if err != nil {
			continue // without a checksum, its size and time verify it
		}
		name, offset := f.store.locateChecksum(object.ref)
		if checksums == nil || checksums.Name() != name {
			checksums.Close()
			checksums, _ = xdg.Open(name, os.O_WRONLY|os.O_CREATE)
			durable.Schedule(name)
		}
		_, _ = checksums.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(checksum)<<32|checksumMarker), offset)
	}
	if !f.store.space.enforceBudget() && !isFinal {
		f.schedule()
	}
}

var errStillLinked = errors.New("the object still has a name in the workspace")

func (s *Store) finalizeObject(object queuedObject, mayCopy bool) (checksum uint32, err error) {
	ref, path := object.ref, s.pathOf(object.ref.Pack)
	info, err := os.Lstat(path)
	if err != nil {
		return 0, err
	}
	switch isShared := getLinkCount(info) > 1; {
	case !object.modTime.IsZero() && !object.modTime.Equal(info.ModTime()): // written through another name
		return 0, ErrDamaged
	case isShared && ref.Class() == Regenerable: // such as a file of a package manager's cache
	case isShared && !mayCopy:
		return 0, errStillLinked
	case isShared:
		err = s.Detach(ref)
	case info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|0o400) != 0o400:
		err = os.Chmod(path, 0o600)
	}
	if err != nil {
		return 0, err
	}
	file, err := xdg.Open(path, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return computeChecksum(file, info.Size())
}

func getLinkCount(info fs.FileInfo) uint64 { return uint64(info.Sys().(*syscall.Stat_t).Nlink) } //nolint:unconvert // uint32 on arm64

// Detach replaces a linked object by a copy if it still has another name, through which it could be modified.
func (s *Store) Detach(ref Ref) error {
	s.finalizer.replacing.Lock()
	defer s.finalizer.replacing.Unlock()
	path := s.pathOf(ref.Pack)
	info, err := os.Lstat(path)
	if err != nil || getLinkCount(info) == 1 {
		return err
	}
	source, err := xdg.Open(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer source.Close()
	replacement, err := xdg.Open(path+".new", os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer replacement.Close()
	defer os.Remove(replacement.Name())
	if err := copyObject(replacement, source, info.Size(), info.ModTime()); err != nil {
		return err
	}
	durable.Schedule(path)
	return os.Rename(replacement.Name(), path)
}

func (s *Store) locateChecksum(ref Ref) (file string, offset int64) {
	dir, name := path.Split(ref.Pack)
	index, _ := strconv.ParseInt(name, 10, 32)
	return s.pathOf(dir + checksumsName), index * checksumRecordSize
}

func (s *Store) readChecksum(ref Ref) (checksum uint32, recorded bool) {
	name, offset := s.locateChecksum(ref)
	file, err := xdg.Open(name, os.O_RDONLY)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	var record [checksumRecordSize]byte
	_, err = file.ReadAt(record[:], offset)
	return binary.LittleEndian.Uint32(record[4:]), err == nil && binary.LittleEndian.Uint32(record[:]) == checksumMarker
}

// FinishInterrupted completes the objects of a process that was killed. One of them may still be linked to a workspace file.
func (s *Store) FinishInterrupted() {
	names, _ := fs.Glob(os.DirFS(s.dir), objectsPrefix+"*/[0-9]*") // the pattern is valid
	for _, name := range names {
		if strings.HasSuffix(name, ".new") {
			os.Remove(s.pathOf(name))
		} else if _, recorded := s.readChecksum(Ref{Pack: name}); !recorded {
			s.finalizer.schedule(queuedObject{ref: Ref{Pack: name}})
		}
	}
	s.Flush()
}
