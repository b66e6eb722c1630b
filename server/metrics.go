package server

import (
	"net/http"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/metrics"
	"mcp-runtime/policy"
)

// countCall counts a call by names that no client can choose, so that the series stay few.
func (r *Runtime) countCall(record history.Record) {
	if record.Kind != history.Result {
		return
	}
	tool, outcome := record.Tool, "ok"
	if !r.isBuiltin(tool) {
		tool = "other"
	}
	switch {
	case record.Decision == string(policy.Deny) || record.Decision == string(policy.Ask):
		outcome = record.Decision
	case record.TimedOut:
		outcome = "timeout"
	case record.IsError:
		outcome = "error"
	}
	r.calls.Observe(tool, outcome, record.DurationMS/1000)
}

func (r *Runtime) writeMetrics(w http.ResponseWriter, _ *http.Request) {
	var page metrics.Page
	page.Info("mcp_runtime_build_info", "The release.", "version", Version())
	page.Gauge("mcp_runtime_requests", "Calls and file transfers that are running.", float64(r.requests.add(0)))
	page.Flag("mcp_runtime_draining", "1 once the server has been told to stop.", r.readiness.draining.Load())
	if r.options.Harness {
		open, limit := r.sessions.Load()
		page.Gauge("mcp_runtime_sandboxes", "Sandboxes that are open.", float64(open))
		page.Gauge("mcp_runtime_sandboxes_limit", "How many may be.", float64(limit))
	}
	page.Calls("mcp_runtime_call", &r.calls)
	page.Process()
	w.Header().Set("Content-Type", metrics.ContentType)
	_, _ = page.WriteTo(w) // the scraper may have left
}
