package layers

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
)

// A Draft is an empty folder beside the layers. If its process is killed, [Store.Collect] removes it.
type Draft struct {
	Dir  string
	lock *os.File
}

// Draft makes a draft.
func (s Store) Draft() (*Draft, error) {
	dir := s.Path(draftPrefix + rand.Text())
	lock, err := lockDraft(dir)
	return &Draft{dir + "/content", lock}, err
}

// Close removes it.
func (d *Draft) Close() {
	_ = archive.RemoveAll(filepath.Dir(d.Dir)) // gc takes what is left
	d.lock.Close()
}

// Adopt makes a new layer from another store's [Store.Contents], which were unpacked at name in a draft.
// It takes only what a layer has, and nothing that a link leads to.
func (s Store) Adopt(holder, draft, name string) (id string, err error) {
	from, id := filepath.Join(draft, name), SealedID()
	entries, err := beneath.Host().List(from, nil)
	if err != nil {
		return "", err
	}
	return id, s.Make(holder, id, func(layer string) error {
		for _, entry := range entries {
			part := entry.Name
			if part != "files" {
				part += "/upper"
			}
			if !beneath.Host().IsDir(filepath.Join(from, part)) || isBookkeeping(entry.Name) {
				continue
			}
			if err := os.MkdirAll(filepath.Dir(filepath.Join(layer, part)), 0o700); err != nil {
				return err
			}
			if err := os.Rename(filepath.Join(from, part), filepath.Join(layer, part)); err != nil {
				return err
			}
		}
		return nil
	})
}

func isBookkeeping(name string) bool {
	return name == countFile || name == bootLink || name == syncedFile
}
