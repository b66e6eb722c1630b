// Package bundle names a folder, such as a skill's or a plugin's, by one hash of
// all that it holds, and keeps copies under that name. Only a copy is ever shown
// to a sandbox, so what runs is what was checked.
package bundle

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/internal/xdg"
)

// Limits on one folder.
const (
	MaxFiles = 20_000
	MaxBytes = 512 << 20
)

// The kinds of a [File].
const (
	Plain      = "file"
	Executable = "exec"
	Link       = "link" // never followed on the host; its content is its target
)

// A File is one entry of a folder.
type File struct {
	Name string // below the folder
	Kind string
	Hash string
}

// A Bundle is a folder as it was when it was read.
type Bundle struct {
	Dir   string
	Files []File // in a fixed order
}

// Read hashes a folder, without the clutter that tools leave and the files for which omit holds. omit may be nil.
func Read(dir string, omit func(name string) bool) (Bundle, error) {
	b := Bundle{Dir: dir}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return b, err
	}
	defer root.Close()
	var size int64
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		clutter := name != "." && slices.Contains([]string{".git", "__pycache__", ".DS_Store"}, entry.Name())
		if clutter && entry.IsDir() {
			return fs.SkipDir
		} else if clutter || entry.IsDir() || omit != nil && omit(name) {
			return nil
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		if size += info.Size(); size > MaxBytes || len(b.Files) == MaxFiles {
			return fmt.Errorf("it holds more than %d files or %d MiB; move the bulk elsewhere", MaxFiles, MaxBytes>>20)
		}
		file := File{Name: name, Kind: Plain}
		if info.Mode()&fs.ModeSymlink != 0 {
			file.Kind = Link
		} else if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is neither a file nor a link; remove it", name)
		} else if info.Mode()&0o100 != 0 {
			file.Kind = Executable
		}
		file.Hash, err = hashOnce(filepath.Join(dir, name), info, func() (io.ReadCloser, error) { return file.open(root) })
		b.Files = append(b.Files, file)
		return err
	})
	if err != nil {
		return Bundle{Dir: dir}, fmt.Errorf("%s: %w", dir, err)
	}
	return b, nil
}

func (f File) open(root *os.Root) (io.ReadCloser, error) {
	if f.Kind == Link {
		target, err := root.Readlink(f.Name)
		return io.NopCloser(bytes.NewBufferString(target)), err
	}
	return root.OpenFile(f.Name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// HashFile returns the SHA-256 of a regular file.
func HashFile(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return hashOnce(path, info, func() (io.ReadCloser, error) { return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) })
}

type knownHash struct {
	inode   uint64
	changed syscall.Timespec // which no program can set back
	hash    string
}

var known sync.Map // path -> knownHash

func hashOnce(path string, info fs.FileInfo, open func() (io.ReadCloser, error)) (string, error) {
	stat := info.Sys().(*syscall.Stat_t)
	if entry, ok := known.Load(path); ok {
		if k := entry.(knownHash); k.inode == stat.Ino && k.changed == stat.Ctim {
			return k.hash, nil
		}
	}
	// A second write within the filesystem's tick could leave the same time.
	settled := time.Since(time.Unix(stat.Ctim.Unix())) > 2*time.Second
	content, err := open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	hash, err := copyHashed(io.Discard, io.LimitReader(content, info.Size()+1))
	if err == nil && settled {
		known.Store(path, knownHash{stat.Ino, stat.Ctim, hash})
	}
	return hash, err
}

// buffers cost more to make than most files do to hash.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func copyHashed(to io.Writer, from io.Reader) (string, error) {
	hash := sha256.New()
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(io.MultiWriter(to, hash), from, buffer[:])
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Without leaves out some files.
func (b Bundle) Without(names ...string) Bundle {
	b.Files = slices.DeleteFunc(slices.Clone(b.Files), func(f File) bool { return slices.Contains(names, f.Name) })
	return b
}

// Listing has a line for each file. It is what gets hashed and signed.
func (b Bundle) Listing() []byte {
	listing := []byte("mcp-runtime bundle 1\n")
	for _, f := range b.Files {
		listing = fmt.Appendf(listing, "%s %s %s\n", f.Hash, f.Kind, strconv.QuoteToASCII(f.Name))
	}
	return listing
}

// Hash is the SHA-256 of the listing.
func (b Bundle) Hash() string {
	sum := sha256.Sum256(b.Listing())
	return hex.EncodeToString(sum[:])
}

// ErrChanged means that a folder is no longer as it was read.
var ErrChanged = errors.New("it changed while it was being read; try again")

// ReadFile returns one of the files, of at most limit bytes, as it was hashed.
func (b Bundle) ReadFile(name string, limit int64) ([]byte, error) {
	i := slices.IndexFunc(b.Files, func(f File) bool { return f.Name == name })
	if i < 0 {
		return nil, &fs.PathError{Op: "read", Path: filepath.Join(b.Dir, name), Err: fs.ErrNotExist}
	}
	root, err := os.OpenRoot(b.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var content bytes.Buffer
	if err := b.Files[i].copy(&content, root, limit); int64(content.Len()) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB", filepath.Join(b.Dir, name), limit>>10)
	} else if err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

func (f File) copy(to io.Writer, root *os.Root, limit int64) error {
	from, err := f.open(root)
	if err != nil {
		return err
	}
	defer from.Close()
	hash, err := copyHashed(to, io.LimitReader(from, limit+1))
	if err == nil && hash != f.Hash {
		return fmt.Errorf("%s: %w", f.Name, ErrChanged)
	}
	return err
}

// Kept is where the copy with that hash is, if one was ever made.
func Kept(dirs xdg.Dirs, hash string) string {
	return filepath.Join(dirs.State, "bundles", filepath.Base(hash))
}

// Keep makes a copy unless there is one, and returns its real path.
func (b Bundle) Keep(dirs xdg.Dirs) (string, error) {
	kept := Kept(dirs, b.Hash())
	if real, err := filepath.EvalSymlinks(kept); err == nil {
		return real, nil
	}
	if err := errors.Join(xdg.MakePrivate(dirs.State), xdg.MakePrivate(filepath.Dir(kept))); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(kept), ".new-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := b.copyTo(draft); err != nil {
		return "", fmt.Errorf("%s: %w", b.Dir, err)
	}
	if err := os.Rename(draft, kept); err != nil && !errors.Is(err, fs.ErrExist) { // else another process was quicker
		return "", err
	}
	return filepath.EvalSymlinks(kept)
}

func (b Bundle) copyTo(dir string) error {
	from, err := os.OpenRoot(b.Dir)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer to.Close()
	for _, f := range b.Files {
		if err := to.MkdirAll(filepath.Dir(f.Name), 0o755); err != nil {
			return err
		}
		if err := f.copyTo(to, from); err != nil {
			return err
		}
	}
	return to.Chmod(".", 0o755) // a sandbox's user need not be ours
}

func (f File) copyTo(to, from *os.Root) error {
	mode := fs.FileMode(0o644)
	switch f.Kind {
	case Link:
		var target bytes.Buffer
		if err := f.copy(&target, from, syscall.PathMax); err != nil {
			return err
		}
		return to.Symlink(target.String(), f.Name)
	case Executable:
		mode = 0o755
	}
	file, err := to.OpenFile(f.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(f.copy(file, from, MaxBytes), file.Close())
}
