package session

import (
	"strings"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/history"
)

const (
	// UpstreamWritesPrefix starts the name of the session that records upstreams' writes when no other session has called them.
	UpstreamWritesPrefix = "upstream-writes-"
	// firstUpstreamTree lies above the IDs of a sandbox's own process trees.
	firstUpstreamTree = 1 << 62
	// upstreamCollectDelay is how soon what an upstream writes between calls is in the history.
	upstreamCollectDelay = 500 * time.Millisecond
)

func (i Info) isUpstreamWrites() bool { return strings.HasPrefix(i.Name, UpstreamWritesPrefix) }

// upstreamWriters are the upstreams that have written to the session's workspace, by name.
type upstreamWriters struct {
	mu      sync.Mutex // guards writers and their fields; held while their changes are collected
	writers map[string]*upstreamWriter
}

// An upstreamWriter is tracked like a job that lasts as long as the session's sandbox.
type upstreamWriter struct {
	tree        uint64
	sandbox     *Sandbox // that tracks its writes; nil before the first
	origin      Origin   // its latest call
	activeCalls int
	timer       *time.Timer // nil unless a collection is scheduled
}

// getWriter requires u.mu.
func (u *upstreamWriters) getWriter(upstream string) *upstreamWriter {
	if u.writers == nil {
		u.writers = map[string]*upstreamWriter{}
	}
	if u.writers[upstream] == nil {
		u.writers[upstream] = &upstreamWriter{tree: firstUpstreamTree + uint64(len(u.writers))}
	}
	return u.writers[upstream]
}

// BeginUpstreamCall attributes an upstream's writes to origin. end returns the patch of those made until then.
func (s *Session) BeginUpstreamCall(upstream string, origin Origin) (end func() []history.Patch) {
	u := &s.upstreamWriters
	u.mu.Lock()
	defer u.mu.Unlock()
	writer := u.getWriter(upstream)
	s.collectIdleUpstream(upstream, writer, true)
	writer.origin = origin
	writer.activeCalls++
	return func() (patches []history.Patch) {
		u.mu.Lock()
		defer u.mu.Unlock()
		writer.activeCalls--
		writer.origin.AllowsUnstored = false
		if writer.sandbox == nil {
			return nil
		}
		report := s.CollectChanges(writer.sandbox, origin, writer.tree, true)
		writer.sandbox.Files.SetAllowUnstored(writer.tree, false)
		for _, note := range report.Notes {
			s.Notify("%s", note)
		}
		if report.Patch != nil {
			patches = append(patches, *report.Patch)
		}
		return patches
	}
}

// RecordUpstreamWrite precedes an upstream's write to the workspace, which must not proceed if it returns an error.
func (s *Session) RecordUpstreamWrite(upstream string, write container.Write) (err error) {
	sandbox := s.RunningSandbox()
	if sandbox == nil {
		if sandbox, err = s.Sandbox(); err != nil {
			return err
		}
	}
	u := &s.upstreamWriters
	u.mu.Lock()
	defer u.mu.Unlock()
	writer := u.getWriter(upstream)
	writer.sandbox, write.Tree = sandbox, writer.tree
	if writer.origin.Call == 0 {
		writer.origin.Call = s.NextCall()
	}
	if writer.activeCalls == 0 && writer.timer == nil {
		writer.timer = time.AfterFunc(upstreamCollectDelay, func() { s.collectUpstreams(nil) })
	}
	sandbox.Files.SetAllowUnstored(writer.tree, writer.origin.AllowsUnstored)
	return sandbox.Files.Record(write)
}

// collectUpstreams records what upstreams have written between calls. closing is a sandbox that is ending, or nil.
func (s *Session) collectUpstreams(closing *Sandbox) {
	u := &s.upstreamWriters
	u.mu.Lock()
	defer u.mu.Unlock()
	for upstream, writer := range u.writers {
		if closing == nil || writer.sandbox == closing {
			s.collectIdleUpstream(upstream, writer, closing == nil)
		}
	}
}

func (s *Session) collectIdleUpstream(upstream string, writer *upstreamWriter, isTrackedFurther bool) {
	if writer.timer != nil {
		writer.timer.Stop()
		writer.timer = nil
	}
	if writer.sandbox == nil || writer.activeCalls > 0 && isTrackedFurther {
		return
	}
	report := s.CollectChanges(writer.sandbox, writer.origin, writer.tree, isTrackedFurther)
	s.recordBackground(report, writer.origin.Call, "upstream "+upstream, "upstream "+upstream+": between calls")
	if !isTrackedFurther {
		writer.sandbox = nil
	}
}
