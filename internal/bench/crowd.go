package main

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

var _ = register("crowd", manyClients)

const crowdSize = 32

// crowd has 32 clients work at once, and gives the time for each call that the machine gets done.
func crowd(name string, client func(i int) (work func())) *contender {
	const callsEach = 5
	var all []func()
	for i := range crowdSize {
		all = append(all, client(i))
	}
	return &contender{Name: name, Sample: func() time.Duration {
		var working sync.WaitGroup
		faults, started := make(chan any, crowdSize), time.Now()
		for _, work := range all {
			working.Go(func() {
				defer func() { faults <- recover() }()
				for range callsEach {
					work()
				}
			})
		}
		working.Wait()
		for range crowdSize {
			if fault := <-faults; fault != nil {
				panic(fault)
			}
		}
		return time.Since(started) / (crowdSize * callsEach)
	}}
}

func manyClients(b *bench) {
	self := b.configureUpstreams(1, object{"hooks": object{"after_edit": []string{}}})
	b.Output(b.Binary, "install", "claude-code", "--hook")
	url := b.ServeHTTP()
	var overStdio, overHTTP []*client
	for i := range crowdSize {
		overStdio, overHTTP = append(overStdio, b.Serve("--session", "s"+strconv.Itoa(i))), append(overHTTP, b.HTTP(url))
	}
	each := func(name string, clients []*client, work func(c *client, i int)) *contender {
		return crowd(name, func(i int) func() { return func() { work(clients[i], i) } })
	}
	alike := func(one *contender) *contender {
		if one == nil {
			return nil
		}
		return crowd(one.Name, func(int) func() { return func() { one.Sample() } })
	}

	hi := func(c *client, _ int) { sayHi(c) }
	bare, bubblewrap, stdio, http := alike(b.BareBash()), alike(b.Bubblewrap()), each("ours, stdio", overStdio, hi), each("ours, HTTP", overHTTP, hi)
	hook := crowd("ours, hook plus executor", func(i int) func() {
		return func() { b.runHooked("s" + strconv.Itoa(i)) }
	})
	b.Compare("Warm `echo hi`, 32 clients", bare, stdio, http, crowd("ours, CLI", func(i int) func() {
		return func() { expect(b.Output(b.Binary, "exec", "--session", "s"+strconv.Itoa(i), echoHi), "hi\n") }
	}), hook, bubblewrap)
	b.Target(stdio, bare, 1.5, 1)
	b.Target(http, bare, 1.5, 1)
	b.Target(hook, bubblewrap, 3, 1.5)

	b.Write("file.txt", strings.Repeat("\tvalue := compute(\"some text\", 1234) // a remark\n", 1600)+"the end\n")
	read := func(c *client, _ int) {
		expect(c.Call("fs_read", object{"path": "file.txt", "limit": 2000}), "the end")
	}
	var reference *contender
	if program := b.Find("mcp-server-filesystem"); program != "" && b.AddToPath("node") {
		// Two servers keep every processor busy, and 32 of them would take gigabytes.
		var turns [2]sync.Mutex
		servers := []*client{b.Stdio(b.Command(program, b.Workspace)), b.Stdio(b.Command(program, b.Workspace))}
		reference = crowd("reference filesystem server, stdio", func(i int) func() {
			return func() {
				turns[i%2].Lock()
				defer turns[i%2].Unlock()
				expect(servers[i%2].Call("read_text_file", object{"path": b.Workspace + "/file.txt"}), "the end")
			}
		})
	}
	stdio = each("ours, stdio", overStdio, read)
	b.Compare("Read an 80 KB file, 32 clients", reference, stdio, each("ours, HTTP", overHTTP, read))
	b.Target(stdio, reference, 0.5, 0.25)

	small := func(prefix string) func(*client, int) {
		return func(c *client, _ int) { expect(c.Call(prefix+"t0", object{}), "small") }
	}
	var gateway *contender
	if url := b.supergateway(fmt.Sprint(self, " ", asUpstream)); url != "" {
		var clients []*client
		for range crowdSize {
			clients = append(clients, b.HTTP(url))
		}
		gateway = each("supergateway, HTTP", clients, small(""))
	}
	http = each("ours, HTTP", overHTTP, small("u0_"))
	b.Compare("Proxied small call, 32 clients", gateway, each("ours, stdio", overStdio, small("u0_")), http)
	b.Target(http, gateway, 0.25, 0.125)
}
