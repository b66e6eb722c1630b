package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/docker/go-units"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// FindSessionDir returns the directory of the stored session with name, or "".
func (f *fixture) FindSessionDir(name string) string {
	for _, path := range f.Stored("workspaces/*/sessions/*/session.json") {
		var stored struct{ Name string }
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &stored) == nil && stored.Name == name {
			return filepath.Dir(path)
		}
	}
	return ""
}

// BackdateSession sets a session's last use to dayCount days ago.
func (f *fixture) BackdateSession(name string, dayCount int) {
	lastUse := time.Now().Add(-time.Duration(dayCount) * 24 * time.Hour)
	require.NoError(f.t, os.Chtimes(f.FindSessionDir(name)+"/history.jsonl", lastUse, lastUse))
}

// MeasureState returns the allocated bytes of the state directory, according to du.
func (f *fixture) MeasureState() float64 {
	byteCount, err := strconv.ParseFloat(strings.TrimSpace(f.Host("du -sB1 ~/.local/state/mcp-runtime 2>/dev/null | cut -f1")), 64)
	require.NoError(f.t, err)
	return byteCount
}

func parseSizeAfter(t *testing.T, output, label string) float64 {
	match := regexp.MustCompile(label + ` ([0-9.]+[KMG]?i?B)`).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	byteCount, err := units.RAMInBytes(match[1])
	require.NoError(t, err)
	return float64(byteCount)
}

func TestGCOlderThanFreesSessionsOfDeletedWorkspace(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	deleted := f.Root + "/deleted"
	f.Host("mkdir ../deleted; head -c 3M /dev/urandom > ../deleted/data")
	f.Done("exec", "--workspace", deleted, "--session", "staged", "--mode", "staged", "--", "true")
	f.Done("exec", "--workspace", deleted, "--session", "old", "--", "echo replaced > data")
	f.Done("exec", "--session", "recent", "--", "echo content > file")
	f.endOwners()
	f.BackdateSession("old", 100)
	f.BackdateSession("staged", 100)
	f.BackdateSession("recent", 13)
	workspaceDir := filepath.Dir(filepath.Dir(f.FindSessionDir("old")))
	f.Write(workspaceDir+"/approvals.json", "approvals")
	f.Write(workspaceDir+"/secrets.json", "secrets")
	f.Host("mkdir " + f.FindSessionDir("old") + "/packs/regenerable-1; head -c 1M /dev/urandom > " + f.FindSessionDir("old") + "/packs/regenerable-1/a; rm -r ../deleted")

	const listState = `find ~/.local/state -printf '%p %s %T@ %m\n' 2>/dev/null | sort`
	listing, sizeBefore := f.Host(listState), f.MeasureState()
	plain := f.Done("gc", "--dry-run")
	assert.NotContains(t, plain, "would remove")
	assert.Contains(t, plain, "`mcp-runtime gc --older-than 100d`")
	assert.InEpsilon(t, 3<<20, parseSizeAfter(t, plain, `deleted workspaces \(2\) use`), 0.1)
	predicted := f.Done("gc", "--older-than", "2w", "--dry-run")
	assert.Contains(t, predicted, "would remove old in "+deleted)
	assert.Equal(t, listing, f.Host(listState))

	freed := parseSizeAfter(t, f.Done("gc", "--older-than", "2w"), "freed")
	assert.Greater(t, freed, float64(7<<20))
	assert.InEpsilon(t, sizeBefore-f.MeasureState(), freed, 0.005)
	assert.InDelta(t, freed, parseSizeAfter(t, predicted, "would free"), 16<<10, "a dry run omits only the contents of the unreadable overlayfs work directory")
	assert.Equal(t, []string{f.FindSessionDir("recent")}, f.Stored("workspaces/*/sessions/*"))
	assert.Equal(t, "approvalssecrets", f.Read(workspaceDir+"/approvals.json")+f.Read(workspaceDir+"/secrets.json"))
	f.Done("undo", "--session", "recent")
	assert.False(t, f.Exists("file"))
}

func TestGCRetainsOwnedSessionsAndUnappliedWork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Done("exec", "--mode", "staged", "--session", "staged", "--", "echo work > file")
	harness := f.Serve("--harness")
	harness.Create(nil).Out("echo task > file")
	harness.Create(nil).Must("sandbox_destroy", args{"keep_history": true})
	f.endOwners()
	f.Done("exec", "--session", "running", "--", "echo live > other")
	regenerable := f.FindSessionDir("running") + "/packs/regenerable-1"
	f.Write(regenerable+"/object", "build output")

	output := f.Done("gc", "--older-than", "0")
	assert.Regexp(t, "kept running in .*: a running process owns it", output)
	assert.Regexp(t, "kept staged in .*: it has changes that are not applied", output)
	assert.Contains(t, output, "a harness sandbox that has not been destroyed")
	assert.Len(t, f.Stored("workspaces/*/sessions/*"), 3, output)
	assert.NoDirExists(t, regenerable)
	f.Done("undo", "--session", "running")
	assert.False(t, f.Exists("other"))
	f.Done("apply", "--session", "staged")
	assert.Equal(t, "work\n", f.Read("file"))

	f.endOwners()
	assert.Contains(t, f.Done("gc", "--older-than", "0"), "removed staged in")
	assert.Len(t, f.Stored("workspaces/*/sessions/*"), 1)
	assert.Equal(t, "work", f.Done("exec", "--session", "running", "--", "cat file"), "the name of a removed session is reusable")
}

