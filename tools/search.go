package tools

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/search"
	"mcp-runtime/policy"
)

func searchTools() []Tool {
	return []Tool{
		define[globArgs]("fs_glob", "Find files by name, such as **/*.go. Honours .gitignore.").readOnly(),
		define[grepArgs]("fs_grep", "Find lines by regular expression; (?i) ignores case. Honours .gitignore.").readOnly(),
	}
}

// searchArgs are common to fs_glob and fs_grep.
type searchArgs struct {
	Pattern string `json:"pattern"`
	Path    string `json:"path,omitempty" jsonschema:"where to search"`

	path string
}

func (a *searchArgs) Summary() string { return oneLine(a.Pattern + " " + a.Path) }

func (a *searchArgs) Describe(c *Call, judged *policy.Call) (err error) {
	if a.path, err = c.resolve(cmp.Or(a.Path, ".")); err != nil {
		return err
	}
	use := policy.PathUse{Path: a.path}
	if root, err := c.rootFor(a.path); err == nil { // else Run says why not
		use.IsDir = root.IsDir(a.path)
	}
	judged.Paths = []policy.PathUse{use}
	return nil
}

func (a *searchArgs) search(ctx context.Context, c *Call, find func(context.Context, search.Tree) (search.Result, error)) (call.Result, error) {
	root, err := c.rootFor(a.path)
	if err == nil {
		_, err = root.Lstat(a.path)
	}
	if err != nil {
		return call.Result{}, c.explainFileError(a.path, err)
	}
	// Paths come out relative to the workspace, or else to the root.
	top := "/"
	if c.sandbox.Files.Contains(a.path) {
		top = c.Session.Workspace
	}
	dir, err := root.OpenExact(top, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return call.Result{}, err
	}
	defer dir.Close()
	guard, outside := c.sandbox.Files.Guard, c.isOutside(a.path)
	tree := search.Tree{Root: dir, Start: strings.Trim(a.path[len(top):], "/"), Hide: func(name string, isDir bool) bool {
		path := strings.TrimSuffix(top, "/") + "/" + name
		return path != a.path && (guard.Hides(path, isDir) || path == "/proc" || path == "/dev" || outside && c.sandbox.CheckOutside(path) != nil)
	}}
	if top != "/" {
		tree.Inherited = c.sandbox.Files.Inherited()
	}
	ctx, cancel := context.WithTimeout(ctx, c.Config.Sandbox.Timeout)
	defer cancel()
	found, err := find(ctx, tree)
	if top == "/" {
		found.Text = absolutePaths(found.Text)
	}
	return call.Result{Text: found.String()}, err
}

func absolutePaths(lines string) string {
	var out strings.Builder
	for line := range strings.Lines(lines) {
		if line != "--\n" {
			out.WriteByte(filepath.Separator)
		}
		out.WriteString(line)
	}
	return out.String()
}

type globArgs struct{ searchArgs }

func (a *globArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return a.search(ctx, c, func(ctx context.Context, tree search.Tree) (search.Result, error) {
		return search.Glob(ctx, tree, a.Pattern, 0)
	})
}

type grepArgs struct {
	searchArgs
	Glob    string `json:"glob,omitempty" jsonschema:"only these files"`
	Context int    `json:"context,omitempty" jsonschema:"lines around each match"`
}

func (a *grepArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return a.search(ctx, c, func(ctx context.Context, tree search.Tree) (search.Result, error) {
		return search.Grep(ctx, tree, search.Query{Pattern: a.Pattern, Glob: a.Glob, Context: a.Context})
	})
}
