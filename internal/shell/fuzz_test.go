package shell

import (
	"io"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"
	"pgregory.net/rapid"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

func FuzzExportedValuesComeBackFromBash(f *testing.F) {
	for _, value := range []string{"", "a b", "it's", `"$x\`, "\xff\x01\n", "\ndeclare -x B=1\n", "$'", "~", "{a,b}", "日本\r\n", "`id`", "\\\n", "!"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.ContainsRune(value, 0) {
			return
		}
		for _, locale := range []string{"C", "C.UTF-8"} {
			bash := exec.Command("bash", "-c", "list=([0]=\"$A\"); declare -p A list Z")
			bash.Env = []string{"A=" + value, "Z=last", "LC_ALL=" + locale}
			dump, err := bash.Output()
			require.NoError(t, err)
			state := newState(nil, "/", fields{'v': dump})
			require.Equal(t, map[string]string{"A": value, "Z": "last"}, state.exported(), "%s", dump)
			require.Len(t, state.variables(), 3)
		}
		require.Equal(t, value, Restore(Saved{}, []string{"A=" + value}).exported()["A"])
	})
}

// A command can write anything to the file that the dump is read from.
func FuzzAnyDumpIsSafeToRead(f *testing.F) {
	f.Add("\x00vdeclare -x A=\"1\"\ndeclare  B=$(id)\ndeclare -x C=${x:1/0}\n\x00ff () \n{ \n    :\n}\n\x00aalias l='ls'\n\x00d/\x00e")
	f.Fuzz(func(t *testing.T, data string) {
		_, dump := parseFields([]byte(data))
		state := Restore(Saved{}, nil).next(dump)
		state.Definitions()
		state.restoreScripts()
		for _, variable := range Restore(state.Save(), nil).Environ("/", nil) {
			require.False(t, strings.HasPrefix(variable, "LD_PRELOAD="))
		}
	})
}

func FuzzKeepStateKeepsLinesAndSyntax(f *testing.F) {
	for _, script := range []string{"trap 'a' EXIT INT", "trap - 0", "trap -- \"$x\" exit", "exec ls", "exec >log", "x=$(exec a `exec b`)", "cat <<E\n$(trap a EXIT)\nE", "trap '' EXIT\r\n"} {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		kept := keepState(script)
		require.Equal(t, strings.Count(script, "\n"), strings.Count(kept, "\n"))
		if kept != script {
			_, err := syntax.NewParser().Parse(strings.NewReader(kept), "")
			require.NoError(t, err, kept)
		}
	})
}

func TestACaptureShowsBothEndsAndStoresTheRest(t *testing.T) {
	blobs := history.BlobsIn(t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		capture := NewCapture(blobs, 1<<20)
		var all string
		var streams [2]string
		for range rapid.IntRange(0, 6).Draw(t, "writes") {
			stream := rapid.IntRange(0, 1).Draw(t, "stream")
			text := strings.Repeat(rapid.SampledFrom([]string{"a", "\n", "line\n", "日"}).Draw(t, "unit"), rapid.SampledFrom([]int{1, 400, 1001, 5001, 9999, 30000}).Draw(t, "count"))
			capture.write(stream, []byte(text))
			all, streams[stream] = all+text, streams[stream]+text
		}
		output := capture.Finish()
		const markers = 100
		require.LessOrEqual(t, len(output.Stdout+output.Stderr), ShownBytes+markers)
		require.LessOrEqual(t, strings.Count(output.Stdout+output.Stderr, "\n"), shownLines+4)
		for i, shown := range []string{output.Stdout, output.Stderr} {
			require.True(t, utf8.ValidString(shown))
			start, rest, cut := strings.Cut(shown, "\n[… ")
			_, end, _ := strings.Cut(rest, " …]\n")
			require.True(t, strings.HasPrefix(streams[i], start) && strings.HasSuffix(streams[i], end))
			require.True(t, cut && output.Truncated || shown == streams[i])
		}
		if output.Truncated {
			file, err := blobs.Open(output.Artifact.ID())
			require.NoError(t, err)
			defer file.Close()
			stored, err := io.ReadAll(file)
			require.NoError(t, err)
			require.True(t, all == string(stored))
		}
	})
}
