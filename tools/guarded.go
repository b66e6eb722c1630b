package tools

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/printable"
)

// openApproved makes the sandbox match the decision on a command: it mounts the
// outside folders and uncovers the secrets that were allowed, until closeAgain.
func (c *Call) openApproved() (closeAgain func(), err error) {
	externals, guarded := c.Decision.Externals(), c.Decision.Guarded()
	if len(externals)+len(guarded) == 0 {
		return func() {}, nil
	}
	revoke, err := c.Session.Grant(c.sandbox, externals)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, use := range guarded {
		paths = append(paths, use.Path)
	}
	cover, err := c.sandbox.Files.Guard.Open(paths)
	closeAgain = func() {
		cover()
		revoke()
	}
	if err != nil {
		closeAgain()
	}
	return closeAgain, err
}

// explainHidden names the hidden files that a command seems to have tripped
// over. The kernel tells only the command, so its words are all there is to go by.
func (c *Call) explainHidden(outputs ...string) []string {
	output := strings.Join(outputs, "\n")
	if c.sandbox == nil || !strings.Contains(output, "ermission denied") && !strings.Contains(output, "EACCES") {
		return nil
	}
	hidden := c.sandbox.Files.Guard.Hidden()
	named := slices.DeleteFunc(slices.Clone(hidden), func(path string) bool { return !strings.Contains(output, filepath.Base(path)) })
	if len(named) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("hidden from commands by the read rules: %s. To ask the user for one, name it in the command, as in `cat FILE >/dev/null && COMMAND`", listSome(named, c.relative))}
}

// explainUnseenRepo answers git's complaint in a workspace that is a subfolder of a repository.
func (c *Call) explainUnseenRepo(outputs ...string) []string {
	if c.sandbox == nil || !slices.ContainsFunc(outputs, func(output string) bool { return strings.Contains(output, "ot a git repository") }) {
		return nil
	}
	top := c.sandbox.Files.Guard.UnseenRepo()
	if top == "" {
		return nil
	}
	note := fmt.Sprintf("the repository begins above the workspace, at %s, which commands cannot see. Do not run `git init`; ask the user to start in that folder", printable.Line(top))
	if !c.Session.IsStaged() { // a mount would be a way to change the host before apply
		note += fmt.Sprintf(", or to add it to their configuration: sandbox: {mounts: [{path: %q, mode: live}]}", top)
	}
	return []string{note}
}
