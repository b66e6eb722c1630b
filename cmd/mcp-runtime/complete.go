package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

// addCompletions lets a shell complete names. None of this starts a sandbox or a server.
func addCompletions(root *cobra.Command, options *server.Options) {
	// Names come from projects and clients, and a shell may expand what it is offered.
	names := func(list func(*cobra.Command, server.Options) []string) cobra.CompletionFunc {
		return func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			chosen := *options
			chosen.Profile = session.Profile{}
			resolved, _ := chosen.Resolve() // the folders are known even where there is no workspace
			return slices.DeleteFunc(list(command, resolved), func(line string) bool {
				name, _, _ := strings.Cut(line, "\t")
				return !config.IsName(name)
			}), cobra.ShellCompDirectiveNoFileComp
		}
	}
	words := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	flags := map[string]cobra.CompletionFunc{
		"workspace": cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		"mode":      words("live", "staged", "readonly"), "agent": names(agentNames), "session": names(sessionNames),
		"for": words(call.Once, call.ForSession, call.ForProject), "remember": words("narrow", "tool", "upstream"),
	}
	firstArguments := map[string]cobra.CompletionFunc{
		"call": names(toolNames), "explain": names(toolNames), "approve": names(approvalIDs), "login": names(serverNames), "lock": names(serverNames),
		"diff": words(), "undo": words(),
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		for name, complete := range flags {
			if command.LocalFlags().Lookup(name) != nil {
				_ = command.RegisterFlagCompletionFunc(name, complete) // it exists, and has none yet
			}
		}
		if first := firstArguments[command.Name()]; first != nil {
			command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
				if len(args) > 0 {
					return nil, cobra.ShellCompDirectiveNoFileComp
				}
				return first(command, args, typed)
			}
		}
		for _, sub := range command.Commands() {
			visit(sub)
		}
	}
	visit(root)
}

func toolNames(*cobra.Command, server.Options) (names []string) {
	for _, tool := range tools.Builtins() {
		names = append(names, cobra.CompletionWithDesc(tool.Name, tool.Description))
	}
	return names
}

func sessionNames(_ *cobra.Command, options server.Options) (names []string) {
	sessions, _ := session.List(options.Dirs, options.Workspace) // those that can be read will do
	for _, info := range sessions {
		names = append(names, info.Name)
	}
	return names
}

func approvalIDs(command *cobra.Command, options server.Options) (ids []string) {
	waiting, _ := server.Remote{Options: options}.Approvals(command.Context()) // likewise
	for _, w := range waiting {
		ids = append(ids, cobra.CompletionWithDesc(w.ID, printable.Line(w.Tool+" "+w.Summary)))
	}
	return ids
}

func agentNames(_ *cobra.Command, options server.Options) (names []string) {
	if loaded, err := loadConfig(options); err == nil {
		for _, agent := range loaded.Policy.Agents.All() {
			names = append(names, agent.Name)
		}
	}
	return names
}

func serverNames(_ *cobra.Command, options server.Options) []string {
	loaded, err := loadConfig(options)
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(loaded.Servers))
}
