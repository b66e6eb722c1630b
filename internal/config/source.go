package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/hostfile"
)

// Options say where configuration is found.
type Options struct {
	UserFile         string // empty means there is none
	UserFileRequired bool   // its absence is an error, as when it was named with --config
	UserAgents       string // the folder of the user's Markdown profiles; empty means there is none
	Workspace        string // empty means there is no project
	StateDir         string // where trust is recorded; empty means nothing is trusted

	// DefaultLimits are the limits that hold where the user sets none. An
	// untrusted project may go below them. Where one is zero, it needs trust.
	DefaultLimits Limits
}

// FileFor returns the project's file or the user's, whether or not it exists.
func (o Options) FileFor(project bool) string {
	if project {
		return projectPath(o.Workspace)
	}
	return o.UserFile
}

// A Source keeps the configuration current. It is safe for concurrent use.
type Source struct {
	options     Options
	home        string
	watched     [3]string // the user's file, the project's, and the record of trust
	profileDirs [2]string // the user's and the project's

	mu            sync.Mutex        // guards the rest
	stamps        [5]hostfile.Stamp // of watched, and of the two folders of profiles
	searchedAt    time.Time         // when absent folders of profiles were last looked for
	settled       bool              // the stamps can be relied on
	user, project layer
	trusted       bool
	loaded        *Loaded
	err           error
}

// A layer is the last good state of one file.
type layer struct {
	text     []byte
	exists   bool
	profiles []Profile
	config   *Config
}

// Open reads the configuration. It fails if that is broken, since there is no
// earlier one to keep.
func Open(options Options) (*Source, error) {
	s := &Source{options: options}
	s.home, _ = os.UserHomeDir() // without one, only a path with ~ fails
	s.watched[0], s.profileDirs[0] = options.UserFile, options.UserAgents
	if options.Workspace != "" {
		workspace, err := canonical(options.Workspace)
		if err != nil {
			return nil, err
		}
		s.options.Workspace, s.profileDirs[1] = workspace, projectAgents(workspace)
		s.watched[1], s.watched[2] = projectPath(workspace), trustPath(options.StateDir, workspace)
	}
	if _, err := s.Current(); err != nil {
		return nil, err
	}
	return s, nil
}

func canonical(workspace string) (string, error) {
	abs, err := filepath.Abs(workspace)
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	}
	return abs, nil
}

func projectPath(workspace string) string { return filepath.Join(workspace, ProjectFile) }

// Current returns the configuration as the files now have it: the same pointer
// for as long as they are unchanged. While a file is broken, its last good
// content stays in force and the error is returned as well.
func (s *Source) Current() (*Loaded, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stamps := s.stampFiles()
	if s.settled && stamps == s.stamps {
		return s.loaded, s.err
	}
	// An editor empties a file, or moves it away, before it writes the new text.
	// Reading at that moment would drop every rule for a call.
	for try := 0; s.loaded != nil && stamps != s.stamps && try < maxSettleTries; try++ {
		time.Sleep(hostfile.SettleTime)
		s.stamps, stamps = stamps, s.stampFiles()
	}
	now := time.Now()
	s.stamps, s.settled = stamps, !slices.ContainsFunc(stamps[:], func(s hostfile.Stamp) bool { return !s.SettledBy(now) })
	s.reload()
	if _, inFile := errors.AsType[*Error](s.err); s.err != nil && !inFile {
		s.settled = false // such as running out of descriptors, which passes with no change to the file
	}
	return s.loaded, s.err
}

// Last is what Current last returned. It spares a look at the files where nothing is decided by it.
func (s *Source) Last() *Loaded {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loaded
}

const maxSettleTries = 5

// Latest is Current, and also finds a folder of profiles that was made within the last second.
func (s *Source) Latest() (*Loaded, error) {
	s.mu.Lock()
	s.searchedAt = time.Time{}
	s.mu.Unlock()
	return s.Current()
}

