package shell

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"mcp-runtime/internal/history"
)

// What a result shows of both streams together. The strictest clients cut at
// about 12 KB and at 2,000 lines.
const (
	ShownBytes = 10_000
	shownLines = 1000
)

// A Capture keeps the start and the end of each stream in memory, and the
// start of both together in an artifact, however much is written.
type Capture struct {
	blobs history.Blobs
	limit int64 // of the artifact

	mu      sync.Mutex // guards the rest
	streams [2]window
	mirrors [2]io.Writer
	pending []byte // not yet in the draft
	draft   *history.Draft
	stored  int64
	failure error // why the artifact is short
	written chan struct{}
}

// NewCapture returns a capture whose artifact holds at most limit bytes.
func NewCapture(blobs history.Blobs, limit int64) *Capture {
	return &Capture{blobs: blobs, limit: limit, written: make(chan struct{}, 1)}
}

// Mirror also copies the streams, as they come, to stdout and stderr. Call it before the command starts.
func (c *Capture) Mirror(stdout, stderr io.Writer) { c.mirrors = [2]io.Writer{stdout, stderr} }

func (c *Capture) write(stream int, p []byte) {
	if mirror := c.mirrors[stream]; mirror != nil {
		_, _ = mirror.Write(p) // a reader that has left cancels the call
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams[stream].write(p)
	if room := c.limit - c.stored - int64(len(c.pending)); room > 0 && c.failure == nil {
		if c.pending = append(c.pending, p[:min(room, int64(len(p)))]...); len(c.pending) > 4*ShownBytes {
			c.spill()
		}
	}
	select {
	case c.written <- struct{}{}:
	default:
	}
}

func (c *Capture) spill() {
	if c.draft == nil && c.failure == nil {
		c.draft, c.failure = c.blobs.Create()
	}
	if c.failure == nil {
		var n int
		n, c.failure = c.draft.Write(c.pending)
		c.stored += int64(n)
	}
	c.pending = c.pending[:0]
}

// Recent returns the last few lines, for a progress message.
func (c *Capture) Recent() string {
	const size = 300
	c.mu.Lock()
	defer c.mu.Unlock()
	var recent []string
	for i := range c.streams {
		if end := c.streams[i].end(size, 5); len(end) > 0 {
			recent = append(recent, strings.TrimSpace(asText(end)))
		}
	}
	return strings.Join(recent, "\n")
}

func (c *Capture) empty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[0].size+c.streams[1].size == 0
}

// Output is what a capture held.
type Output struct {
	Stdout, Stderr string
	Truncated      bool
	Artifact       *history.Artifact // set if the text above is not the whole, exact output
	Note           string            // says what the artifact holds
}

// Finish ends the capture. Nothing may write to it any more.
func (c *Capture) Finish() Output {
	c.mu.Lock()
	defer c.mu.Unlock()
	var output Output
	exact := true
	for i, text := range []*string{&output.Stdout, &output.Stderr} {
		// A stream gets what the other leaves, and at least half.
		own, other := &c.streams[i], &c.streams[1-i]
		size := ShownBytes - int(min(other.size, ShownBytes/2))
		lines := shownLines - min(bytes.Count(other.head, []byte("\n")), shownLines/2)
		if other.size > ShownBytes { // its end may have any number
			lines = shownLines / 2
		}
		if own.size <= int64(size) && bytes.Count(own.head, []byte("\n")) <= lines {
			*text = asText(own.head)
			exact = exact && *text == string(own.head)
			continue
		}
		// Failures are mostly explained at the end.
		start, end := own.start(size/3, lines/3), own.end(size-size/3, lines-lines/3)
		*text = fmt.Sprintf("%s\n[… %d bytes not shown …]\n%s", strings.TrimSuffix(asText(start), "\n"), own.size-int64(len(start)+len(end)), asText(end))
		output.Truncated, exact = true, false
	}
	if !exact {
		c.keep(&output)
	}
	return output
}

func (c *Capture) keep(output *Output) {
	if c.spill(); c.draft != nil {
		artifact, err := c.draft.Commit("output")
		if err == nil {
			output.Artifact = &artifact
		}
		c.failure = errors.Join(c.failure, err)
	}
	switch total := c.streams[0].size + c.streams[1].size; {
	case c.failure != nil:
		output.Note = fmt.Sprintf("the full output could not be stored: %v", c.failure)
	case c.stored < total:
		output.Note = fmt.Sprintf("artifact %s has the first %d of %d bytes; %d were dropped (sandbox.limits.output)", output.Artifact.ID(), c.stored, total, total-c.stored)
	default:
		output.Note = fmt.Sprintf("artifact %s has all %d bytes; read it with session_artifact", output.Artifact.ID(), total)
	}
}

// asText replaces what JSON cannot carry. The replacement is no longer than what it replaces.
func asText(p []byte) string { return strings.ToValidUTF8(string(p), "?") }

// A window is the first and the last ShownBytes of a stream.
type window struct {
	head, tail []byte
	size       int64
}

func (w *window) write(p []byte) {
	w.size += int64(len(p))
	w.head = append(w.head, p[:min(len(p), ShownBytes-len(w.head))]...)
	if len(w.tail) > 2*ShownBytes {
		w.tail = append(w.tail[:0], w.tail[len(w.tail)-ShownBytes:]...)
	}
	w.tail = append(w.tail, p[max(0, len(p)-ShownBytes):]...)
	if len(p) >= ShownBytes {
		w.tail = append(w.tail[:0], w.tail[len(w.tail)-ShownBytes:]...)
	}
}

// start returns whole lines where it can, and always whole characters.
func (w *window) start(size, lines int) []byte {
	size = min(size, len(w.head))
	for back := 0; back < utf8.UTFMax && size > 0 && size < len(w.head) && !utf8.RuneStart(w.head[size]); back++ {
		size--
	}
	end := 0
	for line := range bytes.Lines(w.head[:size]) {
		if lines--; lines < 0 || end > size/2 && line[len(line)-1] != '\n' {
			break
		}
		end += len(line)
	}
	return w.head[:end]
}

func (w *window) end(size, lines int) []byte {
	end := w.tail[max(0, len(w.tail)-size):]
	if int64(len(end)) < w.size {
		if cut := bytes.IndexByte(end, '\n'); cut >= 0 && cut < size/2 {
			end = end[cut+1:]
		}
		for skipped := 0; skipped < utf8.UTFMax && len(end) > 0 && !utf8.RuneStart(end[0]); skipped++ {
			end = end[1:]
		}
	}
	for extra := bytes.Count(end, []byte("\n")) - lines; extra > 0; extra-- {
		_, end, _ = bytes.Cut(end, []byte("\n"))
	}
	return end
}
