package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"mcp-runtime/internal/history"
)

var _ = register("console", consoleOnALongHistory)

func consoleOnALongHistory(b *bench) {
	const calls = 50_000 // two records each
	b.Output(b.Binary, "exec", "--", "true")
	b.Output(b.Binary, "reset")
	var lines bytes.Buffer
	for number := 1; number <= calls; number++ {
		command := fmt.Sprintf("go test ./part%d/...", number)
		start := history.Record{Version: history.Version, Time: time.Now(), Kind: history.Start, Call: number, Tool: "bash_run", Summary: command, Decision: "allow", Rule: "allow contained commands"}
		result := start
		start.Arguments = fmt.Appendf(nil, `{"command":%q}`, command)
		result.Kind, result.ExitCode, result.Text = history.Result, new(0), strings.Repeat("ok  \texample.com/shop/cart\t0.012s\n", 10)
		check(json.NewEncoder(&lines).Encode(start))
		check(json.NewEncoder(&lines).Encode(result))
	}
	file := must(filepath.Glob(b.Home + "/.local/state/mcp-runtime/workspaces/*/sessions/*/history.jsonl"))[0]
	check(os.WriteFile(file, lines.Bytes(), 0o600))

	console := b.Command(b.Binary, "console")
	stdout := must(console.StdoutPipe())
	check(console.Start())
	b.Cleanup(func() {
		_ = console.Process.Signal(syscall.SIGTERM)
		_ = console.Wait()
	})
	base, token, _ := strings.Cut(strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n'))), "#")
	asking := func(name, endpoint, query, want string) *contender {
		return timed(name, func() {
			body := fmt.Sprintf(`{"session": {"workspace": %q, "caller": "owner", "name": "default"}%s}`, b.Workspace, query)
			request := must(http.NewRequest(http.MethodPost, base+"api/"+endpoint, strings.NewReader(body)))
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			check(err)
			defer response.Body.Close()
			expect(string(must(io.ReadAll(response.Body))), want)
		})
	}
	b.Compare(fmt.Sprintf("Console, 100,000 records (%d MB)", lines.Len()/1e6),
		timed("grep through the file", func() { expect(b.Output("grep", "-icF", "/PART1/", file), "2") }),
		asking("the newest page", "timeline", "", "/part50000/"),
		asking("a search that finds only the oldest", "timeline", `, "search": "/PART1/"`, "/part1/"),
		asking("a filter that finds nothing", "timeline", `, "only": "failed"`, `"rows":[]`),
		asking("the session's changes", "changes", "", `"diff":""`))
}
