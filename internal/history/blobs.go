package history

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"

	"mcp-runtime/internal/durable"
	"mcp-runtime/internal/xdg"
)

const shortHash = 12

// Blobs are one session's stored contents, each named by its SHA-256.
type Blobs struct{ dir string }

// BlobsIn returns the blobs of the session in dir.
func BlobsIn(dir string) Blobs { return Blobs{filepath.Join(dir, "blobs")} }

// Hash is the name that data has as a blob.
func Hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// A Draft is a blob being written. End it with Commit or Discard.
type Draft struct {
	blobs Blobs
	file  *os.File
	hash  hash.Hash
	size  int64
}

// Create starts a blob.
func (b Blobs) Create() (*Draft, error) {
	file, err := os.CreateTemp(b.dir, "draft-")
	if errors.Is(err, os.ErrNotExist) {
		_ = os.Mkdir(b.dir, 0o700) // another call may have been quicker
		file, err = os.CreateTemp(b.dir, "draft-")
	}
	if err != nil {
		return nil, err
	}
	return &Draft{blobs: b, file: file, hash: sha256.New()}, nil
}

func (d *Draft) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.hash.Write(p[:n])
	d.size += int64(n)
	return n, err
}

// Commit stores what was written as an artifact of that name.
func (d *Draft) Commit(name string) (Artifact, error) {
	artifact := Artifact{Name: name, Hash: hex.EncodeToString(d.hash.Sum(nil)), Size: d.size}
	defer os.Remove(d.file.Name())
	if err := d.file.Close(); err != nil {
		return Artifact{}, err
	}
	if err := os.Link(d.file.Name(), filepath.Join(d.blobs.dir, artifact.Hash)); err != nil && !errors.Is(err, os.ErrExist) {
		return Artifact{}, err
	}
	return artifact, nil
}

// Discard drops the draft.
func (d *Draft) Discard() {
	d.file.Close()
	os.Remove(d.file.Name())
}

// Put stores all of content.
func (b Blobs) Put(name string, content io.Reader) (Artifact, error) {
	draft, err := b.Create()
	if err != nil {
		return Artifact{}, err
	}
	if _, err := io.Copy(draft, content); err != nil {
		draft.Discard()
		return Artifact{}, err
	}
	return draft.Commit(name)
}

// PutNew is Put at half the cost, for data that is never stored twice, such as
// data with a time in it: a blob that a kill cuts short is then never referred to.
func (b Blobs) PutNew(data []byte) (hash string, err error) {
	hash = Hash(data)
	path := filepath.Join(b.dir, hash)
	file, err := xdg.Open(path, os.O_WRONLY|os.O_CREATE)
	if errors.Is(err, os.ErrNotExist) {
		_ = os.Mkdir(b.dir, 0o700) // another call may have been quicker
		file, err = xdg.Open(path, os.O_WRONLY|os.O_CREATE)
	}
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	durable.Schedule(path, b.dir)
	return hash, errors.Join(err, file.Close())
}

// Open opens a blob by its hash or its artifact's ID.
func (b Blobs) Open(id string) (*os.File, error) {
	missing := fmt.Errorf("this session has no artifact %.70q; session_history lists their ids", id)
	if len(id) < shortHash || strings.Trim(id, "0123456789abcdef") != "" {
		return nil, missing
	}
	if len(id) < 2*sha256.Size {
		entries, _ := os.ReadDir(b.dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), id) {
				id = entry.Name()
			}
		}
	}
	file, err := xdg.Open(filepath.Join(b.dir, id), os.O_RDONLY)
	if errors.Is(err, os.ErrNotExist) {
		return nil, missing
	}
	return file, err
}

// Get returns a whole blob.
func (b Blobs) Get(id string) ([]byte, error) {
	file, err := b.Open(id)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// DropDrafts removes what an owner that was killed left half written.
func (b Blobs) DropDrafts() {
	entries, _ := os.ReadDir(b.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "draft-") {
			os.Remove(filepath.Join(b.dir, entry.Name()))
		}
	}
}

// Adopt shares one of another session's blobs, which then outlives that session.
func (b Blobs) Adopt(from Blobs, hash string) error {
	err := os.MkdirAll(b.dir, 0o700)
	if err == nil {
		err = os.Link(filepath.Join(from.dir, filepath.Base(hash)), filepath.Join(b.dir, filepath.Base(hash)))
	}
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return err
}
