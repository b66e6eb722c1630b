package e2e

import (
	"debug/buildinfo"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	soakClients = flag.Int("clients", 6, "of TestSoak")
	soakRounds  = flag.Int("rounds", 6, "of TestSoak; in each, every client makes about ten calls")
	soakTime    = flag.Duration("soak", 0, "the least time that TestSoak goes on for")
)

// usage is what the server holds, by the names of its metrics.
type usage map[string]float64

func usageOf(t *testing.T, url string) usage {
	page, held := fetched(withHeaders{}, beside(url, "/metrics")), usage{}
	for _, name := range []string{"process_resident_memory_bytes", "go_gc_heap_live_bytes", "process_open_fds", "go_goroutines"} {
		found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(page)
		require.NotNil(t, found, page)
		held[name], _ = strconv.ParseFloat(found[1], 64)
	}
	return held
}

// A binary that is built with -race ends at its first race, which fails this test.
func TestSoak(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("cue.mock", "identity\n")
	f.useScriptedServer("plain", fmt.Sprintf("mcpServers: {mock: {command: %s, read_only: [do]}}", mockUpstream(t)))
	f.Env = append(f.Env, "GORACE=halt_on_error=1")
	f.Lifetime = *soakTime + 2*patience
	url, _ := f.ServeHTTP("--structured")
	var clients []*client
	for i := range *soakClients {
		clients = append(clients, f.Dial(url, route{Era: []string{oldEra, newEra}[i%2]}, map[string]string{"Mcp-Runtime-Session": fmt.Sprint("s", i)}))
	}

	var early usage
	started, round := time.Now(), 0
	for ; round < *soakRounds || time.Since(started) < *soakTime; round++ {
		var all sync.WaitGroup
		for i, c := range clients {
			all.Go(func() { soakRound(c, fmt.Sprint("dir", i), round, rand.New(rand.NewPCG(uint64(i), uint64(round)))) })
		}
		if all.Wait(); t.Failed() {
			return
		}
		if early == nil && round >= 2 && time.Since(started) >= *soakTime/4 {
			early = usageOf(t, url)
		}
	}
	late := usageOf(t, url)
	t.Logf("%d rounds of %d clients; early %v, late %v", round, len(clients), early, late)
	// Less than one for each client and round, and room for connections and shells that come and go.
	slack := float64(len(clients) + 8)
	assert.Less(t, late["go_goroutines"], early["go_goroutines"]+slack)
	assert.Less(t, late["process_open_fds"], early["process_open_fds"]+slack)
	assert.Less(t, late["go_gc_heap_live_bytes"], 1.25*early["go_gc_heap_live_bytes"]+16<<20)
	built, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	// Most of a -race binary's resident memory is the detector's own.
	if !slices.Contains(built.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		assert.Less(t, late["process_resident_memory_bytes"], 1.25*early["process_resident_memory_bytes"]+16<<20)
	}
}

func soakRound(c *client, dir string, round int, random *rand.Rand) {
	name, content := fmt.Sprintf("%s/%d.txt", dir, random.IntN(4)), fmt.Sprintln("round", round)
	c.Must("fs_write", args{"path": name, "content": content})
	c.Must("fs_edit", args{"path": name, "old_text": "round", "new_text": "turn"})
	assert.Equal(c.t, fmt.Sprint("turn ", round), c.Out("cat "+name+"; rm "+name))
	c.Must("session_undo", nil)
	assert.Contains(c.t, c.Must("fs_grep", args{"pattern": "turn", "path": dir}).Shown, name)
	assert.True(c.t, c.Run("seq 20000").Truncated)
	assert.Contains(c.t, c.Says("mock_do", args{"n": round}), strconv.Itoa(round))
	job := c.Must("bash_run", args{"command": "sleep 300", "background": true})
	c.Must("bash_job", args{"action": "kill", "id": job.Job})
	assert.True(c.t, c.Call("bash_run", args{"command": "sleep 300", "timeout_ms": 1}).IsError)
	if strings.HasSuffix(dir, "r0") || strings.HasSuffix(dir, "r1") {
		c.Must("lsp_hover", args{"path": "cue.mock:1:1"})
	}
}

func TestOtherSessionsAnswerWhileOneRunsAway(t *testing.T) {
	t.Parallel()
	f := newFixture(t).Unruled("sandbox: {limits: {memory: 128MiB, pids: 48, scratch: 8MiB, output: 1MiB}}")
	url, _ := f.ServeHTTP("--structured")
	runaway := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "runaway"})
	other := f.Dial(url, route{}, map[string]string{"Mcp-Runtime-Session": "other"})
	for i, command := range []string{
		"for _ in {1..500}; do sleep 30 & done; wait", "for _ in {1..20}; do head -c 300M /dev/zero | tail; done", "cat /dev/zero > /tmp/full; sleep 30", "yes",
	} {
		job := runaway.Must("bash_run", args{"command": fmt.Sprintf(": > begun%d; %s", i, command), "background": true, "timeout_ms": 30_000})
		f.Await("it to begin", func() bool { return f.Exists(fmt.Sprint("begun", i)) })
		for range 10 {
			require.Equal(t, "ok", other.Out("echo ok > /tmp/ok; cat /tmp/ok"), command)
		}
		runaway.Must("bash_job", args{"action": "kill", "id": job.Job})
	}
	require.Equal(t, "ok", runaway.Out("rm /tmp/full; echo ok"))
}
