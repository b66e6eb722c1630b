// Package events is the one stream of what sessions do. An event is a record of
// a history together with its session. The process that owns a session hands each
// to its plugins and its telemetry; any other reads the same from the files, with [Follow].
package events

import (
	"fmt"
	"time"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
)

// These two kinds tell of a session's owner, and are in no history.
const (
	SessionStart history.Kind = "session_start"
	SessionEnd   history.Kind = "session_end"
)

// An Event is a record and its session. In JSON it is the record with two more keys.
type Event struct {
	history.Record
	Session session.Info `json:"session"`
	Offset  int64        `json:"offset,omitempty"` // from [Follow]: where to go on after it
}

// Lifecycle returns a [SessionStart] or [SessionEnd].
func Lifecycle(kind history.Kind, info session.Info) Event {
	return Event{Version: history.Version, Time: time.Now().UTC(), Kind: kind, Agent: info.Agent, Session: info}
}

// String is the event in one line that is safe to print on a terminal.
func (e Event) String() string {
	name := printable.Line(e.Session.Name)
	if e.Kind == SessionStart || e.Kind == SessionEnd {
		return fmt.Sprintf("%s: %s %s", name, e.Time.Local().Format(time.TimeOnly), e.Kind)
	}
	return name + ": " + e.Record.String()
}
