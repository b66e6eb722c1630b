package network

import (
	"context"
	"slices"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/history"
	"mcp-runtime/policy"
)

const (
	// maxNotes and maxRefusals bound what one command can add to results and to the history.
	maxNotes    = 8
	maxRefusals = 1000

	// failure is recorded in the place of a decision.
	failure policy.Action = "failed"
)

// A Run is one command or job, whose connections its [Grant] lets out.
type Run struct {
	network *Network
	call    int
	whose   string          // for notes, which come with whatever result is next
	grant   *Grant          // nil for none
	ctx     context.Context // nil without a grant
	cancel  context.CancelFunc
	known   chan struct{} // closed once tree is

	// These are guarded by network.mu.
	tree            uint64
	recorded        map[event]bool
	notes, refusals int
	streams         map[string]*stream
}

type event struct {
	to     egress.Endpoint
	action policy.Action
}

// Begin comes before a command starts. grant may be nil.
func (n *Network) Begin(call int, grant *Grant, job bool) (*Run, error) {
	run := &Run{network: n, call: call, grant: grant, known: make(chan struct{})}
	if job {
		run.whose = " for a job"
	}
	if grant != nil {
		if err := n.mountFor(grant); err != nil {
			return nil, err
		}
		run.ctx, run.cancel = context.WithCancel(context.Background())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.runs = append(n.runs, run)
	return run, nil
}

// Started names the command's process tree. If it is called again, the last holds.
func (r *Run) Started(tree uint64) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.tree = tree
	r.markKnown()
}

func (r *Run) markKnown() {
	select {
	case <-r.known:
	default:
		close(r.known)
	}
}

// End withdraws the grant, also from connections that are open and processes that live on.
func (r *Run) End() {
	n := r.network
	n.mu.Lock()
	n.runs = slices.DeleteFunc(n.runs, func(other *Run) bool { return other == r })
	r.markKnown()
	n.mu.Unlock()
	if r.cancel != nil {
		r.cancel()
	}
}

// runOf waits for commands that are starting, since one can connect before its tree is known here.
func (n *Network) runOf(tree uint64) *Run {
	n.mu.Lock()
	runs := slices.Clone(n.runs)
	n.mu.Unlock()
	for _, run := range runs {
		<-run.known
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.IndexFunc(n.runs, func(run *Run) bool { return run.tree == tree }); i >= 0 {
		return n.runs[i]
	}
	return n.untracked
}

// record keeps the first of each decision on each endpoint.
func (r *Run) record(to egress.Endpoint, decision policy.Decision) (fresh bool, err error) {
	n, key := r.network, event{to, decision.Action}
	n.mu.Lock()
	if r.recorded == nil {
		r.recorded = map[event]bool{}
	}
	fresh = !r.recorded[key] && (decision.Action == policy.Allow || r.refusals < maxRefusals)
	if fresh {
		r.recorded[key] = true
		if decision.Action != policy.Allow {
			r.refusals++
		}
	}
	n.mu.Unlock()
	if !fresh || n.options.Record == nil {
		return fresh, nil
	}
	if decision.Action == policy.Allow {
		decision.Reason = ""
	}
	if err = n.options.Record(history.Record{
		Kind: history.Network, Call: r.call, Summary: to.String(),
		Decision: string(decision.Action), Rule: decision.Rule, Source: decision.Source, Reason: decision.Reason,
	}); err != nil {
		n.mu.Lock()
		delete(r.recorded, key)
		n.mu.Unlock()
	}
	return fresh, err
}

func (r *Run) mayNote() bool {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.notes++
	return r.notes <= maxNotes
}

// Forget makes what was blocked outside any [Run] be reported again, should it recur.
func (n *Network) Forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.untracked.recorded, n.untracked.notes, n.untracked.refusals = nil, 0, 0
}
