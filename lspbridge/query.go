package lspbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sourcegraph/go-lsp"
	"github.com/sourcegraph/jsonrpc2"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/watch"
)

var (
	// errTimedOut is the cause when a View's whole Timeout has passed, which is held against the server.
	errTimedOut = errors.New("timed out")
	// errOutdated means that only a new server can be trusted to know the files.
	errOutdated   = errors.New("the project changed too much")
	errNotCurrent = errors.New("gave no diagnostics for the present content")
)

// An inquiry is one call's work, which may involve several servers.
type inquiry struct {
	pool     *Pool
	view     *View
	ctx      context.Context
	notes    []string
	partial  bool   // a server was still indexing
	seen     []seen // what the answer rests on
	missing  error  // about a file that was passed over for want of a server
	hidden   int    // places left out
	mentions map[string][]string
	begun    map[*instance]uint64 // the changes that each had counted at the start
}

func (p *Pool) inquire(ctx context.Context, v *View) (*inquiry, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(ctx, v.Timeout, errTimedOut)
	n := &inquiry{pool: p, view: v, ctx: ctx, mentions: map[string][]string{}, begun: map[*instance]uint64{}}
	watch.Flush()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range p.instances {
		i.mu.Lock()
		n.begun[i] = i.pending.events
		i.mu.Unlock()
	}
	return n, cancel
}

func (n *inquiry) note(format string, args ...any) {
	const mostNotes = 6
	if note := fmt.Sprintf(format, args...); len(n.notes) < mostNotes && !slices.Contains(n.notes, note) {
		n.notes = append(n.notes, note)
	}
}

// projectOf is the View's, except that a library outside the workspace goes to the server that led there.
func (n *inquiry) projectOf(path string) (project, error) {
	p, err := n.view.projectOf(path)
	if err == nil && !beneath.Contains(n.view.Dir, path) {
		if root := n.pool.lastRoot(n.view, p.server); root != "" {
			p.root, p.program = root, n.view.findProgram(root, p.server.Command[0])
		}
	}
	return p, err
}

// A query is an inquiry's turn with one server, which knows of every change so far.
type query struct {
	*inquiry
	*instance
	ctx     context.Context // also ends with the server
	sources map[string]*source
	waited  bool // for indexing, in vain
}

// ask runs use with a project's server. If that has to be replaced, use runs again.
func (n *inquiry) ask(p project, use func(*query) error) (err error) {
	for range 3 {
		var i *instance
		if i, err = n.pool.acquire(n.ctx, n.view, p); err != nil {
			return err
		}
		if err = n.takeTurn(i, use); errors.Is(err, errOutdated) {
			i.stop(errRetired)
		}
		n.pool.release(n.view, i, err == nil)
		if err == nil || !errors.Is(context.Cause(i.ctx), errRetired) {
			break
		}
	}
	return err
}

func (n *inquiry) takeTurn(i *instance, use func(*query) error) error {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	defer context.AfterFunc(i.ctx, cancel)()
	q := &query{inquiry: n, instance: i, ctx: ctx, sources: map[string]*source{}}
	select {
	case <-i.ready:
	case <-ctx.Done():
		return q.interrupted()
	}
	select {
	case i.turn <- struct{}{}:
		defer func() { <-i.turn }()
	case <-ctx.Done():
		if i.ctx.Err() == nil {
			return fmt.Errorf("timed out: %s is still busy with an earlier question; ask again", i.server.Name)
		}
		return q.interrupted()
	}
	if err := q.sync(); err != nil {
		return err
	}
	return use(q)
}

// interrupted says why q.ctx has ended, and stops a server that hangs.
func (q *query) interrupted() error {
	name, busy := q.server.Name, q.busy()
	// Edits wait only briefly, so their waits add up.
	overdue := q.silence() > q.view.Timeout || errors.Is(context.Cause(q.inquiry.ctx), errTimedOut)
	switch {
	case q.instance.ctx.Err() != nil && !q.isReady() && q.server.Install != "" && !overdue:
		return fmt.Errorf("%s %w; `%s` installs it", name, context.Cause(q.instance.ctx), q.server.Install)
	case q.instance.ctx.Err() != nil:
		return fmt.Errorf("%s %w; the next question starts it again", name, context.Cause(q.instance.ctx))
	case busy != "" && q.isReady():
		return fmt.Errorf("%s is still indexing (%s); ask again shortly", name, busy)
	case !overdue && !q.isReady():
		return fmt.Errorf("%s is still starting", name)
	case !overdue:
		return fmt.Errorf("%s has not answered yet", name)
	}
	q.stop(fmt.Errorf("timed out after %s", q.view.Timeout))
	return q.interrupted()
}

