package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// settingsSnapshot lists the modes and contents of all files but our own state.
func (f *fixture) settingsSnapshot() string {
	return f.Host(`find ~ . -type f -not -path '*/.local/state/*' -not -path '*/.cache/*' -printf '%p %m ' -exec md5sum {} \; | sort`)
}

func (f *fixture) mustInstall(arguments ...string) string {
	f.t.Helper()
	out := f.CLI(append([]string{"install"}, arguments...)...)
	require.Zero(f.t, out.Code, out.Stderr)
	return out.Stdout
}

func TestInstallIsIdempotentAndUninstallRestores(t *testing.T) {
	const withComment = "{\r\n\t// mine\r\n\t\"other\": {\"a\": 1},\r\n}\r\n"
	for client, files := range map[string][2]string{
		"claude-code": {"~/.claude.json", ".mcp.json"},
		"codex":       {"~/.codex/config.toml", ".codex/config.toml"},
		"opencode":    {"~/.config/opencode/opencode.jsonc", "opencode.json"},
		"cursor":      {"~/.cursor/mcp.json", ".cursor/mcp.json"},
		"vscode":      {"~/.config/Code/User/mcp.json", ".vscode/mcp.json"},
		"gemini":      {"~/.gemini/settings.json", ".gemini/settings.json"},
	} {
		t.Run(client, func(t *testing.T) {
			f := newFixture(t)
			f.Write(files[0], withComment)
			if client == "codex" {
				f.Write(files[0], "# mine\n[projects.'"+f.Workspace+"']\ntrust_level = 'trusted'\n")
			}
			before := f.settingsSnapshot()
			for i, scope := range [][]string{{client}, {client, "--project"}} {
				flags := scope
				if client == "claude-code" || client == "codex" {
					flags = append([]string{"--hook"}, scope...)
				}
				report := f.mustInstall(flags...)
				assert.Contains(t, report, f.Path(files[i]))
				assert.NotContains(t, report, "Warning")
				assert.Contains(t, f.Read(files[i]), binary)
				assert.Contains(t, f.Read(files[0]), " mine")
				installed := f.settingsSnapshot()
				assert.Equal(t, "Nothing needed changing.\n", f.mustInstall(flags...))
				assert.Equal(t, installed, f.settingsSnapshot())
				require.Zero(t, f.CLI(append([]string{"uninstall"}, scope...)...).Code)
				assert.Equal(t, before, f.settingsSnapshot())
			}
		})
	}
}

func TestInstallRefusesAndChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.Write("~/.claude/settings.json", `{"hooks": `)
	f.Write("~/.cursor/mcp.json", `{"mcpServers": {"runtime": {"command": "node"}}}`)
	before := f.settingsSnapshot()
	for arguments, reason := range map[string]string{
		"claude-code --hook": "settings.json cannot be parsed", "cursor": "another server", "gemini --hook": "leave out --hook",
		"codex --hook --project": "until you trust it", "emacs": "there is no client",
	} {
		out := f.CLI(strings.Fields("install " + arguments)...)
		assert.Equal(t, 1, out.Code)
		assert.Contains(t, out.Stderr, reason)
	}
	assert.Equal(t, before, f.settingsSnapshot())
}

func TestUninstallKeepsLaterChangesAndNeedsNoRecord(t *testing.T) {
	for _, forget := range []string{"true", "rm -r ~/.local/state"} {
		f := newFixture(t)
		f.mustInstall("claude-code", "--hook")
		f.mustInstall("claude-code", "--hook", "--agent", "build")
		assert.Equal(t, 5, strings.Count(f.Read("~/.claude/settings.json"), "hook claude-code"))
		f.Host(`sed -i '1a "theme": "dark",' ~/.claude.json ~/.claude/settings.json; ` + forget)
		require.Zero(t, f.CLI("uninstall", "claude-code").Code)
		for _, file := range []string{"~/.claude.json", "~/.claude/settings.json"} {
			assert.Contains(t, f.Read(file), "dark")
			assert.NotContains(t, f.Read(file), binary)
		}
	}
}

func TestDoctorFindsTheWaysAroundTheHook(t *testing.T) {
	f := newFixture(t)
	f.mustInstall("claude-code", "--hook")
	f.mustInstall("codex", "--hook")
	out := f.CLI("doctor")
	require.Zero(t, out.Code, out.Stdout)
	assert.Contains(t, out.Stdout, "claude-code, in "+f.Path("~/.claude/settings.json"))

	f.Write(".claude/settings.json", `{"disableAllHooks": true, "hooks": {"PreToolUse": [
		{"matcher": "Bash", "hooks": [{"type": "command", "command": "rival"}]}, {"matcher": "Edit", "hooks": [{"type": "command", "command": "harmless"}]}]}}`)
	f.Host(`sed -i 's/"onFailure": "block"/"async": false/' ~/.codex/hooks.json; rm ~/.codex/rules/*`)
	out = f.CLI("doctor")
	assert.Equal(t, 1, out.Code)
	for _, finding := range []string{"disableAllHooks", "(rival)", "has been edited", "no trust", "out of Codex's sandbox"} {
		assert.Contains(t, out.Stdout, finding)
	}
	assert.NotContains(t, out.Stdout, "harmless")
	assert.Contains(t, f.mustInstall("claude-code", "--hook", "--project"), "(rival)")
	assert.Contains(t, f.Host("ln -s "+binary+" .; ./mcp-runtime install claude-code --hook --project"), "a command can replace it")
}
