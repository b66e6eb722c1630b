package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

func callNumber(args []string) (int, error) {
	if len(args) == 0 {
		return 0, nil
	}
	number, err := strconv.Atoi(strings.TrimPrefix(args[0], "#"))
	if err != nil || number < 1 {
		return 0, fmt.Errorf("%q is not a call's number; `mcp-runtime log` shows them", args[0])
	}
	return number, nil
}

// addPathFlag adds --path, and returns a function that makes its values absolute.
func addPathFlag(command *cobra.Command) (getPaths func(workspaceDir string) []string) {
	values := command.Flags().StringArray("path", nil, "only this `PATH`, and what is under it; may be repeated")
	return func(workspaceDir string) (paths []string) {
		// As in git, a path starts at the working directory, unless that is outside the workspace.
		base, err := syscall.Getwd()
		if err != nil || !beneath.Contains(workspaceDir, base) {
			base = workspaceDir
		}
		for _, path := range *values {
			if path != "" && !filepath.IsAbs(path) {
				path = filepath.Join(base, path)
			}
			paths = append(paths, path)
		}
		return paths
	}
}

func diffCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:     "diff [CALL]",
		Short:   "Print what a session, or one of its calls, changed",
		Example: "  mcp-runtime diff --stat\n  mcp-runtime diff 12 --path src",
		Args:    cobra.MaximumNArgs(1),
	}
	getPaths := addPathFlag(command)
	isStat := command.Flags().Bool("stat", false, "print only each file's counts of added and removed lines")
	command.RunE = withSession(options, func(ctx context.Context, options server.Options, info session.Info, args []string) error {
		number, err := callNumber(args)
		if err != nil {
			return err
		}
		names, err := tools.ParsePathFilters(info.Workspace, getPaths(info.Workspace))
		if err != nil {
			return err
		}
		if err := flushChanges(ctx, options, info); err != nil {
			return err
		}
		return printDiff(info, number, names, *isStat)
	})
	return command
}

// flushChanges has the session record what running jobs and a killed server have changed.
func flushChanges(ctx context.Context, options server.Options, info session.Info) error {
	if !workspace.HasPending(info.Dir) && (info.Mode != session.Staged || !(server.Remote{Options: options}).Owned(info)) {
		return nil
	}
	return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
		if result := runtime.Call(ctx, commandRequest(info, tools.SessionFlush, os.Stdout)); result.IsError {
			warn("the diff may lack the latest changes: " + result.FullText())
		}
		return nil
	})
}

func printDiff(info session.Info, callNumber int, names []workspace.Name, isStat bool) error {
	store := workspace.OpenStore(info.Dir)
	patches, err := store.PatchesOf(callNumber)
	if err != nil {
		return err
	}
	changes, err := store.Load(patches)
	if err != nil {
		return err
	}
	if len(changes) == 0 && isTerminal(os.Stdout) {
		warn(fmt.Sprintf("no changes in session %q; `mcp-runtime sessions` lists the others", info.Name))
	}
	writeDiff, out := store.Diff, diffOutput()
	if isStat {
		writeDiff, out = store.DiffStat, os.Stdout
	}
	notes, err := writeDiff(out, workspace.FilterPaths(changes, names))
	for _, note := range notes {
		warn(note)
	}
	if err == nil && info.Mode == session.Staged && callNumber == 0 && len(names) == 0 {
		return session.MarkReviewed(info, len(patches))
	}
	return err
}

func undoCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:     "undo [CALL]",
		Short:   "Undo a session's last change, or that of one call",
		Long:    "Undo a session's last change, or that of one call.\nExits with 1 if anything was not restored, and names that first.",
		Example: "  mcp-runtime undo\n  mcp-runtime undo 12 --path src/app.py\n  mcp-runtime undo --all --force",
		Args:    cobra.MaximumNArgs(1),
	}
	all := command.Flags().Bool("all", false, "undo the whole session")
	force := command.Flags().Bool("force", false, "also restore paths that have changed since; this can be undone too")
	getPaths := addPathFlag(command)
	command.RunE = withSession(options, func(ctx context.Context, options server.Options, info session.Info, args []string) error {
		number, err := callNumber(args)
		if err != nil {
			return err
		}
		request := commandRequest(info, "session_undo", os.Stdout)
		if request.Arguments, err = json.Marshal(map[string]any{"call": number, "all": *all, "force": *force, "paths": getPaths(info.Workspace)}); err != nil {
			return err
		}
		return callAsking(ctx, options, request, "Undo?")
	})
	return command
}
