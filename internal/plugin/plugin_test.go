package plugin

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/testtools"
	"mcp-runtime/policy"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

func script(text string) policy.Call {
	return policy.Call{Tool: "bash_run", Workspace: "/work", Script: text, Args: rawjson.Object{}.WithText("command", text).JSON()}
}

func TestScriptMayOnlyBeCutShort(t *testing.T) {
	all := []string{"echo a", "rm -r build", "cat a | sort >b", "curl https://example.com", "for i in 1 2; do touch $i; done", "git push &"}
	rapid.Check(t, func(t *rapid.T) {
		original := rapid.SliceOfNDistinct(rapid.SampledFrom(all), 1, len(all), rapid.ID).Draw(t, "original")
		changed := slices.Clone(original[:rapid.IntRange(0, len(original)).Draw(t, "kept")])
		changed = slices.Insert(changed, rapid.IntRange(0, len(changed)).Draw(t, "at"), rapid.SampledFrom(all).Draw(t, "added"))
		err := CheckNarrowing(script(strings.Join(original, "\n")), script(strings.Join(changed, "\n")))
		require.Equal(t, slices.Equal(original[:min(len(changed), len(original))], changed), err == nil, changed)
	})
}

func TestLosingAStatementMayNotRedirectAnother(t *testing.T) {
	for original, changed := range map[string]string{
		"cd build && rm -r cache":              "rm -r cache",
		"D=build; rm -r $D/cache":              "rm -r $D/cache",
		"D=$(mktemp -d); rm -r $D/*":           "rm -r $D/*",
		"rm() { echo; }; rm -r src":            "rm -r src",
		"set -e; false; rm -r src":             "false; rm -r src",
		"test -d backup && rm -r src":          "rm -r src",
		"exit; rm -r src":                      "rm -r src",
		"true || rm -r src":                    "true; rm -r src",
		"export GIT_DIR=x; git gc":             "git gc",
		"source ./env; make deploy":            "make deploy",
		"if true; then exit; fi; rm -r src":    "rm -r src",
		"cat a | sh":                           "sh",
		"python3 <<E\nprint(1)\nE":             "python3 <<E\nprint(2)\nE",
		"test -d backup && rm -r src; echo ok": "test -d backup; rm -r src",
	} {
		assert.Error(t, CheckNarrowing(script(original), script(changed)), original)
	}
	for original, changed := range map[string]string{
		"make && git push": "make", "cd a && make && git push; echo done": "cd a && make", "make || rm -r build": "make", "set -e; ls; git push": "set -e\nls",
	} {
		assert.NoError(t, CheckNarrowing(script(original), script(changed)), original)
	}
}

func TestUnknownArgumentsMayOnlyLoseItemsAndWords(t *testing.T) {
	const original = `{"repo": "a/b", "limit": 5, "to": ["x", "y"], "body": "the key is K1 today"}`
	upstream := func(arguments string) policy.Call {
		return policy.Call{Tool: "m_do", Upstream: true, Args: []byte(arguments)}
	}
	for change, narrows := range map[[2]string]bool{
		{`"x", `, ``}: true, {`K1`, Redacted}: true,
		{`"x", "y"`, ``}: false, {`"y"`, `"z"`}: false, {`K1`, `K2`}: false, {`a/b`, `a/` + Redacted}: false,
		{`5`, `4`}: false, {`"limit": 5, `, ``}: false, {`"limit"`, `"force": true, "limit"`}: false,
	} {
		err := CheckNarrowing(upstream(original), upstream(strings.Replace(original, change[0], change[1], 1)))
		assert.Equal(t, narrows, err == nil, "%q: %v", change, err)
	}
}

func TestRedactionCoversAWholeResult(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`Q[a-f"\\é<\n]{4,12}Z`).Draw(t, "secret")
		text := "(" + secret + ")"
		relayed, _ := json.Marshal(map[string]any{"content": []any{map[string]string{"text": text}}, "structuredContent": []string{text}})
		object, err := rawjson.Parse(relayed)
		require.NoError(t, err)
		result := call.Result{
			Text: text, Notes: []string{text}, Command: &call.Command{Stderr: text}, Content: new(text), Patches: []call.Patch{{Diff: text}},
			Tests: []call.TestRun{{Failures: []call.TestFailure{{Message: text}}}}, Relayed: &call.Relayed{Result: object},
		}
		streams := [2]string{text, text}
		AfterAnswer{Redact: []string{secret[:4], secret}}.Apply(&result, &streams)
		all, _ := json.Marshal([]any{result, streams, json.RawMessage(result.Relayed.Result.JSON())})
		require.Equal(t, 10, strings.Count(string(all), "("+Redacted+")"), string(all))
	})
}

func FuzzManifest(f *testing.F) {
	f.Add("name: a\nversion: 1.0.0\ncommand: [sh, a]\nhooks: [patch]\npermissions: {env: [A]}\nconfig_schema: {type: object, $ref: '#/x'}\n")
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := config.ParseManifest([]byte(text), ManifestFile, hooks); err == nil {
			require.NotEmpty(t, m.Command)
			require.Subset(t, hooks, m.Hooks)
			require.Positive(t, m.Timeout)
			_ = validate(m.ConfigSchema, []byte("{}")) // must end, whatever it says
		}
	})
}

func FuzzSignature(f *testing.F) {
	const signer = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
	f.Add([]byte("-----BEGIN SSH SIGNATURE-----\nU1NIU0lHAAAAAQAAAAAAAAAAAAAAAAAAAAAAAAAIAAAAAAAAAAA=\n-----END SSH SIGNATURE-----\n"))
	f.Fuzz(func(t *testing.T, armored []byte) {
		require.Error(t, verifySignature(signer, []byte("files"), armored))
	})
}

func TestSchemaThatRefersToItselfIsRefused(t *testing.T) {
	for _, schema := range []string{`{"$ref":"#"}`, `{"allOf":[{"$REF":"#"}]}`} {
		assert.Error(t, validate([]byte(schema), []byte("{}")), schema)
	}
}
