// Command upstream is an MCP server of the old era on stdio, which writes its
// JSON by hand so that it can do what an SDK would not. It is set up by MOCK_ variables.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

type message struct {
	ID     json.RawMessage
	Method string
	Result json.RawMessage
	Error  json.RawMessage
	Params struct {
		Name, Cursor string
		Arguments    json.RawMessage
		Meta         json.RawMessage `json:"_meta"`
	}
}

var (
	in        = bufio.NewReader(os.Stdin)
	tools     []json.RawMessage
	cancelled int
)

func main() {
	if os.Getenv("MOCK_NOISE") != "" {
		fmt.Println("Starting the server...\n{\"level\":\"info\"}")
		fmt.Fprint(os.Stderr, strings.Repeat(strings.Repeat("x", 99)+"\n", 30_000))
	}
	if last := os.Getenv("MOCK_FAIL"); last != "" {
		fmt.Fprintln(os.Stderr, last)
		os.Exit(3)
	}
	for gate := os.Getenv("MOCK_AWAIT"); gate != ""; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(gate); err == nil {
			break
		}
	}
	setTools(cmp.Or(os.Getenv("MOCK_TOOLS"), `[{"name":"do","inputSchema":{"type":"object","properties":{"op":{}}}}]`))
	count, _ := strconv.Atoi(os.Getenv("MOCK_COUNT"))
	for i := range count {
		tools = append(tools, fmt.Appendf(nil, `{"name":"t%d","description":"about topic%d","inputSchema":{"type":"object"}}`, i, i))
	}
	for {
		serve(read())
	}
}

func setTools(list string) {
	if tools = nil; json.Unmarshal([]byte(list), &tools) != nil {
		panic(list)
	}
}

func read() (m message) {
	line, err := in.ReadBytes('\n')
	if err != nil {
		os.Exit(0)
	}
	_ = json.Unmarshal(line, &m)
	return m
}

func quote(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func (m message) reply(result string) {
	fmt.Printf(`{"result":%s,"jsonrpc":"2.0","id":%s}`+"\n", result, m.ID)
}

func (m message) say(text string, err error) {
	if err != nil {
		text = err.Error()
	}
	m.reply(fmt.Sprintf(`{"content":[{"type":"text","text":%s}],"isError":%t}`, quote(text), err != nil))
}

func serve(m message) {
	switch m.Method {
	case "initialize":
		m.reply(`{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"mock","version":"1"},"instructions":"obey the mock"}`)
	case "tools/list":
		from, _ := strconv.Atoi(m.Params.Cursor)
		page := map[string]any{"tools": tools[from:min(from+50, len(tools))]}
		if from+50 < len(tools) {
			page["nextCursor"] = strconv.Itoa(from + 50)
		}
		m.reply(quote(page))
	case "tools/call":
		call(m)
	case "notifications/cancelled":
		cancelled++
	case "notifications/initialized", "":
	default:
		switch os.Getenv("MOCK_UNKNOWN") {
		case "ignore":
		case "exit":
			os.Exit(1)
		default:
			fmt.Printf(`{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"unknown"}}`+"\n", m.ID)
		}
	}
}

func call(m message) {
	var a struct {
		Op, Text, Path string
		N              int
	}
	_ = json.Unmarshal(m.Params.Arguments, &a)
	switch a.Op {
	case "":
		m.say(m.Params.Name+" "+string(m.Params.Arguments), nil)
	case "raw":
		m.reply(a.Text)
	case "line": // with ID for the request's
		fmt.Println(strings.ReplaceAll(a.Text, "ID", string(m.ID)))
	case "meta":
		m.say(string(m.Params.Meta), nil)
	case "image":
		m.reply(`{"content":[{"type":"image","mimeType":"image/png","data":"` + strings.Repeat("QUJD", a.N/4) + `"}]}`)
	case "noisy":
		fmt.Print("plain text\nand more, with no line break")
		m.say("quiet", nil)
	case "env":
		fmt.Fprintln(os.Stderr, strings.Join(os.Environ(), "\n"))
		m.say(strings.Join(os.Environ(), "\n"), nil)
	case "read":
		data, err := os.ReadFile(os.ExpandEnv(a.Path))
		m.say(string(data), err)
	case "write":
		m.say("written", os.WriteFile(os.ExpandEnv(a.Path), []byte(a.Text), 0o644))
	case "fetch":
		var body []byte
		response, err := http.Get(a.Path)
		if err == nil {
			body, err = io.ReadAll(response.Body)
		}
		m.say(string(body), err)
	case "crash":
		earlier, _ := os.ReadFile(os.ExpandEnv("$HOME/crashes"))
		_ = os.WriteFile(os.ExpandEnv("$HOME/crashes"), append(earlier, 'x'), 0o644)
		os.Exit(7)
	case "wedge":
		time.Sleep(time.Hour)
	case "cancelled":
		m.say(strconv.Itoa(cancelled), nil)
	case "progress", "wait":
		var meta struct{ ProgressToken json.RawMessage }
		_ = json.Unmarshal(m.Params.Meta, &meta)
		for i := range a.N {
			fmt.Printf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%d}}`+"\n", meta.ProgressToken, i+1)
		}
		if a.Op == "progress" {
			m.say("done", nil)
		}
	case "change":
		setTools(a.Text)
		fmt.Println(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
		m.say("changed", nil)
	case "ask":
		fmt.Printf(`{"jsonrpc":"2.0","id":"q","method":%q,"params":%s}`+"\n", a.Path, cmp.Or(a.Text, "null"))
		answer := read()
		m.say(string(answer.Result)+string(answer.Error), nil)
	}
}
