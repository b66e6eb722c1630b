package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/session"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

func stagedCommands(options *server.Options) []*cobra.Command {
	return []*cobra.Command{applyCommand(options), exportCommand(options), restoreCommand(options), newGCCommand(options), imageCommand()}
}

func commandRequest(info session.Info, tool string, stdout io.Writer) call.Request {
	return call.Request{Session: info.Key(), Tool: tool, Streams: &call.Streams{Stdout: stdout, Stderr: os.Stderr}}
}

func applyCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "apply",
		Short:   "Make a staged session's changes on the host, whole or not at all",
		Example: "  mcp-runtime exec --mode staged -- 'make fix'\n  mcp-runtime diff\n  mcp-runtime apply",
		Args:    cobra.NoArgs,
		RunE: withSession(options, func(ctx context.Context, options server.Options, info session.Info, _ []string) error {
			return callAsking(ctx, options, commandRequest(info, tools.SessionApply, os.Stdout), "Apply?")
		}),
	}
}

func exportCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "export [FILE]",
		Short:   "Write a session, with its files and history, as one archive",
		Example: "  mcp-runtime export --session fix fix.tar.gz\n  mcp-runtime export | ssh other mcp-runtime restore --workspace project -",
		Args:    cobra.MaximumNArgs(1),
		RunE: withSession(options, func(ctx context.Context, options server.Options, info session.Info, args []string) error {
			return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
				export := func(out io.Writer) error {
					checked := &checkedWriter{Writer: out}
					result := runtime.Call(ctx, commandRequest(info, tools.SessionExport, checked))
					if result.IsError && checked.failure == nil {
						return errors.New(result.FullText())
					}
					for _, note := range result.Notes {
						warn(note)
					}
					return checked.failure
				}
				switch {
				case len(args) > 0 && args[0] != "-":
					return writeWhole(args[0], export)
				case isTerminal(os.Stdout):
					return errors.New("an archive is not for a terminal; name a file, or redirect the output")
				}
				return export(os.Stdout)
			})
		}),
	}
}

// A checkedWriter remembers a failure, which the copying from another process's pipe passes over.
type checkedWriter struct {
	io.Writer
	failure error
}

func (w *checkedWriter) Write(p []byte) (n int, err error) {
	if n, err = w.Writer.Write(p); err != nil {
		w.failure = err
	}
	return n, err
}

// writeWhole leaves an earlier file as it is unless write succeeds.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one, or redirect the output", path)
	}
	return hostfile.Replace(path, func(draft *os.File) error { return write(draft) })
}

func restoreCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "restore FILE",
		Short:   "Store the session in an archive from export, and print its name",
		Example: "  mcp-runtime restore fix.tar.gz\n  mcp-runtime restore --session second-try fix.tar.gz",
		Args:    cobra.ExactArgs(1),
		RunE: withOptions(options, func(ctx context.Context, options server.Options, args []string) (err error) {
			in := os.Stdin
			if args[0] != "-" {
				if in, err = os.Open(args[0]); err != nil {
					return err
				}
				defer in.Close()
			}
			runtime, err := server.New(options)
			if err != nil {
				return err
			}
			defer runtime.Close()
			info, err := runtime.Restore(in)
			if err == nil {
				printText(info.Name)
			}
			return err
		}),
	}
}
