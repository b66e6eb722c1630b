package main

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/config/keys"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the configuration's JSON Schema, for an editor",
		Long: "Print the configuration's JSON Schema. Editors use it if it lies beside a config.yaml that starts with:\n\n" +
			"  # yaml-language-server: $schema=config.schema.json",
		Example: "  mcp-runtime schema >config.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			encoder := json.NewEncoder(os.Stdout)
			encoder.SetIndent("", "  ")
			return encoder.Encode(keys.Schema())
		},
	}
}
