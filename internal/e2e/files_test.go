package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadPagesTextAndShowsImages(t *testing.T) {
	f := newFixture(t)
	f.Write("a.txt", "one\ntwo\nthree\n")
	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1))))
	f.Write("p.png", picture.String())
	f.Write("data.bin", "\x00\xff")
	f.Host("mkfifo pipe")
	c := f.Serve()

	page := c.Must("fs_read", args{"path": "a.txt", "offset": 2, "limit": 1})
	assert.Equal(t, "2\ttwo\n[lines 2-2 of 3; continue with offset 3]", page.Shown)
	assert.Equal(t, "two\n", *page.Content)
	result, err := c.CallTool(t.Context(), &mcp.CallToolParams{Name: "fs_read", Arguments: args{"path": "p.png"}})
	require.NoError(t, err)
	assert.Equal(t, &mcp.ImageContent{MIMEType: "image/png", Data: picture.Bytes()}, result.Content[1])
	assert.Contains(t, c.Call("fs_read", args{"path": "data.bin"}).Shown, "base64")
	encoded := *c.Must("fs_read", args{"path": "data.bin", "encoding": "base64"}).Content
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("\x00\xff")), encoded)
	c.Must("fs_write", args{"path": "new/copy.bin", "content": encoded, "encoding": "base64"})
	assert.Equal(t, "\x00\xff", f.Read("new/copy.bin"))
	for _, path := range []string{"pipe", ".", "missing", "/dev/zero"} {
		assert.True(t, c.Call("fs_read", args{"path": path}).IsError, path)
	}
}

func TestFileToolsSeeTheShellsTreeAndNoMore(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Write(f.Root+"/outside/file", "dummy-outside\n")
		f.Write("real/target", "old\n")
		f.Write("~/.ssh/id_rsa", "dummy-key\n")
		f.Host("ln -s real/target sibling; ln -s real linked; mkdir real/in; ln -s ../target real/in/up; ln -s ../outside/file out; ln -s ~/.ssh keys")
		c := f.Serve()
		c.Out("echo scratch > /tmp/a")
		assert.Equal(t, "scratch\n", *c.Must("fs_read", args{"path": "/tmp/a"}).Content)
		c.Must("fs_write", args{"path": "/tmp/dir/b", "content": "tool\n"})
		assert.Equal(t, "tool", c.Out("cat /tmp/dir/b"))
		assert.Equal(t, "/tmp/dir/b:1:tool", strings.TrimSpace(c.Must("fs_grep", args{"pattern": "tool", "path": "/tmp"}).Shown))

		c.Must("fs_edit", args{"path": "sibling", "old_text": "old", "new_text": "new"})
		c.Must("fs_edit", args{"path": "linked/in/up", "old_text": "new", "new_text": "newer"})
		assert.Equal(t, "newer\nreal/target\n", f.Host("cat real/target; readlink sibling"))
		c.Refused("ask", "fs_edit", args{"path": "out", "old_text": "dummy", "new_text": "x"})
		c.Refused("ask", "fs_read", args{"path": "keys/id_rsa"})
		for _, path := range []string{"/proc/1/environ", "/proc/self/root" + f.Home + "/.ssh/id_rsa", "/proc/1/root/proc/1/mem", "/etc/shadow"} {
			assert.True(t, c.Call("fs_read", args{"path": path}).IsError, path)
		}
		assert.True(t, c.Call("fs_write", args{"path": "/usr/planted", "content": ""}).IsError)

		// A job swaps a folder with a link, as fast as it can.
		c.Must("bash_run", args{"background": true, "command": `mkdir race; echo inside > race/file
			perl -e 'symlink "../outside", "link"; for (1..200000) { rename "race", "dir"; rename "link", "race"; rename "race", "link"; rename "dir", "race" }'`})
		for range 80 {
			require.NotContains(t, c.Call("fs_read", args{"path": "race/file"}).Shown, "dummy-outside")
		}
	})
}

func TestEditsKeepWhatTheyDoNotName(t *testing.T) {
	f := newFixture(t)
	c := f.Serve()
	for name, content := range map[string]string{
		"latin1": "caf\xe9 word\n", "gbk": "\xd6\xd0\xce\xc4 word\n", "bom": "\uFEFFword\r\nnext\r\n", "bare": "word", "two": "word\n\n",
		"utf16": "\xff\xfew\x00o\x00r\x00d\x00\n\x00",
	} {
		f.Write(name, content)
		f.Host("chmod 751 " + name + "; ln " + name + " " + name + ".link")
		r := c.Must("fs_edit", args{"path": name, "old_text": "word", "new_text": "ward"})
		assert.Equal(t, strings.NewReplacer("wo", "wa", "w\x00o", "w\x00a").Replace(content), f.Read(name), name)
		assert.Equal(t, "751 2\n", f.Host("stat -c '%a %h' "+name))
		require.Len(t, r.Patches, 1)
		assert.Equal(t, "edit", r.Patches[0].Source)
	}
	c.Must("fs_write", args{"path": "bom", "content": "a\nb\n"})
	assert.Equal(t, "\uFEFFa\r\nb\r\n", f.Read("bom"))

	f.Write("Makefile", "all:\n\techo hi\n")
	miss := c.Call("fs_edit", args{"path": "Makefile", "old_text": "    echo hi", "new_text": "x"})
	assert.True(t, miss.IsError)
	assert.Contains(t, miss.Shown, "tab")
}

