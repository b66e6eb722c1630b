package supervisor

import (
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// The supervisor's own root holds these and /proc, and nothing of the host.
const (
	sandboxDir  = "/sandbox"  // the commands' tree
	skeletonDir = "/skeleton" // a writable view of that tree's topmost filesystem
	scratchDir  = "/scratch"
	hiddenFile  = "/hidden-file"
	hiddenDir   = "/hidden-dir"
)

// filesystem is the commands' tree, as the supervisor sees it.
type filesystem struct {
	own      string // where the supervisor's own root is: StagingDir, and "" after the move there
	root     *os.File
	view     *beneath.Root
	skeleton *beneath.Root
	dirs     int                 // how many folders newDir has made
	pins     map[string]string   // pinned path -> where its mounts are
	covers   map[string]*os.File // those added since the start, by the path that they were put on

	mu       sync.Mutex // guards overlays
	overlays []*os.File
}

// buildFilesystem makes the commands' tree from the host's, then lets go of the host's for good.
func buildFilesystem(setup *Setup) (*filesystem, error) {
	f := &filesystem{own: StagingDir, pins: map[string]string{}, covers: map[string]*os.File{}}
	if err := f.makeOwnRoot(setup.Limits.Scratch); err != nil {
		return nil, fmt.Errorf("make the supervisor's root: %w", err)
	}
	mounts := setup.Mounts
	hasImage := len(mounts) > 0 && mounts[0].Path == "/"
	if hasImage {
		if err := f.addFromHost(mounts[0]); err != nil {
			return nil, err
		}
		mounts = mounts[1:]
	}
	if err := f.openTree(hasImage); err != nil {
		return nil, fmt.Errorf("make the commands' root: %w", err)
	}
	if err := f.mountProc(setup.HostRoot); err != nil {
		return nil, fmt.Errorf("mount /proc: %w", err)
	}
	if err := f.mountDev(); err != nil {
		return nil, fmt.Errorf("make /dev: %w", err)
	}
	for _, mount := range mounts {
		if err := f.addFromHost(mount); err != nil {
			return nil, err
		}
	}
	if !hasImage {
		if err := unix.MountSetattr(int(f.root.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly}); err != nil {
			return nil, err
		}
	}
	if err := pivot(StagingDir); err != nil {
		return nil, err
	}
	f.own = ""
	// Later mounts then reach the commands' namespace, which is a slave of this one.
	return f, unix.Mount("", sandboxDir, "", unix.MS_SHARED|unix.MS_REC, "")
}

func (f *filesystem) makeOwnRoot(scratchBytes int64) error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV
	if err := unix.Mount("tmpfs", f.own, "tmpfs", flags, "mode=755"); err != nil {
		return err
	}
	if err := os.WriteFile(f.own+hiddenFile, nil, 0); err != nil {
		return err
	}
	if err := os.Mkdir(f.own+hiddenDir, 0); err != nil {
		return err
	}
	// Empty files cost kernel memory too, so they are limited with the bytes.
	scratch := fmt.Sprintf("size=%d,nr_inodes=%d", scratchBytes, max(scratchBytes/4096, 1024))
	for _, mount := range []struct {
		source, dir, kind, options string
		flags                      uintptr
	}{
		{"/proc", "/proc", "", "", unix.MS_BIND | unix.MS_REC},
		{"tmpfs", scratchDir, "tmpfs", scratch, flags},
		{"tmpfs", skeletonDir, "tmpfs", "mode=755", flags},
	} {
		if err := os.Mkdir(f.own+mount.dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(mount.source, f.own+mount.dir, mount.kind, mount.flags, mount.options); err != nil {
			return err
		}
	}
	return os.Mkdir(f.own+sandboxDir, 0o755)
}

// openTree starts the commands' tree from whatever is at skeletonDir.
func (f *filesystem) openTree(hasImage bool) error {
	if err := unix.Mount(f.own+skeletonDir, f.own+sandboxDir, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	skeleton, err := os.OpenFile(f.own+skeletonDir, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	f.root, err = os.OpenFile(f.own+sandboxDir, unix.O_PATH, 0)
	f.view, f.skeleton = beneath.NewRoot(f.root), beneath.NewRoot(skeleton)
	if err == nil && hasImage {
		return f.addScratch("/dev") // in place of the image's
	}
	return err
}

func (f *filesystem) mountProc(hostRoot bool) error {
	if err := f.bindOwn(f.own+"/proc", "/proc", 0); err != nil {
		return err
	}
	if !hostRoot {
		return f.add(Mount{Kind: Hide, Path: "/proc/keys"}, nil) // lists the user's own keyrings
	}
	// The host's root owns the rest of /proc, and needs no capability to read,
	// write or chmod it.
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil || entry.Type() == os.ModeSymlink {
			continue
		}
		mount := Mount{Kind: Protect, Path: "/proc/" + entry.Name()}
		info, err := entry.Info()
		if err != nil || info.Mode()&0o004 == 0 || entry.Name() == "keys" || entry.IsDir() && entry.Name() != "sys" {
			mount.Kind = Hide
		}
		if err := f.add(mount, nil); err != nil {
			return err
		}
	}
	return nil
}

func (f *filesystem) mountDev() error {
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		// Read-only stops chmod, but not writing to the device.
		if err := f.bindOwn(HostDir+"/dev/"+device, "/dev/"+device, readOnly); err != nil {
			return err
		}
	}
	for _, link := range [][2]string{
		{"fd", "/proc/self/fd"}, {"stdin", "fd/0"}, {"stdout", "fd/1"}, {"stderr", "fd/2"}, {"ptmx", "pts/ptmx"},
	} {
		if err := f.add(Mount{Kind: Link, Path: "/dev/" + link[0], Source: link[1]}, nil); err != nil {
			return err
		}
	}
	if err := os.Mkdir(f.own+sandboxDir+"/dev/pts", 0o755); err != nil {
		return err
	}
	return unix.Mount("devpts", f.own+sandboxDir+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600,max=256")
}

// pivot makes dir the root and drops the old one.
func pivot(dir string) error {
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("drop the old root: %w", err)
	}
	return unix.Chdir("/")
}
