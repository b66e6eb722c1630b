// Command mcp-runtime gives any MCP client a sandboxed coding runtime.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

// An exitError ends the process with a code. Its cause, if any, is printed.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func main() {
	options := new(server.Options)
	root := rootCommand(options)
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd) { // every other start is spared this
		addCompletions(root, options)
	}
	command, err := root.ExecuteC()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{1, err}
		switch command.Name() {
		case "exec":
			exit.code = exitFault // any other code would pass for the command's own
		case "hook":
			exit.code = exitBlock
		}
	}
	if exit.cause != nil {
		warn(exit.Error())
	}
	os.Exit(exit.code)
}

func warn(text string) { fmt.Fprintln(os.Stderr, "mcp-runtime:", printable.Keeping(text, "\n\t")) }

func rootCommand(options *server.Options) *cobra.Command {
	root := &cobra.Command{
		Use:           "mcp-runtime",
		Short:         "A sandboxed coding runtime for any MCP client",
		Version:       server.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&options.Workspace, "workspace", "", "the project's `folder` (default: the current one)")
	flags.StringVar(&options.Profile.Mode, "mode", "", "live, staged or readonly (default: the agent's)")
	flags.StringVar(&options.Profile.Agent, "agent", "", "default, build, plan, reviewer, research, or one of your own")
	flags.StringVar(&options.Session, "session", "", "the session's `name`")
	flags.StringVar(&options.ConfigFile, "config", "", "a `file` to use in place of your own configuration")
	flags.TextVar(&options.LogLevel, "log-level", slog.LevelInfo, "log from this `level` up: debug, info, warn or error")
	root.PersistentPreRun = func(*cobra.Command, []string) { slog.SetLogLoggerLevel(options.LogLevel) }
	root.AddCommand(
		serveCommand(options), ownCommand(options), execCommand(options), callCommand(options), doctorCommand(options),
		sessionsCommand(options), logCommand(options), diffCommand(options), undoCommand(options), resetCommand(options),
		schemaCommand(), toolsCommand(options), approveCommand(), consoleCommand(options), policyCommand(options), trustCommand(options), pluginCommand(),
		loginCommand(options), lockCommand(options), importCommand(options),
	)
	root.AddCommand(append(installCommands(options), hookCommand(options))...)
	root.AddCommand(stagedCommands(options)...)
	addHelp(root)
	return root
}

// A runFunc is a command's work, given resolved options and its arguments.
type runFunc func(ctx context.Context, options server.Options, args []string) error

func withOptions(options *server.Options, run runFunc) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		resolved, err := options.Resolve()
		if err != nil {
			return err
		}
		return run(command.Context(), resolved, args)
	}
}

// anywhere is withOptions for work that needs no project. Started where no workspace can be,
// such as in the home folder, it gets an empty one.
func anywhere(options *server.Options, run runFunc) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		chosen := *options
		resolved, err := chosen.Resolve()
		if err != nil && resolved.Workspace == "" && chosen.Workspace == "" {
			if chosen.Workspace, err = os.MkdirTemp("", "mcp-runtime-empty-"); err == nil {
				defer os.RemoveAll(chosen.Workspace)
				resolved, err = chosen.Resolve()
			}
		}
		if err != nil {
			return err
		}
		return run(command.Context(), resolved, args)
	}
}

func loadConfig(options server.Options) (*config.Loaded, error) {
	source, err := config.Open(options.ConfigOptions())
	if err != nil {
		return nil, err
	}
	return source.Current()
}

// withRuntime runs a command in a runtime of its own, which a signal ends in good order.
func withRuntime(ctx context.Context, options server.Options, run func(context.Context, *server.Runtime) error) error {
	runtime, err := server.New(options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return run(ctx, runtime)
}

func jsonFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
