package session

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/xdg"
)

const (
	testDay      = 24 * time.Hour
	testFileSize = 1 << 20
)

// storeTestSession stores an ended live session of a deleted workspace. modify may be nil.
func storeTestSession(t *testing.T, dirs xdg.Dirs, name string, age time.Duration, modify func(*stored)) (dir string) {
	workspace := dirs.State + "/deleted"
	location := Locate(dirs, workspace, call.SessionKey{Caller: call.Owner, Name: name})
	s := stored{ID: location.ID, Name: name, Workspace: workspace, Mode: Live, Dir: location.Dir}
	if modify != nil {
		modify(&s)
	}
	require.NoError(t, os.MkdirAll(s.Dir, 0o700))
	require.NoError(t, s.write())
	require.NoError(t, os.WriteFile(historyFile(s.Dir), nil, 0o600))
	require.NoError(t, os.Chtimes(historyFile(s.Dir), time.Time{}, time.Now().Add(-age)))
	return s.Dir
}

func writeRandomFile(t *testing.T, path string) {
	data := make([]byte, testFileSize)
	rand.Read(data)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func TestCollectRemovesOnlyExpiredRemovableSessions(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	removable := []string{
		storeTestSession(t, dirs, "old", 3*testDay, nil),
		storeTestSession(t, dirs, "destroyed", 3*testDay, func(s *stored) { s.Task, s.Disk.Destroyed = &Task{}, true }),
		storeTestSession(t, dirs, ControlPrefix+"a", 3*testDay, func(s *stored) { s.Task = &Task{} }),
	}
	owned := storeTestSession(t, dirs, "owned", 3*testDay, nil)
	lockedFile, err := lock(owned)
	require.NoError(t, err)
	defer lockedFile.Close()
	retained := []string{
		owned,
		storeTestSession(t, dirs, "sandbox", 3*testDay, func(s *stored) { s.Task = &Task{} }),
		storeTestSession(t, dirs, "unrecorded", 3*testDay, func(s *stored) { s.Mode, s.Disk.Unsettled = Staged, true }),
	}
	recent := storeTestSession(t, dirs, "recent", testDay, nil)
	newerFormat := storeTestSession(t, dirs, "newer", 3*testDay, nil)
	require.NoError(t, os.WriteFile(storedFile(newerFormat), []byte(`{"version": 99}`), 0o600))

	report, err := Collect(t.Context(), dirs, CollectOptions{OlderThan: new(2 * testDay)})
	require.ErrorContains(t, err, newerFormat)
	var removedDirs, retainedDirs []string
	for _, info := range report.Removed {
		removedDirs = append(removedDirs, info.Dir)
	}
	for _, info := range report.Retained {
		retainedDirs = append(retainedDirs, info.Dir)
	}
	assert.ElementsMatch(t, removable, removedDirs)
	assert.ElementsMatch(t, retained, retainedDirs)
	assert.ElementsMatch(t, append(retained, recent, newerFormat), listSessionDirs(dirs))
	assert.Equal(t, 1, report.Orphaned.Count)
}

func TestCollectWithoutSessionFile(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	withLayers, historyOnly := storeTestSession(t, dirs, "layers", testDay, nil), storeTestSession(t, dirs, "history", testDay, nil)
	writeRandomFile(t, withLayers+"/changes/file")
	require.NoError(t, os.Remove(storedFile(withLayers)))
	require.NoError(t, os.Remove(storedFile(historyOnly)))
	_, err := Collect(t.Context(), dirs, CollectOptions{})
	require.NoError(t, err)
	assert.Len(t, listSessionDirs(dirs), 2)
	_, err = Collect(t.Context(), dirs, CollectOptions{OlderThan: new(time.Duration(0))})
	require.NoError(t, err)
	assert.Equal(t, []string{withLayers}, listSessionDirs(dirs))
}

func TestInterruptedRemovalLeavesNoPartialSession(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	writeRandomFile(t, storeTestSession(t, dirs, "old", testDay, nil)+"/packs/files-1")
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Collect(canceled, dirs, CollectOptions{OlderThan: new(time.Hour)})
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, listSessionDirs(dirs))

	report, err := Collect(t.Context(), dirs, CollectOptions{})
	require.NoError(t, err)
	assert.InDelta(t, testFileSize, report.FreedBytes, testFileSize/10)
}

func TestLockOfRemovedSessionIsNotCurrent(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	dir := storeTestSession(t, dirs, "old", testDay, nil)
	openedBeforeRemoval, err := os.Create(lockFile(dir))
	require.NoError(t, err)
	defer openedBeforeRemoval.Close()
	assert.True(t, isCurrentLock(openedBeforeRemoval, dir))
	_, err = Collect(t.Context(), dirs, CollectOptions{OlderThan: new(time.Hour)})
	require.NoError(t, err)
	_, err = lock(dir)
	require.ErrorIs(t, err, ErrOwnedElsewhere)

	recreated, err := lock(storeTestSession(t, dirs, "old", 0, nil))
	require.NoError(t, err)
	defer recreated.Close()
	assert.False(t, isCurrentLock(openedBeforeRemoval, dir))
}

func TestEnforceRetentionCompletesOncePerInterval(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	dir := storeTestSession(t, dirs, "old", 2*testDay, nil)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, EnforceRetention(canceled, dirs, testDay), context.Canceled)
	require.NoError(t, EnforceRetention(t.Context(), dirs, testDay))
	assert.NoDirExists(t, dir, "a canceled run must not delay the next")

	storeTestSession(t, dirs, "old", 2*testDay, nil)
	require.NoError(t, EnforceRetention(t.Context(), dirs, testDay))
	assert.DirExists(t, dir)
	require.NoError(t, os.Chtimes(dirs.State+"/retention.completed", time.Time{}, time.Now().Add(-RetentionInterval)))
	require.NoError(t, EnforceRetention(t.Context(), dirs, testDay))
	assert.NoDirExists(t, dir)
}

func TestMeasureDiskUsage(t *testing.T) {
	dirs := xdg.Dirs{State: t.TempDir()}
	dir := storeTestSession(t, dirs, "a", 0, nil)
	for _, path := range []string{dir + "/blobs/a", dir + "/packs/files-1", dir + "/packs/regenerable-1/a", dir + "/changes/a", dirs.State + "/layers/v1/base-1/a"} {
		writeRandomFile(t, path)
	}
	usage := MeasureDiskUsage(t.Context(), dirs)
	assert.Equal(t, 1, usage.SessionCount)
	for _, size := range []Size{usage.History, usage.UserContent, usage.Regenerable} {
		assert.InDelta(t, testFileSize, size.Bytes, testFileSize/10)
		assert.False(t, size.Partial)
	}
	assert.InDelta(t, 2*testFileSize, usage.Layers.Bytes, testFileSize/10)

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.True(t, MeasureDiskUsage(canceled, dirs).History.Partial)
}
