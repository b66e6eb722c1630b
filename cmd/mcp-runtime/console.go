package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/console"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

func consoleCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "console",
		Short: "Serve a web page for answering approvals and reviewing sessions",
		Example: `  mcp-runtime console
  ssh -t -L 7070:127.0.0.1:7070 devbox mcp-runtime console --port 7070`,
		Args: cobra.NoArgs,
	}
	port := command.Flags().Uint16("port", 0, "the `port` on 127.0.0.1 (default: a free one)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		resolved, err := options.Resolve()
		if err != nil && options.Workspace == "" {
			// It shows every workspace, so it may be started anywhere.
			resolved = server.Options{ConfigFile: options.ConfigFile}
			resolved.Dirs, err = xdg.Find()
		}
		if err != nil {
			return err
		}
		// As with `approve`, whoever reads a pipe is no person, and may be the agent that asked.
		mayAct := isTerminal(os.Stdout)
		page, err := console.Listen(console.Options{Runtime: resolved, Port: int(*port), MayAct: mayAct})
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		if fmt.Println(page.Address()); mayAct {
			warn("open that address, and keep it to yourself; Ctrl-C stops the console")
		} else {
			warn("the output is not a terminal, so this console only looks; it cannot approve, undo or apply")
		}
		return page.Serve(ctx)
	}
	return command
}
