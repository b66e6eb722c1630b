package history

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/internal/printable"
)

// String is the record in one line that is safe to print on a terminal.
func (r Record) String() string {
	var line strings.Builder
	if r.Call > 0 {
		fmt.Fprintf(&line, "#%d ", r.Call)
	}
	line.WriteString(r.Time.Local().Format(time.TimeOnly) + " ")
	switch r.Kind {
	case Sandbox:
		line.WriteString("sandbox " + r.Text)
	case Network:
		line.WriteString(r.networkLine())
	case Plugin:
		fmt.Fprintf(&line, "plugin %s %s", r.Plugin, r.Summary)
	case Job:
		if line.WriteString("job " + r.Summary); r.ExitCode != nil {
			line.WriteString(" -> " + r.outcome())
		}
	default:
		fmt.Fprintf(&line, "%s -> %s [%s]", strings.TrimSpace(r.Tool+" "+r.Summary), r.outcome(), r.Rule)
	}
	for _, patch := range r.Patches {
		fmt.Fprintf(&line, " %s patch %s (%d files)", patch.Source, patch.Hash[:shortHash], patch.Files)
	}
	for _, artifact := range r.Artifacts {
		fmt.Fprintf(&line, " artifact %s (%s)", artifact.ID(), artifact.Name)
	}
	return printable.Line(strings.TrimSuffix(line.String(), " []"))
}

func (r Record) outcome() string {
	outcome := "ok"
	switch {
	case r.Kind == Start:
		return "not finished"
	case r.Decision == "deny":
		return "denied"
	case r.Decision == "ask":
		return "needs approval"
	case r.TimedOut:
		outcome = "timed out"
	case r.Signal != "":
		outcome = r.Signal
	case r.ExitCode != nil:
		outcome = "exit " + strconv.Itoa(*r.ExitCode)
	case r.IsError:
		outcome = "failed"
	}
	return fmt.Sprintf("%s, %.0f ms", outcome, r.DurationMS)
}

func (r Record) networkLine() string {
	outcome := map[string]string{"allow": "allowed", "ask": "blocked", "deny": "denied"}[r.Decision]
	return fmt.Sprintf("network %s -> %s [%s]", r.Summary, cmp.Or(outcome, r.Decision), cmp.Or(r.Rule, r.Reason))
}
