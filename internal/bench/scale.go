package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/internal/history"
)

// These rows do each job at two sizes, ten times apart.
var (
	_ = register("scale-tree", func(b *bench) { b.Grow("files in the repository", 100_000, treeOf) })
	_ = register("scale-file", func(b *bench) { b.Grow("bytes in a file", 100_000_000, fileOf) })
	_ = register("scale-output", func(b *bench) { b.Grow("bytes of output", 1_000_000_000, outputOf) })
	_ = register("scale-upstream", func(b *bench) { b.Grow("bytes in an upstream's result", 10_000_000, resultOf) })
	_ = register("scale-rules", func(b *bench) { b.Grow("rules", 10_000, rulesOf) })
	_ = register("scale-history", func(b *bench) { b.Grow("records in the history", 1_000_000, historyOf) })
)

// A sizedJob sets up a workspace, and returns a server and the work to time.
type sizedJob func(b *bench, size int) (*client, []*contender)

// Grow judges how much longer our work takes at a size than at a tenth of it.
func (b *bench) Grow(unit string, size int, job sizedJob) {
	var small []*contender
	for _, size := range []int{size / 10, size} {
		b.Workspace = must(os.MkdirTemp(b.Root, "work-"))
		c, contenders := job(b, size)
		b.Compare(fmt.Sprintf("%d %s", size, unit), contenders...)
		peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Server.Process.Pid))))
		fmt.Printf("  %-40s %11.0f MB\n", "the server's peak memory", must(strconv.ParseFloat(string(peak[1]), 64))*1024/1e6)
		c.Close()
		for i, earlier := range small {
			if strings.HasPrefix(earlier.Name, "ours") {
				// Past a processor's caches, even the host's own tools take more than ten times as long.
				b.Judge(earlier.Name+", at ten times the size", float64(contenders[i].Median)/float64(earlier.Median), "×", 15, 10)
			}
		}
		small = contenders
	}
}

// relaunch times a new server's first command.
func (b *bench) relaunch(args ...string) *contender {
	return &contender{Name: "ours, launch to first result", Sample: func() time.Duration {
		started := time.Now()
		c := b.Serve(args...)
		defer c.Close()
		sayHi(c)
		return time.Since(started)
	}}
}

func treeOf(b *bench, files int) (*client, []*contender) {
	b.trackedFiles(files)
	b.Write("needle.go", "needle\n")
	c, count := b.Serve(), 0
	return c, []*contender{
		timed("git status", func() { expect(b.Output("git", "status", "--short", "-uall"), "needle") }),
		b.relaunch(),
		timed("bare bash that writes", func() { b.Output("/bin/bash", "-c", "echo 1 > part2/pkg2/2.txt") }),
		timed("ours, a command that writes", func() {
			count++
			expect(c.Call("bash_run", object{"command": fmt.Sprint("echo ", count, " > part1/pkg1/1.txt")}), "modified")
		}),
		timed("ours, fs_glob", func() { expect(c.Call("fs_glob", object{"pattern": "*.go"}), "needle.go") }),
		timed("ours, fs_grep", func() { expect(c.Call("fs_grep", object{"pattern": "needle"}), "needle.go") }),
	}
}

func fileOf(b *bench, size int) (*client, []*contender) {
	const line = "2031-05-06 12:00:00 INFO served a request in 3 ms\n"
	lines := size / len(line)
	b.Configure("hooks: {after_edit: []}")
	b.Write("ours.log", strings.Repeat(line, lines)+"count 0;\n")
	b.Write("theirs.log", strings.Repeat(line, lines)+"count 0;\n")
	c, count := b.Serve(), 0
	return c, []*contender{
		timed("sed -i", func() { b.Output("sed", "-i", "s/count 0;/count 0;/", "theirs.log") }),
		timed("ours, fs_edit", func() {
			count++
			expect(c.Call("fs_edit", object{"path": "ours.log", "old_text": fmt.Sprintf("count %d;", count-1), "new_text": fmt.Sprintf("count %d;", count)}), "replaced")
		}),
		timed("ours, fs_read of the last line", func() { expect(c.Call("fs_read", object{"path": "ours.log", "offset": lines + 1}), "count") }),
		timed("ours, fs_grep", func() { expect(c.Call("fs_grep", object{"pattern": `count \d+`, "path": "ours.log"}), "count") }),
	}
}

