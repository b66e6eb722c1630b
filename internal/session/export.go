package session

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/layers"
	"mcp-runtime/internal/xdg"
)

// MaxArchiveBytes bounds what one archive may unpack to.
const MaxArchiveBytes = 128 << 30

// exported are the parts of a session's folder that go into its archive, beside session.json and layers/.
var exported = []string{"history.jsonl", "blobs", "packs", "output"}

// Export writes the session as a gzipped tar. An image is named by its digest, and left out. The caller holds the turn.
func (s *Session) Export(out io.Writer) error {
	store, err := s.manager.layers()
	if err != nil {
		return err
	}
	holder, err := os.MkdirTemp(s.Dir, "export-")
	if err != nil {
		return err
	}
	var frozen stored
	defer func() { _ = s.manager.discard(holder, frozen.Disk) }() // gc takes what is left
	compressed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)     // a valid level
	writer := tar.NewWriter(compressed)
	if err := s.whileFrozen(holder, func(now stored) error {
		frozen = now
		frozen.Dir, frozen.Token, frozen.Allowed = holder, "", nil
		if err := errors.Join(store.Hold(holder, frozen.Disk.IDs()...), frozen.write()); err != nil {
			return err
		}
		return errors.Join(packFiles(writer, holder, "session.json"), packFiles(writer, s.Dir, exported...))
	}); err != nil {
		return err
	}
	for _, id := range frozen.Disk.IDs() {
		if id != frozen.Disk.Bases["/"] {
			if err := store.Contents(id).Pack(writer, "layers/"+id); err != nil {
				return err
			}
		}
	}
	return errors.Join(writer.Close(), compressed.Close())
}

func packFiles(writer *tar.Writer, dir string, names ...string) error {
	root, err := beneath.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return archive.Source(archive.Folder{Root: root, Path: "/", Skip: func(name string) bool {
		top, _, _ := strings.Cut(name, "/")
		return name != "." && !slices.Contains(names, top)
	}}.Entries).Pack(writer, "")
}

// Restore stores an exported session under key, or under its own name if key has none. Its
// workspace stays where it was if a harness may open that, and else becomes this server's.
func (m *Manager) Restore(in io.Reader, key call.SessionKey) (_ Info, err error) {
	store, err := m.layers()
	if err != nil {
		return Info{}, err
	}
	scratch, err := store.Draft()
	if err != nil {
		return Info{}, err
	}
	defer scratch.Close()
	s, err := unpackSession(in, scratch.Dir)
	if err != nil {
		return Info{}, fmt.Errorf("this is no whole archive from `mcp-runtime export`: %w", err)
	}
	if key.Name = cmp.Or(key.Name, s.Name); len(key.Name) > MaxNameBytes {
		return Info{}, fmt.Errorf("a session's name may have at most %d bytes", MaxNameBytes)
	}
	place := Locate(m.options.Dirs, m.options.Workspace, key)
	if err := errors.Join(xdg.MakePrivate(filepath.Dir(place.Dir)), os.Mkdir(place.Dir, 0o700)); errors.Is(err, os.ErrExist) {
		return Info{}, fmt.Errorf("there is a session %q already; give another name", key.Name)
	} else if err != nil {
		return Info{}, err
	}
	defer func() {
		if err != nil {
			_ = archive.RemoveAll(place.Dir) // gc takes its layers
		}
	}()
	if !m.mayKeepWorkspace(s) {
		s.moveTo(m.options.Workspace)
	}
	// Approvals, tokens and skills were somebody else's, and so was the host that had the work applied.
	s = stored{
		ID: place.ID, Name: key.Name, Caller: key.Caller, Workspace: s.Workspace, Profile: s.Profile, Created: s.Created, Dir: place.Dir,
		Sandbox: "the session was exported", Shell: s.Shell, Jobs: s.Jobs, Outputs: s.Outputs, Task: s.Task, Disk: s.Disk,
	}
	s.Disk.Since = max(s.Disk.Since, 0)
	s.Disk.Changed, s.Disk.Unsettled, s.Disk.Applied = false, false, s.Disk.Since
	if s.Mode != Staged {
		s.Mode = ReadOnly // its patches were made to other files than this host has
	}
	if err := adoptFiles(scratch.Dir, place.Dir); err != nil {
		return Info{}, err
	}
	// New names, or an archive could pass its files off as a layer that other sessions share.
	adopt := func(id string) string {
		fresh, failed := store.Adopt(place.Dir, scratch.Dir, "layers/"+filepath.Base(id))
		err = errors.Join(err, failed)
		return fresh
	}
	delete(s.Disk.Bases, "/")
	for part, id := range s.Disk.Bases {
		s.Disk.Bases[part] = adopt(id)
	}
	for i, id := range s.Disk.Sealed {
		s.Disk.Sealed[i] = adopt(id)
	}
	if err == nil {
		err = errors.Join(store.Sync(), s.write())
	}
	return s.Info, err
}

func unpackSession(in io.Reader, dir string) (s stored, err error) {
	stream, err := gzip.NewReader(in)
	if err != nil {
		return s, err
	}
	if err := (archive.Target{Style: archive.Layer, MaxBytes: MaxArchiveBytes}).UnpackAt(dir, archive.Tar(stream)); err != nil {
		return s, err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, 1<<20)); err != nil { // the checksum comes last
		return s, err
	}
	const largest = 256 << 20
	data, _, err := beneath.Host().ReadFile(storedFile(dir), largest)
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err == nil && (s.Version > storeVersion || len(s.Disk.Sealed) > 2*layers.MaxSealed) {
		err = fmt.Errorf("it has format %d; upgrade mcp-runtime", s.Version)
	}
	return s, err
}

func (m *Manager) mayKeepWorkspace(s stored) bool {
	if s.Task == nil {
		return false
	} else if s.Task.InImage {
		return s.Task.Image != "" && canBeWorkdir(s.Workspace)
	}
	loaded, _ := m.options.Config.Current() // the last good one will do
	real, err := m.taskWorkspace(s.Workspace, loaded)
	return err == nil && real == s.Workspace
}

func (s *stored) moveTo(workspace string) {
	if s.Shell != nil && beneath.Contains(s.Workspace, s.Shell.Dir) {
		s.Shell.Dir = filepath.Join(workspace, strings.TrimPrefix(s.Shell.Dir, s.Workspace))
	}
	if s.Workspace = workspace; s.Task != nil {
		s.Task.InImage = false
	}
}

// adoptFiles takes only regular files and folders, so that no link reaches the session's own folder.
func adoptFiles(from, to string) error {
	source := archive.Folder{Root: beneath.Host(), Path: from, Skip: func(name string) bool {
		top, _, _ := strings.Cut(name, "/")
		// A change that was under way would be taken back, in this host's files.
		return name != "." && !slices.Contains(exported, top) || top == "packs" && strings.HasSuffix(name, ".json")
	}}
	return archive.Target{Share: true}.UnpackAt(to, func(visit archive.Visit) error {
		return source.Entries(func(header *tar.Header, content io.Reader) error {
			if header.Name == "." || header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeReg {
				return nil
			}
			return visit(header, content)
		})
	})
}
