package telemetry

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strconv"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	metrics "go.opentelemetry.io/proto/slim/otlp/metrics/v1"
	resource "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	trace "go.opentelemetry.io/proto/slim/otlp/trace/v1"

	"mcp-runtime/internal/events"
	"mcp-runtime/internal/history"
)

const (
	service   = "mcp-runtime"
	maxSeries = 2000
)

// bounds are the histogram's, in seconds.
var bounds = [...]float64{0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600}

// A batch is the spans since the last post, and the counts since the process started.
type batch struct {
	resource *resource.Resource
	instance string
	started  time.Time
	changed  bool

	spans    []*trace.Span
	sessions map[string]time.Time // when each was opened
	calls    map[series]*histogram
}

type series struct{ tool, decision, outcome string }

type histogram struct {
	count   uint64
	sum     float64
	buckets [len(bounds) + 1]uint64
}

func newBatch(version string) *batch {
	instance := rand.Text()
	return &batch{
		resource: &resource.Resource{Attributes: attributes("service.name", service, "service.version", version, "service.instance.id", instance)},
		instance: instance, started: time.Now(), sessions: map[string]time.Time{}, calls: map[series]*histogram{},
	}
}

// attributes takes keys and values in turn, and leaves out empty values.
func attributes(pairs ...string) (list []*common.KeyValue) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			list = append(list, &common.KeyValue{Key: pair[0], Value: &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: strings.ToValidUTF8(pair[1], "?")}}})
		}
	}
	return list
}

func nanoseconds(t time.Time) uint64 { return uint64(t.UnixNano()) }

// add makes a trace of each session, and in it a span of each call.
func (b *batch) add(event events.Event) {
	id, now := event.Session.ID, time.Now()
	if _, known := b.sessions[id]; !known && (event.Kind == events.SessionStart || event.Kind == history.Start) {
		b.sessions[id] = now
	}
	ids := sha256.Sum256([]byte(b.instance + id + strconv.FormatInt(b.sessions[id].UnixNano(), 10)))
	span := &trace.Span{TraceId: ids[:16], EndTimeUnixNano: nanoseconds(now), Attributes: attributes("mcp.session.id", id, "gen_ai.agent.name", event.Session.Agent)}
	switch event.Kind {
	case events.SessionEnd:
		span.Name, span.SpanId, span.Kind, span.StartTimeUnixNano = "session", ids[16:24], trace.Span_SPAN_KIND_INTERNAL, nanoseconds(cmp.Or(b.sessions[id], now))
		delete(b.sessions, id)
	case history.Result:
		s := b.count(event.Record)
		span.Name, span.SpanId, span.ParentSpanId, span.Kind = "tools/call "+s.tool, make([]byte, 8), ids[16:24], trace.Span_SPAN_KIND_SERVER
		_, _ = rand.Read(span.SpanId) // never fails
		span.StartTimeUnixNano = nanoseconds(now.Add(-time.Duration(event.DurationMS * float64(time.Millisecond))))
		span.Attributes = slices.Concat(span.Attributes, s.attributes(), attributes("mcp_runtime.rule.source", event.Source, "mcp_runtime.plugins", strings.Join(event.Plugins, " ")))
		span.Attributes = append(span.Attributes, number("mcp_runtime.call", event.Call))
		if event.ExitCode != nil {
			span.Attributes = append(span.Attributes, number("process.exit.code", *event.ExitCode))
		}
		if event.IsError {
			span.Status = &trace.Status{Code: trace.Status_STATUS_CODE_ERROR}
		}
	default:
		return
	}
	if len(b.spans) < maxSpans {
		b.spans = append(b.spans, span)
	}
}

func number(key string, value int) *common.KeyValue {
	return &common.KeyValue{Key: key, Value: &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: int64(value)}}}
}

func (s series) attributes() []*common.KeyValue {
	return attributes("gen_ai.tool.name", s.tool, "mcp_runtime.decision", s.decision, "error.type", s.outcome)
}

func (b *batch) count(record history.Record) series {
	s := series{tool: record.Tool, decision: record.Decision}
	switch {
	case record.Decision == "": // the name may be anything that a model made up
		s.tool, s.outcome = "unknown", "invalid_call"
	case record.TimedOut:
		s.outcome = "timeout"
	case record.IsError && record.Decision == "allow":
		s.outcome = "tool_error"
	}
	counted := s
	if b.calls[s] == nil && len(b.calls) >= maxSeries {
		counted.tool = "other"
	}
	h := cmp.Or(b.calls[counted], new(histogram))
	bucket, _ := slices.BinarySearch(bounds[:], record.DurationMS/1000)
	h.buckets[bucket]++
	h.count, h.sum, b.calls[counted], b.changed = h.count+1, h.sum+record.DurationMS/1000, h, true
	return s
}

// take returns nil for what has nothing new. On the wire each is the same as its export request.
func (b *batch) take() (traces *trace.TracesData, counts *metrics.MetricsData) {
	scope := &common.InstrumentationScope{Name: service}
	if b.spans != nil {
		traces = &trace.TracesData{ResourceSpans: []*trace.ResourceSpans{{Resource: b.resource, ScopeSpans: []*trace.ScopeSpans{{Scope: scope, Spans: b.spans}}}}}
	}
	if b.changed {
		durations := &metrics.Histogram{AggregationTemporality: metrics.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE}
		for s, h := range b.calls {
			durations.DataPoints = append(durations.DataPoints, &metrics.HistogramDataPoint{
				Attributes: s.attributes(), StartTimeUnixNano: nanoseconds(b.started), TimeUnixNano: nanoseconds(time.Now()),
				Count: h.count, Sum: new(h.sum), BucketCounts: slices.Clone(h.buckets[:]), ExplicitBounds: bounds[:],
			})
		}
		metric := &metrics.Metric{Name: "mcp_runtime.call.duration", Unit: "s", Description: "Calls, by tool, decision and error.", Data: &metrics.Metric_Histogram{Histogram: durations}}
		counts = &metrics.MetricsData{ResourceMetrics: []*metrics.ResourceMetrics{{Resource: b.resource, ScopeMetrics: []*metrics.ScopeMetrics{{Scope: scope, Metrics: []*metrics.Metric{metric}}}}}}
	}
	b.spans, b.changed = nil, false
	return traces, counts
}
