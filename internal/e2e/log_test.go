package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOwnerLogsCallsAndCrashToFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	match := regexp.MustCompile(`/\S+/owners\.log`).FindString(f.CLI("doctor").Stdout)
	require.NotEmpty(t, match)
	f.Done("exec", "--session", "quiet", "--", "true")
	assert.NotContains(t, f.Read(match), "DEBUG")
	f.endOwners()

	f.Done("exec", "--log-level", "debug", "--", "true")
	assert.Regexp(t, "DEBUG call finished .*tool=bash_run", f.Read(match))
	for _, socket := range f.Stored("owners/*") {
		if owner := f.ownerAt(socket); owner != nil {
			require.NoError(t, owner.Signal(syscall.SIGABRT))
		}
	}
	f.Await("the crash trace", func() bool { return strings.Contains(f.Read(match), "\ngoroutine ") })
	assert.Contains(t, f.CLI("sessions", "--log-level", "loud").Stderr, "--log-level")
}
