package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// addLayered mounts the last of trees, which takes the changes, over the others.
func (f *filesystem) addLayered(mount Mount, trees []*os.File) error {
	var dirs []string
	for _, tree := range trees {
		dir, err := f.stage(tree)
		if err != nil {
			return err
		}
		dirs = append(dirs, dir)
	}
	lower, layer := dirs[:len(dirs)-1], dirs[len(dirs)-1]
	if len(lower) == 0 {
		if err := os.MkdirAll(layer+"/upper", 0o755); err != nil {
			return err
		}
		return f.bindOwn(layer+"/upper", mount.Path, inert)
	}
	point, err := f.layeredPoint(mount.Path, trees[0])
	if err != nil {
		return err
	}
	defer point.Close()
	if err := mountOverlay(point, strings.Join(lower, ":"), layer); err != nil {
		return fmt.Errorf("%w; layers cannot lie on overlayfs or NFS, so set XDG_STATE_HOME to a folder on a local disk or a volume", err)
	}
	if mount.Writable {
		return nil
	}
	top, err := f.view.OpenExact(mount.Path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer top.Close()
	return unix.MountSetattr(int(top.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly})
}

func (f *filesystem) layeredPoint(path string, like *os.File) (*os.File, error) {
	if path == "/" {
		return os.OpenFile(f.own+skeletonDir, unix.O_PATH, 0)
	}
	return f.openPoint(like, path)
}

// cloneMount returns a detached copy of the one mount at path, without those on top of its files.
func (f *filesystem) cloneMount(path string, isReadOnly bool) (*os.File, error) {
	top, err := f.view.OpenExact(path, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	fd, err := unix.OpenTree(int(top.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	tree := os.NewFile(uintptr(fd), path)
	attr := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	if isReadOnly {
		attr.Attr_set = readOnly
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// makeMovable readies dir for a rename. An unprivileged overlay answers EXDEV for
// a folder of a lower layer, which git and dpkg take for a failure, so it is
// rebuilt in the upper one. If that fails, the caller gets its EXDEV.
func (f *filesystem) makeMovable(dir string) {
	stat, err := f.view.Lstat(dir)
	if err != nil || !beneath.TypeOf(stat.Mode).IsDir() {
		return
	}
	parent, err := f.view.OpenExact(path.Dir(dir), unix.O_PATH)
	if err != nil {
		return
	}
	defer parent.Close()
	var filesystem unix.Statfs_t
	if unix.Fstatfs(int(parent.Fd()), &filesystem) != nil || filesystem.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return
	}
	root, err := os.OpenRoot(beneath.PathOf(parent))
	if err != nil {
		return
	}
	defer root.Close()
	// Any change brings it into the upper layer. One that is also in a lower layer then reports a single link.
	name, rebuilt := path.Base(dir), ".mcp-runtime-moving"
	if f.view.Chmod(dir, stat.Mode&0o7777) != nil {
		return
	}
	if stat, err = f.view.Lstat(dir); err != nil || stat.Nlink != 1 || root.Mkdir(rebuilt, 0o700) != nil {
		return
	}
	if linkTree(root, name, rebuilt) != nil {
		_ = root.RemoveAll(rebuilt) // only second names
	} else if root.RemoveAll(name) == nil {
		_ = root.Rename(rebuilt, name) // if not, the files are under the other name
	}
}

// linkTree gives everything in the folder from a second name in the folder to.
func linkTree(root *os.Root, from, to string) error {
	dir, err := root.Open(from)
	if err != nil {
		return err
	}
	var place unix.Statx_t
	err = unix.Statx(int(dir.Fd()), "", unix.AT_EMPTY_PATH, 0, &place)
	info, statErr := dir.Stat()
	entries, readErr := dir.ReadDir(0)
	if err = errors.Join(err, statErr, readErr, dir.Close()); err != nil {
		return err
	} else if place.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return unix.EBUSY
	}
	for _, entry := range entries {
		from, to := from+"/"+entry.Name(), to+"/"+entry.Name()
		if entry.Type() != fs.ModeDir {
			err = root.Link(from, to)
		} else if err = root.Mkdir(to, 0o700); err == nil {
			err = linkTree(root, from, to)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(root.Chmod(to, info.Mode()), root.Chtimes(to, info.ModTime(), info.ModTime()))
}