func TestStaleWritesAreRefusedAndParallelEditsAllLand(t *testing.T) {
	f := newFixture(t)
	f.Write("a", "old\n")
	c := f.Serve()
	c.Must("fs_read", args{"path": "a"})
	f.Write("a", "the user's\n")
	c.Must("fs_edit", args{"path": "a", "old_text": "the", "new_text": "still the"})
	assert.Contains(t, c.Call("fs_write", args{"path": "a", "content": "x"}).Shown, "changed since it was read")
	assert.Equal(t, "still the user's\n", f.Read("a"))
	c.Must("fs_read", args{"path": "a"})
	f.Host("touch -d tomorrow a")
	c.Must("fs_write", args{"path": "a", "content": "x"})
	c.Out("echo own >> a")
	c.Must("fs_write", args{"path": "a", "content": "0.\n1.\n2.\n3.\n4.\n5.\n6.\n7.\n8.\n9.\n"})

	var edits sync.WaitGroup
	for i := range 10 {
		edits.Go(func() { c.Call("fs_edit", args{"path": "a", "old_text": fmt.Sprint(i, "."), "new_text": "done"}) })
	}
	edits.Wait()
	assert.Equal(t, strings.Repeat("done\n", 10), f.Read("a"))
}

func TestAPatchLandsWholeOrNotAtAll(t *testing.T) {
	f := newFixture(t)
	f.Write("a", "one\n")
	f.Write("taken", "mine\n")
	f.Write("sealed/b", "one\n")
	f.Host("chmod 555 sealed")
	before := f.treeOf(".")
	c := f.Serve()
	first := "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one\n+two\n"
	for _, second := range []string{
		"--- /dev/null\n+++ b/taken\n@@ -0,0 +1 @@\n+new\n",
		"--- a/sealed/b\n+++ b/sealed/b\n@@ -1 +1 @@\n-one\n+two\n",
		"--- a/sealed/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n",
		"--- /dev/null\n+++ b/taken/below\n@@ -0,0 +1 @@\n+new\n", // fails only once a is in place
	} {
		assert.True(t, c.Call("fs_patch", args{"patch": first + second}).IsError, second)
		require.Equal(t, before, f.treeOf("."), second)
	}
	assert.Len(t, c.Must("fs_patch", args{"patch": first + "--- /dev/null\n+++ b/new/c\n@@ -0,0 +1 @@\n+new\n"}).Changes, 2)
	assert.Equal(t, "two\nnew\n", f.Host("cat a new/c"))
}

func TestAFullDiskLeavesTheFileAsItWas(t *testing.T) {
	f := newFixture(t)
	big := strings.Repeat("x", 200<<10)
	f.Write(f.Root+"/big.json", `{"path": "a", "content": "`+big+`"}`)
	out := f.Host(`unshare -Urm bash -ec 'mount -t tmpfs -o size=128k tmpfs "$PWD"; cd "$PWD"; echo old > a
		trap "$0 reset >/dev/null" EXIT
		! $0 call fs_write - < ../big.json; cat a; ls -A
		$0 call fs_write "{\"path\": \"a\", \"content\": \"fits\"}" >/dev/null; cat a' ` + binary)
	assert.Regexp(t, "no space left on device; nothing was changed\nold\na\nfits$", out)
}

func TestGlobAndGrepHonourGitignore(t *testing.T) {
	f := newFixture(t)
	f.Write(".gitignore", "dist/\n")
	f.Write("src/a.go", "before\nneedle\n")
	f.Write("src/b.txt", "needle\n")
	f.Write("dist/c.go", "needle\n")
	c := f.Serve()
	assert.Equal(t, "src/a.go\n", c.Must("fs_glob", args{"pattern": "**/*.go"}).Shown)
	assert.Equal(t, "src/a.go-1-before\nsrc/a.go:2:needle\n", c.Must("fs_grep", args{"pattern": "need.e", "glob": "*.go", "context": 1}).Shown)
	assert.Equal(t, "dist/c.go:1:needle\n", c.Must("fs_grep", args{"pattern": "needle", "path": "dist"}).Shown)
}
