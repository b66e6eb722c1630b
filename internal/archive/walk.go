// Package archive moves trees of files: from a folder or a tar stream, to a
// folder or a tar stream. No name or link leads outside the folder.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// opaque marks a folder of an overlay's layer that hides the same folder in those below.
const (
	opaque       = "user.overlay.opaque"
	opaqueRecord = "SCHILY.xattr." + opaque
)

// A Source gives each entry to visit, parents first. Only a regular file has content.
type Source func(visit Visit) error

// A Visit takes one entry.
type Visit func(header *tar.Header, content io.Reader) error

// Tar reads a tar stream.
func Tar(stream io.Reader) Source {
	return func(visit Visit) error {
		for reader := tar.NewReader(stream); ; {
			header, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("read the tar stream: %w", err)
			}
			if err := visit(header, reader); err != nil {
				return err
			}
		}
	}
}

// Pack adds the entries to a tar stream, with their names beneath prefix.
func (source Source) Pack(writer *tar.Writer, prefix string) error {
	return source(func(header *tar.Header, content io.Reader) error {
		header.Name, header.Format = path.Join(prefix, header.Name), tar.FormatPAX // which keeps nanoseconds
		if err := writer.WriteHeader(header); err != nil || content == nil {
			return err
		}
		if _, err := io.CopyN(writer, content, header.Size); err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
		return nil
	})
}

// A Folder is a tree to read. Sockets, FIFOs and devices are left out, but not an overlay's whiteouts.
type Folder struct {
	Root *beneath.Root
	Path string

	// Skip, if not nil, says which names to leave out.
	Skip func(name string) bool
	// Unreadable, if not nil, is told of what may not be read, which is then left out rather than an error.
	Unreadable func(name string)
	// Unlock makes what its owner may not read readable for as long as that takes.
	Unlock bool
}

// Entries is a [Source], in which the folder itself is ".".
func (f Folder) Entries(visit Visit) error { return f.walk(".", visit) }

func (f Folder) walk(name string, visit Visit) error {
	if f.Skip != nil && f.Skip(name) {
		return nil
	}
	full := path.Join(f.Path, name)
	stat, err := f.Root.Lstat(full)
	if err != nil {
		return f.excuse(name, err)
	}
	header := &tar.Header{Name: name, Mode: int64(stat.Mode & 0o7777), ModTime: time.Unix(stat.Mtim.Unix())}
	kind := beneath.TypeOf(stat.Mode)
	if needed := map[fs.FileMode]uint32{0: 0o400, fs.ModeDir: 0o500}[kind]; f.Unlock && stat.Mode&needed != needed && f.Root.Chmod(full, stat.Mode|needed) == nil {
		defer f.Root.Chmod(full, stat.Mode) //nolint:errcheck // it has just worked
	}
	switch kind {
	case fs.ModeDir:
		return f.walkDir(header, visit)
	case fs.ModeSymlink:
		if header.Linkname, err = f.Root.Readlink(full); err != nil {
			return f.excuse(name, err)
		}
		header.Typeflag = tar.TypeSymlink
		return visit(header, nil)
	case 0:
		file, opened, err := f.Root.OpenRegular(full)
		if err != nil {
			return f.excuse(name, err)
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, opened.Size
		return visit(header, file)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0 {
		header.Typeflag = tar.TypeChar
		return visit(header, nil)
	}
	return nil
}

func (f Folder) walkDir(header *tar.Header, visit Visit) error {
	name := header.Name
	header.Typeflag = tar.TypeDir
	entries, err := f.Root.List(path.Join(f.Path, name), func(fd int) {
		var value [1]byte
		if _, err := unix.Fgetxattr(fd, opaque, value[:]); err == nil && value[0] == 'y' {
			header.PAXRecords = map[string]string{opaqueRecord: "y"}
		}
	})
	if err != nil {
		return f.excuse(name, err)
	}
	if err := visit(header, nil); err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b beneath.Entry) int { return strings.Compare(a.Name, b.Name) })
	for _, entry := range entries {
		if err := f.walk(path.Join(name, entry.Name), visit); err != nil {
			return err
		}
	}
	return nil
}

// excuse passes over what has gone since its folder was listed.
func (f Folder) excuse(name string, err error) error {
	switch {
	case name == ".":
		return err
	case beneath.Missing(err):
		return nil
	case errors.Is(err, fs.ErrPermission) && f.Unreadable != nil:
		f.Unreadable(name)
		return nil
	}
	return err
}
