package upstream

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func asking(session string, n int) recorded {
	return recorded{Kind: kindCall, Upstream: "u", Session: session, Method: CallTool, Params: fmt.Appendf(nil, `{"n":%d}`, n)}
}

// However sessions interleave, each hears one recorded session's answers in order: its namesake's, if it has one.
func TestAReplayDoesNotDependOnInterleaving(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		const sessions, length = 4, 12
		var script [length]int
		for i := range script {
			script[i] = random.IntN(3)
		}
		interleave := func(step func(session, index int)) {
			var done [sessions]int
			for _, turn := range random.Perm(sessions * length) {
				step(turn%sessions, done[turn%sessions])
				done[turn%sessions]++
			}
		}
		var file []byte
		interleave(func(session, index int) {
			entry := asking(fmt.Sprint("named", session), script[index])
			entry.Failure = fmt.Sprint(index)
			line, err := entry.line()
			require.NoError(t, err)
			file = append(file, line...)
		})
		for _, prefix := range []string{"named", "random"} {
			replay, err := parseReplay("file", file)
			require.NoError(t, err)
			heardFrom, models := map[string]string{}, map[string]bool{}
			interleave(func(session, index int) {
				name := fmt.Sprint(prefix, session)
				all, had := replay.next(name, asking(name, script[index]).question())
				if index == 0 {
					heardFrom[name], models[all[had].Session] = all[had].Session, true
				}
				require.Equal(t, fmt.Sprint(index), all[had].Failure)
				require.Equal(t, heardFrom[name], all[had].Session)
				require.True(t, prefix == "random" || heardFrom[name] == name)
			})
			require.Len(t, models, sessions)
		}
	}
}

func FuzzParseReplay(f *testing.F) {
	f.Add([]byte(`{"v":1,"kind":"offer","upstream":"u","tools":[{"name":"t"},7]}` + "\r\n"))
	f.Add([]byte(`{"v":1,"kind":"call","upstream":"u","method":"m","params":{"a":1},"result":{"content":[]},"wrote":true}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		replay, err := parseReplay("file", data)
		if err != nil {
			require.Contains(t, err.Error(), "file:")
			return
		}
		for line, err := range recordedIn("file", data) {
			require.NoError(t, err)
			if latestOf(line.Tools, "name"); line.Kind == kindCall {
				answer, err := replay.answer(&Tool{ReadOnly: true, server: &server{origin: []byte("{}")}}, line)
				require.True(t, err != nil || answer.Error != nil || answer.Result != nil)
				require.NotContains(t, fmt.Sprint(err), "the recording has no")
			}
		}
	})
}
