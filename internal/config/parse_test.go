package config_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/config"
	"mcp-runtime/policy"
)

var origin = config.Origin{File: "c.yaml", Home: "/home/ada"}

func sample(t testing.TB) []byte {
	text, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return text
}

func TestEveryKeyIsRead(t *testing.T) {
	c, err := config.Parse(sample(t), origin)
	require.NoError(t, err)
	require.Len(t, c.Rules, 4)
	assert.Equal(t, policy.Rule{Tool: "edit", Pattern: "migrations/**", Action: policy.Deny, Reason: "generated; run make migrate",
		File: "c.yaml", Line: 3, Column: 5}, c.Rules[1])
	assert.Equal(t, config.Sandbox{
		Limits: config.Limits{Memory: 4 << 30, Scratch: 2e9, Output: 64 << 20, Undo: 1 << 30, Pids: 1024, Files: 4096, CPUs: 1.5},
		Idle:   10 * time.Minute, Timeout: 90 * time.Second, Env: []string{"CI"},
		Mounts: []config.Mount{{Path: "/home/ada/datasets", Mode: "readonly"}, {Path: "/srv/cache", Mode: "live"}},
	}, c.Sandbox)
	assert.Equal(t, config.Hooks{
		Format:    map[string]config.Formatter{"gofmt": {Command: []string{"gofmt"}, Extensions: []string{".go"}}},
		Check:     []string{"go", "vet", "./..."},
		Test:      config.Test{Changed: []string{"go", "test", "{packages}"}, All: []string{"go", "test", "./..."}},
		AfterEdit: []string{"format", "diagnostics"},
	}, c.Hooks)
	assert.Equal(t, []string{"go.work", "go.mod"}, c.LSP["gopls"].Roots)
}

func TestWaysOfSavingTheSameRule(t *testing.T) {
	const plain = "rules:\n  - tool: edit\n    pattern: a/b\n    action: deny\n"
	for name, text := range map[string]string{
		"byte order mark":    "\uFEFF" + plain,
		"CRLF":               strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":             "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"document markers":   "---\n" + plain + "---\n",
		"JSON with tabs":     "{\n\t\"rules\": [\n\t\t{\"tool\":\"edit\",\t\"pattern\": \"a/b\", \"action\": \"deny\",},\n\t]\n}",
		"JSON escaped slash": `{"rules": [{"tool": "edit", "pattern": "a\/b", "action": "deny", "reason": "\ud83d\uded1 \\/"}]}`,
		"merge":              "rules:\n- {action: deny, <<: {tool: edit, pattern: a/b, action: allow}}",
		"empty sections":     plain + "sandbox:\nhooks:\nlsp:\n",
	} {
		c, err := config.Parse([]byte(text), origin)
		if assert.NoError(t, err, name) && assert.Len(t, c.Rules, 1, name) {
			assert.Equal(t, `deny edit "a/b"`, c.Rules[0].String(), name)
		}
	}
}

func TestFaultsNameTheirPlaceAndCause(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for text, want := range map[string]string{
		"sandbox:\n  limts: {}":                                       `c.yaml:2:3: unknown key "limts"; the nearest is "limits"`,
		"rules:\n- tool: bash\n  acton: deny":                         `c.yaml:3:3: unknown key "acton"; the nearest is "action"`,
		"rules: []\nrules: []":                                        `c.yaml:2:1: "rules" is already set on line 1`,
		"rules: []\n---\nhooks: {}":                                   "c.yaml:2:1: a second YAML document",
		"rules:\n- tool: bash\n  action: block":                       "c.yaml:3:11: action: must be allow, ask or deny",
		"rules:\n- tool: bash\n  action: deny\n  when: tool ==":       "c.yaml:4:9: when: ",
		"rules:\n- tool: bash\n  action: allow\n  pattern:":           "the value is missing",
		"rules:\n- tool: bash\n  action: allow\n  pattern: ''":        "the value is missing",
		"rules:\n- tool: x\n  action: ask\n  when: !true || false":    "starts with !",
		"rules:\n- tool: x\n  action: ask\n  when: ! (tool == 'x')":   "starts with !",
		"rules:\n- tool: read\n  pattern: *.key":                      "put quotes around a value that starts with *",
		"rules:\n- tool: bash\n  action: deny\n  pattern: “rm *”":     "typographic quote",
		"rules: [{tool: bash, action: deny, agent: biuld}]":           `unknown agent "biuld"`,
		"rules: [{tool: bash, action: allow, scope: system}]":         "only a deny",
		"rules: [{tool: x, action: ask, examples: {no_match: [{}]}}]": "c.yaml:1:42: examples: the rule matches {}",
		"rules: {tool: bash}":                                         "expected a list",
		"sandbox:\n\tidle: 1m":                                        "indent with spaces, not tabs",
		"mcpServers: {a: {command: x, env: {\n //why\n B: c}}}":       "comments start with #",
		"{\n  // mine\n  \"rules\": []\n}":                            "comments start with #",
		"sandbox: {timeout: 2h}":                                      "at most 1h",
		"sandbox: {idle: 30}":                                         "write one like 90s",
		"sandbox: {limits: {memory: lots}}":                           "write one like 512MiB",
		"sandbox: {limits: {memory: 99999999999PiB}}":                 "write one like 512MiB",
		"sandbox: {limits: {pids: 1.024}}":                            "not a whole number",
		"sandbox: {limits: {cpus: .nan}}":                             "not a number above 0",
		"sandbox: {env: [CI=1]}":                                      "only the name",
		"sandbox: {mounts: [{path: data}]}":                           "absolute path",
		"sandbox: {mounts: [{path: /a, mode: rw}]}":                   "readonly or live",
		"hooks: {check: go vet}":                                      "as a list",
		"hooks: {after_edit: [formt]}":                                `the nearest is "format"`,
		"lsp: {a: {command: [a]}}":                                    "needs both command and extensions",
		"lsp: {a: {command: [a], extensions: [go]}}":                  "starts with a dot",
		"# caf\xe9\nrules: []":                                        "save the file as UTF-8",
		"a: &a [*a]":                                                  "64 levels",
		bomb:                                                          "aliases expanded",
		strings.Repeat("#", config.MaxFileBytes+1):                    "larger than 4 MiB",
	} {
		_, err := config.Parse([]byte(text), origin)
		assert.ErrorContains(t, err, want, "%.80s", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Add([]byte(`{"rules": [&a {"tool": "*", "action": "ask", "examples": {"match": ["ls", {1: 2}]}}, *a, {<<: [*a]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := config.Parse(text, origin)
		if err != nil {
			require.ErrorAs(t, err, new(*config.Error))
			return
		}
		require.LessOrEqual(t, c.Sandbox.Timeout, config.MaxTimeout)
		require.GreaterOrEqual(t, c.Sandbox.Limits.Memory, config.ByteSize(0))
	})
}

func TestManualsExamplesLoad(t *testing.T) {
	for _, page := range []string{"rules.md", "configuration.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		require.NoError(t, err)
		blocks := strings.Split(string(text), "```yaml\n")[1:]
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			example, _, _ := strings.Cut(block, "```")
			_, err := config.Parse([]byte(example), origin)
			assert.NoError(t, err, page)
		}
	}
}
