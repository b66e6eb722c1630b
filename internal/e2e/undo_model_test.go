package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	undoScriptCount = flag.Int("undo-scripts", 150, "number of scripts that TestUndoModel runs")
	undoFirstSeed   = flag.Uint64("undo-seed", 1, "seed of TestUndoModel's first script; each further script has the next seed")
)

const (
	undoWorkerCount = 2
	maxUndoFailures = 20 // no further script starts after this many have failed
)

// TestUndoModel runs random scripts of commands, edits, host writes and faults, and then undoes them.
// It asserts that each undo restores the earlier tree or names what differs, and that the user's content stays recoverable.
// A seed determines a script, but not the timing of a SIGKILL or of a host write during an undo.
func TestUndoModel(t *testing.T) {
	var startedCount, finishedCount, failureCount atomic.Int64
	var workers sync.WaitGroup
	start := time.Now()
	for range undoWorkerCount {
		environments := map[diskLayout]*undoEnvironment{}
		for _, layout := range diskLayouts {
			environments[layout] = newUndoEnvironment(t, layout)
		}
		workers.Go(func() {
			for failureCount.Load() < maxUndoFailures {
				index := startedCount.Add(1) - 1
				if index >= int64(*undoScriptCount) {
					return
				}
				seed := *undoFirstSeed + uint64(index)
				if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runUndoScript(t, seed, environments) }) {
					failureCount.Add(1)
				}
				finishedCount.Add(1)
			}
		})
	}
	workers.Wait()
	t.Logf("%d scripts, %d failed, %.1f scripts/s", finishedCount.Load(), failureCount.Load(), float64(finishedCount.Load())/time.Since(start).Seconds())
}

// An undoScript is one seeded run, in a directory of its own in the workspace.
type undoScript struct {
	t      *testing.T
	random *rand.Rand
	env    *undoEnvironment
	dir    string // relative to the workspace
	trace  []string

	hasOwnSession bool
	hasHostWriter bool
	fault         faultKind
	faultStep     int // index of the call that has the fault; stepCount means an undo
	stepCount     int

	undoModel
	host             hostState
	job              *runningCommand // nil unless a background job is running
	jobResponses     <-chan callResponse
	hasDelayedRecord bool // a fault has moved some changes to a call of their own
	hasEviction      bool
	isCommandRunning bool
	markerCount      int
	firstCall        int
}

func runUndoScript(t *testing.T, seed uint64, environments map[diskLayout]*undoEnvironment) {
	s := &undoScript{t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: fmt.Sprint("script-", seed), undoModel: newUndoModel()}
	s.hasOwnSession, s.hasHostWriter, s.stepCount = s.drawChance(3), s.drawChance(60), 1+s.random.IntN(4)
	if s.drawChance(40) {
		s.fault, s.faultStep = pickRandom(s.random, faultKinds...), min(s.random.IntN(s.stepCount+2), s.stepCount)
	}
	s.env = environments[pickRandom(s.random, s.fault.listLayouts()...)]
	defer func() {
		s.host.closeDescriptor()
		if t.Failed() {
			s.env.stopServer()
			t.Logf("replay with: go test ./internal/e2e -run TestUndoModel -undo-scripts 1 -undo-seed %d\n%s\nserver stderr:\n%s",
				seed, strings.Join(s.trace, "\n"), &s.env.stderr)
		}
	}()
	s.logf("layout %s, own session %t", s.env.layout, s.hasOwnSession)
	s.env.prepareSession(t, s.hasOwnSession)
	s.firstCall = s.env.lastCall + 1
	s.createInitialTree()

	for step := range s.stepCount {
		s.runStep(s.selectFault(step))
		if s.hasHostWriter && s.drawChance(50) {
			s.runHostOperation()
		}
		if s.job != nil && s.drawChance(50) {
			s.advanceJob()
		}
	}
	for s.job != nil {
		s.advanceJob()
	}
	if s.drawChance(70) {
		s.host.closeDescriptor()
	}
	s.undoCalls()
	s.host.closeDescriptor()
	s.requireRecoverable()
}

func (s *undoScript) logf(format string, values ...any) {
	s.trace = append(s.trace, fmt.Sprintf(format, values...))
}

func (s *undoScript) drawChance(percent int) bool { return s.random.IntN(100) < percent }

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// newMarker returns a line that no other write of the script has.
func (s *undoScript) newMarker(prefix string) string {
	s.markerCount++
	return fmt.Sprintf("%s%d;", prefix, s.markerCount)
}

// resolvePath returns the path by which the test process reaches name, which is relative to the script's directory.
func (s *undoScript) resolvePath(name string) string {
	return s.env.resolvePath(s.env.Workspace + "/" + s.dir + "/" + name)
}

func (s *undoScript) takeSnapshot() treeSnapshot {
	tree := treeSnapshot{}
	require.NoError(s.t, tree.addPath(s.resolvePath(""), "."))
	return tree
}
