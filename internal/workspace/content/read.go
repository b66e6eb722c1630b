package content

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/xdg"
)

var (
	// ErrMissing means that content was never stored, or has been evicted.
	ErrMissing = errors.New("its content is not stored")
	// ErrDamaged means that stored content failed verification.
	ErrDamaged = errors.New("its stored content is damaged")
)

// An Item is stored content, with the values that verify it.
type Item struct {
	Ref
	Size    int64
	Hash    string // SHA-256; empty if unknown
	ModTime int64  // in nanoseconds; verifies an object until its checksum is recorded
}

// Has reports whether item is stored, without verifying it.
func (s *Store) Has(item Item) bool {
	if item.Pack == "" {
		return false
	}
	_, err := os.Lstat(s.pathOf(item.Pack))
	return err == nil
}

// A Reader reads one item. Close it.
type Reader struct {
	*io.SectionReader
	file *os.File
	item Item
}

// Close closes the underlying file.
func (r *Reader) Close() { r.file.Close() }

// OpenItem verifies item and returns its reader.
func (s *Store) OpenItem(item Item) (*Reader, error) {
	reader, err := s.openUnhashed(item)
	if err != nil || item.Hash == "" {
		return reader, err
	}
	hash, err := HashReader(reader, item.Size)
	if err == nil && hash != item.Hash {
		err = ErrDamaged
	}
	if err != nil {
		reader.Close()
		return nil, err
	}
	return reader, nil
}

// ReadItem returns the verified content of item.
func (s *Store) ReadItem(item Item) ([]byte, error) {
	reader, err := s.openUnhashed(item)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data := make([]byte, item.Size)
	if _, err := io.ReadFull(reader, data); err != nil {
		return nil, err
	}
	if item.Hash != "" && history.Hash(data) != item.Hash {
		return nil, ErrDamaged
	}
	return data, nil
}

// openUnhashed verifies everything except item.Hash.
func (s *Store) openUnhashed(item Item) (*Reader, error) {
	if item.Pack == "" {
		return nil, ErrMissing
	}
	file, err := xdg.Open(s.pathOf(item.Pack), os.O_RDONLY)
	if errors.Is(err, fs.ErrPermission) { // an object has its original mode until it is finalized
		s.Flush()
		file, err = xdg.Open(s.pathOf(item.Pack), os.O_RDONLY)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrMissing
	} else if err != nil {
		return nil, err
	}
	if err := s.verifyFile(file, item); err != nil {
		file.Close()
		return nil, err
	}
	return &Reader{SectionReader: io.NewSectionReader(file, item.Offset, item.Size), file: file, item: item}, nil
}

func (s *Store) verifyFile(file *os.File, item Item) error {
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case item.Offset < 0 || item.Size < 0 || info.Size()-item.Offset < item.Size, item.IsObject() && info.Size() != item.Size:
		return ErrDamaged
	case !item.IsObject() || item.Hash != "":
		return nil
	}
	expected, hasChecksum := s.readChecksum(item.Ref)
	if !hasChecksum && info.ModTime().UnixNano() != item.ModTime {
		return ErrDamaged
	} else if !hasChecksum {
		return nil
	}
	actual, err := computeChecksum(file, item.Size)
	if err == nil && actual != expected {
		return ErrDamaged
	}
	return err
}

// Overwrite replaces the content of target with the item, and preserves holes.
func (r *Reader) Overwrite(target *os.File) error {
	if r.item.IsObject() {
		return copySparse(target, r.file, r.item.Size)
	}
	if _, err := io.Copy(io.NewOffsetWriter(target, 0), io.NewSectionReader(r, 0, r.item.Size)); err != nil {
		return err
	}
	return target.Truncate(r.item.Size)
}

// ObjectPath returns the file of an object.
func (s *Store) ObjectPath(ref Ref) string { return s.pathOf(ref.Pack) }

// HashReader is [history.Hash] for the first size bytes of reader.
func HashReader(reader io.ReaderAt, size int64) (string, error) {
	buffer := readBuffers.Get().(*[64 * blockSize]byte)
	defer readBuffers.Put(buffer)
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(reader, 0, size), buffer[:]); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
