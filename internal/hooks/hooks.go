// Package hooks formats, checks and tests a workspace with the project's own
// tools. Commands come from its tables or from trusted configuration, never
// from a model, and a [Runner] decides where they run.
package hooks

import (
	"context"
	"io/fs"
	"iter"
	"path"
	"strings"
)

// maxManifestBytes is the size of the largest project file that is read.
const maxManifestBytes = 1 << 20

// A Runner runs programs. A program that exits with a code other than zero is no error.
type Runner interface {
	Run(ctx context.Context, cmd Command) (Output, error)
	// LookPath returns the program called name on PATH, and whether there is one.
	LookPath(name string) (string, bool)
}

// A Command is a program to run without a shell.
type Command struct {
	Argv  []string // Argv[0] is a name on PATH, an absolute path, or a path from Dir
	Dir   string   // relative to the workspace; "." is its root
	Stdin []byte
}

// Output is what a [Command] left behind.
type Output struct {
	Stdout, Stderr []byte
	ExitCode       int
}

// Config overrides what is detected. Its check and test commands run in the workspace's root.
type Config struct {
	Format      map[string]FormatConfig // by name; one without a command switches that formatter off
	Check       []string
	TestChanged []string // the word "{packages}" stands for the affected Go packages, "{files}" for the files
	TestAll     []string
}

// A FormatConfig is a formatter that reads stdin and writes stdout.
type FormatConfig struct {
	Command    []string // "{file}" stands for the file's path
	Extensions []string // empty means those of the built-in formatter with the same name
}

// A Workspace is a tree of projects. Paths given to its methods are clean and relative to its root.
type Workspace struct {
	FS     fs.FS
	Root   string // the absolute path of FS, as programs see and print it
	Runner Runner
	Config Config
}

// upward yields dir and each folder above it, ending with ".".
func upward(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := dir; yield(at) && path.Dir(at) != at; {
			at = path.Dir(at)
		}
	}
}

// operand returns the file below dir as an argument that cannot be taken for an option.
func operand(dir, file string) string {
	if file == dir {
		return "."
	}
	return "./" + strings.TrimPrefix(file, dir+"/")
}

func operands(dir string, files []string) []string {
	args := make([]string, len(files))
	for i, file := range files {
		args[i] = operand(dir, file)
	}
	return args
}

func (w *Workspace) exists(name string) bool {
	_, err := fs.Lstat(w.FS, name) // a link into a package store may lead out of the tree
	return err == nil
}

// manifest returns a small regular file's text, or "".
func (w *Workspace) manifest(dir, name string) string {
	name = path.Join(dir, name)
	if info, err := fs.Stat(w.FS, name); err != nil || !info.Mode().IsRegular() || info.Size() > maxManifestBytes {
		return ""
	}
	data, _ := fs.ReadFile(w.FS, name) // what cannot be read configures nothing
	return string(data)
}

// program finds the project's own copy of a tool, at or above dir, or else the one on PATH.
func (w *Workspace) program(dir, name string) (string, bool) {
	if strings.Contains(name, "/") {
		return name, true
	}
	for at := range upward(dir) {
		for _, bin := range []string{"node_modules/.bin", ".venv/bin", "venv/bin", "vendor/bin"} {
			if local := path.Join(at, bin, name); w.exists(local) {
				return path.Join(w.Root, local), true
			}
		}
	}
	return w.Runner.LookPath(name)
}
