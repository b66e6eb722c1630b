package server

import (
	"context"
	"sync"
	"time"

	"mcp-runtime/internal/session"
)

const (
	// retentionDelay keeps the first run from competing with start-up and the first call.
	retentionDelay = time.Second
	// retentionPollInterval is how often a running server checks whether a run is due.
	retentionPollInterval = session.RetentionInterval / 4
)

// A retentionWorker owns the goroutine that enforces history.retention.
type retentionWorker struct {
	cancel  context.CancelFunc // nil if it was never started
	running sync.WaitGroup
}

// StartRetention enforces history.retention in the background until [Runtime.Close]. Call it at most once.
func (r *Runtime) StartRetention() {
	ctx, cancel := context.WithCancel(context.Background())
	r.retention.cancel = cancel
	r.retention.running.Go(func() {
		for delay := retentionDelay; ; delay = retentionPollInterval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
			// After a failed reload, loaded may have a retention that the user has since removed.
			if loaded, err := r.config.Current(); err == nil && loaded.History.Retention != nil {
				_ = session.EnforceRetention(ctx, r.options.Dirs, *loaded.History.Retention) // gc reports the same errors
			}
		}
	})
}

func (w *retentionWorker) stop() {
	if w.cancel != nil {
		w.cancel()
	}
	w.running.Wait()
}
