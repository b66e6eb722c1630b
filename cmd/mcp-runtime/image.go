package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/image"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/xdg"
)

func imageCommand() *cobra.Command {
	printPinned := func(i image.Image, err error) error {
		if err == nil {
			printText(i.Pinned())
		}
		return err
	}
	list := &cobra.Command{Use: "list", Short: "List the stored images", Example: "  mcp-runtime image list --json", Args: cobra.NoArgs}
	asJSON := jsonFlag(list)
	list.RunE = withImages(func(_ context.Context, store image.Store, _ []string) error {
		images, err := store.List()
		if *asJSON {
			return errors.Join(err, printJSON(append([]image.Image{}, images...)))
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAME\tDIGEST\tADDED")
		for _, i := range images {
			fmt.Fprintf(table, "%s\t%s\t%s\n", printable.Line(i.Name), i.Digest, i.Added.Local().Format(time.DateTime))
		}
		return errors.Join(err, table.Flush())
	})
	command := &cobra.Command{Use: "image", Short: "Keep OCI images for sandboxes", Example: "  mcp-runtime image pull debian:13\n  mcp-runtime image import task.tar task:1"}
	command.AddCommand(list, &cobra.Command{
		Use: "pull REFERENCE", Short: "Fetch an image from a registry, and print its pinned name", Args: cobra.ExactArgs(1),
		Example: "  mcp-runtime image pull debian:13",
		RunE: withImages(func(ctx context.Context, store image.Store, args []string) error {
			return printPinned(store.Pull(ctx, args[0]))
		}),
	}, &cobra.Command{
		Use: "import PATH [NAME]", Short: "Read an OCI layout or a `docker save` archive, and print its pinned name", Args: cobra.RangeArgs(1, 2),
		Example: "  mcp-runtime image import task.tar task:1",
		RunE: withImages(func(_ context.Context, store image.Store, args []string) error {
			return printPinned(store.Import(args[0], append(args, "")[1]))
		}),
	}, &cobra.Command{
		Use: "rm NAME", Short: "Forget an image; sessions that use it keep it", Args: cobra.ExactArgs(1),
		Example: "  mcp-runtime image rm task:1",
		RunE:    withImages(func(_ context.Context, store image.Store, args []string) error { return store.Remove(args[0]) }),
	})
	return command
}

func withImages(run func(context.Context, image.Store, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		dirs, err := xdg.Find()
		if err != nil {
			return err
		}
		store, err := image.Open(dirs.State)
		if err != nil {
			return err
		}
		store.Progress = os.Stderr
		return run(command.Context(), store, args)
	}
}
