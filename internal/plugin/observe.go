package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"mcp-runtime/internal/capped"
	"mcp-runtime/internal/events"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/workspace"
)

// Limits on what waits for one plugin. What is past them is dropped, and that is recorded.
const (
	maxQueued      = 4096
	maxQueuedBytes = 64 << 20
	maxDiffBytes   = 1 << 20
	// lastWords is how long a process that is ending waits for its plugins to hear the rest.
	lastWords = 5 * time.Second
)

// An observation is an event on its way to a hook that cannot answer.
type observation struct {
	to      *Running
	hook    string
	event   events.Event
	message []byte // in place of event
}

func (o observation) size() int64 {
	return int64(len(o.message) + len(o.event.Text) + len(o.event.Arguments))
}

// hooksFor names the hooks that hear of an event.
func hooksFor(event events.Event) (names []string) {
	switch refused := event.Decision == "deny" || event.Decision == "ask"; {
	case event.Kind == events.SessionStart:
		return []string{SessionStart}
	case event.Kind == events.SessionEnd:
		return []string{SessionEnd}
	case event.Kind == history.Start, event.Kind == history.Network, event.Kind == history.Result && refused:
		return []string{Decision}
	case event.Kind == history.Result:
		names = []string{Result}
	}
	if len(event.Patches) > 0 {
		names = append(names, Patch)
	}
	return names
}

// Observe hands an event to the plugins that want it, and does not wait for them.
func (h *Host) Observe(event events.Event) {
	if set := h.current.Load(); set != nil {
		for _, hook := range hooksFor(event) {
			h.enqueue(set, observation{hook: hook, event: event})
		}
	}
}

// WantsMessages reports whether [Host.ObserveMessage] would reach anybody.
func (h *Host) WantsMessages() bool { return h.current.Load().Has(Message, "") }

// ObserveMessage is Observe for a client's request or notification, and its answer.
func (h *Host) ObserveMessage(message []byte) {
	if set := h.current.Load(); set != nil {
		h.enqueue(set, observation{hook: Message, message: message})
	}
}

func (h *Host) enqueue(set *Set, o observation) {
	for _, o.to = range set.Plugins {
		if o.to.Has(o.hook, "") && o.to.Problem() == nil && !h.offer(o) {
			o.to.lapse.Store(new(errors.New("it has fallen behind, and events were dropped")))
		}
	}
}

func (h *Host) offer(o observation) bool {
	h.queues.Lock()
	defer h.queues.Unlock()
	if h.draining {
		return true
	}
	if o.to.queue == nil {
		queue := make(chan *observation, maxQueued)
		o.to.queue, h.open = queue, append(h.open, queue)
		h.observing.Go(func() { h.deliver(queue) })
	}
	if len(o.to.queue) == maxQueued || o.to.queued.Load() > maxQueuedBytes {
		return false
	}
	o.to.queued.Add(o.size())
	o.to.queue <- &o
	return true
}

func (h *Host) deliver(queue <-chan *observation) {
	for o := range queue {
		o.to.queued.Add(-o.size())
		if h.life.Err() != nil {
			continue
		}
		arguments, err := o.arguments()
		if err == nil {
			_, err = o.to.Call(h.life, o.hook, o.event.Session.Agent, arguments)
		}
		if err != nil {
			o.to.lapse.Store(new(fmt.Errorf("%s: %w", o.hook, err)))
		}
	}
}

func (o *observation) arguments() ([]byte, error) {
	if o.message != nil {
		return o.message, nil
	}
	data, err := json.Marshal(o.event)
	if err != nil || o.hook != Patch {
		return data, err
	}
	store := workspace.OpenStore(o.event.Session.Dir)
	defer store.Close()
	changes, err := store.Load(o.event.Patches)
	if err != nil {
		return nil, err
	}
	diff := &capped.Buffer{Limit: maxDiffBytes}
	if _, err := store.Diff(diff, changes); err != nil {
		return nil, err
	}
	text, cut := diff.Take()
	object, _ := rawjson.Parse(data)
	return object.WithText("diff", string(bytes.ToValidUTF8(text, []byte("\ufffd")))).With("diff_truncated", fmt.Append(nil, cut)).JSON(), nil
}

// Close lets the plugins hear what is still waiting, for a short while.
func (h *Host) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.queues.Lock()
	for _, queue := range h.open {
		close(queue)
	}
	h.open, h.draining = nil, true
	h.queues.Unlock()
	defer time.AfterFunc(lastWords, h.end).Stop()
	h.observing.Wait()
	h.end()
	h.watching.Wait()
}
