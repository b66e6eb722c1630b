package policy

import (
	"path"
	"slices"
	"strings"
)

// A guard makes a path ask even where broad rules allow it.
type guard int

const (
	unguarded guard = iota
	guardSecret
	guardHostRuns
)

func (g guard) verdict() verdict {
	if g == guardSecret {
		return builtIn(Ask, "ask read of untracked secrets",
			"this file may hold secrets, so it is hidden; use a sample such as .env.example, or get approval")
	}
	return builtIn(Ask, "ask edit of files that the host runs",
		"the host later runs this file outside the sandbox, so changing it needs approval")
}

// liftedBy reports whether an allow rule is deliberate enough to lift the guard.
func (g guard) liftedBy(r *rule) bool {
	switch g {
	case guardSecret:
		return r.Tool == PermissionRead
	case guardHostRuns:
		return r.Tool == PermissionEdit && !r.everything && !slices.ContainsFunc(r.path, func(glob pathGlob) bool {
			return !HostRuns(strings.Join(glob.segments, "/"))
		})
	}
	return true
}

// IsDependencyFolder reports whether a folder of this name holds other people's
// packages, whose sample keys and editor settings are not the user's.
func IsDependencyFolder(name string) bool {
	switch name {
	case "node_modules", "bower_components", "vendor", ".venv", "venv", "site-packages", ".tox", ".yarn", ".pnpm-store":
		return true
	}
	return false
}

// LooksSecret reports whether a file is hidden by default when git does not track it.
func LooksSecret(rel string) bool {
	dir, name := path.Split(rel)
	if !secretName(name) {
		return false
	}
	for segment := range strings.SplitSeq(dir, "/") {
		if IsDependencyFolder(segment) {
			return false
		}
	}
	return true
}

func secretName(name string) bool {
	switch name {
	case ".env", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk":
		return true
	}
	if suffixes, ok := strings.CutPrefix(name, ".env."); ok {
		for suffix := range strings.SplitSeq(suffixes, ".") {
			switch suffix {
			case "example", "sample", "template", "dist", "defaults", "schema":
				return false
			}
		}
		return true
	}
	return strings.HasSuffix(name, ".pem") || strings.HasSuffix(name, ".key")
}

// ClientWorktrees is where Claude Code checks the project out again, a folder for each task.
const ClientWorktrees = ".claude/worktrees"

// HostRuns reports whether the host may later run, or take commands from, the
// file or folder at rel, which is relative to the workspace. A core.hooksPath
// folder cannot be told from its name, and is the caller's to add.
func HostRuns(rel string) bool {
	rel = strings.ToLower(rel) // some filesystems ignore case
	for rel != "" {
		if worktree, ok := strings.CutPrefix(rel, ClientWorktrees+"/"); ok {
			if _, inside, _ := strings.Cut(worktree, "/"); inside != "" {
				rel = inside
				continue
			}
		}
		var segment string
		segment, rel, _ = strings.Cut(rel, "/")
		switch segment {
		case ".claude", ".codex", ".cursor", ".gemini", ".opencode", ".vscode", ".mcp-runtime",
			".mcp.json", ".envrc", "opencode.json", "opencode.jsonc":
			return true
		case ".git":
			// As a file, .git says where the hooks and config are.
			return rel == "" || gitRuns(rel)
		}
	}
	return false
}

// gitRuns takes a path below a .git folder.
func gitRuns(rel string) bool {
	first, _, _ := strings.Cut(rel, "/")
	nested := first == "modules" || first == "worktrees"
	// A submodule's branch or tag may be called hooks or config.
	if nested && (strings.Contains(rel, "/refs/heads/") || strings.Contains(rel, "/refs/remotes/") || strings.Contains(rel, "/refs/tags/")) {
		return false
	}
	for segment := range strings.SplitSeq(rel, "/") {
		switch segment {
		case "hooks", "config", "config.worktree", "commondir":
			return true
		}
		if !nested {
			return false
		}
	}
	return false
}
