package server

import (
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// lastAnswersWait is how long calls may go on after stdin has ended. A script that pipes
// its requests in still reads the answers, but a client that closes stdin wants us gone.
const lastAnswersWait = 4 * time.Second

// A backlog is the requests on stdin that have no answer yet.
type backlog struct {
	relayed sync.WaitGroup
	others  sync.WaitGroup
	ids     sync.Map // of others
}

func (b *backlog) add(message jsonrpc.Message) {
	// A subscription is answered only when it ends.
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method != "subscriptions/listen" {
		b.others.Add(1)
		if _, repeated := b.ids.LoadOrStore(request.ID, true); repeated {
			b.others.Done()
		}
	}
}

func (b *backlog) settle(message jsonrpc.Message) {
	if response, ok := message.(*jsonrpc.Response); ok {
		if _, owed := b.ids.LoadAndDelete(response.ID); owed {
			b.others.Done()
		}
	}
}

// wait must follow the last add.
func (b *backlog) wait(closed <-chan struct{}) {
	answered := make(chan struct{})
	go func() {
		b.relayed.Wait()
		b.others.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-closed:
	case <-time.After(lastAnswersWait):
		slog.Warn("stdin has ended, so the calls that still run are cancelled; keep it open until they are answered")
	}
}
