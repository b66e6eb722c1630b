package tools

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/devenv"
)

// outputVariable is the only name under which a model is told of the output folder.
const outputVariable = "$OUTPUT_DIR"

// resolve returns the absolute path, free of links, that name has for the session's commands.
func (c *Call) resolve(name string) (string, error) { return c.lookUp(name, beneath.Lookup{}) }

func (c *Call) lookUp(name string, how beneath.Lookup) (string, error) {
	sandbox, err := c.Sandbox()
	switch {
	case err != nil:
		return "", err
	case strings.ContainsRune(name, 0):
		return "", errors.New("a path cannot hold a NUL")
	case len(name) > syscall.PathMax:
		return "", fmt.Errorf("a path may have at most %d bytes", syscall.PathMax)
	case name == "~" || strings.HasPrefix(name, "~/"):
		name = sandbox.Home() + name[1:]
	case name == outputVariable || strings.HasPrefix(name, outputVariable+"/"):
		name = devenv.OutputDir + name[len(outputVariable):]
	case !filepath.IsAbs(name):
		name = c.Session.Workspace + "/" + name // not Join: ".." after a link is not lexical
	}
	path, err := sandbox.Root().Resolve(name, how)
	if err == nil && c.isOutside(path) {
		return beneath.Host().Resolve(path, how) // the sandbox cannot see the links there
	}
	return path, err
}

// isOutside reports whether a path is a place on the host that needs external_directory.
func (c *Call) isOutside(path string) bool {
	return !c.sandbox.Files.Contains(path) && !c.sandbox.Owns(path)
}

// rootFor returns the tree that holds a resolved path, for a call that has been allowed.
func (c *Call) rootFor(path string) (*beneath.Root, error) {
	switch {
	case c.sandbox.Files.Contains(path):
		return c.sandbox.Files.Raw(), nil
	case c.isOutside(path):
		return beneath.Host(), c.sandbox.CheckOutside(path)
	case beneath.Contains("/proc", path) || beneath.Contains("/dev", path) && !beneath.Contains("/dev/shm", path):
		// This process may do more there than a command may.
		return nil, errors.New("file tools do not open /proc or devices; use bash_run")
	}
	return c.sandbox.Root(), nil
}

// relative writes a path as results show it.
func (c *Call) relative(path string) string {
	if path == c.Session.Workspace {
		return "."
	}
	return strings.TrimPrefix(path, c.Session.Workspace+"/")
}
