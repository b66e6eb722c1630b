package server

import (
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/buffers"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
)

// callBuiltin answers a call of one of our own tools.
func (f *frontend) callBuiltin(ctx context.Context, x *relayed) response {
	defer f.announceChanges()
	request := call.Request{Session: x.session, Tool: x.params.Text("name"), Arguments: x.params.Get("arguments"), Progress: x.progress()}
	request.TextOnly = !f.runtime.options.Structured
	if !x.stateless {
		return f.respond(x, f.passOld(ctx, x, request))
	}
	state := x.params.Text("requestState")
	request.Answer = f.asker.answerIn(state, x.params.Object("inputResponses"), request)
	mayAsk := state == "" && showsForms(x.client)
	if !mayAsk {
		request.Patience = call.UsualPatience
	}
	result := f.runtime.Call(ctx, request)
	if form := approvalRequests(result); mayAsk && form != nil {
		return f.requireInput(form, f.asker.stateFor(result.Question, request))
	}
	return f.respond(x, result)
}

// progress returns what tells the client how its call is getting on, or nil if it has not asked for that.
func (x *relayed) progress() func(message string) {
	if !x.client.Progress {
		return nil
	}
	var step int64
	return func(message string) {
		step++
		x.notify(progressMethod, rawjson.Object{}.With("progress", rawjson.Number(step)).WithText("message", message).JSON())
	}
}

// reply is a result of the gate as the result of tools/call, with its content in buffer.
func (f *frontend) reply(buffer *buffers.Buffer, result call.Result) (rawjson.Object, error) {
	content := rawjson.AppendQuoted(append(buffer.Bytes, `[{"type":"text","text":`...), result.FullText())
	if image := result.Image; image != nil {
		content = rawjson.AppendQuoted(append(content, `},{"type":"image","mimeType":`...), image.MediaType)
		content = rawjson.AppendQuoted(append(content, `,"data":`...), image.Base64)
	}
	buffer.Bytes = append(content, "}]"...)
	reply := rawjson.Object{{Key: "content", Value: buffer.Bytes}}
	if result.IsError {
		reply = reply.With("isError", []byte("true"))
	}
	if !f.runtime.options.Structured {
		return reply, nil
	}
	structured, err := json.Marshal(result.Structured())
	return reply.With("structuredContent", structured), err
}

// handle takes the few calls that reach the SDK: those in a batch, or sent ahead of the answer to initialize.
// Such a client is asked nothing, and is told how to approve by other means.
func (f *frontend) handle(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	defer f.announceChanges()
	reply, err := f.reply(new(buffers.Buffer), f.runtime.Call(ctx, call.Request{Session: f.sessionOf(req), Tool: req.Params.Name, Arguments: req.Params.Arguments, Patience: call.UsualPatience}))
	if err != nil {
		return nil, err
	}
	result := new(mcp.CallToolResult)
	return result, json.Unmarshal(reply.JSON(), result)
}
