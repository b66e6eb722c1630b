package server

import (
	"crypto/rand"
	"strings"
	"sync"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
)

// getUpstreamWritesSession is unique to this process, so that no other one owns it.
var getUpstreamWritesSession = sync.OnceValue(func() string { return session.UpstreamWritesPrefix + strings.ToLower(rand.Text()[:8]) })

// recordUnattributedWrite records an upstream's write that no session's call has led to, such as one at its start.
func (r *Runtime) recordUnattributedWrite(upstream string, write container.Write) error {
	s, release, err := r.sessions.Acquire(call.SessionKey{Caller: call.Owner, Name: getUpstreamWritesSession()}, session.Profile{Mode: session.Live})
	if err != nil {
		return err
	}
	defer release()
	return s.RecordUpstreamWrite(upstream, write)
}
