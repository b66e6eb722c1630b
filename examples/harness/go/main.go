// This harness gives a repository to several attempts at once, each in a fork
// of one sandbox, grades them by its tests, and prints the shortest patch that passes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path"
	"slices"
	"sync"
)

type task struct {
	Test      string   // a command that fails until the bug is fixed
	TestFiles []string // put back before grading, so that editing them gains nothing
	Attempts  []string // commands that stand in for a model's work
}

type outcome struct {
	attempt int
	patch   string
	passed  bool
	err     error // the attempt could not be graded, which says nothing of the model
}

type harness struct {
	task
	url, workspace string
	control        *client
}

func main() {
	log.SetFlags(0)
	var h harness
	flag.StringVar(&h.url, "url", "http://127.0.0.1:8080/mcp", "of `mcp-runtime serve --harness --http`; the token is $MCP_RUNTIME_TOKEN")
	flag.StringVar(&h.workspace, "workspace", "", "the repository's absolute path on the server")
	file := flag.String("task", "task.json", "the test and the attempts")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	patch, err := h.run(ctx, *file)
	if stop(); err != nil {
		log.Fatal(err)
	}
	fmt.Print(patch)
}

func (h *harness) run(ctx context.Context, file string) (patch string, err error) {
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &h.task)
	}
	if err != nil {
		return "", err
	}
	var base result
	if h.control, base, err = createSandbox(ctx, h.url, os.Getenv("MCP_RUNTIME_TOKEN"), args{"workspace": h.workspace}); err != nil {
		return "", err
	}
	defer h.control.Close()
	defer h.destroy(ctx, base.Session)
	// Whatever is installed or built here, every fork has too.
	if passed, err := h.grade(ctx, base.Session); err != nil {
		return "", err
	} else if passed {
		return "", errors.New("the tests pass already")
	}

	outcomes := make([]outcome, len(h.Attempts))
	var running sync.WaitGroup
	for i := range outcomes {
		running.Go(func() {
			o := &outcomes[i]
			o.attempt = i + 1
			o.patch, o.passed, o.err = h.try(ctx, base.Session, h.Attempts[i])
		})
	}
	running.Wait()
	return choose(outcomes)
}

func (h *harness) try(ctx context.Context, base, attempt string) (patch string, passed bool, err error) {
	fork, err := h.control.callWhenFree(ctx, "sandbox_fork", args{"session": base})
	if err != nil {
		return "", false, err
	}
	defer h.destroy(ctx, fork.Session)
	if err := runAgent(ctx, h.url, fork, attempt); err != nil {
		return "", false, err
	}
	// The patch is taken first, so that it has nothing that grading adds.
	work, err := h.control.call(ctx, "session_diff", args{"session": fork.Session})
	if err != nil {
		return "", false, err
	}
	passed, err = h.grade(ctx, fork.Session)
	return work.Diff, passed, err
}

// runAgent is where your model goes. The fork's token opens that one session, and no sandbox_* tool.
func runAgent(ctx context.Context, url string, fork result, command string) error {
	agent, err := connect(ctx, url, fork.Token, fork.Session)
	if err != nil {
		return err
	}
	defer agent.Close()
	_, err = agent.call(ctx, "bash_run", args{"command": command})
	return err
}

func (h *harness) grade(ctx context.Context, session string) (passed bool, err error) {
	for _, name := range h.TestFiles {
		if _, err := h.control.call(ctx, "sandbox_upload", args{"session": session, "path": name, "host_path": path.Join(h.workspace, name)}); err != nil {
			return false, err
		}
	}
	tests, err := h.control.call(ctx, "bash_exec", args{"session": session, "program": "sh", "args": []string{"-c", h.Test}, "cwd": h.workspace})
	return err == nil && !tests.TimedOut && tests.ExitCode == 0, err
}

func (h *harness) destroy(ctx context.Context, session string) {
	if _, err := h.control.call(context.WithoutCancel(ctx), "sandbox_destroy", args{"session": session}); err != nil {
		log.Print(err)
	}
}

func choose(outcomes []outcome) (patch string, err error) {
	var passing []outcome
	for _, o := range outcomes {
		switch {
		case o.err != nil:
			err = errors.Join(err, fmt.Errorf("attempt %d was not graded: %w", o.attempt, o.err))
		case o.passed:
			log.Printf("attempt %d passed", o.attempt)
			passing = append(passing, o)
		default:
			log.Printf("attempt %d failed", o.attempt)
		}
	}
	if err != nil {
		return "", err
	} else if passing == nil {
		return "", errors.New("no attempt passed")
	}
	winner := slices.MinFunc(passing, func(a, b outcome) int { return len(a.patch) - len(b.patch) })
	log.Printf("attempt %d wins", winner.attempt)
	return winner.patch, nil
}
