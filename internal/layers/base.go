package layers

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/xdg"
)

const basePrefix = "base-"

var errChanged = errors.New("the folder changed while it was copied")

// BaseID names a base by what it is made from.
func BaseID(from ...string) string { return basePrefix + xdg.Key(from...) }

// CopyBase holds a copy of the host's folder dir as it is now. Holders share it
// for as long as dir does not change. The notes say how it falls short of dir.
func (s Store) CopyBase(holder, dir string) (id string, notes []string, err error) {
	const tries = 3
	for try := 1; ; try++ {
		before := fingerprint(dir)
		if id = BaseID(dir, before); try == tries {
			id = BaseID(rand.Text())
		}
		err = s.Make(holder, id, func(layer string) error {
			var unreadable []string
			from := archive.Folder{Root: beneath.Host(), Path: dir, Unreadable: func(name string) { unreadable = append(unreadable, name) }}
			if err := (archive.Target{}).UnpackAt(layer+"/files", from.Entries); err != nil {
				return fmt.Errorf("copy %s: %w", dir, err)
			}
			var text string
			if len(unreadable) > 0 {
				text = fmt.Sprintf("the staged copy lacks %d paths that you may not read, such as %q\n", len(unreadable), unreadable[0])
			}
			if changed := fingerprint(dir) != before; changed && try < tries {
				return errChanged
			} else if changed {
				text += "the host kept changing the workspace while it was copied, so the staged files are not all from the same moment\n"
			}
			return os.WriteFile(layer+"/notes", []byte(text), 0o600)
		})
		if !errors.Is(err, errChanged) {
			text, _ := os.ReadFile(s.Path(id) + "/notes")
			return id, strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), err
		}
	}
}

// IsCurrent reports whether id is a copy of dir as it is now.
func IsCurrent(id, dir string) bool { return id == BaseID(dir, fingerprint(dir)) }
