package server

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/skill"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
)

// How skills and agents are named as prompts and resources. An upstream's prompts have a _ after their prefix.
const (
	skillPrompt = "skill-"
	agentPrompt = "agent-"
	skillScheme = "skill://"
)

// offers are the skills and agents that the SDK has been told of.
type offers struct {
	mu      sync.Mutex        // guards prompts
	prompts map[string]string // descriptions by name
}

// Skills returns the user's and the project's skills.
func (o Options) Skills() skill.Library {
	return skill.Library{Dirs: o.Dirs, Config: o.ConfigOptions()}
}

func customAgents(rules policy.Policy) []policy.Agent {
	return slices.DeleteFunc(slices.Clone(rules.Agents.All()), func(a policy.Agent) bool { return a.Source == "" })
}

// declareOffers adds the capabilities that skills and agents need, if there may be any.
func (f *frontend) declareOffers(capabilities *mcp.ServerCapabilities) {
	skills := f.runtime.options.Skills().MayHaveAny()
	if skills || f.runtime.loaded().Policy.Agents != nil {
		capabilities.Prompts = cmp.Or(capabilities.Prompts, &mcp.PromptCapabilities{ListChanged: true})
	}
	if skills {
		capabilities.Resources = cmp.Or(capabilities.Resources, &mcp.ResourceCapabilities{ListChanged: true})
	}
}

// isOffer reports whether a request is for a skill or an agent, rather than for an upstream.
func (f *frontend) isOffer(params rawjson.Object) bool {
	name, uri := params.Text("name"), params.Text("uri")
	if !strings.HasPrefix(name, skillPrompt) && !strings.HasPrefix(name, agentPrompt) && !strings.HasPrefix(uri, skillScheme) {
		return false
	}
	if skillName, _, _ := strings.Cut(strings.TrimPrefix(uri, skillScheme), "/"); uri != "" {
		name = skillPrompt + skillName
	}
	_, offered := f.syncOffers()[name]
	return offered
}

// offerExtensions looks at the folders whenever a client asks, so that nothing has to watch them.
func (f *frontend) offerExtensions(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if strings.HasPrefix(method, "prompts/") || strings.HasPrefix(method, "resources/") {
			f.syncOffers()
		}
		result, err := next(ctx, method, req)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			list.Tools = f.describeExtensions(list.Tools)
		}
		return result, err
	}
}

// describeExtensions lists what each tool can load or delegate to, and leaves out one that has nothing.
func (f *frontend) describeExtensions(all []*mcp.Tool) (listed []*mcp.Tool) {
	loaded, _ := f.runtime.config.Latest() // the call path reports a broken one
	subagents, delegates := tools.ListSubagents(loaded.Policy.Agents), f.delegates(loaded)
	for _, tool := range all {
		if delegates || f.runtime.options.Harness && !f.runtime.isSandboxTool(tool.Name) {
			tool = takingSession(tool)
		}
		var more string
		switch tool.Name {
		case tools.SkillLoad:
			more = tools.ListSkills(f.runtime.options.Skills().Usable())
		case tools.AgentStart:
			if !f.runtime.options.Harness {
				more = subagents
			}
		default:
			if tool.Name != tools.AgentFinish || delegates {
				listed = append(listed, tool)
			}
		}
		if more != "" {
			described := *tool
			described.Description += more
			listed = append(listed, &described)
		}
	}
	return listed
}

// syncOffers tells the SDK only what has changed, since it announces every addition.
func (f *frontend) syncOffers() map[string]string {
	loaded, _ := f.runtime.config.Latest() // the call path reports a broken one
	wanted := map[string]string{}
	for _, agent := range customAgents(loaded.Policy) {
		wanted[agentPrompt+agent.Name] = agent.Description
	}
	if loaded.Policy.Lists(f.agent(), tools.SkillLoad) {
		for _, s := range f.runtime.options.Skills().Usable() {
			wanted[skillPrompt+s.Name] = fmt.Sprintf("%s (version %s)", s.Description, s.Version())
		}
	}
	f.offers.mu.Lock()
	defer f.offers.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if old, known := f.offers.prompts[name]; !known || old != wanted[name] {
			f.addOffer(name, wanted[name])
		}
	}
	for name := range f.offers.prompts {
		if _, kept := wanted[name]; kept {
			continue
		}
		f.RemovePrompts(name)
		if skillName, ok := strings.CutPrefix(name, skillPrompt); ok {
			f.RemoveResources(skillScheme + skillName + "/" + skill.MainFile)
			f.RemoveResourceTemplates(skillScheme + skillName + "/{+file}")
		}
	}
	f.offers.prompts = wanted
	return wanted
}

