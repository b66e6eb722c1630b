package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/server"
	"mcp-runtime/upstream"
)

func callCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "call TOOL [JSON]",
		Short: "Call any tool once",
		Long:  "Call any tool once, and print its result. For JSON, - reads stdin.\nExits with 1 if the call failed, and 126 if it was refused.",
		Example: `  mcp-runtime call session_status
  mcp-runtime call bash_run '{"command": "npm run dev", "background": true}'`,
		Args: cobra.RangeArgs(1, 2),
	}
	asJSON := jsonFlag(command)
	command.RunE = withOptions(options, func(ctx context.Context, options server.Options, args []string) error {
		arguments, err := toolArguments(args[1:])
		if err != nil {
			return err
		}
		progress, done := showProgress(args[0])
		result := server.Remote{Options: options}.Call(ctx, call.Request{Session: options.SessionKey(), Tool: args[0], Arguments: arguments, Patience: call.UsualPatience, Progress: progress})
		done()
		return printResult(result, *asJSON)
	})
	return command
}

func toolArguments(args []string) (json.RawMessage, error) {
	switch {
	case len(args) == 0:
		return nil, nil
	case args[0] == "-":
		data, err := io.ReadAll(io.LimitReader(os.Stdin, server.MaxMessageBytes+1))
		if len(data) > server.MaxMessageBytes {
			return nil, fmt.Errorf("the arguments may have at most %d bytes", server.MaxMessageBytes)
		}
		return data, err
	case !strings.HasPrefix(strings.TrimSpace(args[0]), "{") || !json.Valid([]byte(args[0])):
		return nil, fmt.Errorf(`%.80q is not a JSON object; write the arguments in single quotes, as in '{"command": "ls"}' or '{"path": "README.md"}'`, args[0])
	}
	return json.RawMessage(args[0]), nil
}

func printResult(result call.Result, asJSON bool) (err error) {
	switch answer := result.Relayed; {
	case answer != nil && asJSON && answer.Error != nil:
		err = printJSON(map[string]json.RawMessage{"error": answer.Error})
	case answer != nil && asJSON:
		err = printJSON(json.RawMessage(answer.Result.JSON()))
	case answer != nil:
		printText(upstream.Text(*answer, upstream.MaxMessageBytes))
	case asJSON:
		err = printJSON(result.Structured())
	default:
		printText(result.FullText())
	}
	switch {
	case result.Refusal != nil:
		return exitError{code: exitRefused}
	case result.IsError:
		return exitError{code: 1}
	}
	return err
}
