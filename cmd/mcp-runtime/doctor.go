package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/container"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

func doctorCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Start a sandbox, and say what works and how to fix what does not",
		Example: `  mcp-runtime doctor
  mcp-runtime doctor --json | jq '.[] | select(.ok | not)'`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	appArmor := command.Flags().Bool("apparmor", false, "print an AppArmor profile for this binary")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *appArmor {
			self, err := os.Executable()
			fmt.Print(container.AppArmorProfile(self))
			return err
		}
		findings := diagnose(command, options)
		if *asJSON {
			if err := printJSON(findings); err != nil {
				return err
			}
		} else {
			printFindings(findings)
		}
		if slices.ContainsFunc(findings, func(f server.Finding) bool { return !f.OK }) {
			return exitError{code: 1}
		}
		return nil
	}
	return command
}

func diagnose(command *cobra.Command, options *server.Options) (findings []server.Finding) {
	_, done := showProgress("starting a sandbox, language servers and upstreams")
	defer done()
	err := anywhere(options, func(ctx context.Context, resolved server.Options, _ []string) error {
		return withRuntime(ctx, resolved, func(ctx context.Context, runtime *server.Runtime) error {
			findings = append(runtime.Diagnose(ctx), hookFindings(resolved)...)
			return nil
		})
	})(command, nil)
	if err != nil {
		findings = append(findings, server.Finding{Topic: "set-up", Detail: err.Error()})
	}
	return findings
}

func printFindings(findings []server.Finding) {
	for _, finding := range findings {
		mark := green.paint("ok   ")
		if !finding.OK {
			mark = red.paint("FAULT")
		}
		fmt.Printf("%s %-15s %s\n", mark, finding.Topic, strings.ReplaceAll(printable.Keeping(finding.Detail, "\n"), "\n", "\n"+strings.Repeat(" ", 22)))
	}
}
