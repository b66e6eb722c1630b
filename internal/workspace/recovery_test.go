package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/patch"
)

func TestInterruptedTransactionIsRolledBack(t *testing.T) {
	initial := map[string]string{"a": "old", "z": "old"}
	f := newFixture(t, initial)
	report, err := f.Edit(EditOptions{Source: ByEdit}, func(e *Edit) (err error) {
		for _, name := range []Name{"a", "new/b", "z"} {
			_, readErr := e.Read(f.pathOf(name))
			err = errors.Join(err, readErr, e.Write(f.pathOf(name), &patch.File{Data: []byte("changed")}))
		}
		return err
	})
	require.NoError(t, err)
	// This is the state after a kill before the last file.
	f.writeAsHost("z", "old")
	require.NoError(t, f.writeIntent(report.Changes))
	f.restart()

	found, err := f.RollBackInterrupted()
	require.NoError(t, err)
	assert.True(t, found)
	assert.Equal(t, initial, f.readFiles())
	assert.NoDirExists(t, f.pathOf("new"))
}

func TestIntentOfNewerFormatIsRetained(t *testing.T) {
	f := newFixture(t, nil)
	require.NoError(t, f.store.contents.CreateDir())
	require.NoError(t, os.WriteFile(f.intentPath(), []byte(`{"version": 99}`), 0o600))
	_, err := f.RollBackInterrupted()
	require.ErrorIs(t, err, errNewerFormat)
	assert.FileExists(t, f.intentPath())
}

func TestInterruptedCommandIsRecordedOnce(t *testing.T) {
	errKilled := errors.New("killed")
	for name, isKilledAfterRecord := range map[string]bool{"second kill before the record": false, "second kill after the record": true} {
		t.Run(name, func(t *testing.T) {
			initial := map[string]string{"deleted": "one", "rewritten": "two"}
			f := newFixture(t, initial)
			f.remove("deleted")
			f.write("rewritten", "changed")
			f.restart()
			require.ErrorIs(t, f.Resume(func(patches []history.Patch, _ Report) error {
				if isKilledAfterRecord {
					f.recordCall(patches...)
				}
				return errKilled
			}), errKilled)
			f.restart()
			require.NoError(t, f.resume())

			patches, err := f.store.PatchesOf(0)
			require.NoError(t, err)
			assert.Len(t, patches, 1)
			assert.False(t, HasPending(f.store.sessionDir))
			assert.Empty(t, f.undo(UndoRequest{}))
			assert.Equal(t, initial, f.readFiles())
		})
	}
}

func FuzzDecodePatchRejectsEscapingPaths(f *testing.F) {
	f.Add([]byte(`{"version":2,"changes":[{"path":"a/b","old":{"kind":"file"}}]}`))
	f.Add([]byte(`{"version":1,"changes":[{"path":"../outside"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		decoded, err := decodePatch(data)
		if err != nil {
			return
		}
		for _, change := range decoded.Changes {
			assert.True(t, filepath.IsLocal(string(change.Path)), change.Path)
		}
	})
}
