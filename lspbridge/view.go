package lspbridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/search"
	"mcp-runtime/internal/text"
	"mcp-runtime/internal/watch"
	"mcp-runtime/policy"
)

// MaxFileBytes is the largest file that is given to a server, or quoted from.
const MaxFileBytes = 16 << 20

// A View is a workspace as one caller sees it, during one call.
type View struct {
	Key      string // views with the same key have the same files, and share servers
	Settings any    // comparable; a server that was started under others is replaced
	Reader   any    // comparable; equal only while Hides answers the same

	Dir, Home string
	Root      *beneath.Root // holds Dir, the toolchains and the dependencies
	Hides     func(path string, isDir bool) bool
	Path      []string // folders that hold programs
	Servers   []*Server
	Commands  int // how many the caller has run, any of which may have downloaded something

	MaxServers int           // in the whole pool
	Idle       time.Duration // before an unused server ends
	Timeout    time.Duration // for one query

	// Start runs a server contained. The guard is closed with the process, and
	// its Sync delivers to OnEvent every change so far.
	Start func(Launch) (*contained.Process, *guard.Guard, error)
}

// A Launch is a server to start.
type Launch struct {
	Args, Env []string
	Dir       string
	Log       io.Writer
	OnEvent   func(watch.Event)
}

var errHidden = errors.New("the read rules hide it from language servers")

// A MissingError says that no server for a file is installed.
type MissingError struct {
	File   string
	Server *Server // nil if none is known
}

func (e *MissingError) Error() string {
	switch {
	case e.Server == nil:
		return fmt.Sprintf("no language server is known for %s; add one under lsp in the configuration, or use fs_grep", e.File)
	case e.Server.Install == "":
		return fmt.Sprintf("%s, which lsp.%s in the configuration names, is neither on PATH nor in the project", e.Server.Command[0], e.Server.Name)
	}
	return fmt.Sprintf("%s needs %s, which is neither on PATH nor in the project; the user can install it with `%s`", e.File, e.Server.Command[0], e.Server.Install)
}

// A project is a folder and the server for it.
type project struct {
	server  *Server
	root    string
	program string
	marked  bool // something in root says that it is one
}

// Knows reports whether a file is in a language that some server, installed or not, is for.
func (v *View) Knows(path string) bool {
	return slices.ContainsFunc(v.Servers, func(s *Server) bool { return s.serves(path) })
}

// code returns the servers of programming languages.
func (v *View) code() []*Server {
	return slices.DeleteFunc(slices.Clone(v.Servers), func(s *Server) bool { return s.data })
}

func (v *View) relative(path string) string {
	if path == v.Dir {
		return "."
	}
	return printable.Line(strings.TrimPrefix(path, v.Dir+"/"))
}

// upward yields dir and the folders above it, as far as the workspace.
func (v *View) upward(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for ; beneath.Contains(v.Dir, dir) && yield(dir); dir = filepath.Dir(dir) {
		}
	}
}

func (v *View) stat(path string) (stat unix.Stat_t, ok bool) {
	file, err := v.Root.Open(path, unix.O_PATH)
	if err != nil {
		return stat, false
	}
	defer file.Close()
	return stat, unix.Fstat(int(file.Fd()), &stat) == nil
}

func (v *View) isProgram(path string) bool {
	stat, ok := v.stat(path)
	return ok && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}

// inProject returns the program that a project has installed for itself, or "".
func (v *View) inProject(root, name string) string {
	for dir := range v.upward(root) {
		for _, bin := range []string{"node_modules/.bin", ".venv/bin", "venv/bin"} {
			if path := filepath.Join(dir, bin, name); v.isProgram(path) {
				return path
			}
		}
	}
	return ""
}

func (v *View) findProgram(root, name string) string {
	dirs := v.Path
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	} else if strings.Contains(name, "/") {
		dirs = []string{root, v.Dir}
	} else if path := v.inProject(root, name); path != "" {
		return path
	}
	for _, dir := range dirs {
		if path := filepath.Join(dir, name); v.isProgram(path) {
			return path
		}
	}
	return ""
}

