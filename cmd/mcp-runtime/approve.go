package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/server"
)

func approveCommand() *cobra.Command {
	var answer call.Answer
	var deny bool
	command := &cobra.Command{
		Use:   "approve [ID]",
		Short: "List the calls that wait for approval, or answer one",
		Example: `  mcp-runtime approve
  mcp-runtime approve k3x7ab2q --for session`,
		Args: cobra.MaximumNArgs(1),
	}
	asJSON := jsonFlag(command)
	flags := command.Flags()
	flags.StringVar(&answer.For, "for", call.Once, "once, session or project")
	flags.StringVar(&answer.Kind, "remember", "narrow", "with --for: narrow (calls like this one), tool or upstream")
	flags.BoolVar(&deny, "deny", false, "refuse the call")
	command.RunE = func(command *cobra.Command, args []string) error {
		dirs, err := xdg.Find()
		if err != nil {
			return err
		}
		waiting, err := server.Remote{Options: server.Options{Dirs: dirs}}.Approvals(command.Context())
		if len(args) == 0 {
			return errors.Join(err, printApprovals(waiting, *asJSON))
		}
		i := slices.IndexFunc(waiting, func(w server.Waiting) bool { return w.ID == args[0] })
		if i < 0 {
			return errors.Join(fmt.Errorf("no approval %q is waiting: it was answered, or has expired; `mcp-runtime approve` lists them", args[0]), err)
		}
		answer.Approve = !deny
		return answerApproval(command.Context(), waiting[i], answer)
	}
	return command
}

func printApprovals(waiting []server.Waiting, asJSON bool) error {
	if asJSON {
		return printJSON(append([]server.Waiting{}, waiting...))
	}
	if len(waiting) == 0 {
		fmt.Println("nothing waits for approval")
	}
	for _, w := range waiting {
		fmt.Printf("%s  %s %s  (%s)\n", w.ID, w.Tool, w.Summary, printable.Line(w.Workspace+", session "+w.Session))
	}
	return nil
}

func answerApproval(ctx context.Context, waiting server.Waiting, answer call.Answer) error {
	outcome := "refused"
	if answer.Approve {
		question := "Approve once?"
		if answer.For != call.Once {
			i := slices.IndexFunc(waiting.Choices, func(c call.Choice) bool { return c.Kind == answer.Kind })
			if i < 0 || answer.For != call.ForSession && answer.For != call.ForProject {
				return fmt.Errorf("this cannot be remembered with --for %s --remember %s; %s", answer.For, answer.Kind, cmp.Or(describeChoices(waiting.Choices), "approve it once"))
			}
			question = fmt.Sprintf("Approve, and allow %s for this %s?", waiting.Choices[i].Label, answer.For)
		}
		if err := confirm(waiting.Details, question); err != nil {
			return err
		}
		outcome = "approved"
	}
	if err := waiting.Answer(ctx, answer); err != nil {
		return err
	}
	fmt.Println(outcome)
	return nil
}

func describeChoices(choices []call.Choice) string {
	var ways []string
	for _, choice := range choices {
		ways = append(ways, fmt.Sprintf("--remember %s allows %s", choice.Kind, choice.Label))
	}
	return strings.Join(ways, "; ")
}

// callAsking makes a person's own call and prints its result. If a rule asks, they answer here.
func callAsking(ctx context.Context, options server.Options, request call.Request, question string) error {
	return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
		result := runtime.Call(ctx, request)
		if result.Refusal != nil && result.Question != nil {
			if err := confirm(result.Question.Details, question); err != nil {
				return exitError{exitRefused, err}
			}
			request.Answer = &call.Answer{ID: result.Approval, Approve: true}
			result = runtime.Call(ctx, request)
		}
		return printResult(result, false)
	})
}