// silence notes that the server was waited for in vain, and returns how long ago that first happened.
func (i *instance) silence() time.Duration {
	i.silentSince.CompareAndSwap(nil, new(time.Now()))
	if since := i.silentSince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// A refusal is a server's own error, which says nothing against the server.
type refusal struct{ server, message string }

func (r *refusal) Error() string { return r.server + ": " + r.message }

func (q *query) call(method string, params, reply any) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		q.lastID++
		id := jsonrpc2.ID{Num: q.lastID}
		err := q.conn.Call(q.ctx, method, params, reply, jsonrpc2.PickID(id))
		refused, isRefusal := errors.AsType[*jsonrpc2.Error](err)
		if err == nil || isRefusal {
			q.silentSince.Store(nil)
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, jsonrpc2.ErrClosed):
			<-q.ctx.Done() // by then it is known why
			return q.interrupted()
		case q.ctx.Err() != nil || q.instance.ctx.Err() != nil:
			// Diagnostics that came too late for an edit still warm the server for the next.
			if method != "textDocument/diagnostic" {
				q.notify("$/cancelRequest", lsp.CancelParams{ID: lsp.ID{Num: id.Num}})
			}
			return q.interrupted()
		case !isRefusal:
			return fmt.Errorf("%s sent a malformed reply to %s: %s", q.server.Name, method, brief(err.Error(), 200))
		case refused.Code == jsonrpc2.CodeMethodNotFound:
			return &refusal{q.server.Name, method + " is not supported"}
		case refused.Code != codeContentModified && refused.Code != codeServerCancelled:
			return &refusal{q.server.Name, brief(refused.Message, 600)}
		}
		select {
		case <-time.After(pause):
		case <-q.ctx.Done():
		}
	}
}

func isRefusal(err error) bool {
	_, is := errors.AsType[*refusal](err)
	return is
}

// patience is half of the time that is left, so that a server that will not finish can still be asked.
func (q *query) patience() (context.Context, context.CancelFunc) {
	deadline, _ := q.ctx.Deadline()
	return context.WithTimeout(q.ctx, time.Until(deadline)/2)
}

// awaitIndex waits until the server has nothing going on, or marks the answer as partial.
func (q *query) awaitIndex() {
	ctx, cancel := q.patience()
	defer cancel()
	if q.waited = q.waited || !q.await(ctx, func() bool { return len(q.tasks) == 0 }); q.waited {
		q.markPartial()
	}
}

func (q *query) markPartial() {
	if busy := q.busy(); busy != "" {
		q.note("%s is still indexing (%s), so this may be incomplete; ask again shortly", q.server.Name, busy)
	}
	q.partial = true
}

// callIndexed is call for a question that needs the project to be known.
func (q *query) callIndexed(method string, params, reply any) error {
	// What a file's own symbols mean is mostly known long before the project is indexed.
	if (method == "textDocument/hover" || method == "textDocument/definition") && q.busy() != "" {
		var early json.RawMessage
		if q.call(method, params, &early) == nil && len(early) > len("null") && q.busy() != "" {
			q.markPartial()
			return json.Unmarshal(early, reply)
		}
	}
	for {
		q.awaitIndex()
		// A request can be what sets off the indexing.
		if err := q.call(method, params, reply); err != nil || q.waited || q.busy() == "" {
			return err
		}
	}
}

// noteTrouble passes on the server's complaint about the project, which may explain a poor answer.
func (q *query) noteTrouble() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.trouble != "" {
		q.note("%s says: %s", q.server.Name, q.trouble)
	}
}

func (q *query) noteRoot() {
	if q.root != q.view.Dir {
		q.note("%s, in the project %s", q.server.Name, q.view.relative(q.root))
	}
}

// read returns a file as it is during this query, unless the caller or the server may not see it.
func (q *query) read(path string) (*source, error) {
	if s := q.sources[path]; s != nil {
		return s, nil
	}
	raw, err := q.view.readRaw(path)
	if err == nil && q.guard.Hides(path, false) {
		err = errHidden
	}
	if err == nil {
		q.sources[path], err = decode(path, raw)
	}
	if beneath.Missing(err) {
		return nil, fmt.Errorf("%s does not exist; paths start at the workspace%.0w", q.view.relative(path), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", q.view.relative(path), err)
	}
	return q.sources[path], nil
}

// item describes a place that the server named. It leaves out what is hidden or gone.
func (q *query) item(uri lsp.DocumentURI, at lsp.Position) (_ Item, shown bool) {
	bare := Item{Path: pathOf(uri), Line: at.Line + 1, Column: at.Character + 1}
	if bare.Path == "" {
		bare.Path = printable.Line(string(uri[:min(len(uri), 400)]))
		return bare, true
	}
	s, err := q.read(bare.Path)
	switch {
	case err == nil:
		return s.place(at), true
	case errors.Is(err, errHidden):
		q.hidden++
		return bare, false
	}
	return bare, !beneath.Missing(err) || !beneath.Contains(q.view.Dir, bare.Path)
}
