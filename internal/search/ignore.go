package search

import (
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"

	"mcp-runtime/internal/text"
)

const (
	// MaxIgnoreBytes is how much of an ignore file is read.
	MaxIgnoreBytes = 1 << 20

	maxCachedFolders = 20_000
)

// An Ignorer tells whether git ignores a path, from the .gitignore files above
// it and .git/info/exclude. It reads neither the index nor the user's global
// excludes. It is safe for concurrent use.
type Ignorer struct {
	Inherited Inherited // set before the first use

	read func(rel string) []byte

	mu      sync.Mutex
	folders map[string]folderState
}

type folderState struct {
	ignored bool
	rules   *rules
}

// NewIgnorer returns an Ignorer that loads ignore files with read, which
// returns nil for a file that is missing. See [FileReader].
func NewIgnorer(read func(rel string) []byte) *Ignorer {
	return &Ignorer{read: read, folders: make(map[string]folderState)}
}

// Ignored reports whether rel, a clean path below the root, is ignored itself
// or lies in an ignored folder. So is .git, and all that it holds.
func (ig *Ignorer) Ignored(rel string, isDir bool) bool {
	ig.mu.Lock()
	defer ig.mu.Unlock()
	if len(ig.folders) > maxCachedFolders {
		clear(ig.folders)
	}
	return ig.ignored(rel, isDir)
}

// AddEmptyDir records that the directory rel is new, which saves looking for ignore files in it.
func (ig *Ignorer) AddEmptyDir(rel string) {
	ig.mu.Lock()
	defer ig.mu.Unlock()
	parent, _ := path.Split(rel)
	ig.folders[rel+"/"] = folderState{ig.ignored(rel, true), ig.folder(parent).rules}
}

// Forget drops what is cached. Call it when an ignore file may have changed.
func (ig *Ignorer) Forget() {
	ig.mu.Lock()
	defer ig.mu.Unlock()
	clear(ig.folders)
}

func (ig *Ignorer) ignored(rel string, isDir bool) bool {
	dir, _ := path.Split(rel)
	parent := ig.folder(dir)
	return parent.ignored || parent.rules.ignore(rel, isDir)
}

func (ig *Ignorer) folder(prefix string) folderState {
	state, ok := ig.folders[prefix]
	if ok {
		return state
	}
	if state.rules = ig.Inherited.rules; prefix != "" {
		rel := prefix[:len(prefix)-1]
		dir, _ := path.Split(rel)
		state = folderState{ig.ignored(rel, true), ig.folder(dir).rules}
	}
	if !state.ignored {
		state.rules = state.rules.enter(prefix, func(name string) []byte { return ig.read(prefix + name) })
	}
	ig.folders[prefix] = state
	return state
}

// rules are the patterns of one ignore file, and through outer of the weaker ones. Nil has none.
type rules struct {
	prefix   string // the folder that they apply to: "" or "a/b/"
	patterns []pattern
	outer    *rules
	toRoot   string // of a file above the root, the way from its folder down to that: "a/b/"
}

// Inherited is what the folders above a root have git ignore in it. The zero value is nothing.
type Inherited struct{ rules *rules }

// Inherit reads the ignore files from the top of a repository down to a root at rel, as [NewIgnorer] would.
func Inherit(read func(rel string) []byte, rel string) Inherited {
	parent, _ := path.Split(rel)
	above := NewIgnorer(read).folder(parent).rules
	for r := above; r != nil; r = r.outer {
		r.prefix, r.toRoot = "", rel[len(r.prefix):]+"/"
	}
	return Inherited{above}
}

