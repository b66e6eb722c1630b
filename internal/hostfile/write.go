package hostfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Replace atomically and durably replaces path with a private file that fill has written.
// A symbolic link at path is replaced too.
func Replace(path string, fill func(*os.File) error) error {
	// Without the first fsync, a power failure can leave an empty file at path.
	// Without the second, it can restore the previous file.
	err := replaceUnsynced(path, func(tempFile *os.File) error {
		if err := fill(tempFile); err != nil {
			return err
		}
		return syncFile(tempFile)
	})
	if err != nil {
		return err
	}
	return syncDirectory(filepath.Dir(path))
}

// Write is [Replace] with data.
func Write(path string, data []byte) error { return Replace(path, fillWith(data)) }

// WriteUnsynced is [Write] without fsync, for writers on a call's reply path.
// It is atomic if the process is killed, but not if the power fails.
func WriteUnsynced(path string, data []byte) error { return replaceUnsynced(path, fillWith(data)) }

func fillWith(data []byte) func(*os.File) error {
	return func(tempFile *os.File) error {
		_, err := tempFile.Write(data)
		return err
	}
}

func replaceUnsynced(path string, fill func(*os.File) error) error {
	tempFile, err := os.CreateTemp(filepath.Dir(path), ".mcp-runtime-")
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: errors.Unwrap(err)}
	}
	if err = errors.Join(fill(tempFile), tempFile.Close()); err == nil {
		err = os.Rename(tempFile.Name(), path)
	}
	if err != nil {
		os.Remove(tempFile.Name())
	}
	return err
}

// Target returns the file to replace so that a link at path stays, as people keep one into a dotfiles repository.
func Target(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// WithLock calls change while no other caller, in any process, does so for the same folder.
func WithLock(dir string, change func() error) error {
	held, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := syscall.Flock(int(held.Fd()), syscall.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return change()
}
