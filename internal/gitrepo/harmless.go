package gitrepo

import (
	"fmt"
	"slices"
	"strings"

	"mcp-runtime/internal/gitconfig"
)

// harmlessKeys make git run no program and read no further configuration.
var harmlessKeys = []string{
	"core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
	"core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.safecrlf", "core.eol", "core.quotepath",
	"core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse",
	"extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig",
	"user.name", "user.email", "commit.gpgsign", "tag.gpgsign", "init.defaultbranch", "gc.auto", "maintenance.auto",
	"branch.merge", "branch.rebase", "branch.description", "pull.rebase", "pull.ff", "push.default", "push.autosetupremote",
	"merge.conflictstyle", "merge.ff", "rebase.autostash", "rerere.enabled", "fetch.prune",
	"remote.fetch", "remote.push", "remote.tagopt", "remote.mirror", "remote.prune", "submodule.active", "submodule.branch",
	"receive.denynonfastforwards", "receive.denycurrentbranch",
}

// addressKeys are harmless unless they name a helper program or pass for an option.
var addressKeys = []string{"remote.url", "submodule.url", "branch.remote", "branch.pushremote"}

// CheckConfigChange returns an error that names what a new configuration changes
// beyond harmless keys. goodWorktree judges a value of core.worktree.
func CheckConfigChange(before, after []byte, goodWorktree func(string) bool) error {
	old, _ := gitconfig.Parse(before) // mending a broken one is judged like writing a new one
	changed, err := gitconfig.Parse(after)
	if err != nil {
		return fmt.Errorf("it cannot be read: %w", err)
	}
	address := func(entries []gitconfig.Entry, remote string) (urls []string) {
		for _, entry := range entries {
			if entry.Key() == "remote.url" && entry.Subsection == remote {
				urls = append(urls, entry.Value)
			}
		}
		return urls
	}
	for _, entry := range old {
		// The user's next push would go wherever it points.
		if urls := address(changed, entry.Subsection); entry.Key() == "remote.url" && urls != nil && !slices.Equal(urls, address(old, entry.Subsection)) {
			return fmt.Errorf("it changes the address of the remote %q", entry.Subsection)
		}
	}
	harmless := func(entry gitconfig.Entry) bool {
		return slices.Contains(harmlessKeys, entry.Key()) || entry.Section == "advice" || entry.Section == "color" ||
			slices.Contains(addressKeys, entry.Key()) && !strings.Contains(entry.Value, "::") && !strings.HasPrefix(entry.Value, "-") ||
			entry.Key() == "core.worktree" && goodWorktree(entry.Value)
	}
	old, changed = slices.DeleteFunc(old, harmless), slices.DeleteFunc(changed, harmless)
	for i := range max(len(old), len(changed)) {
		if i >= len(changed) || i < len(old) && old[i] != changed[i] && slices.Contains(old, changed[i]) {
			return fmt.Errorf("it changes %s", old[i].Key())
		} else if i >= len(old) || old[i] != changed[i] {
			return fmt.Errorf("it sets %s", changed[i].Key())
		}
	}
	return nil
}
