package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/hostfile"
)

// readUserFile follows links, since people keep their settings in a dotfiles repository.
func readUserFile(name string) ([]byte, error) {
	file, err := os.OpenFile(name, hostfile.ReadFlags, 0)
	if err != nil {
		return nil, err
	}
	return readRegular(file, name)
}

// readProjectFile follows no link out of the workspace: an error message could
// quote the file at its other end.
func readProjectFile(workspace, name string) ([]byte, error) {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	below := strings.TrimPrefix(name, workspace+"/")
	// Opening a device can itself have an effect, so look first.
	info, err := root.Lstat(below)
	if beneath.Missing(err) {
		return nil, err
	}
	if err == nil && !info.Mode().IsRegular() {
		return nil, notRegular(name)
	}
	file, err := root.OpenFile(below, hostfile.ReadFlags, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; it must be a readable file inside the project", name, errors.Unwrap(err))
	}
	return readRegular(file, name)
}

func notRegular(name string) error {
	return &Error{File: name, Message: "not a regular file; replace it with one"}
}

// readRegular closes file. It reads one byte past the limit, for Parse to refuse.
func readRegular(file *os.File, name string) ([]byte, error) {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Mode().IsRegular() {
		return io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	}
	if name == os.DevNull {
		return nil, nil
	}
	return nil, notRegular(name)
}