func (f *frontend) addOffer(name, description string) {
	f.AddPrompt(&mcp.Prompt{Name: name, Description: description, Arguments: []*mcp.PromptArgument{{Name: "task", Description: "what to do"}}}, f.getPrompt)
	if skillName, ok := strings.CutPrefix(name, skillPrompt); ok {
		f.AddResource(&mcp.Resource{Name: skillName, Description: description, URI: skillScheme + skillName + "/" + skill.MainFile, MIMEType: "text/markdown"}, f.readSkill)
		f.AddResourceTemplate(&mcp.ResourceTemplate{Name: skillName + " files", URITemplate: skillScheme + skillName + "/{+file}"}, f.readSkill)
	}
}

// loadSkill takes a prompt or a resource through the gate, as the tool call that it amounts to.
func (f *frontend) loadSkill(ctx context.Context, req mcp.Request, name, file string) (call.Result, error) {
	result := f.runtime.Call(ctx, call.Request{Session: f.sessionOf(req), Tool: tools.SkillLoad, Arguments: rawjson.Object{}.WithText("name", name).WithText("file", file).JSON()})
	if result.IsError {
		return result, &jsonrpc.Error{Code: codeRefused, Message: result.FullText()}
	}
	return result, nil
}

func (f *frontend) getPrompt(ctx context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
	var text string
	if name, ok := strings.CutPrefix(req.Params.Name, skillPrompt); ok {
		result, err := f.loadSkill(ctx, req, name, "")
		if err != nil {
			return nil, err
		}
		text = result.FullText()
	} else if agent, err := f.runtime.loaded().Policy.Agents.Lookup(strings.TrimPrefix(req.Params.Name, agentPrompt)); err != nil {
		return nil, err
	} else {
		text = f.introduce(agent)
	}
	if task := req.Params.Arguments["task"]; task != "" {
		text += "\n\nThe task: " + task
	}
	return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: &mcp.TextContent{Text: text}}}}, nil
}

// introduce says, besides the agent's prompt, what holds: a prompt changes no session's rules.
func (f *frontend) introduce(agent policy.Agent) string {
	text := tools.Briefing(agent)
	switch {
	case agent.Name == f.agent():
		return text
	case agent.Subagent:
		return text + fmt.Sprintf("\n\n[To work under this agent's rules, call %s with agent %q.]", tools.AgentStart, agent.Name)
	}
	return text + fmt.Sprintf("\n\n[This session keeps its own rules. The agent's hold where the user starts the server with --agent %s.]", agent.Name)
}

func (f *frontend) readSkill(ctx context.Context, req *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	name, file, _ := strings.Cut(strings.TrimPrefix(req.Params.URI, skillScheme), "/")
	file, err := url.PathUnescape(cmp.Or(file, skill.MainFile))
	if err != nil {
		return nil, mcp.ResourceNotFoundError(req.Params.URI)
	}
	result, err := f.loadSkill(ctx, req, name, file)
	if err != nil {
		return nil, err
	} else if result.Content == nil {
		return nil, errors.New(result.FullText())
	}
	contents := &mcp.ResourceContents{URI: req.Params.URI, Text: *result.Content}
	if slices.Contains(result.Notes, tools.NotText) {
		contents.Text, contents.MIMEType = "", "application/octet-stream"
		contents.Blob, err = base64.StdEncoding.DecodeString(*result.Content)
	}
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{contents}}, err
}
