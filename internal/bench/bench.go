package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/testtools"
)

// A bench is one row's machine: a home, and a workspace beside it.
type bench struct {
	Binary    string // mcp-runtime
	Root      string // holds the two below
	Home      string
	Workspace string
	Env       []string // all that programs get; later entries win

	budget   time.Duration
	cleanups []func()
	missed   bool
}

// A failure ends a row.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect keeps a contender that does not do the work from winning.
func expect(got, want string) {
	if !strings.Contains(got, want) {
		check(fmt.Errorf("wanted %q in: %.2000s", want, got))
	}
}

func runRow(root, name string, budget time.Duration) (ok bool) {
	dir := filepath.Join(root, "row-"+name)
	b := &bench{Binary: root + "/bin/mcp-runtime", Root: dir, Home: dir + "/home", Workspace: dir + "/work", budget: budget}
	b.Env = []string{"HOME=" + b.Home, "USER=tester", "PATH=/usr/bin:/bin", "LANG=C.UTF-8"}
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		if fault := recover(); fault != nil {
			failed, known := fault.(failure)
			if !known {
				panic(fault)
			}
			fmt.Printf("\n%s FAILED: %v\n", name, failed.error)
		}
	}()
	check(os.MkdirAll(b.Home, 0o700))
	check(os.MkdirAll(b.Workspace, 0o755))
	rows[name](b)
	return !b.missed
}

// Cleanup calls undo when the row ends.
func (b *bench) Cleanup(undo func()) { b.cleanups = append(b.cleanups, undo) }

// Write makes a file, at an absolute path or one in the workspace.
func (b *bench) Write(path, content string) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(b.Workspace, path)
	}
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(content), 0o644))
}

// Configure writes the user's configuration.
func (b *bench) Configure(yaml string) { b.Write(b.Home+"/.config/mcp-runtime/config.yaml", yaml) }

// Command prepares a program to run in the workspace.
func (b *bench) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.Workspace, slices.Clone(b.Env)
	return cmd
}

// Output runs a program that must succeed, and returns both its streams.
func (b *bench) Output(program string, args ...string) string {
	out, err := b.Command(program, args...).CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s: %w: %.2000s", program, err, out))
	}
	return string(out)
}

// Find returns an outside program, or says that it is missing and returns "".
func (b *bench) Find(name string) string {
	for _, candidate := range []string{filepath.Join(testtools.Bin(), name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	fmt.Printf("(%s is not installed; see scripts/test-tools.sh bench)\n", name)
	return ""
}

// AddToPath puts the folder of an outside program on PATH, and reports whether there is one.
func (b *bench) AddToPath(name string) bool {
	program := b.Find(name)
	for i, variable := range b.Env {
		if program != "" && strings.HasPrefix(variable, "PATH=") {
			b.Env[i] += ":" + filepath.Dir(program)
		}
	}
	return program != ""
}
