package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// These rows measure change tracking: the same script on the host and in the sandbox.
var (
	_ = register("writes-unpack", measureUnpack)
	_ = register("writes-remove", measureRemove)
	_ = register("writes-checkout", measureCheckout)
	_ = register("writes-npm", measureInstall)
	_ = register("writes-commit", measureCommit)
)

// A writeWorkload is a script whose time is compared between the host and the sandbox.
type writeWorkload struct {
	title            string
	script           string
	prepare          func() // runs on the host before each sample, untimed
	verify           func() // runs after each sample, untimed
	required, target float64
	// withSeparateState also measures a server whose state directory is on another filesystem.
	withSeparateState bool
}

// compareWrites returns the client of the server that is judged.
func (b *bench) compareWrites(workload writeWorkload) *client {
	b.Configure("rules: [{tool: bash, action: allow}]")
	newContender := func(name string, run func()) *contender {
		return &contender{Name: name, Sample: func() time.Duration {
			if workload.prepare != nil {
				workload.prepare()
			}
			started := time.Now()
			run()
			elapsed := time.Since(started)
			workload.verify()
			return elapsed
		}}
	}
	newSandboxed := func(name string, c *client) *contender {
		return newContender(name, func() {
			expect(c.Call("bash_run", object{"command": workload.script, "timeout_ms": 600_000}), "[exit 0]")
		})
	}
	c := b.Serve()
	host := newContender("on the host", func() { b.Output("/bin/bash", "-c", workload.script) })
	sandboxed := newSandboxed("ours, stdio", c)
	var separate *contender
	if workload.withSeparateState {
		stateDir := must(os.MkdirTemp("/dev/shm", "mcp-runtime-bench-"))
		b.Cleanup(func() { removeTree(stateDir) })
		server := b.Command(b.Binary, "serve")
		server.Env = append(server.Env, "XDG_STATE_HOME="+stateDir)
		separate = newSandboxed("ours, state on another filesystem", b.Stdio(server))
	}
	b.Compare(workload.title, host, sandboxed, separate)
	b.Target(sandboxed, host, workload.required, workload.target)
	return c
}

// listSourceFiles returns count files of Go's source tree, relative to it.
func (b *bench) listSourceFiles(count int) (names []string) {
	check(fs.WalkDir(os.DirFS(b.goSource()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasSuffix(name, ".go") && !strings.Contains(name, "testdata") {
			names = append(names, name)
		}
		return err
	}))
	if len(names) < count {
		check(fmt.Errorf("the Go source tree has %d files, and %d are required", len(names), count))
	}
	return names[len(names)-count:]
}

// createSourceArchive writes source.tar, with count source files, into the workspace.
func (b *bench) createSourceArchive(count int) {
	var entries []string
	isListed := map[string]bool{".": true}
	var addEntry func(name string)
	addEntry = func(name string) {
		if !isListed[name] {
			isListed[name] = true
			addEntry(filepath.Dir(name))
			entries = append(entries, name)
		}
	}
	for _, name := range b.listSourceFiles(count) {
		addEntry(name)
	}
	b.Write(b.Root+"/names", strings.Join(entries, "\n"))
	b.Output("tar", "-cf", "source.tar", "--mode=u+w", "--no-recursion", "-C", b.goSource(), "-T", b.Root+"/names")
}

func (b *bench) expectFileCount(dir string, expected int) {
	count := 0
	_ = filepath.WalkDir(filepath.Join(b.Workspace, dir), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			count++
		}
		return nil
	})
	if count != expected {
		check(fmt.Errorf("%s has %d files, expected %d", dir, count, expected))
	}
}

const (
	treeFileCount = 6000
	unpackScript  = "mkdir tree && tar -xf source.tar -C tree"
)

// waitForBackgroundWork keeps what one sample leaves to the kernel or the server out of the next one's time.
func (b *bench) waitForBackgroundWork() {
	time.Sleep(500 * time.Millisecond)
	b.Output("sync", "-f", ".")
}

func measureUnpack(b *bench) {
	b.createSourceArchive(treeFileCount)
	sampleCount := 0
	b.compareWrites(writeWorkload{
		title: "Unpack 6,000 files", script: unpackScript, required: 2, target: 1.3, withSeparateState: true,
		prepare: func() {
			// Not deleted: ext4 without a journal is slow to create files for some seconds after many were, which would favor the sandbox.
			sampleCount++
			_ = os.Rename(b.Workspace+"/tree", fmt.Sprint(b.Root, "/unpacked-", sampleCount)) // there is none at first
			// Equal contents are stored once, so each sample's must be new.
			archive := must(os.ReadFile(b.Workspace + "/source.tar"))
			b.Write("source.tar", string(bytes.ReplaceAll(archive, fmt.Appendf(nil, "\npackage%s", getSampleMark(sampleCount-1)), fmt.Appendf(nil, "\npackage%s", getSampleMark(sampleCount)))))
			b.waitForBackgroundWork()
		},
		verify: func() { b.expectFileCount("tree", treeFileCount) },
	})
}

// getSampleMark returns one byte that differs between samples, and is a space for the original files.
func getSampleMark(sample int) []byte { return []byte{byte(' ' + sample%95)} }

