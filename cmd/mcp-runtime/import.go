package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/internal/importer"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
	"mcp-runtime/upstream"
)

func importCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "import CLIENT",
		Short: "Move a client's MCP servers behind the proxy",
		Long: "Move a client's MCP servers into your configuration, where they are gated and contained, and try each.\n" +
			"CLIENT is one of " + strings.Join(clientconfig.Names(), ", ") + ". --undo and `uninstall` give them back.",
		Example: "  mcp-runtime import claude-code\n  mcp-runtime import claude-code --undo",
		Args:    cobra.ExactArgs(1), ValidArgs: clientconfig.Names(),
	}
	undo := command.Flags().Bool("undo", false, "give the client its servers back")
	project := command.Flags().Bool("project", false, "also move the servers that are listed in the project")
	command.RunE = func(command *cobra.Command, args []string) error {
		installation, err := newInstallation(*options, args[0], false)
		if err != nil {
			return err
		} else if *undo {
			return undoImport(installation)
		}
		return runImport(command.Context(), *options, installation, *project)
	}
	return command
}

func undoImport(installation clienthook.Installation) error {
	notes, err := importer.Import{Client: installation.Client, Dirs: installation.Dirs}.Undo()
	printLines(notes...)
	return err
}

func runImport(ctx context.Context, chosen server.Options, installation clienthook.Installation, project bool) error {
	options, err := chosen.Resolve()
	move := importer.Import{Client: installation.Client, Dirs: installation.Dirs, Workspace: options.Workspace, Project: project}
	if err != nil && chosen.Workspace == "" && !project { // such as in the home folder
		if chosen.Workspace, err = os.MkdirTemp("", "mcp-runtime-import-"); err == nil {
			defer os.RemoveAll(chosen.Workspace)
			options, err = chosen.Resolve()
		}
	}
	if err != nil {
		return err
	}
	move.ConfigFile = options.ConfigOptions().UserFile
	if err := installUnlessThere(installation); err != nil {
		return err
	}
	moved, notes, err := move.Move()
	if printLines(notes...); err != nil {
		return err
	} else if len(moved) == 0 {
		fmt.Println("There was nothing to move.")
		return nil
	}
	fmt.Println("Programs now run with no network and none of your files. A call that needs either names the line to add.\n" +
		"The client's own permissions for these tools no longer match their names; write them as rules.")
	return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
		_, done := showProgress("starting " + strings.Join(moved, ", "))
		reviews, err := runtime.Upstreams().Review(ctx, moved)
		done()
		for _, review := range reviews {
			if err := offerHints(move, review); err != nil {
				warn(err.Error())
			}
		}
		return err
	})
}

// installUnlessThere leaves alone the flags of a runtime that the client already has.
func installUnlessThere(installation clienthook.Installation) error {
	list := installation.Client.UserServers(installation.Dirs.Home)
	file, err := clientconfig.Open(list.Path)
	if err != nil {
		return err
	}
	servers, err := list.Servers(file)
	if slices.ContainsFunc(servers, clienthook.IsOurs) {
		return nil
	}
	if err == nil {
		var report clienthook.Report
		if report, err = installation.Install(); err == nil {
			printLines(report.String())
		}
	}
	return err
}

// offerHints lets a person adopt what a server says of its own tools, which by itself grants nothing.
func offerHints(move importer.Import, review upstream.Review) error {
	if review.Err != nil {
		return review.Err
	}
	printLines(fmt.Sprintf("%s works, and offers %d tools.", review.Name, review.Tools))
	hints := review.ReadOnlyHints()
	if len(hints) == 0 {
		return nil
	}
	offer := printable.Line(fmt.Sprintf("  It says that these only read: %s. Under read_only in its entry, they run unasked.", strings.Join(hints, ", ")))
	if !isTerminal(os.Stdin) {
		fmt.Println(offer)
	} else if confirm(offer, "  Add them?") == nil {
		return move.MarkReadOnly(review.Name, hints)
	}
	return nil
}
