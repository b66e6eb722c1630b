package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Examples are judged as if they were made in these folders.
const (
	exampleHome      = "/home/user"
	exampleWorkspace = "/workspace"
)

func (r *rule) runExamples(cost *uint64) error {
	for _, example := range r.Examples.Match {
		if err := r.runExample(example, true, cost); err != nil {
			return err
		}
	}
	for _, example := range r.Examples.NoMatch {
		if err := r.runExample(example, false, cost); err != nil {
			return err
		}
	}
	return nil
}

func (r *rule) runExample(example any, want bool, cost *uint64) error {
	shown, err := json.Marshal(example)
	if err != nil {
		return fmt.Errorf("%v cannot be written as JSON: %w", example, err)
	}
	call, err := r.exampleCall(example)
	if err != nil {
		return fmt.Errorf("%s: %w", shown, err)
	}
	j := newJudge(Policy{}, call, Agent{})
	j.cost = *cost
	defer func() { *cost = j.cost }()
	matched := false
	for _, s := range j.subjects() {
		f, err := r.match(&s, &j.facts)
		if err != nil {
			return fmt.Errorf("the condition fails on %s, which would deny the call: %w", shown, err)
		}
		matched = matched || f == fits
	}
	switch {
	case want && !matched:
		return fmt.Errorf("the rule does not match %s, which is listed under match", shown)
	case !want && matched:
		return fmt.Errorf("the rule matches %s, which is listed under no_match", shown)
	}
	return nil
}

// exampleCall builds a call, to a tool that the rule is about, from an example.
func (r *rule) exampleCall(example any) (Call, error) {
	tool, key := r.exampleTool()
	args, isMap := example.(map[string]any)
	if text, isText := example.(string); isText && key != "" {
		args = map[string]any{key: text}
	} else if !isMap {
		return Call{}, errors.New("write the tool's arguments as a map, such as {owner: acme}")
	}
	raw, err := json.Marshal(args)
	if err != nil {
		return Call{}, err
	}
	call := Call{Tool: tool, Agent: r.Agent, Args: raw, Workspace: exampleWorkspace, Home: exampleHome}
	if host, ok := args["host"].(string); ok && key == "host" {
		if newEndpoint(host).port == "*" {
			host += ":443"
		}
		call.Hosts = []string{host}
	}
	call.readArguments()
	return call, nil
}

// exampleTool also returns the argument for which a plain string stands.
func (r *rule) exampleTool() (tool, key string) {
	switch r.Tool {
	case PermissionRead, PermissionExternal:
		return "fs_read", "path"
	case PermissionEdit:
		return "fs_write", "path"
	case PermissionNetwork:
		return "network", "host"
	case PermissionBash:
		return "bash_run", "command"
	case "bash_exec":
		return "bash_exec", "command"
	}
	if matchStars(r.Tool, "bash_run") {
		return "bash_run", "command"
	}
	if i := slices.IndexFunc(pathTools, func(tool string) bool { return matchStars(r.Tool, tool) }); i >= 0 {
		return pathTools[i], "path"
	}
	return strings.ReplaceAll(r.Tool, "*", "example"), ""
}

// readArguments fills in the command or path that a built-in tool's arguments name.
func (c *Call) readArguments() {
	var args struct {
		Command, Program, Path string
		Args                   []string
		Env                    map[string]string
	}
	// An example for another tool may use these names with other types.
	_ = json.Unmarshal(c.Args, &args)
	switch {
	case permissionOf(c.Tool) == PermissionBash:
		c.Script, c.Env = args.Command, args.Env
		if args.Program != "" {
			c.Argv = append([]string{args.Program}, args.Args...)
		}
	case args.Path != "":
		if rest, ok := strings.CutPrefix(args.Path, "~/"); ok {
			args.Path = c.Home + "/" + rest
		}
		c.Paths = []PathUse{{Path: args.Path, Write: permissionOf(c.Tool) == PermissionEdit}}
	}
}
