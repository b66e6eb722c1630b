package layers

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/reclaim"
)

// HolderDirs returns the directories in which a holder has its unsealed changes and its references to layers.
func HolderDirs(holder string) []string {
	return []string{changesIn(holder), filepath.Join(holder, heldDir)}
}

// Detach removes a holder's unsealed changes and its references to the layers ids. It frees no layer.
func Detach(ctx context.Context, remover *reclaim.Remover, holder string, ids ...string) error {
	err := remover.RemoveAll(ctx, changesIn(holder))
	for _, id := range ids {
		err = errors.Join(err, remover.RemoveAll(ctx, filepath.Join(holder, heldDir, filepath.Base(id))))
	}
	return err
}

// Free removes the layer id unless a holder references it.
func (s Store) Free(ctx context.Context, remover *reclaim.Remover, id string) error {
	var unreferencedDir string
	err := s.locked(func() error {
		linkCount, err := remover.CountLinks(filepath.Join(s.Path(id), countFile))
		if err != nil || linkCount > 1 {
			return err
		}
		if remover.IsDryRun() {
			unreferencedDir = s.Path(id)
			return nil
		}
		unreferencedDir = s.Path(draftPrefix + rand.Text())
		return os.Rename(s.Path(id), unreferencedDir)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || unreferencedDir == "" {
		return err
	}
	return remover.RemoveAll(ctx, unreferencedDir)
}

// Collect removes every unreferenced layer, and the incomplete layers of killed processes.
func (s Store) Collect(ctx context.Context, remover *reclaim.Remover) error {
	entries, failures := os.ReadDir(s.dir)
	if errors.Is(failures, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			failures = errors.Join(failures, removeUnlocked(ctx, remover, s.Path(entry.Name())))
		} else {
			failures = errors.Join(failures, s.Free(ctx, remover, entry.Name()))
		}
	}
	return failures
}

// removeUnlocked removes the directory at path unless the process that writes it has locked it.
func removeUnlocked(ctx context.Context, remover *reclaim.Remover, path string) error {
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	var stat unix.Stat_t
	isAbandoned := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && unix.Fstat(int(dir.Fd()), &stat) == nil && stat.Nlink > 0
	if !isAbandoned {
		return nil
	}
	return remover.RemoveAll(ctx, path)
}
