package hooks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

const (
	maxProjectDepth = 4      // of a project below the root
	maxWalked       = 20_000 // entries looked at in one search of the tree
	maxOperands     = 500    // past this many changed files, all tests run
)

// ErrNoCommand says that nothing is known to run.
var ErrNoCommand = errors.New("found no Go, Node, Python, Rust or Make project with such a command; set one under hooks in the configuration")

// A project is a folder with a manifest, and the changed files in it.
type project struct {
	profile *profile
	dir     string
	files   []string
}

// CheckCommands returns the commands that check the projects which hold paths, or with no paths all of them.
func (w *Workspace) CheckCommands(paths []string) ([]Command, error) {
	if len(w.Config.Check) > 0 {
		return []Command{{Argv: w.Config.Check, Dir: "."}}, nil
	}
	return w.commands(paths, func(p project) ([]string, error) { return p.profile.check(w, p.dir), nil })
}

// AllTestCommands returns the commands that run every test of the projects which hold paths, or with no paths of all.
func (w *Workspace) AllTestCommands(paths []string) ([]Command, error) {
	if len(w.Config.TestAll) > 0 {
		return []Command{{Argv: verboseGoTest(w.Config.TestAll), Dir: "."}}, nil
	}
	return w.commands(paths, func(p project) ([]string, error) { return p.profile.all(w, p.dir), nil })
}

// ChangedTestCommands returns the commands that run the tests which a change to
// paths could break. Deleted files count. There are none if no test depends on paths.
func (w *Workspace) ChangedTestCommands(ctx context.Context, paths []string) ([]Command, error) {
	switch {
	case len(paths) == 0:
		return nil, nil
	case len(paths) > maxOperands:
		return w.AllTestCommands(paths)
	case len(w.Config.TestChanged) > 0:
		return w.configuredTests(ctx, paths)
	}
	testable := false
	commands, err := w.commands(paths, func(p project) ([]string, error) {
		all := p.profile.all(w, p.dir)
		testable = testable || all != nil
		manifest := slices.ContainsFunc(p.files, func(file string) bool {
			return slices.Contains(strings.Fields(p.profile.manifests), path.Base(file))
		})
		if all == nil || manifest || p.profile.changed == nil {
			return all, nil
		}
		return p.profile.changed(ctx, w, p)
	})
	switch {
	case err == ErrNoCommand && testable:
		return nil, nil
	case err == ErrNoCommand && len(w.Config.TestAll) > 0:
		return w.AllTestCommands(nil)
	}
	return commands, err
}

func (w *Workspace) configuredTests(ctx context.Context, paths []string) ([]Command, error) {
	var argv []string
	for _, word := range verboseGoTest(w.Config.TestChanged) {
		words := []string{word}
		switch word {
		case "{files}":
			words = operands(".", w.existing(paths))
		case "{packages}":
			words = nil
			for _, p := range w.projectsOf(paths) {
				dirs := []string{p.dir}
				if p.profile.name == "go" {
					var err error
					if dirs, err = w.affectedGoPackages(ctx, p); err != nil {
						return nil, err
					}
				}
				words = append(words, operands(".", dirs)...)
			}
		}
		if len(words) == 0 {
			return nil, nil
		}
		argv = append(argv, words...)
	}
	return []Command{{Argv: argv, Dir: "."}}, nil
}

func (w *Workspace) existing(files []string) []string {
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !w.exists(file) })
}

func (w *Workspace) commands(paths []string, argvOf func(project) ([]string, error)) ([]Command, error) {
	projects := w.projectsOf(paths)
	if len(paths) == 0 {
		projects = w.discover()
	}
	var commands []Command
	covered := func(dir string, profile *profile) bool {
		return slices.ContainsFunc(projects, func(p project) bool {
			return p.profile == profile && p.dir != dir && slices.Contains(slices.Collect(upward(dir)), p.dir) &&
				slices.ContainsFunc(commands, func(c Command) bool { return c.Dir == p.dir })
		})
	}
	for _, p := range projects {
		if len(paths) == 0 && p.profile.coversNested && covered(p.dir, p.profile) {
			continue
		}
		argv, err := argvOf(p)
		if err != nil {
			return nil, err
		}
		if argv != nil {
			commands = append(commands, Command{Argv: argv, Dir: p.dir})
		}
	}
	if len(commands) == 0 {
		return nil, ErrNoCommand
	}
	return commands, nil
}

