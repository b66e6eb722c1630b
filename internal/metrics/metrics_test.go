package metrics

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAHistogramIsCumulativeAndItsBoundsInclusive(t *testing.T) {
	var calls Calls
	for _, seconds := range []float64{0, 0.5, 0.75, 4000} {
		calls.Observe("t", "ok", seconds)
	}
	var page Page
	page.Calls("call", &calls)
	assert.Subset(t, strings.Split(page.String(), "\n"), []string{
		"# TYPE calls_total counter",
		`calls_total{tool="t",outcome="ok"} 4`,
		"# TYPE call_duration_seconds histogram",
		`call_duration_seconds_bucket{tool="t",le="0.1"} 1`,
		`call_duration_seconds_bucket{tool="t",le="0.5"} 2`,
		`call_duration_seconds_bucket{tool="t",le="3600"} 3`,
		`call_duration_seconds_bucket{tool="t",le="+Inf"} 4`,
		`call_duration_seconds_sum{tool="t"} 4001.25`,
		`call_duration_seconds_count{tool="t"} 4`,
	})
}

func TestALabelStaysText(t *testing.T) {
	var page Page
	page.Info("info", "Help.", "label", "é\t\"\\\n\xff")
	assert.Equal(t, "# HELP info Help.\n# TYPE info gauge\ninfo{label=\"é\t"+`\"\\\n`+"\ufffd\"} 1\n", page.String())
}
