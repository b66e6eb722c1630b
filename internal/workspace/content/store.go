// Package content stores the file contents that one session's patches refer to.
//
// Small contents are appended to a pack, and verified by SHA-256. Any other
// content is an object: a file of its own in a batch directory, created by hard
// link or by copy, whose checksum is computed in the background.
//
//	files-TIME                   a pack of the user's content
//	objects-TIME/INDEX           an object of the user's content
//	objects-TIME/checksums       one fixed-size record for each INDEX
//	regenerable-TIME/            the same for regenerable content, with its own pack
//	ignored-TIME                 a pack of format 1, whose contents have no hash
package content

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/xdg"
)

const (
	packPrefix        = "files-"
	objectsPrefix     = "objects-"
	regenerablePrefix = "regenerable-"
	// regenerablePack is the name of the pack inside a regenerable batch.
	regenerablePack = "pack"

	// maxIndexedHashes bounds the memory that deduplication uses.
	maxIndexedHashes = 10_000
	// maxBatchObjects keeps a batch directory quick to list.
	maxBatchObjects = 2000
	// writebackWindow is how long after a write the kernel may still have a file's data only in memory.
	writebackWindow = time.Minute
)

// A Class says whether content may be evicted.
type Class int

const (
	User        Class = iota // retained until its session is removed
	Regenerable              // evicted to stay within the budget, or when the disk is low
)

// A Ref locates stored content. The zero value means that it is not stored.
type Ref struct {
	Pack   string `json:"pack,omitempty"` // relative to the store's directory
	Offset int64  `json:"offset,omitempty"`
}

// IsObject reports whether the content has a file of its own.
func (r Ref) IsObject() bool {
	_, name, nested := strings.Cut(r.Pack, "/")
	return nested && name != regenerablePack
}

// Class returns the class that the content was stored as.
func (r Ref) Class() Class {
	if strings.HasPrefix(r.Pack, regenerablePrefix) {
		return Regenerable
	}
	return User
}

// A Store is safe for concurrent use. Only the process that owns the session may write to it.
type Store struct {
	dir       string
	space     *spaceManager
	finalizer finalizer

	mu      sync.Mutex // guards the rest
	packs   [2]*pack   // by Class; nil until used
	batches [2]*batch
	hashes  map[string]Ref // of the contents in the user's pack
}

type pack struct {
	file *os.File
	name string
}

type batch struct {
	dir         *os.File
	name        string
	objectCount int
	byteCount   int64
}

// Open returns the store in dir, whose parent must exist by the first write.
func Open(dir string, limits Limits) *Store {
	s := &Store{dir: dir, space: &spaceManager{limits: limits}, hashes: map[string]Ref{}}
	s.finalizer.store = s
	return s
}

// Close finishes the background work and closes the store's files.
func (s *Store) Close() {
	s.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeClass(User)
	s.closeClass(Regenerable)
}

func (s *Store) closeClass(class Class) {
	if s.packs[class] != nil {
		s.packs[class].file.Close()
	}
	if s.batches[class] != nil {
		s.batches[class].dir.Close()
	}
	s.packs[class], s.batches[class] = nil, nil
	if class == User {
		clear(s.hashes)
	}
}

func (s *Store) pathOf(name string) string { return filepath.Join(s.dir, filepath.Join("/", name)) }

// newName is unique, so that a pack has one writer although forks share it.
func newName(prefix string) string { return prefix + strconv.FormatInt(time.Now().UnixNano(), 10) }

// CreateDir creates the store's directory. It fails if the session's directory has been deleted.
func (s *Store) CreateDir() error {
	if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// IsUnlinked reports whether an open file has been deleted, so that what is written to it is lost.
func IsUnlinked(file *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) != nil || stat.Nlink == 0
}

// reserveBatch returns the batch that accepts byteCount more bytes. It requires s.mu.
func (s *Store) reserveBatch(class Class, byteCount int64) (*batch, error) {
	if class == Regenerable {
		if err := s.space.admit(byteCount); err != nil {
			return nil, err
		}
		s.finalizer.schedule()
	}
	current := s.batches[class]
	if current != nil && (current.objectCount >= maxBatchObjects || IsUnlinked(current.dir) || class == Regenerable && s.space.isBatchFull(current.byteCount)) {
		s.closeClass(class)
	}
	if s.batches[class] == nil {
		name := newName([]string{User: objectsPrefix, Regenerable: regenerablePrefix}[class])
		if err := errors.Join(s.CreateDir(), os.Mkdir(s.pathOf(name), 0o700)); err != nil {
			return nil, err
		}
		dir, err := xdg.Open(s.pathOf(name), os.O_RDONLY)
		if err != nil {
			return nil, err
		}
		s.batches[class] = &batch{dir: dir, name: name}
	}
	s.batches[class].byteCount += byteCount
	return s.batches[class], nil
}

