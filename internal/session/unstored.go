package session

import (
	"fmt"
	"sync"

	"mcp-runtime/internal/workspace"
)

// An Origin is the call that a write belongs to.
type Origin struct {
	Call    int
	Summary string
	// Key is equal for calls with the same tool, arguments and directory. It is nil for a call that cannot be repeated.
	Key func() string
	// AllowsUnstored says that a person has let the call destroy content that cannot be stored for undo.
	AllowsUnstored bool
}

// unstoredApprovals has the keys of calls that may run once without undo.
type unstoredApprovals struct {
	mu   sync.Mutex // guards keys
	keys map[string]bool
}

// OfferUnstored requests an approval for origin to be repeated without undo, and returns a description of denial with the next step.
func (s *Session) OfferUnstored(origin Origin, denial *workspace.StoreError) string {
	description := denial.Error() + ", so no write to that content was made"
	if origin.Key == nil {
		return description
	}
	key := origin.Key()
	details := fmt.Sprintf("%s\n\n%s.\nIf this call is repeated, it may destroy those and other files, and undo will not restore them.", origin.Summary, denial)
	id, err := s.Offer("Run without undo: "+origin.Summary, details, func() error {
		approvals := &s.unstoredApprovals
		approvals.mu.Lock()
		defer approvals.mu.Unlock()
		if approvals.keys == nil {
			approvals.keys = map[string]bool{}
		}
		approvals.keys[key] = true
		return nil
	})
	if err != nil {
		return fmt.Sprintf("%s; no approval to proceed without undo can be requested: %v", description, err)
	}
	return fmt.Sprintf("%s. To proceed without undo, ask the user to run `mcp-runtime approve %s` in a terminal, then repeat exactly this call", description, id)
}

// ConsumeUnstoredApproval reports whether a person has let the call with key run without undo. An approval is for one run.
func (s *Session) ConsumeUnstoredApproval(key func() string) bool {
	approvals := &s.unstoredApprovals
	approvals.mu.Lock()
	defer approvals.mu.Unlock()
	if len(approvals.keys) == 0 || !approvals.keys[key()] {
		return false
	}
	delete(approvals.keys, key())
	return true
}
