package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
)

const (
	// inputPatience is how long an upstream's call waits for a person to fill in a form.
	inputPatience = 10 * time.Minute
	// maxParked is how many calls may wait for a new client to come back with input.
	maxParked = 256
	// askedPrefix starts the ids of our requests, which the SDK's never do.
	askedPrefix = "relay-"
)

var errNoInput = errors.New("the client gave no answer in time")

// withApproval runs a request, and once more if it needs an approval that a person gives through the client.
func withApproval(ctx context.Context, request call.Request, run func(call.Request) call.Result) call.Result {
	if request.Relay == nil || !showsForms(request.Relay.Client) {
		request.Patience = call.UsualPatience
		return run(request)
	}
	result := run(request)
	requests := approvalRequests(result)
	if requests == nil {
		return result
	}
	data, _ := request.Relay.Ask(ctx, requests) // with no answer, the refusal says how else to approve
	responses, _ := rawjson.Parse(data)
	if ctx.Err() != nil {
		return result
	}
	request.Answer, request.Patience = answerOf(result.Question.ID, responses), call.UsualPatience // the console may yet answer
	return run(request)
}

// askOldClient sends each input request as a request of its own.
func (f *frontend) askOldClient(ctx context.Context, x *relayed, data []byte) ([]byte, error) {
	requests, _ := rawjson.Parse(data)
	var responses rawjson.Object
	for _, member := range requests {
		patience := inputPatience
		if member.Key == approvalInput {
			patience = f.asker.timeout
		}
		result, err := f.requestOfClient(ctx, x, requests.Object(member.Key), patience)
		if err != nil {
			return nil, err
		}
		responses = responses.With(member.Key, result)
	}
	return responses.JSON(), nil
}

func (f *frontend) requestOfClient(ctx context.Context, x *relayed, request rawjson.Object, patience time.Duration) ([]byte, error) {
	id, answered := askedPrefix+rand.Text(), make(chan rawjson.Object, 1)
	f.proxy.asked.Store(id, answered)
	defer f.proxy.asked.Delete(id)
	if err := x.send(message(rawjson.Quote(id), request.Text("method"), request.Get("params"))); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errNoInput)
	defer cancel()
	select {
	case answer := <-answered:
		if answer.Object("result") == nil {
			return nil, fmt.Errorf("the client refused: %.300s", answer.Object("error").Text("message"))
		}
		return rawjson.Flatten(answer.Get("result")), nil
	case <-ctx.Done():
		_ = x.send(message(nil, cancellationMethod, rawjson.Object{}.WithText("requestId", id).JSON())) // closes its dialog
		return nil, context.Cause(ctx)
	}
}

// takeAnswer reports whether a message answers a request of [frontend.requestOfClient].
func (f *frontend) takeAnswer(message rawjson.Object) bool {
	if message.Get("method") != nil {
		return false
	}
	answered, ours := f.proxy.asked.LoadAndDelete(message.Text("id"))
	if ours {
		answered.(chan rawjson.Object) <- message
	}
	return ours
}

// A flight is a new client's call, which stays running while the client goes for input and
// comes back with another request. So it is judged once, and an old upstream is called once.
type flight struct {
	request call.Request
	cancel  context.CancelFunc
	asks    chan []byte
	answers chan []byte
	done    chan call.Result

	mu      sync.Mutex // guards current, and is held while that is written to
	current *relayed   // nil between requests
}

func (fl *flight) attach(x *relayed) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	fl.current = x
}

func (fl *flight) notify(method string, params []byte) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if fl.current != nil {
		fl.current.notify(method, params)
	}
}

func (fl *flight) ask(ctx context.Context, requests []byte) ([]byte, error) {
	select {
	case fl.asks <- requests:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	select {
	case responses := <-fl.answers:
		return responses, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// isFor reports whether a repeated request is the one that started the flight.
func (fl *flight) isFor(request call.Request) bool {
	return request.Session == fl.request.Session && request.Tool == fl.request.Tool &&
		bytes.Equal(rawjson.Canonical(request.Arguments), rawjson.Canonical(fl.request.Arguments))
}

// relayInRounds answers a new client with a result, or with what must be asked first.
func (f *frontend) relayInRounds(ctx context.Context, x *relayed, request call.Request) response {
	var fl *flight
	if x.params.Get("inputResponses") != nil && x.params.Object("inputResponses") == nil {
		return failure(jsonrpc.CodeInvalidParams, "inputResponses must be an object")
	}
	if x.params.Get("requestState") == nil {
		fl = f.takeOff(x, request)
	} else if fl = f.proxy.unpark(x.params.Text("requestState"), request); fl == nil {
		return failure(jsonrpc.CodeInvalidParams, "this requestState has expired, has been used, or belongs to another call; make the call anew")
	} else {
		fl.attach(x)
		fl.answers <- rawjson.Flatten(x.params.Object("inputResponses").JSON())
	}
	defer fl.attach(nil)
	select {
	case result := <-fl.done:
		return f.respond(x, result)
	case requests := <-fl.asks:
		state, parked := f.proxy.park(fl)
		if !parked {
			return failure(codeRefused, "%d calls are waiting for input already; answer those first", maxParked)
		}
		return f.requireInput(requests, state)
	case <-ctx.Done():
		fl.cancel()
		return f.respond(x, <-fl.done)
	}
}

func (f *frontend) requireInput(requests []byte, state string) response {
	return response{result: f.stamp(rawjson.Object{}.With("inputRequests", requests).WithText("requestState", state), "input_required")}
}

func (f *frontend) takeOff(x *relayed, request call.Request) *flight {
	ctx, cancel := context.WithCancel(f.proxy.life)
	fl := &flight{request: request, cancel: cancel, current: x, asks: make(chan []byte), answers: make(chan []byte, 1), done: make(chan call.Result, 1)}
	request.Relay = &call.Relay{Client: x.client, Notify: fl.notify, Ask: fl.ask}
	go func() {
		defer cancel()
		defer recoverInto(x.method, func(fault any) { fl.done <- call.Failuref("internal error: %v", fault) })
		fl.done <- f.pass(ctx, request)
	}()
	return fl
}

// park keeps a flight under a name that cannot be guessed, and is good once.
func (p *proxy) park(fl *flight) (state string, parked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.parked) >= maxParked {
		fl.cancel()
		return "", false
	}
	state = rand.Text()
	p.parked[state] = parkedFlight{fl, time.AfterFunc(inputPatience, func() {
		if p.unpark(state, fl.request) != nil {
			fl.cancel()
		}
	})}
	return state, true
}

type parkedFlight struct {
	*flight
	expiry *time.Timer
}

func (p *proxy) unpark(state string, request call.Request) *flight {
	p.mu.Lock()
	defer p.mu.Unlock()
	parked, found := p.parked[state]
	if !found || !parked.isFor(request) {
		return nil
	}
	parked.expiry.Stop()
	delete(p.parked, state)
	return parked.flight
}
