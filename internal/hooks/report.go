package hooks

import (
	"fmt"
	"slices"
	"strings"
)

const (
	maxShownFailures = 20
	maxMessageLines  = 12
	maxTailLines     = 40
	maxLineBytes     = 300
)

// A Report is the outcome of a check or of a run of tests.
type Report struct {
	Command                 Command
	ExitCode                int
	Passed, Failed, Skipped int // all zero if the output is not that of a known test runner
	Failures                []Failure
	Output                  string // stdout and then stderr, without colours
}

// A Failure is a failed test, or an error that kept tests from running.
type Failure struct {
	Name    string
	Place   string // "path:line" or "path:line:column"; empty if the runner gave none
	Message string
}

// String gives the counts and then each failure, or else the end of the output.
func (r Report) String() string {
	var b strings.Builder
	b.WriteString(excerpt(strings.Join(r.Command.Argv, " ")))
	if r.Command.Dir != "." {
		fmt.Fprintf(&b, " (in %s)", r.Command.Dir)
	}
	var outcome []string
	for i, n := range []int{r.Passed, r.Failed, r.Skipped} {
		if n > 0 {
			outcome = append(outcome, fmt.Sprintf("%d %s", n, []string{"passed", "failed", "skipped"}[i]))
		}
	}
	switch {
	case r.ExitCode != 0 && r.Failed == 0:
		outcome = append(outcome, fmt.Sprintf("exit code %d", r.ExitCode))
	case len(outcome) == 0:
		outcome = []string{"ok"}
	}
	fmt.Fprintf(&b, ": %s\n", strings.Join(outcome, ", "))
	for _, f := range r.Failures[:min(len(r.Failures), maxShownFailures)] {
		fmt.Fprintf(&b, "%s\n  %s\n", strings.TrimPrefix(f.Place+": "+f.Name, ": "), strings.ReplaceAll(f.Message, "\n", "\n  "))
	}
	if more := len(r.Failures) - maxShownFailures; more > 0 {
		fmt.Fprintf(&b, "(%d more failures)\n", more)
	}
	if r.ExitCode != 0 && len(r.Failures) == 0 {
		lines := slices.Collect(strings.Lines(strings.TrimSpace(r.Output)))
		if hidden := len(lines) - maxTailLines; hidden > 0 {
			fmt.Fprintf(&b, "(%d earlier lines)\n", hidden)
			lines = lines[hidden:]
		}
		for _, line := range lines {
			fmt.Fprintln(&b, excerpt(strings.TrimRight(line, "\n")))
		}
	}
	return b.String()
}

func (r *Report) fail(name, place, message string) {
	r.Failures = append(r.Failures, Failure{strings.TrimSpace(name), place, brief(message)})
}

const colour pattern = "\x1b\\[[0-9;]*[A-Za-z]"

func plain(output []byte) string {
	s := strings.ToValidUTF8(string(output), "\ufffd")
	if strings.Contains(s, "\x1b") {
		s = colour.re().ReplaceAllString(s, "")
	}
	return s
}

// brief returns the first lines of a message that are not blank.
func brief(message string) string {
	var lines []string
	for line := range strings.Lines(message) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if len(lines) == maxMessageLines {
			lines = append(lines, "…")
			break
		}
		lines = append(lines, excerpt(line))
	}
	return strings.Join(lines, "\n")
}

func excerpt(line string) string {
	if len(line) > maxLineBytes {
		return strings.ToValidUTF8(line[:maxLineBytes], "") + "…"
	}
	return line
}
