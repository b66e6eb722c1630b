package session

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/shell"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

// storeVersion is the format of session.json.
const storeVersion = 1

// The modes of a workspace.
const (
	Live     = "live"
	Staged   = "staged"
	ReadOnly = "readonly"
)

// A Profile is what a person chose for a session. An empty field keeps what the session has.
type Profile struct {
	Agent string `json:"agent"`
	Mode  string `json:"mode"`
}

// Info describes a stored session.
type Info struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Caller    string `json:"caller"`
	Workspace string `json:"workspace"`
	Profile
	Lineage string    `json:"lineage,omitempty"` // for a subagent's: the IDs of those above it, each with a / after it
	Created time.Time `json:"created"`
	Used    time.Time `json:"used,omitzero"` // not stored: the history's own time
	Dir     string    `json:"-"`
}

// Key names the session in a call.
func (i Info) Key() call.SessionKey { return call.SessionKey{Caller: i.Caller, Name: i.Name} }

// quoteName returns the session's name as one word of a shell command.
func (i Info) quoteName() string {
	quoted, _ := syntax.Quote(i.Name, syntax.LangBash) // fails only on NUL, and then the ID serves
	return cmp.Or(quoted, i.ID)
}

// stored is session.json: what a session needs to go on in another process.
type stored struct {
	Version int `json:"version"`
	Info
	Sandbox string `json:"sandbox,omitempty"` // "", sandboxReady, or why the last one ended

	ClientDir string        `json:"client_dir,omitempty"` // the hooked client's folder at its last command
	Shell     *shell.Saved  `json:"shell,omitempty"`
	Allowed   []policy.Rule `json:"allowed,omitempty"` // approved for the session

	Skills map[string]string `json:"skills,omitempty"` // the copy of each that was loaded, by name

	Finished bool `json:"finished,omitempty"` // a subagent that has reported

	Task     *Task      `json:"task,omitempty"`
	Token    string     `json:"token_hash,omitempty"`
	Disk     storedDisk `json:"disk,omitzero"`
	Applying int        `json:"applying,omitempty"` // while an apply runs, the number of patches that it brings the host up to

	// Calls and Past sum up the history as far as Offset.
	Calls  int         `json:"calls"`
	Past   policy.Past `json:"past,omitempty"`
	Offset int64       `json:"offset"`

	Jobs    int                   `json:"jobs,omitempty"`    // how many were started
	Outputs map[string]outputFile `json:"outputs,omitempty"` // files of $OUTPUT_DIR that are artifacts
}

// A Place is where one session's files are, whether or not it exists.
type Place struct {
	ID, Dir, Socket string
}

// WorkspaceDir holds a workspace's sessions, and what they share.
func WorkspaceDir(dirs xdg.Dirs, workspace string) string {
	return filepath.Join(dirs.State, "workspaces", xdg.Key(workspace))
}

// GuardMemory is the file in which a workspace's guards remember its untracked secrets.
func GuardMemory(dirs xdg.Dirs, workspace string) string {
	return filepath.Join(WorkspaceDir(dirs, workspace), "secrets.json")
}

// storeGlob matches every session's undo store, relative to the state directory.
const storeGlob = "workspaces/*/sessions/*/" + workspace.StoreDirName

// SocketDir holds a socket for each session that a process owns.
func SocketDir(dirs xdg.Dirs) string { return filepath.Join(dirs.State, "owners") }

// Locate finds a session's place.
func Locate(dirs xdg.Dirs, workspace string, key call.SessionKey) Place {
	id := idOf(workspace, key)
	return Place{ID: id, Dir: filepath.Join(WorkspaceDir(dirs, workspace), "sessions", id), Socket: filepath.Join(SocketDir(dirs), id)}
}

func idOf(workspace string, key call.SessionKey) string {
	return xdg.Key(workspace, key.Caller, key.Name)
}

// InfoAt describes the session that is stored at a place.
func InfoAt(place Place) (Info, error) {
	s, err := readStored(place.Dir)
	return s.Info, err
}

func readStored(dir string) (stored, error) {
	var s stored
	file, err := xdg.Open(storedFile(dir), os.O_RDONLY)
	if err != nil {
		return s, err
	}
	defer file.Close()
	if err := json.NewDecoder(file).Decode(&s); err != nil {
		return s, fmt.Errorf("%s is damaged (%w); delete that file, and the session's history will still open", file.Name(), err)
	}
	if s.Version > storeVersion {
		return s, fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade mcp-runtime", file.Name(), s.Version, storeVersion)
	}
	s.Dir = dir
	return s, nil
}

