package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// patience is how long to wait for room on a full server.
const patience = 10 * time.Minute

type args = map[string]any

// A result has the fields of structuredContent that this harness reads.
type result struct {
	Session, Token, Diff, Text string

	ExitCode     int  `json:"exit_code"`
	TimedOut     bool `json:"timed_out"`
	RetryAfterMS int  `json:"retry_after_ms"` // if set, nothing ran and the call may be repeated
}

type client struct{ *mcp.ClientSession }

type headers struct{ token, session string }

func (h headers) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+h.token)
	req.Header.Set("Mcp-Runtime-Session", h.session) // with several replicas, the router goes by this
	return http.DefaultTransport.RoundTrip(req)
}

func connect(ctx context.Context, url, token, session string) (*client, error) {
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: headers{token, session}}}
	connected, err := mcp.NewClient(&mcp.Implementation{Name: "example-harness", Version: "1"}, nil).Connect(ctx, transport, nil)
	return &client{connected}, err
}

// call returns an error for a refusal or a failure, but not for a command's exit code or time-out.
func (c *client) call(ctx context.Context, tool string, arguments args) (r result, err error) {
	reply, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return r, err
	}
	data, err := json.Marshal(reply.StructuredContent)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && reply.IsError && !r.TimedOut {
		err = fmt.Errorf("%s: %s", tool, r.Text)
	}
	return r, err
}

func (c *client) callWhenFree(ctx context.Context, tool string, arguments args) (result, error) {
	return whenFree(ctx, func() (result, error) { return c.call(ctx, tool, arguments) })
}

// createSandbox asks under a new name each time, which a router may send to another replica.
func createSandbox(ctx context.Context, url, token string, arguments args) (c *client, created result, err error) {
	created, err = whenFree(ctx, func() (r result, err error) {
		if c, err = connect(ctx, url, token, "task-"+rand.Text()); err != nil {
			return r, err
		}
		if r, err = c.call(ctx, "sandbox_create", arguments); err != nil {
			c.Close()
		}
		return r, err
	})
	return c, created, err
}

func whenFree(ctx context.Context, call func() (result, error)) (result, error) {
	for deadline := time.Now().Add(patience); ; {
		r, err := call()
		if r.RetryAfterMS == 0 || time.Now().After(deadline) {
			return r, err
		}
		select {
		case <-time.After(time.Duration(r.RetryAfterMS) * time.Millisecond):
		case <-ctx.Done():
			return r, ctx.Err()
		}
	}
}
