// Package importer moves a client's MCP servers into the runtime's configuration, and back.
package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

const recordVersion = 1

// An Import is one client's servers, on their way to the user's configuration.
type Import struct {
	Client     clientconfig.Client
	Dirs       xdg.Dirs
	Workspace  string // empty if the current folder is no project
	Project    bool   // also take the list that is kept in the project
	ConfigFile string
}

// A record is what Undo needs, besides the client's journal.
type record struct {
	Version int        `json:"version"`
	Lists   []string   `json:"lists"` // the client's files
	Names   []string   `json:"names"` // of the servers that were moved
	Added   []addition `json:"added"`
}

// An addition is text that was put into a configuration.
type addition struct {
	File string `json:"file"`
	Name string `json:"name,omitempty"` // empty for the key mcpServers itself
	Text string `json:"text"`
	// Entry is kept so that the text can be written again with more in it.
	Entry entry `json:"entry"`
}

func (i Import) recordPath() string {
	return filepath.Join(i.Dirs.State, "clients", "import-"+string(i.Client)+".json")
}

func (i Import) journal() clientconfig.Journal {
	return clientconfig.Journal{StateDir: i.Dirs.State, Purpose: "import " + string(i.Client)}
}

func (i Import) load() (r record, err error) {
	data, err := os.ReadFile(i.recordPath())
	if errors.Is(err, os.ErrNotExist) {
		return record{Version: recordVersion}, nil
	} else if err != nil || json.Unmarshal(data, &r) != nil || r.Version != recordVersion {
		return r, fmt.Errorf("the record of an earlier import cannot be read; delete %s to go on without it", i.recordPath())
	}
	return r, nil
}