func (s *stored) write() error {
	s.Version = storeVersion
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return hostfile.WriteUnsynced(storedFile(s.Dir), data)
}

// catchUp counts the calls that an owner recorded before it was killed.
func (s *stored) catchUp() error {
	if s.Past == nil {
		s.Past = policy.Past{}
	}
	for record, err := range history.Read(s.Dir, s.Offset) {
		if err != nil {
			return err
		}
		if s.Calls = max(s.Calls, record.Call); record.Kind == history.Start {
			s.Past[record.Tool]++
		}
	}
	return nil
}

// List returns the stored sessions of a workspace, or of all if it is empty, the last used first.
func List(dirs xdg.Dirs, workspace string) ([]Info, error) {
	parents := []string{WorkspaceDir(dirs, workspace)}
	if workspace == "" {
		parents = subfolders(filepath.Dir(parents[0]))
	}
	var sessions []Info
	var failures error
	for _, parent := range parents {
		for _, dir := range subfolders(filepath.Join(parent, "sessions")) {
			if s, err := readStored(dir); err == nil {
				s.Used = history.Modified(dir)
				sessions = append(sessions, s.Info)
			} else if !errors.Is(err, os.ErrNotExist) {
				failures = errors.Join(failures, err)
			}
		}
	}
	slices.SortFunc(sessions, func(a, b Info) int { return b.Used.Compare(a.Used) })
	return sessions, failures
}

func subfolders(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // none yet
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// Find returns the stored session with a name or ID, or for "" the one last used.
func Find(dirs xdg.Dirs, workspace, name string) (Info, error) {
	if s, err := readStored(Locate(dirs, workspace, call.SessionKey{Caller: call.Owner, Name: name}).Dir); !errors.Is(err, os.ErrNotExist) {
		return s.Info, err
	}
	sessions, err := List(dirs, workspace)
	for _, info := range sessions {
		if name == "" && !info.isCompanion() && !info.isUpstreamWrites() && !isControl(info.Name) && info.Lineage == "" || name == info.Name || name == info.ID {
			return info, nil
		}
	}
	if index := slices.IndexFunc(sessions, Info.isUpstreamWrites); name == "" && index >= 0 {
		return sessions[index], nil
	}
	if name == "" {
		return Info{}, errors.Join(fmt.Errorf("%s has no session yet; `mcp-runtime sessions --all` lists those of other workspaces", workspace), err)
	}
	return Info{}, errors.Join(fmt.Errorf("%s has no session %q; `mcp-runtime sessions` lists them", workspace, name), err)
}

func lock(dir string) (*os.File, error) {
	file, err := xdg.TryLock(lockFile(dir))
	// If gc has just removed dir, the caller retries as it does when an owner exits.
	if errors.Is(err, xdg.ErrLocked) || errors.Is(err, os.ErrNotExist) {
		return nil, ErrOwnedElsewhere
	} else if err != nil {
		return nil, fmt.Errorf("cannot keep the session's history, so nothing ran: %w", err)
	}
	if !isCurrentLock(file, dir) {
		file.Close()
		return nil, ErrOwnedElsewhere
	}
	return file, nil
}

func lockFile(dir string) string { return filepath.Join(dir, "lock") }

// isCurrentLock reports whether file is still the lock file of dir. A lock on
// a file that was removed between open and flock excludes no other process.
func isCurrentLock(file *os.File, dir string) bool {
	opened, openedErr := file.Stat()
	current, currentErr := os.Lstat(lockFile(dir))
	return openedErr == nil && currentErr == nil && os.SameFile(opened, current)
}

func (s *stored) clear() { s.Shell, s.Allowed, s.Sandbox, s.ClientDir = nil, nil, "", "" }

// Clear is [Session.Reset] for a session that no process owns.
func Clear(info Info) error {
	held, err := lock(info.Dir)
	if err != nil && !isStored(info.Dir) {
		return fmt.Errorf("session %q has been removed", info.Name)
	} else if err != nil {
		return err
	}
	defer held.Close()
	s, err := readStored(info.Dir)
	if err != nil {
		return err
	}
	s.clear()
	return s.write()
}

// ByID returns a stored session of any workspace.
func ByID(dirs xdg.Dirs, id string) (Info, error) {
	for _, parent := range subfolders(filepath.Dir(WorkspaceDir(dirs, ""))) {
		if s, err := readStored(filepath.Join(parent, "sessions", filepath.Base(id))); err == nil {
			return s.Info, nil
		}
	}
	return Info{}, os.ErrNotExist
}
