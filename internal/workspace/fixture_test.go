package workspace

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/container"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/history"
	"mcp-runtime/policy"
)

const testTree = 1

// A fixture is a workspace whose test plays the sandbox: it reports each write, and then makes it.
type fixture struct {
	*Workspace
	t         *testing.T
	budget    int64
	callCount int
}

// A fakeThread is a thread whose system call returns when the test says so.
type fakeThread struct{ isCompleted atomic.Bool }

func (*fakeThread) Program() string   { return "test" }
func (t *fakeThread) Completed() bool { return t.isCompleted.Load() }

// newFixture creates files, which maps names to contents.
func newFixture(t *testing.T, files map[string]string) *fixture {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	f := &fixture{t: t, budget: DefaultBudget}
	f.open(dir, t.TempDir())
	t.Cleanup(func() { f.close() })
	for name, data := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(f.pathOf(Name(name))), 0o755))
		f.writeAsHost(Name(name), data)
	}
	require.NoError(t, f.resume())
	return f
}

func (f *fixture) open(dir, sessionDir string) {
	var err error
	options := guard.Options{Workspace: dir, Rules: policy.Policy{}.Paths("", dir, "/home/user")}
	f.Workspace, err = Open(options, OpenStore(sessionDir), func() int64 { return f.budget })
	require.NoError(f.t, err)
}

func (f *fixture) close() {
	f.Close()
	f.store.Close()
}

// restart discards what is in memory, as a kill does.
func (f *fixture) restart() {
	f.close()
	f.open(f.dir, f.store.sessionDir)
}

func (f *fixture) resume() error {
	return f.Resume(func(patches []history.Patch, _ Report) error {
		f.recordCall(patches...)
		return nil
	})
}

func (f *fixture) recordCall(patches ...history.Patch) {
	log, err := history.Open(f.store.sessionDir)
	require.NoError(f.t, err)
	defer log.Close()
	f.callCount++
	require.NoError(f.t, log.Append(history.Record{Call: f.callCount, Tool: "test", Patches: patches}))
	f.store.MarkRecorded(patches)
}

// announce reports a write, and returns the function that makes it by calling action.
func (f *fixture) announce(op container.Op, from, name Name, action func() error) (perform func(), err error) {
	thread := &fakeThread{}
	write := container.Write{Tree: testTree, Op: op, Path: f.pathOf(name), Thread: thread}
	if from != "" {
		write.From = f.pathOf(from)
	}
	return func() {
		require.NoError(f.t, action())
		thread.isCompleted.Store(true)
	}, f.Record(write)
}

func (f *fixture) perform(op container.Op, from, name Name, action func() error) {
	perform, err := f.announce(op, from, name, action)
	require.NoError(f.t, err)
	perform()
}

func (f *fixture) write(name Name, data string) {
	f.perform(container.Open, "", name, func() error { return os.WriteFile(f.pathOf(name), []byte(data), 0o644) })
}

func (f *fixture) remove(name Name) {
	f.perform(container.Remove, "", name, func() error { return os.Remove(f.pathOf(name)) })
}

func (f *fixture) rename(from, to Name) {
	f.perform(container.Rename, from, to, func() error { return os.Rename(f.pathOf(from), f.pathOf(to)) })
}

func (f *fixture) writeAsHost(name Name, data string) {
	require.NoError(f.t, os.WriteFile(f.pathOf(name), []byte(data), 0o644))
}

// endCommand collects the writes, and records them as a call.
func (f *fixture) endCommand() Report {
	report := f.CollectChanges(ByCommand, testTree, false)
	if report.Patch != nil {
		f.recordCall(*report.Patch)
	}
	return report
}

// undo returns the reason for each path that was not restored.
func (f *fixture) undo(request UndoRequest) (reasons map[string]string) {
	plan, err := f.PlanUndo(request)
	require.NoError(f.t, err)
	return f.executeUndo(plan)
}

func (f *fixture) executeUndo(plan *UndoPlan) (reasons map[string]string) {
	report, err := f.Undo(plan, false)
	require.NoError(f.t, err)
	f.recordCall(*report.Patch)
	reasons = map[string]string{}
	for _, item := range report.Unrestored {
		reasons[item.Path] = item.Reason
	}
	return reasons
}

// readFiles returns the content of each regular file.
func (f *fixture) readFiles() map[string]string {
	names, err := f.listTree(rootName)
	require.NoError(f.t, err)
	files := map[string]string{}
	for _, name := range names {
		if data, err := os.ReadFile(f.pathOf(name)); err == nil {
			files[string(name)] = string(data)
		}
	}
	return files
}
