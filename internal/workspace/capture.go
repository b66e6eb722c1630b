package workspace

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/docker/go-units"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/workspace/content"
)

const (
	// maxPackedBytes is the largest old content that is appended to a pack. Larger content gets a file that can be deleted.
	maxPackedBytes = 1 << 20
	// maxRegenerableCopyBytes is the largest regenerable file that is worth copying.
	maxRegenerableCopyBytes = 256 << 20
)

// ErrOverBudget means that a call would store more of the user's content than sandbox.limits.undo.
var ErrOverBudget = errors.New("the call exceeds sandbox.limits.undo")

// A StoreError means that writes were denied, because the content that they would destroy could not be stored.
type StoreError struct {
	Paths []Name
	Cause error // of the first
}

func (e *StoreError) Error() string {
	return fmt.Sprintf("%s could not be stored for undo (%v)", listNames(e.Paths), e.Cause)
}

func (e *StoreError) Unwrap() error { return e.Cause }

// A quota is how many more bytes one call may store. A nil quota is unlimited.
type quota struct {
	limit int64
	used  atomic.Int64
}

func (q *quota) reserve(byteCount int64) error {
	if q != nil && q.used.Add(byteCount) > q.limit {
		q.release(byteCount)
		return fmt.Errorf("%w, which is %s", ErrOverBudget, units.BytesSize(float64(q.limit)))
	}
	return nil
}

func (q *quota) release(byteCount int64) {
	if q != nil {
		q.used.Add(-byteCount)
	}
}

func (c Change) contentClass() content.Class {
	if c.Regenerable {
		return content.Regenerable
	}
	return content.User
}

func (f *liveFile) allocatedBytes() int64 { return content.AllocatedBytes(&f.node.Stat) }

// storeByLink stores a file that is about to be unlinked, if nothing can modify its inode afterwards.
func (f *liveFile) storeByLink(class content.Class, limit *quota) (isStored bool) {
	// Content in a generated directory is verified before use instead: package managers link nearly all of it to their caches.
	if f.Links > 0 && (class == content.User || !isSharedWithCache(f.name) && !f.w.classify(f.name, false).isGeneratedDir) {
		return false
	}
	isUnreadable := f.Mode&0o400 == 0 && f.Owner == nil // so no lease can show that it has no writer
	if f.w.staged || class == content.User && (isUnreadable || f.node.CheckWriters() == beneath.InUse) || limit.reserve(f.allocatedBytes()) != nil {
		return false
	}
	var err error
	if f.Ref, err = f.w.store.contents.PutLink(class, f.node); err != nil {
		limit.release(f.allocatedBytes())
	}
	return err == nil
}

// storeByCopy stores the file's content, and sets Ref.
func (f *liveFile) storeByCopy(class content.Class, limit *quota) error {
	byteCount := f.allocatedBytes()
	if class == content.Regenerable && byteCount > maxRegenerableCopyBytes {
		return content.ErrNoBudget
	}
	if err := limit.reserve(byteCount); err != nil {
		return err
	}
	var err error
	if f.Size <= maxPackedBytes && byteCount == f.Size {
		err = f.storeInPack(class)
	} else if _, err = f.open(); err == nil {
		err = f.w.store.contents.RetryAfterEviction(func() (err error) {
			f.Ref, err = f.w.store.contents.PutCopy(class, f.node)
			return err
		})
	}
	if err != nil {
		limit.release(byteCount)
	}
	return err
}

func (f *liveFile) storeInPack(class content.Class) error {
	data, err := f.read()
	if err != nil {
		return err
	}
	return f.w.store.putBytes(&f.Version, class, data)
}

// storeForDiff hashes and stores a file that a diff may show. If that fails, the diff names the file as omitted.
func (f *liveFile) storeForDiff(limit *quota) {
	if f.Kind != File || f.Size > MaxDiffedBytes {
		return
	}
	_ = f.storeByCopy(content.User, limit)
	f.addHash()
}

// capture returns the current version of name, with its content stored if that is possible.
func (w *Workspace) capture(name Name, limit *quota) (Version, error) {
	file := w.inspect(name)
	defer file.close()
	if file.Kind != File {
		return file.Version, file.err
	}
	err := file.storeByCopy(content.User, limit)
	if file.Size <= MaxDiffedBytes {
		file.addHash()
	}
	return file.Version, err
}
