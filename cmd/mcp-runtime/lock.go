package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/plugin"
	"mcp-runtime/internal/printable"
	"mcp-runtime/server"
)

func lockCommand(options *server.Options) *cobra.Command {
	command := &cobra.Command{
		Use:   "lock [NAME...]",
		Short: "Show how extensions differ from their pins, try them out, and pin them",
		Long: "Show how upstreams, plugins, skills and the image differ from their pins in lock.json. Then run the rules' examples, and the\n" +
			"project's checks and tests in a throwaway session, and if those pass, pin them as they are. At a terminal it asks first.",
		Example: "  mcp-runtime lock\n  mcp-runtime lock --check github\n  mcp-runtime lock --rollback",
	}
	flags := command.Flags()
	check := flags.Bool("check", false, "accept nothing, and exit with 1 if something differs")
	skipChecks := flags.Bool("skip-checks", false, "accept without the throwaway session")
	rollback := flags.Bool("rollback", false, "restore your configuration and its lock as they were before")
	project := flags.Bool("project", false, "with --rollback: the project's instead")
	command.MarkFlagsMutuallyExclusive("check", "skip-checks", "rollback")
	command.RunE = anywhere(options, func(ctx context.Context, options server.Options, names []string) error {
		switch {
		case *rollback && len(names) == 0:
			return rollBack(options, *project)
		case *rollback || *project:
			return errors.New("--rollback restores a whole file and takes no name, and --project goes only with it")
		}
		wanted := func(name string) bool { return len(names) == 0 || slices.Contains(names, name) }
		if !*check {
			options.Candidate = wanted
		}
		return withRuntime(ctx, options, func(ctx context.Context, runtime *server.Runtime) error {
			_, done := showProgress("comparing with the lock file")
			reviews := runtime.ReviewPins(ctx, wanted)
			done()
			changed, failures := showReviews(reviews, names)
			switch {
			case *check && len(changed) > 0:
				return errors.Join(failures, errors.New("that differs from the lock file; accept it with `mcp-runtime lock`"))
			case *check:
				return failures
			case len(changed) > 0:
				if err := acceptPins(ctx, options, runtime, changed, *skipChecks); err != nil {
					return errors.Join(failures, err)
				}
			}
			return errors.Join(failures, rememberLocks(options, reviews))
		})
	})
	return command
}

// printForeign is for text that an extension's author wrote.
func printForeign(format string, args ...any) {
	fmt.Println(printable.Keeping(strings.TrimSuffix(fmt.Sprintf(format, args...), "\n"), "\n\t"))
}

func showReviews(reviews []server.PinReview, names []string) (changed []server.PinReview, failures error) {
	for _, name := range names {
		if !slices.ContainsFunc(reviews, func(r server.PinReview) bool { return r.Name == name }) {
			failures = errors.Join(failures, fmt.Errorf("there is no upstream, plugin, skill or image %.80q in force; `mcp-runtime doctor` lists them", name))
		}
	}
	if len(reviews)+len(names) == 0 {
		fmt.Println("there is nothing to pin")
	}
	for _, r := range reviews {
		switch {
		case r.Err != nil:
			failures = errors.Join(failures, r.Err)
		case r.Diff == "":
			printForeign("%s %s: %s, as pinned", r.Kind, r.Name, r.State)
		default:
			printForeign("%s %s: %s\nfrom %s\n%s", r.Kind, r.Name, r.State, r.Source, r.Diff)
			changed = append(changed, r)
		}
	}
	return changed, failures
}

func acceptPins(ctx context.Context, options server.Options, runtime *server.Runtime, changed []server.PinReview, skipChecks bool) error {
	if err := confirmAtTerminal("Accept this if the checks pass?"); err != nil {
		return err
	} else if err := testPolicy(ctx, options, nil); err != nil {
		return err
	}
	if !skipChecks {
		if err := runtime.TryOut(ctx, func(step, outcome string) { fmt.Printf("%s: %s\n", step, outcome) }); err != nil {
			return fmt.Errorf("nothing was pinned, because %w\nIf the change is not to blame, accept it with --skip-checks", err)
		}
	}
	for _, r := range changed {
		if err := r.Accept(); err != nil {
			return fmt.Errorf("pin the %s %s: %w", r.Kind, r.Name, err)
		}
		printForeign("%s %s: pinned", r.Kind, r.Name)
	}
	return nil
}

// confirmAtTerminal lets a script through: no sandbox can write a lock file.
func confirmAtTerminal(question string) error {
	if !isTerminal(os.Stdin) {
		return nil
	}
	return confirm("", question)
}

// rememberLocks records each configuration that agrees with its lock, for a rollback.
func rememberLocks(options server.Options, reviews []server.PinReview) (err error) {
	files := map[string]bool{}
	for _, r := range reviews {
		files[r.Config] = files[r.Config] || r.Err == nil
	}
	for file, agrees := range files {
		if agrees {
			err = errors.Join(err, lockfile.GenerationsOf(options.Dirs, file).Remember())
		}
	}
	return err
}

func rollBack(options server.Options, project bool) error {
	file := options.ConfigOptions().FileFor(project)
	generations := lockfile.GenerationsOf(options.Dirs, file)
	previous, err := generations.Previous()
	if err != nil {
		return err
	}
	now, err := generations.Now()
	if err != nil {
		return err
	}
	printForeign("%s%s", udiff.Unified(file, "restored", string(now.Config), string(previous.Config)),
		udiff.Unified(lockfile.Beside(file), "restored", string(now.Lock), string(previous.Lock)))
	if err := confirmAtTerminal("Restore both?"); err != nil {
		return err
	}
	replaced, err := generations.Restore(previous)
	if err != nil {
		return err
	}
	printForeign("restored; the files that this replaced are in %s", replaced)
	return reportUnrestored(options)
}

// reportUnrestored names the folders that were changed in place. They are the user's, so a rollback leaves them.
func reportUnrestored(options server.Options) error {
	report := func(kind, name, dir string, pinned bundle.Pin) {
		printForeign("the %s %s is disabled until %s is %v again; a copy of that is in %s", kind, name, dir, pinned, bundle.Kept(options.Dirs, pinned.Hash))
	}
	for _, s := range options.Skills().All() {
		if s.Mismatch != nil {
			report("skill", s.Name, s.Dir, s.Pinned)
		}
	}
	loaded, err := loadConfig(options)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(loaded.Plugins)) {
		if p := plugin.Inspect(options.ConfigOptions(), name, loaded.Plugins[name]); p.Mismatch != nil {
			report("plugin", name, p.Bundle.Dir, p.Pinned)
		}
	}
	if len(loaded.Withheld) > 0 {
		fmt.Println("the project's configuration needs `mcp-runtime trust`")
	}
	return nil
}
