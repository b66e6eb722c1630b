package call

import (
	"context"

	"mcp-runtime/internal/rawjson"
)

// A Relay is the MCP client behind a call that goes on to an upstream server. All its JSON is raw.
type Relay struct {
	Client

	// Notify sends the client a notification about this call. Progress lacks its token.
	Notify func(method string, params []byte)
	// Ask puts MCP's inputRequests to the client, and returns its inputResponses.
	Ask func(ctx context.Context, requests []byte) (responses []byte, err error)
}

// Client is what an upstream server may learn of the client.
type Client struct {
	Capabilities rawjson.Object // only elicitation, sampling and roots
	Trace        rawjson.Object // for the request's _meta
	Responses    []byte         // inputResponses that came with the request
	LogLevel     string         // empty means that it wants no log
	Progress     bool
}

// Can reports whether the client has declared a capability. A nil Relay has none.
func (r *Relay) Can(capability string) bool { return r != nil && r.Capabilities.Get(capability) != nil }

// Relayed is an upstream server's answer: a result or a JSON-RPC error.
type Relayed struct {
	Result rawjson.Object
	Error  []byte
}
