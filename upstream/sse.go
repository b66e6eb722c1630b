package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"mcp-runtime/internal/rawjson"
)

// An event is one of a text/event-stream.
type event struct {
	name, id, retry string
	data            []byte
	tooLarge        bool
}

// readEvents calls handle for each event until it returns false or the stream ends.
func readEvents(stream io.Reader, handle func(event) bool) error {
	lines := rawjson.NewLineReader(stream, MaxMessageBytes)
	for e := (event{}); ; {
		line, whole, err := lines.Next()
		field, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); string(field) {
		case "event":
			e.name = string(value)
		case "id":
			e.id = string(value)
		case "retry":
			e.retry = string(value)
		case "data":
			if e.tooLarge = e.tooLarge || !whole || len(e.data)+len(value) > MaxMessageBytes; e.data == nil {
				e.data = value
			} else if !e.tooLarge {
				e.data = append(append(e.data, '\n'), value...)
			}
		}
		if err != nil {
			return err
		}
		if len(line) == 0 {
			if !handle(e) {
				return nil
			}
			e = event{}
		}
	}
}

// deliver hands the message in an event, if there is one, to c.
func (e event) deliver(c *conn, about *pending) {
	switch {
	case e.tooLarge:
		c.reject(e.data, about, errTooLarge)
	case len(e.data) > 0 && (e.name == "" || e.name == "message"):
		c.receive(e.data, about)
	}
}

// An sseTransport is the HTTP+SSE of 2024-11-05: one stream, which first says where to post.
type sseTransport struct {
	*remote
	conn     *conn
	endpoint *url.URL
}

func serveSSE(ctx context.Context, c *conn, r *remote) error {
	t := &sseTransport{remote: r, conn: c}
	c.transport = t
	defer context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })()
	response, err := r.do(c.life, http.MethodGet, r.url, http.Header{"Accept": {"text/event-stream"}}, nil) //nolint:bodyclose // the reader does
	if err != nil {
		return err
	} else if !isEventStream(response) {
		response.Body.Close()
		return r.refusal(response, nil, nil)
	}
	endpoints := make(chan string, 1)
	go func() {
		defer response.Body.Close()
		err := readEvents(response.Body, func(e event) bool {
			if e.name == "endpoint" && len(endpoints) == 0 {
				endpoints <- string(e.data)
			}
			e.deliver(c, nil)
			return true
		})
		c.end(fmt.Errorf("its stream ended: %w", err))
	}()
	select {
	case endpoint := <-endpoints:
		if t.endpoint, err = r.url.Parse(endpoint); err != nil || !sameOrigin(t.endpoint, r.url) {
			return errors.New("it wants messages sent to another origin, which would get its credentials")
		}
		return nil
	case <-c.life.Done():
		return context.Cause(c.life)
	}
}

func (t *sseTransport) send(ctx context.Context, message outgoing) error {
	post := func(ctx context.Context) error {
		response, err := t.do(ctx, http.MethodPost, t.endpoint, http.Header{"Content-Type": {"application/json"}}, message.data)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)); response.StatusCode >= http.StatusMultipleChoices {
			return t.refusal(response, body, t.conn.secrets.hide)
		}
		return nil
	}
	if message.pending == nil {
		return post(ctx)
	}
	go func() { // some servers finish the POST only after the call
		if err := post(ctx); err != nil && ctx.Err() == nil {
			message.pending.fail(err)
		}
	}()
	return nil
}

func (t *sseTransport) close() { t.client.CloseIdleConnections() }
