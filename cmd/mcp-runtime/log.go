package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/events"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

// followLog prints the session that `log` would, and then what happens: in it if it was named, and else in the whole workspace.
func followLog(ctx context.Context, options server.Options, everywhere, asJSON bool) (err error) {
	follow := events.Options{Ready: func() { warn("following; end with Ctrl-C") }}
	if follow.Dirs, err = xdg.Find(); err != nil {
		return err
	}
	if !everywhere {
		if options, err = options.Resolve(); err != nil {
			return err
		}
		info, err := session.Find(options.Dirs, options.Workspace, options.Session)
		if err != nil { // it has yet to start
			info.ID = session.Locate(options.Dirs, options.Workspace, call.SessionKey{Caller: call.Owner, Name: options.Session}).ID
		}
		if follow.Workspace, follow.From = options.Workspace, map[string]int64{info.ID: 0}; options.Session != "" {
			follow.ID = info.ID
		}
	}
	for event, failure := range events.Follow(ctx, follow) {
		switch {
		case failure != nil && event.Session.ID == "":
			err = failure
		case failure != nil:
			warn(failure.Error())
		case asJSON:
			err = printJSON(event)
		case event.Kind != history.Start:
			_, err = fmt.Println(colourOfDecision(event.Decision).paint(event.String()))
		}
		if err != nil {
			break
		}
	}
	return err
}

func logCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "log",
		Short: "Print a session's history",
		Example: `  mcp-runtime log --follow
  mcp-runtime log --json | jq 'select(.decision == "deny")'`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	follow := command.Flags().BoolP("follow", "f", false, "go on with what happens: in the whole workspace, unless --session names one")
	all := command.Flags().Bool("all", false, "with --follow, show what happens from now on in every workspace")
	printStored := withSession(options, func(_ context.Context, _ server.Options, info session.Info, _ []string) error {
		out := bufio.NewWriter(os.Stdout)
		return errors.Join(printLog(out, info, *asJSON), out.Flush())
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		if *follow {
			return followLog(command.Context(), *options, *all, *asJSON)
		} else if *all {
			return errors.New("--all goes with --follow")
		}
		return printStored(command, args)
	}
	return command
}

func printLog(out *bufio.Writer, info session.Info, asJSON bool) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	unfinished := map[int]history.Record{}
	for record, err := range history.Read(info.Dir, 0) {
		switch {
		case err != nil:
		case asJSON:
			err = encoder.Encode(record)
		case record.Kind == history.Start:
			unfinished[record.Call] = record
		default:
			if record.Kind == history.Result {
				delete(unfinished, record.Call)
			}
			_, err = fmt.Fprintln(out, colourOfDecision(record.Decision).paint(record.String()))
		}
		if err != nil {
			return err
		}
	}
	for _, number := range slices.Sorted(maps.Keys(unfinished)) {
		fmt.Fprintln(out, unfinished[number])
	}
	return nil
}
