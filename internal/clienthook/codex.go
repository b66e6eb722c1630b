package clienthook

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/clientconfig"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/rawjson"
)

const codexPatchTool = "apply_patch"

func (i Installation) codexConfigPath() string { return i.Client.UserServers(i.Dirs.Home).Path }

func (i Installation) codexRulesPath() string {
	return filepath.Join(i.settingsDir(), "rules", "mcp-runtime.rules")
}

func (i Installation) editCodexSettings(d *draft, report *Report) error {
	// Codex gives a server only HOME and PATH, and the server must find the state that the hook finds.
	if err := d.edit(i.servers().Path, func(file *clientconfig.File) (err error) {
		for _, name := range []string{"XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"} {
			err = errors.Join(err, file.Append(i.servers().Key.Child(ServerName).Child("env_vars"), name))
		}
		return err
	}); err != nil {
		return err
	}
	return d.edit(i.codexConfigPath(), func(config *clientconfig.File) error {
		if fault := i.codexIgnoresProject(config); fault != "" && i.Hook {
			return errors.New(fault)
		} else if fault != "" {
			report.Warnings = append(report.Warnings, fault)
		}
		if !i.Hook {
			return nil
		}
		return d.edit(i.hooksPath(), func(hooks *clientconfig.File) error {
			if err := i.addHooks(hooks); err != nil {
				return err
			}
			return i.forEachTrust(hooks, func(key clientconfig.Key, hash string) error {
				return config.Set(key.Child("trusted_hash"), hash)
			})
		})
	})
}

func (i Installation) codexIgnoresProject(config *clientconfig.File) string {
	var level string
	if _, _ = config.Get(clientconfig.Key{"projects", i.Project, "trust_level"}, &level); i.Project == "" || level == "trusted" {
		return ""
	}
	return fmt.Sprintf("Codex ignores the settings of %s until you trust it; start Codex there once, or install without --project", i.Project)
}

// forEachTrust gives, for each of our hooks, where config.toml keeps the user's
// trust in it and the hash that goes there. Codex skips an untrusted hook in silence.
func (i Installation) forEachTrust(hooks *clientconfig.File, visit func(key clientconfig.Key, hash string) error) error {
	labels := map[string]string{preToolUse: "pre_tool_use", postToolUse: "post_tool_use", sessionStart: "session_start", sessionEnd: "session_end"}
	for _, event := range i.events() {
		groups, err := groupsOf(hooks, event)
		if n := slices.IndexFunc(groups, func(g group) bool { return i.hookWords(g) != nil }); n >= 0 {
			name := fmt.Sprintf("%s:%s:%d:0", hooks.Path, labels[event], n)
			err = visit(clientconfig.Key{"hooks", "state", name}, codexHash(labels[event], groups[n]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// codexHash is how Codex names a hook: by its settings, as compact JSON with sorted keys.
func codexHash(event string, g group) string {
	h := g.Hooks[0]
	hook := map[string]any{"type": h.Type, "command": h.Command, "timeout": h.Timeout, "async": false}
	identity := map[string]any{"event_name": event, "hooks": []any{hook}}
	if h.OnFailure != "" {
		hook["onFailure"] = h.OnFailure
	}
	if g.Matcher != "" {
		identity["matcher"] = g.Matcher
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(compactJSON(identity)))
}

func compactJSON(value any) []byte {
	text, _ := rawjson.Marshal(value) // only strings, numbers and lists get here
	return text
}

// executorRule lets the executor, and nothing else, out of Codex's own sandbox,
// where it could not reach its session. A command that the hook misses stays in there.
func (i Installation) executorRule() string {
	return fmt.Sprintf("prefix_rule(pattern = %s, decision = \"allow\")", compactJSON([]string{i.Binary, "exec", "--client=codex"}))
}

func (i Installation) writeCodexRules(report *Report) error {
	rules := []string{fmt.Sprintf("prefix_rule(pattern = %s, decision = \"forbidden\")", compactJSON([][]string{{"mcp-runtime", i.Binary}, personalCommands}))}
	if _, hooked := i.installedHook(); hooked {
		rules = append(rules, i.executorRule())
	}
	path, content := i.codexRulesPath(), "# Written by `mcp-runtime install codex`, and removed by `uninstall`.\n"+strings.Join(rules, "\n")+"\n"
	if present, _ := clientconfig.Read(path); string(present) == content {
		return nil
	}
	if err := errors.Join(hostfile.MkdirAll(filepath.Dir(path), 0o755), hostfile.Write(path, []byte(content))); err != nil {
		return err
	}
	report.add(path, rules)
	return nil
}

func (i Installation) removeCodexRules(report *Report) error {
	path := i.codexRulesPath()
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	os.Remove(filepath.Dir(path)) // only if it is empty
	report.add(path, []string{"deleted"})
	return nil
}

// codexFaults lists what makes Codex skip the hook, or keeps the executor from starting.
func (i Installation) codexFaults(hooks *clientconfig.File) (faults []string) {
	config, err := clientconfig.Open(i.codexConfigPath())
	if err != nil {
		return []string{err.Error()}
	}
	if fault := i.codexIgnoresProject(config); fault != "" {
		faults = append(faults, fault)
	}
	if err := i.forEachTrust(hooks, func(key clientconfig.Key, hash string) error {
		state := struct {
			Hash    string `json:"trusted_hash"`
			Enabled bool   `json:"enabled"`
		}{Enabled: true}
		if _, err := config.Get(key, &state); err != nil || !state.Enabled {
			return errors.Join(err, fmt.Errorf("%s switches the hook off; remove `enabled` from %s", config.Path, key))
		} else if state.Hash != hash {
			return fmt.Errorf("%s holds no trust in the hook as it now is, so Codex skips it; %s", config.Path, i.reinstall())
		}
		return nil
	}); err != nil {
		faults = append(faults, err.Error())
	}
	if rules, _ := clientconfig.Read(i.codexRulesPath()); !strings.Contains(string(rules), i.executorRule()) {
		faults = append(faults, fmt.Sprintf("%s does not let the executor out of Codex's sandbox, so every command fails; %s", i.codexRulesPath(), i.reinstall()))
	}
	return faults
}
