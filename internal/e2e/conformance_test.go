package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// The official suite runs against the proxy, with go-sdk's fixture contained behind it.
func TestConformanceThroughTheProxy(t *testing.T) {
	t.Parallel()
	node, suite := testtools.Path(t, "node"), testtools.Path(t, "conformance")
	for era, required := range map[string]int{oldEra: 30, newEra: 37} {
		t.Run(era, func(t *testing.T) {
			f := newFixture(t)
			f.Proxy(map[string]args{"fixture": {"command": conformanceFixture(t), "prefix": "", "protocol": era}}, allowEverything...)
			url, _ := f.ServeHTTP("--no-auth")
			f.Dial(url, route{}, nil).AwaitUpstreams(f)

			out := f.Finish(f.Command(node, suite, "server", "--url", url, "--requirements", era))
			_, summary, _ := strings.Cut(out.Stdout, "SUMMARY")
			require.Zero(t, out.Code, out.Stdout+out.Stderr)
			all, unscored, _ := strings.Cut(summary, "Not scored")
			require.Equal(t, required, strings.Count(all, "✓")-strings.Count(unscored, "✓"), summary)
		})
	}
}
