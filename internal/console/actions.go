package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

// actPatience leaves time to read a long diff.
const actPatience = 10 * time.Minute

var errLooksOnly = errors.New("this console was started without a terminal, so it only looks; run `mcp-runtime console` in one to approve, undo or apply")

func (c *Console) answer(ctx context.Context, answer call.Answer) (struct{}, error) {
	if answer.Approve && !c.options.MayAct {
		return struct{}{}, errLooksOnly
	}
	limited, cancel := context.WithTimeout(ctx, ownerPatience)
	defer cancel()
	waiting, _ := c.remote.Approvals(limited) // the page is told of owners that do not answer
	i := slices.IndexFunc(waiting, func(w server.Waiting) bool { return w.ID == answer.ID })
	if i < 0 {
		return struct{}{}, errors.New("this approval has been answered elsewhere, or has expired")
	}
	return struct{}{}, waiting[i].Answer(ctx, answer)
}

func (c *Console) health(ctx context.Context, query sessionQuery) ([]server.Finding, error) {
	info, err := c.find(query.Session)
	if err != nil {
		return nil, err
	}
	return c.remote.Health(ctx, info)
}

// open makes a runtime for one request. It hands calls to a session's owner, if there is one.
func (c *Console) open(workspace, sessionName string, profile session.Profile) (*server.Runtime, error) {
	options, err := server.Options{Workspace: workspace, Session: sessionName, Profile: profile, ConfigFile: c.options.Runtime.ConfigFile}.Resolve()
	if err != nil {
		return nil, err
	}
	return server.New(options)
}

type explainQuery struct {
	Session   sessionName // empty means the console's own workspace
	Agent     string      // empty means the session's, with its folder and approvals
	Tool      string
	Arguments string
}

func (c *Console) explain(ctx context.Context, query explainQuery) (policy.Decision, error) {
	workspace, name, profile := c.options.Runtime.Workspace, "", session.Profile{Agent: query.Agent}
	if query.Session.Name != "" {
		info, err := c.find(query.Session)
		if err != nil {
			return policy.Decision{}, err
		}
		if workspace = info.Workspace; query.Agent == "" {
			// Opening an ended session would add to its history.
			if profile = info.Profile; info.Caller == call.Owner && c.remote.Owned(info) {
				name = info.Name
			}
		}
	}
	runtime, err := c.open(workspace, name, profile)
	if err != nil {
		return policy.Decision{}, err
	}
	defer runtime.Close()
	return runtime.Explain(ctx, query.Tool, json.RawMessage(cmp.Or(query.Arguments, "{}")))
}

type undoQuery struct {
	Session sessionName
	Call    int // zero means the whole session
}

func (c *Console) undo(ctx context.Context, query undoQuery) (string, error) {
	return c.act(ctx, query.Session, call.Request{Tool: "session_undo", Arguments: fmt.Appendf(nil, `{"call":%d,"all":%t}`, query.Call, query.Call == 0)})
}

type applyQuery struct {
	Session sessionName
	Patches int // how many the page has shown
}

func (c *Console) apply(ctx context.Context, query applyQuery) (string, error) {
	// Streams mark a person's command; no MCP client has any.
	return c.act(ctx, query.Session, call.Request{
		Tool: tools.SessionApply, Arguments: fmt.Appendf(nil, `{"patches":%d}`, query.Patches), Streams: &call.Streams{Stdout: io.Discard, Stderr: io.Discard},
	})
}

// act calls a tool through the gate. If a rule asks, the question shows on the page like any other.
func (c *Console) act(ctx context.Context, name sessionName, request call.Request) (string, error) {
	if !c.options.MayAct {
		return "", errLooksOnly
	}
	info, err := c.find(name)
	if err != nil {
		return "", err
	}
	runtime, err := c.open(info.Workspace, "", session.Profile{})
	if err != nil {
		return "", err
	}
	defer runtime.Close()
	request.Session, request.Patience = info.Key(), actPatience
	result := runtime.Call(ctx, request)
	if result.Refusal != nil && result.Question != nil {
		return "", errors.New("nothing was changed, since the approval got no answer in time; try again")
	} else if result.IsError {
		return "", errors.New(result.FullText())
	}
	return result.FullText(), nil
}
