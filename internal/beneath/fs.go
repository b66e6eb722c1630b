package beneath

import (
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// FS returns the folder dir as an [fs.FS] whose links are followed within the
// root. It opens only folders and regular files, so no read blocks or is endless.
func (r *Root) FS(dir string) fs.FS { return folderFS{r, dir} }

type folderFS struct {
	root *Root
	dir  string
}

func (f folderFS) Open(name string) (fs.File, error) {
	if info, err := f.Stat(name); err != nil {
		return nil, err
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	}
	file, err := f.root.Open(path.Join(f.dir, name), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f folderFS) Stat(name string) (fs.FileInfo, error)  { return f.stat(name, 0) }
func (f folderFS) Lstat(name string) (fs.FileInfo, error) { return f.stat(name, unix.O_NOFOLLOW) }

func (f folderFS) ReadLink(name string) (string, error) {
	return f.root.Readlink(path.Join(f.dir, name))
}

func (f folderFS) stat(name string, flag int) (fs.FileInfo, error) {
	file, err := f.root.Open(path.Join(f.dir, name), unix.O_PATH|flag)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}
