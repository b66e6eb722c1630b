package e2e

import (
	"bufio"
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metrics "go.opentelemetry.io/proto/slim/otlp/metrics/v1"
	trace "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"mcp-runtime/internal/events"
)

func TestLogFollowsSessionsThatStartLater(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	follow := f.Command(binary, "log", "--follow", "--json")
	stdout, err := follow.StdoutPipe()
	require.NoError(t, err)
	stderr, err := follow.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, follow.Start())
	defer follow.Wait()                          //nolint:errcheck // ends by the signal
	defer follow.Process.Signal(syscall.SIGTERM) //nolint:errcheck // it may have ended
	ready, _ := bufio.NewReader(stderr).ReadString('\n')
	require.Contains(t, ready, "following")

	c := f.Serve("--session", "later")
	c.Must("session_status", nil)
	c.Refused("ask", "bash_run", args{"command": "git push"})
	require.NoError(t, c.Close())
	var seen []string
	for decoder, event := json.NewDecoder(stdout), (events.Event{}); event.Kind != events.SessionEnd; {
		event = events.Event{}
		require.NoError(t, decoder.Decode(&event))
		assert.Equal(t, "later", event.Session.Name)
		seen = append(seen, strings.TrimSpace(string(event.Kind)+" "+event.Tool+" "+event.Decision))
	}
	assert.Equal(t, []string{"session_start", "start session_status allow", "result session_status allow", "sandbox", "result bash_run ask"}, seen[:5])
}

func TestTelemetryIsSentOnlyWhenConfigured(t *testing.T) {
	t.Parallel()
	f, otlp := newFixture(t), newCollector(t)
	f.Env = append(f.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.URL, "KEY=dummy-key")
	work := func() {
		c := f.Serve()
		c.Fails("echo private-words; false")
		c.Refused("ask", "bash_run", args{"command": "git push private-words"})
		require.NoError(t, c.Close())
	}
	work()
	assert.Empty(t, otlp.Posts("/v1/traces"))

	f.Configure("telemetry: {endpoint: '" + otlp.URL + "', headers: {Authorization: '${KEY}'}}")
	work()
	var traces trace.TracesData // messages that are put end to end merge
	sent := strings.Join(otlp.Posts("/v1/traces dummy-key"), "")
	require.NoError(t, proto.Unmarshal([]byte(sent), &traces))
	assert.NotContains(t, sent, "private-words")
	var spans []*trace.Span
	for _, batch := range traces.ResourceSpans {
		spans = append(spans, batch.ScopeSpans[0].Spans...)
	}
	require.Len(t, spans, 3)
	assert.Equal(t, []string{"tools/call bash_run", "tools/call bash_run", "session"}, []string{spans[0].Name, spans[1].Name, spans[2].Name})
	assert.Equal(t, [][]byte{spans[2].TraceId, spans[2].SpanId}, [][]byte{spans[0].TraceId, spans[0].ParentSpanId})
	assert.Contains(t, spans[0].String(), "process.exit.code")

	var counts metrics.MetricsData
	posts := otlp.Posts("/v1/metrics dummy-key")
	require.NoError(t, proto.Unmarshal([]byte(posts[len(posts)-1]), &counts))
	assert.Len(t, counts.ResourceMetrics[0].ScopeMetrics[0].Metrics[0].GetHistogram().DataPoints, 2, "one for each decision")

	f.Write(".mcp-runtime/config.yaml", "telemetry: {endpoint: '"+otlp.URL+"'}")
	assert.Contains(t, f.CLI("policy", "test").Stderr, "a project cannot say where telemetry goes")
}
