package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/patch"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/text"
	"mcp-runtime/internal/workspace/content"
)

// A diffEntry is a change to show. For a rename, source is the deletion that goes with it.
type diffEntry struct {
	Change
	source *Change
}

// listDiffEntries returns the changes that a diff shows, with renames paired by inode or else by content.
func listDiffEntries(changes []Change) (entries []diffEntry) {
	changes = slices.DeleteFunc(combine(changes), func(c Change) bool { return c.Ignored })
	runCounts := make(map[Name]int, len(changes))
	for _, c := range changes {
		runCounts[c.Path]++
	}
	deletedByID, deletedByHash := map[FileID][]*Change{}, map[string][]*Change{}
	for index := range changes {
		c := &changes[index]
		if c.New.Kind != Absent || c.Old.Kind != File || runCounts[c.Path] > 1 {
			continue
		}
		if id := c.Old.originalID(); !id.IsZero() {
			deletedByID[id] = append(deletedByID[id], c)
		}
		if c.Old.Hash != "" && c.Old.Size > 0 {
			deletedByHash[c.Old.Hash] = append(deletedByHash[c.Old.Hash], c)
		}
	}
	isMoved := map[Name]bool{}
	takeSource := func(candidates []*Change) (source *Change, remaining []*Change) {
		for ; len(candidates) > 0; candidates = candidates[1:] {
			if source = candidates[0]; !isMoved[source.Path] {
				isMoved[source.Path] = true
				return source, candidates[1:]
			}
		}
		return nil, nil
	}
	entries = make([]diffEntry, len(changes))
	for index, c := range changes {
		entry := &entries[index]
		entry.Change = c
		if id := c.New.originalID(); c.Old.Kind == Absent && c.New.Kind == File && runCounts[c.Path] == 1 {
			if entry.source, deletedByID[id] = takeSource(deletedByID[id]); entry.source == nil {
				entry.source, deletedByHash[c.New.Hash] = takeSource(deletedByHash[c.New.Hash])
			}
		}
	}
	return slices.DeleteFunc(entries, func(entry diffEntry) bool { return isMoved[entry.Path] })
}

// Summarize lists changes for a result, and counts those that git ignores. A
// directory is listed only if nothing in it is.
func Summarize(changes []Change) (listed []call.Change, ignoredCount int) {
	parents := map[Name]bool{}
	for _, c := range changes {
		if c.Ignored && !c.IsInGitDir() && (c.Old.hasContent() || c.New.hasContent()) {
			ignoredCount++
		}
		parents[c.Path.parent()] = true
	}
	for _, entry := range listDiffEntries(changes) {
		item := call.Change{Path: string(entry.Path), Kind: "modified"}
		switch {
		case entry.source != nil:
			item.Kind, item.From = "renamed", string(entry.source.Path)
		case entry.Old.Kind == Absent:
			item.Kind = "created"
		case entry.New.Kind == Absent:
			item.Kind = "deleted"
		}
		if !entry.Old.hasContent() && !entry.New.hasContent() && entry.IsDir() {
			if parents[entry.Path] {
				continue
			}
			item.Path += "/"
		}
		listed = append(listed, item)
	}
	return listed, ignoredCount
}

// forEachFile calls visit with each file of a diff, one in memory at a time, or with the reason why that is omitted.
func (s *Store) forEachFile(changes []Change, visit func(entry diffEntry, files patch.Change, omission error) error) error {
	entries := listDiffEntries(changes)
	// A file cannot be created where a directory still has files.
	replacesDir := func(entry diffEntry) int {
		return map[bool]int{true: 1}[entry.Old.Kind == Dir && entry.New.hasContent()]
	}
	slices.SortStableFunc(entries, func(a, b diffEntry) int { return replacesDir(a) - replacesDir(b) })
	for _, entry := range entries {
		source := cmp.Or(entry.source, &entry.Change)
		old, current := source.Old, entry.New
		if old.Kind == File && old.hasSameContent(current) && (old.isComparedByContent(current) || old.originalID() == current.originalID()) {
			old.data, current.data, old.Size, current.Size = []byte{}, []byte{}, 0, 0 // only its name or mode is shown
		}
		before, oldErr := s.loadFile(source.Path, old)
		after, newErr := s.loadFile(entry.Path, current)
		omission := cmp.Or(oldErr, newErr)
		if omission == nil && before == nil && after == nil {
			continue
		}
		if err := visit(entry, patch.Change{Old: before, New: after}, omission); err != nil {
			return err
		}
	}
	return nil
}

var errUnknownVersion = errors.New("another program replaced it")

func (s *Store) loadFile(name Name, v Version) (file *patch.File, err error) {
	switch {
	case v.Kind == Unknown:
		return nil, errUnknownVersion
	case !v.hasContent():
		return nil, nil
	case v.Size > MaxDiffedBytes:
		return nil, content.ErrMissing
	}
	file = &patch.File{Path: string(name), Mode: fs.FileMode(v.Mode & 0o777)}
	if v.Kind == Link {
		file.Mode = fs.ModeSymlink
	}
	file.Data, err = s.Read(v)
	return file, err
}

// omissions collects the files that a diff cannot show.
type omissions struct{ missing, unknown, damaged, shared []Name }

