// Package clientconfig finds, reads and edits the configuration files of MCP
// clients. An edit touches only the bytes of the setting that it changes, and
// a [Journal] can take it back.
package clientconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/rawjson"
)

// MaxBytes is the largest file that is read. Claude Code's grows with its history.
const MaxBytes = 64 << 20

const byteOrderMark = "\xef\xbb\xbf"

// A Key leads from a file's root to a setting.
type Key []string

// Child is the key of the setting name inside k.
func (k Key) Child(name string) Key { return append(slices.Clip(k), name) }

func (k Key) String() string { return strings.Join(k, ".") }

func (k Key) parent() Key { return k[:len(k)-1] }

func (k Key) within(outer Key) bool {
	return len(k) >= len(outer) && slices.Equal(k[:len(outer)], outer)
}

// A syntax edits text in one file format. Its caller checks every result by decoding it.
type syntax interface {
	decode(text []byte) (map[string]any, error)
	set(text []byte, key Key, value json.RawMessage) ([]byte, error)
	delete(text []byte, key Key) ([]byte, error)
	// append and remove change the list at key, which exists.
	append(text []byte, key Key, value json.RawMessage) ([]byte, error)
	remove(text []byte, key Key, index int) ([]byte, error)
}

// A File is a client's file in memory: TOML if its name says so, and otherwise
// JSON with comments. Nothing is written until [Journal.Save].
type File struct {
	Path string

	syntax   syntax
	onDisk   []byte // nil if there is no file
	mark     []byte // a byte order mark, which is no part of text
	text     []byte
	settings map[string]any
	edits    []edit // since it was read or saved
}

// Open reads a file. A missing one is empty; one that cannot be parsed is an error.
func Open(path string) (*File, error) {
	f := &File{Path: path, syntax: jsonSyntax{}}
	if filepath.Ext(path) == ".toml" {
		f.syntax = tomlSyntax{}
	}
	var err error
	if f.onDisk, err = Read(path); err != nil {
		return nil, err
	}
	if bytes.HasPrefix(f.onDisk, []byte("\xff\xfe")) || bytes.HasPrefix(f.onDisk, []byte("\xfe\xff")) {
		return nil, fmt.Errorf("%s is UTF-16; save it as UTF-8", path)
	}
	f.text = bytes.TrimPrefix(f.onDisk, []byte(byteOrderMark))
	f.mark = f.onDisk[:len(f.onDisk)-len(f.text)]
	if f.settings, err = f.syntax.decode(f.text); err != nil {
		return nil, fmt.Errorf("%s cannot be parsed; repair it first: %w", path, err)
	}
	return f, nil
}

// Read returns a client's file as it is, or nil if there is none.
func Read(path string) ([]byte, error) {
	data, err := hostfile.Read(path, MaxBytes>>20)
	if beneath.Missing(err) {
		return nil, nil
	}
	return data, err
}

// Exists reports whether the file is on disk.
func (f *File) Exists() bool { return f.onDisk != nil }

// Changed reports whether there is anything to save.
func (f *File) Changed() bool { return len(f.edits) > 0 }

// Changes describes the unsaved edits, one a line. It never shows an old value, which may be a secret.
func (f *File) Changes() []string {
	var lines []string
	for _, e := range f.edits {
		lines = append(lines, e.String())
	}
	return lines
}

// Get decodes the setting at key into target, as encoding/json would, and reports whether there is one.
func (f *File) Get(key Key, target any) (bool, error) {
	value, found := lookup(f.settings, key)
	if !found {
		return false, nil
	}
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, target)
	}
	if err != nil {
		return true, fmt.Errorf("%s: %s has an unexpected form: %w", f.Path, key, err)
	}
	return true, nil
}

// Set gives key a value, which is marshalled as JSON, and makes its parents.
func (f *File) Set(key Key, value any) error {
	raw, wanted, err := encode(value)
	if err != nil {
		return err
	}
	old, found := lookup(f.settings, key)
	if found && same(old, wanted) {
		return nil
	}
	e := edit{Kind: editSet, Key: key, Value: raw, Existing: f.existing(key)}
	if found {
		if e.Old, _, err = encode(old); err != nil {
			return err
		}
	}
	text, err := f.syntax.set(f.text, key, raw)
	return f.accept(e, text, err, with(f.settings, key, wanted))
}

// Delete removes the setting at key, if there is one.
func (f *File) Delete(key Key) error {
	old, found := lookup(f.settings, key)
	if !found {
		return nil
	}
	raw, _, err := encode(old)
	if err != nil {
		return err
	}
	text, err := f.syntax.delete(f.text, key)
	return f.accept(edit{Kind: editDelete, Key: key, Old: raw}, text, err, with(f.settings, key, absent{}))
}

