// Package image fetches OCI images, verifies them, and unpacks each once, as a layer.
package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/xdg"
)

// recordVersion is the format of image.json.
const recordVersion = 1

// An Image is a name, pinned to the content that it had when it was first used.
type Image struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Digest  string    `json:"digest"`
	Added   time.Time `json:"added"`
}

// Pinned returns the reference that means this content for good.
func (i Image) Pinned() string {
	repository, _, _ := strings.Cut(i.Name, "@")
	if colon := strings.LastIndexByte(repository, ':'); colon > strings.LastIndexByte(repository, '/') {
		repository = repository[:colon]
	}
	return repository + "@" + i.Digest
}

// Layer names the layer whose files are the image's root.
func (i Image) Layer() string { return "image-" + strings.ReplaceAll(i.Digest, ":", "-") }

// Settings are what an image says of how to run commands in it.
type Settings struct {
	Env        []string `json:"env"`
	User       string   `json:"user"`
	WorkingDir string   `json:"working_dir"`
}

// A Store is one user's images.
type Store struct {
	dir    string
	layers layers.Store

	// Progress, if not nil, is given a line for each step of a download.
	Progress io.Writer
}

// Open returns the store in a state folder.
func Open(state string) (Store, error) {
	store, err := layers.Open(state)
	return Store{dir: filepath.Join(state, "images"), layers: store}, err
}

func parse(reference string) (name.Reference, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not an image's name; write NAME:TAG or NAME@sha256:DIGEST", reference)
	}
	return parsed, nil
}

func (s Store) holder(reference name.Reference) string {
	return filepath.Join(s.dir, xdg.Key(reference.Name()))
}

func read(holder string) (i Image, err error) {
	data, err := os.ReadFile(filepath.Join(holder, "image.json"))
	if err == nil {
		err = json.Unmarshal(data, &i)
	}
	if err == nil && i.Version > recordVersion {
		err = fmt.Errorf("%s has format %d; upgrade mcp-runtime", holder, i.Version)
	}
	return i, err
}

// Use returns an image and has holder hold its layer. It pulls only what is not stored, so a tag keeps its first meaning.
func (s Store) Use(ctx context.Context, holder, reference string) (Image, error) {
	parsed, err := parse(reference)
	if err != nil {
		return Image{}, err
	}
	i, err := read(s.holder(parsed))
	if digest, ok := parsed.(name.Digest); ok {
		i, err = Image{Name: reference, Digest: digest.DigestStr()}, nil
	}
	switch {
	case errors.Is(err, os.ErrNotExist):
		i, err = s.Pull(ctx, reference)
	case err == nil && !s.layers.Has(i.Layer()):
		i, err = s.Pull(ctx, i.Pinned())
	}
	if err != nil {
		return Image{}, err
	}
	return i, s.layers.Hold(holder, i.Layer())
}

// Files returns the root of an image that is held.
func (s Store) Files(i Image) string { return s.layers.Files(i.Layer()) }

// Settings returns those of an image that is held.
func (s Store) Settings(i Image) (settings Settings, err error) {
	data, err := os.ReadFile(filepath.Join(s.layers.Path(i.Layer()), settingsFile))
	if err == nil {
		err = json.Unmarshal(data, &settings)
	}
	return settings, err
}

// List returns the stored images, by name.
func (s Store) List() (images []Image, failures error) {
	entries, _ := os.ReadDir(s.dir) // none yet
	for _, entry := range entries {
		if i, err := read(filepath.Join(s.dir, entry.Name())); err == nil {
			images = append(images, i)
		} else if !errors.Is(err, os.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return images, failures
}

// Remove forgets a name. The files go once no other name, session or snapshot has them.
func (s Store) Remove(reference string) error {
	parsed, err := parse(reference)
	if err != nil {
		return err
	}
	holder := s.holder(parsed)
	i, err := read(holder)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("there is no image %s; `mcp-runtime image list` shows them", reference)
	}
	return errors.Join(s.layers.Release(holder, i.Layer()), os.RemoveAll(holder))
}
