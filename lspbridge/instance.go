package lspbridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/go-lsp"
	"github.com/sourcegraph/jsonrpc2"

	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/printable"
)

const (
	maxTasks = 256 // that a server may report as going on
	// loadingTask stands for a server's own way of saying that it is not ready.
	loadingTask scalar = "\x00loading"
)

// errRetired ends a server that has done nothing wrong.
var errRetired = errors.New("was stopped")

// An instance is one running server.
type instance struct {
	project
	settings any // the View's
	commands int // the View's, at the start

	ctx   context.Context // ends with the server, and says why
	stop  context.CancelCauseFunc
	ready chan struct{} // closed once conn and its group are set

	log         contained.Log
	silentSince atomic.Pointer[time.Time] // nil if its last request was answered

	conn         *jsonrpc2.Conn
	guard        *guard.Guard
	capabilities capabilities
	dependencies map[string]stamp // folders that nothing watches

	turn     chan struct{} // held by the one query; guards the next group
	lastID   uint64
	clock    int // gives documents their versions, and orders their uses
	docs     map[string]*document
	files    map[string]stamp // those of the workspace that concern the server
	outlines map[string]outline
	checked  map[string]checked // diagnostics from before any of the changes in since
	since    map[string]bool

	mu        sync.Mutex    // guards the next group; taken inside the watcher's lock
	news      chan struct{} // closed and replaced when the server has said something
	tasks     map[scalar]string
	published map[string]*publication // by path; nil until an open file's first
	versioned bool                    // it says which version it publishes about
	pulls     bool
	trouble   string // its last complaint about the project
	pending   pending

	// These are guarded by the pool's lock.
	users    int
	answered bool
	lastUsed time.Time
	idle     *time.Timer
}

func newInstance(v *View, p project) *instance {
	i := &instance{
		project: p, settings: v.Settings, commands: v.Commands, ready: make(chan struct{}), turn: make(chan struct{}, 1), news: make(chan struct{}),
		docs: map[string]*document{}, files: map[string]stamp{}, outlines: map[string]outline{}, since: map[string]bool{},
		tasks: map[scalar]string{}, published: map[string]*publication{},
	}
	i.ctx, i.stop = context.WithCancelCause(context.Background())
	if p.server.loads {
		i.tasks[loadingTask] = "loading the project"
	}
	return i
}

// run is the server's whole life.
func (i *instance) run(v *View) {
	launch := Launch{Args: append([]string{i.program}, i.server.Command[1:]...), Dir: i.root, Log: &i.log, OnEvent: i.observe}
	if i.server.variables != nil {
		launch.Env = i.server.variables(v)
	}
	process, guard, err := v.Start(launch)
	if err != nil {
		i.stop(fmt.Errorf("could not start: %w", err))
		return
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	defer process.Close()
	// v lasts only as long as its call, so from here on the server's own sandbox stands in.
	own := *v
	own.Root, i.guard = process.Sandbox.Root(), guard
	stream := newStream(process.Stdout, i.stop)
	handler := &handler{instance: i}
	if i.server.settings != nil {
		handler.settings = i.server.settings(&own, i.root)
	}
	i.conn = jsonrpc2.NewConn(context.Background(), stream, handler, jsonrpc2.SetLogger(log.New(io.Discard, "", 0)))
	defer i.conn.Close()
	workers.Go(func() { stream.deliver(process.Stdin, i.ctx.Done()) })
	workers.Go(func() {
		if err := i.initialize(&own); err != nil && !errors.Is(err, jsonrpc2.ErrClosed) {
			i.stop(fmt.Errorf("could not start: %w", err))
		}
	})
	select {
	case <-i.ctx.Done():
		return
	case <-process.Exited():
	case <-i.conn.DisconnectNotify():
	}
	process.Close()
	ending := process.Ending()
	if tail := i.log.TakeTail(); tail != "" {
		ending += "; it said: " + printable.Line(tail[max(0, len(tail)-400):])
	}
	i.stop(fmt.Errorf("ended (%s)", ending))
}

func (i *instance) initialize(v *View) error {
	i.dependencies = dependencyStamps(v, i.root)
	i.rescan(v, v.Dir, map[string]lsp.FileChangeType{})
	params := object{
		"processId": nil, "clientInfo": lsp.ClientInfo{Name: "mcp-runtime"}, "capabilities": clientCapabilities(i.server.pull == nil),
		"rootUri": uriOf(i.root), "rootPath": i.root, "workspaceFolders": i.folders(),
	}
	if i.server.options != nil {
		params["initializationOptions"] = i.server.options(v, i.root)
	}
	var reply struct{ Capabilities capabilities }
	if err := i.conn.Call(i.ctx, "initialize", params, &reply); err != nil {
		return err
	}
	i.capabilities = reply.Capabilities
	i.update(func() { i.pulls = i.pulls || i.capabilities.has("diagnosticProvider") || i.server.pull != nil })
	i.notify("initialized", object{})
	i.notify("workspace/didChangeConfiguration", object{"settings": object{}}) // some wait for it
	i.silentSince.Store(nil)
	close(i.ready)
	return nil
}

func (i *instance) folders() []object {
	return []object{{"uri": uriOf(i.root), "name": filepath.Base(i.root)}}
}

// notify has no error: one ends the server, which the next request finds.
func (i *instance) notify(method string, params any) { _ = i.conn.Notify(i.ctx, method, params) }

func (i *instance) isReady() bool {
	select {
	case <-i.ready:
		return true
	default:
		return false
	}
}

// update changes what is known of the server, and wakes those who wait for that.
func (i *instance) update(change func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change()
	close(i.news)
	i.news = make(chan struct{})
}

// await reports whether holds, which is called with i.mu, became true before ctx ended.
func (i *instance) await(ctx context.Context, holds func() bool) bool {
	for {
		i.mu.Lock()
		held, news := holds(), i.news
		i.mu.Unlock()
		if held {
			return true
		}
		select {
		case <-news:
		case <-ctx.Done():
			return false
		}
	}
}

// busy says what the server is working on, or "".
func (i *instance) busy() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	titles := slices.Compact(slices.Sorted(maps.Values(i.tasks)))
	return strings.Join(titles[:min(len(titles), 3)], ", ")
}

