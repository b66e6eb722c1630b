package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

func policyCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{Use: "policy", Short: "Explain and test the rules"}
	command.AddCommand(explainCommand(options), policyTestCommand(options))
	return command
}

func explainCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:     "explain TOOL [JSON]",
		Short:   "Show the decision on a call, without running it",
		Example: `  mcp-runtime policy explain bash_run '{"command": "git push"}' --agent build`,
		Args:    cobra.RangeArgs(1, 2),
	}
	asJSON := jsonFlag(command)
	command.RunE = anywhere(options, func(ctx context.Context, options server.Options, args []string) error {
		arguments, err := toolArguments(args[1:])
		if err != nil {
			return err
		}
		return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
			decision, err := runtime.Explain(ctx, args[0], arguments)
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(decision)
			}
			fmt.Print(colourOfDecision(string(decision.Action)).paint(string(decision.Action)))
			printText(strings.TrimSpace(fmt.Sprintf(", by the rule %s (%s)\n%s", decision.Rule, decision.Source, decision.Reason)))
			for _, part := range decision.Parts {
				fmt.Println(printable.Line(fmt.Sprintf("  %-5s %s: %s (%s)", part.Action, strings.TrimSpace(part.Permission+" "+part.Subject), part.Rule, part.Source)))
			}
			return nil
		})
	})
	return command
}

func policyTestCommand(options *server.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "test",
		Short:   "Check the configuration, and run each rule's examples",
		Args:    cobra.NoArgs,
		Example: "  mcp-runtime policy test\n  mcp-runtime policy test --config new.yaml",
		RunE:    anywhere(options, testPolicy),
	}
}

func testPolicy(_ context.Context, options server.Options, _ []string) error {
	loaded, err := loadConfig(options) // loading runs the examples
	if err != nil {
		return err
	}
	rules, examples := slices.Concat(loaded.Policy.Global.Rules(), loaded.Policy.Project.Rules()), 0
	for _, agent := range loaded.Policy.Agents.All() {
		rules = append(rules, agent.Rules.Rules()...)
	}
	for _, rule := range rules {
		examples += len(rule.Examples.Match) + len(rule.Examples.NoMatch)
	}
	fmt.Printf("ok: %d rules and %d examples in %d files\n", len(rules), examples, len(loaded.Files))
	if len(loaded.Files) == 0 {
		printText("Yours would be " + options.ConfigOptions().UserFile + ", and the project's " + config.ProjectFile + ".")
	}
	return nil
}