func outputOf(b *bench, size int) (*client, []*contender) {
	command := fmt.Sprintf("yes 'a line of a long log' | head -c %d", size)
	drained := func(name, program string, args ...string) *contender {
		return timed(name, func() {
			cmd := b.Command(program, args...)
			stdout := must(cmd.StdoutPipe())
			check(cmd.Start())
			expect(fmt.Sprint(must(io.Copy(io.Discard, stdout))), fmt.Sprint(size))
			check(cmd.Wait())
		})
	}
	c := b.Serve("--session", "s")
	sayHi(c)
	return c, []*contender{
		drained("bare bash, to a pipe", "/bin/bash", "-c", command),
		timed("ours, stdio", func() { expect(c.Call("bash_run", object{"command": command}), "[exit 0]") }),
		drained("ours, CLI", b.Binary, "exec", "--session", "s", command),
	}
}

func resultOf(b *bench, size int) (*client, []*contender) {
	self := b.configureUpstreams(1, object{})
	direct, overStdio, overHTTP := b.Stdio(b.Command(self, asUpstream)), b.Serve(), b.HTTP(b.ServeHTTP())
	calling := func(name string, c *client, tool string) *contender {
		return timed(name, func() { expect(c.Call(tool, object{"size": size}), "the end") })
	}
	return overStdio, []*contender{calling("direct, stdio", direct, "t1"), calling("ours, stdio", overStdio, "u0_t1"), calling("ours, HTTP", overHTTP, "u0_t1")}
}

func rulesOf(b *bench, count int) (*client, []*contender) {
	var rules []object
	for _, rule := range mixedRules(count) {
		entry := object{"action": rule.Action, "tool": rule.Tool, "pattern": rule.Pattern}
		if rule.When != "" {
			entry = object{"action": rule.Action, "tool": rule.Tool, "when": rule.When}
		}
		rules = append(rules, entry)
	}
	b.Configure(string(must(json.Marshal(object{"rules": rules}))))
	c := b.Serve("--session", "s")
	sayHi(c)
	return c, []*contender{
		b.BareBash(), timed("ours, stdio", func() { sayHi(c) }), b.Program("ours, CLI", b.Binary, "exec", "--session", "s", echoHi), b.relaunch(),
	}
}

func historyOf(b *bench, records int) (*client, []*contender) {
	first := b.Serve("--session", "s")
	first.Call("fs_write", object{"path": "a.txt", "content": "first\n"})
	sayHi(first)
	first.Close()
	var file string
	for _, candidate := range must(filepath.Glob(b.Home + "/.local/state/mcp-runtime/workspaces/*/sessions/*/history.jsonl")) {
		if file == "" || history.Modified(filepath.Dir(candidate)).After(history.Modified(filepath.Dir(file))) {
			file = candidate
		}
	}
	// The command's two records stand for all the others.
	pair := must(history.OfCall(filepath.Dir(file), 2))
	log := must(os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0))
	buffered := bufio.NewWriter(log)
	for i := range records {
		record := pair[i%2]
		record.Call = 3 + i/2
		check(json.NewEncoder(buffered).Encode(record))
	}
	check(buffered.Flush())
	check(log.Close())
	b.relaunch("--session", "s").Sample() // counts the new records, once

	c := b.Serve("--session", "s")
	return c, []*contender{
		b.BareBash(), timed("ours, a command", func() { sayHi(c) }),
		timed("ours, session_history", func() { expect(c.Call("session_history", object{}), " -> ") }),
		timed("ours, session_diff", func() { expect(c.Call("session_diff", object{}), "+first") }),
		timed("ours, log --json", func() {
			cmd := b.Command(b.Binary, "log", "--json", "--session", "s")
			cmd.Stdout = io.Discard
			check(cmd.Run())
		}),
	}
}
