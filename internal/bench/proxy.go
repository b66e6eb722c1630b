package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

var (
	_ = register("proxy", proxiedCalls)
	_ = register("proxy-many", manyUpstreams)
)

// asUpstream is the argument that makes this program an MCP server.
const asUpstream = "upstream"

// serveAsUpstream encodes each result anew, as a real server would, and with as little else as it can.
func serveAsUpstream() {
	const line = "\tif err := check(\"name\", value); err != nil { return fmt.Errorf(\"check: %w\", err) }\n"
	large := strings.Repeat(line, 10_000_000/len(line)+1) + "the end"
	tools := []object{}
	for i := range 40 {
		tools = append(tools, object{"name": "t" + strconv.Itoa(i), "description": strings.Repeat("Does something. ", 20), "inputSchema": object{"type": "object"}})
	}
	out := json.NewEncoder(os.Stdout)
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Name      string
				Arguments struct{ Size int }
			}
		}
		if json.Unmarshal(in.Bytes(), &request) != nil || request.ID == nil {
			continue
		}
		response := object{"jsonrpc": "2.0", "id": request.ID}
		switch text := "small"; request.Method {
		case "initialize":
			response["result"] = object{"protocolVersion": protocol, "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "bench", "version": "1"}}
		case "tools/list":
			response["result"] = object{"tools": tools}
		case "tools/call":
			if request.Params.Name == "t1" {
				text = large[len(large)-cmp.Or(request.Params.Arguments.Size, 1<<20):]
			} else if strings.HasPrefix(request.Params.Name, "tool.execute.") {
				text = "" // as a plugin, it has nothing to say
			}
			response["result"] = object{"content": []object{{"type": "text", "text": text}}}
		default:
			response["error"] = object{"code": -32601, "message": "unknown"}
		}
		check(out.Encode(response))
	}
}

// configureUpstreams gives each a secret, so that results are searched for it.
func (b *bench) configureUpstreams(count int, more object) (self string) {
	self = must(os.Executable())
	servers := object{}
	for i := range count {
		servers["u"+strconv.Itoa(i)] = object{"command": self, "args": []string{asUpstream}, "read_only": []string{"*"}, "env": object{"API_TOKEN": "dummy-4f9Xq27LmZ"}}
	}
	more["mcpServers"] = servers
	b.Configure(string(must(json.Marshal(more))))
	return self
}

// supergateway returns its URL, or "" if it is not installed.
func (b *bench) supergateway(upstream string) string {
	program := b.Find("supergateway")
	if program == "" || !b.AddToPath("node") {
		return ""
	}
	const address = "127.0.0.1:18431" // the benchmark has a network namespace to itself
	_, port, _ := net.SplitHostPort(address)
	server := b.Command(program, "--stdio", upstream, "--outputTransport", "streamableHttp", "--stateful", "--port", port, "--logLevel", "none")
	must(server.StdinPipe()) // it ends when that closes
	check(server.Start())
	b.Cleanup(func() { stop(server) })
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			break
		}
	}
	return "http://" + address + "/mcp"
}

func proxiedCalls(b *bench) {
	self := b.configureUpstreams(1, object{})
	direct, overStdio, overHTTP := b.Stdio(b.Command(self, asUpstream)), b.Serve(), b.HTTP(b.ServeHTTP())
	var gateway *client
	if url := b.supergateway(self + " " + asUpstream); url != "" {
		gateway = b.HTTP(url)
	}
	contenders := func(tool, want string) (floor, stdio, http, peer *contender) {
		calling := func(name string, c *client, prefix string) *contender {
			if c == nil {
				return nil
			}
			return timed(name, func() { expect(c.Call(prefix+tool, object{}), want) })
		}
		return calling("direct, stdio", direct, ""), calling("ours, stdio", overStdio, "u0_"), calling("ours, HTTP", overHTTP, "u0_"), calling("supergateway, HTTP", gateway, "")
	}
	floor, stdio, http, peer := contenders("t1", "the end")
	b.Compare("Proxied 1 MiB result", floor, stdio, http, peer)
	b.Target(stdio, floor, 3, 1.5)
	b.Target(http, floor, 3, 1.5)
	floor, stdio, http, peer = contenders("t0", "small")
	b.Compare("Proxied small call", floor, stdio, http, peer)
	b.Target(http, peer, 0.25, 0.125)
}

func manyUpstreams(b *bench) {
	const count = 50
	b.configureUpstreams(count, object{"tool_list": object{"count": 5000, "size": "8MiB"}})
	listAll := func(c *client) {
		for deadline := time.Now().Add(time.Minute); strings.Count(c.Request("tools/list", object{}), `"mcp-runtime/origin"`) < count*40; {
			if time.Now().After(deadline) {
				check(fmt.Errorf("not all are listed: %s", c.Call("session_status", object{})))
			}
		}
	}
	started := time.Now()
	c := b.Serve()
	listAll(c)
	launch := time.Since(started)
	b.Compare("50 contained upstreams with 2,000 tools", timed("list them all", func() { listAll(c) }),
		timed("tool_search", func() { expect(c.Call("tool_search", object{"query": "u7 t12"}), "u7_t12") }))
	fmt.Printf("  launch to the first whole list: %d ms\n", launch.Milliseconds())
}
