package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

// exitBlock is the one exit code of a hook that makes a client block the call.
const exitBlock = 2

func hookCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "hook CLIENT",
		Short:   "Answer a client's hook: payload on stdin, reply on stdout",
		Long:    "Answer a hook of claude-code or codex. `install CLIENT --hook` sets it up.\nAny fault exits with 2, which blocks the client's call.",
		Example: "  mcp-runtime hook claude-code <payload.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			hook, err := newHook(*options, clientconfig.Client(args[0]))
			if err != nil {
				return err
			}
			reply, err := hook.Answer(command.Context(), os.Stdin)
			if err != nil || reply == nil {
				return err
			}
			return printJSON(reply)
		},
	}
}

func newHook(options server.Options, client clientconfig.Client) (hook *clienthook.Hook, err error) {
	if err := errors.Join(clienthook.Supports(client), checkHookMode(options)); err != nil {
		return nil, err
	}
	hook = &clienthook.Hook{Client: client, Workspace: options.Workspace, Runtime: &hookRuntime{server.Remote{Options: options}}}
	if hook.Workspace == "" && client == clientconfig.ClaudeCode {
		hook.Workspace = os.Getenv("CLAUDE_PROJECT_DIR")
	}
	if hook.Dirs, err = xdg.Find(); err != nil {
		return nil, err
	}
	if hook.Binary, err = ownPath(); err != nil {
		return nil, err
	}
	hook.Flags, err = choicesOf(options)
	return hook, err
}

func checkHookMode(options server.Options) error {
	if mode := options.Profile.Mode; mode != "" && mode != session.Live && mode != session.ReadOnly {
		return fmt.Errorf("a hook's mode is live or readonly, not %q: the client's own file tools work on the host", mode)
	}
	return nil
}

// A hookRuntime learns its workspace from the payload.
type hookRuntime struct{ server.Remote }

func (r *hookRuntime) Open(workspace string) (_ string, err error) {
	r.Options.Workspace = workspace
	r.Options, err = r.Options.Resolve()
	return r.Options.Workspace, err
}

// ownPath is this program as it was called, with links kept: their targets change with each upgrade.
func ownPath() (string, error) {
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		return os.Executable()
	}
	return filepath.Abs(path)
}

// choicesOf returns the flags that give another process the same agent, mode and configuration.
func choicesOf(options server.Options) (flags []string, err error) {
	if options.ConfigFile != "" {
		if options.ConfigFile, err = filepath.Abs(options.ConfigFile); err != nil {
			return nil, err
		}
	}
	for _, flag := range [][2]string{{"agent", options.Profile.Agent}, {"mode", options.Profile.Mode}, {"config", options.ConfigFile}} {
		if flag[1] != "" {
			flags = append(flags, "--"+flag[0]+"="+flag[1])
		}
	}
	return flags, nil
}

// hookFindings are doctor's lines on the hooks.
func hookFindings(options server.Options) (findings []server.Finding) {
	installed, faults := clienthook.Diagnose(options.Dirs, options.Workspace)
	detail := cmp.Or(strings.Join(installed, "; "), "none; `mcp-runtime install claude-code --hook` puts a client's own shell in the sandbox")
	findings = append(findings, server.Finding{Topic: "client hook", OK: true, Detail: detail})
	for _, fault := range faults {
		findings = append(findings, server.Finding{Topic: "client hook", Detail: fault})
	}
	return findings
}
