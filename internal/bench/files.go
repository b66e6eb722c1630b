package main

import (
	"fmt"
	"strings"
)

var (
	_ = register("files", readAndEdit)
	_ = register("grep", grepLargeTree)
)

func readAndEdit(b *bench) {
	const lines = 1600 // of 50 bytes
	var content strings.Builder
	for i := range lines {
		fmt.Fprintf(&content, "\tvalue%04d := compute(\"some text\", %04d) // a note\n", i, i)
	}
	b.Configure("hooks: {after_edit: []}")
	ours, theirs := b.Workspace+"/ours.txt", b.Workspace+"/theirs.txt"
	b.Write(ours, content.String()+"count 0;\n")
	b.Write(theirs, content.String()+"count 0;\n")
	program := b.Find("mcp-server-filesystem")
	if program == "" {
		return
	}
	c, reference := b.Serve(), b.Stdio(b.Command(program, b.Workspace))

	read := timed("ours, stdio", func() { expect(c.Call("fs_read", object{"path": ours, "limit": 2 * lines}), "count 0;") })
	peerRead := timed("reference filesystem server", func() { expect(reference.Call("read_text_file", object{"path": theirs}), "count 0;") })
	b.Compare("Read an 80 KB file", peerRead, read)
	b.Target(read, peerRead, 0.5, 0.25)

	// Each edit makes a content that has not been stored before.
	counting := func(edit func(from, to string)) func() {
		count := 0
		return func() {
			count++
			edit(fmt.Sprintf("count %d;", count-1), fmt.Sprintf("count %d;", count))
		}
	}
	edit := timed("ours, stdio", counting(func(from, to string) {
		expect(c.Call("fs_edit", object{"path": ours, "old_text": from, "new_text": to}), "replaced at line")
	}))
	peerEdit := timed("reference filesystem server", counting(func(from, to string) {
		expect(reference.Call("edit_file", object{"path": theirs, "edits": []object{{"oldText": from, "newText": to}}}), "+"+to)
	}))
	b.Compare("Edit an 80 KB file", peerEdit, edit)
	b.Target(edit, peerEdit, 0.5, 0.25)
}

// goSource is a large tree that every machine which builds this has.
func (b *bench) goSource() string {
	return strings.TrimSpace(b.Output(b.Find("go"), "env", "GOROOT")) + "/src"
}

func grepLargeTree(b *bench) {
	ripgrep := b.Find("rg")
	if ripgrep == "" {
		return
	}
	b.Output("cp", "-r", b.goSource()+"/.", ".")
	c := b.Serve()
	for _, pattern := range []string{"ErrDeadlineExceeded", `(?i)func \w+timeout\(`} {
		b.Compare("Search Go's source for "+pattern,
			timed("ripgrep", func() { expect(b.Output(ripgrep, "-n", pattern, "."), ".go:") }),
			timed("ours, stdio", func() { expect(c.Call("fs_grep", object{"pattern": pattern}), ".go:") }))
	}
}
