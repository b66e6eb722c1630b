package workspace

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUndoReversesRandomCommands(t *testing.T) {
	names := []Name{"a", "b", "c", "dir/d", "ignored.db"}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := newFixture(t, map[string]string{".gitignore": "*.db\n", "a": "a", "b": "bb", "dir/d": "ddd"})
			initial := f.readFiles()
			for call := range 6 {
				for index := range 4 {
					source, target := names[random.IntN(len(names))], names[random.IntN(len(names))]
					switch choice := random.IntN(3); {
					case choice == 0 || f.Absent(f.pathOf(source)):
						f.write(source, strings.Repeat("x", 4+call*4+index))
					case choice == 1 || source == target:
						f.remove(source)
					default:
						f.rename(source, target)
					}
				}
				require.Empty(t, f.endCommand().Notes)
			}
			require.Empty(t, f.undo(UndoRequest{All: true}))
			assert.Equal(t, initial, f.readFiles())
		})
	}
}

func TestUndoKeepsSaveBetweenPlanAndExecution(t *testing.T) {
	f := newFixture(t, map[string]string{"saved": "old", "other": "old"})
	f.write("saved", "command")
	f.write("other", "command")
	f.write("created", "command")
	f.endCommand()
	plan, err := f.PlanUndo(UndoRequest{})
	require.NoError(t, err)
	f.writeAsHost("saved", "user")
	f.writeAsHost("created", "user")
	assert.Equal(t, map[string]string{"saved": ReasonConflict, "created": ReasonConflict}, f.executeUndo(plan))
	assert.Equal(t, map[string]string{"saved": "user", "created": "user", "other": "old"}, f.readFiles())

	assert.Empty(t, f.undo(UndoRequest{Force: true}))
	assert.Equal(t, map[string]string{"saved": "old", "other": "old"}, f.readFiles())
	assert.Empty(t, f.undo(UndoRequest{Call: f.callCount}))
	assert.Equal(t, map[string]string{"saved": "user", "created": "user", "other": "old"}, f.readFiles())
}

func TestUndoOfPathIncludesOtherHalfOfRename(t *testing.T) {
	f := newFixture(t, map[string]string{"source": "moved", "other": "old"})
	f.rename("source", "target")
	f.write("other", "changed")
	f.endCommand()
	assert.Empty(t, f.undo(UndoRequest{Paths: []Name{"target"}}))
	assert.Equal(t, map[string]string{"source": "moved", "other": "changed"}, f.readFiles())
}

func TestUndoKeepsFileThatIsOpenForWriting(t *testing.T) {
	f := newFixture(t, nil)
	f.write("log", "command")
	f.endCommand()
	writer, err := os.OpenFile(f.pathOf("log"), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"log": ReasonConflict}, f.undo(UndoRequest{}))
	require.NoError(t, writer.Close())
	assert.Empty(t, f.undo(UndoRequest{}))
	assert.Empty(t, f.readFiles())
}
