package upstream

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/history"
)

// maxUnclaimed is how many decisions wait for the next call. Past it, nothing more connects until that comes.
const maxUnclaimed = 2000

// connections puts the decisions on one program's connections in the history.
// A program belongs to no session, so they go with the calls that are running, or else with the next one.
type connections struct {
	upstream string
	conn     *conn
	log      contained.Log // the program's file, which also has those that no call ever follows

	mu        sync.Mutex // guards unclaimed
	unclaimed []history.Record
}

func (c *connections) record(record history.Record) error {
	// A program can put its secret in the name that it looks up.
	record.Summary, record.Reason = c.log.Clean(record.Summary)+" for the upstream "+c.upstream, c.log.Clean(record.Reason)
	c.mu.Lock()
	defer c.mu.Unlock()
	callers := c.conn.callers()
	for _, caller := range callers {
		if err := caller.Log(record); err != nil {
			return err
		}
	}
	if len(callers) > 0 {
		return nil
	} else if len(c.unclaimed) >= maxUnclaimed {
		return errors.New("it has made too many between two calls")
	}
	record.Time = time.Now()
	fmt.Fprintf(&c.log, "mcp-runtime: %s\n", record)
	record.Summary += " (before this call)"
	c.unclaimed = append(c.unclaimed, record)
	return nil
}

// claim gives a call that is about to be sent what no call has recorded yet.
func (c *connections) claim(caller *Caller) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; len(c.unclaimed) > 0; c.unclaimed = c.unclaimed[1:] {
		if err := caller.Log(c.unclaimed[0]); err != nil {
			return fmt.Errorf("its connections cannot be recorded, so nothing ran: %w", err)
		}
	}
	return nil
}