// Append adds a value to the list at key, unless it is there already.
func (f *File) Append(key Key, value any) error {
	raw, wanted, err := encode(value)
	if err != nil {
		return err
	}
	list, index, err := f.find(key, wanted)
	if err != nil || index >= 0 {
		return err
	}
	var text []byte
	if list == nil {
		text, err = f.syntax.set(f.text, key, slices.Concat([]byte("["), raw, []byte("]")))
	} else {
		text, err = f.syntax.append(f.text, key, raw)
	}
	e := edit{Kind: editAppend, Key: key, Value: raw, Existing: f.existing(key)}
	return f.accept(e, text, err, with(f.settings, key, append(slices.Clip(list), wanted)))
}

// Remove takes a value out of the list at key, if it is there.
func (f *File) Remove(key Key, value any) error {
	raw, unwanted, err := encode(value)
	if err != nil {
		return err
	}
	list, index, err := f.find(key, unwanted)
	if err != nil || index < 0 {
		return err
	}
	text, err := f.syntax.remove(f.text, key, index)
	rest := slices.Delete(slices.Clone(list), index, index+1)
	return f.accept(edit{Kind: editRemove, Key: key, Old: raw}, text, err, with(f.settings, key, rest))
}

// find returns the list at key, nil if there is none, and where value is in it.
func (f *File) find(key Key, value any) ([]any, int, error) {
	setting, found := lookup(f.settings, key)
	list, isList := setting.([]any)
	if found && !isList {
		return nil, -1, fmt.Errorf("%s: %s is not a list; repair it first", f.Path, key)
	}
	return list, slices.IndexFunc(list, func(element any) bool { return same(element, value) }), nil
}

// existing counts the leading parts of key that are there.
func (f *File) existing(key Key) int {
	for n := len(key); n > 0; n-- {
		if _, found := lookup(f.settings, key[:n]); found {
			return n
		}
	}
	return 0
}

// accept takes text as the file's, if it means exactly what was wanted.
func (f *File) accept(e edit, text []byte, err error, wanted map[string]any) error {
	var settings map[string]any
	if err == nil {
		settings, err = f.syntax.decode(text)
	}
	// TOML has no text for a table that only its children implied.
	if err == nil && !same(settings, wanted) && !same(withoutEmpty(settings, e.Key.parent()), withoutEmpty(wanted, e.Key.parent())) {
		err = errors.New("other settings would change with it")
	}
	if err != nil {
		return fmt.Errorf("%s: cannot change %s, so change it by hand: %w", f.Path, e.Key, err)
	}
	e.Splice = spliceBetween(f.text, text)
	f.text, f.settings, f.edits = text, settings, append(f.edits, e)
	return nil
}

// write replaces the file whole, keeping its mode, its owner and any link to it.
func (f *File) write() error {
	if now, err := Read(f.Path); err != nil || !bytes.Equal(now, f.onDisk) {
		return errors.Join(err, fmt.Errorf("%s changed meanwhile, and was left alone; try again", f.Path))
	}
	target, mode, uid, gid := f.Path, fs.FileMode(0o600), -1, -1
	if _, err := os.Lstat(f.Path); err == nil {
		var status unix.Stat_t
		if target, err = filepath.EvalSymlinks(f.Path); err != nil {
			return err
		}
		if err := errors.Join(unix.Stat(target, &status), unix.Access(target, unix.W_OK)); err != nil {
			return fmt.Errorf("%s cannot be written: %w", f.Path, err)
		}
		mode, uid, gid = fs.FileMode(status.Mode).Perm(), int(status.Uid), int(status.Gid)
	}
	if err := hostfile.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	content := append(append([]byte{}, f.mark...), f.text...)
	if err := hostfile.Replace(target, func(draft *os.File) error {
		_, err := draft.Write(content)
		return errors.Join(err, draft.Chown(uid, gid), draft.Chmod(mode))
	}); err != nil {
		return err
	}
	f.onDisk, f.edits = content, nil
	return nil
}

// encode returns value as compact JSON, and as that JSON decodes.
func encode(value any) (raw json.RawMessage, decoded any, err error) {
	if raw, err = rawjson.Marshal(value); err != nil {
		return nil, nil, err
	}
	err = decodeJSON(raw, &decoded)
	return raw, decoded, err
}

// decodeJSON keeps numbers as they are written.
func decodeJSON(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(target)
}

func same(a, b any) bool { return reflect.DeepEqual(a, b) }
