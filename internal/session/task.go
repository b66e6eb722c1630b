package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"mcp-runtime/internal/config"
	"mcp-runtime/policy"
)

// A Task is what a harness chose for one session. It can only narrow what the configuration allows.
type Task struct {
	Ref     string `json:"ref,omitempty"`
	Image   string `json:"image,omitempty"`
	InImage bool   `json:"in_image,omitempty"` // the workspace is a folder of the image
	User    string `json:"user,omitempty"`

	Rules   []policy.Rule `json:"rules,omitempty"`
	Limits  config.Limits `json:"limits"`
	Network *Reach        `json:"network,omitempty"` // nil means the server's
	Env     []string      `json:"env,omitempty"`     // NAME=value
}

// A Reach is the part of the server's network that a task has.
type Reach struct {
	Allow []string `json:"allow,omitempty"`
	config.Network
}

func (t *Task) compile() (*policy.RuleSet, error) {
	rules := slices.Clone(t.Rules)
	if t.Network != nil && !slices.Contains(t.Network.Allow, "*") {
		const source = "the sandbox's network"
		rules = append(rules, policy.Rule{Tool: policy.PermissionNetwork, Action: policy.Deny, Reason: "this sandbox was made without that host", File: source})
		for _, pattern := range t.Network.Allow {
			rules = append(rules, policy.Rule{Tool: policy.PermissionNetwork, Action: policy.Allow, Pattern: pattern, File: source})
		}
	}
	if len(rules) == 0 {
		return nil, nil
	}
	return policy.Compile(rules)
}

// checkWithin names what a task asks for and the server does not have. The session would not get it either way.
func (t *Task) checkWithin(server *config.Loaded, agent string) error {
	_, tooWide := narrowLimits(server.Sandbox.Limits, t.Limits)
	_, err := t.compile()
	if err = errors.Join(tooWide, err); err != nil || t.Network == nil {
		return err
	}
	for _, pattern := range t.Network.Allow {
		sample := strings.ReplaceAll(strings.TrimSuffix(pattern, ":*"), "*", "any")
		if pattern != "*" && !slices.ContainsFunc([]string{"", ":443", ":80"}, func(port string) bool {
			return server.Policy.DecideHost(policy.Call{Tool: "bash_run", Args: []byte("{}"), Agent: agent}, sample+port).Action == policy.Allow
		}) {
			return fmt.Errorf("network: the server does not allow %.200q; add it to sandbox.network.allow in its configuration", pattern)
		}
	}
	ports := server.Sandbox.Network
	if len(shared(t.Network.Forward, ports.Forward)) < len(t.Network.Forward) || len(shared(t.Network.Publish, ports.Publish)) < len(t.Network.Publish) {
		return errors.New("network: forward and publish may name only ports that the server's sandbox.network has")
	}
	return nil
}

func shared(wanted, allowed []int) []int {
	return slices.DeleteFunc(slices.Clone(wanted), func(port int) bool { return !slices.Contains(allowed, port) })
}

// narrowLimits takes each wanted limit that is within the server's, and names those that are not.
func narrowLimits(limits, wanted config.Limits) (_ config.Limits, err error) {
	usual := DefaultLimits()
	err = errors.Join(
		lower("memory", &limits.Memory, wanted.Memory, usual.Memory), lower("pids", &limits.Pids, wanted.Pids, usual.Pids),
		lower("files", &limits.Files, wanted.Files, usual.Files), lower("cpus", &limits.CPUs, wanted.CPUs, wanted.CPUs),
		lower("scratch", &limits.Scratch, wanted.Scratch, usual.Scratch), lower("output", &limits.Output, wanted.Output, usual.Output),
		lower("undo", &limits.Undo, wanted.Undo, usual.Undo),
	)
	if wanted.LanguageServers != 0 {
		err = errors.Join(err, errors.New("limits: language_servers is for the whole server; set it in its configuration"))
	}
	return limits, err
}

