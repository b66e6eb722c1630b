package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

func toolsCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:     "tools",
		Short:   "List the tools that a client is shown, with those of upstreams and plugins",
		Example: "  mcp-runtime tools --agent plan\n  mcp-runtime tools --json | jq '.[] | select(.name == \"fs_edit\")'",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	command.RunE = anywhere(options, func(ctx context.Context, options server.Options, _ []string) error {
		return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
			_, done := showProgress("starting the upstream servers")
			listed, err := listTools(ctx, runtime)
			if done(); err != nil {
				return err
			}
			for _, status := range runtime.Upstreams().Statuses() {
				if !status.OK {
					warn(status.Name + ": " + status.Detail)
				}
			}
			if *asJSON {
				return printJSON(listed)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			for _, tool := range listed {
				summary, _, _ := strings.Cut(strings.Join(strings.Fields(tool.Description), " "), ". ")
				fmt.Fprintf(table, "%s\t%.100s\n", printable.Line(tool.Name), printable.Line(strings.TrimSuffix(summary, ".")))
			}
			return table.Flush()
		})
	})
	return command
}

// listTools asks as a client, so that the list cannot differ from a client's.
func listTools(ctx context.Context, runtime *server.Runtime) (listed []*mcp.Tool, err error) {
	runtime.Upstreams().Settle(ctx)
	ours, theirs := net.Pipe()
	var serving sync.WaitGroup
	defer serving.Wait()
	defer ours.Close()
	serving.Go(func() {
		defer theirs.Close() // which is how the client learns of a failure
		_ = runtime.ServeStdio(ctx, theirs, theirs)
	})
	client, err := mcp.NewClient(&mcp.Implementation{Name: "mcp-runtime", Version: server.Version()}, nil).Connect(ctx, &mcp.IOTransport{Reader: ours, Writer: ours}, nil)
	if err != nil {
		return nil, err
	}
	listed = []*mcp.Tool{}
	for tool, err := range client.Tools(ctx, nil) {
		if err != nil {
			return nil, errors.Join(err, client.Close())
		}
		listed = append(listed, tool)
	}
	return listed, client.Close()
}
