package main

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

var (
	_ = register("create", createSandbox)
	_ = register("fork", forkSandbox)
)

var sessionName = regexp.MustCompile(`"session":"([^"]+)"`)

// open calls a tool that makes a sandbox, and returns that after its first result.
func (c *client) open(tool string, arguments object) string {
	name := sessionName.FindStringSubmatch(c.Call(tool, arguments))[1]
	expect(c.Call("bash_run", object{"session": name, "command": echoHi}), hiResult)
	return name
}

func (c *client) destroy(names ...string) {
	for _, name := range names {
		c.Call("sandbox_destroy", object{"session": name})
	}
	time.Sleep(settleTime)
}

func createSandbox(b *bench) {
	const files, batch = 20_000, 5
	large := b.Root + "/large"
	for i := range files {
		b.Write(fmt.Sprintf("%s/%d/%d.txt", large, i/50, i), "text\n")
	}
	b.Write("main.go", "package main\n")
	b.Configure("sandbox: {workspaces: [" + large + "]}")
	c := b.Serve("--harness")
	inRows := func(name string, arguments object) *contender {
		return &contender{Name: name, Sample: func() time.Duration {
			names := []string{c.open("sandbox_create", arguments)} // takes the spare
			defer func() { c.destroy(names...) }()
			started := time.Now()
			for range batch {
				names = append(names, c.open("sandbox_create", arguments))
			}
			return time.Since(started) / batch
		}}
	}
	small, amongMany := inRows("ours, back to back", object{}), inRows("ours, back to back, on 20,000 files", object{"workspace": large})
	fromSpare := &contender{Name: "ours, from a spare", Sample: func() time.Duration {
		started := time.Now()
		defer c.destroy(c.open("sandbox_create", object{}))
		return time.Since(started)
	}}
	bubblewrap := b.Bubblewrap()
	b.Compare("A harness's new sandbox to its first result", bubblewrap, small, amongMany, fromSpare)
	b.Target(small, bubblewrap, 4, 4)
	b.Target(amongMany, bubblewrap, 4, 4)
	b.Target(fromSpare, bubblewrap, 4, 0.5)
}

func forkSandbox(b *bench) {
	c := b.Serve("--harness")
	changed := func(name, script string) *contender {
		return &contender{Name: name, Sample: func() time.Duration {
			source := c.open("sandbox_create", object{})
			expect(c.Call("bash_run", object{"session": source, "command": script}), `"exit_code":0`)
			time.Sleep(settleTime)
			started := time.Now()
			fork := c.open("sandbox_fork", object{"session": source})
			took := time.Since(started)
			expect(c.Call("bash_run", object{"session": fork, "command": "cat data* | wc -c"}), strings.Fields(script)[2])
			c.destroy(source, fork)
			return took
		}}
	}
	little := changed("ours, 7 bytes changed", "head -c 7 /dev/urandom > data")
	much := changed("ours, 100 MB changed in 1,000 files", "head -c 100000000 /dev/urandom | split -b 100000 -a 3 - data")
	bubblewrap := b.Bubblewrap()
	b.Compare("Fork an idle sandbox, to the fork's first result", bubblewrap, little, much)
	b.Target(much, bubblewrap, 10, 4)
}
