package server

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
	"mcp-runtime/tools"
)

// sessionArgument sends a call of any tool to a subagent's session.
const sessionArgument = "session"

// callInFamily runs a call in s, or in the child of s that its arguments name.
func (r *Runtime) callInFamily(ctx context.Context, s *session.Session, request call.Request) call.Result {
	name := r.takeChildName(&request)
	if name == "" {
		return r.callPatiently(ctx, s, request)
	}
	child, release, err := s.Child(name)
	if err != nil {
		return call.Failure(err)
	}
	defer release()
	return r.callPatiently(ctx, child, request)
}

// takeChildName leaves alone a `session` that is the tool's own.
func (r *Runtime) takeChildName(request *call.Request) string {
	if request.Hooked != nil || request.Tool == tools.AgentFinish || r.isSandboxTool(request.Tool) || !bytes.Contains(request.Arguments, []byte(`"`+sessionArgument+`"`)) {
		return ""
	}
	arguments, _ := rawjson.Parse(request.Arguments)
	name := arguments.Text(sessionArgument)
	if name == "" && request.Tool == tools.ToolCall {
		if *request = tools.Unwrap(*request); request.Tool != tools.ToolCall {
			return r.takeChildName(request)
		}
	}
	if value := arguments.Get(sessionArgument); arguments == nil || value != nil && value[0] != '"' {
		return "" // for the tool to refuse
	} else if !strings.HasPrefix(name, session.ChildPrefix) && !r.isBuiltin(request.Tool) {
		return ""
	}
	request.Arguments = arguments.With(sessionArgument, nil).JSON()
	return name
}

func (f *frontend) delegates(loaded *config.Loaded) bool {
	return !f.runtime.options.Harness && tools.ListSubagents(loaded.Policy.Agents) != "" && loaded.Policy.Lists(f.agent(), tools.AgentStart)
}

func takingSession(tool *mcp.Tool) *mcp.Tool {
	schema, ok := tool.InputSchema.(*jsonschema.Schema)
	if !ok || schema.Properties[sessionArgument] != nil {
		return tool
	}
	changed := *schema
	changed.Properties = map[string]*jsonschema.Schema{sessionArgument: {Type: "string"}}
	maps.Copy(changed.Properties, schema.Properties)
	changed.PropertyOrder = slices.Concat(schema.PropertyOrder, []string{sessionArgument})
	tool = new(*tool)
	tool.InputSchema = &changed
	return tool
}

// withSessionArgument is takingSession for an upstream's tool.
func withSessionArgument(definition []byte, wanted bool) []byte {
	if !wanted {
		return definition
	}
	tool, _ := rawjson.Parse(definition)
	schema := tool.Object("inputSchema")
	properties := schema.Object("properties")
	if properties.Get(sessionArgument) != nil {
		return definition
	}
	properties = properties.With(sessionArgument, []byte(`{"type":"string"}`))
	return tool.With("inputSchema", schema.With("properties", properties.JSON()).JSON()).JSON()
}
