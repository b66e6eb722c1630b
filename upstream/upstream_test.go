package upstream

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

func TestNamesAreLegalDistinctAndIndependentOfOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		servers := []*server{{name: "a", prefix: "a", label: "a"}, {name: "a_b", prefix: "a_b", label: "a_b"}, {name: "c", label: "c"}}
		own := rapid.SliceOfDistinct(rapid.StringMatching(`(a_|b_|bash_run|[abB._é-]){1,4}(x{50})?`), rapid.ID).Draw(t, "own")
		name := func(own []string) (all []map[string]string) {
			n := &namer{servers, func(name string) bool { return name == "bash_run" }, map[string]bool{}}
			for _, s := range servers {
				all = append(all, n.names(s, own))
			}
			return all
		}
		all, seen := name(own), map[string]bool{"bash_run": true}
		for i, names := range all {
			require.Len(t, names, len(own))
			for _, name := range names {
				require.Regexp(t, `^[\w-]{1,46}$`, name)
				require.False(t, seen[folded(name)], name)
				require.True(t, servers[i].mayOffer(name), name)
				require.Equal(t, i == 1, strings.HasPrefix(name, "a_b_"), "a rule for a_b_* would match %s", name)
				seen[folded(name)] = true
			}
		}
		slices.Reverse(own)
		require.Equal(t, all, name(own))
	})
}

func TestSecretsAreHiddenHoweverTheyAreEscaped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`Q[a-f0-9"\\/+<é ]{6,20}Z`).Draw(t, "secret")
		var s secrets
		s.add(secret)
		inner, _ := json.Marshal(map[string]string{"key": secret})
		data, _ := json.Marshal([]string{"(" + secret + ")", string(inner), "?k=" + url.QueryEscape(secret), "<kept>"})
		data = []byte(strings.NewReplacer("/", `\/`, "é", `\u00e9`, "+", `\u002B`).Replace(string(data)))
		var texts []string
		require.NoError(t, json.Unmarshal(s.hideInJSON(data), &texts))
		require.Equal(t, []string{"([redacted])", `{"key":"[redacted]"}`, "?k=[redacted]", "<kept>"}, texts)
	})
}

func TestOnlySecretsAreHidden(t *testing.T) {
	for name, value := range map[string]string{"AWS_REGION": "eu-west-1", "OPAQUE": "dummy-opaque", "SLACK_WEBHOOK_URL": "https://example.com/dummy-hook", "DATA": "/usr/share"} {
		t.Setenv(name, value)
	}
	e := &expander{secrets: new(secrets)}
	entry, err := e.entry(config.Server{
		Args: []string{"--api-key", "dummy-flag", "--token=dummy-joined", "--header", "Authorization: Bearer dummy-bearer", "--name", "visible"},
		Env: map[string]string{
			"REGION": "${AWS_REGION}", "SECRET_ID": "dummy-id", "B": "${env:OPAQUE}", "C": "${SLACK_WEBHOOK_URL}", "D": "${DATA}", "E": "${UNSET:-fallback}",
			"POSTGRES_PASSWORD": "postgres", "GITHUB_PAT": "dummy-literal", "AUTH_URL": "https://example.com/login",
		},
	})
	require.NoError(t, err)
	shown := e.secrets.hide(strings.Join(append((&server{entry: entry}).variables(), entry.Args...), " "))
	require.NotContains(t, shown, "dummy")
	for _, kept := range []string{"eu-west-1", "/usr/share", "fallback", "=postgres", "example.com/login", "visible"} {
		require.Contains(t, shown, kept)
	}
}

type discard struct{}

func (discard) send(context.Context, outgoing) error { return nil }
func (discard) close()                               {}

// Whatever an upstream sends, what goes on to a client is one line of valid JSON.
func FuzzEventStream(f *testing.F) {
	f.Add("event: message\r\ndata: {\"jsonrpc\":\"2.0\",\r\ndata: \"id\":1,\"result\":{\"a\":\"dummy-secret\xff\",\r\ndata: \"tools\":[{\"name\":\"x\"}]}}\r\n\r\n")
	f.Add("data: noise {\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"ping\"}\n\n: comment\ndata: {\"id\":1,\"result\":[\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		p := &pending{id: 1, wake: make(chan struct{}, 1)}
		c := &conn{transport: discard{}, secrets: new(secrets), log: io.Discard, life: t.Context(), pending: map[int64]*pending{1: p}, notified: func(string, rawjson.Object) {}}
		c.secrets.add("dummy-secret")
		require.ErrorIs(t, readEvents(strings.NewReader(stream), func(e event) bool {
			e.deliver(c, nil)
			return true
		}), io.EOF)
		for _, a := range p.take() {
			text := a.message.JSON()
			require.True(t, json.Valid(text))
			require.NotRegexp(t, "[\r\n]|dummy-secret", string(text))
			tools, _ := checkTools(rawjson.Elements(a.message.Object("result").Get("tools")))
			for _, tool := range tools {
				require.True(t, json.Valid(tool.JSON))
			}
		}
	})
}
