package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// An unprivileged server cannot search the ancestor, so the supervisor must resolve these paths.
func TestWritesUnderAnUnsearchableAncestor(t *testing.T) {
	asEachUser(t, func(t *testing.T, f *fixture) {
		f.Configure(`rules: [{tool: edit, pattern: "**/locked.txt", action: deny}]`)
		c := f.Serve()
		output := c.Out(`mkdir -p /tmp/a/b && ln -s "$PWD/locked.txt" "$PWD/open.txt" /tmp/a/b && (
			cd /tmp/a/b && chmod 0 /tmp/a
			echo scratch > file && cat file
			echo allowed > open.txt
			echo denied > locked.txt || true
		)`)
		assert.Contains(t, output, "scratch")
		assert.Equal(t, "allowed\n", f.Read("open.txt"))
		assert.False(t, f.Exists("locked.txt"))
	})
}