// enter returns the rules inside a folder, whose files read loads.
func (r *rules) enter(prefix string, read func(name string) []byte) *rules {
	exclude := read(".git/info/exclude")
	if exclude != nil || read(".git/HEAD") != nil {
		r = nil // a nested repository does not inherit
	}
	for _, file := range [][]byte{exclude, read(".gitignore")} {
		var patterns []pattern
		for line := range strings.Lines(strings.TrimPrefix(string(file), text.BOM)) {
			if p, ok := parsePattern(line); ok {
				patterns = append(patterns, p)
			}
		}
		if len(patterns) > 0 {
			r = &rules{prefix: prefix, patterns: patterns, outer: r}
		}
	}
	return r
}

// ignore judges rel alone, not the folders above it.
func (r *rules) ignore(rel string, isDir bool) bool {
	_, name := path.Split(rel)
	if name == ".git" {
		return true
	}
	for ; r != nil; r = r.outer {
		within := r.toRoot + rel[len(r.prefix):]
		for i := len(r.patterns) - 1; i >= 0; i-- {
			if p := &r.patterns[i]; (isDir || !p.dirOnly) && p.matches(within, name) {
				return !p.negated
			}
		}
	}
	return false
}

type pattern struct {
	segments                   []string // in doublestar's syntax
	head, tail                 string   // literal text at the ends, which rules out most names quickly
	negated, dirOnly, anchored bool
}

// toDoublestar rewrites what git and doublestar read differently.
var toDoublestar = sync.OnceValue(func() *strings.Replacer {
	return strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, `\[`, `\[`, `{`, `\{`, `}`, `\}`, "[]", `[\]`, "[!]", `[!\]`,
		"[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:digit:]", "0-9", "[:lower:]", "a-z", "[:upper:]", "A-Z",
		"[:xdigit:]", "0-9a-fA-F", "[:blank:]", " \t", "[:space:]", " \t\r\n")
})

func parsePattern(line string) (p pattern, ok bool) {
	line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		trimmed += " "
	}
	line, p.negated = strings.CutPrefix(trimmed, "!")
	line, p.dirOnly = strings.CutSuffix(line, "/")
	if line == "" || trimmed[0] == '#' {
		return p, false
	}
	p.anchored = strings.Contains(line, "/")
	line = strings.TrimPrefix(line, "/")
	p.head = line[:strings.IndexAny(line+"*", `*?[\`)]
	p.tail = line[strings.LastIndexAny(line, `*?]\/`)+1:]
	for segment := range strings.SplitSeq(toDoublestar().Replace(line), "/") {
		if len(segment) > 1 && strings.Trim(segment, "*") == "" {
			segment = "**"
		} else {
			for strings.Contains(segment, "**") && !strings.Contains(segment, `\`) {
				segment = strings.ReplaceAll(segment, "**", "*")
			}
		}
		if last := len(p.segments) - 1; last >= 0 && !doublestar.ValidatePattern(p.segments[last]) {
			p.segments[last] += "/" + segment // the slash is inside a class, as in [^/]
			continue
		}
		p.segments = append(p.segments, segment)
	}
	if p.anchored && p.segments[len(p.segments)-1] == "**" {
		p.segments = append(p.segments, "*") // "a/**" is what lies in a, not a itself
	}
	return p, !slices.ContainsFunc(p.segments, func(s string) bool { return !doublestar.ValidatePattern(s) })
}

func (p *pattern) matches(rel, name string) bool {
	if !p.anchored {
		rel = name
	}
	if !strings.HasPrefix(rel, p.head) || !strings.HasSuffix(rel, p.tail) {
		return false
	}
	// Segment by segment, since doublestar lets a class such as [!a] match a slash.
	names := strings.Split(rel, "/")
	next, star, skipped := 0, -1, 0
	for i := 0; i < len(names); {
		switch more := next < len(p.segments); {
		case more && p.anchored && p.segments[next] == "**":
			next, star, skipped = next+1, next, i
		case more && doublestar.MatchUnvalidated(p.segments[next], names[i]):
			next, i = next+1, i+1
		case star >= 0:
			skipped++
			next, i = star+1, skipped
		default:
			return false
		}
	}
	return next == len(p.segments)
}
