package workspace

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/container"
)

func TestWriteAllowedBeforeCollectionAndMadeAfterIsRecorded(t *testing.T) {
	for name, write := range map[string]struct {
		op       container.Op
		name     Name
		action   func(path string) error
		expected [2]Kind
	}{
		"create": {container.Open, "new", func(path string) error { return os.WriteFile(path, []byte("x"), 0o644) }, [2]Kind{Absent, File}},
		"remove": {container.Remove, "old", os.Remove, [2]Kind{File, Absent}},
		"mkdir":  {container.Mkdir, "new", func(path string) error { return os.Mkdir(path, 0o755) }, [2]Kind{Absent, Dir}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, map[string]string{"old": "old"})
			perform, err := f.announce(write.op, "", write.name, func() error { return write.action(f.pathOf(write.name)) })
			require.NoError(t, err)
			for range 2 {
				require.Empty(t, f.CollectChanges(ByCommand, testTree, true).Changes)
			}
			perform()
			report := f.endCommand()
			require.Len(t, report.Changes, 1)
			assert.Equal(t, write.expected, [2]Kind{report.Changes[0].Old.Kind, report.Changes[0].New.Kind})
			assert.Empty(t, report.Notes)
			assert.Empty(t, f.undo(UndoRequest{}))
			assert.Equal(t, map[string]string{"old": "old"}, f.readFiles())
		})
	}
}

func TestWriteOverBudgetIsDeniedUntilAllowed(t *testing.T) {
	f := newFixture(t, map[string]string{"large": strings.Repeat("x", 100_000)})
	f.budget = 50_000
	for _, op := range []container.Op{container.Open, container.Truncate, container.Remove} {
		_, err := f.announce(op, "", "large", nil)
		require.Error(t, err)
	}
	f.rename("large", "renamed") // destroys nothing
	assert.Equal(t, []Name{"large"}, f.endCommand().Denial.Paths)

	f.SetAllowUnstored(testTree, true)
	f.remove("renamed")
	assert.Equal(t, []string{"cannot be undone, since the old content was not stored: renamed"}, f.endCommand().Notes)
	assert.Equal(t, map[string]string{"renamed": ReasonNotStored}, f.undo(UndoRequest{}))
}

func TestClassifyRegenerableContent(t *testing.T) {
	expected := map[Name]bool{
		"node_modules/a/index.js": true, "target/app": true,
		"build/plan.md": false, "dev.db": false, "src/main.go": false, "target/.env": false,
	}
	files := map[string]string{".gitignore": "target/\n*.db\n"}
	for name := range expected {
		files[string(name)] = "old"
	}
	f := newFixture(t, files)
	for name := range expected {
		f.write(name, "changed")
	}
	f.write("created.db", "new")
	expected["created.db"] = true
	actual := map[Name]bool{}
	for _, change := range f.endCommand().Changes {
		actual[change.Path] = change.Regenerable
	}
	assert.Equal(t, expected, actual)
}

func FuzzNameJSONRoundTrip(f *testing.F) {
	f.Add(`"quoted"`)
	f.Add("bad\xff\n")
	f.Fuzz(func(t *testing.T, name string) {
		data, err := json.Marshal(Name(name))
		require.NoError(t, err)
		var decoded Name
		require.NoError(t, json.Unmarshal(data, &decoded))
		assert.Equal(t, Name(name), decoded)
	})
}
