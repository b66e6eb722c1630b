package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/wire"
)

const (
	readOnly = unix.MOUNT_ATTR_RDONLY
	inert    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
)

// CloneTree returns a detached copy of the mounts at path, with attributes added.
func CloneTree(dir int, path string, attributes uint64) (*os.File, error) {
	fd, err := unix.OpenTree(dir, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, err
	}
	tree := os.NewFile(uintptr(fd), path)
	// Private, or a mount on the copy would also land on the original.
	attr := unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// CloneHostTree is [CloneTree] for a [Bind]. hostDir is where the host's tree is.
func CloneHostTree(hostDir string, mount Mount) (*os.File, error) {
	source, err := openWithoutLinks(hostDir + mount.Source)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if mount.Writable {
		return CloneTree(int(source.Fd()), "", inert)
	}
	return CloneTree(int(source.Fd()), "", inert|readOnly)
}

// openWithoutLinks keeps a link that was planted after the server checked a path from redirecting it.
func openWithoutLinks(path string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// change removes and adds mounts while commands run.
func (f *filesystem) change(covers, mounts []Mount, trees []*os.File) error {
	for _, cover := range covers {
		f.uncover(cover)
	}
	for _, mount := range mounts {
		count := len(mount.HostTrees())
		if err := f.add(mount, trees[:count]); err != nil {
			return err
		}
		trees = trees[count:]
	}
	return nil
}

// addFromHost is add for as long as the host's tree is in reach.
func (f *filesystem) addFromHost(mount Mount) error {
	var trees []*os.File
	defer func() { wire.CloseAll(trees) }()
	for _, part := range mount.HostTrees() {
		tree, err := CloneHostTree(HostDir, part)
		if err != nil {
			return mount.failed(err)
		}
		trees = append(trees, tree)
	}
	return f.add(mount, trees)
}

func (m Mount) failed(err error) error {
	if err == nil || m.Optional {
		return nil
	}
	return fmt.Errorf("mount %s: %w", m.Path, err)
}

// add makes one mount from its HostTrees.
func (f *filesystem) add(mount Mount, trees []*os.File) (err error) {
	switch mount.Kind {
	case Layered:
		err = f.addLayered(mount, trees)
	case Bind:
		err = f.attach(trees[0], mount.Path)
	case Scratch:
		err = f.addScratch(mount.Path)
	case Cache:
		err = f.addCache(mount.Path, trees[0], trees[1])
	case File, Link:
		err = f.inParent(mount.Path, func(dir int, name string) error { return createEntry(dir, name, mount) })
	case Hide, Protect, Pin:
		err = f.cover(mount)
	}
	return mount.failed(err)
}

func createEntry(dir int, name string, mount Mount) error {
	if !mount.Optional {
		_ = unix.Unlinkat(dir, name, 0) // an image's own, or the last sandbox's
	}
	if mount.Kind == Link {
		return unix.Symlinkat(mount.Source, dir, name)
	}
	mode := uint32(0o644)
	if bytes.HasPrefix(mount.Data, []byte("#!")) {
		mode = 0o755
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(mount.Data)
	return errors.Join(err, file.Close())
}

// inParent makes the folders above path, and calls create in the last of them.
func (f *filesystem) inParent(path string, create func(dir int, name string) error) error {
	try := func(root *beneath.Root) error {
		parent, err := root.MkdirAll(filepath.Dir(path), 0o755)
		if err != nil {
			return err
		}
		defer parent.Close()
		return create(int(parent.Fd()), filepath.Base(path))
	}
	err := try(f.view)
	if errors.Is(err, unix.EROFS) && f.own == "" {
		return try(f.skeleton)
	}
	return err
}

func (f *filesystem) attach(tree *os.File, path string) error {
	point, err := f.openPoint(tree, path)
	if err != nil {
		return err
	}
	defer point.Close()
	return moveMount(tree, point)
}

// openPoint opens the mount point for tree, making it if need be.
func (f *filesystem) openPoint(tree *os.File, path string) (*os.File, error) {
	point, err := f.view.OpenExact(path, unix.O_PATH)
	if !errors.Is(err, unix.ENOENT) {
		return point, err
	}
	info, err := tree.Stat()
	if err != nil {
		return nil, err
	}
	if err := f.inParent(path, func(dir int, name string) error {
		if info.IsDir() {
			return unix.Mkdirat(dir, name, 0o755)
		}
		return unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
	}); err != nil {
		return nil, err
	}
	return f.view.OpenExact(path, unix.O_PATH)
}

func moveMount(tree, point *os.File) error {
	return unix.MoveMount(int(tree.Fd()), "", int(point.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// bindOwn mounts something that the supervisor can see at path.
func (f *filesystem) bindOwn(source, path string, attributes uint64) error {
	tree, err := CloneTree(unix.AT_FDCWD, source, attributes)
	if err != nil {
		return err
	}
	defer tree.Close()
	return f.attach(tree, path)
}

// newDir makes a folder beneath parent in the supervisor's own root.
func (f *filesystem) newDir(parent string) (string, error) {
	f.dirs++
	dir := f.own + parent + "/" + strconv.Itoa(f.dirs)
	return dir, os.Mkdir(dir, 0o755)
}

func (f *filesystem) addScratch(path string) error {
	dir, err := f.newDir(scratchDir)
	if err != nil {
		return err
	}
	return f.bindOwn(dir, path, inert)
}
