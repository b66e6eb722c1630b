package clientconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

const journalVersion = 1

const (
	editSet    = "set"
	editDelete = "delete"
	editAppend = "append"
	editRemove = "remove"
)

// An edit is one change, with both ways to take it back: by its bytes, if the
// file is as it was left, and otherwise by its meaning. It holds nothing of the
// rest of the file, where the client may keep its keys.
type edit struct {
	Kind     string          `json:"kind"`
	Key      Key             `json:"key"`
	Value    json.RawMessage `json:"value,omitempty"`
	Old      json.RawMessage `json:"old,omitempty"`
	Existing int             `json:"existing,omitempty"` // how many parts of Key were there before
	Splice   splice          `json:"splice"`
}

func (e edit) String() string {
	switch e.Kind {
	case editSet:
		return fmt.Sprintf("set %s to %s", e.Key, e.Value)
	case editAppend:
		return fmt.Sprintf("added to %s: %s", e.Key, e.Value)
	case editRemove:
		return fmt.Sprintf("removed an entry of %s", e.Key)
	}
	return fmt.Sprintf("removed %s", e.Key)
}

// A splice turns the text whose digest is After back into the one before.
type splice struct {
	After  string `json:"after"`
	Offset int    `json:"offset"`
	Length int    `json:"length"`
	Old    []byte `json:"old,omitempty"`
}

func spliceBetween(before, after []byte) splice {
	head, tail, shorter := 0, 0, min(len(before), len(after))
	for head < shorter && before[head] == after[head] {
		head++
	}
	for head+tail < shorter && before[len(before)-1-tail] == after[len(after)-1-tail] {
		tail++
	}
	return splice{xdg.Key(string(after)), head, len(after) - head - tail, before[head : len(before)-tail]}
}

// A Journal saves files, and remembers how to take the changes back.
type Journal struct {
	StateDir string
	Purpose  string // such as "install codex": each purpose is reverted on its own
}

type journalEntry struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	Created bool   `json:"created"`
	Edits   []edit `json:"edits"`
}

func (j Journal) pathFor(file string) string {
	return filepath.Join(j.StateDir, "clients", xdg.Key(j.Purpose, file)+".json")
}

func (j Journal) load(file string) (entry journalEntry, err error) {
	data, err := os.ReadFile(j.pathFor(file))
	if errors.Is(err, fs.ErrNotExist) {
		return journalEntry{Version: journalVersion, Path: file}, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &entry)
	}
	if err == nil && entry.Version != journalVersion {
		err = fmt.Errorf("its version is %d, not %d", entry.Version, journalVersion)
	}
	if err == nil && slices.ContainsFunc(entry.Edits, func(e edit) bool { return len(e.Key) == 0 || min(e.Splice.Offset, e.Splice.Length) < 0 }) {
		err = errors.New("it is damaged")
	}
	if err != nil {
		return entry, fmt.Errorf("the record of changes to %s cannot be read; delete %s to go on without it: %w", file, j.pathFor(file), err)
	}
	return entry, nil
}

// Save writes f if it has changed, and adds its edits to those that [Journal.Revert] takes back.
func (j Journal) Save(f *File) error {
	if !f.Changed() {
		return nil
	}
	entry, err := j.load(f.Path)
	if err != nil {
		return err
	}
	before := entry
	entry.Created, entry.Edits = entry.Created || !f.Exists(), append(entry.Edits, f.edits...)
	if err := j.store(entry); err != nil {
		return err
	}
	if err := f.write(); err != nil {
		return errors.Join(err, j.store(before))
	}
	return nil
}

func (j Journal) store(entry journalEntry) error {
	path := j.pathFor(entry.Path)
	if len(entry.Edits) == 0 {
		return os.RemoveAll(path)
	}
	data, _, err := encode(entry)
	if err := errors.Join(err, xdg.MakePrivateDurable(filepath.Dir(path))); err != nil {
		return err
	}
	return hostfile.Write(path, data)
}

// Revert takes back all that was saved to the file at path, and says what it did.
// If nothing else has changed the file, it is again what it was, byte for byte.
// Otherwise later changes stay, also those to a setting that was saved here.
// If given, tidy may then make further edits, which are not recorded.
func (j Journal) Revert(path string, tidy func(*File) error) (changes []string, err error) {
	entry, err := j.load(path)
	if err != nil {
		return nil, err
	}
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	for _, e := range slices.Backward(entry.Edits) {
		before := f.text
		if err := f.takeBack(e); err != nil {
			return nil, err
		}
		if !bytes.Equal(before, f.text) {
			changes = append(changes, e.inverse())
		}
	}
	if f.edits = nil; tidy != nil {
		if err := tidy(f); err != nil {
			return nil, err
		}
	}
	changes = append(changes, f.Changes()...)
	switch rest := string(bytes.Join(bytes.Fields(f.text), nil)); {
	case entry.Created && f.Exists() && (rest == "" || rest == "{}"):
		err = os.Remove(path)
	case len(changes) > 0:
		err = f.write()
	}
	if err != nil {
		return nil, err
	}
	return changes, j.store(journalEntry{Path: path})
}

func (e edit) inverse() string {
	switch {
	case e.Old != nil:
		return fmt.Sprintf("restored %s", e.Key)
	case e.Kind == editAppend:
		return fmt.Sprintf("removed from %s: %s", e.Key, e.Value)
	}
	return fmt.Sprintf("removed %s", e.Key)
}

func (f *File) takeBack(e edit) (err error) {
	if s := e.Splice; s.After == xdg.Key(string(f.text)) && s.Offset+s.Length <= len(f.text) {
		f.text = replace(f.text, s.Offset, s.Offset+s.Length, string(s.Old))
		f.settings, err = f.syntax.decode(f.text)
		return err
	}
	now, found := lookup(f.settings, e.Key)
	switch e.Kind {
	case editRemove:
		return f.Append(e.Key, e.Old)
	case editDelete:
		if found {
			return nil
		}
		return f.Set(e.Key, e.Old)
	case editAppend:
		err = f.Remove(e.Key, e.Value)
	case editSet:
		if _, saved, _ := encode(e.Value); !found || !same(now, saved) {
			return nil
		}
		if e.Old != nil {
			return f.Set(e.Key, e.Old)
		}
		err = f.Delete(e.Key)
	}
	for key := e.Key; err == nil && len(key) > e.Existing; key = key.parent() {
		if value, _ := lookup(f.settings, key); isEmpty(value) {
			err = f.Delete(key)
		}
	}
	return err
}
