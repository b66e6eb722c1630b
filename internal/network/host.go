package network

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/devenv"
)

// toolPatience bounds a question to one of the user's tools.
const toolPatience = 30 * time.Second

// hostCommand prepares one of the user's own tools to run outside any sandbox.
// Nothing of a project bears on it: not its folder, its settings or its programs.
// script is ours or the user's; whatever else goes in args.
func (n *Network) hostCommand(ctx context.Context, script string, args ...string) *exec.Cmd {
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		real, err := filepath.EvalSymlinks(dir)
		return err != nil || !filepath.IsAbs(dir) || slices.ContainsFunc(n.options.Writable, func(writable string) bool {
			return beneath.Contains(writable, dir) || beneath.Contains(writable, real)
		})
	})
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_DIR=") || strings.HasPrefix(variable, "GIT_WORK_TREE=")
	})
	cmd.Env = append(cmd.Env, "PATH="+strings.Join(append(path, "/usr/bin"), ":"), "GIT_TERMINAL_PROMPT=0", "GOTOOLCHAIN=local")
	// With no terminal, nothing can prompt in the middle of the client's screen.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// netrcSecret returns the login that ~/.netrc has for exactly this host, which curl, git, pip and go would use.
func (n *Network) netrcSecret(host string) egress.Secret {
	words := strings.Fields(string(devenv.ReadSettings(n.options.Home + "/.netrc")))
	var machine string
	login := map[string]string{}
	for i := 0; i+1 < len(words); i++ {
		switch key := words[i]; key {
		case "default":
			machine = ""
		case "machine":
			i++
			machine = words[i]
		case "login", "password":
			if i++; strings.EqualFold(machine, host) && login[key] == "" {
				login[key] = words[i]
			}
		}
	}
	if login["password"] == "" {
		return egress.Secret{}
	}
	return egress.BasicAuth(url.UserPassword(login["login"], login["password"]))
}
