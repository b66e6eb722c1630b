package server

import (
	"cmp"
	"fmt"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// authorize returns the refusal, or nil if the rules or a person allow the call. It never waits.
func (p *passage) authorize(action tools.Action, judged policy.Call) *call.Result {
	decision, s := p.call.Decision, p.call.Session
	switch decision.Action {
	case policy.Allow:
		return nil
	case policy.Deny:
		return refuse(decision, policy.Deny, fmt.Sprintf("Denied by the rule %s (%s). %s", decision.Rule, decision.Source, decision.Reason))
	}

	effects := p.call.Reaches()
	if fingerprinter, ok := action.(tools.Fingerprinter); ok {
		effects = []string{fingerprinter.Fingerprint(p.call)}
	}
	approvals, digest := p.runtime.approvals, digestOf(s.ID, judged, decision, effects)
	if answer := p.request.Answer; answer != nil && approvals.isFor(answer.ID, digest) {
		if err := approvals.answer(*answer); err != nil {
			s.Notify("%v", err)
		}
	}
	if p.foresees() && approvals.isApproved(digest) {
		return nil // the executor's call uses it
	}
	if id, approved, answered := approvals.use(digest); answered {
		if p.record.Approval = id; approved {
			return nil
		}
		decision.Reason = "The user refused this call. Do not repeat it; ask what they want instead."
		return refuse(decision, policy.Deny, decision.Reason)
	}
	question, err := approvals.ask(s, digest, call.Approval{
		Tool: judged.Tool, Summary: printable.Line(action.Summary()), Details: details(p.call, action, judged),
	}, decision.Suggest(), nil)
	if err != nil {
		return refuse(decision, policy.Deny, err.Error())
	}
	result := refuse(decision, policy.Ask, fmt.Sprintf(
		"This needs the user's approval, because of the rule %s (%s). %s\nNothing ran. Ask the user to run `mcp-runtime approve %s` in a terminal, then repeat exactly this call.",
		decision.Rule, decision.Source, decision.Reason, question.ID))
	result.Approval, result.Question = question.ID, &question
	return result
}

func (r *Runtime) offer(s *session.Session, summary, details string, onApproval func() error) (string, error) {
	question := call.Approval{Summary: printable.Line(summary), Details: printable.Line(summary) + "\n\n" + indent(details)}
	question, err := r.approvals.ask(s, xdg.Key(s.ID, summary, details), question, nil, onApproval)
	return question.ID, err
}

func refuse(decision policy.Decision, action policy.Action, text string) *call.Result {
	return &call.Result{IsError: true, Text: strings.TrimSpace(text), Refusal: &call.Refusal{Decision: string(action), Rule: decision.Rule, Reason: decision.Reason}}
}

// digestOf names exactly one call: the same words in another folder, or after
// a link or a function has changed, are another.
func digestOf(sessionID string, judged policy.Call, decision policy.Decision, effects []string) string {
	parts := []string{sessionID, judged.Agent, judged.Tool, string(judged.Args), judged.Cwd}
	for _, part := range decision.Parts {
		parts = append(parts, part.Permission, part.Subject)
	}
	return xdg.Key(append(parts, effects...)...)
}

// details shows a person all that will happen. The caller's text is indented,
// so that it cannot pass for ours.
func details(c *tools.Call, action tools.Action, judged policy.Call) string {
	preview := string(judged.Args)
	if previewer, ok := action.(tools.Previewer); ok {
		preview = previewer.Preview(c)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "The %s agent wants to call %s in %s:\n\n", judged.Agent, judged.Tool, printable.Line(cmp.Or(judged.Cwd, judged.Workspace)))
	text.WriteString(indent(preview) + "\n")
	for _, part := range c.Decision.Parts {
		if part.Action == policy.Ask {
			text.WriteString(printable.Line(fmt.Sprintf("Asks: %s, by the rule %s (%s)", strings.TrimSpace(part.Permission+" "+part.Subject), part.Rule, part.Source)) + "\n")
		}
	}
	for _, words := range c.Reaches() {
		text.WriteString("While it runs it may " + printable.Line(words) + ".\n")
	}
	return text.String()
}

func indent(text string) string {
	var out strings.Builder
	for line := range strings.Lines(printable.Keeping(text, "\n\t")) {
		out.WriteString("  | " + strings.TrimSuffix(line, "\n") + "\n")
	}
	return out.String()
}
