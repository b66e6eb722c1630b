package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sourcegraph/jsonrpc2"

	"mcp-runtime/internal/testtools"
)

var (
	_ = register("lsp", func(b *bench) {
		compareWithGopls(b, true, repository{
			name: "mvdan.cc/sh", installed: "module/mvdan.cc-sh-v3-*", file: "syntax/parser.go",
			function: "func (p *Parser) Parse(r io.Reader, name string) (*File, error) {\n", symbol: "Parser.Parse", user: "cmd/shfmt/main.go",
		})
	})
	_ = register("lsp-large", func(b *bench) {
		compareWithGopls(b, false, repository{
			name: "tailscale.com", installed: "module/tailscale.com-*", file: "net/tsaddr/tsaddr.go",
			function: "func IsTailscaleIP(ip netip.Addr) bool {\n", symbol: "IsTailscaleIP", user: "ipn/ipnlocal/local.go",
		})
	})
	_ = register("lsp-typescript", typescriptProject)
)

// A repository is real code that scripts/test-tools.sh fetched, and a function in it.
type repository struct {
	name, installed string
	file, function  string // the function's first line
	symbol, user    string // its name, and another file that calls it
}

func (b *bench) findInstalled(pattern string) string {
	found := must(filepath.Glob(filepath.Join(testtools.Bin(), "..", pattern)))
	if len(found) == 0 {
		fmt.Printf("(%s is not installed; see scripts/test-tools.sh bench)\n", pattern)
		return ""
	}
	return found[len(found)-1]
}

// A mistake is a line in a function's body that is wrong in a new way each time, so that no cache has seen it.
type mistake struct {
	format string
	count  *int
	last   string
}

func (m *mistake) next() (old, line, word string) {
	*m.count++
	word = fmt.Sprintf("missing%d", *m.count)
	old, m.last = m.last, fmt.Sprintf(m.format, word)
	return old, m.last, word
}

// editAndDiagnose is a contender that makes a mistake with fs_edit, and gets it reported.
func editAndDiagnose(c *client, r repository, m *mistake) *contender {
	return timed("ours", func() {
		old, line, word := m.next()
		reply := c.Call("fs_edit", object{"path": r.file, "old_text": r.function + old, "new_text": r.function + line})
		expect(reply, "1 new problem")
		expect(reply, word)
	})
}

// warmUp times the first answers of a cold server.
func warmUp(c *client, r repository) {
	for _, question := range []struct {
		tool      string
		arguments object
	}{{"lsp_references", object{"symbol": r.symbol}}, {"lsp_diagnostics", object{"path": r.file}}} {
		started := time.Now()
		for tries := 1; !answers(c, question.tool, question.arguments); tries++ {
			if tries == 10 {
				check(fmt.Errorf("%s never answered", question.tool))
			}
		}
		fmt.Printf("(%s, with empty caches: first %s after %.1f s)\n", r.name, question.tool, time.Since(started).Seconds())
	}
}

func answers(c *client, tool string, arguments object) (answered bool) {
	defer func() {
		if fault := recover(); fault != nil {
			fmt.Printf("(%.300v)\n", fault)
		}
	}()
	c.Call(tool, arguments)
	return true
}

