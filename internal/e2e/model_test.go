package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A step is one tool call of a scripted model.
type step struct {
	Tool   string // as the client knows it; for an MCP tool, its own name
	Args   args
	Server string // the MCP server that has Tool; empty for one of the client's own
}

// ours is a step that calls a tool of the server that [realClient.Stdio] or [realClient.HTTP] added.
func ours(tool string, arguments args) step { return step{tool, arguments, serverName} }

// A model stands in for Anthropic's and OpenAI's APIs. It counts the tool
// results in a request, and answers with the next step, or else ends its turn.
type model struct {
	URL   string
	steps []step

	mu      sync.Mutex // guards results
	results []string
}

func startModel(t *testing.T, steps []step) *model {
	m := &model{steps: steps}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", m.messages)
	mux.HandleFunc("POST /v1/responses", m.responses)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

// Results returns the text that the model was shown for each step.
func (m *model) Results() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.results
}

func (m *model) next(results []string) (next step, more bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(results) > len(m.results) {
		m.results = results
	}
	if len(results) < len(m.steps) {
		return m.steps[len(results)], true
	}
	return step{}, false
}

func (m *model) messages(w http.ResponseWriter, req *http.Request) {
	var request struct {
		Tools    []json.RawMessage
		Messages []struct{ Content json.RawMessage }
	}
	_ = json.NewDecoder(req.Body).Decode(&request) // the test then misses its results
	var results []string
	for _, message := range request.Messages {
		var blocks []struct {
			Type    string
			Content json.RawMessage
		}
		_ = json.Unmarshal(message.Content, &blocks) // or else plain text
		for _, block := range blocks {
			if block.Type == "tool_result" {
				results = append(results, plainText(block.Content))
			}
		}
	}
	block, delta, reason := args{"type": "text", "text": ""}, args{"type": "text_delta", "text": "done"}, "end_turn"
	if next, more := m.next(results); more && len(request.Tools) > 0 {
		if next.Server != "" {
			next.Tool = "mcp__" + next.Server + "__" + next.Tool
		}
		block = args{"type": "tool_use", "id": fmt.Sprintf("toolu_%04d", len(results)), "name": next.Tool, "input": args{}}
		delta, reason = args{"type": "input_json_delta", "partial_json": asJSON(next.Args)}, "tool_use"
	}
	usage := args{"input_tokens": 1, "output_tokens": 1}
	sendEvents(w,
		args{"type": "message_start", "message": args{"id": fmt.Sprint("msg_", len(results)), "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}},
		args{"type": "content_block_start", "index": 0, "content_block": block},
		args{"type": "content_block_delta", "index": 0, "delta": delta},
		args{"type": "content_block_stop", "index": 0},
		args{"type": "message_delta", "delta": args{"stop_reason": reason}, "usage": usage},
		args{"type": "message_stop"})
}

func (m *model) responses(w http.ResponseWriter, req *http.Request) {
	var request struct {
		Input []struct {
			Type   string
			Output json.RawMessage
		}
	}
	_ = json.NewDecoder(req.Body).Decode(&request) // the test then misses its results
	var results []string
	for _, item := range request.Input {
		if item.Type == "function_call_output" {
			results = append(results, plainText(item.Output))
		}
	}
	item := args{"type": "message", "role": "assistant", "content": []args{{"type": "output_text", "text": "done"}}}
	if next, more := m.next(results); more {
		item = args{"type": "function_call", "call_id": fmt.Sprint("call_", len(results)), "name": next.Tool, "arguments": asJSON(next.Args)}
		if next.Server != "" {
			item["namespace"] = "mcp__" + next.Server
		}
	}
	response := args{"id": fmt.Sprint("resp_", len(results))}
	sendEvents(w,
		args{"type": "response.created", "response": response},
		args{"type": "response.output_item.done", "item": item},
		args{"type": "response.completed", "response": response})
}

// plainText reads a string, or a list of blocks with text.
func plainText(content json.RawMessage) string {
	var text string
	if json.Unmarshal(content, &text) == nil {
		return text
	}
	var blocks []struct{ Text string }
	_ = json.Unmarshal(content, &blocks)
	var texts []string
	for _, block := range blocks {
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "\n")
}

func sendEvents(w http.ResponseWriter, events ...args) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], asJSON(event))
	}
}

func asJSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}
