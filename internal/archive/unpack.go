package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// MaxEntries is the most that one unpacking takes. The largest images in use have about a million.
const MaxEntries = 10_000_000

// A Style says what kind of tree is unpacked.
type Style int

const (
	// Plain is files, folders and links.
	Plain Style = iota
	// Layer is an overlay's layer, whose whiteouts and opaque folders take effect and also stay.
	Layer
	// Image is an OCI layer, whose whiteouts take effect. Its owner may read and write all of it, as root could.
	Image
)

// A Target is a folder to unpack into. An entry replaces what is there, but folders merge.
type Target struct {
	Root     *beneath.Root // links on the way to an entry are followed, within this
	Style    Style
	MaxBytes int64 // of all files together; zero means no limit
	Share    bool  // link to a folder's files rather than copy them; neither may ever change
}

type unpacking struct {
	Target
	entries int
	bytes   int64
	dirs    map[string]*tar.Header // get their modes last, since one may forbid writing
	fresh   map[string]bool        // for Image: of this layer, so that its own whiteouts spare them
}

// Unpack writes the entries of source. Set-id bits, owners, devices and FIFOs are dropped.
func (t Target) Unpack(source Source) error {
	u := &unpacking{Target: t, dirs: map[string]*tar.Header{}, fresh: map[string]bool{}}
	if err := source(func(header *tar.Header, content io.Reader) error {
		if err := u.add(header, content); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
		return nil
	}); err != nil {
		return err
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.dirs))) {
		// A later entry may have put something else in its place.
		if dir, err := u.Root.OpenExact(name, unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
			if err := errors.Join(u.setAttributes(dir, u.dirs[name]), dir.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

// CleanName returns an entry's name as an absolute path, or refuses one that climbs out.
func CleanName(name string) (string, error) {
	if name = path.Clean(strings.TrimLeft(name, "/")); !filepath.IsLocal(name) {
		return "", errors.New("it leads outside the folder")
	}
	return path.Join("/", name), nil
}

func (u *unpacking) locate(name string) (string, error) {
	name, err := CleanName(name)
	if err != nil {
		return "", err
	}
	return u.Root.Resolve(name, beneath.Lookup{KeepLastLink: true})
}

func (u *unpacking) add(header *tar.Header, content io.Reader) error {
	if u.entries++; u.entries > MaxEntries {
		return fmt.Errorf("there are more than %d entries", MaxEntries)
	}
	if u.bytes += header.Size; u.MaxBytes > 0 && (header.Size > u.MaxBytes || u.bytes > u.MaxBytes) {
		return fmt.Errorf("the files have more than %d bytes together", u.MaxBytes)
	}
	name, err := u.locate(header.Name)
	if err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if name == "/" && header.Typeflag != tar.TypeDir {
		return errors.New("only a folder can be the top")
	}
	if u.Style == Image {
		if hidden, ok := strings.CutPrefix(path.Base(name), ".wh."); ok {
			return u.whiteOut(path.Dir(name), hidden)
		}
		for dir := name; dir != "/" && !u.fresh[dir]; dir = path.Dir(dir) {
			u.fresh[dir] = true
		}
	}
	parent, err := u.Root.MkdirAll(path.Dir(name), 0o755)
	if err != nil {
		return err
	}
	defer parent.Close()
	if header.Typeflag == tar.TypeDir {
		return u.addDir(parent, name, header)
	}
	if err = u.create(parent, path.Base(name), header, content); errors.Is(err, unix.EEXIST) {
		if err = RemoveAll(inside(parent, name)); err == nil {
			err = u.create(parent, path.Base(name), header, content)
		}
	}
	return err
}

// inside names the last part of name by way of its open parent, which no race can redirect.
func inside(parent *os.File, name string) string {
	return beneath.PathOf(parent) + "/" + path.Base(name)
}

func (u *unpacking) addDir(parent *os.File, name string, header *tar.Header) error {
	stat, err := u.Root.Lstat(name)
	isDir, replaces := beneath.TypeOf(stat.Mode).IsDir(), err == nil
	hides := u.Style == Layer && name != "/" && (header.PAXRecords[opaqueRecord] == "y" || replaces && !isDir)
	if replaces && (hides || !isDir) {
		if err := RemoveAll(inside(parent, name)); err != nil {
			return err
		}
		isDir = false
	}
	if u.dirs[name] = header; isDir {
		return u.Root.Chmod(name, 0o700|stat.Mode&0o777)
	}
	if err := unix.Mkdirat(int(parent.Fd()), path.Base(name), 0o700); err != nil || !hides {
		return err
	}
	return unix.Lsetxattr(inside(parent, name), opaque, []byte("y"), 0)
}

func (u *unpacking) create(parent *os.File, base string, header *tar.Header, content io.Reader) error {
	dir := int(parent.Fd())
	switch header.Typeflag {
	case tar.TypeSymlink:
		return unix.Symlinkat(header.Linkname, dir, base)
	case tar.TypeLink:
		return u.link(header.Linkname, dir, base)
	case tar.TypeChar:
		if u.Style == Layer && header.Devmajor == 0 && header.Devminor == 0 {
			return unix.Mknodat(dir, base, unix.S_IFCHR, 0)
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		if original, ok := content.(*os.File); ok && u.Share {
			return unix.Linkat(unix.AT_FDCWD, beneath.PathOf(original), dir, base, unix.AT_SYMLINK_FOLLOW)
		}
		fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), base)
		_, err = io.Copy(file, io.LimitReader(content, header.Size))
		return errors.Join(err, u.setAttributes(file, header), file.Close())
	}
	return nil
}

func (u *unpacking) link(target string, dir int, base string) error {
	target, err := u.locate(target)
	if err != nil {
		return err
	}
	from, err := u.Root.OpenExact(path.Dir(target), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer from.Close()
	return unix.Linkat(int(from.Fd()), path.Base(target), dir, base, 0)
}

func (u *unpacking) setAttributes(file *os.File, header *tar.Header) error {
	mode := uint32(header.Mode) & 0o1777
	if u.Style == Image && header.Typeflag == tar.TypeDir {
		mode |= 0o700
	} else if u.Style == Image {
		mode |= 0o600
	}
	return errors.Join(unix.Fchmod(int(file.Fd()), mode), os.Chtimes(beneath.PathOf(file), header.ModTime, header.ModTime))
}

// whiteOut removes what earlier layers have at hidden in dir, or for the opaque marker all that they have there.
func (u *unpacking) whiteOut(dir, hidden string) error {
	if hidden == "" || hidden == "." || hidden == ".." {
		return errors.New("it is a whiteout that names nothing")
	}
	if hidden == ".wh..opq" {
		entries, _ := u.Root.List(dir, nil) // none if this layer makes it
		for _, entry := range entries {
			if err := u.removeOlder(path.Join(dir, entry.Name)); err != nil {
				return err
			}
		}
		return nil
	}
	return u.removeOlder(path.Join(dir, hidden))
}

func (u *unpacking) removeOlder(name string) error {
	if u.fresh[name] {
		return u.whiteOut(name, ".wh..opq")
	}
	parent, err := u.Root.OpenExact(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if beneath.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return RemoveAll(inside(parent, name))
}

// RemoveAll is os.RemoveAll, also for folders that forbid it, as Go's module cache and an overlay's work folder do.
func RemoveAll(name string) error {
	if err := os.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // the removal says what is left
		}
		return nil
	})
	return os.RemoveAll(name)
}

// UnpackAt is Unpack into a folder of the host, which it makes.
func (t Target) UnpackAt(dir string, source Source) (err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if t.Root, err = beneath.OpenRoot(dir); err != nil {
		return err
	}
	defer t.Root.Close()
	return t.Unpack(source)
}
