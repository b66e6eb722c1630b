package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

var _ = register("build", buildAndTest)

// buildAndTest changes, compiles, vets, links and tests real packages, taken from Go's own source.
func buildAndTest(b *bench) {
	if !b.AddToPath("go") {
		return
	}
	goTool := b.Find("go")
	source := strings.TrimSpace(b.Output(goTool, "env", "GOROOT")) + "/src/"
	packages := []string{"regexp/syntax", "text/template/parse", "encoding/csv", "text/scanner"}
	b.Write("go.mod", "module example.com/real\n\ngo "+strings.TrimPrefix(strings.Fields(b.Output(goTool, "env", "GOVERSION"))[0], "go")+"\n")
	for _, name := range packages {
		check(os.CopyFS(filepath.Join(b.Workspace, filepath.Base(name)), os.DirFS(source+name)))
	}
	changes := 0
	script := func() string {
		changes++
		for _, name := range packages {
			name = filepath.Base(name)
			b.Write(name+"/changed.go", fmt.Sprintf("package %s\n\nvar Changed = %d\n", name, changes))
		}
		return "go test -short ./..."
	}
	c := b.Serve()
	host := timed("on the host", func() { expect(b.Output("/bin/bash", "-c", script()), "ok") })
	ours := timed("ours", func() { expect(c.Call("bash_run", object{"command": script(), "timeout_ms": 600_000}), "[exit 0]") })
	b.Compare("Build and test four changed Go packages", host, ours)
	b.Target(ours, host, 1.05, 1.01)
}
