package clienthook

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/xdg"
)

// allowingRuntime allows every call.
type allowingRuntime struct{}

func (allowingRuntime) Call(context.Context, call.Request) call.Result { return call.Result{} }
func (allowingRuntime) Open(workspace string) (string, error)          { return workspace, nil }
func (allowingRuntime) End(context.Context, call.SessionKey) error     { return nil }

func newHook(t testing.TB) *Hook {
	dir := t.TempDir()
	t.Setenv("CLAUDE_CONFIG_DIR", dir)
	hook := &Hook{Runtime: allowingRuntime{}, Client: clientconfig.ClaudeCode, Dirs: xdg.Dirs{Home: dir, State: dir}, Binary: filepath.Join(dir, "it's a $program"), Workspace: dir}
	require.NoError(t, os.WriteFile(hook.Binary, []byte("#!/bin/sh\nprintf '%s\\0' \"$@\"\n"), 0o755))
	return hook
}

func TestRewriteHandsAnyCommandOverAsOneArgument(t *testing.T) {
	hook := newHook(t)
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"'", `"`, `\`, "\n", "\r", "$(echo x)", "`echo x`", ";", " ", "#", "!", "*", "~", "--", "=", "{a,b}", "\x01", "\x7f"}))
	text := rapid.Map(rapid.SliceOf(pieces), func(pieces []string) string { return strings.ReplaceAll(strings.Join(pieces, ""), "\x00", "") })
	rapid.Check(t, func(t *rapid.T) {
		command, session, folder := text.Draw(t, "command"), "s"+text.Draw(t, "session"), filepath.Clean("/none"+text.Draw(t, "folder"))
		answer := func(event, command string) *Reply {
			payload, err := json.Marshal(map[string]any{"hook_event_name": event, "session_id": session, "cwd": folder, "tool_name": "Bash", "tool_input": map[string]any{"command": command}})
			require.NoError(t, err)
			reply, err := hook.Answer(t.Context(), bytes.NewReader(payload))
			require.NoError(t, err)
			return reply
		}
		var line string
		require.NoError(t, json.Unmarshal(answer(preToolUse, command).Output.Input["command"], &line))
		for _, shell := range []string{"sh", "bash"} {
			out, err := exec.Command(shell, "-c", line).CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Equal(t, []string{"exec", "--client=claude-code", "--workspace=" + hook.Workspace, "--session=" + session, "--cwd=" + folder, "--", command, ""}, strings.Split(string(out), "\x00"))
		}
		assert.Nil(t, answer(postToolUse, line))
		assert.NotNil(t, answer(postToolUse, line+"\n"+command))
	})
}

func TestOnlySoundTimeoutsArePassedOn(t *testing.T) {
	for value, want := range map[string]int64{"5000": 5000, "0.5": 1, "3.6e6": 3_600_000, "3600001": 0, "0": 0, "-1": 0, "1e999": 0, `"5"`: 0, "true": 0, "null": 0, "": 0} {
		assert.Equal(t, want, timeoutMS([]byte(value)), value)
	}
}

func TestClaudeCodesRulesAreTranslated(t *testing.T) {
	for entry, want := range map[string]string{
		"Bash": "*", "Bash()": "*", "Bash(*)": "*", "Bash(npm run test:*)": "npm run test *", "Bash(git * main)": "git * main",
		`Bash(python -c print\(1\))`: "python -c print(1)", "BashOutput": "", "Read(./.env)": "",
	} {
		pattern, ok := bashPattern(entry)
		if assert.Equal(t, want != "", ok, entry) && ok {
			assert.Equal(t, want, pattern)
		}
	}
}

const codexRulesSample = `# comment
prefix_rule(pattern = ["git", ['push', "fetch"]], decision = "prompt", justification = "why")
prefix_rule(["rm"], "forbidden")
prefix_rule(pattern = [computed])
`

func TestCodexRulesAreTranslatedOrRefused(t *testing.T) {
	rules, err := parseCodexRules("a", []byte(codexRulesSample))
	require.NoError(t, err)
	assert.Equal(t, []call.ClientRule{newRule("git push *", true, "a"), newRule("git fetch *", true, "a"), newRule("rm *", false, "a")}, rules)
	for _, source := range []string{`prefix_rule(pattern = [name], decision = "forbidden")`, `prefix_rule(pattern = ["rm"], decision = d)`, `prefix_rule(**rule)`, `prefix_rule(`} {
		_, err := parseCodexRules("a", []byte(source))
		assert.ErrorContains(t, err, "a:1:", source)
	}
}

func FuzzCodexRules(f *testing.F) {
	f.Add(codexRulesSample)
	f.Fuzz(func(t *testing.T, source string) {
		rules, _ := parseCodexRules("a", []byte(source))
		for _, rule := range rules {
			require.True(t, strings.HasSuffix(rule.Pattern, "*"))
		}
	})
}

// A shell call is never left as it is: it is blocked, or it becomes the executor.
func FuzzPayload(f *testing.F) {
	hook := newHook(f)
	f.Add(`{"command": "ls", "timeout": 5, "run_in_background": true}`)
	f.Fuzz(func(t *testing.T, input string) {
		if !json.Valid([]byte(input)) {
			return
		}
		reply, err := hook.Answer(t.Context(), strings.NewReader(`{"tool_name": "Bash", "tool_input": `+input+`}`))
		if err == nil {
			var line string
			require.NoError(t, json.Unmarshal(reply.Output.Input["command"], &line))
			require.True(t, hook.isExecutor(line, binding{Session: defaultSession, Workspace: hook.Workspace}), line)
		}
	})
}
