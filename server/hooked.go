package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// passKey makes an approval's pass unguessable from its ID, which a model is told.
var passKey = sync.OnceValue(rand.Text)

func passFor(approvalID string) string { return approvalID + "." + xdg.Key(passKey(), approvalID) }

// foresees reports whether the call is only judged. If it is allowed it leaves no record, since the executor's call follows.
func (p *passage) foresees() bool { return p.request.Hooked != nil && p.request.Hooked.Foresee }

func readOnlyHooked(c *tools.Call) bool {
	return c.Hooked.ReadOnly || c.Config.Sandbox.HookMode == config.ModeReadonly
}

// decideHooked is the policy's decision, made stricter by the client's mode and rules.
func decideHooked(c *tools.Call, judged policy.Call) error {
	if readOnlyHooked(c) && judged.Tool == "bash_run" {
		judged.Mode = session.ReadOnly
	}
	c.Decision = c.Policy.Decide(judged)
	// Apart, because in a client no ask makes an exception to a deny, however narrow it is.
	for _, effect := range []call.ClientEffect{call.ClientDeny, call.ClientDenyIfPlain, call.ClientAsk} {
		action := policy.Deny
		if effect == call.ClientAsk {
			action = policy.Ask
		}
		var rules []policy.Rule
		for _, rule := range c.Hooked.Rules {
			if rule.Effect == effect {
				rules = append(rules, policy.Rule{Tool: policy.PermissionBash, Pattern: rule.Pattern, Action: action, File: rule.File})
			}
		}
		if len(rules) == 0 || c.Decision.Action == policy.Deny {
			continue
		}
		set, err := policy.Compile(rules)
		if err != nil {
			return fmt.Errorf("a rule in the client's settings cannot be applied: %w", err)
		}
		other := policy.Policy{Global: set, Remembered: c.Policy.Remembered}.Decide(judged)
		if effect != call.ClientDenyIfPlain || other.Action == policy.Deny {
			tighten(&c.Decision, other)
		}
	}
	return nil
}

// tighten adds to decision the refusals that other's written rules make.
func tighten(decision *policy.Decision, other policy.Decision) {
	for _, part := range other.Parts {
		if part.Action == policy.Allow || part.Source == policy.BuiltIn {
			continue
		}
		decision.Parts = append(decision.Parts, part)
		if decision.Action != policy.Deny && decision.Action != part.Action {
			decision.Action, decision.Rule, decision.Source, decision.Reason = part.Action, part.Rule, part.Source, part.Subject+": "+part.Reason
		}
	}
}

// authorizeHooked is authorize where the client may do the asking.
func (p *passage) authorizeHooked(action tools.Action, judged policy.Call) *call.Result {
	hooked := p.request.Hooked
	switch tool := p.request.Tool; {
	case tool == call.ClientEdited:
		return nil // acts only on what an allowed client_edit left for it
	case tools.IsClientTool(tool) && hooked.ClientAsks && p.call.Decision.Action == policy.Ask:
		return nil // only takes notes, and passes the question on
	}
	if id, _, _ := strings.Cut(hooked.Pass, "."); hooked.Pass != "" && hooked.Pass == passFor(id) {
		p.request.Answer = &call.Answer{ID: id, Approve: true}
	}
	refused := p.authorize(action, judged)
	if refused != nil && hooked.Foresee && hooked.ClientAsks && refused.Question != nil {
		refused.Question.Pass = passFor(refused.Question.ID)
	}
	return refused
}

// enterHooked readies the sandbox for a command of the client's shell. Call leave when it is over.
func (p *passage) enterHooked() (leave func(), err error) {
	c, s, endTurn := p.call, p.call.Session, p.call.EndTurn
	if leave = func() {}; s.IsStaged() {
		return leave, errors.New("the client edits the host's files itself, so its session cannot be staged; use another agent or session")
	}
	if c.Hooked.Foresee || tools.IsClientTool(p.request.Tool) {
		return leave, nil
	}
	own, err := c.Sandbox()
	if err != nil {
		return leave, err
	}
	if endTurn != nil && s.ClientMoved(c.Hooked.Dir) {
		if _, err := own.Root().Lstat(c.Hooked.Dir); beneath.Missing(err) {
			return leave, fmt.Errorf("the client is in %s, which the sandbox does not have; work in %s, or list that folder under sandbox.mounts", c.Hooked.Dir, s.Workspace)
		}
		s.FollowClient(own, c.Hooked.Dir)
	}
	sandbox, handBack := own, func() {}
	if readOnlyHooked(c) && s.Mode != session.ReadOnly {
		companion, release, err := p.runtime.sessions.Acquire(s.CompanionKey(), session.Profile{Agent: s.Agent, Mode: session.ReadOnly})
		if err != nil {
			return leave, err
		}
		companion.DropOutdatedSandbox(c.Config.Sandbox)
		if sandbox, err = companion.Sandbox(); err != nil {
			release()
			return leave, err
		}
		sandbox.Shell.Adopt(own.Shell)
		c.UseSandbox(sandbox)
		leave, handBack = release, func() { own.Shell.Adopt(sandbox.Shell) }
	}
	s.ShareScratch(sandbox)
	if endTurn != nil {
		c.EndTurn = sync.OnceFunc(func() { handBack(); endTurn() })
	}
	return leave, nil
}

// endWithCompanion gives up a session, and the read-only one that may stand beside it.
func (r *Runtime) endWithCompanion(s *session.Session, reason string) {
	if companion := r.sessions.Owned(s.CompanionKey()); companion != nil {
		r.sessions.End(companion, reason)
	}
	r.sessions.End(s, reason)
}
