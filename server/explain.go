package server

import (
	"context"
	"encoding/json"
	"errors"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// explain judges a call exactly as the gate would, and neither runs nor records it.
func (r *Runtime) explain(s *session.Session, request call.Request) (policy.Decision, error) {
	loaded, err := r.config.Current()
	if err != nil {
		return policy.Decision{}, err
	}
	request = tools.Unwrap(request)
	action, arguments, err := r.resolve(context.Background(), r.plugins.Extend(loaded), request)
	if err != nil {
		return policy.Decision{}, err
	}
	c := &tools.Call{Session: s, Config: s.Narrow(loaded)}
	_, err = judge(c, request.Tool, action, arguments)
	return c.Decision, err
}

// Explain returns the decision on a call: in the session that the options name,
// with its folder, functions and approvals, or else in a new one that leaves no trace.
func (r *Runtime) Explain(ctx context.Context, tool string, arguments json.RawMessage) (decision policy.Decision, err error) {
	request := call.Request{Tool: tool, Arguments: arguments}
	if r.options.Session == "" {
		err = r.sessions.Temporary(r.options.Profile, func(s *session.Session) error {
			decision, err = r.explain(s, request)
			return err
		})
		return decision, err
	}
	s, release, err := r.sessions.Acquire(r.options.SessionKey(), r.options.Profile)
	if err == nil {
		defer release()
		return r.explain(s, request)
	} else if !errors.Is(err, session.ErrOwnedElsewhere) {
		return decision, err
	}
	reply, err := askOwner(ctx, session.Locate(r.options.Dirs, r.options.Workspace, r.options.SessionKey()).Socket,
		ownerRequest{Profile: r.options.Profile, ConfigFile: r.options.ConfigFile, Tool: tool, Arguments: arguments, Explain: true})
	if err == nil {
		err = json.Unmarshal(reply.Result, &decision)
	}
	return decision, err
}
