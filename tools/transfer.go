package tools

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// Limits on one upload or download.
const (
	MaxTransferFileBytes = workspace.MaxDiffedBytes
	MaxTransferBytes     = 1 << 30
	MaxTransferEntries   = 1_000_000
)

// ErrTooLarge means that a transfer is past those.
var ErrTooLarge = fmt.Errorf("one transfer takes %d MiB in a file, and %d MiB in %d entries altogether", MaxTransferFileBytes>>20, MaxTransferBytes>>20, MaxTransferEntries)

// A Tree is a file or a folder on its way. Its top is named ".".
type Tree struct {
	Entries  archive.Source
	IsFolder bool
}

// A Transfer takes the place of host_path.
type Transfer struct {
	Receive func() (Tree, error)
	Send    func(Tree) error
}

func treeAt(folder archive.Folder) (Tree, error) {
	stat, err := folder.Root.Lstat(folder.Path)
	kind := beneath.TypeOf(stat.Mode)
	if err == nil && kind != 0 && !kind.IsDir() {
		err = fmt.Errorf("%s is neither a file nor a folder", folder.Path)
	}
	return Tree{folder.Entries, kind.IsDir()}, err
}

// measure counts a tree's files before any is moved, and has it fail should it grow past the limits after all.
func (t *Tree) measure() (*call.Harness, error) {
	all, count := t.Entries, new(call.Harness)
	t.Entries = func(visit archive.Visit) error {
		entries := 0
		*count = call.Harness{}
		return all(func(header *tar.Header, content io.Reader) error {
			if entries++; header.Typeflag != tar.TypeDir {
				count.Files, count.Bytes = count.Files+1, count.Bytes+header.Size
			}
			if header.Size > MaxTransferFileBytes || count.Bytes > MaxTransferBytes || entries > MaxTransferEntries {
				return ErrTooLarge
			} else if _, err := archive.CleanName(header.Name); err != nil {
				return fmt.Errorf("%.200q: %w", header.Name, err)
			}
			return visit(header, content)
		})
	}
	return count, t.Entries(func(*tar.Header, io.Reader) error { return nil })
}

type transferArgs struct {
	sandboxArgs
	Path     string `json:"path" jsonschema:"in the sandbox: absolute, or relative to the workspace"`
	HostPath string `json:"host_path" jsonschema:"under sandbox.workspaces"`
}

func (a *transferArgs) Summary() string { return oneLine(a.Session + " " + a.Path) }

func (a *transferArgs) check() error {
	if a.Path == "" || a.HostPath == "" {
		return errors.New("path and host_path must not be empty; a dot names the workspace itself")
	}
	return nil
}

// reach returns a call in s, and the real path that name has there. The agent may have
// put a link in the workspace where the file belongs, so an upload replaces that.
func reach(s *session.Session, name string, replacing bool) (c *Call, root *beneath.Root, path string, err error) {
	c = &Call{Session: s, Config: s.Config()}
	if path, err = c.lookUp(name, beneath.Lookup{KeepLastLink: true}); err == nil && (!replacing || !c.sandbox.Files.Contains(path)) {
		path, err = c.resolve(name)
	}
	if err != nil {
		return nil, nil, "", err
	} else if c.isOutside(path) || slices.ContainsFunc(c.sandbox.HostFolders(), func(dir string) bool { return beneath.Contains(dir, path) || beneath.Contains(path, dir) }) {
		return nil, nil, "", fmt.Errorf("%s is a place on the host; name one in the workspace, /tmp, the home folder or an image", path)
	}
	root, err = c.rootFor(path)
	return c, root, path, err
}

func moved(verb string, count *call.Harness) call.Result {
	return call.Result{Text: fmt.Sprintf("%s %d files, %d bytes", verb, count.Files, count.Bytes), Harness: count}
}

type uploadArgs struct{ transferArgs }

func (a *uploadArgs) source(h *Harness, c *Call) (Tree, error) {
	if h.Transfer != nil {
		return h.Transfer.Receive()
	}
	real, err := h.Sessions.HostPath(a.HostPath, c.Config)
	if err != nil {
		return Tree{}, err
	}
	return treeAt(archive.Folder{Root: beneath.Host(), Path: real})
}

func (a *uploadArgs) Run(ctx context.Context, control *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		tree, err := a.source(h, control)
		if err != nil {
			return call.Result{}, err
		}
		count, err := tree.measure()
		if err != nil {
			return call.Result{}, err
		}
		return h.in(ctx, a.Session, true, func(s *session.Session) (call.Result, error) {
			c, root, path, err := reach(s, a.Path, true)
			if err != nil {
				return call.Result{}, err
			}
			report, err := c.upload(root, path, tree)
			if err != nil {
				return call.Result{}, err
			}
			result := moved("uploaded", count)
			c.addChanges(&result, report)
			patches := result.Recorded
			result.Recorded = nil // they belong to the sandbox's history
			return result, s.Record(history.Record{
				Kind: history.Result, Call: s.NextCall(), Tool: "sandbox_upload", Summary: oneLine(c.relative(path)), Arguments: []byte("{}"), Patches: patches,
			})
		})
	})
}

