package server

import (
	"cmp"
	"sync"
	"time"

	"mcp-runtime/tools"
)

// Some clients give up on a call after 60 s without progress.
const (
	firstProgress   = time.Second
	longestProgress = 8 * time.Second
)

// reportProgress tells send how a long call is getting on, until stop returns.
func reportProgress(send func(string), c *tools.Call) (stop func()) {
	if send == nil {
		return func() {}
	}
	var mu sync.Mutex // held while sending, so that no progress follows the result
	var timer *time.Timer
	stopped, pause := false, firstProgress
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(pause, func() {
		mu.Lock()
		defer mu.Unlock()
		if !stopped {
			send(cmp.Or(c.Progress(), "still running"))
			timer.Reset(pause)
			pause = min(2*pause, longestProgress)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}
