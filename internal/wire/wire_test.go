package wire

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLargeAndSmallMessagesArriveInOrderWithTheirFiles(t *testing.T) {
	type message struct {
		Number int
		Text   string
	}
	sender, far, err := Pair()
	require.NoError(t, err)
	defer sender.Close()
	receiver, err := FromFile(far)
	require.NoError(t, err)
	defer receiver.Close()

	random := rand.New(rand.NewPCG(1, 0))
	sent := make([]message, 200)
	for i := range sent {
		sent[i] = message{i, strings.Repeat("x", []int{0, 10, keptBuffer - 20, keptBuffer, 300_000}[random.IntN(5)])}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i, m := range sent {
			assert.NoError(t, sender.Send(m, []*os.File{os.Stderr, os.Stderr}[:i%3]...))
		}
	}()
	for i, want := range sent {
		var got message
		files, err := receiver.Receive(&got)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Len(t, files, i%3)
		CloseAll(files)
	}
	<-done
}