func measureRemove(b *bench) {
	b.createSourceArchive(treeFileCount)
	prepare := func() {
		b.Output("/bin/bash", "-c", unpackScript)
		b.waitForBackgroundWork()
	}
	c := b.compareWrites(writeWorkload{
		title: "`rm -rf` of 6,000 files, undoable", script: "rm -rf tree", required: 1.2, target: 0.6, withSeparateState: true,
		prepare: prepare, verify: func() { b.expectFileCount("tree", 0) },
	})
	prepare()
	expectedHash := b.hashTree("tree")
	c.Call("bash_run", object{"command": "rm -rf tree"})
	started := time.Now()
	c.Call("session_undo", object{})
	fmt.Printf("  %-40s %11.4f ms\n", "undoing it, once", time.Since(started).Seconds()*1000)
	expect(b.hashTree("tree"), expectedHash)
}

// hashTree returns a hash of the paths, types, modes and contents under dir.
func (b *bench) hashTree(dir string) string {
	const script = `cd "$0"; { find . -printf '%p %y %m\n'; find . -type f -exec sha256sum {} +; } | sort | sha256sum`
	return b.Output("/bin/bash", "-eo", "pipefail", "-c", script, dir)
}

const gitCommit = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -q"

func measureCheckout(b *bench) {
	const fileCount = 5000
	b.createSourceArchive(fileCount)
	b.Output("/bin/bash", "-ec", `tar -xf source.tar; rm source.tar; git init -q -b first; git add -A; `+gitCommit+` -m first
		git checkout -q -b second; git ls-files -z | xargs -0 sed -i '1i // second'; `+gitCommit+` -am second; git repack -adq; git checkout -q first`)
	probe := filepath.Join(b.Workspace, b.listSourceFiles(1)[0])
	wasSecond := false
	b.compareWrites(writeWorkload{
		title: "`git checkout` across 5,000 files", script: "git checkout -q -", required: 2, target: 1.3,
		prepare: func() {
			b.waitForBackgroundWork()
			b.Output("git", "status", "--short")
		},
		verify: func() {
			wasSecond = !wasSecond
			expect(fmt.Sprint(bytes.HasPrefix(must(os.ReadFile(probe)), []byte("// second"))), fmt.Sprint(wasSecond))
		},
	})
}

func measureInstall(b *bench) {
	const packageCount, filesPerPackage = 450, 13
	if !b.AddToPath("npm") || !b.AddToPath("node") {
		return
	}
	source, names := b.goSource(), b.listSourceFiles(packageCount*filesPerPackage)
	dependencies := object{}
	for files := range slices.Chunk(names, filesPerPackage) {
		name := fmt.Sprint("package-", len(dependencies))
		contents := map[string][]byte{"package.json": must(json.Marshal(object{"name": name, "version": "1.0.0"}))}
		for index, file := range files {
			contents[fmt.Sprintf("lib/part%d/%d.js", index%2, index)] = must(os.ReadFile(source + "/" + file))
		}
		b.Write("packages/"+name+".tgz", packPackage(contents))
		dependencies[name] = "file:packages/" + name + ".tgz"
	}
	b.Write("package.json", string(must(json.Marshal(object{"name": "app", "version": "1.0.0", "dependencies": dependencies}))))
	b.Write(".gitignore", "node_modules/\n")
	const options = " --offline --no-audit --no-fund --no-update-notifier"
	b.Output("/bin/bash", "-ec", "npm install"+options+"; git init -q; git add -A")
	sampleCount := 0
	b.compareWrites(writeWorkload{
		title: "`npm ci --offline`, 450 packages", script: "npm ci" + options, required: 1.2, target: 1.05,
		prepare: func() {
			sampleCount++
			check(os.Rename(b.Workspace+"/node_modules", fmt.Sprint(b.Root, "/installed-", sampleCount)))
			b.waitForBackgroundWork()
		},
		verify: func() { b.expectFileCount("node_modules", packageCount*(filesPerPackage+1)+1) },
	})
}

// packPackage returns an npm package's tarball.
func packPackage(contents map[string][]byte) string {
	var archive strings.Builder
	compressed := gzip.NewWriter(&archive)
	writer := tar.NewWriter(compressed)
	for name, data := range contents {
		check(writer.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(data))}))
		must(writer.Write(data))
	}
	check(writer.Close())
	check(compressed.Close())
	return archive.String()
}

func measureCommit(b *bench) {
	b.trackedFiles(2000)
	b.Output("/bin/bash", "-c", gitCommit+" -m first")
	branch := b.Workspace + "/.git/" + strings.TrimSpace(b.Output("git", "symbolic-ref", "HEAD"))
	previous := must(os.ReadFile(branch))
	b.compareWrites(writeWorkload{
		title: "Write, `git add`, `git commit`", script: "echo $SRANDOM$SRANDOM > a.txt && git add a.txt && " + gitCommit + " -m a", required: 1.15, target: 1,
		verify: func() {
			current := must(os.ReadFile(branch))
			expect(fmt.Sprint(bytes.Equal(current, previous)), "false")
			previous = current
		},
	})
}
