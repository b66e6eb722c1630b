package workspace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"mcp-runtime/internal/history"
)

// patchVersion is the format of a stored patch, and of the packs that it refers to. Format 1 is a subset.
const patchVersion = 2

// The sources of a patch.
const (
	ByCommand   = "command"
	ByEdit      = "edit"
	ByFormatter = "formatter"
	ByUndo      = "undo"
	ByApproval  = "approval"
	ByUpload    = "upload"
	ByRecovery  = "recovery"
)

var errNewerFormat = errors.New("upgrade mcp-runtime")

// A Patch is everything that one step of a call changed.
type Patch struct {
	Version int      `json:"version"`
	Changes []Change `json:"changes"`

	// An undo that left part of a call in force lists the paths that it reverted.
	Reverted []Name `json:"reverted,omitempty"`
	// Time makes a patch with no changes unique.
	Time int64 `json:"time_ns,omitempty"`
}

// isIncidental reports whether a command only created or refreshed regenerable content, as any test run does.
func isIncidental(changes []Change) bool {
	parents := map[Name]bool{}
	for _, change := range changes {
		parents[change.Path.parent()] = true
	}
	isCreated := func(c Change) bool { return c.New.Kind != Absent }
	isSignificant := func(c Change) bool { return !c.Regenerable && (c.Old.Kind != Absent || !parents[c.Path]) }
	return !slices.ContainsFunc(changes, isSignificant) && slices.ContainsFunc(changes, isCreated)
}

// isSignificant reports whether a person could mean recorded by "the last change".
func (s *Store) isSignificant(recorded history.Patch) bool {
	if !recorded.Incidental {
		return true
	}
	// Format 1 marks every patch of ignored files as incidental, the user's too.
	patch, _ := s.loadPatch(recorded.Hash) // one that cannot be read stays incidental
	return patch.Version == 1 && slices.ContainsFunc(patch.Changes, func(c Change) bool {
		return c.Old.Kind != Absent && !c.IsInGitDir() && !hasGeneratedDirName(c.Path)
	})
}

// savePatch stores patch, and returns its entry for the history.
func (s *Store) savePatch(source string, patch Patch) (history.Patch, error) {
	patch.Version = patchVersion
	data, err := json.Marshal(patch)
	if err != nil {
		return history.Patch{}, err
	}
	saved := history.Patch{Source: source, Files: len(patch.Changes), Incidental: source == ByCommand && isIncidental(patch.Changes)}
	err = s.contents.RetryWithReserve(func() (err error) {
		saved.Hash, err = s.blobs.PutNew(data)
		return err
	})
	return saved, err
}

func decodePatch(data []byte) (patch Patch, err error) {
	err = json.Unmarshal(data, &patch)
	if patch.Version > patchVersion {
		return patch, fmt.Errorf("it has format %d; %w", patch.Version, errNewerFormat)
	} else if err != nil {
		return patch, err
	}
	// Format 1 has a change with no path in an otherwise empty patch.
	patch.Changes = slices.DeleteFunc(patch.Changes, func(c Change) bool { return c.Path == "" })
	for index := range patch.Changes {
		if err := patch.Changes[index].normalizePath(); err != nil {
			return patch, err
		}
	}
	return patch, nil
}

// normalizePath rejects a path outside the workspace, as a patch from an archive could contain.
func (c *Change) normalizePath() error {
	if path.IsAbs(string(c.Path)) && c.Old.Kind == Dir && c.New.Kind == Dir {
		c.Path = rootName // format 1 names the workspace's own directory by its absolute path
	}
	if c.Path != rootName && path.Clean("/"+string(c.Path)) != "/"+string(c.Path) {
		return fmt.Errorf("path %q is outside the workspace", c.Path)
	}
	return nil
}

func (s *Store) loadPatch(hash string) (patch Patch, err error) {
	data, err := s.blobs.Get(hash)
	if err == nil && history.Hash(data) != hash {
		err = errors.New("its blob is damaged")
	}
	if err == nil {
		patch, err = decodePatch(data)
	}
	if err != nil {
		return patch, fmt.Errorf("read patch %.12s: %w", hash, err)
	}
	return patch, nil
}

// Load returns the changes of patches in the order in which they were made.
func (s *Store) Load(patches []history.Patch) ([]Change, error) {
	return s.loadFiltered(patches, func(string, Change) bool { return true })
}

func (s *Store) loadFiltered(patches []history.Patch, include func(patchHash string, change Change) bool) (changes []Change, err error) {
	for _, recorded := range patches {
		patch, err := s.loadPatch(recorded.Hash)
		if err != nil {
			return nil, err
		}
		changes = append(changes, slices.DeleteFunc(patch.Changes, func(c Change) bool { return !include(recorded.Hash, c) })...)
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(a.At, b.At) })
	s.completeOldVersions(changes)
	return changes, nil
}

// completeOldVersions adds what was not worth storing or computing when the changes were made:
// the content of a file that was only renamed, if another change has it, and the hash of a
// linked file that may equal the path's other versions or a created file.
func (s *Store) completeOldVersions(changes []Change) {
	type pathAndSize struct {
		path Name // empty for any created file
		size int64
	}
	stored, hashed := map[revision]*Version{}, map[pathAndSize]bool{}
	isMissingContent := slices.ContainsFunc(changes, func(c Change) bool { return c.Old.needsContent() })
	for index := range changes {
		change := &changes[index]
		for _, version := range []*Version{&change.Old, &change.New} {
			if isMissingContent && version.Pack != "" && !version.ID.IsZero() {
				stored[version.revision()] = version
			}
		}
		if change.New.Hash != "" {
			hashed[pathAndSize{change.Path, change.New.Size}] = true
			if change.Old.Kind == Absent {
				hashed[pathAndSize{size: change.New.Size}] = true
			}
		}
	}
	for index := range changes {
		change := &changes[index]
		old := &change.Old
		if source := stored[old.revision()]; source != nil && old.needsContent() {
			old.copyContentFrom(*source)
		}
		mayBeRenamed := !change.Ignored && change.New.Kind == Absent && hashed[pathAndSize{size: old.Size}]
		if mayBeRenamed || hashed[pathAndSize{change.Path, old.Size}] {
			s.addHash(old)
		}
	}
}
