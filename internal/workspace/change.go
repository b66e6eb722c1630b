package workspace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mcp-runtime/internal/printable"
)

// A Writer is a process, other than the command itself, that may have written a file while the command had it open.
type Writer string

const (
	SessionWriter  Writer = "session" // another command or job of the same session
	ExternalWriter Writer = "external"
)

// A Change is one path before and after. A rename is two changes whose versions have the same [FileID].
type Change struct {
	Path        Name    `json:"path"`
	Old         Version `json:"old,omitzero"`
	New         Version `json:"new,omitzero"`
	Ignored     bool    `json:"ignored,omitempty"`      // by git, or hidden by the rules: undone, but in no diff
	Regenerable bool    `json:"regenerable,omitempty"`  // a build, an install or a cache can produce it again
	OtherWriter Writer  `json:"other_writer,omitempty"` // if set, New may contain that writer's work
	At          int64   `json:"at_ns,omitempty"`        // orders the changes of a job among those of calls

	// MovedIDs are the inodes with the user's content that were renamed to Path, or replaced by one that was. It omits New's.
	MovedIDs []FileID `json:"moved_ids,omitempty"`
}

// IsDir reports whether the path is a directory before or after the change.
func (c Change) IsDir() bool { return c.Old.Kind == Dir || c.New.Kind == Dir }

// IsInGitDir reports whether the path is or lies in a .git directory.
func (c Change) IsInGitDir() bool { return c.Path.gitDir() != "" }

// isNoOp reports whether undoing the change would have no effect.
func (c Change) isNoOp() bool {
	if !c.Old.Same(c.New) {
		return false
	}
	isReplaced := c.Old.Kind == File && !c.Old.ID.IsZero() && !c.New.ID.IsZero() && c.Old.originalID() != c.New.originalID()
	return !isReplaced || c.Old.isComparedByContent(c.New) && c.Old.Links+c.New.Links == 0
}

func comparePaths(a, b Change) int { return compareNames(a.Path, b.Path) }

// compareNames orders each directory before everything in it.
func compareNames(a, b Name) int {
	if (a == rootName) != (b == rootName) {
		return map[bool]int{true: -1, false: 1}[a == rootName]
	}
	return cmp.Compare(a, b)
}

// combine joins successive changes to a path, and sorts by path. Two changes
// stay separate if another program changed the path between them, or during the first.
func combine(changes []Change) []Change {
	combined := make([]Change, 0, len(changes))
	lastIndex := make(map[Name]int, len(changes))
	for _, change := range changes {
		index, exists := lastIndex[change.Path]
		if !exists || !combined[index].New.Same(change.Old) || combined[index].OtherWriter == ExternalWriter {
			lastIndex[change.Path] = len(combined)
			combined = append(combined, change)
			continue
		}
		joined := &combined[index]
		joined.New = change.New
		joined.Ignored = joined.Ignored && change.Ignored
		joined.Regenerable = joined.Regenerable && change.Regenerable
		if joined.OtherWriter != ExternalWriter {
			joined.OtherWriter = cmp.Or(change.OtherWriter, joined.OtherWriter)
		}
	}
	combined = slices.DeleteFunc(combined, Change.isNoOp)
	slices.SortStableFunc(combined, comparePaths)
	return combined
}

// Net returns one change for each path, from its first version to its last, sorted by path.
func Net(changes []Change) (net []Change) {
	for _, change := range combine(changes) {
		if last := len(net) - 1; last >= 0 && net[last].Path == change.Path {
			net[last].New = change.New
			net[last].Ignored = net[last].Ignored && change.Ignored
		} else {
			net = append(net, change)
		}
	}
	return slices.DeleteFunc(net, Change.isNoOp)
}

func namesOf(changes []Change) []Name {
	names := make([]Name, len(changes))
	for index, change := range changes {
		names[index] = change.Path
	}
	return names
}

// listNames names the first few paths and counts the rest.
func listNames(names []Name) string {
	const maxListed = 10
	var listed []string
	for _, name := range names[:min(maxListed, len(names))] {
		listed = append(listed, printable.Line(string(name)))
	}
	if len(names) > maxListed {
		listed = append(listed, fmt.Sprintf("and %d more", len(names)-maxListed))
	}
	return strings.Join(listed, ", ")
}
