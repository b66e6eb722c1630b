// Package keys describes a configuration file, for editors and the manual.
package keys

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"mcp-runtime/internal/config"
)

type schema = jsonschema.Schema

// Schema is the JSON Schema of a configuration file. The decoder has
// the last word on a value; a test holds that the two know the same keys.
func Schema() *jsonschema.Schema {
	root := mapping(
		key{"rules", listOf(ruleKeys()), "What runs, asks or is denied. Their order means nothing."},
		key{"sandbox", sandboxKeys(), "Where commands run."},
		key{"mcpServers", named(serverKeys()), "Upstream MCP servers, by name."},
		key{"tool_list", mapping(
			key{"count", orElse(count(), config.ToolList{}.Over(config.ToolList{}).Count), "Of tools."},
			key{"size", orElse(size(), config.ToolList{}.Over(config.ToolList{}).Size.String()), "Of their definitions."},
		), "Past either bound, upstream tools are searched rather than listed."},
		key{"hooks", hookKeys(), "The project's format, check and test commands. Without them, they are found from its files."},
		key{"lsp", named(needs(mapping(
			key{"command", commandLine(), "A server that speaks LSP on stdio."},
			key{"extensions", listOf(matching("extension", `^\.`)), "Of the files that it serves, such as `.go`."},
			key{"roots", listOf(text()), "Names of files that mark a project's root."},
		), "command", "extensions")), "Language servers, by name. They outrank the built-in ones."},
		key{"agents", named(agentKeys()), "Your own agents, by name."},
		key{"plugins", named(pluginKeys()), "Plugins, by name."},
		key{"history", mapping(
			key{"retention", orElse(matching("age", `^(never|([0-9.]+(ns|us|µs|ms|s|m|h|d|w))+)$`), config.RetentionNever), "Ended sessions that were last used this long ago, such as `90d` or `2w`, are removed with their history and undo data. Only in the user's file."},
		), "How long [stored sessions](../storage.md) are retained."},
		key{"telemetry", needs(mapping(
			key{"endpoint", text(), "Of OTLP over HTTP, such as `http://localhost:4318`."},
			key{"headers", named(scalar()), "Sent with each export. `${NAME}` is a host variable."},
		), "endpoint"), "Where traces and metrics go. Only in the user's file."},
	)
	root.Schema, root.Title = "http://json-schema.org/draft-07/schema#", "mcp-runtime configuration"
	return root
}

func ruleKeys() *schema {
	examples := func() *schema { return listOf(&schema{Title: "text or arguments"}) }
	return needs(mapping(
		key{"tool", text(), "A tool's name, a glob, or a permission: `bash`, `read`, `edit`, `external_directory` or `network`."},
		key{"action", oneOf("allow", "ask", "deny"), "What happens to a call that matches."},
		key{"pattern", scalar(), "The command, path or host to match. Without it, all."},
		key{"when", scalar(), "A CEL condition over `tool`, `agent`, `mode`, `args`, `command`, `path`, `host` and `session`."},
		key{"agent", text(), "An agent's name or a glob. Without it, all."},
		key{"reason", text(), "Shown to the model on a refusal. Say what to do instead."},
		key{"scope", oneOf("system", "session", "project", "global"), "Without it, that of the file. Only a deny in the user's file can be `system`."},
		key{"examples", mapping(
			key{"match", examples(), "Commands, paths, hosts or arguments that the rule must match."},
			key{"no_match", examples(), "Those that it must not match."},
		), "Checked when the file loads."},
	), "tool", "action")
}

func sandboxKeys() *schema {
	return mapping(
		key{"limits", mapping(append(limitKeys(),
			key{"output", size(), "How much of one command's output is stored."},
			key{"undo", size(), "How much of your files' old content one call may store for undo; a write beyond it needs approval. Also the most that all sessions store of build output."},
			key{"language_servers", count(), "How many run at once."},
		)...), "`mcp-runtime doctor` shows those in force."},
		key{"idle", duration(config.DefaultIdle), "How long a sandbox lives with no call and no job."},
		key{"timeout", duration(config.DefaultTimeout), "The limit on a foreground command. At most `1h`."},
		key{"env", listOf(text()), "Names of host variables that commands may be given."},
		key{"image", text(), "An OCI image to run in, in place of the host's system folders."},
		key{"user", text(), "Who commands are in that image."},
		key{"workspaces", listOf(text()), "Host folders under which a harness may open workspaces and move files."},
		key{"mounts", listOf(mountKeys()), "Host folders to show at the same path."},
		key{"hook_mode", orElse(oneOf(config.ModeLive, config.ModeReadonly), config.ModeLive), "Whether a hooked client's shell may write the workspace."},
		key{"network", mapping(
			key{"allow", listOf(text()), "Hosts that commands may reach, such as `*.example.com:443`."},
			key{"forward", listOf(port()), "The host's ports that appear on the sandbox's localhost."},
			key{"publish", listOf(port()), "The sandbox's ports that appear on the host's 127.0.0.1."},
		), "Without it, a sandbox has only its own loopback."},
		key{"credentials", named(needs(mapping(
			key{"header", orElse(text(), "Authorization"), "The header's name."},
			key{"value", text(), "Such as `Bearer ${TOKEN}`, with a host variable."},
		), "value")), "Headers that are added outside the sandbox, by host or URL."},
	)
}

