package tools

import (
	"maps"

	"mcp-runtime/internal/shell"
)

// PlanNetwork works out, once the call is judged, what it will reach if it goes ahead.
func (c *Call) PlanNetwork() {
	if c.sandbox != nil {
		c.grant = c.Session.PlanNetwork(c.sandbox, c.Decision)
	}
}

// Reaches says in words what PlanNetwork found. An approval is for exactly that.
func (c *Call) Reaches() []string {
	if c.grant == nil {
		return nil
	}
	return c.grant.Reaches
}

// openNetwork lets command reach what was planned, until closeAgain.
func (c *Call) openNetwork(command *shell.Command, job bool) (closeAgain func(), err error) {
	run, err := c.sandbox.Network.Begin(c.Number, c.grant, job)
	if err != nil {
		return nil, err
	}
	if c.grant != nil {
		variables := maps.Clone(c.grant.Env)
		maps.Copy(variables, command.Env)
		command.Env = variables
	}
	command.Started = func(tree uint64) {
		run.Started(tree)
		if c.Origin.AllowsUnstored {
			c.sandbox.Files.SetAllowUnstored(tree, true)
		}
	}
	return run.End, nil
}

// AnnouncePorts leaves a note of each port that a job has begun to listen on.
func (c *Call) AnnouncePorts() {
	if c.sandbox != nil {
		c.Session.AnnouncePorts(c.sandbox)
	} else if sandbox := c.Session.RunningSandbox(); sandbox != nil {
		c.Session.AnnouncePorts(sandbox)
	}
}
