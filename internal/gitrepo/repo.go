// Package gitrepo reads the little that the runtime must know of a repository
// from its files, since git would run that repository's programs on the host.
// Commands can write these files, so every reader here is bounded.
package gitrepo

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/gitconfig"
)

// Limits on what is read.
const (
	MaxConfigBytes = 1 << 20
	maxIndexBytes  = 512 << 20
	maxRefs        = 100_000
)

// A Repo is one working tree. It is safe for concurrent use.
type Repo struct {
	Top       string // the folder that holds .git
	GitDir    string
	CommonDir string // differs from GitDir in a linked worktree

	root *beneath.Root

	mu      sync.Mutex // guards the rest
	index   Index
	version [3]int64 // of the index file
}

// Open returns the repository whose top is dir, or nil.
func Open(root *beneath.Root, dir string) *Repo {
	stat, err := root.Lstat(dir + "/.git")
	if err != nil {
		return nil
	}
	r := &Repo{Top: dir, GitDir: dir + "/.git", root: root}
	if beneath.TypeOf(stat.Mode) == 0 {
		r.GitDir = r.pointer(dir, ".git", "gitdir: ")
	}
	r.CommonDir = cmp.Or(r.pointer(r.GitDir, "commondir", ""), r.GitDir)
	return r
}

// Enclosing returns the repository of which dir is a subfolder, or nil. Like git, it takes none of another owner's.
func Enclosing(root *beneath.Root, dir string) *Repo {
	own, err := root.Lstat(dir)
	for top := dir; err == nil && top != filepath.Dir(top); top = filepath.Dir(top) {
		if stat, err := root.Lstat(top + "/.git"); err == nil {
			if top == dir || stat.Uid != own.Uid {
				return nil
			}
			return Open(root, top)
		}
	}
	return nil
}

func (r *Repo) pointer(dir, file, prefix string) string {
	content, _, _ := r.root.ReadFile(dir+"/"+file, unix.PathMax) // absent in most repositories
	return Pointer(r.root, dir, content, prefix)
}

// Pointer returns the real path that a file in dir, such as .git or commondir, names after prefix.
func Pointer(root *beneath.Root, dir string, content []byte, prefix string) string {
	target, ok := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	if !ok || target == "" {
		return ""
	}
	if !filepath.IsAbs(target) {
		target = dir + "/" + target
	}
	real, _ := root.Resolve(target, beneath.Lookup{})
	return real
}

// Config returns the repository's own settings.
func (r *Repo) Config() (entries []gitconfig.Entry) {
	for _, file := range []string{r.CommonDir + "/config", r.GitDir + "/config.worktree"} {
		content, _, _ := r.root.ReadFile(file, MaxConfigBytes)
		more, _ := gitconfig.Parse(content) // git refuses to work with a broken one
		entries = append(entries, more...)
	}
	return entries
}

// Index returns the tracked files as they are now. One that cannot be read tracks nothing.
func (r *Repo) Index() Index {
	stat, _ := r.root.Lstat(r.GitDir + "/index")
	version := [3]int64{int64(stat.Ino), stat.Size, stat.Mtim.Nano()}
	r.mu.Lock()
	defer r.mu.Unlock()
	if version != r.version {
		hashSize := sha1.Size
		if gitconfig.Last(r.Config(), "extensions.objectformat") == "sha256" {
			hashSize = sha256.Size
		}
		data, _, _ := r.root.ReadFile(r.GitDir+"/index", maxIndexBytes)
		r.index, r.version = Index{Files: parseIndex(data, hashSize), ModSeconds: stat.Mtim.Sec}, version
	}
	return r.index
}

// Tips returns the commits that HEAD and all references name.
func (r *Repo) Tips() []string {
	var tips []string
	read := func(file string) {
		content, _, _ := r.root.ReadFile(file, maxRefs*256)
		for line := range strings.Lines(string(content)) {
			if id, _, _ := strings.Cut(strings.TrimSpace(line), " "); IsObjectID(id) {
				tips = append(tips, id)
			}
		}
	}
	read(r.GitDir + "/HEAD")
	read(r.CommonDir + "/packed-refs")
	for name, kind := range r.root.Walk(r.CommonDir + "/refs") {
		if len(tips) > maxRefs {
			break
		} else if kind == 0 {
			read(r.CommonDir + "/refs/" + name)
		}
	}
	slices.Sort(tips)
	return slices.Compact(tips)
}

// BlobIDs returns the names that content has as a blob, under each of git's hashes.
func BlobIDs(content []byte) []string {
	blob := append(fmt.Appendf(nil, "blob %d\x00", len(content)), content...)
	old, current := sha1.Sum(blob), sha256.Sum256(blob)
	return []string{hex.EncodeToString(old[:]), hex.EncodeToString(current[:])}
}

// IsObjectID reports whether text is an object's whole name, under either of git's hashes.
func IsObjectID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// Head returns the commit that is checked out, or "" if there is none or its references are in a reftable.
func (r *Repo) Head() string {
	read := func(file string) string {
		content, _, _ := r.root.ReadFile(file, maxRefs*256)
		return strings.TrimSpace(string(content))
	}
	head := read(r.GitDir + "/HEAD")
	if ref, ok := strings.CutPrefix(head, "ref: "); ok {
		if head = read(r.CommonDir + "/" + ref); head == "" {
			before, _, _ := strings.Cut(read(r.CommonDir+"/packed-refs")+"\n", " "+ref+"\n")
			head = before[strings.LastIndexByte(before, '\n')+1:]
		}
	}
	if !IsObjectID(head) {
		return ""
	}
	return head
}