func limitKeys() []key {
	return []key{
		{"memory", size(), "For all its processes together."},
		{"pids", count(), "Processes and threads."},
		{"cpus", &schema{Type: "number", ExclusiveMinimum: new(0.0)}, "CPUs, such as `1.5`."},
		{"scratch", size(), "Space for temporary files."},
		{"files", count(), "Open files, for each process."},
	}
}

func mountKeys() *schema {
	return needs(mapping(
		key{"path", text(), "Absolute, from `~/`, or in a project's file from the workspace."},
		key{"mode", orElse(oneOf(config.ModeReadonly, config.ModeLive), config.ModeReadonly), "Whether it can be written."},
	), "path")
}

func hookKeys() *schema {
	return mapping(
		key{"format", named(needs(mapping(
			key{"command", commandLine(), "Formats stdin to stdout. `{file}` is the path."},
			key{"extensions", listOf(matching("extension", `^\.`)), "Of the files that it formats, such as `.sql`."},
		), "command", "extensions")), "Formatters, by name."},
		key{"check", commandLine(), "The type check or linter."},
		key{"test", mapping(
			key{"changed", commandLine(), "Tests what has changed. `{packages}` stands for the packages concerned."},
			key{"all", commandLine(), "Runs every test."},
		), "The commands that run tests."},
		key{"after_edit", orElse(listOf(oneOf("format", "diagnostics", "test_changed", "test_all")), []string{"format", "diagnostics"}), "The steps that follow an edit. `[]` means none."},
	)
}

func serverKeys() *schema {
	return mapping(append([]key{
		{"command", text(), "A program that speaks MCP on stdio. An entry has this or `url`."},
		{"args", listOf(scalar()), "The program's arguments."},
		{"env", named(scalar()), "The program's variables. `${NAME}` is one of the host's."},
		{"cwd", text(), "The program's folder, if its sandbox has that."},
		{"url", text(), "Of a remote server."},
		{"headers", named(scalar()), "Sent to a remote server."},
		{"type", oneOf(config.TransportStdio, config.TransportHTTP, config.TransportSSE, "streamable-http", "streamableHttp", "streamable_http"), "Without it, a `url` is tried by HTTP and then by SSE."},
		{"oauth", mapping(append([]key{
			{"client_id", scalar(), "As registered with the server."},
			{"client_secret", scalar(), "As registered with the server."},
			{"scopes", listOf(text()), "To ask for."},
			{"port", port(), "Of the redirect on loopback. Without it, any."},
		}, pasted("clientId", "clientSecret", "callbackPort")...)...), "For a server that registers no clients by itself."},
		{"protocol", oneOf(config.ProtocolVersions...), "Without it, the newest that the server speaks."},
		{"prefix", text(), "For its tools' names. Without it, the entry's name; `\"\"` keeps them as they are."},
		{"tools", listOf(text()), "Globs over its own names. Other tools do not exist for clients."},
		{"exclude_tools", listOf(text()), "Globs for tools to leave out."},
		{"read_only", listOf(text()), "Globs for the tools that run unasked."},
		{"startup_timeout", duration(config.DefaultStartupTimeout), "For its start."},
		{"call_timeout", duration(config.DefaultCallTimeout), "For one call."},
		{"workspace", orElse(oneOf(config.ModeNone, config.ModeReadonly, config.ModeLive), config.ModeNone), "What the program sees of the workspace."},
		{"mounts", listOf(mountKeys()), "Host folders that the program sees."},
		{"limits", mapping(limitKeys()...), "Of the program's sandbox."},
		{"network", mapping(
			key{"allow", listOf(text()), "Hosts that it may reach."},
			key{"session", orElse(boolean(), false), "Its localhost also reaches the session's dev servers."},
		), "Without it, the program has no network."},
		{"sandbox", orElse(boolean(), true), "`false` runs the program on the host. Only in the user's file."},
		{"pin", orElse(boolean(), true), "`false` lets its program change without `lock`. Its tools stay pinned."},
		{"disabled", orElse(boolean(), false), "Keeps the entry, and starts nothing."},
	}, pasted("httpUrl", "serverUrl", "includeTools", "excludeTools", "disabledTools", "enabled", "description", "timeout", "trust", "autoApprove", "alwaysAllow")...)...)
}

