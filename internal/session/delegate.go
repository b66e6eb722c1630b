package session

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

// ChildPrefix starts the name of a subagent's session.
const ChildPrefix = "subagent-"

// Limits on delegation.
const (
	maxDepth    = 4
	maxChildren = 32 // open at once below one session
)

// Delegate stores a session for an agent that works for this one.
func (s *Session) Delegate(agent policy.Agent) (Info, error) {
	mode := cmp.Or(agent.Mode, s.Mode)
	if s.Mode == ReadOnly {
		mode = ReadOnly
	}
	switch {
	case s.IsStaged():
		return Info{}, errors.New("a staged session cannot delegate, since a subagent would not see its changes; do this work in this session")
	case strings.Count(s.Lineage, "/") >= maxDepth:
		return Info{}, fmt.Errorf("subagents go at most %d deep; do this work in this session", maxDepth)
	case len(cmp.Or(s.caller.Load(), s).openChildren()) >= maxChildren:
		return Info{}, fmt.Errorf("%d subagents are at work already; end one with agent_finish", maxChildren)
	}
	key := call.SessionKey{Caller: s.Caller, Name: ChildPrefix + agent.Name + "-" + strings.ToLower(rand.Text()[:8])}
	place := Locate(s.manager.options.Dirs, s.Workspace, key)
	child := stored{
		ID: place.ID, Name: key.Name, Caller: s.Caller, Workspace: s.Workspace, Dir: place.Dir, Created: time.Now().UTC(),
		Agent: s.Agent + policy.Delegation + agent.Name, Mode: mode, Lineage: s.Lineage + s.ID + "/", Past: s.Past(),
	}
	if err := errors.Join(xdg.MakePrivate(place.Dir), child.write()); err != nil {
		return Info{}, err
	}
	_, release, err := cmp.Or(s.caller.Load(), s).Child(key.Name)
	if err == nil {
		release()
	}
	return child.Info, err
}

func (i Info) descendsFrom(ancestor Info) bool { return strings.Contains(i.Lineage, ancestor.ID+"/") }

func (s *Session) openChildren() (children []*Session) {
	all, err := s.manager.db.Txn(false).Get(sessionTable, "id")
	if err != nil {
		return nil // only on a wrong index
	}
	for e := all.Next(); e != nil; e = all.Next() {
		if other := e.(*entry).session; other.descendsFrom(s.Info) {
			children = append(children, other)
		}
	}
	return children
}

// Child returns a session that was delegated to from this one, or from one of its children.
func (s *Session) Child(name string) (child *Session, release func(), err error) {
	key := call.SessionKey{Caller: s.Caller, Name: name}
	found, err := readStored(Locate(s.manager.options.Dirs, s.Workspace, key).Dir)
	switch {
	case err != nil || !found.descendsFrom(s.Info):
		return nil, nil, fmt.Errorf("%.80q is no subagent of this session; leave `session` out, or get one from agent_start", name)
	case found.Finished:
		return nil, nil, fmt.Errorf("%s has finished; leave `session` out, or get another from agent_start", name)
	case !strings.HasPrefix(found.Agent, s.Agent+policy.Delegation) || s.Mode != Live && found.Mode != ReadOnly:
		return nil, nil, fmt.Errorf("%s was started under another agent or mode than this session has now; get another from agent_start", name)
	}
	if child, release, err = s.manager.Acquire(key, found.Profile); err != nil {
		return nil, nil, fmt.Errorf("the session %s: %w", name, err)
	}
	if child.caller.Swap(s) != s {
		go func() {
			select {
			case <-s.closed:
				s.manager.End(child, "the session that started it ended")
			case <-child.closed:
			}
		}()
	}
	return child, release, nil
}

// countForChild does nothing on nil.
func (s *Session) countForChild(tool string) {
	if s == nil {
		return
	}
	s.mu.Lock()
	s.stored.Past[tool]++
	first := s.stored.Past[tool] == 1
	s.mu.Unlock()
	if first {
		_ = s.save() // this session's history does not have it, should the process be killed
	}
	s.caller.Load().countForChild(tool)
}

// Work is what a subagent did. Its patches and artifacts have been copied to the session that asked.
type Work struct {
	Profile
	Calls, Failed, Refused int
	Patches                []history.Patch
	Artifacts              []history.Artifact
}

// Finish ends a child, along with the children that it has left open, and takes over what they made.
func (s *Session) Finish(name string) (work Work, err error) {
	child, release, err := s.Child(name)
	if err != nil {
		return work, err
	}
	release()
	family := append(child.openChildren(), child)
	for _, member := range family {
		if !member.markFinished() {
			return work, fmt.Errorf("%s has finished already", member.Name)
		}
		s.manager.End(member, "the subagent finished") // which records its jobs' changes and its last files
	}
	work.Profile = child.Profile
	for _, member := range family {
		if err := s.takeOver(member, &work); err != nil {
			return work, fmt.Errorf("%s has ended, and its work could not be copied: %w; `mcp-runtime diff --session %[1]s` shows it", member.Name, err)
		}
	}
	return work, nil
}

func (s *Session) markFinished() (first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, s.stored.Finished = !s.stored.Finished, true
	return first
}

func (s *Session) takeOver(child *Session, work *Work) error {
	var patches []history.Patch
	for record, err := range history.Read(child.Dir, 0) {
		if err != nil {
			return err
		}
		patches = append(patches, record.Patches...)
		work.count(record)
		for _, artifact := range record.Artifacts {
			if err := s.Blobs.Adopt(child.Blobs, artifact.Hash); err != nil {
				return err
			}
			if !slices.Contains(work.Artifacts, artifact) {
				work.Artifacts = append(work.Artifacts, artifact)
			}
		}
	}
	if len(patches) == 0 || child.IsStaged() && child.Profile != work.Profile { // not part of the one that reports
		return nil
	}
	store := workspace.OpenStore(child.Dir)
	defer store.Close()
	patch, err := s.Store.Import(store, patches)
	work.Patches = append(work.Patches, patch)
	return err
}

func (w *Work) count(record history.Record) {
	if record.Kind != history.Result {
		return
	}
	if w.Calls++; record.Decision == string(policy.Deny) || record.Decision == string(policy.Ask) {
		w.Refused++
	} else if record.IsError {
		w.Failed++
	}
}
