package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"mcp-runtime/internal/lockfile"
)

const lockSection = "images"

type pin struct {
	Digest string    `json:"digest"`
	Added  time.Time `json:"added,omitzero"`
}

// pinOf is zero if there is none.
func pinOf(reference, lock string) (pinned pin, err error) {
	file, err := lockfile.Read(lock)
	if err != nil {
		return pinned, err
	} else if _, err := file.Get(lockSection, reference, &pinned); err != nil {
		return pinned, fmt.Errorf("%s: the pin of %s: %w", lock, reference, err)
	}
	return pinned, nil
}

// UsePinned is [Store.Use] for a name whose digest a lock file has, or else is given.
func (s Store) UsePinned(ctx context.Context, holder, reference, lock string) (Image, error) {
	if strings.Contains(reference, "@") {
		return s.Use(ctx, holder, reference)
	}
	if pinned, err := pinOf(reference, lock); err != nil {
		return Image{}, err
	} else if pinned.Digest != "" {
		return s.Use(ctx, holder, Image{Name: reference, Digest: pinned.Digest}.Pinned())
	}
	i, err := s.Use(ctx, holder, reference)
	if err == nil {
		_ = i.pinIn(lock, reference) // in a read-only folder, the store's own pin still holds
	}
	return i, err
}

func (i Image) pinIn(lock, reference string) error {
	return lockfile.Update(lock, func(file *lockfile.File) error { return file.Set(lockSection, reference, pin{i.Digest, i.Added}) })
}

// A Review compares what a name means in the store with its pin.
type Review struct {
	Pinned string // a digest; empty if there is no pin
	Now    Image  // the pinned one, unless another has been pulled or imported since

	lock, reference string
}

// Review pulls only an image that is neither stored nor pinned: an imported one's name may be a stranger's in a registry.
func (s Store) Review(ctx context.Context, reference, lock string) (r Review, err error) {
	r.lock, r.reference = lock, reference
	pinned, err := pinOf(reference, lock)
	if err != nil {
		return r, err
	}
	parsed, err := parse(reference)
	if err != nil {
		return r, err
	}
	r.Pinned = pinned.Digest
	r.Now, err = read(s.holder(parsed))
	switch absent := errors.Is(err, os.ErrNotExist); {
	case absent && r.Pinned == "":
		r.Now, err = s.Pull(ctx, reference)
	case absent, err == nil && r.Now.Added.Before(pinned.Added): // a colleague has pinned a later one
		r.Now, err = Image{Name: reference, Digest: pinned.Digest, Added: pinned.Added}, nil
	}
	return r, err
}

// Accept pins what the review has found.
func (r Review) Accept() error { return r.Now.pinIn(r.lock, r.reference) }
