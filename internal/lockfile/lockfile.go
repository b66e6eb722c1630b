// Package lockfile keeps lock.json, which lies beside a configuration file and
// pins what that names. Each kind of thing has a section, and in it an entry by name.
package lockfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"mcp-runtime/internal/hostfile"
)

// Version is the format that this release writes.
const Version = 1

const maxMiB = 64

// Beside returns the path of the lock file for a configuration file.
func Beside(configFile string) string { return filepath.Join(filepath.Dir(configFile), "lock.json") }

// With returns configuration files and their lock files, which need the same protection.
func With(configFiles []string) (all []string) {
	for _, file := range configFiles {
		all = append(all, file, Beside(file))
	}
	return all
}

// A File is a lock file's content. Entries stay raw, so that a writer keeps those that it does not know.
type File struct {
	Version int                                   `json:"version"`
	Pins    map[string]map[string]json.RawMessage `json:"pins"` // by section, then by name
}

// Read returns the file at path, which is empty if there is none.
func Read(path string) (File, error) {
	file := File{Version: Version}
	data, err := hostfile.Read(path, maxMiB)
	if errors.Is(err, os.ErrNotExist) {
		return file, nil
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file)
	}
	switch {
	case err != nil:
		return File{}, fmt.Errorf("cannot read %s: %w; mend it, or delete it to trust everything anew", path, err)
	case file.Version > Version:
		return File{}, fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade mcp-runtime", path, file.Version, Version)
	}
	return file, nil
}

// Get decodes an entry, and reports whether there is one.
func (f File) Get(section, name string, entry any) (bool, error) {
	raw, found := f.Pins[section][name]
	if !found {
		return false, nil
	}
	return true, json.Unmarshal(raw, entry)
}

// Set adds or replaces an entry.
func (f *File) Set(section, name string, entry any) (err error) {
	if f.Pins == nil {
		f.Pins = map[string]map[string]json.RawMessage{}
	}
	if f.Pins[section] == nil {
		f.Pins[section] = map[string]json.RawMessage{}
	}
	f.Pins[section][name], err = encode(entry, "")
	return err
}

func encode(value any, indent string) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	return out.Bytes(), err
}

// Update changes the file at path, whole or not at all, while no other process does.
func Update(path string, change func(*File) error) error {
	return hostfile.WithLock(filepath.Dir(path), func() error {
		file, err := Read(path)
		if err == nil {
			err = change(&file)
		}
		if err != nil {
			return err
		}
		data, err := encode(file, "  ")
		if err != nil {
			return err
		}
		return hostfile.Write(path, data)
	})
}
