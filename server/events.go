package server

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/events"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
)

// largestObserved is the most that a plugin is shown of one part of a message.
const largestObserved = 1 << 20

// publish hands an event to all in this process that take the stream. It does not wait for them.
func (r *Runtime) publish(event events.Event) {
	r.plugins.Observe(event)
	if loaded := r.lastLoaded.Load(); loaded != nil && loaded.Telemetry.Endpoint != "" {
		r.telemetry.Observe(loaded.Telemetry, event)
	}
}

func (r *Runtime) recorded(info session.Info, record history.Record) {
	r.countCall(record)
	r.publish(events.Event{Record: record, Session: info})
}

// opened serves a session that this process has come to own, and announces it.
func (r *Runtime) opened(s *session.Session) (closing func(), err error) {
	stopListening, err := r.listen(s)
	if err != nil || strings.HasPrefix(s.Name, session.TemporaryPrefix) {
		return stopListening, err
	}
	r.lastLoaded.Store(r.loaded())
	r.publish(events.Lifecycle(events.SessionStart, s.Info))
	return func() {
		stopListening()
		r.publish(events.Lifecycle(events.SessionEnd, s.Info))
	}, nil
}

// observeMessages shows plugins what the SDK handles. The relay shows them the rest.
func (f *frontend) observeMessages(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if f.runtime.plugins.WantsMessages() {
			var answer, failed []byte
			params, _ := json.Marshal(req.GetParams()) // it came as JSON
			if err != nil {
				failed = rawjson.Object{}.WithText("message", err.Error()).JSON()
			} else if result != nil {
				answer, _ = json.Marshal(result) // it is about to be sent as JSON
			}
			f.observeMessage(method, params, answer, failed)
		}
		return result, err
	}
}

func (f *frontend) observeRelayed(x *relayed, r *response) {
	if !f.runtime.plugins.WantsMessages() {
		return
	} else if r.failure != nil {
		f.observeMessage(x.method, x.params.JSON(), nil, r.failure)
	} else {
		f.observeMessage(x.method, x.params.JSON(), r.result.JSON(), nil)
	}
}

func (f *frontend) observeMessage(method string, params, result, failure []byte) {
	message := rawjson.Object{}.WithText("method", method)
	for _, part := range []rawjson.Member{{Key: "params", Value: params}, {Key: "result", Value: result}, {Key: "error", Value: failure}} {
		if len(part.Value) > largestObserved {
			part.Value = fmt.Appendf(nil, `{"omitted_bytes":%d}`, len(part.Value))
		}
		message = message.With(part.Key, part.Value)
	}
	f.runtime.plugins.ObserveMessage(rawjson.Flatten(message.JSON()))
}
