package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/session"
	"mcp-runtime/server"
)

func serveCommand(options *server.Options) *cobra.Command {
	var web httpFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve MCP on stdio or HTTP",
		Example: `  claude mcp add runtime -- mcp-runtime serve
  mcp-runtime serve --http 127.0.0.1:8080 --agent plan`,
		Args: cobra.NoArgs,
		RunE: withOptions(options, func(ctx context.Context, options server.Options, _ []string) error {
			if err := errors.Join(web.check(), checkHarness(options)); err != nil {
				return err
			}
			// A client that has left must not kill us before the sessions are saved.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
				runtime.StartRetention()
				if web.address != "" {
					return web.serve(ctx, runtime, options)
				}
				if isTerminal(os.Stdin) {
					warn("waiting for MCP on stdin. Usually a client starts this: see `mcp-runtime install --help`, or add --http :8080")
				}
				protocol := os.Stdout
				// If it is a pipe, a page of a file then goes out in one write.
				_, _ = unix.FcntlInt(uintptr(syscall.Stdout), unix.F_SETPIPE_SZ, 256<<10)
				os.Stdout = os.Stderr // whatever a library prints
				return runtime.ServeStdio(ctx, os.Stdin, protocol)
			})
		}),
	}
	flags := command.Flags()
	web.declare(flags)
	flags.StringVar(&options.Record, "record", "", "write what upstream servers offer and answer to this new `file`")
	flags.StringVar(&options.Replay, "replay", "", "answer for upstream servers from this `file`, and start none")
	command.MarkFlagsMutuallyExclusive("record", "replay")
	flags.BoolVar(&options.Harness, "harness", false, "for evals: staged sessions that never ask, and the sandbox_* tools")
	flags.IntVar(&options.MaxSandboxes, "max-sandboxes", session.DefaultMaxSandboxes, "with --harness, refuse more than this `number` at once")
	flags.BoolVar(&options.Structured, "structured", false, "add structuredContent and output schemas, for programs")
	flags.DurationVar(&options.AskTimeout, "ask-timeout", server.DefaultAskTimeout, "how long a client may take to answer an approval")
	return command
}

func checkHarness(options server.Options) error {
	const most = session.MaxSessions - 8 // the server has sessions of its own
	switch {
	case options.Harness && options.Profile.Mode == session.Live:
		return errors.New("a harness's sessions are staged or readonly; drop --mode live")
	case options.MaxSandboxes < 1 || options.MaxSandboxes > most:
		return fmt.Errorf("--max-sandboxes must be between 1 and %d; start more servers for more", most)
	}
	return nil
}

func ownCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:    server.OwnCommand,
		Hidden: true,
		RunE: withOptions(options, func(ctx context.Context, options server.Options, _ []string) error {
			_ = server.RedirectLogToFile(options.Dirs) // the first call reports a state directory that cannot be written
			return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
				runtime.StartRetention()
				// Stdout is /dev/null. Closing stderr tells the starter that we are ready.
				return runtime.Own(ctx, func() { _ = syscall.Dup3(syscall.Stdout, syscall.Stderr, 0) })
			})
		}),
	}
}
