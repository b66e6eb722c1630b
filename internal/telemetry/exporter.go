// Package telemetry turns events into OpenTelemetry traces and metrics, and posts
// them as OTLP over HTTP. It uses the protocol's own messages and not the SDK,
// whose exporters link gRPC. No argument, path or output is ever sent.
package telemetry

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/events"
)

const (
	interval = 2 * time.Second
	patience = 3 * time.Second // for one post, so also what a dead collector adds to an exit
	maxSpans = 8192            // that wait for the collector; the metrics still count the rest
)

// An Exporter does nothing until it is given an endpoint. The zero value is ready.
type Exporter struct {
	Version string

	sending sync.WaitGroup

	mu       sync.Mutex // guards the rest
	settings config.Telemetry
	batch    *batch // nil until the first event
	stop     chan struct{}
	closed   bool
}

// Observe takes an event, and never waits for the collector.
func (e *Exporter) Observe(settings config.Telemetry, event events.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.settings = settings; e.closed {
		return
	}
	if e.batch == nil {
		e.batch, e.stop = newBatch(e.Version), make(chan struct{})
		e.sending.Go(e.send)
	}
	e.batch.add(event)
}

func (e *Exporter) send() {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for last, failing := false, false; !last; {
		select {
		case <-ticker.C:
		case <-e.stop:
			last = true
		}
		sent, err := e.flush()
		if err != nil && !failing {
			slog.Warn("telemetry was not delivered", "error", err)
		}
		failing = err != nil || failing && !sent
	}
}

func (e *Exporter) flush() (sent bool, err error) {
	e.mu.Lock()
	settings := e.settings
	traces, metrics := e.batch.take()
	e.mu.Unlock()
	if traces != nil {
		err = post(settings, "/v1/traces", traces)
	}
	if metrics != nil && err == nil {
		err = post(settings, "/v1/metrics", metrics)
	}
	return metrics != nil, err
}

func post(settings config.Telemetry, path string, message proto.Message) error {
	body, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(settings.Endpoint, "/")+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	for name, value := range settings.Headers {
		request.Header.Set(name, os.ExpandEnv(value))
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := http.DefaultTransport.RoundTrip(request) // a redirect would take the headers elsewhere
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 64<<10))
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", request.URL.Redacted(), response.Status)
	}
	return nil
}

// Close sends what is left.
func (e *Exporter) Close() {
	e.mu.Lock()
	if !e.closed && e.stop != nil {
		close(e.stop)
	}
	e.closed = true
	e.mu.Unlock()
	e.sending.Wait()
}
