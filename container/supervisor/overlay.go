package supervisor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// addCache shows lower at path, and keeps changes in layer.
func (f *filesystem) addCache(path string, lower, layer *os.File) error {
	point, err := f.openPoint(lower, path)
	if err != nil {
		return err
	}
	defer point.Close()
	lowerDir, err := f.stage(lower)
	if err != nil {
		return err
	}
	layerDir, err := f.stage(layer)
	if err != nil {
		return err
	}
	if mountOverlay(point, lowerDir, layerDir) != nil {
		// Not every filesystem can hold an upper layer: overlayfs itself and NFS cannot.
		if layerDir, err = f.newDir(scratchDir); err != nil {
			return err
		}
		if mountOverlay(point, lowerDir, layerDir) != nil {
			return f.bindOwn(lowerDir, path, readOnly)
		}
	}
	overlay, err := f.view.OpenExact(path, unix.O_PATH)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.overlays = append(f.overlays, overlay)
	return nil
}

// stage mounts tree in the supervisor's own root: before Linux 6.15 an overlay
// cannot be made from detached trees.
func (f *filesystem) stage(tree *os.File) (string, error) {
	dir, err := f.newDir("")
	if err != nil {
		return "", err
	}
	return dir, unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func mountOverlay(point *os.File, lower, layer string) error {
	// Without "volatile", ending a sandbox would sync the host's whole filesystem.
	// It leaves a marker in the work folder that refuses the next mount.
	if err := errors.Join(os.RemoveAll(layer+"/work/work/incompat"), os.MkdirAll(layer+"/upper", 0o755), os.MkdirAll(layer+"/work", 0o700)); err != nil {
		return err
	}
	options := fmt.Sprintf("userxattr,volatile,index=off,lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", lower, layer)
	return unix.Mount("overlay", beneath.PathOf(point), "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// forgetCachedLookups makes the overlays see what the host downloads from now
// on: they remember every miss until they are remounted.
func (f *filesystem) forgetCachedLookups() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, overlay := range f.overlays {
		_ = unix.Mount("", beneath.PathOf(overlay), "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, "")
	}
}
