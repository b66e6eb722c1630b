package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

var _ = register("memory", idleMemory)

func idleMemory(b *bench) {
	idleMemoryOf(b, "sandbox", b.Serve())
	idleMemoryOf(b, "sandbox of a harness", b.Serve("--harness"))
}

func idleMemoryOf(b *bench, what string, c *client) {
	const sandboxes, commands = 20, 50
	defer c.Close()
	open := func(name int) {
		for range commands {
			expect(c.CallIn(what+strconv.Itoa(name), "bash_run", object{"command": echoHi}), hiResult)
		}
	}
	server := c.Server.Process.Pid
	megabytes := func() (own, inside float64) {
		time.Sleep(2 * time.Second) // idle
		for _, pid := range descendants(server) {
			inside += privateMegabytes(pid)
		}
		return privateMegabytes(server), inside
	}
	// Two, so that the pages which sandboxes share count as shared from the start.
	open(-1)
	open(-2)
	ownBefore, insideBefore := megabytes()
	for name := range sandboxes {
		open(name)
	}
	own, inside := megabytes()
	own, inside = (own-ownBefore)/sandboxes, (inside-insideBefore)/sandboxes
	fmt.Printf("\nPrivate memory per idle %s, over %d that ran %d commands each\n", what, sandboxes, commands)
	fmt.Printf("  %-40s %11.2f MB\n  %-40s %11.2f MB\n", "supervisor and shell", inside, "growth of the server", own)
	b.Judge("together", inside+own, " MB", 8, 4)
}

func descendants(pid int) (all []int) {
	for _, list := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		children, _ := os.ReadFile(list) // the thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			child := must(strconv.Atoi(child))
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

func privateMegabytes(pid int) (size float64) {
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))))) {
		if words := strings.Fields(line); words[0] == "Private_Clean:" || words[0] == "Private_Dirty:" {
			size += must(strconv.ParseFloat(words[1], 64)) * 1024 / 1e6
		}
	}
	return size
}
