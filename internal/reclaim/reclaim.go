// Package reclaim removes directory trees and counts the disk space that this frees.
// A dry run counts the same bytes and modifies nothing.
package reclaim

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	blockBytes = 512 // the unit of st_blocks
	batchSize  = 256 // directory entries read at once
)

type inodeID struct{ device, number uint64 }

// A Remover counts allocated bytes, and counts a file only when its last hard link is removed.
// It is not safe for concurrent use.
type Remover struct {
	freedBytes int64
	dryRun     bool

	// In a dry run, these record what would no longer exist.
	removedLinks map[inodeID]uint64
	removedPaths map[string]bool
}

// NewRemover returns a remover that deletes files.
func NewRemover() *Remover { return new(Remover) }

// NewDryRun returns a remover that only counts. It omits the contents of unreadable directories.
func NewDryRun() *Remover { return NewRemover().ForkDryRun() }

// ForkDryRun returns a dry run that counts from zero, and excludes what r has removed.
func (r *Remover) ForkDryRun() *Remover {
	fork := &Remover{dryRun: true, removedLinks: map[inodeID]uint64{}, removedPaths: map[string]bool{}}
	maps.Copy(fork.removedLinks, r.removedLinks)
	maps.Copy(fork.removedPaths, r.removedPaths)
	return fork
}

// IsDryRun reports whether r only counts.
func (r *Remover) IsDryRun() bool { return r.dryRun }

// FreedBytes returns the total so far.
func (r *Remover) FreedBytes() int64 { return r.freedBytes }

// CountLinks returns how many hard links the file at path has after the removals so far, or 0 if it does not exist.
func (r *Remover) CountLinks(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return 0, nil
	} else if err != nil {
		return 0, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	linkCount := uint64(stat.Nlink) //nolint:unconvert // 32 bits on arm64
	return linkCount - min(linkCount, r.removedLinks[inodeID{stat.Dev, stat.Ino}]), nil
}

// RemoveAll removes path and all under it, including read-only directories. It follows no symbolic link,
// ignores entries that another process removes first, and stops when ctx is done.
func (r *Remover) RemoveAll(ctx context.Context, path string) error {
	for ancestor := path; ancestor != filepath.Dir(ancestor); ancestor = filepath.Dir(ancestor) {
		if r.removedPaths[ancestor] {
			return nil
		}
	}
	err := r.removeEntry(ctx, unix.AT_FDCWD, path, path)
	if r.dryRun {
		r.removedPaths[path] = true
	}
	return err
}

// removeEntry resolves name relative to parentFD, because a sandbox can create paths longer than PATH_MAX.
func (r *Remover) removeEntry(ctx context.Context, parentFD int, name, path string) error {
	if err := ctx.Err(); err != nil || r.removedPaths[path] {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(parentFD, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return wrapError("lstat", path, err)
	}
	isLastLink, unlinkFlags := stat.Nlink <= 1, 0
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		isLastLink, unlinkFlags = true, unix.AT_REMOVEDIR
		if !r.dryRun && stat.Mode&0o700 != 0o700 {
			_ = unix.Fchmodat(parentFD, name, 0o700, 0) // if it fails, so does the removal of the children
		}
		if err := r.removeChildren(ctx, parentFD, name, path); err != nil {
			return err
		}
	}
	if !r.dryRun {
		if err := unix.Unlinkat(parentFD, name, unlinkFlags); err != nil {
			return wrapError("remove", path, err)
		}
	} else if !isLastLink {
		id := inodeID{stat.Dev, stat.Ino}
		r.removedLinks[id]++
		isLastLink = r.removedLinks[id] == uint64(stat.Nlink) //nolint:unconvert // 32 bits on arm64
	}
	if isLastLink {
		r.freedBytes += stat.Blocks * blockBytes
	}
	return nil
}

// removeChildren continues after a failure, and returns the first error.
func (r *Remover) removeChildren(ctx context.Context, parentFD int, name, path string) (firstErr error) {
	fd, err := unix.Openat(parentFD, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return nil // rmdir fails unless the directory is empty
	} else if err != nil {
		return wrapError("open", path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	// Some filesystems skip entries when a directory is modified during a listing, so list all first.
	var children []string
	for ctx.Err() == nil {
		batch, err := dir.Readdirnames(batchSize)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return wrapError("list", path, err)
		}
		children = append(children, batch...)
	}
	for _, child := range children {
		err := r.removeEntry(ctx, fd, child, filepath.Join(path, child))
		if ctx.Err() != nil {
			break
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return errors.Join(firstErr, ctx.Err())
}

// wrapError returns nil if err means that path no longer exists.
func wrapError(operation, path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return &fs.PathError{Op: operation, Path: path, Err: err}
}