// compareWithGopls gives each contender a copy of its own, so that none has to follow the others' edits.
func compareWithGopls(b *bench, judged bool, r repository) {
	installed, gopls := b.findInstalled(r.installed), b.Find("gopls")
	if installed == "" || gopls == "" || !b.AddToPath("gopls") || !b.AddToPath("go") {
		return
	}
	b.Env = append(b.Env, "GOMODCACHE="+installed+"/modules", "GOPROXY=off")
	floorDir, peerDir := b.Root+"/floor", b.Root+"/peer"
	for _, dir := range []string{b.Workspace, floorDir, peerDir} {
		check(os.CopyFS(dir, os.DirFS(installed+"/source")))
	}
	original := string(must(os.ReadFile(filepath.Join(b.Workspace, r.file))))
	b.Configure("hooks: {after_edit: [diagnostics]}")
	ours := b.Serve()
	warmUp(ours, r)
	peerServer := b.Command(gopls, "mcp")
	peerServer.Dir = peerDir
	peer, floor := b.Stdio(peerServer), b.languageServer(gopls, floorDir)

	document := object{"uri": "file://" + floorDir + "/" + r.file}
	floor.notify("textDocument/didOpen", object{"textDocument": object{"uri": document["uri"], "languageId": "go", "version": 0, "text": original}})
	before, _, _ := strings.Cut(original, r.function)
	name := r.symbol[strings.LastIndex(r.symbol, ".")+1:]
	position := object{"line": strings.Count(before, "\n"), "character": strings.Index(r.function, name+"(")}
	byName := func() { expect(ours.Call("lsp_references", object{"symbol": r.symbol}), r.user) }
	floorReferences := timed("gopls itself, by position", func() {
		expect(floor.call("textDocument/references", object{"textDocument": document, "position": position, "context": object{"includeDeclaration": true}}), r.user)
	})
	peerReferences := timed("gopls mcp", func() {
		expect(peer.Call("go_symbol_references", object{"file": peerDir + "/" + r.file, "symbol": r.symbol}), r.user)
	})
	afresh := timed("ours", func() {
		b.Write("touched.txt", "") // any change makes it ask again
		byName()
	})
	inFile := timed("ours, told the file as gopls mcp is", func() {
		b.Write("touched.txt", "")
		expect(ours.Call("lsp_references", object{"symbol": r.symbol, "path": r.file}), r.user)
	})
	repeated := timed("ours, with nothing changed", byName)
	b.Compare("References by name in "+r.name, floorReferences, afresh, inFile, peerReferences)
	b.Compare("The same, repeated", repeated)
	if judged {
		b.Target(afresh, peerReferences, 0.5, nearFloor(floorReferences, peerReferences))
		b.Judge(repeated.Name, repeated.Median.Seconds()*1000, " ms", 2, 2)
	}

	count := 0
	newMistake := func() *mistake { return &mistake{format: "\t%s()\n", count: &count} }
	edit := func(dir string, m *mistake) (content, word string) {
		_, line, word := m.next()
		content = strings.Replace(original, r.function, r.function+line, 1)
		b.Write(dir+"/"+r.file, content)
		return content, word
	}
	floorEdit := timed("gopls itself, pulled", func() {
		content, word := edit(floorDir, newMistake())
		floor.notify("textDocument/didChange", object{"textDocument": object{"uri": document["uri"], "version": count}, "contentChanges": []object{{"text": content}}})
		expect(floor.call("textDocument/diagnostic", object{"textDocument": document}), word)
	})
	peerEdit := timed("gopls mcp", func() {
		_, word := edit(peerDir, newMistake())
		// It learns of the edit from a watcher, and until then describes the old content.
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			if strings.Contains(peer.Call("go_diagnostics", object{"files": []string{peerDir + "/" + r.file}}), word) {
				return
			}
		}
		check(fmt.Errorf("gopls mcp never reported %s", word))
	})
	oursEdit := editAndDiagnose(ours, r, newMistake())
	b.Compare("Edit, then fresh diagnostics, in "+r.name, floorEdit, oursEdit, peerEdit)
	if judged {
		b.Target(oursEdit, peerEdit, 0.5, nearFloor(floorEdit, peerEdit))
	}
}

// nearFloor is 1.1 times the floor, as a ratio to the peer.
func nearFloor(floor, peer *contender) float64 {
	return math.Round(1100*float64(floor.Median)/float64(peer.Median)) / 1000
}

func typescriptProject(b *bench) {
	r := repository{
		name: "rxjs", file: "src/internal/operators/map.ts", function: "  return operate((source, subscriber) => {\n",
		symbol: "createOperatorSubscriber", user: "operators/filter.ts",
	}
	installed := b.findInstalled("npm/rxjs-*")
	if installed == "" || !b.AddToPath("typescript-language-server") || !b.AddToPath("node") {
		return
	}
	check(os.CopyFS(b.Workspace+"/src", os.DirFS(installed+"/lib/node_modules/rxjs/src")))
	b.Write("tsconfig.json", `{"compilerOptions": {"strict": true, "target": "esnext", "moduleResolution": "node"}, "include": ["src"]}`)
	b.Configure("hooks: {after_edit: [diagnostics]}")
	c := b.Serve()
	warmUp(c, r)
	b.Compare("References by name in rxjs", timed("ours", func() {
		b.Write("touched.txt", "")
		expect(c.Call("lsp_references", object{"symbol": r.symbol}), r.user)
	}))
	b.Compare("Edit, then fresh diagnostics there and in the files that use it, in rxjs", editAndDiagnose(c, r, &mistake{format: "    %s();\n", count: new(int)}))
}

// A languageClient speaks to gopls directly.
type languageClient struct{ conn *jsonrpc2.Conn }

func (b *bench) languageServer(program, dir string) languageClient {
	server := b.Command(program)
	server.Dir = dir
	stream := struct {
		io.Reader
		io.WriteCloser
	}{must(server.StdoutPipe()), must(server.StdinPipe())}
	check(server.Start())
	b.Cleanup(func() { stop(server) })
	ignore := jsonrpc2.HandlerWithError(func(context.Context, *jsonrpc2.Conn, *jsonrpc2.Request) (any, error) { return nil, nil })
	c := languageClient{jsonrpc2.NewConn(context.Background(), jsonrpc2.NewBufferedStream(stream, jsonrpc2.VSCodeObjectCodec{}), ignore, jsonrpc2.SetLogger(log.New(io.Discard, "", 0)))}
	// With no work in the background, which would make the floor slower than it need be.
	c.call("initialize", object{"rootUri": "file://" + dir, "capabilities": object{}, "initializationOptions": object{
		"pullDiagnostics": true, "diagnosticsTrigger": "Save", "diagnosticsDelay": "24h", "staticcheck": false,
	}})
	c.notify("initialized", object{})
	return c
}

func (c languageClient) notify(method string, params object) {
	check(c.conn.Notify(context.Background(), method, params))
}

func (c languageClient) call(method string, params object) string {
	var reply json.RawMessage
	check(c.conn.Call(context.Background(), method, params, &reply))
	return string(reply)
}
