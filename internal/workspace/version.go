package workspace

import (
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

// A Kind is the type of what is at a path.
type Kind string

const (
	Absent  Kind = ""
	File    Kind = "file"
	Link    Kind = "link"
	Dir     Kind = "dir"
	Fifo    Kind = "fifo"
	Special Kind = "special" // a socket or a device, which is never restored
	Unknown Kind = "unknown" // could not be inspected, or another program replaced it first
)

// A FileID identifies an inode by its number and its birth time, since numbers are reused.
type FileID [2]uint64

// IsZero reports whether the identity was not recorded.
func (id FileID) IsZero() bool { return id == FileID{} }

// An Owner is a user ID and a group ID.
type Owner [2]uint32

// A Version is the state of a path at one moment.
type Version struct {
	Kind    Kind   `json:"kind,omitempty"`
	Mode    uint32 `json:"mode,omitempty"` // permissions
	Size    int64  `json:"size,omitempty"`
	ModTime int64  `json:"mtime_ns,omitempty"`
	Target  Name   `json:"target,omitempty"` // of a link
	Hash    string `json:"hash,omitempty"`   // SHA-256; large and regenerable files may have none

	content.Ref

	// ID is zero in format 1 and for content that a tool is about to write. Then Owner and Xattrs are unspecified.
	ID     FileID         `json:"id,omitzero"`
	Links  uint32         `json:"links,omitempty"` // a file's number of names, if more than one
	Owner  *Owner         `json:"owner,omitempty"` // nil for this process's user and group
	Xattrs beneath.Xattrs `json:"xattrs,omitempty"`

	// Restores is the inode that an undo recreated as this one.
	Restores FileID `json:"restores,omitzero"`
	// IndexDigest identifies a git index by its entries; see [gitrepo.DigestIndex].
	IndexDigest string `json:"index_digest,omitempty"`

	changeTime int64  // st_ctime in nanoseconds
	data       []byte // the content, while an edit or a merge has it in memory
}

// Same reports whether both have the same kind, content and permissions.
func (v Version) Same(other Version) bool { return v.hasSameContent(other) && v.hasSameMetadata(other) }

func (v Version) hasSameMetadata(other Version) bool {
	return v.Mode == other.Mode && (v.ID.IsZero() || other.ID.IsZero() || v.Xattrs.Equal(other.Xattrs))
}

func (v Version) hasSameContent(other Version) bool {
	switch {
	case v.Kind != other.Kind || v.Kind == Unknown || v.Target != other.Target:
		return false
	case v.Kind != File || v.Size == 0 && other.Size == 0:
		return true
	case v.IndexDigest != "" && other.IndexDigest != "":
		return v.IndexDigest == other.IndexDigest
	case v.Hash != "" && other.Hash != "":
		return v.Hash == other.Hash
	}
	return v.Size == other.Size && v.ModTime == other.ModTime
}

// isComparedByContent reports whether hasSameContent relies on more than size and time.
func (v Version) isComparedByContent(other Version) bool {
	return v.Size == 0 || v.Hash != "" && other.Hash != "" || v.IndexDigest != "" && other.IndexDigest != ""
}

// A revision identifies the content of an inode between two writes.
type revision struct {
	id            FileID
	size, modTime int64
}

func (v Version) revision() revision { return revision{v.ID, v.Size, v.ModTime} }

// originalID is the same before a file is deleted and after an undo has recreated it.
func (v Version) originalID() FileID {
	if v.Restores.IsZero() {
		return v.ID
	}
	return v.Restores
}

// hasContent is true for the kinds that a diff can show.
func (v Version) hasContent() bool { return v.Kind == File || v.Kind == Link }

// needsContent reports whether v is a file whose bytes were not stored.
func (v Version) needsContent() bool { return v.Kind == File && v.Size > 0 && v.Pack == "" }

// copyContentFrom makes v refer to the content of other, which has the same bytes.
func (v *Version) copyContentFrom(other Version) {
	v.Ref, v.Hash, v.IndexDigest, v.data = other.Ref, other.Hash, other.IndexDigest, other.data
}

func (v Version) item() content.Item {
	return content.Item{Ref: v.Ref, Size: v.Size, Hash: v.Hash, ModTime: v.ModTime}
}

// A Name is a path relative to the workspace. One that is not UTF-8 is stored quoted, since JSON would alter it.
type Name string

// rootName is the name of the workspace's own directory.
const rootName Name = "."

func (n Name) parent() Name { return Name(path.Dir(string(n))) }

// contains reports whether other is n or lies under it.
func (n Name) contains(other Name) bool {
	return n == rootName || beneath.Contains(string(n), string(other))
}

// gitDir returns the .git directory that contains n, or "".
func (n Name) gitDir() Name {
	if !strings.Contains(string(n), ".git") {
		return ""
	}
	if before, _, found := strings.Cut("/"+string(n)+"/", "/.git/"); found {
		return Name(strings.TrimPrefix(before+"/.git", "/"))
	}
	return ""
}

func (n Name) isGitIndex() bool { return strings.HasSuffix(string(n), "/index") && n.gitDir() != "" }

func (n Name) isGitObject() bool {
	dir := n.gitDir()
	return dir != "" && strings.Contains(string(n[len(dir):]), "/objects/")
}

func (n Name) MarshalText() ([]byte, error) {
	if !utf8.ValidString(string(n)) || strings.HasPrefix(string(n), `"`) {
		return []byte(strconv.Quote(string(n))), nil
	}
	return []byte(n), nil
}

func (n *Name) UnmarshalText(text []byte) (err error) {
	name := string(text)
	if strings.HasPrefix(name, `"`) {
		name, err = strconv.Unquote(name)
	}
	*n = Name(name)
	return err
}
