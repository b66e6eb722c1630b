package clienthook

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"mcp-runtime/internal/clientconfig"
)

// blockOnFault turns every failure into the one exit code that blocks, such as that of a missing program.
const blockOnFault = " || exit 2"

// A group is an entry in a client's list of hooks for one event. Both clients share the form.
type group struct {
	Matcher string    `json:"matcher,omitempty"`
	Hooks   []handler `json:"hooks"`

	raw json.RawMessage // with the fields that we do not know
}

type handler struct {
	Type      string  `json:"type"`
	Command   string  `json:"command"`
	Timeout   float64 `json:"timeout,omitempty"` // seconds
	OnFailure string  `json:"onFailure,omitempty"`
}

// events lists those that the client's hook takes.
func (i Installation) events() []string {
	events := []string{preToolUse, postToolUse, sessionStart, sessionEnd}
	if i.Client == clientconfig.ClaudeCode {
		events = append(events, postToolUseFailure)
	}
	return events
}

// groupFor returns our entry for an event.
func (i Installation) groupFor(event string) group {
	command := quoteWords(slices.Concat([]string{i.Binary, "hook", string(i.Client)}, i.Flags)) + blockOnFault
	g := group{Hooks: []handler{{Type: "command", Command: command, Timeout: clientTimeout.Seconds()}}}
	switch event {
	case sessionStart:
		return g
	case sessionEnd:
		g.Hooks[0].Timeout = 3 // the most that Codex allows
		return g
	case preToolUse:
		g.Hooks[0].OnFailure = "block"
	}
	// Unless it is named, Claude Code's Monitor arrives as Bash and its rewrite is dropped.
	tools := []string{"Bash", "Monitor", "PowerShell"}
	for _, tool := range fileTools {
		if tool.name != codexPatchTool && (tool.edits || event == preToolUse) {
			tools = append(tools, tool.name)
		}
	}
	if i.Client == clientconfig.Codex {
		tools = []string{"Bash", codexPatchTool}
	}
	g.Matcher = strings.Join(tools, "|")
	return g
}

func (g group) equal(other group) bool {
	return g.Matcher == other.Matcher && slices.Equal(g.Hooks, other.Hooks)
}

// hookWords returns the command line of g, if it is one that install writes.
func (i Installation) hookWords(g group) []string {
	if len(g.Hooks) != 1 {
		return nil
	}
	words, ok := unquoteWords(strings.TrimSuffix(g.Hooks[0].Command, blockOnFault))
	if !ok || len(words) < 3 || words[1] != "hook" || words[2] != string(i.Client) || words[0] != i.Binary && !strings.Contains(words[0], "mcp-runtime") {
		return nil
	}
	return words
}

func hooksKey(event string) clientconfig.Key { return clientconfig.Key{"hooks", event} }

func groupsOf(file *clientconfig.File, event string) (groups []group, err error) {
	var raw []json.RawMessage
	if _, err := file.Get(hooksKey(event), &groups); err != nil {
		return nil, err
	}
	_, err = file.Get(hooksKey(event), &raw)
	for n := range raw {
		groups[n].raw = raw[n]
	}
	return groups, err
}

func (i Installation) addHooks(file *clientconfig.File) error {
	for _, event := range i.events() {
		wanted := i.groupFor(event)
		kept, err := i.removeGroups(file, event, wanted)
		if err == nil && !kept {
			err = file.Append(hooksKey(event), wanted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (i Installation) removeHooks(file *clientconfig.File) error {
	for _, event := range i.events() {
		if _, err := i.removeGroups(file, event, group{}); err != nil {
			return err
		}
	}
	return nil
}

// removeGroups removes our entries for an event, except any that equals keep.
func (i Installation) removeGroups(file *clientconfig.File, event string, keep group) (kept bool, err error) {
	groups, err := groupsOf(file, event)
	for _, g := range groups {
		if g.equal(keep) {
			kept = true
		} else if i.hookWords(g) != nil {
			err = errors.Join(err, file.Remove(hooksKey(event), g.raw))
		}
	}
	return kept, err
}
