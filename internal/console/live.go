package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

const (
	shortestPause = 200 * time.Millisecond
	// rereadEvery finds the sessions that came and went between two looks.
	rereadEvery = 3 * time.Second
	// ownerPatience keeps one stopped process from hiding the others' approvals.
	ownerPatience = 2 * time.Second
	// mostEnded is how many ended sessions are listed.
	mostEnded = 200
)

// A listed is a session in the page's list. Size changes with each new record.
type listed struct {
	session.Info
	Active bool  `json:"active"`
	Size   int64 `json:"size"`
}

// live sends a line of JSON whenever the approvals or the sessions have changed.
func (c *Console) live(w http.ResponseWriter, req *http.Request) {
	if c.options.MayAct {
		leave, err := c.remote.Attend()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		defer leave()
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	sent := map[string][]byte{}
	send := func(topic string, value any) {
		if line, err := json.Marshal(map[string]any{topic: value}); err == nil && !bytes.Equal(line, sent[topic]) {
			sent[topic] = line
			_, _ = w.Write(append(line, '\n')) // a page that has left ends the request
			_ = http.NewResponseController(w).Flush()
		}
	}
	var names []string
	for _, tool := range tools.Builtins() {
		names = append(names, tool.Name)
	}
	send("hello", map[string]any{"may_act": c.options.MayAct, "workspace": c.options.Runtime.Workspace, "home": c.options.Runtime.Dirs.Home, "tools": names})

	var sessions sessionList
	for ctx := req.Context(); ctx.Err() == nil; {
		limited, cancel := context.WithTimeout(ctx, ownerPatience)
		waiting, unanswered := c.remote.Approvals(limited)
		cancel()
		send("approvals", append([]server.Waiting{}, waiting...))

		started := time.Now()
		send("sessions", sessions.refresh(c.remote))
		send("unlisted", sessions.unlisted)
		send("fault", describeFault(unanswered, sessions.fault))
		select {
		case <-ctx.Done():
		case <-time.After(max(shortestPause, min(5*time.Since(started), rereadEvery))):
		}
	}
}

func describeFault(unanswered, unread error) string {
	if errors.Is(unanswered, context.DeadlineExceeded) {
		unanswered = errors.New("a session's process does not answer, so its approvals are missing; resume it, or end it with `mcp-runtime reset`")
	}
	if err := errors.Join(unanswered, unread); err != nil {
		return err.Error()
	}
	return ""
}

// A sessionList reads every session's files only when one has started or ended.
type sessionList struct {
	rows     []listed
	sockets  map[string]bool
	read     time.Time
	unlisted int
	fault    error
}

func (l *sessionList) refresh(remote server.Remote) []listed {
	if sockets := remote.Sockets(); !maps.Equal(sockets, l.sockets) || time.Since(l.read) > rereadEvery {
		var all []session.Info
		all, l.fault = session.List(remote.Options.Dirs, "")
		l.rows, l.sockets, l.read = []listed{}, sockets, time.Now()
		for i, info := range all {
			if active := sockets[info.ID] && remote.Owned(info); active || i < mostEnded {
				l.rows = append(l.rows, listed{Info: info, Active: active, Size: history.Size(info.Dir)})
			}
		}
		l.unlisted = len(all) - len(l.rows)
		// Not by last use, which would move a session from under the pointer.
		slices.SortStableFunc(l.rows, func(a, b listed) int { return b.Created.Compare(a.Created) })
	}
	for i := range l.rows {
		if row := &l.rows[i]; row.Active {
			row.Used, row.Size = history.Modified(row.Dir), history.Size(row.Dir)
		}
	}
	return l.rows
}
