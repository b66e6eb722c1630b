package watch

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func watching(t *testing.T, budget int) (dir string, take func() []Event) {
	events := make(chan Event, 100)
	w := New(func(event Event) { events <- event })
	t.Cleanup(w.Close)
	hub.mu.Lock()
	hub.budget = budget
	hub.mu.Unlock()
	dir = t.TempDir()
	folder, err := os.Open(dir)
	require.NoError(t, err)
	defer folder.Close()
	w.Add(dir, int(folder.Fd()))
	return dir, func() (taken []Event) {
		for w.Poll(); len(events) > 0; {
			taken = append(taken, <-events)
		}
		return taken
	}
}

func TestPollDeliversEveryChangeSoFar(t *testing.T) {
	dir, take := watching(t, 10)
	require.NoError(t, os.WriteFile(dir+"/a", nil, 0o600))
	require.NoError(t, os.Rename(dir+"/a", dir+"/b"))
	assert.Equal(t, []Event{{Created, dir + "/a", false}, {Written, dir + "/a", false}, {Removed, dir + "/a", false}, {MovedIn, dir + "/b", false}}, take())
	assert.Empty(t, take())
}

func TestAFolderPastTheBudgetIsPolled(t *testing.T) {
	dir, take := watching(t, 0)
	take()
	require.NoError(t, os.WriteFile(dir+"/a", nil, 0o600))
	assert.Equal(t, []Event{{Unknown, dir, true}}, take())
}
