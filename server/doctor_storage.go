package server

import (
	"context"
	"fmt"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/session"
)

// storageScanTimeout limits how long doctor measures the state directory.
const storageScanTimeout = 2 * time.Second

func (r *Runtime) diagnoseStorage(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, storageScanTimeout)
	defer cancel()
	usage := session.MeasureDiskUsage(ctx, r.options.Dirs)
	retention := config.RetentionNever
	if age := r.config.Last().History.Retention; age != nil {
		retention = config.FormatAge(*age)
	}
	describeSize := func(category string, size session.Size, remedy string) Finding {
		amount := config.ByteSize(size.Bytes).String()
		if size.Partial {
			amount = "at least " + amount
		}
		return Finding{"storage", true, fmt.Sprintf("%s: %s; %s", category, amount, remedy)}
	}
	const removeByAge = "`mcp-runtime gc --older-than DURATION` frees that of ended sessions"
	return []Finding{
		{"storage", true, fmt.Sprintf("sessions: %d, in %s; history.retention: %s", usage.SessionCount, r.options.Dirs.State, retention)},
		describeSize("history", usage.History, removeByAge),
		describeSize("undo content", usage.UserContent, removeByAge),
		describeSize("regenerable undo content", usage.Regenerable, "`mcp-runtime gc` frees it"),
		describeSize("layers", usage.Layers, "`mcp-runtime gc` frees the unused ones"),
	}
}