func agentKeys() *schema {
	return mapping(
		key{"extends", oneOf("default", "build", "plan", "reviewer", "research"), "The built-in agent that it starts from."},
		key{"description", text(), "When to use it."},
		key{"prompt", text(), "Its instructions."},
		key{"mode", oneOf(config.ModeLive, "staged", config.ModeReadonly), "How it has the workspace."},
		key{"tools", listOf(text()), "Globs for the only tools that it has."},
		key{"rules", listOf(ruleKeys()), "Its own rules, with no `agent` or `scope`."},
		key{"subagent", orElse(boolean(), false), "Whether a model may delegate to it with `agent_start`."},
		key{"model", text(), "A hint for the client."},
		key{"name", text(), "If given, the same as its key."},
	)
}

func pluginKeys() *schema {
	return needs(mapping(
		key{"path", text(), "The folder that holds its `plugin.yaml`."},
		key{"config", &schema{Type: "object"}, "Its own settings."},
		key{"grant", mapping(
			key{"workspace", orElse(oneOf(config.ModeNone, config.ModeReadonly, config.ModeLive), config.ModeNone), "What it sees of the workspace."},
			key{"network", listOf(text()), "Hosts that it may reach."},
			key{"env", listOf(text()), "Names of host variables that it is given."},
		), "Must cover the permissions that its manifest asks for."},
		key{"signer", text(), "An SSH public key that must have signed it."},
		key{"critical", boolean(), "Whether calls fail when it does. Without it, as its manifest says."},
		key{"timeout", duration(0), "For one hook. Without it, as its manifest says."},
		key{"read_only", listOf(text()), "Globs for its tools that run unasked."},
		key{"limits", mapping(limitKeys()[:4]...), "Of its sandbox."},
	), "path")
}

type key struct {
	name    string
	value   *schema
	meaning string
}

// pasted are clients' own keys, which are accepted but not offered.
func pasted(names ...string) (keys []key) {
	for _, name := range names {
		keys = append(keys, key{name, &schema{Extra: map[string]any{"doNotSuggest": true}}, "A client's own key, accepted so that a pasted block works."})
	}
	return keys
}

// mapping, named and listOf take null too, as a key with nothing under it is in YAML.
func mapping(keys ...key) *schema {
	s := named(&schema{Not: &schema{}})
	s.Properties = map[string]*schema{}
	for _, k := range keys {
		k.value.Description = k.meaning
		s.Properties[k.name], s.PropertyOrder = k.value, append(s.PropertyOrder, k.name)
	}
	return s
}

func named(each *schema) *schema {
	return &schema{Types: []string{"object", "null"}, AdditionalProperties: each}
}

func listOf(item *schema) *schema { return &schema{Types: []string{"array", "null"}, Items: item} }

func needs(s *schema, keys ...string) *schema {
	s.Required = keys
	return s
}

func orElse(s *schema, value any) *schema {
	s.Default, _ = json.Marshal(value) // plain values only
	return s
}

func oneOf(words ...string) *schema {
	s := new(schema)
	for _, word := range words {
		s.Enum = append(s.Enum, word)
	}
	return s
}

func text() *schema    { return &schema{Title: "text", Type: "string"} }
func scalar() *schema  { return &schema{Title: "text", Types: []string{"string", "number", "boolean"}} }
func boolean() *schema { return &schema{Type: "boolean"} }
func count() *schema   { return &schema{Type: "integer", Minimum: new(1.0)} }

func port() *schema {
	return &schema{Title: "port", Type: "integer", Minimum: new(1.0), Maximum: new(65535.0)}
}

func commandLine() *schema {
	return &schema{Title: "command", Type: "array", Items: scalar(), MinItems: new(1)}
}

func matching(title, pattern string) *schema {
	return &schema{Title: title, Type: "string", Pattern: pattern}
}

func size() *schema {
	return &schema{Title: "size", Types: []string{"string", "number"}, Pattern: `^[0-9.]+ ?[kKmMgGtTpP]?[iI]?[bB]?$`}
}

// duration takes the default, or zero.
func duration(usual time.Duration) *schema {
	s := matching("time", `^([0-9.]+(ns|us|µs|ms|s|m|h))+$`)
	if usual == 0 {
		return s
	}
	return orElse(s, strings.Replace(fmt.Sprint(usual), "m0s", "m", 1))
}
