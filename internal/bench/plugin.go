package main

import (
	"os"
	"strings"
)

var _ = register("plugin", idlePlugin)

const idleGo = "[./main, " + asUpstream + "]"

const idlePython = `import json
import sys

hello: dict[str, object] = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "idle", "version": "1"}}
for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        result = {"initialize": {"result": hello}, "tools/call": {"result": {"content": []}}}.get(request["method"], {"error": {"code": -32601, "message": "unknown"}})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **result}), flush=True)
`

// idlePlugin measures plugins that are asked about each call, and do nothing.
func idlePlugin(b *bench) {
	names, clients := []string{"no plugin"}, []*client{b.Serve()}
	hookCounts := map[string]float64{}
	add := func(name, hooks, command string) {
		hookCounts[name] = float64(strings.Count(hooks, ",") + 1)
		dir := b.Root + "/" + name
		b.Write(dir+"/plugin/plugin.yaml", "name: idle\nversion: 1.0.0\ncritical: true\nhooks: ["+hooks+"]\ncommand: "+command)
		b.Write(dir+"/plugin/main.py", idlePython)
		if command == idleGo {
			check(os.WriteFile(dir+"/plugin/main", must(os.ReadFile(must(os.Executable()))), 0o755))
		}
		b.Write(dir+"/config.yaml", "plugins: {idle: {path: plugin}}")
		c := b.Serve("--config", dir+"/config.yaml")
		expect(c.Call("session_status", object{}), "idle: ready")
		names, clients = append(names, name), append(clients, c)
	}
	const before, after, python = "tool.execute.before", "tool.execute.after", "[python3, main.py]"
	add("before, in Python", before, python)
	add("after, in Python", after, python)
	add("both hooks, in Python", before+", "+after, python)
	add("both hooks, in Go", before+", "+after, idleGo)
	compare := func(script string) (all []*contender) {
		for i, c := range clients {
			all = append(all, timed(names[i], func() { expect(c.Call("bash_run", object{"command": script}), hiResult) }))
		}
		b.Compare("Warm `"+script+"` through a plugin that does nothing", all...)
		return all
	}
	all := compare(echoHi)
	for _, plugin := range all[1:] {
		addedMilliseconds := (plugin.Median - all[0].Median).Seconds() * 1000
		b.Judge(plugin.Name+", added by each hook", addedMilliseconds/hookCounts[plugin.Name], " ms", 0.5, 0.25)
	}
	compare("ls >/dev/null; echo hi")
}
