// Package metrics writes Prometheus's text format. The official client would
// do its initialisation in every hook and sandbox, since they are this binary too.
package metrics

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ContentType names the format of a [Page].
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// boundsSeconds reach from a file read to the longest command.
var boundsSeconds = [...]float64{0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 3600, math.Inf(1)}

// Calls counts calls by tool. The zero value has none.
type Calls struct {
	mu    sync.Mutex // guards tools
	tools map[string]*toolCalls
}

type toolCalls struct {
	outcomes map[string]int
	buckets  [len(boundsSeconds)]int // each without those before it
	seconds  float64
}

// Observe counts one call.
func (c *Calls) Observe(tool, outcome string, seconds float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tools == nil {
		c.tools = map[string]*toolCalls{}
	}
	calls := c.tools[tool]
	if calls == nil {
		calls = &toolCalls{outcomes: map[string]int{}}
		c.tools[tool] = calls
	}
	bucket, _ := slices.BinarySearch(boundsSeconds[:], seconds)
	calls.outcomes[outcome]++
	calls.buckets[bucket]++
	calls.seconds += seconds
}

// A Page is one answer to a scraper.
type Page struct{ bytes.Buffer }

func (p *Page) family(name, kind, help string) {
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

// sample takes labels as names and values in turn.
func (p *Page) sample(name string, value float64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escape(pair[1])+`"`)
	}
	if pairs != nil {
		name += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(p, name, number(value))
}

// escape is not strconv.Quote, since the format knows only these three escapes.
func escape(text string) string {
	text = strings.ReplaceAll(strings.ToValidUTF8(text, "\ufffd"), `\`, `\\`)
	return strings.ReplaceAll(strings.ReplaceAll(text, `"`, `\"`), "\n", `\n`)
}

func number(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// Gauge adds a value that may fall.
func (p *Page) Gauge(name, help string, value float64) {
	p.family(name, "gauge", help)
	p.sample(name, value)
}

// Counter adds a value that only rises.
func (p *Page) Counter(name, help string, value float64) {
	p.family(name, "counter", help)
	p.sample(name, value)
}

// Flag adds a gauge that is 0 or 1.
func (p *Page) Flag(name, help string, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	p.Gauge(name, help, value)
}

// Info adds a text, as the label of a gauge that is always 1.
func (p *Page) Info(name, help, label, text string) {
	p.family(name, "gauge", help)
	p.sample(name, 1, label, text)
}

// Calls adds the counter PREFIXs_total and the histogram PREFIX_duration_seconds.
func (p *Page) Calls(prefix string, c *Calls) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tools, total, duration := slices.Sorted(maps.Keys(c.tools)), prefix+"s_total", prefix+"_duration_seconds"
	p.family(total, "counter", "Calls that have ended.")
	for _, tool := range tools {
		outcomes := c.tools[tool].outcomes
		for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
			p.sample(total, float64(outcomes[outcome]), "tool", tool, "outcome", outcome)
		}
	}
	p.family(duration, "histogram", "How long they took.")
	for _, tool := range tools {
		count := 0
		for i, bound := range boundsSeconds {
			count += c.tools[tool].buckets[i]
			p.sample(duration+"_bucket", float64(count), "tool", tool, "le", number(bound))
		}
		p.sample(duration+"_sum", c.tools[tool].seconds, "tool", tool)
		p.sample(duration+"_count", float64(count), "tool", tool)
	}
}

// Process adds what this process uses, under the names that dashboards expect.
func (p *Page) Process() {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		p.Counter("process_cpu_seconds_total", "Processor time of the server, without its sandboxes.", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	}
	var pages, resident int
	statm, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(statm), &pages, &resident); err == nil {
		p.Gauge("process_resident_memory_bytes", "Memory of the server, without its sandboxes.", float64(resident*os.Getpagesize()))
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	p.Gauge("go_gc_heap_live_bytes", "The heap that was in use at the last garbage collection.", float64(live[0].Value.Uint64()))
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		p.Gauge("process_open_fds", "Open file descriptors.", float64(len(open)))
	}
	p.Gauge("go_goroutines", "Goroutines that exist.", float64(runtime.NumGoroutine()))
}
