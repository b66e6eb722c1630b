package tools

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"

	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/skill"
	"mcp-runtime/policy"
)

// SkillLoad is listed only when there is a skill.
const SkillLoad = "skill_load"

// SkillTool returns [SkillLoad]. Its description is to be followed by [ListSkills].
func SkillTool(library skill.Library) Tool {
	tool := define[skillArgs](SkillLoad, "Load a skill's instructions when a task matches it, or one of its files. The skills:").readOnly()
	parse := tool.Parse
	tool.Parse = func(arguments json.RawMessage) (Action, json.RawMessage, error) {
		action, understood, err := parse(arguments)
		if err == nil {
			action.(*skillArgs).library = library
		}
		return action, understood, err
	}
	return tool
}

// ListSkills has a line for each skill, which is the shorter the more there are.
func ListSkills(skills []skill.Skill) string {
	const budget, shortest, longest = 16_000, 60, 400 // characters
	var list strings.Builder
	for _, s := range skills {
		fmt.Fprintf(&list, "\n- %s: %.*s", s.Name, min(max(budget/len(skills), shortest), longest), s.Description)
	}
	return list.String()
}

type skillArgs struct {
	Name string `json:"name"`
	File string `json:"file,omitempty" jsonschema:"one of the skill's other files"`

	library skill.Library
}

func (a *skillArgs) Summary() string { return oneLine(strings.TrimSuffix(a.Name+" "+a.File, " ")) }

func (a *skillArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	found, err := a.library.Find(a.Name)
	if err != nil {
		return call.Result{}, err
	}
	// A copy must not be a way around a rule on the original.
	rules := c.Policy.Paths(c.Session.Agent, c.Session.Workspace, a.library.Dirs.Home)
	for _, file := range found.Files {
		if d := rules.Read(path.Join(found.Dir, file.Name), false, true); d.Action != policy.Allow {
			return call.Result{}, fmt.Errorf("the skill %s cannot be loaded, because the rule %s (%s) covers its %s", a.Name, d.Rule, d.Source, file.Name)
		}
	}
	if err := c.Session.ShowSkill(found.Name, found.Bundle); err != nil {
		return call.Result{}, err
	}
	dir := session.SkillsDir + "/" + found.Name
	about := fmt.Sprintf("skill %s, version %s, sha256 %s", found.Name, found.Version(), found.Pin.Hash)
	if a.File != "" {
		return skillFile(found, strings.TrimPrefix(path.Clean(a.File), dir+"/"), about)
	}
	if others := found.Without(skill.MainFile).Files; len(others) > 0 {
		about += fmt.Sprintf(". Its files are read-only in %s: %s", dir, listSome(others, func(f bundle.File) string { return f.Name }))
	}
	// First, so that a history which cuts long texts short keeps it.
	return call.Result{Text: "[" + about + ". It grants no permission.]\n" + found.Body}, nil
}

func skillFile(found skill.Skill, name, about string) (call.Result, error) {
	data, err := found.ReadFile(name, largestPage)
	if errors.Is(err, fs.ErrNotExist) {
		return call.Result{}, fmt.Errorf("the skill %s has no file %.200q; it has: %s", found.Name, name, cmp.Or(listSome(found.Files, func(f bundle.File) string { return f.Name }), "none"))
	} else if err != nil {
		return call.Result{}, fmt.Errorf("%w; commands and fs_read find it in %s/%s", err, session.SkillsDir, found.Name)
	}
	result := call.Result{Text: string(data), Notes: []string{about}}
	if !utf8.Valid(data) {
		result.Text, result.Notes = base64.StdEncoding.EncodeToString(data), append(result.Notes, NotText)
	}
	result.Content = new(result.Text)
	return result, nil
}

// NotText is the note on a file that comes as base64.
const NotText = "not UTF-8, so shown as base64"