// projectOf picks the installed server for a file, preferring one whose project files are there.
func (v *View) projectOf(path string) (found project, err error) {
	missing := &MissingError{File: v.relative(path)}
	dir := filepath.Dir(path)
	for above := range v.upward(dir) { // a dependency belongs to the project that uses it
		if above != v.Dir && policy.IsDependencyFolder(filepath.Base(above)) {
			dir = filepath.Dir(above)
		}
	}
	for _, server := range v.Servers {
		if !server.serves(path) {
			continue
		}
		p := project{server: server}
		p.root, p.marked = v.rootOf(server, dir)
		p.program = v.findProgram(p.root, server.Command[0])
		switch configured := server.Install == ""; {
		case p.program == "" && configured:
			return p, &MissingError{missing.File, server}
		case p.program != "" && (p.marked || configured):
			return p, nil
		case p.program != "" && found.server == nil:
			found = p
		case missing.Server == nil:
			missing.Server = server
		}
	}
	if found.server == nil {
		return found, missing
	}
	return found, nil
}

func (v *View) rootOf(server *Server, dir string) (root string, marked bool) {
	for _, marker := range server.Roots {
		for above := range v.upward(dir) {
			if _, ok := v.stat(above + "/" + marker); ok {
				return above, true
			}
		}
	}
	return v.Dir, false
}

// A share is those of some files that lie in one project.
type share struct {
	project
	paths []string
}

// divide sorts files by project, the largest share first. missing is about the first one that has no server.
func (v *View) divide(paths []string) (shares []*share, missing error) {
	known := map[[2]string]*share{}
	for _, path := range paths {
		kind := [2]string{filepath.Dir(path), filepath.Ext(path)}
		s, seen := known[kind]
		if !seen {
			if p, err := v.projectOf(path); err == nil {
				i := slices.IndexFunc(shares, func(s *share) bool { return s.project == p })
				if i < 0 {
					i, shares = len(shares), append(shares, &share{project: p})
				}
				s = shares[i]
			} else if missing == nil {
				missing = err
			}
			known[kind] = s
		}
		if s != nil {
			s.paths = append(s.paths, path)
		}
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return len(b.paths) - len(a.paths) })
	return shares, missing
}

// readRaw reads what a server names, which may be anything.
func (v *View) readRaw(path string) ([]byte, error) {
	real, err := v.Root.Resolve(path, beneath.Lookup{})
	if err != nil {
		return nil, err
	}
	// This process may read more in /proc than a command may.
	if v.Hides(path, false) || real != path && v.Hides(real, false) || beneath.Contains("/proc", real) {
		return nil, errHidden
	}
	data, stat, err := v.Root.ReadFile(real, MaxFileBytes)
	if err == nil && stat.Mode&0o444 == 0 { // a cover, which root can open
		return nil, errHidden
	}
	return data, err
}

func decode(path string, raw []byte) (*source, error) {
	document, err := text.Decode(raw)
	if err != nil {
		return nil, errors.New("it is not text")
	}
	return &source{path: path, text: string(document.Body)}, nil
}

// mentions returns the files beneath dir, of these servers' languages, that match a regular expression.
func (v *View) mentions(ctx context.Context, dir, pattern string, servers ...*Server) ([]string, error) {
	top, err := v.Root.OpenExact(v.Dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	paths, err := search.Files(ctx, search.Tree{Root: top, Start: strings.Trim(dir[len(v.Dir):], "/"), Hide: func(name string, isDir bool) bool {
		if isDir && policy.IsDependencyFolder(filepath.Base(name)) && !beneath.Contains(v.Dir+"/"+name, dir) {
			return true
		}
		return !isDir && !slices.ContainsFunc(servers, func(s *Server) bool { return s.serves(name) }) || v.Hides(v.Dir+"/"+name, isDir)
	}}, pattern)
	for i, name := range paths {
		paths[i] = v.Dir + "/" + name
	}
	return paths, err
}
