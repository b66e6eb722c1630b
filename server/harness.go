package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
	"mcp-runtime/tools"
)

// confinedHeader is set here, and never taken from a client, when a request has a session's own token.
const confinedHeader = "Mcp-Runtime-Confined"

var errConfined = errors.New("this token opens one session, and no sandbox_* tool")

func (r *Runtime) prepareForHarness() {
	if !r.options.Harness {
		return
	}
	r.tools, r.control, r.options.Structured = append(r.tools, tools.SandboxTools()...), randomName(strings.TrimSuffix(session.ControlPrefix, "-")), true
	loaded, _ := r.config.Current() // New has just read it
	if profile, _ := r.options.Profile.Over(session.Profile{}, loaded.Policy.Agents); profile.Mode == session.Live {
		r.options.Profile.Mode = session.Staged
	}
}

// direct sends a harness's call to the session that it names, and one of a sandbox_* tool to the server's own.
func (r *Runtime) direct(ctx context.Context, request *call.Request) (context.Context, error) {
	if !r.options.Harness {
		return ctx, nil
	}
	if err := r.takeSession(request); err != nil {
		return ctx, err
	}
	if request.Tool == tools.ToolCall {
		*request = tools.Unwrap(*request)
		if err := r.takeSession(request); err != nil {
			return ctx, err
		}
	}
	switch {
	case !r.isSandboxTool(request.Tool):
		return ctx, nil
	case request.Session.By == call.ByToken:
		return ctx, errConfined
	}
	h := cmp.Or(tools.HarnessIn(ctx), new(tools.Harness)) // the route to files brings its own
	h.Sessions, h.Asker = r.sessions, request.Session
	request.Session = call.SessionKey{Caller: h.Asker.Caller, Name: r.control}
	return tools.AsHarness(ctx, h), nil
}

func (r *Runtime) isSandboxTool(name string) bool {
	return strings.HasPrefix(name, tools.SandboxPrefix) && r.isBuiltin(name)
}

// takeSession leaves alone a `session` that is the tool's own.
func (r *Runtime) takeSession(request *call.Request) error {
	if r.isSandboxTool(request.Tool) || !bytes.Contains(request.Arguments, []byte(`"`+sessionArgument+`"`)) {
		return nil
	}
	arguments, _ := rawjson.Parse(request.Arguments)
	named := request.Session
	named.Name = arguments.Text(sessionArgument)
	switch given := arguments.Get(sessionArgument); {
	case given == nil, !r.isBuiltin(request.Tool) && !r.sessions.NamesSandbox(named):
		return nil
	case named.Name == "":
		return errors.New("session must be a name from sandbox_create; leave it out for the connection's own")
	case named.By == call.ByToken && named != request.Session:
		return errConfined
	}
	request.Session, request.Arguments = named, arguments.With(sessionArgument, nil).JSON()
	return nil
}

// forwarding returns what to insist on when another process owns a session. A harness's own has its agent already.
func (r *Runtime) forwarding(key call.SessionKey) Options {
	options := r.options
	if options.Harness && r.sessions.IsTask(key) {
		options.Profile = session.Profile{}
	}
	return options
}

// admitTokens is [RequireToken] for a server whose sessions may have tokens of their own.
func (r *Runtime) admitTokens(token, caller string, next http.Handler) http.Handler {
	usual := RequireToken(token, next)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.Header.Del(confinedHeader)
		scheme, given, _ := strings.Cut(req.Header.Get("Authorization"), " ")
		if !r.options.Harness || !strings.EqualFold(scheme, "Bearer") || !strings.HasPrefix(given, session.TokenPrefix) {
			usual.ServeHTTP(w, req)
			return
		}
		key, ok := r.sessions.Opens(given)
		switch named := req.Header.Get(SessionHeader); {
		case !ok && token != "":
			usual.ServeHTTP(w, req) // the server's own may start alike
		case !ok || key.Caller != caller:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this token opens no session here", http.StatusUnauthorized)
		case named != "" && named != key.Name:
			http.Error(w, errConfined.Error(), http.StatusForbidden)
		default:
			req.Header.Set(SessionHeader, key.Name)
			req.Header.Set(confinedHeader, "1")
			next.ServeHTTP(w, req)
		}
	})
}

// hideFromAgents leaves the sandbox_* tools out of the list that a session's own token gets.
func (f *frontend) hideFromAgents(req mcp.Request, listed []*mcp.Tool) []*mcp.Tool {
	if extra := req.GetExtra(); extra == nil || namedBy(extra.Header) != call.ByToken {
		return listed
	}
	return slices.DeleteFunc(listed, func(tool *mcp.Tool) bool { return f.runtime.isSandboxTool(tool.Name) })
}

// namedBy says how a request's headers name its session.
func namedBy(header http.Header) call.Naming {
	switch {
	case header.Get(confinedHeader) != "":
		return call.ByToken
	case header.Get(SessionHeader) != "":
		return call.ByHeader
	}
	return call.ByDefault
}

// Restore stores the session in an archive, under the name in the options or else its own.
func (r *Runtime) Restore(archive io.Reader) (session.Info, error) {
	info, err := r.sessions.Restore(archive, call.SessionKey{Caller: call.Owner, Name: r.options.Session})
	if err != nil {
		return info, fmt.Errorf("nothing was restored: %w", err)
	}
	return info, session.MarkUsed(info) // the archive's timestamps may be older than history.retention
}