func lower[T ~int | ~int64 | ~float64](name string, have *T, want, usual T) error {
	if most := cmp.Or(*have, usual); want < 0 || want > most {
		return fmt.Errorf("limits: %s may be at most the server's %v", name, most)
	}
	*have = cmp.Or(want, *have)
	return nil
}

// A task is a [Task] in force.
type task struct {
	Task
	rules *policy.RuleSet

	mu       sync.Mutex
	narrowed map[*config.Loaded]*config.Loaded // callers tell configurations apart by their address
}

// Narrow returns the server's configuration as it holds for this session.
func (s *Session) Narrow(server *config.Loaded) *config.Loaded {
	t := s.task
	if t == nil {
		return server
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.narrowed[server]; known != nil {
		return known
	} else if len(t.narrowed) >= 4 {
		clear(t.narrowed)
	}
	loaded := *server
	if loaded.Hooks.AfterEdit == nil {
		loaded.Hooks.AfterEdit = []string{}
	}
	own := &loaded.Sandbox
	own.Image, own.User = t.Image, t.User
	own.Limits, _ = narrowLimits(own.Limits, t.Limits) // the server's hold where they have since been lowered
	if t.Network != nil {
		own.Network = config.Network{Forward: shared(t.Network.Forward, own.Network.Forward), Publish: shared(t.Network.Publish, own.Network.Publish)}
	}
	t.narrowed[server] = &loaded
	return &loaded
}

// restrict does nothing on nil.
func (t *task) restrict(rules *policy.Policy) {
	if t != nil {
		rules.ShowSecrets, rules.Unattended, rules.Narrower = true, true, t.rules
	}
}

// chooseProfile settles the agent and mode of a session that is being opened.
func (s *Session) chooseProfile(wanted Profile) (err error) {
	m, stored := s.manager, &s.stored
	loaded, earlier := s.Config(), stored.Profile
	isNew := earlier == Profile{}
	switch {
	case m.options.Harness && isNew:
		stored.Task = &Task{Image: loaded.Sandbox.Image, User: loaded.Sandbox.User}
		fallthrough
	case m.options.Harness && stored.Task != nil:
		if stored.Profile, err = m.profileFor(earlier.Agent, loaded.Policy.Agents); isControl(stored.Name) {
			stored.Profile = Profile{Agent: "default", Mode: ReadOnly} // whatever the sandboxes' agent may not call
		}
	case m.options.Harness:
		return fmt.Errorf("session %q was not made by a harness, and works on the host's files; use another name", stored.Name)
	default:
		stored.Profile, err = wanted.Over(earlier, loaded.Policy.Agents)
		// A staged session's work would seem lost, and a live one's would be applied twice.
		if err == nil && !isNew && stored.Profile != earlier && (stored.Task != nil || (earlier.Mode == Staged) != (stored.Mode == Staged)) {
			return fmt.Errorf("session %q was begun as the %s agent in %s mode, and cannot go on in %s mode as %s; use another --session", stored.Name, earlier.Agent, earlier.Mode, stored.Mode, stored.Agent)
		}
	}
	if err == nil && stored.Task != nil {
		s.task = &task{Task: *stored.Task, narrowed: map[*config.Loaded]*config.Loaded{}}
		s.task.rules, err = s.task.compile()
	}
	return err
}

// profileFor returns a harness session's profile, whose agent may be no wider than the server's.
func (m *Manager) profileFor(name string, agents *policy.AgentSet) (Profile, error) {
	server, err := agents.Lookup(m.options.Profile.Agent)
	if err != nil {
		return Profile{}, err
	}
	agent, err := agents.Lookup(cmp.Or(name, server.Name))
	if err != nil {
		return Profile{}, err
	} else if !agent.Within(server) {
		return Profile{}, fmt.Errorf("the %s agent may do more than this server's %s agent; start the server with --agent %[1]s", agent.Name, server.Name)
	}
	if agent.ReadOnly || m.options.Profile.Mode == ReadOnly {
		return Profile{agent.Name, ReadOnly}, nil
	}
	return Profile{agent.Name, Staged}, nil
}