func readConfig(path string) ([]byte, error) {
	text, err := hostfile.Read(path, config.MaxFileBytes>>20)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

// writeConfig keeps a link, and makes the file private, since entries may hold keys.
func writeConfig(path string, text []byte) error {
	path = hostfile.Target(path)
	if err := hostfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return hostfile.Write(path, text)
}

func (i Import) lists() []clientconfig.ServerList {
	lists := []clientconfig.ServerList{i.Client.UserServers(i.Dirs.Home)}
	if local, ok := i.Client.LocalServers(i.Dirs.Home, i.Workspace); ok && i.Workspace != "" {
		lists = append(lists, local)
	}
	if i.Workspace != "" {
		lists = append(lists, i.Client.ProjectServers(i.Workspace))
	}
	return lists
}

// A mover holds an import's edits until all are known to be sound.
type mover struct {
	Import
	record record
	text   []byte
	known  map[string]config.Server
	files  []*clientconfig.File
	moved  []string
	notes  []string
}

// Move returns the names of the servers that it moved, and lines for the user.
func (i Import) Move() (moved, notes []string, err error) {
	m := &mover{Import: i}
	if m.record, err = i.load(); err != nil {
		return nil, nil, err
	}
	if m.text, err = readConfig(i.ConfigFile); err != nil {
		return nil, nil, err
	}
	if m.known, err = m.parse(m.text); err != nil {
		return nil, nil, err
	}
	for _, list := range i.lists() {
		if err := m.moveList(list); err != nil {
			return nil, nil, err
		}
	}
	if len(m.moved) == 0 {
		return nil, m.notes, nil
	}
	// In this order, a failure leaves a server in both places and never in neither.
	m.record.Names = append(m.record.Names, m.moved...)
	if err := xdg.WriteJSON(i.recordPath(), m.record); err != nil {
		return nil, nil, err
	}
	err = writeConfig(i.ConfigFile, m.text)
	for _, file := range m.files {
		if err == nil {
			err = i.journal().Save(file)
		}
	}
	return m.moved, m.notes, err
}

func (i Import) parse(text []byte) (map[string]config.Server, error) {
	profiles, err := config.UserProfiles(i.Dirs.Agents()) // which its rules may name
	if err != nil {
		return nil, err
	}
	parsed, err := config.Parse(text, config.Origin{File: i.ConfigFile, Home: i.Dirs.Home, Profiles: profiles})
	if err != nil {
		return nil, err
	}
	return parsed.Servers, nil
}

func (m *mover) note(format string, args ...any) {
	m.notes = append(m.notes, fmt.Sprintf(format, args...))
}

func (m *mover) moveList(list clientconfig.ServerList) error {
	at := slices.IndexFunc(m.files, func(file *clientconfig.File) bool { return file.Path == list.Path })
	if at < 0 {
		file, err := clientconfig.Open(list.Path)
		if err != nil {
			return err
		}
		at, m.files = len(m.files), append(m.files, file)
	}
	servers, err := list.Servers(m.files[at])
	inProject := m.Workspace != "" && list.Path == m.Client.ProjectServers(m.Workspace).Path
	for _, server := range servers {
		if clienthook.IsOurs(server) || server.Name == clienthook.ServerName {
			continue
		}
		e, dropped, problem := entryFor(m.Client, server)
		if problem == nil && inProject && !m.Project {
			problem = errors.New("it came with the project; if you trust it, add --project")
		}
		if problem == nil {
			problem = m.add(server.Name, e)
		}
		if problem != nil {
			m.note("%s stays in %s: %v", server.Name, list.Path, problem)
			continue
		}
		if err := list.Remove(m.files[at], server.Name); err != nil {
			return err
		}
		if m.moved = append(m.moved, server.Name); !slices.Contains(m.record.Lists, list.Path) {
			m.record.Lists = append(m.record.Lists, list.Path)
		}
		if m.note("%s moved from %s to %s", server.Name, list.Path, m.ConfigFile); len(dropped) > 0 {
			m.note("  without %s", strings.Join(dropped, ", "))
		}
	}
	return err
}

// add puts an entry into the text, unless the same server is there from another client.
func (m *mover) add(name string, e entry) error {
	if other, taken := m.known[name]; taken {
		if other.Command == e.Command && other.URL == e.URL && slices.Equal(other.Args, e.Args) && fmt.Sprint(other.Env, other.Headers) == fmt.Sprint(e.Env, e.Headers) {
			return nil
		}
		return errors.New("the configuration has another server of that name; rename one")
	}
	text, added, err := insert(m.text, name, e)
	if err != nil {
		return fmt.Errorf("%s: %w", m.ConfigFile, err)
	}
	known, err := m.parse(text)
	if _, there := known[name]; err != nil || !there || len(known) != len(m.known)+1 {
		return errors.Join(errors.New("it could not be added to the configuration; copy it there by hand"), err)
	}
	if m.text, m.known = text, known; len(added) > 1 {
		m.record.Added = append(m.record.Added, addition{File: m.ConfigFile, Text: added[0]})
	}
	m.record.Added = append(m.record.Added, addition{m.ConfigFile, name, added[len(added)-1], e})
	return nil
}

// MarkReadOnly gives a server that has just been moved its read_only list.
func (i Import) MarkReadOnly(name string, tools []string) (err error) {
	m := &mover{Import: i}
	if m.record, err = i.load(); err != nil {
		return err
	}
	at := slices.IndexFunc(m.record.Added, func(a addition) bool { return a.Name == name && a.File == i.ConfigFile })
	text, err := readConfig(i.ConfigFile)
	if at < 0 || err != nil || !bytes.Contains(text, []byte(m.record.Added[at].Text)) {
		return errors.Join(fmt.Errorf("the entry of %s is not as it was imported; add read_only by hand", name), err)
	}
	old := m.record.Added[at]
	for _, tool := range tools {
		if !strings.ContainsAny(tool, `*?[\`) { // a server's name for a tool must not become a glob
			old.Entry.ReadOnly = append(old.Entry.ReadOnly, tool)
		}
	}
	m.text, m.record.Added = bytes.Replace(text, []byte(old.Text), nil, 1), slices.Delete(m.record.Added, at, at+1)
	if m.known, err = m.parse(m.text); err != nil {
		return err
	}
	if err := m.add(name, old.Entry); err != nil {
		return err
	}
	return errors.Join(xdg.WriteJSON(i.recordPath(), m.record), writeConfig(i.ConfigFile, m.text))
}

// Undo gives the client its servers back, and removes the entries that nobody has edited since.
func (i Import) Undo() (notes []string, err error) {
	r, err := i.load()
	if err != nil {
		return nil, err
	}
	for _, path := range r.Lists {
		changes, err := i.journal().Revert(path, nil)
		if err != nil {
			return notes, err
		}
		for _, change := range changes {
			notes = append(notes, path+": "+change)
		}
	}
	for _, added := range slices.Backward(r.Added) {
		note, err := i.remove(added)
		if err != nil {
			return notes, err
		} else if note != "" {
			notes = append(notes, note)
		}
	}
	return notes, os.RemoveAll(i.recordPath())
}

// remove takes an addition out again, if that takes nothing else with it.
func (i Import) remove(added addition) (note string, err error) {
	text, err := readConfig(added.File)
	if err != nil {
		return "", err
	}
	shorter := bytes.Replace(text, []byte(added.Text), nil, 1)
	before, _ := i.parse(text)
	after, parseErr := i.parse(shorter)
	_, there := before[added.Name]
	delete(before, added.Name)
	if parseErr == nil && len(shorter) < len(text) && maps.EqualFunc(before, after, func(a, b config.Server) bool { return reflect.DeepEqual(a, b) }) && !i.isShared(added.Name) {
		return "", writeConfig(added.File, shorter)
	} else if there {
		note = fmt.Sprintf("%s: %s has been edited or is used by another client, and stays there too", added.File, added.Name)
	}
	return note, nil
}

// isShared reports whether another client has handed over the same server.
func (i Import) isShared(name string) bool {
	return slices.ContainsFunc(clientconfig.Names(), func(client string) bool {
		other, _ := Import{Client: clientconfig.Client(client), Dirs: i.Dirs}.load()
		return client != string(i.Client) && slices.Contains(other.Names, name)
	})
}
