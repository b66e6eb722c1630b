package main

import (
	"fmt"
	"strings"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/skill"
	"mcp-runtime/internal/xdg"
)

var _ = register("skills", manySkills)

// manySkills are a project's, since those also have their trust looked up.
func manySkills(b *bench) {
	for i := range skill.MaxSkills {
		dir := fmt.Sprintf(".claude/skills/s%d/", i)
		b.Write(dir+"SKILL.md", "---\ndescription: Does something useful\n---\n"+strings.Repeat("Take the next step.\n", 200))
		b.Write(dir+"scripts/run.sh", "echo done\n")
	}
	options := config.Options{Workspace: b.Workspace, StateDir: b.Home + "/.local/state/mcp-runtime"}
	var folders []config.Folder
	for _, s := range (skill.Library{Dirs: xdg.Dirs{Home: b.Home, Config: b.Home + "/.config/mcp-runtime"}, Config: options}).All() {
		folders = append(folders, config.Folder{Dir: s.Dir, Hash: s.Pin.Hash})
	}
	check(must(config.ReviewProject(options, folders...)).Trust())
	c := b.Serve()
	b.Compare("500 skills",
		timed("list the tools", func() { expect(c.Request("tools/list", object{}), "s499: Does") }),
		timed("load one", func() { expect(c.Call("skill_load", object{"name": "s250"}), "next step") }))
}
