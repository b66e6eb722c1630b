package supervisor

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// pinsDir is in the commands' tree, where they cannot enter it.
const pinsDir = "/.pins"

// cover mounts over what is at a path, even a link. It never makes a mount
// point, which in the workspace would be a stray file on the host.
func (f *filesystem) cover(mount Mount) error {
	point, err := f.view.OpenExact(mount.Path, unix.O_PATH|unix.O_NOFOLLOW)
	if err == nil {
		defer point.Close()
		switch mount.Kind {
		case Pin:
			err = f.pin(mount.Path, point)
		case Hide:
			err = f.hide(point, mount.Like)
		default:
			err = f.mountCopy(int(point.Fd()), "", point)
		}
	}
	if beneath.Missing(err) || errors.Is(err, unix.ELOOP) {
		return nil // it has gone meanwhile
	}
	return err
}

// mountCopy mounts a read-only copy of source on point.
func (f *filesystem) mountCopy(dir int, source string, point *os.File) error {
	tree, err := CloneTree(dir, source, readOnly)
	if err != nil {
		return err
	}
	if err := moveMount(tree, point); err != nil || f.own != "" || strings.HasPrefix(point.Name(), pinsDir) {
		tree.Close()
		return err
	}
	// When the host renames the file, the mount goes with it. This finds it again.
	f.covers[point.Name()].Close()
	f.covers[point.Name()] = tree
	return nil
}

func (f *filesystem) hide(point *os.File, like Likeness) error {
	info, err := point.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return f.mountCopy(unix.AT_FDCWD, f.own+hiddenDir, point)
	case like == Likeness{}:
		return f.mountCopy(unix.AT_FDCWD, f.own+hiddenFile, point)
	}
	f.dirs++
	standIn, mode := f.own+hiddenFile+strconv.Itoa(f.dirs), os.FileMode(0)
	if like.Executable {
		mode = 0o100
	}
	modified := time.Unix(like.ModSeconds, 0)
	if err := errors.Join(os.WriteFile(standIn, nil, 0), os.Truncate(standIn, like.Size), os.Chmod(standIn, mode), os.Chtimes(standIn, modified, modified)); err != nil {
		return err
	}
	return f.mountCopy(unix.AT_FDCWD, standIn, point)
}

// pin makes a folder a mount point by way of a second view of it. The kernel
// then refuses to rename it by any path, while files still move in and out:
// mounting on the folder itself would fail `git mv` with EXDEV.
func (f *filesystem) pin(path string, folder *os.File) error {
	f.dirs++
	place := pinsDir + "/" + strconv.Itoa(f.dirs)
	if err := os.Mkdir(f.own+skeletonDir+pinsDir, 0); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	// The folder's own mounts need not come along, but the host's cannot be left out.
	fd, err := unix.OpenTree(int(folder.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	second := os.NewFile(uintptr(fd), path)
	if err != nil {
		second, err = CloneTree(int(folder.Fd()), "", readOnly)
	} else {
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly, Propagation: unix.MS_PRIVATE})
	}
	defer second.Close()
	if err == nil {
		err = f.attach(second, place)
	}
	if err != nil {
		return err
	}
	f.pins[path] = place
	return f.cover(Mount{Kind: Hide, Path: place})
}

func (f *filesystem) uncover(mount Mount) {
	if tree := f.covers[mount.Path]; tree != nil && (mount.Kind == Hide || mount.Kind == Protect) {
		_ = unix.Unmount(beneath.PathOf(tree), unix.MNT_DETACH) // gone already if the host replaced the file
		tree.Close()
		delete(f.covers, mount.Path)
		return
	}
	paths := []string{mount.Path}
	if mount.Kind == Pin {
		place, pinned := f.pins[mount.Path]
		if !pinned {
			return
		}
		delete(f.pins, mount.Path)
		paths = []string{place, place}
	}
	for _, path := range paths {
		if point, err := f.view.OpenExact(path, unix.O_PATH|unix.O_NOFOLLOW); err == nil {
			_ = unix.Unmount(beneath.PathOf(point), unix.MNT_DETACH) // gone already if the host deleted the folder
			point.Close()
		}
	}
}