func (o *omissions) add(entry diffEntry, omission error) {
	switch {
	case errors.Is(omission, content.ErrDamaged):
		o.damaged = append(o.damaged, entry.Path)
	case errors.Is(omission, errUnknownVersion):
		o.unknown = append(o.unknown, entry.Path)
	case omission != nil:
		o.missing = append(o.missing, entry.Path)
	case entry.OtherWriter == ExternalWriter:
		o.shared = append(o.shared, entry.Path)
	}
}

// hasUnshownMetadata reports whether c changes more of a file's metadata than a git diff shows, which is only whether it is executable.
func (c Change) hasUnshownMetadata() bool {
	const executableBits, riskyBits = 0o111, unix.S_ISUID | unix.S_ISGID | unix.S_IWOTH
	if c.Old.Kind != c.New.Kind {
		return c.New.Kind == File && c.New.Mode&riskyBits != 0
	}
	if c.New.Kind == File {
		c.Old.Mode, c.New.Mode = c.Old.Mode&^executableBits, c.New.Mode&^executableBits
	}
	return !c.Old.hasSameMetadata(c.New)
}

func (o *omissions) describe(changes []Change) (notes []string, err error) {
	var ignored, metadata, repositories []Name
	changes = Net(changes)
	isAllIgnored := !slices.ContainsFunc(changes, func(c Change) bool { return !c.Ignored })
	for _, c := range changes {
		switch {
		case c.IsInGitDir() && isAllIgnored:
			repositories = append(repositories, c.Path.gitDir())
		case c.IsInGitDir() || c.Regenerable:
		case c.Ignored && (c.Old.hasContent() || c.New.hasContent()):
			ignored = append(ignored, c.Path)
		case c.hasUnshownMetadata():
			metadata = append(metadata, Name(fmt.Sprintf("%s (now %04o)", c.Path, c.New.Mode)))
		}
	}
	for _, list := range []struct {
		text  string
		names []Name
	}{
		{fmt.Sprintf("left out, as unreadable, larger than %d MiB or not stored", MaxDiffedBytes>>20), o.missing},
		{"left out, because another program replaced what the command had written", o.unknown},
		{"left out, as ignored or hidden", append(ignored, slices.Compact(repositories)...)},
		{"changed in mode or extended attributes, which a git diff does not show", metadata},
		{"may include what another program wrote while the command ran", o.shared},
	} {
		if len(list.names) > 0 {
			notes = append(notes, list.text+": "+listNames(list.names))
		}
	}
	if len(o.damaged) > 0 {
		err = fmt.Errorf("the diff is incomplete: %s: %w", listNames(o.damaged), content.ErrDamaged)
	}
	return notes, err
}

// Diff writes changes in the form that `git apply` accepts. Its notes say what it left out.
// If stored content is damaged, it writes the other files and then fails.
func (s *Store) Diff(out io.Writer, changes []Change) (notes []string, err error) {
	var omitted omissions
	if err := s.forEachFile(changes, func(entry diffEntry, files patch.Change, omission error) (err error) {
		if omitted.add(entry, omission); omission == nil {
			_, err = out.Write(patch.Diff(files))
		}
		return err
	}); err != nil {
		return nil, err
	}
	return omitted.describe(changes)
}

// DiffStat is [Store.Diff] for a summary: a line for each file with its counts of added and removed lines, then the totals.
func (s *Store) DiffStat(out io.Writer, changes []Change) (notes []string, err error) {
	var omitted omissions
	var fileCount, totalAdded, totalRemoved int
	if err := s.forEachFile(changes, func(entry diffEntry, files patch.Change, omission error) error {
		omitted.add(entry, omission)
		name, summary := printable.Line(string(entry.Path)), "not shown"
		if entry.source != nil {
			name = printable.Line(string(entry.source.Path)) + " => " + name
		}
		before, after := cmp.Or(files.Old, &patch.File{}).Data, cmp.Or(files.New, &patch.File{}).Data
		if omission == nil && (text.IsBinary(before) || text.IsBinary(after)) {
			summary = fmt.Sprintf("binary, %d -> %d bytes", len(before), len(after))
		} else if omission == nil {
			added, removed := countLines(before, after)
			totalAdded, totalRemoved, summary = totalAdded+added, totalRemoved+removed, fmt.Sprintf("+%d -%d", added, removed)
		}
		fileCount++
		_, err := fmt.Fprintf(out, "%s | %s\n", name, summary)
		return err
	}); err != nil {
		return nil, err
	}
	if fileCount > 0 {
		if _, err := fmt.Fprintf(out, "%s changed, %s(+), %s(-)\n", pluralize(fileCount, "file"), pluralize(totalAdded, "insertion"), pluralize(totalRemoved, "deletion")); err != nil {
			return nil, err
		}
	}
	return omitted.describe(changes)
}

func countLines(before, after []byte) (added, removed int) {
	for _, change := range text.Diff(before, after) {
		added += change.New.End - change.New.Start
		removed += change.Old.End - change.Old.Start
	}
	return added, removed
}

func pluralize(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// A DiffStart retains the complete lines that fit in Room.
type DiffStart struct {
	strings.Builder
	Room int
	Cut  bool // more was written
}

func (w *DiffStart) Write(p []byte) (int, error) {
	if w.Cut {
		return len(p), nil
	}
	retained := p
	if len(p) > w.Room {
		w.Cut, retained = true, p[:bytes.LastIndexByte(p[:w.Room], '\n')+1]
	}
	w.Room -= len(retained)
	w.Builder.Write(retained)
	return len(p), nil
}
