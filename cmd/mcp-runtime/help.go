package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

const rootExample = `  mcp-runtime exec -- 'go test ./...'      # one command in the sandbox
  mcp-runtime install claude-code --hook   # give it to a client
  mcp-runtime console                      # approve and review in a browser
  mcp-runtime doctor                       # what works, and how to fix the rest`

// groups order the help. A command that is not named here comes last.
var groups = []struct{ title, commands string }{
	{"Run:", "serve exec call tools"},
	{"Set up:", "install uninstall import login image doctor schema"},
	{"Approve:", "console approve policy trust lock"},
	{"Review:", "sessions log diff undo apply reset export restore gc"},
}

// addHelp groups the commands, and makes each say what to do about wrong arguments.
func addHelp(root *cobra.Command) {
	root.Example = rootExample
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
	})
	for _, group := range groups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
	}
	for _, command := range root.Commands() {
		for _, group := range groups {
			if slices.Contains(strings.Fields(group.commands), command.Name()) {
				command.GroupID = group.title
			}
		}
	}
	explainUsage(root)
}

func explainUsage(command *cobra.Command) {
	if check := command.Args; command.HasSubCommands() && !command.Runnable() {
		// Otherwise cobra answers a misspelt subcommand with the help, and success.
		command.Args, command.SuggestionsMinimumDistance = unknownCommand, 2
		command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	} else if check != nil {
		command.Args = func(command *cobra.Command, args []string) error {
			if check(command, args) == nil {
				return nil
			}
			fault := command.Name() + " needs " + operandsOf(command)
			for n := range args {
				if check(command, args[:n]) == nil {
					fault = fmt.Sprintf("%s got %q, but takes %s", command.Name(), args, operandsOf(command))
				}
			}
			if command.Example == "" {
				return fmt.Errorf("%s; see `%s --help`", fault, command.CommandPath())
			}
			return fmt.Errorf("%s, as in:\n%s", fault, command.Example)
		}
	}
	for _, sub := range command.Commands() {
		explainUsage(sub)
	}
}

func unknownCommand(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	advice := fmt.Sprintf("`%s --help` lists them", command.CommandPath())
	if near := command.SuggestionsFor(args[0]); len(near) > 0 {
		advice = fmt.Sprintf("did you mean `%s %s`?", command.CommandPath(), near[0])
	} else if command.Flags().Lookup(args[0]) != nil {
		advice = fmt.Sprintf("did you mean `%s --%s`?", command.CommandPath(), args[0])
	}
	return fmt.Errorf("there is no command %q; %s", args[0], advice)
}

func operandsOf(command *cobra.Command) string {
	usual, _, _ := strings.Cut(command.Use, " | ")
	_, operands, _ := strings.Cut(usual, " ")
	if len(command.ValidArgs) > 0 {
		operands += " (" + strings.Join(command.ValidArgs, ", ") + ")"
	}
	return cmp.Or(operands, "no arguments")
}
