package tools

import (
	"context"
	"fmt"
	"slices"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/hooks"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// runsAfterEdit reports whether a step follows each edit.
func (c *Call) runsAfterEdit(step string) bool {
	if steps := c.Config.Hooks.AfterEdit; steps != nil {
		return slices.Contains(steps, step)
	}
	return step == "format" || step == "diagnostics"
}

// afterEdit runs the steps that follow the formatter, which would otherwise
// move the lines that they point at. None of them can fail the edit.
func (c *Call) afterEdit(ctx context.Context, result *call.Result, changes []workspace.Change) {
	paths := changedFiles(changes)
	if len(paths) == 0 {
		return
	}
	if c.runsAfterEdit("diagnostics") {
		c.diagnoseEdit(ctx, result, changes)
	}
	// All tests are worth their time only once the nearest ones pass.
	for _, scope := range []string{"changed", "all"} {
		if c.runsAfterEdit("test_"+scope) && !c.testAfterEdit(ctx, result, scope, paths) {
			return
		}
	}
}

func (c *Call) testAfterEdit(ctx context.Context, result *call.Result, scope string, paths []string) (passed bool) {
	ctx, cancel := c.withBudget(ctx, c.Config.Sandbox.Timeout)
	defer cancel()
	commands, err := testCommands(ctx, c.project(result), scope, paths)
	if i := slices.IndexFunc(commands, func(command hooks.Command) bool { return c.judgeProgram(c.programOf(command)).Action != policy.Allow }); i >= 0 {
		err = fmt.Errorf("the rules do not allow %s unasked; call hooks_test", quoteWords(commands[i].Argv))
	}
	if err == nil {
		passed, err = c.runHooks(ctx, result, commands)
	}
	if err != nil {
		result.Notes = append(result.Notes, "the edit is made, but not tested: "+err.Error())
	}
	return passed
}

// changedFiles returns the files among changes that are not ignored, from the workspace.
func changedFiles(changes []workspace.Change) (paths []string) {
	for _, change := range changes {
		if !change.Ignored && (change.Old.Kind == workspace.File || change.New.Kind == workspace.File) {
			paths = append(paths, string(change.Path))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
