package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
	"mcp-runtime/upstream"
)

func withUpstreams(options *server.Options, run func(context.Context, *upstream.Hub, []string) error) func(*cobra.Command, []string) error {
	return anywhere(options, func(ctx context.Context, options server.Options, args []string) error {
		return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error { return run(ctx, runtime.Upstreams(), args) })
	})
}

func loginCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{Use: "login NAME", Short: "Sign in to an upstream MCP server by OAuth", Args: cobra.ExactArgs(1)}
	command.Example = "  mcp-runtime login docs\n  mcp-runtime login docs --logout"
	logout := command.Flags().Bool("logout", false, "forget the tokens instead")
	noBrowser := command.Flags().Bool("no-browser", false, "only print the address")
	command.RunE = withUpstreams(options, func(ctx context.Context, hub *upstream.Hub, args []string) error {
		if *logout {
			return hub.Logout(ctx, args[0])
		}
		err := hub.Login(ctx, args[0], func(address string) {
			fmt.Println("To sign in, open:\n" + printable.Line(address))
			opener := os.Getenv("BROWSER")
			if opener == "" {
				opener = "xdg-open"
			}
			if browser := exec.Command(opener, address); !*noBrowser && browser.Start() == nil {
				go browser.Wait() //nolint:errcheck // the address is on the screen too
			}
		})
		if err == nil {
			fmt.Println("signed in")
		}
		return err
	})
	return command
}
