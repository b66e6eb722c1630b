package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"mcp-runtime/internal/xdg"
)

// ErrChangedSinceReview means that a staged session has changes that the last diff did not show.
var ErrChangedSinceReview = errors.New("nothing was applied, since the session has changed more")

// A review says how much of a staged session its last whole diff showed.
type review struct {
	Patches int `json:"patches"`
}

func getReviewPath(sessionDir string) string { return filepath.Join(sessionDir, "review.json") }

// MarkReviewed binds the next apply of a session to its first patchCount patches.
func MarkReviewed(info Info, patchCount int) error {
	return xdg.WriteJSONUnsynced(getReviewPath(info.Dir), review{patchCount})
}

// CheckReviewed fails with [ErrChangedSinceReview] if the session has changes after its first
// shownPatches patches that an apply would make. With nil it uses the last diff, if there was one.
func (s *Session) CheckReviewed(shownPatches *int) error {
	if shownPatches == nil {
		var last review
		data, err := os.ReadFile(getReviewPath(s.Dir))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		_ = json.Unmarshal(data, &last) // if it is damaged, nothing counts as reviewed
		shownPatches = &last.Patches
	}
	unseen, err := changesSince(s.Dir, max(*shownPatches, s.storedDisk().Applied))
	if err == nil && len(unseen.Changes) > 0 {
		return fmt.Errorf("%w after its diff was shown (%d paths); look at its changes again, as with `mcp-runtime diff --session %s`", ErrChangedSinceReview, len(unseen.Changes), s.quoteName())
	}
	return err
}
