package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

func newGCCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "gc",
		Short: "Free unused layers, regenerable undo data and old sessions, never unapplied work",
		Long: "Free unused layers and regenerable undo data, in all workspaces.\n" +
			"With --older-than or history.retention, also remove old ended sessions with their history and undo data.\n" +
			"Running sessions, unapplied work and harness sandboxes are kept.",
		Example: "  mcp-runtime gc\n  mcp-runtime gc --older-than 90d --dry-run\n  mcp-runtime gc --discard --session default-staged",
		Args:    cobra.NoArgs,
	}
	flags := command.Flags()
	olderThan := flags.String("older-than", "", "also remove ended sessions last used this `duration` ago, such as 90d or 2w")
	dryRun := flags.Bool("dry-run", false, "print what would be removed and freed, and change nothing")
	discard := flags.Bool("discard", false, "first remove the session that --session names, with its history and its work")
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case *discard != (options.Session != ""):
			return errors.New("--discard and --session go together")
		case *discard && *dryRun:
			return errors.New("--discard cannot be combined with --dry-run; `mcp-runtime diff` shows the session's changes")
		}
		dirs, err := xdg.Find()
		if err != nil {
			return err
		}
		collectOptions := session.CollectOptions{DryRun: *dryRun}
		var configErr error // an invalid configuration must not prevent freeing a full disk
		if flags.Changed("older-than") {
			age, err := config.ParseAge(*olderThan)
			if err != nil {
				return fmt.Errorf("--older-than: %w", err)
			}
			collectOptions.OlderThan = &age
		} else {
			collectOptions.OlderThan, configErr = loadRetention(dirs, options.ConfigFile)
		}
		if *discard {
			if collectOptions.Discard, err = prepareDiscard(command.Context(), dirs, *options); err != nil {
				return err
			}
		}
		report, err := session.Collect(command.Context(), dirs, collectOptions)
		printCollectReport(report, *dryRun)
		return errors.Join(configErr, err)
	}
	return command
}

// loadRetention reads only the user's configuration, so that gc works in any directory.
func loadRetention(dirs xdg.Dirs, configFile string) (*time.Duration, error) {
	loaded, err := loadConfig(server.Options{Dirs: dirs, ConfigFile: configFile})
	if err != nil {
		return nil, fmt.Errorf("history.retention was not applied: %w", err)
	}
	return loaded.History.Retention, nil
}

// prepareDiscard finds the session that options name, and stops its sandbox.
// It also accepts the ID of an ended session of any workspace, since a deleted workspace cannot be opened.
func prepareDiscard(ctx context.Context, dirs xdg.Dirs, options server.Options) (*session.Info, error) {
	var info session.Info
	resolved, err := options.Resolve()
	if err == nil {
		info, err = session.Find(dirs, resolved.Workspace, options.Session)
	}
	if err == nil {
		return &info, server.Remote{Options: resolved}.Reset(ctx, info)
	}
	if info, idErr := session.ByID(dirs, options.Session); idErr == nil {
		return &info, nil
	}
	return nil, err
}

func printCollectReport(report session.CollectReport, dryRun bool) {
	printLine := func(format string, args ...any) { printText(printable.Line(fmt.Sprintf(format, args...))) }
	removedVerb, freedVerb := "removed", "freed"
	if dryRun {
		removedVerb, freedVerb = "would remove", "would free"
	}
	for _, info := range report.Removed {
		printLine("%s %s in %s, last used %s", removedVerb, info.Name, info.Workspace, info.Used.Format(time.DateOnly))
	}
	for _, retained := range report.Retained {
		var remedy string
		if retained.Orphaned {
			remedy = fmt.Sprintf("; its workspace is deleted, and `mcp-runtime gc --discard --session %s` removes it", retained.ID)
		}
		printLine("kept %s in %s: %s%s", retained.Name, retained.Workspace, retained.Reason, remedy)
	}
	if orphaned := report.Orphaned; orphaned.Count > 0 {
		printLine("sessions of deleted workspaces (%d) use %s; `mcp-runtime gc --older-than %s` frees that, and also removes ended sessions that old in other workspaces",
			orphaned.Count, config.ByteSize(orphaned.Bytes), config.FormatAge(truncateAge(orphaned.MinAge)))
	}
	printLine("%s %s", freedVerb, config.ByteSize(report.FreedBytes))
}

// truncateAge rounds age down to days, hours or minutes, whichever is the largest unit that it reaches.
func truncateAge(age time.Duration) time.Duration {
	for _, unit := range []time.Duration{24 * time.Hour, time.Hour} {
		if age >= unit {
			return age.Truncate(unit)
		}
	}
	return age.Truncate(time.Minute)
}
