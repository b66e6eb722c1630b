package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/plugin"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

func trustCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:     "trust",
		Short:   "Show what the project's configuration, agents, skills and plugins grant, and trust them as they are now",
		Example: "  mcp-runtime trust\n  mcp-runtime trust --revoke",
		Args:    cobra.NoArgs,
	}
	revoke := command.Flags().Bool("revoke", false, "take the trust back")
	command.RunE = withOptions(options, func(_ context.Context, options server.Options, _ []string) error {
		if *revoke {
			return config.Distrust(options.ConfigOptions())
		}
		review, err := reviewProject(options)
		if err != nil {
			return err
		}
		grants := printable.Line(review.File) + " grants:\n  " + cmp.Or(strings.Join(review.Grants, "\n  "), "nothing; it only tightens")
		if review.Trusted {
			fmt.Println(grants + "\nIt is trusted already.")
			return nil
		}
		if err := confirm(grants, "Trust it?"); err != nil {
			return err
		}
		if err := review.Trust(); err != nil {
			return err
		}
		fmt.Println("trusted, until it changes")
		return nil
	})
	return command
}

// reviewProject covers the project's configuration and agents, and its skills and plugins.
func reviewProject(options server.Options) (*config.Review, error) {
	var skills []config.Folder
	for _, s := range options.Skills().All() {
		if s.InProject && s.Unusable != nil {
			warn(fmt.Sprintf("the skill %s is left out: %v", s.Name, s.Unusable))
		} else if s.InProject {
			skills = append(skills, config.Folder{Dir: s.Dir, Hash: s.Pin.Hash, Description: fmt.Sprintf("a skill of %d files: %.200s", len(s.Files), s.Description)})
		}
	}
	review, err := config.ReviewProject(options.ConfigOptions(), skills...)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(review.Plugins)) {
		p := plugin.Inspect(options.ConfigOptions(), name, review.Plugins[name])
		if p.Unusable != nil {
			err = errors.Join(err, fmt.Errorf("the plugin %s: %w", name, p.Unusable))
		}
		review.Add(config.Folder{Dir: p.Bundle.Dir, Hash: p.Pin.Hash, Description: fmt.Sprintf("the plugin %v, which runs %q with the hooks %v", p, p.Manifest.Command, p.Manifest.Hooks)})
	}
	return review, err
}
