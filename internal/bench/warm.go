package main

import (
	"fmt"
	"os"
	"strconv"
)

var (
	_ = register("warm", warmCommand)
	_ = register("warm-commands", everydayCommands)
	_ = register("warm-large", warmCommandAmongManyFiles)
)

// hiResult is how the output of echoHi appears in a response.
const hiResult = `"hi\n[exit 0]`

func sayHi(c *client) { expect(c.Call("bash_run", object{"command": echoHi}), hiResult) }

func warmCommand(b *bench) {
	overStdio, overHTTP := b.Serve(), b.HTTP(b.ServeHTTP())
	b.Cleanup(func() { _ = b.Command(b.Binary, "reset", "--session", "cli").Run() }) // ends the detached owner
	bare, ours := b.BareBash(), timed("ours, stdio", func() { sayHi(overStdio) })
	b.Compare("Warm `echo hi`", bare, ours,
		timed("ours, HTTP", func() { sayHi(overHTTP) }),
		b.Program("ours, CLI", b.Binary, "exec", "--session", "cli", echoHi),
		b.Bubblewrap(), b.RuncExec(), b.SandboxRuntime(), b.CodexSandbox())
	b.Target(ours, bare, 1.5, 1)
}

func everydayCommands(b *bench) {
	b.trackedFiles(2000)
	b.Configure("rules: [{tool: bash, action: allow}]")
	c := b.Serve()
	for _, script := range []string{
		"ls",
		"git status --short",
		"echo $RANDOM$RANDOM > a.txt",
		"set -e; true", // after which the next command needs a new shell
	} {
		b.Compare("Warm `"+script+"`",
			timed("bare bash", func() { b.Output("/bin/bash", "-c", script) }),
			timed("ours, stdio", func() { expect(c.Call("bash_run", object{"command": script}), "[exit 0]") }))
	}
}

func (b *bench) trackedFiles(count int) {
	const filesEach = 100
	for folder := range count / filesEach {
		dir := fmt.Sprintf("%s/part%d/pkg%d", b.Workspace, folder%30, folder)
		check(os.MkdirAll(dir, 0o755))
		for file := range filesEach {
			check(os.WriteFile(dir+"/"+strconv.Itoa(file)+".txt", nil, 0o644))
		}
	}
	b.Output("git", "init", "-q")
	b.Output("git", "add", "-A")
}

func warmCommandAmongManyFiles(b *bench) {
	b.trackedFiles(100_000)
	c := b.Serve()
	bare, ours := b.BareBash(), timed("ours, stdio", func() { sayHi(c) })
	b.Compare("Warm `echo hi` among 100,000 tracked files", bare, ours)
	b.Target(ours, bare, 1.5, 1)
}
