package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
)

// Where a plugin finds its own files and its configuration.
const (
	PluginDir    = "/plugin"
	PluginConfig = "/etc/plugin.json"
)

func (s *server) pluginMounts() []container.Mount {
	if s.entry.Plugin == nil {
		return nil
	}
	return []container.Mount{{Path: PluginDir, Source: s.entry.Plugin.Dir}, {Kind: container.File, Path: PluginConfig, Data: s.entry.Plugin.Config}}
}

// A Hook is a call of one of a plugin's unlisted tools, which only the runtime makes.
type Hook struct {
	Plugin, Name string // without a Name, the plugin is only started
	Agent        string
	Arguments    []byte
	Timeout      time.Duration
}

// CallHook returns the object that a plugin answers with. One that is too slow is ended, and starts again later.
func (h *Hub) CallHook(ctx context.Context, loaded *config.Loaded, hook Hook) (rawjson.Object, error) {
	servers := h.current(loaded)
	at := slices.IndexFunc(servers, func(s *server) bool { return s.name == hook.Plugin && s.entry.Plugin != nil })
	if at < 0 {
		return nil, errors.New("it has just been removed")
	}
	s := servers[at]
	// No rule has judged a hook, so it never gets a copy that can write.
	profile := Profile{Agent: hook.Agent, ReadOnly: s.entry.Workspace == config.ModeLive || h.options.Profile.ReadOnly}
	i := s.instanceFor(&Caller{Profile: profile})
	l, err := i.connect(ctx)
	if err == nil && l.box != nil {
		err = l.box.sync(i)
	}
	if err != nil || hook.Name == "" {
		return nil, h.secrets.hideInError(err)
	}
	result, err := l.request(ctx, request{method: CallTool, params: rawjson.Object{}.WithText("name", hook.Name).With("arguments", hook.Arguments), timeout: hook.Timeout})
	if _, late := errors.AsType[timeoutError](err); late {
		l.end(err)
	}
	if err != nil {
		return nil, h.secrets.hideInError(err)
	}
	var text string
	if blocks := rawjson.Objects(result.Get("content")); len(blocks) > 0 {
		text = blocks[0].Text("text")
	}
	switch structured := result.Get("structuredContent"); {
	case result.IsTrue("isError"):
		return nil, fmt.Errorf("it failed: %.500s", text)
	case structured != nil:
		return rawjson.Parse(structured)
	case text == "":
		return nil, nil
	}
	answer, err := rawjson.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("its answer is no JSON object: %.200q", text)
	}
	return answer, nil
}
