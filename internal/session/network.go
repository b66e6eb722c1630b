package session

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/capped"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/network"
	"mcp-runtime/policy"
)

const (
	gitPatience  = 10 * time.Second
	maxGitOutput = 1 << 20
)

// newNetwork makes a sandbox's network follow the session's rules, as they are at each connection.
func (s *Session) newNetwork(settings config.Sandbox) (*network.Network, error) {
	writable := []string{s.Workspace}
	for _, mount := range settings.Mounts {
		if mount.Mode == config.ModeLive {
			writable = append(writable, mount.Path)
		}
	}
	return network.New(network.Options{
		Decide: func(hostPort string) policy.HostDecision {
			return s.Policy(s.Config()).DecideHost(policy.Call{
				Tool: "bash_run", Args: json.RawMessage("{}"), Agent: s.Agent, Mode: s.Mode, Workspace: s.Workspace, Session: s.Past(),
			}, hostPort)
		},
		Ports: func() (forward, publish []int) {
			ports := s.Config().Sandbox.Network
			return ports.Forward, ports.Publish
		},
		Credentials: settings.Credentials,
		Home:        s.manager.options.Dirs.Home, Writable: writable, Setting: "sandbox.network",
		Notify: func(note string) { s.Notify("%s", note) },
		Record: s.Record,
		Offer: func(offer network.Offer) (string, error) {
			if offer.Allow != "" {
				rule := policy.Rule{Agent: s.Agent, Tool: policy.PermissionNetwork, Pattern: offer.Allow, Action: policy.Allow}
				offer.Do = func() error { return s.Remember([]policy.Rule{rule}, call.ForSession) }
			}
			return s.Offer(offer.Summary, offer.Details, offer.Do)
		},
	})
}

// PlanNetwork returns what a call's commands will reach if it goes ahead, or nil.
func (s *Session) PlanNetwork(b *Sandbox, decision policy.Decision) *network.Grant {
	if decision.Action == policy.Deny {
		return nil
	}
	return b.Network.Plan(decision.Outgoing(), s.Workspace, b.askGit)
}

// askGit returns what git prints in the sandbox, or nothing if it cannot run.
func (b *Sandbox) askGit(dir string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), gitPatience)
	defer cancel()
	output := &capped.Buffer{Limit: maxGitOutput}
	_, _ = b.Run(ctx, container.Command{Args: append([]string{"git"}, args...), Env: b.Variables(), Dir: dir}, nil, output, io.Discard)
	text, _ := output.Take()
	return string(text)
}

// AnnouncePorts leaves a note of each port that a job has begun to listen on.
func (s *Session) AnnouncePorts(b *Sandbox) {
	b.Network.Announce(func(tree uint64) string {
		jobs := s.Jobs()
		if i := slices.IndexFunc(jobs, func(job *Job) bool {
			_, ended := job.Exit()
			return !ended && job.sandbox == b && job.Tree() == tree
		}); i >= 0 {
			return jobs[i].ID
		}
		return ""
	})
}