// openPack returns the pack to append byteCount bytes to. It requires s.mu.
func (s *Store) openPack(class Class, byteCount int64) (*pack, error) {
	if current := s.packs[class]; current != nil && IsUnlinked(current.file) {
		s.closeClass(class)
	}
	var name string
	if class == Regenerable {
		parent, err := s.reserveBatch(class, byteCount)
		if err != nil {
			return nil, err
		}
		name = parent.name + "/" + regenerablePack
	}
	if s.packs[class] != nil {
		return s.packs[class], nil
	}
	if class == User {
		name = newName(packPrefix)
	}
	if err := s.CreateDir(); err != nil {
		return nil, err
	}
	file, err := xdg.Open(s.pathOf(name), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	s.packs[class] = &pack{file: file, name: name}
	return s.packs[class], nil
}

// PutBytes appends data, whose SHA-256 is hash, to a pack.
func (s *Store) PutBytes(class Class, data []byte, hash string) (Ref, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	target, err := s.openPack(class, int64(len(data)))
	if err != nil {
		return Ref{}, err
	}
	if ref, stored := s.hashes[hash]; stored {
		return ref, nil
	}
	offset, err := target.file.Seek(0, io.SeekEnd)
	if err != nil {
		return Ref{}, err
	}
	if _, err := target.file.Write(data); err != nil {
		_ = target.file.Truncate(offset) // returns the space to a full disk
		return Ref{}, err
	}
	ref := Ref{Pack: target.name, Offset: offset}
	if class == User {
		if len(s.hashes) == maxIndexedHashes {
			clear(s.hashes)
		}
		s.hashes[hash] = ref
		durable.Schedule(target.file.Name(), s.dir)
	}
	return ref, nil
}

// AllocatedBytes returns the disk space that the file of stat occupies, at most its size.
func AllocatedBytes(stat *unix.Statx_t) int64 { return int64(min(stat.Blocks*512, stat.Size)) }

// addObject calls create with the directory and name for a new object of node's file.
func (s *Store) addObject(class Class, node *beneath.Node, create func(dir int, name string) error) (Ref, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	parent, err := s.reserveBatch(class, AllocatedBytes(&node.Stat))
	if err != nil {
		return Ref{}, err
	}
	name := strconv.Itoa(parent.objectCount)
	if err := create(int(parent.dir.Fd()), name); err != nil {
		parent.byteCount -= AllocatedBytes(&node.Stat)
		return Ref{}, err
	}
	parent.objectCount++
	return Ref{Pack: parent.name + "/" + name}, nil
}

// PutLink stores node's file as a hard link, in constant time. Call it only just
// before the file is unlinked, and call [Store.Detach] if that does not happen.
func (s *Store) PutLink(class Class, node *beneath.Node) (Ref, error) {
	ref, err := s.addObject(class, node, node.LinkAt)
	if err == nil {
		s.finishObject(ref, node, time.Since(time.Unix(node.Stat.Ctime.Sec, 0)) < writebackWindow)
	}
	return ref, err
}

// PutCopy stores a copy of node's file, with its holes. It shares the blocks where the filesystem can.
func (s *Store) PutCopy(class Class, node *beneath.Node) (Ref, error) {
	source, err := node.Open()
	if err != nil {
		return Ref{}, err
	}
	var object *os.File
	ref, err := s.addObject(class, node, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err == nil {
			object = os.NewFile(uintptr(fd), name)
		}
		return err
	})
	if err != nil {
		return Ref{}, err
	}
	defer object.Close()
	if err := copyObject(object, source, int64(node.Stat.Size), node.ModTime()); err != nil {
		s.Delete(ref)
		return Ref{}, err
	}
	s.finishObject(ref, node, true)
	return ref, nil
}

func copyObject(object, source *os.File, size int64, modTime time.Time) error {
	if err := copySparse(object, source, size); err != nil {
		return fmt.Errorf("copy %d bytes: %w", size, err)
	}
	return os.Chtimes(beneath.PathOf(object), modTime, modTime)
}

// finishObject schedules a new object's checksum and sync. isDirty is true if its data may not be on the disk yet.
func (s *Store) finishObject(ref Ref, node *beneath.Node, isDirty bool) {
	s.finalizer.schedule(queuedObject{ref: ref, modTime: node.ModTime(), created: time.Now()})
	if ref.Class() == Regenerable {
		return
	}
	path := s.dir + "/" + ref.Pack
	durable.Schedule(filepath.Dir(path), s.dir)
	if isDirty {
		durable.Schedule(path)
	}
}

// Delete removes an object that nothing refers to. Content in a pack stays.
func (s *Store) Delete(ref Ref) {
	if ref.IsObject() {
		s.finalizer.replacing.Lock()
		defer s.finalizer.replacing.Unlock()
		os.Remove(s.pathOf(ref.Pack))
	}
}

// LinkAll gives the store in the directory to a hard link to all of the user's content in from.
func LinkAll(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		target := to + strings.TrimPrefix(path, from)
		switch {
		case entry.IsDir() && strings.HasPrefix(entry.Name(), regenerablePrefix):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case strings.HasSuffix(entry.Name(), ".json"): // describes one session's work in progress
			return nil
		}
		if err := os.Link(path, target); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// MoveRegenerable moves the regenerable content of the closed store in the directory from to the one in to.
func MoveRegenerable(from, to string) error {
	names, _ := fs.Glob(os.DirFS(from), regenerablePrefix+"*") // the pattern is valid
	for _, name := range names {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
