package bundle

import (
	"cmp"
	"fmt"

	"mcp-runtime/internal/lockfile"
)

// A Pin is a folder's entry in a lock file.
type Pin struct {
	Version  string `json:"version,omitempty"`
	Hash     string `json:"sha256"`
	Source   string `json:"source,omitempty"`
	Critical bool   `json:"critical,omitempty"` // kept here, so that changing a plugin cannot make it optional
}

func (p Pin) String() string {
	return fmt.Sprintf("%s (sha256 %.12s)", cmp.Or(p.Version, "no version"), p.Hash)
}

// Pinned returns an entry of the lock file at path, or the zero pin if there is none.
func Pinned(path, section, name string) (pin Pin, err error) {
	file, err := lockfile.Read(path)
	if err == nil {
		_, err = file.Get(section, name, &pin)
	}
	return pin, err
}

// Admits says why something does not match the pin. The zero pin admits everything.
func (p Pin) Admits(now Pin, lockFile string) error {
	if p.Hash == "" || p.Hash == now.Hash {
		return nil
	}
	return fmt.Errorf("it is now %v, and %s pins %v; the user can review the change with `mcp-runtime lock`", now, lockFile, p)
}
