package server

import (
	"context"
	"errors"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/wire"
)

// A relayMessage is an upstream's word to the client, or the client's answer,
// between a session's owner and the process that has the client.
type relayMessage struct {
	Method string // of a notification; empty for input requests and their responses
	JSON   []byte
	Error  string
}

// deliver hands the owner's message to the client, and any answer back.
func (m *relayMessage) deliver(ctx context.Context, relay *call.Relay, conn *wire.Conn) {
	if m.Method != "" {
		relay.Notify(m.Method, m.JSON)
		return
	}
	answer := new(relayMessage)
	var err error
	if answer.JSON, err = relay.Ask(ctx, m.JSON); err != nil {
		answer.Error = err.Error()
	}
	_ = conn.Send(ownerRequest{Input: answer}) // the next read shows an owner that has gone
}

// watchAsker calls left when the asking process closes conn. It returns the way
// to that process's client, or nil if it has none.
func watchAsker(conn *wire.Conn, client *call.Client, left func()) *call.Relay {
	answers := make(chan *relayMessage, 1)
	go func() {
		defer left()
		for {
			var request ownerRequest
			if _, err := conn.Receive(&request); err != nil || request.Input == nil || len(answers) > 0 {
				return
			}
			answers <- request.Input
		}
	}()
	if client == nil {
		return nil
	}
	return &call.Relay{
		Client: *client,
		Notify: func(method string, params []byte) {
			_ = conn.Send(ownerReply{ForClient: &relayMessage{Method: method, JSON: params}})
		},
		Ask: func(ctx context.Context, requests []byte) ([]byte, error) {
			if err := conn.Send(ownerReply{ForClient: &relayMessage{JSON: requests}}); err != nil {
				return nil, err
			}
			select {
			case answer := <-answers:
				if answer.Error != "" {
					return nil, errors.New(answer.Error)
				}
				return answer.JSON, nil
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		},
	}
}