func (w *Workspace) isProject(dir string, p *profile) bool {
	return slices.ContainsFunc(strings.Fields(p.manifests), func(name string) bool { return w.exists(path.Join(dir, name)) })
}

// projectsOf groups paths by their nearest project: of their own language if they have one.
func (w *Workspace) projectsOf(paths []string) []project {
	var projects []project
	all := profiles()
	for _, file := range paths {
		candidates := slices.DeleteFunc(slices.Clone(all), func(p *profile) bool {
			return !slices.Contains(strings.Fields(p.extensions), path.Ext(file))
		})
		found, ok := w.nearest(file, candidates)
		if !ok {
			if found, ok = w.nearest(file, all); !ok {
				continue
			}
		}
		i := slices.IndexFunc(projects, func(p project) bool { return p.profile == found.profile && p.dir == found.dir })
		if i < 0 {
			i, projects = len(projects), append(projects, found)
		}
		projects[i].files = append(projects[i].files, file)
	}
	return projects
}

func (w *Workspace) nearest(file string, candidates []*profile) (project, bool) {
	for dir := range upward(file) { // file may itself be a project's folder
		for _, p := range candidates {
			if w.isProject(dir, p) {
				return project{profile: p, dir: dir}, true
			}
		}
	}
	return project{}, false
}

// discover returns the projects near the root, outer ones first. A Makefile
// counts only where there is no other manifest, whose tools it would run again.
func (w *Workspace) discover() []project {
	var projects []project
	all := profiles()
	w.walk(".", maxProjectDepth, func(name string, isDir bool) {
		for _, p := range all {
			if isDir && w.isProject(name, p) && (p.name != "make" || len(projects) == 0) {
				projects = append(projects, project{profile: p, dir: name})
			}
		}
	})
	return projects
}

// walk visits a project's own files and folders, not its dependencies, fixtures or output.
func (w *Workspace) walk(root string, depth int, visit func(name string, isDir bool)) {
	foreign := []string{"node_modules", "vendor", "venv", "target", "dist", "build", "testdata", "fixtures", "third_party", "__pycache__"}
	seen := 0
	_ = fs.WalkDir(w.FS, root, func(name string, entry fs.DirEntry, err error) error { // returns none of its own
		switch seen++; {
		case seen > maxWalked:
			return fs.SkipAll
		case err != nil:
			return nil
		case entry.IsDir() && name != root &&
			(entry.Name()[0] == '.' || slices.Contains(foreign, entry.Name()) || strings.Count(operand(root, name), "/") > depth):
			return fs.SkipDir
		}
		visit(name, entry.IsDir())
		return nil
	})
}

// Run runs one of the commands above, and reads its output.
func (w *Workspace) Run(ctx context.Context, cmd Command) (Report, error) {
	program, ok := w.program(cmd.Dir, cmd.Argv[0])
	if !ok {
		return Report{}, fmt.Errorf("%s is not installed; install the project's dependencies, or set the command under hooks in the configuration", cmd.Argv[0])
	}
	resolved := cmd
	resolved.Argv = append([]string{program}, cmd.Argv[1:]...)
	out, err := w.Runner.Run(ctx, resolved)
	report := Report{Command: cmd, ExitCode: out.ExitCode, Output: plain(out.Stdout) + plain(out.Stderr)}
	report.parse()
	for i, f := range report.Failures {
		report.Failures[i].Place = w.place(cmd.Dir, f.Place)
		report.Failures[i].Message = strings.ReplaceAll(f.Message, "\n"+w.Root+"/", "\n")
	}
	return report, err
}

// place makes a tool's "file:line" relative to the workspace. Cargo counts
// from the top of its own workspace, which may lie above dir.
func (w *Workspace) place(dir, place string) string {
	if place == "" || path.IsAbs(place) {
		return strings.TrimPrefix(place, w.Root+"/")
	}
	file, _, _ := strings.Cut(place, ":")
	for at := range upward(dir) {
		if w.exists(path.Join(at, file)) {
			return path.Join(at, place)
		}
	}
	return place
}
