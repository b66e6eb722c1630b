package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

var (
	// ErrNoProjectFile is returned by [ReviewProject] when there is nothing to trust.
	ErrNoProjectFile = errors.New("the project has no " + ProjectFile + ", agents or skills")
	// ErrUntrusted is why a project's skill or plugin is disabled.
	ErrUntrusted = errors.New("it is the project's, and is new or has changed; the user can review it with `mcp-runtime trust`")
)

// A Review is a project's configuration as it was shown to a person.
type Review struct {
	File    string
	Hash    string   // SHA-256 of the bytes that Grants describes
	Grants  []string // what trusting it turns on, a line each, safe to print
	Trusted bool     // these bytes are trusted already
	Plugins map[string]Plugin

	options          Options
	folders, earlier TrustedFolders
}

// A Folder is a project's skill or plugin. Each is trusted by itself, so that a change disables no other.
type Folder struct {
	Dir, Hash   string
	Description string
}

// Add puts a folder among what is shown and trusted.
func (r *Review) Add(folder Folder) {
	state := ""
	if !r.earlier.Has(folder.Dir, folder.Hash) {
		state, r.Trusted = " (new or changed)", false
	}
	r.folders[folder.Dir] = folder.Hash
	r.Grants = append(r.Grants, printable.Line(fmt.Sprintf("%s, sha256 %.12s%s: %s", folder.Dir, folder.Hash, state, folder.Description)))
}

// ReviewProject reads a project's configuration and describes what it, and the folders, grant.
func ReviewProject(options Options, folders ...Folder) (_ *Review, err error) {
	if options.Workspace, err = canonical(options.Workspace); err != nil {
		return nil, err
	}
	home, _ := os.UserHomeDir() // without one, only a path with ~ fails
	text, origin, err := readProject(options.Workspace, home)
	if beneath.Missing(err) && origin.Profiles == nil && len(folders) == 0 {
		return nil, ErrNoProjectFile
	} else if err != nil && !beneath.Missing(err) {
		return nil, err
	}
	if user, err := Open(Options{UserFile: options.UserFile, UserAgents: options.UserAgents}); err == nil { // else the next command reports it
		origin.Agents = user.user.config.Agents
	}
	project, err := Parse(text, origin)
	if err != nil {
		return nil, err
	}
	review := &Review{
		File: origin.File, Hash: projectDigest(text, origin.Profiles), Plugins: project.Plugins,
		Grants:  merge(new(Config), project, false, Limits{}).Withheld,
		options: options, folders: TrustedFolders{}, earlier: options.TrustedFolders(),
	}
	review.Trusted = options.trustRecord().Config == review.Hash
	for _, folder := range folders {
		review.Add(folder)
	}
	for _, r := range project.Rules {
		if r.Action == policy.Ask {
			review.Grants = append(review.Grants, printable.Line(fmt.Sprintf("rule on line %d: %s, even where your own rules deny", r.Line, r)))
		}
	}
	return review, nil
}

const trustVersion = 1

type trustRecord struct {
	Version   int    `json:"version"`
	Workspace string `json:"workspace"`     // for people; the file's name is what counts
	Config    string `json:"config_sha256"` // with its profiles

	Folders map[string]string `json:"folders,omitempty"` // hashes by path
}

// Trust records the bytes that were reviewed, whatever the file holds by now.
func (r *Review) Trust() error {
	if r.options.StateDir == "" {
		return errors.New("there is no state folder in which to record trust; set HOME or XDG_STATE_HOME")
	}
	record := trustRecord{trustVersion, r.options.Workspace, r.Hash, r.folders}
	if err := xdg.WriteJSON(trustPath(r.options.StateDir, r.options.Workspace), record); err != nil {
		return fmt.Errorf("record trust: %w", err)
	}
	return nil
}

// Distrust forgets the trust given to a project, if any was.
func Distrust(options Options) error {
	workspace, err := canonical(options.Workspace)
	if err != nil {
		return err
	}
	if err := os.Remove(trustPath(options.StateDir, workspace)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func trustPath(stateDir, workspace string) string {
	if stateDir == "" {
		return ""
	}
	return filepath.Join(stateDir, "trust", digest([]byte(workspace))+".json")
}

func projectDigest(text []byte, profiles []Profile) string {
	hash := digest(text)
	for _, p := range profiles {
		hash = digest(fmt.Appendf(nil, "\x00%s %q %q", hash, filepath.Base(p.File), p.Text)) // no configuration starts with a NUL
	}
	return hash
}

// trustRecord takes a record that it cannot read, or of another version, for none.
func (o Options) trustRecord() (record trustRecord) {
	name := trustPath(o.StateDir, o.Workspace)
	file, err := os.OpenFile(name, hostfile.ReadFlags|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return record
	}
	if data, err := readRegular(file, name); err != nil || json.Unmarshal(data, &record) != nil || record.Version != trustVersion {
		return trustRecord{}
	}
	return record
}

// TrustedFolders are the hashes of the project's folders that the user has trusted, by path.
type TrustedFolders map[string]string

// TrustedFolders reads them. The workspace's path must be real.
func (o Options) TrustedFolders() TrustedFolders { return o.trustRecord().Folders }

// Has reports whether a folder is trusted with that hash.
func (t TrustedFolders) Has(dir, hash string) bool { return hash != "" && t[dir] == hash }
