// Package xdg says where the runtime keeps its own files, and keeps them private.
package xdg

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"mcp-runtime/internal/hostfile"
)

const product = "mcp-runtime"

// Dirs are the user's home and the runtime's own folders, none of which need exist.
type Dirs struct {
	Home   string
	Config string
	State  string // history, blobs, trust and tokens: must last
	Cache  string // build caches: may be deleted at any time
}

// Find reads the folders from the environment.
func Find() (Dirs, error) {
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		return Dirs{}, errors.New("HOME is not set to an absolute path; set it to your home folder")
	}
	return Dirs{
		Home:   filepath.Clean(home),
		Config: filepath.Join(Base("XDG_CONFIG_HOME", home, ".config"), product),
		State:  filepath.Join(Base("XDG_STATE_HOME", home, ".local/state"), product),
		Cache:  filepath.Join(Base("XDG_CACHE_HOME", home, ".cache"), product),
	}, nil
}

// Agents is the folder of the user's Markdown profiles.
func (d Dirs) Agents() string { return filepath.Join(d.Config, "agents") }

// Base returns the folder that variable names, or else usual beneath home.
// The XDG specification says to ignore a relative path.
func Base(variable, home, usual string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return filepath.Join(home, usual)
}

// Key turns names from outside into one safe file name.
func Key(names ...string) string {
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = append(append(strconv.AppendInt(text, int64(len(name)), 10), ':'), name...)
	}
	hash := sha256.Sum256(text)
	return hex.EncodeToString(hash[:12])
}

// MakePrivate makes dir if it is missing, and checks that it is ours alone.
func MakePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a link; remove it, and set XDG_STATE_HOME or XDG_CACHE_HOME to keep files elsewhere", dir)
	case int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("%s belongs to another user; remove it or use your own HOME", dir)
	case info.Mode().Perm() != 0o700, info.Mode()&os.ModeSetgid != 0: // a pod's volume would hand that bit down into every sandbox
		return os.Chmod(dir, 0o700)
	}
	return nil
}

// Open opens a private file, refusing a link. O_NONBLOCK spares the calls with which os would set it and clear it again.
func Open(path string, flag int) (*os.File, error) {
	return os.OpenFile(path, flag|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
}

// MakePrivateDurable is [MakePrivate], and also syncs the directories that it creates.
func MakePrivateDurable(dir string) error {
	if err := hostfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return MakePrivate(dir)
}

// WriteJSON atomically and durably replaces a private file, and creates its directory.
func WriteJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err := errors.Join(err, MakePrivateDurable(filepath.Dir(path))); err != nil {
		return err
	}
	return hostfile.Write(path, data)
}

// WriteJSONUnsynced is [WriteJSON] without fsync; see [hostfile.WriteUnsynced].
func WriteJSONUnsynced(path string, value any) error {
	data, err := json.Marshal(value)
	if err := errors.Join(err, MakePrivate(filepath.Dir(path))); err != nil {
		return err
	}
	return hostfile.WriteUnsynced(path, data)
}

// ErrLocked means that another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// TryLock locks the file at path until it is closed or the process ends.
func TryLock(path string) (*os.File, error) {
	file, err := Open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}
