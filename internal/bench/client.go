package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
)

const (
	protocol = "2025-11-25" // which every peer speaks
	token    = "dummy-token"
)

type object = map[string]any

// A client is raw JSON-RPC, so that it adds as little as it can to a sample.
type client struct {
	Server *exec.Cmd // nil if the client did not start it
	Close  func()

	lastID int
	// exchange sends a message, and returns the messages that follow if reply is set.
	exchange func(message []byte, reply bool) []byte
}

// Serve starts our server on stdio.
func (b *bench) Serve(args ...string) *client {
	return b.Stdio(b.Command(b.Binary, append([]string{"serve"}, args...)...))
}

// Stdio starts any MCP server and greets it.
func (b *bench) Stdio(server *exec.Cmd) *client {
	stdin, stdout := must(server.StdinPipe()), bufio.NewReaderSize(must(server.StdoutPipe()), 1<<20)
	check(server.Start())
	c := &client{Server: server, Close: sync.OnceFunc(func() {
		stdin.Close()
		stop(server)
	})}
	b.Cleanup(c.Close)
	c.exchange = func(message []byte, reply bool) []byte {
		must(stdin.Write(append(message, '\n')))
		for reply {
			if line := must(stdout.ReadBytes('\n')); isResponse(line) {
				return line
			}
		}
		return nil
	}
	return c.greet()
}

func stop(server *exec.Cmd) {
	_ = server.Process.Signal(syscall.SIGTERM)
	_ = server.Wait()
}

// isResponse spares a large message from being parsed twice.
func isResponse(message []byte) bool {
	return !bytes.Contains(message[:min(len(message), 64)], []byte(`"method"`))
}

// ServeHTTP starts our server on loopback, and returns its URL.
func (b *bench) ServeHTTP(args ...string) string {
	server := b.Command(b.Binary, append([]string{"serve", "--http", "127.0.0.1:0"}, args...)...)
	server.Env = append(server.Env, "MCP_RUNTIME_TOKEN="+token)
	stderr := bufio.NewReader(must(server.StderrPipe()))
	check(server.Start())
	b.Cleanup(func() { stop(server) })
	banner, _ := stderr.ReadString('\n')
	expect(banner, "http://")
	go io.Copy(os.Stderr, stderr) //nolint:errcheck // ends with the server
	return regexp.MustCompile(`http://\S+/mcp`).FindString(banner)
}

// HTTP greets any streamable MCP server.
func (b *bench) HTTP(url string) *client {
	// Not an http.Client, which would take a fifth of a small call's time.
	target := must(http.NewRequest(http.MethodPost, url, nil))
	conn := must(net.Dial("tcp", target.Host))
	out, in := bufio.NewWriter(conn), bufio.NewReader(conn)
	head := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nMcp-Protocol-Version: %s\r\n", target.URL.Path, target.Host, token, protocol) +
		"Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
	session := ""
	c := &client{Close: func() { conn.Close() }}
	b.Cleanup(c.Close)
	c.exchange = func(message []byte, _ bool) []byte {
		fmt.Fprintf(out, "%s%sContent-Length: %d\r\n\r\n%s", head, session, len(message), message)
		check(out.Flush())
		response, err := http.ReadResponse(in, target)
		check(err)
		defer response.Body.Close()
		if id := response.Header.Get("Mcp-Session-Id"); id != "" {
			session = "Mcp-Session-Id: " + id + "\r\n"
		}
		body := must(io.ReadAll(response.Body))
		for line := range bytes.Lines(body) {
			if data, ok := bytes.CutPrefix(line, []byte("data: {")); ok && isResponse(data) {
				return line[len("data: "):]
			}
		}
		return body
	}
	return c.greet()
}

func (c *client) greet() *client {
	c.Request("initialize", object{"protocolVersion": protocol, "capabilities": object{}, "clientInfo": object{"name": "bench", "version": "1"}})
	c.exchange([]byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}`), false)
	return c
}

// Request returns the whole response, which must be no error, as JSON text.
func (c *client) Request(method string, params object) string {
	c.lastID++
	response := c.exchange(must(json.Marshal(object{"jsonrpc": "2.0", "id": c.lastID, "method": method, "params": params})), true)
	if !bytes.Contains(response, []byte(`"result"`)) || bytes.Contains(response, []byte(`"isError":true`)) {
		check(fmt.Errorf("%s %v: %.2000s", method, params["name"], response))
	}
	return string(response)
}

// Call calls a tool in the connection's session.
func (c *client) Call(tool string, arguments object) string {
	return c.Request("tools/call", object{"name": tool, "arguments": arguments})
}

// CallIn calls a tool in the named session, as Codex does.
func (c *client) CallIn(session, tool string, arguments object) string {
	return c.Request("tools/call", object{"name": tool, "arguments": arguments, "_meta": object{"sessionId": session}})
}