// A handler takes what a server sends unasked. It never waits.
type handler struct {
	*instance
	settings object
}

func (h *handler) Handle(ctx context.Context, conn *jsonrpc2.Conn, request *jsonrpc2.Request) {
	var params json.RawMessage
	if request.Params != nil {
		params = *request.Params
	}
	if request.Notif {
		h.notice(request.Method, params)
	} else if result, known := h.answer(request.Method, params); known {
		_ = conn.Reply(ctx, request.ID, result) // see notify
	} else {
		_ = conn.ReplyWithError(ctx, request.ID, &jsonrpc2.Error{Code: jsonrpc2.CodeMethodNotFound, Message: "not supported"})
	}
}

func (h *handler) answer(method string, params json.RawMessage) (result any, known bool) {
	var asked struct {
		Items         []lsp.ConfigurationItem
		Registrations []struct{ Method string }
	}
	_ = json.Unmarshal(params, &asked) // what is malformed asks for nothing
	switch method {
	case "workspace/configuration":
		sections := make([]any, len(asked.Items))
		for i, item := range asked.Items {
			sections[i] = h.settings[item.Section]
		}
		return sections, true
	case "client/registerCapability":
		for _, registration := range asked.Registrations {
			if registration.Method == "textDocument/diagnostic" {
				h.update(func() { h.pulls = true })
			}
		}
		return nil, true
	case "workspace/workspaceFolders":
		return h.folders(), true
	case "workspace/applyEdit":
		return object{"applied": false, "failureReason": "a language server may not change files"}, true
	case "window/showDocument":
		return object{"success": false}, true
	case "client/unregisterCapability", "window/workDoneProgress/create", "window/showMessageRequest":
		return nil, true
	}
	return nil, strings.HasSuffix(method, "/refresh")
}

func (h *handler) notice(method string, params json.RawMessage) {
	var said struct {
		publication
		Token           scalar
		Value           struct{ Kind, Title string }
		Type            lsp.MessageType
		Message, Health string
		Quiescent       bool
	}
	if json.Unmarshal(params, &said) != nil {
		return
	}
	h.update(func() {
		switch method {
		case "textDocument/publishDiagnostics":
			h.versioned = h.versioned || said.Version != nil
			if _, open := h.published[pathOf(said.URI)]; open {
				h.silentSince.Store(nil)
				h.published[pathOf(said.URI)] = &said.publication
			}
		case "$/progress":
			if said.Value.Kind == "end" {
				delete(h.tasks, said.Token)
			} else if said.Value.Kind == "begin" && len(h.tasks) < maxTasks && !h.server.idleProgress && !isComplaint(said.Value.Title) {
				h.tasks[said.Token] = brief(cmp.Or(said.Value.Title, "working"), 80)
			}
		case "experimental/serverStatus":
			if h.trouble = ""; said.Health != "ok" {
				h.trouble = brief(said.Message, 200)
			}
			if delete(h.tasks, loadingTask); !said.Quiescent {
				h.tasks[loadingTask] = "loading the project"
			}
		case "window/logMessage":
			if h.server.loaded != nil && h.server.loaded(said.Message) {
				delete(h.tasks, loadingTask)
			}
		case "window/showMessage":
			// gopls before 0.25 does not know this setting, and does not need it.
			if said.Type == lsp.MTError && !strings.Contains(said.Message, "watchedFileDelay") {
				h.trouble = brief(said.Message, 200)
			}
		}
	})
}

// isComplaint recognises the task that gopls keeps open for as long as a project cannot be loaded.
func isComplaint(title string) bool { return strings.HasPrefix(title, "Error") }

// brief makes a server's words one short line.
func brief(text string, longest int) string {
	if text = strings.Join(strings.Fields(text[:min(len(text), 4*longest)]), " "); len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "…"
	}
	return printable.Line(text)
}
