package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/clienthook"
	"mcp-runtime/server"
)

// The exit codes that are ours rather than the command's, as timeout(1) has them.
const (
	exitTimedOut = 124
	exitFault    = 125
	exitRefused  = 126
)

func execCommand(options *server.Options) *cobra.Command {
	var timeout time.Duration
	var background bool
	var fromHook hookFlags
	command := &cobra.Command{
		Use:   "exec -- 'COMMAND' | exec -- PROGRAM ARGUMENT...",
		Short: "Run one command in a session's sandbox",
		Long: `Run one command in a session's sandbox, passing on its streams and its exit code.
One word is bash; several are a program and its arguments, with no shell.
Exits with 124 on a time-out, 125 on a fault of mcp-runtime, and 126 when refused.`,
		Example: `  mcp-runtime exec -- 'go build ./... && go test ./...'
  mcp-runtime exec --timeout 10m -- cargo test`,
		Args: cobra.MinimumNArgs(1),
		RunE: withOptions(options, func(ctx context.Context, options server.Options, args []string) error {
			request, err := execRequest(args, timeout, background)
			if err != nil {
				return err
			}
			if fromHook != (hookFlags{}) {
				if request.Hooked, err = fromHook.hooked(options); err != nil {
					return err
				}
				// Codex gives a command a terminal so that the model can type at it.
				if fromHook.client == string(clientconfig.Codex) && isTerminal(os.Stdin) {
					request.Streams.Stdin = os.Stdin
				}
			}
			request.Session, request.Patience = options.SessionKey(), call.UsualPatience
			return exitFor(server.Remote{Options: options}.Call(ctx, request))
		}),
	}
	command.Flags().SetInterspersed(false)
	command.Flags().DurationVar(&timeout, "timeout", 0, "kill the command after this long (default: sandbox.timeout, 2m)")
	command.Flags().BoolVar(&background, "background", false, "run beside the session's other commands, with no time limit, and leave its shell as it is")
	fromHook.addTo(command)
	return command
}

// hookFlags are those that only a hook writes.
type hookFlags struct {
	client, dir, pass string
	readOnly          bool
}

func (f *hookFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	// Codex's rule matches the first, so a second must not take its place.
	flags.Func("client", "", func(name string) error {
		if f.client != "" {
			return errors.New("it is given twice")
		}
		f.client = name
		return nil
	})
	flags.StringVar(&f.dir, "cwd", "", "")
	flags.StringVar(&f.pass, "pass", "", "")
	flags.BoolVar(&f.readOnly, "read-only", false, "")
	for _, name := range []string{"client", "cwd", "pass", "read-only"} {
		flags.Lookup(name).Hidden = true
	}
}

func (f hookFlags) hooked(options server.Options) (*call.Hooked, error) {
	client := clientconfig.Client(f.client)
	err := clienthook.Supports(client)
	if client == clientconfig.Codex {
		flags, _ := choicesOf(options) // its paths are absolute already
		err = clienthook.CheckBound(options.Dirs, clientconfig.Codex, options.Session, options.Workspace, flags)
	}
	if err != nil {
		return nil, err
	}
	hooked, err := clienthook.Surroundings(client, options.Dirs.Home, options.Workspace)
	hooked.Dir, hooked.Pass, hooked.ReadOnly = f.dir, f.pass, f.readOnly
	return hooked, err
}

func execRequest(words []string, timeout time.Duration, background bool) (request call.Request, err error) {
	if slices.ContainsFunc(words, func(word string) bool { return !utf8.ValidString(word) }) {
		return request, errors.New(`the command is not UTF-8; write other bytes as $'\xNN'`)
	}
	request.Tool = "bash_run"
	arguments := map[string]any{"command": words[0]}
	if len(words) > 1 {
		request.Tool, arguments = "bash_exec", map[string]any{"program": words[0], "args": words[1:]}
	}
	if background {
		arguments["background"] = true
	}
	if timeout != 0 {
		arguments["timeout_ms"] = cmp.Or(timeout.Milliseconds(), 1)
	}
	request.Streams = &call.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
	// A terminal or /dev/null has nothing to give, and a command would wait for it.
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 {
		request.Streams.Stdin = os.Stdin
	}
	request.Arguments, err = json.Marshal(arguments)
	return request, err
}

func exitFor(result call.Result) error {
	for _, note := range result.Notes {
		warn(note)
	}
	switch {
	case result.Refusal != nil:
		return exitError{exitRefused, errors.New(result.Text)}
	case result.Command == nil:
		return exitError{exitFault, errors.New(result.Text)}
	case result.TimedOut:
		return exitError{exitTimedOut, errors.New("the command timed out and was killed; raise --timeout")}
	case result.IsError || result.ExitCode == nil:
		return exitError{code: exitFault}
	case *result.ExitCode != 0:
		return exitError{code: *result.ExitCode}
	}
	return nil
}
