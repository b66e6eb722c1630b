package main

import (
	"strconv"
	"time"
)

var (
	_ = register("launch", launch)
	_ = register("session", newSession)
)

func launch(b *bench) {
	bubblewrap := b.Bubblewrap()
	ours := &contender{Name: "ours", Sample: func() time.Duration {
		started := time.Now()
		c := b.Serve()
		defer c.Close()
		sayHi(c)
		return time.Since(started)
	}}
	b.Compare("Launch to first result", bubblewrap, ours, b.SandboxRuntimeCLI())
	b.Target(ours, bubblewrap, 12, 6)
}

func newSession(b *bench) {
	// Idle sessions end soon, so that they do not pile up.
	b.Configure("sandbox: {idle: 1s}")
	c, count := b.Serve(), 0
	open := func() {
		count++
		expect(c.CallIn(strconv.Itoa(count), "bash_run", object{"command": echoHi}), hiResult)
	}
	const batch = 5
	backToBack := &contender{Name: "ours, back to back", Sample: func() time.Duration {
		defer time.Sleep(settleTime)
		open() // takes what was made ready meanwhile
		started := time.Now()
		for range batch {
			open()
		}
		return time.Since(started) / batch
	}}
	afterPause := &contender{Name: "ours, after a pause", Sample: func() time.Duration {
		defer time.Sleep(settleTime)
		return timed("", open).Sample()
	}}
	bubblewrap := b.Bubblewrap()
	b.Compare("New session to first result", bubblewrap, backToBack, afterPause)
	b.Target(backToBack, bubblewrap, 4, 4)
	b.Target(afterPause, bubblewrap, 4, 0.5)
}

// settleTime lets a server finish what it does after a reply, so that the next contender does not pay for it.
const settleTime = 100 * time.Millisecond
