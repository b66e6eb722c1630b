package contained

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogIsCleanedAndCapped(t *testing.T) {
	log := &Log{Path: filepath.Join(t.TempDir(), "logs", "x.log"), Clean: strings.NewReplacer("dummy-secret", "***").Replace}
	for i := range 3000 {
		fmt.Fprintln(log, i, strings.Repeat("x", 1000))
	}
	fmt.Fprint(log, strings.Repeat("y", 2*maxLogLine)+"\nsplit dummy-")
	fmt.Fprint(log, "secret\r\nunfinished")

	tail := log.TakeTail()
	require.True(t, strings.HasSuffix(tail, "[a very long line is left out]\nsplit ***\nunfinished"), tail)
	require.Len(t, strings.Split(tail, "\n"), tailLines)
	require.Empty(t, log.TakeTail())
	stored, err := os.ReadFile(log.Path)
	require.NoError(t, err)
	require.LessOrEqual(t, len(stored), MaxLogBytes)
	require.Contains(t, string(stored), "split ***\nunfinished\n")
}
