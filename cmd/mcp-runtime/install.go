package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

func installCommands(options *server.Options) []*cobra.Command {
	var hook, project bool
	run := func(act func(clienthook.Installation) (clienthook.Report, error)) func(*cobra.Command, []string) error {
		return func(_ *cobra.Command, args []string) error {
			installation, err := newInstallation(*options, args[0], project)
			if err == nil && hook {
				err = checkHookMode(*options)
			}
			if err != nil {
				return err
			}
			installation.Hook = hook
			report, err := act(installation)
			if err == nil || len(report.Files) > 0 {
				printText(report.String())
			}
			return err
		}
	}
	install := &cobra.Command{
		Use:   "install CLIENT",
		Short: "Register the MCP server, and with --hook the hook, in a client",
		Long: fmt.Sprintf("Register the MCP server in one of %v.\n", clientconfig.Names()) +
			"Every other setting stays, and `uninstall` restores what was there. --agent, --mode and --config are passed on.",
		Example: "  mcp-runtime install claude-code --hook\n  mcp-runtime install vscode --project",
		RunE:    run(clienthook.Installation.Install),
	}
	install.Flags().BoolVar(&hook, "hook", false, "also run the client's own shell calls in the sandbox (claude-code, codex)")
	uninstall := &cobra.Command{
		Use:     "uninstall CLIENT",
		Short:   "Take back what install did; history and other stored state stay",
		Example: "  mcp-runtime uninstall claude-code",
		RunE: run(func(installation clienthook.Installation) (clienthook.Report, error) {
			if installation.Project == "" { // or the servers that were imported would go with us
				if err := undoImport(installation); err != nil {
					return clienthook.Report{}, err
				}
			}
			return installation.Uninstall()
		}),
	}
	commands := []*cobra.Command{install, uninstall}
	for _, command := range commands {
		command.Args, command.ValidArgs = cobra.ExactArgs(1), clientconfig.Names()
		command.Flags().BoolVar(&project, "project", false, "for this workspace alone, rather than for the user")
	}
	return commands
}

func newInstallation(options server.Options, client string, project bool) (i clienthook.Installation, err error) {
	if i.Client, err = clientconfig.Find(client); err != nil {
		return i, err
	}
	if i.Dirs, err = xdg.Find(); err != nil {
		return i, err
	}
	if project {
		if options, err = options.Resolve(); err != nil {
			return i, err
		}
		i.Project = options.Workspace
	} else if err := (server.Options{Dirs: i.Dirs, Profile: options.Profile, ConfigFile: options.ConfigFile}).CheckProfile(); err != nil {
		return i, err
	}
	if i.Binary, err = ownPath(); err != nil {
		return i, err
	}
	i.Flags, err = choicesOf(options)
	return i, err
}
