package clienthook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

const (
	bindingVersion = 1
	// bindingLife is how long the files of a client that was killed are kept.
	bindingLife = 30 * 24 * time.Hour
)

// A binding ties one of the client's sessions to one of ours. It is made when
// that starts, since later the model can choose the folder that a payload names.
type binding struct {
	Version   int      `json:"version"`
	Session   string   `json:"session"`
	Workspace string   `json:"workspace"`
	Flags     []string `json:"flags,omitempty"`
	Escaped   bool     `json:"escaped,omitempty"` // a command ran outside the sandbox
}

func bindingsDir(dirs xdg.Dirs) string { return filepath.Join(dirs.State, "hooks") }

func bindingPath(dirs xdg.Dirs, client clientconfig.Client, id string) string {
	return filepath.Join(bindingsDir(dirs), xdg.Key(string(client), id)+".json")
}

func readBinding(path string) (b binding, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return b, err
	}
	if json.Unmarshal(data, &b) != nil || b.Version != bindingVersion {
		return b, fmt.Errorf("%s is damaged or from another release; delete it", path)
	}
	return b, nil
}

func (b binding) write(path string) error {
	b.Version = bindingVersion
	return xdg.WriteJSONUnsynced(path, b) // the client waits for the hook, and rebinds when it restarts
}

// bind returns the binding of a payload's session, and makes it if there is none.
func (h *Hook) bind(p *payload) (binding, error) {
	path := bindingPath(h.Dirs, h.Client, p.SessionID)
	b, err := readBinding(path)
	if errors.Is(err, fs.ErrNotExist) {
		b, err = binding{Session: p.SessionID}, nil
	}
	if err != nil {
		return b, err
	}
	pinned := b.Workspace
	if p.SessionID == defaultSession {
		pinned = "" // every project has one of that name
	}
	workspace := cmp.Or(h.Workspace, pinned)
	if workspace == "" {
		workspace = projectRoot(p.Cwd, h.Dirs.Home)
	}
	if workspace, err = h.Open(workspace); err != nil || workspace == b.Workspace && slices.Equal(h.Flags, b.Flags) {
		return b, err
	}
	b.Workspace, b.Flags = workspace, h.Flags
	return b, b.write(path)
}

// rebind makes the binding of a session that is starting.
func (h *Hook) rebind(p *payload) error {
	workspace, err := h.Open(cmp.Or(h.Workspace, p.Cwd))
	if err != nil {
		return err
	}
	b := binding{Session: p.SessionID, Workspace: workspace, Flags: h.Flags}
	if h.Client == clientconfig.ClaudeCode {
		b.Session = hooksSession(h.Dirs, workspace, p.SessionID)
	}
	dropOldBindings(h.Dirs)
	return b.write(bindingPath(h.Dirs, h.Client, p.SessionID))
}

func dropOldBindings(dirs xdg.Dirs) {
	entries, _ := os.ReadDir(bindingsDir(dirs)) // none yet
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > bindingLife {
			os.Remove(filepath.Join(bindingsDir(dirs), entry.Name()))
		}
	}
}

// CheckBound fails unless the hook has tied a session to this workspace and
// these flags. Codex runs the executor outside its own sandbox, and a model
// that called it unhooked must not get to choose them.
func CheckBound(dirs xdg.Dirs, client clientconfig.Client, session, workspace string, flags []string) error {
	b, err := readBinding(bindingPath(dirs, client, session))
	if err != nil || b.Workspace != workspace || !slices.Equal(b.Flags, flags) {
		return errors.New("the hook did not prepare this command, and nothing ran; see `mcp-runtime doctor`")
	}
	return nil
}

// projectRoot returns the repository that holds dir, or else dir.
func projectRoot(dir, home string) string {
	for above := dir; above != home && above != filepath.Dir(above); above = filepath.Dir(above) {
		if _, err := os.Lstat(filepath.Join(above, ".git")); err == nil {
			return above
		}
	}
	return dir
}

// SharedSession returns the session for an MCP server that Claude Code started
// with id. After /clear its hooks get a new ID while its servers keep the old
// one, so both go by what the first of them chose.
func SharedSession(dirs xdg.Dirs, workspace, id string) string {
	hooks, servers := choiceLinks(dirs, workspace)
	if chosen, err := os.Readlink(hooks); err == nil {
		return chosen
	}
	_ = os.Symlink(id, servers) // only the first succeeds
	return id
}

// hooksSession is [SharedSession] for the hook.
func hooksSession(dirs xdg.Dirs, workspace, id string) string {
	hooks, servers := choiceLinks(dirs, workspace)
	offered, _ := os.Readlink(servers)
	_ = os.Symlink(cmp.Or(offered, id), hooks) // only the first succeeds
	chosen, _ := os.Readlink(hooks)
	return cmp.Or(chosen, id)
}

// choiceLinks returns where the hooks and servers of the client above this
// process note their session, or nothing. A link is made whole or not at all.
func choiceLinks(dirs xdg.Dirs, workspace string) (hooks, servers string) {
	client := clientProcess()
	if client == "" || xdg.MakePrivate(bindingsDir(dirs)) != nil {
		return "", ""
	}
	stem := filepath.Join(bindingsDir(dirs), xdg.Key(client, workspace))
	return stem + ".hooks", stem + ".servers"
}

// clientProcess names the nearest ancestor that is no shell, in a way that no later process shares.
func clientProcess() string {
	const parentField, startField = 1, 19 // after the name; see proc_pid_stat(5)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	for pid := strconv.Itoa(os.Getppid()); ; {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		open, closing := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		fields := strings.Fields(string(stat[closing+1:]))
		if open < 0 || len(fields) <= startField {
			return ""
		}
		if !slices.Contains([]string{"sh", "dash", "bash", "zsh"}, string(stat[open+1:closing])) {
			return string(boot) + pid + " " + fields[startField]
		}
		pid = fields[parentField]
	}
}