func TestGCDiscardsUnappliedWorkOfDeletedWorkspaceByID(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Host("mkdir ../deleted")
	f.Done("exec", "--workspace", f.Root+"/deleted", "--mode", "staged", "--session", "staged", "--", "echo work > file")
	f.endOwners()
	f.Host("rmdir ../deleted")
	id := filepath.Base(f.FindSessionDir("staged"))
	assert.Contains(t, f.Done("gc"), "gc --discard --session "+id)
	f.Done("gc", "--discard", "--session", id)
	assert.Empty(t, f.Stored("workspaces/*/sessions/*"))
	assert.Empty(t, f.Stored("layers/v1/*"))
}

func TestGCRejectsInvalidInput(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	assert.Equal(t, "would free 0B", f.Done("gc", "--dry-run", "--older-than", "0"))
	assert.False(t, f.Exists("~/.local"))
	f.Done("exec", "--session", "ended", "--", "true")
	f.endOwners()
	for _, duration := range []string{"-1d", "90", "", "soon", "99999999w"} {
		result := f.CLI("gc", "--older-than="+duration)
		assert.NotZero(t, result.Code, duration)
		assert.Contains(t, result.Stderr, "is not a duration", duration)
	}
	assert.NotZero(t, f.CLI("gc", "--discard", "--session", "ended", "--dry-run").Code)
	f.Configure("history: {retention: 0}")
	result := f.CLI("gc")
	assert.NotZero(t, result.Code)
	assert.Contains(t, result.Stderr, "0 is ambiguous")
	assert.Contains(t, result.Stdout, "freed")
	assert.NotEmpty(t, f.FindSessionDir("ended"))
}

func TestRetentionAppliesOnlyFromUserConfiguration(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, name := range []string{"first", "second", "third"} {
		f.Done("exec", "--session", name, "--", "true")
	}
	f.endOwners()
	f.BackdateSession("first", 91)
	f.Done("export", "--session", "first", f.Root+"/first.tar.gz")
	f.endOwners()
	f.BackdateSession("first", 91)
	const retention = "history: {retention: 90d}"
	f.Write(".mcp-runtime/config.yaml", retention)
	for _, command := range [][]string{{"exec", "--", "true"}, {"trust"}} {
		assert.Contains(t, f.CLI(command...).Stderr, "a project cannot set history.retention")
	}
	assert.NotContains(t, f.Done("gc"), "removed")
	f.Host("rm -r .mcp-runtime")

	f.Configure(retention)
	f.Done("restore", "--session", "restored", f.Root+"/first.tar.gz")
	assert.Contains(t, f.Done("gc"), "removed first in")
	assert.NotEmpty(t, f.FindSessionDir("restored"))
	f.BackdateSession("second", 91)
	f.Serve()
	f.Await("the server to enforce retention", func() bool { return len(f.Stored("retention.completed")) == 1 })
	assert.Empty(t, f.FindSessionDir("second"))

	f.BackdateSession("third", 91)
	require.NoError(t, os.Remove(f.Stored("retention.completed")[0]))
	f.Done("exec", "--", "true")
	f.Await("the owner to enforce retention", func() bool { return f.FindSessionDir("third") == "" })
}

func TestDoctorShowsStorageSizes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Configure("history: {retention: 2w}")
	f.Host("head -c 2M /dev/urandom > data")
	f.Done("exec", "--session", "staged", "--mode", "staged", "--", "true")
	f.Done("exec", "--session", "live", "--", "echo replaced > data")
	regenerable := f.FindSessionDir("live") + "/packs/regenerable-1"
	f.Host("mkdir " + regenerable + "; head -c 1M /dev/urandom > " + regenerable + "/object")
	output := f.CLI("doctor").Stdout
	assert.Regexp(t, "sessions: 2, .*history.retention: 14d", output)
	assert.Positive(t, parseSizeAfter(t, output, "history:"))
	assert.InEpsilon(t, 2<<20, parseSizeAfter(t, output, "  undo content:"), 0.1)
	assert.InEpsilon(t, 1<<20, parseSizeAfter(t, output, "regenerable undo content:"), 0.1)
	assert.InEpsilon(t, 2<<20, parseSizeAfter(t, output, "layers:"), 0.1)
}
