package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// serveWritingUpstream starts an upstream with a live workspace, whose shell runs script before the mock server.
// The script's function "destroy" overwrites one file, deletes another, and then creates the file "done".
func serveWritingUpstream(f *fixture, script string) *client {
	f.Write("overwritten", "original\n")
	f.Write("dir/deleted", "original\n")
	f.Host("cp " + mockUpstream(f.t) + " mock")
	f.Proxy(map[string]args{"m": {
		"command": "/bin/bash", "workspace": "live", "read_only": []string{"*"},
		"args": []string{"-c", "cd " + f.Workspace + "; destroy() { echo upstream > overwritten; rm -r dir; touch done; }; " + script + "\nexec ./mock"},
	}})
	return f.Serve("--session", "s")
}

func requireUpstreamWritesUndone(f *fixture, session string) {
	f.t.Helper()
	require.Equal(f.t, "upstream\n", f.Host("test ! -e dir; cat overwritten"))
	diff := f.Done("diff", "--session", session)
	assert.Contains(f.t, diff, "-original\n+upstream")
	assert.Contains(f.t, diff, "--- a/dir/deleted\n+++ /dev/null")
	f.Done("undo", "--all", "--session", session)
	assert.Equal(f.t, "original\noriginal\n", f.Host("cat overwritten dir/deleted"))
}

func TestUndoOfUpstreamWritesBetweenCalls(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := serveWritingUpstream(f, "(until [ -e trigger ]; do sleep 0.01; done; destroy) &")
	c.Says("m_do", nil)
	f.Write("trigger", "")
	f.Await("the upstream's writes", func() bool { return f.Exists("done") })
	requireUpstreamWritesUndone(f, "s")
}

func TestUndoOfUpstreamWritesAtStartup(t *testing.T) {
	t.Parallel()
	for name, isClosed := range map[string]bool{"server running": false, "server exited": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			c := serveWritingUpstream(f, "destroy")
			c.ToolNames()
			f.Await("the upstream's writes", func() bool { return f.Exists("done") })
			if isClosed {
				require.NoError(t, c.Close())
			}
			// No session has called the upstream, so the runtime opens one for its writes.
			sessions := f.Done("sessions")
			session := regexp.MustCompile(`upstream-\S+`).FindString(sessions)
			require.NotEmpty(t, session, sessions)
			requireUpstreamWritesUndone(f, session)
		})
	}
}
