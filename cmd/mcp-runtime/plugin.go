package main

import (
	"os"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/plugin"
)

func pluginCommand() *cobra.Command {
	printOf := func(use, short, example string, text func(bundle.Bundle) []byte) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Example: example, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
			folder, err := bundle.Read(args[0], nil)
			if err == nil {
				_, err = os.Stdout.Write(text(folder))
			}
			return err
		}}
	}
	command := &cobra.Command{Use: "plugin", Short: "Hash or sign a plugin that you publish"}
	command.AddCommand(
		printOf("hash FOLDER", "Print the value for source.sha256 in its manifest", "  mcp-runtime plugin hash .", func(b bundle.Bundle) []byte { return []byte(plugin.SourceHash(b) + "\n") }),
		printOf("files FOLDER", "Print the listing that its signature covers",
			"  mcp-runtime plugin files . | ssh-keygen -Y sign -n "+plugin.SignatureNamespace+" -f KEY >"+plugin.SignatureFile, plugin.Signed),
	)
	return command
}
