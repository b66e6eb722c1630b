package server

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
	"mcp-runtime/tools"
)

const tarType = "application/x-tar"

// withFiles adds /sessions/NAME/files/PATH to a harness's server. A mux would turn an absolute PATH into a relative one.
func (r *Runtime) withFiles(token, caller string, next http.Handler) http.Handler {
	if !r.options.Harness {
		return next
	}
	files := r.admitTokens(token, caller, r.requests.count(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { r.serveFiles(w, req, caller) })))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasPrefix(req.URL.Path, "/sessions/") {
			files.ServeHTTP(w, req)
		} else {
			next.ServeHTTP(w, req)
		}
	})
}

func parseFilesPath(escaped string) (name, path string, ok bool) {
	name, rest, _ := strings.Cut(strings.TrimPrefix(escaped, "/sessions/"), "/")
	path, ok = strings.CutPrefix(rest, "files/")
	name, nameErr := url.PathUnescape(name)
	path, pathErr := url.PathUnescape(path)
	if path == "" {
		path = "."
	}
	return name, path, ok && name != "" && nameErr == nil && pathErr == nil
}

// serveFiles is sandbox_upload and sandbox_download, with the body in place of a file on the host.
func (r *Runtime) serveFiles(w http.ResponseWriter, req *http.Request, caller string) {
	name, path, ok := parseFilesPath(req.URL.EscapedPath())
	tool := map[string]string{http.MethodPut: "sandbox_upload", http.MethodGet: "sandbox_download"}[req.Method]
	local, _ := req.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	switch {
	case local != nil && local.IP.IsLoopback() && caller == call.Anonymous && !isLoopbackHost(req.Host):
		http.Error(w, "the Host header must name loopback", http.StatusForbidden) // or a page could rebind its name to us
		return
	case namedBy(req.Header) == call.ByToken:
		http.Error(w, errConfined.Error(), http.StatusForbidden)
		return
	case !ok:
		http.Error(w, "the route is /sessions/NAME/files/PATH", http.StatusNotFound)
		return
	case tool == "":
		w.Header().Set("Allow", "GET, PUT")
		http.Error(w, "use GET or PUT", http.StatusMethodNotAllowed)
		return
	}
	x := &fileExchange{w: w, req: req, spoolDir: r.options.Dirs.State}
	defer func() { x.spool.Close() }()
	h := &tools.Harness{Transfer: &tools.Transfer{Receive: x.receive, Send: x.send}}
	request := call.Request{
		Session: call.SessionKey{Caller: caller, Name: name}, Tool: tool,
		Arguments: rawjson.Object{}.WithText("session", name).WithText("path", path).WithText("host_path", "(HTTP)").JSON(),
	}
	result := r.Call(tools.AsHarness(req.Context(), h), request)
	switch {
	case result.IsError && x.sending:
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	case result.IsError:
		status := statusOfTransfer(result, h.Failure)
		if status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", strconv.Itoa(int(tools.RetryAfter.Seconds())))
		}
		http.Error(w, result.FullText(), status)
	case !x.sending:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = io.WriteString(w, result.FullText()+"\n") // the client may have left
	}
}

func statusOfTransfer(result call.Result, err error) int {
	switch {
	case result.Refusal != nil, errors.Is(err, fs.ErrPermission):
		return http.StatusForbidden
	case errors.Is(err, session.ErrNoSandbox), beneath.Missing(err):
		return http.StatusNotFound
	case errors.Is(err, tools.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, session.ErrFull), err == nil: // it never reached the tool
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

type fileExchange struct {
	w        http.ResponseWriter
	req      *http.Request
	spoolDir string
	spool    *os.File
	sending  bool
}

// receive takes the whole body first, so that one which breaks off changes nothing, and a slow one holds up no command.
func (x *fileExchange) receive() (tree tools.Tree, err error) {
	mediaType, _, _ := mime.ParseMediaType(x.req.Header.Get("Content-Type"))
	limit := int64(tools.MaxTransferFileBytes)
	if tree.IsFolder = mediaType == tarType; tree.IsFolder {
		limit = 2 * tools.MaxTransferBytes // with room for its headers
	}
	if x.req.ContentLength > limit {
		return tree, tools.ErrTooLarge
	}
	if x.spool, err = os.CreateTemp(x.spoolDir, ".upload-"); err != nil {
		return tree, err
	}
	os.Remove(x.spool.Name())
	size, err := io.Copy(x.spool, io.LimitReader(x.req.Body, limit+1))
	if size > limit {
		return tree, tools.ErrTooLarge
	}
	tree.Entries = func(visit archive.Visit) error {
		body := io.NewSectionReader(x.spool, 0, size)
		if tree.IsFolder {
			return archive.Tar(body)(visit)
		}
		return visit(&tar.Header{Name: ".", Typeflag: tar.TypeReg, Mode: 0o644, Size: size, ModTime: time.Now()}, body)
	}
	return tree, err
}

func (x *fileExchange) send(tree tools.Tree) error {
	x.sending = true
	x.w.Header().Set("X-Content-Type-Options", "nosniff")
	if tree.IsFolder {
		x.w.Header().Set("Content-Type", tarType)
		writer := tar.NewWriter(x.w)
		if err := tree.Entries.Pack(writer, ""); err != nil {
			return err
		}
		return writer.Close()
	}
	return tree.Entries(func(header *tar.Header, content io.Reader) error {
		if content == nil {
			return errors.New("it is no longer a file")
		}
		x.w.Header().Set("Content-Type", "application/octet-stream")
		x.w.Header().Set("Content-Length", strconv.FormatInt(header.Size, 10))
		_, err := io.CopyN(x.w, content, header.Size)
		return err
	})
}