func (s *Source) stampFiles() (stamps [5]hostfile.Stamp) {
	stamps[0], stamps[1] = hostfile.StampOf(s.watched[0]), hostfile.StampOf(s.watched[1])
	// Few have profiles, and every call comes by here.
	search := time.Since(s.searchedAt) > time.Second
	if search {
		s.searchedAt = time.Now()
	}
	for i, dir := range s.profileDirs {
		if dir != "" && (search || s.stamps[3+i] != hostfile.Stamp{}) {
			stamps[3+i] = hostfile.StampOfAll(profileFiles(dir))
		}
	}
	if stamps[1].Exists() || stamps[4] != (hostfile.Stamp{}) {
		stamps[2] = hostfile.StampOf(s.watched[2])
	}
	return stamps
}

func projectAgents(workspace string) string {
	return filepath.Join(filepath.Dir(projectPath(workspace)), "agents")
}

// reload reads each file by itself, so that a broken project cannot hold back the user's edits.
func (s *Source) reload() {
	userChanged, userErr := s.reloadUser()
	projectChanged, projectErr := s.reloadProject(userChanged)
	if s.err = userErr; s.err == nil {
		s.err = projectErr
	}
	if s.user.config == nil || s.project.config == nil {
		return
	}
	trusted := (s.project.exists || s.project.profiles != nil) && s.options.trustRecord().Config == projectDigest(s.project.text, s.project.profiles)
	if !userChanged && !projectChanged && trusted == s.trusted {
		return
	}
	s.trusted = trusted
	s.loaded = merge(s.user.config, s.project.config, trusted, s.options.DefaultLimits)
	for i, exists := range []bool{s.user.exists, s.project.exists} {
		if exists {
			s.loaded.Files = append(s.loaded.Files, s.watched[i])
		}
	}
}

func (s *Source) reloadUser() (changed bool, err error) {
	name := s.options.UserFile
	text, err := readUserFile(name)
	if beneath.Missing(err) && s.options.UserFileRequired {
		return false, &Error{File: name, Message: "no such file; create it, or name another with --config"}
	}
	if _, linkErr := os.Readlink(name); beneath.Missing(err) && linkErr == nil {
		return false, &Error{File: name, Message: "the link leads nowhere; mend it or remove it"}
	}
	origin := Origin{File: name, Home: s.home}
	if s.options.UserAgents != "" && (err == nil || beneath.Missing(err)) {
		var profileErr error
		if origin.Profiles, profileErr = UserProfiles(s.options.UserAgents); profileErr != nil {
			return false, profileErr
		}
	}
	return s.user.update(text, err, origin, false)
}

func (s *Source) reloadProject(userChanged bool) (changed bool, err error) {
	if s.options.Workspace == "" {
		return s.project.update(nil, syscall.ENOENT, Origin{}, false)
	}
	text, origin, err := readProject(s.options.Workspace, s.home)
	if s.user.config != nil {
		origin.Agents = s.user.config.Agents
	}
	return s.project.update(text, err, origin, userChanged)
}

// readProject returns an absent file's error along with the profiles.
func readProject(workspace, home string) (text []byte, origin Origin, err error) {
	origin = Origin{File: projectPath(workspace), Home: home, Workspace: workspace}
	read := func(name string) ([]byte, error) { return readProjectFile(workspace, name) }
	if origin.Profiles, err = readProfiles(projectAgents(workspace), read); err == nil {
		text, err = read(origin.File)
	}
	return text, origin, err
}

// update takes the outcome of reading the file. again parses it even if it is the same.
func (l *layer) update(text []byte, readErr error, origin Origin, again bool) (changed bool, err error) {
	if readErr != nil && !beneath.Missing(readErr) {
		return false, readErr
	}
	exists := readErr == nil
	if l.config != nil && !again && exists == l.exists && bytes.Equal(text, l.text) && slices.Equal(origin.Profiles, l.profiles) {
		return false, nil
	}
	config := new(Config)
	if exists || origin.Profiles != nil {
		if config, err = Parse(text, origin); err != nil {
			return false, err
		}
	}
	*l = layer{text, exists, origin.Profiles, config}
	return true, nil
}
