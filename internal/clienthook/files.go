package clienthook

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/rawjson"
)

// A fileTool is one of the client's own, which work on the host.
type fileTool struct {
	name  string
	field string // of its input, that says which files
	ours  string // the tool that does the same
	edits bool
}

var fileTools = []fileTool{
	{"Read", "file_path", "fs_read", false},
	{"Grep", "path", "fs_grep", false},
	{"Edit", "file_path", "fs_edit", true},
	{"MultiEdit", "file_path", "fs_edit", true},
	{"NotebookEdit", "notebook_path", "fs_edit", true},
	{"Write", "file_path", "fs_write", true},
	{codexPatchTool, "command", "fs_patch", true},
}

func fileToolNamed(name string) (fileTool, bool) {
	for _, tool := range fileTools {
		if tool.name == name {
			return tool, true
		}
	}
	return fileTool{}, false
}

// files has a call of a file tool judged, and an edit noted before and after.
// It never allows one: that would switch off the client's own prompts.
func (h *Hook) files(ctx context.Context, p *payload, tool fileTool) (*Reply, error) {
	name := call.ClientRead
	switch {
	case tool.edits && p.Event == preToolUse:
		name = call.ClientEdit
	case tool.edits:
		name = call.ClientEdited
	case p.Event != preToolUse:
		return nil, nil
	}
	paths, err := h.pathsOf(p, tool)
	if err != nil {
		return nil, err
	}
	b, err := h.bind(p)
	if err != nil {
		return nil, err
	} else if b.Escaped && p.Event == preToolUse {
		return decide("deny", escaped), nil
	}
	files, hooked := call.ClientFiles{Tool: tool.ours, Paths: paths}, &call.Hooked{ClientAsks: h.Client == clientconfig.ClaudeCode}
	if name == call.ClientEdit {
		hooked.Guarded = h.ownFiles()
	}
	if tool.name == codexPatchTool && p.Event == preToolUse {
		files.Patch, _ = p.text(tool.field) // pathsOf has read it
	} else if name == call.ClientEdit {
		files.Text = p.written()
	}
	result, err := h.call(ctx, b, name, files, hooked)
	switch {
	case err != nil:
		return nil, err
	case result.Refusal == nil || p.Event != preToolUse:
		if text := result.FullText(); text != "" {
			return &Reply{Output: &output{Event: p.Event, Context: text}}, nil
		}
		return nil, nil
	case result.Decision == "ask" && hooked.ClientAsks:
		return ask(result, ""), nil
	}
	return decide("deny", result.FullText()), nil
}

// written is the new text in a call of any of Claude Code's edit tools.
func (p *payload) written() (text string) {
	for _, field := range []string{"content", "new_string", "new_source"} {
		part, _ := p.text(field) // a tool has at most one of them
		text += part
	}
	for _, edit := range rawjson.Objects(p.input["edits"]) {
		text += edit.Text("new_string") + "\n"
	}
	return text
}

// ownFiles returns the real paths of what could switch the hook or the rules off.
func (h *Hook) ownFiles() (paths []string) {
	user := Installation{Client: h.Client, Dirs: h.Dirs}
	own := []string{h.Binary, h.Dirs.Config, h.Dirs.State, user.servers().Path, user.hooksPath()}
	if h.Client == clientconfig.Codex {
		own = append(own, filepath.Dir(user.codexRulesPath()))
	}
	for _, flag := range h.Flags {
		if file, ok := strings.CutPrefix(flag, "--config="); ok {
			own = append(own, file)
		}
	}
	for _, path := range own {
		if real, err := beneath.Host().Resolve(path, beneath.Lookup{}); err == nil {
			paths = append(paths, real)
		}
	}
	return paths
}

// pathsOf returns the files that the client will really open.
func (h *Hook) pathsOf(p *payload, tool fileTool) ([]string, error) {
	text, err := p.text(tool.field)
	if err != nil && tool.name != "Grep" { // which searches the current folder
		return nil, err
	}
	paths := []string{strings.TrimSpace(text)}
	if tool.name == codexPatchTool {
		paths = patchedPaths(text)
	}
	for i, path := range paths {
		if h.Client == clientconfig.ClaudeCode && (path == "~" || strings.HasPrefix(path, "~/")) {
			path = h.Dirs.Home + path[1:]
		} else if !filepath.IsAbs(path) {
			path = p.Cwd + "/" + path
		}
		// Both clients drop ".." from the text before they follow any link.
		if paths[i], err = beneath.Host().Resolve(filepath.Clean(path), beneath.Lookup{}); err != nil {
			return nil, err
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

// patchedPaths errs on the side of more: it does not check that the patch is well formed.
func patchedPaths(patch string) (paths []string) {
	for line := range strings.Lines(patch) {
		for _, header := range []string{"*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"} {
			if path, ok := strings.CutPrefix(strings.TrimSpace(line), header); ok {
				paths = append(paths, strings.TrimSpace(path))
			}
		}
	}
	return paths
}