func (c *Call) upload(root *beneath.Root, path string, tree Tree) (report workspace.Report, err error) {
	switch rules := c.Session.ServerRules(c.sandbox); {
	case c.sandbox.Files.Contains(path):
		return c.sandbox.Files.Upload(path, tree.Entries, func(path string) error {
			if decision := rules.Edit(path); decision.Action == policy.Deny {
				return fmt.Errorf("%s: %w by the server's rule %s (%s), so nothing was changed", c.relative(path), fs.ErrPermission, decision.Rule, decision.Source)
			}
			return nil
		})
	case beneath.Contains(path, c.Session.Workspace):
		return report, fmt.Errorf("%s holds the workspace; upload the parts inside and outside that separately", path)
	case !tree.IsFolder:
		return report, writeFile(root, path, tree)
	}
	dir, err := root.MkdirAll(path, 0o755)
	if err != nil {
		return report, err
	}
	defer dir.Close()
	return report, archive.Target{Root: beneath.NewRoot(dir)}.Unpack(tree.Entries)
}

func writeFile(root *beneath.Root, path string, tree Tree) error {
	return tree.Entries(func(header *tar.Header, content io.Reader) error {
		if root.IsDir(path) || content == nil {
			return fmt.Errorf("%s is a folder; name the file in it", path)
		}
		staged, err := root.Stage(path, io.LimitReader(content, header.Size), uint32(header.Mode)&0o777)
		if err != nil {
			return err
		}
		defer staged.Close()
		dir, err := root.MkdirAll(filepath.Dir(path), 0o755)
		if err != nil {
			return err
		}
		dir.Close()
		return staged.Commit()
	})
}

type downloadArgs struct{ transferArgs }

func (a *downloadArgs) destination(h *Harness, c *Call) (send func(Tree) error, err error) {
	if h.Transfer != nil {
		return h.Transfer.Send, nil
	}
	real, err := h.Sessions.HostPath(a.HostPath, c.Config)
	return func(tree Tree) error {
		if tree.IsFolder {
			return writeFolder(real, tree)
		}
		return writeFile(beneath.Host(), real, tree)
	}, err
}

// writeFolder never merges, or a sandbox's .git/hooks could land in a repository that the host uses.
func writeFolder(dir string, tree Tree) error {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s exists; give a new or empty folder as host_path", dir)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), ".mcp-runtime-")
	if err != nil {
		return err
	}
	if err = (archive.Target{}).UnpackAt(draft, tree.Entries); err == nil {
		err = syscall.Rename(draft, dir) // os.Rename refuses an empty folder too
	}
	if err != nil {
		return errors.Join(err, archive.RemoveAll(draft))
	}
	return nil
}

func (a *downloadArgs) Run(ctx context.Context, control *Call) (call.Result, error) {
	return forHarness(ctx, func(h *Harness) (call.Result, error) {
		send, err := a.destination(h, control)
		if err != nil {
			return call.Result{}, err
		}
		return h.in(ctx, a.Session, false, func(s *session.Session) (call.Result, error) {
			c, root, path, err := reach(s, a.Path, false)
			if err != nil {
				return call.Result{}, err
			}
			rules, left := s.ServerRules(c.sandbox), map[string]bool{}
			withheld := func(name string) bool {
				full := filepath.Join(path, name)
				if full == "/proc" || full == "/dev" || c.sandbox.Files.Contains(full) && rules.Read(full, false, false).Action != policy.Allow {
					left[name] = true
				}
				return left[name]
			}
			if withheld(".") {
				return call.Result{}, fmt.Errorf("%s: %w by the server's rules", c.relative(path), fs.ErrPermission)
			}
			tree, err := treeAt(archive.Folder{Root: root, Path: path, Skip: withheld, Unreadable: func(name string) { left[name] = true }})
			if err != nil {
				return call.Result{}, err
			}
			count, err := tree.measure()
			if err == nil {
				err = send(tree)
			}
			if err != nil {
				return call.Result{}, err
			}
			result := moved("downloaded", count)
			if len(left) > 0 {
				result.Notes = []string{"left out, as unreadable or denied: " + listSome(slices.Sorted(maps.Keys(left)), func(name string) string { return name })}
			}
			return result, nil
		})
	})
}
