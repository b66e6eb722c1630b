package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

func sessionsCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{Use: "sessions", Short: "List the workspace's sessions, the last used first", Args: cobra.NoArgs}
	command.Example = "  mcp-runtime sessions\n  mcp-runtime sessions --all --json"
	asJSON := jsonFlag(command)
	all := command.Flags().Bool("all", false, "list those of every workspace")
	command.RunE = func(*cobra.Command, []string) (err error) {
		var resolved server.Options
		if *all {
			resolved.Dirs, err = xdg.Find()
		} else if resolved, err = options.Resolve(); err != nil {
			err = fmt.Errorf("%w; --all lists every workspace's", err)
		}
		if err != nil {
			return err
		}
		sessions, err := session.List(resolved.Dirs, resolved.Workspace)
		return errors.Join(err, printSessions(server.Remote{Options: resolved}, sessions, *asJSON))
	}
	return command
}

func printSessions(remote server.Remote, sessions []session.Info, asJSON bool) error {
	type row struct {
		session.Info
		State string `json:"state"`
	}
	rows := make([]row, len(sessions))
	for i, info := range sessions {
		if rows[i] = (row{info, "ended"}); remote.Owned(info) {
			rows[i].State = "active"
		}
	}
	if asJSON {
		return printJSON(rows)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tAGENT\tMODE\tLAST USED\tWORKSPACE")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", printable.Line(r.Name), r.State, r.Agent, r.Mode, r.Used.Format(time.DateTime), printable.Line(r.Workspace))
	}
	return table.Flush()
}

// withSession runs a command on the stored session that --session names, or else the last used.
func withSession(options *server.Options, run func(context.Context, server.Options, session.Info, []string) error) func(*cobra.Command, []string) error {
	return withOptions(options, func(ctx context.Context, options server.Options, args []string) error {
		info, err := session.Find(options.Dirs, options.Workspace, options.Session)
		if err != nil {
			return err
		}
		return run(ctx, options, info, args)
	})
}

func resetCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "reset",
		Short:   "End a session's sandbox and jobs, and clear its shell state and approvals",
		Long:    "End a session's sandbox and jobs, and clear its shell state and approvals.\nThe workspace and the history stay.",
		Example: "  mcp-runtime reset\n  mcp-runtime reset --session fix-discount",
		Args:    cobra.NoArgs,
		RunE: withSession(options, func(ctx context.Context, options server.Options, info session.Info, _ []string) error {
			if err := (server.Remote{Options: options}).Reset(ctx, info); err != nil {
				return err
			}
			printText("reset session " + info.Name)
			return nil
		}),
	}
}
