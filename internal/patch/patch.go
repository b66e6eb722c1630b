// Package patch reads the patches that models write, applies them to contents
// in memory, and writes diffs that git apply accepts. It touches no file and
// checks no path: where a path may lead is for the caller to decide.
package patch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// MaxBytes is the size of the largest patch, and of the binary files inside one.
const MaxBytes = 64 << 20

// A File is a regular file or a symbolic link.
type File struct {
	Path string      // with slashes
	Mode fs.FileMode // permissions, and [fs.ModeSymlink] for a link
	Data []byte      // the contents, or a link's target
}

// A Change turns one file into another. Old is nil for an addition and New for
// a deletion; their paths differ for a rename.
type Change struct {
	Old, New *File
}

// A Patch is a list of steps on files.
type Patch struct {
	steps []*step
}

type step struct {
	from, to string // empty for an added and for a deleted file
	copies   bool   // from stays
	mode     string // git's new mode, if the patch names one
	hunks    []hunk
	binary   *binaryContent
}

// Parse reads a unified or git diff, or Codex's "*** Begin Patch" form.
// Hunks need no right line counts, and no line numbers where their text is unique.
func Parse(src string) (*Patch, error) {
	if len(src) > MaxBytes {
		return nil, fmt.Errorf("the patch is over %d MiB; split it", MaxBytes>>20)
	}
	lines := strings.Split(strings.TrimSuffix(src, "\n"), "\n")
	// In a diff of a CRLF file only the file's lines have a CR. Here the whole patch has.
	if strings.HasSuffix(lines[0], "\r") {
		for i, line := range lines {
			lines[i] = strings.TrimSuffix(line, "\r")
		}
	}
	p := &parser{lines: lines}
	parse := p.unified
	if isCodex(lines) {
		parse = p.codex
	}
	if err := parse(); err != nil {
		return nil, fmt.Errorf("patch line %d: %w", min(p.at+1, len(lines)), err)
	}
	if len(p.steps) == 0 {
		return nil, errors.New(`the patch names no file; start each with "--- a/PATH" and "+++ b/PATH", or use the "*** Begin Patch" form`)
	}
	return &Patch{p.steps}, nil
}

type parser struct {
	lines    []string
	at       int
	unpacked int // bytes of binary files so far
	steps    []*step
}

func (p *parser) done() bool { return p.at >= len(p.lines) }

func (p *parser) startsWith(i int, prefix string) bool {
	return i < len(p.lines) && strings.HasPrefix(p.lines[i], prefix)
}

// Paths returns each path that the patch reads or changes, once.
func (p *Patch) Paths() []string {
	var paths []string
	seen := map[string]bool{"": true}
	for _, s := range p.steps {
		for _, path := range []string{s.from, s.to} {
			if !seen[path] {
				seen[path] = true
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Apply returns all the changes that the patch makes, or an error and none.
// It calls read once for each of [Patch.Paths]; read returns nil for a file that does not exist.
func (p *Patch) Apply(read func(path string) (*File, error)) ([]Change, error) {
	paths := p.Paths()
	before := make(map[string]*File, len(paths))
	after := make(map[string]*File, len(paths))
	for _, path := range paths {
		file, err := read(path)
		if err != nil {
			return nil, err
		}
		before[path], after[path] = file, file
	}
	cameFrom := make(map[string]string)
	for _, s := range p.steps {
		file, err := s.apply(after)
		if err != nil {
			return nil, err
		}
		if s.from != s.to && s.from != "" && !s.copies {
			after[s.from], cameFrom[s.to] = nil, s.from
		}
		after[s.to] = file
	}
	for _, to := range paths {
		if from := cameFrom[to]; from != "" && after[from] == nil && before[to] == nil && after[to] != nil {
			before[to], before[from] = before[from], nil
		}
	}
	var changes []Change
	for _, path := range paths {
		if change := (Change{before[path], after[path]}); !change.empty() {
			changes = append(changes, change)
		}
	}
	return changes, nil
}

func (c Change) empty() bool {
	if c.Old == nil || c.New == nil {
		return c.Old == c.New
	}
	return c.Old.Path == c.New.Path && c.Old.Mode == c.New.Mode && bytes.Equal(c.Old.Data, c.New.Data)
}

// apply returns the file that the step leaves at s.to, or nil for a deletion.
func (s *step) apply(files map[string]*File) (*File, error) {
	file, name := File{Mode: 0o644}, s.to
	switch old := files[s.from]; {
	case s.to != "" && s.to != s.from && files[s.to] != nil:
		return nil, fmt.Errorf("%s: already exists; update it, or delete it first", s.to)
	case old != nil:
		file, name = *old, s.from
	case s.from != "" && (s.from != s.to || !s.startsFromNothing()):
		return nil, fmt.Errorf("%s: no such file; check the path, or add the file instead", s.from)
	}
	var err error
	switch {
	case s.binary != nil:
		file.Data, err = s.binary.apply(file.Data)
	case len(s.hunks) > 0:
		file.Data, err = applyHunks(file.Data, s.hunks)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if s.to == "" {
		if len(s.hunks) > 0 && len(file.Data) > len("\ufeff") {
			return nil, fmt.Errorf("%s: has more lines than the patch deletes; read it again, or delete it with no hunk", name)
		}
		return nil, nil
	}
	file.Path = s.to
	if s.mode != "" && s.mode != gitMode(file.Mode) {
		switch permissions := file.Mode.Perm(); s.mode {
		case modeLink:
			file.Mode = fs.ModeSymlink | 0o777
		case modeExecutable:
			file.Mode = permissions | 0o100 | permissions&0o044>>2
		default:
			file.Mode = permissions &^ 0o111
		}
	}
	return &file, nil
}

// startsFromNothing recognises "@@ -0,0 …", as diff -N writes a new file.
func (s *step) startsFromNothing() bool {
	return len(s.hunks) == 1 && s.hunks[0].numbered && s.hunks[0].start == 0 && len(s.hunks[0].old()) == 0
}

const (
	modeRegular    = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
)

func gitMode(mode fs.FileMode) string {
	switch {
	case mode&fs.ModeSymlink != 0:
		return modeLink
	case mode&0o100 != 0:
		return modeExecutable
	}
	return modeRegular
}

// Replaces reports whether the patch is about what is at path itself, which
// matters if that is a link: it adds, deletes, moves or retypes it. Plain
// changes to lines are about the file that a link leads to.
func (p *Patch) Replaces(path string) bool {
	return slices.ContainsFunc(p.steps, func(s *step) bool {
		return (s.from == path || s.to == path) && (s.from != s.to || s.mode != "")
	})
}
