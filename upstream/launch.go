package upstream

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/network"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/policy"
)

// A box is what binds a contained upstream while it runs.
type box struct {
	network     *network.Network
	connections connections
	guard       *guard.Guard // nil if it sees no folder of the user's
	home        string

	mu     sync.Mutex // guards the rest
	tree   uint64
	loaded *config.Loaded // that the guard's rules came from
	notes  []string
}

func (b *box) note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.notes) < maxProblems && !slices.Contains(b.notes, text) {
		b.notes = append(b.notes, text)
	}
}

// takeNotes returns what the sandbox has refused since the last time.
func (b *box) takeNotes() (notes []string) {
	b.mu.Lock()
	notes, b.notes = b.notes, nil
	tree := b.tree
	b.mu.Unlock()
	if b.guard != nil {
		notes = append(notes, b.guard.TakeNotes(tree)...)
	}
	return notes
}

// sync brings the guard up to date with the rules and the host's files.
func (b *box) sync(i *instance) error {
	if b.guard == nil {
		return nil
	}
	b.mu.Lock()
	if loaded := i.hub.options.Config(); loaded != b.loaded {
		b.loaded = loaded
		b.guard.SetRules(loaded.Policy.Paths(i.scope.Agent, i.hub.options.Workspace, b.home))
	}
	b.mu.Unlock()
	return b.guard.Sync()
}

func (b *box) close() {
	b.network.Close()
	if b.guard != nil {
		b.guard.Close()
	}
}

// launch starts the program and connects c to it. The box is nil for one on the host.
func (i *instance) launch(c *conn, plan *launchPlan) (b *box, err error) {
	var p program
	if i.entry.OnHost {
		p, err = i.startOnHost()
	} else {
		p, b, err = i.startContained(c, plan)
	}
	if err != nil {
		return nil, err
	}
	serveStdio(c, p, func(ending string) error {
		lines := []string{"it ended with " + ending + "."}
		if b != nil {
			lines = append(lines, b.takeNotes()...)
		}
		if b != nil && c.protocol() == "" {
			lines = append(lines, i.missingAtStart()...)
			if i.barsStandIns(plan) {
				lines = append(lines, fmt.Sprintf("It takes no code from the workspace; if that is where it is, add `pin: false` to %s.", i.grantKey()))
			}
		}
		if tail := i.log.TakeTail(); tail != "" {
			lines = append(lines, "Its own last words, from "+i.log.Path+":\n  | "+strings.ReplaceAll(tail, "\n", "\n  | "))
		}
		return errors.New(strings.Join(lines, "\n"))
	})
	return b, nil
}

func (s *server) variables() (variables []string) {
	for _, name := range slices.Sorted(maps.Keys(s.entry.Env)) {
		variables = append(variables, name+"="+s.entry.Env[name])
	}
	return variables
}

func (i *instance) startContained(c *conn, plan *launchPlan) (_ program, b *box, err error) {
	options := i.hub.options
	if name := filepath.Base(i.entry.Command); config.IsContainerEngine(name) {
		return program{}, nil, fmt.Errorf("%s cannot run inside a sandbox; to run it on the host, add `sandbox: false` to mcpServers.%s in the user's own configuration", name, i.name)
	}
	args, surroundings, err := i.surroundings()
	if err != nil {
		return program{}, nil, err
	}
	b = &box{connections: connections{upstream: i.name, conn: c, log: contained.Log{Path: i.log.Path, Clean: i.log.Clean}}}
	if b.network, err = i.newNetwork(b); err != nil {
		return program{}, nil, err
	}
	var barring []container.Mount
	start := contained.Program{
		Args: args, Env: slices.Concat(b.network.Variables, i.variables(), plan.variables), Dir: i.startDir(), Surroundings: surroundings,
		Limits: contained.LimitsOf(i.entry.Limits),
		Home:   filepath.Join(i.dir, "home"), Log: i.log,
		Amend: func(spec *container.Spec, env *devenv.Env) error {
			spec.Mounts = slices.Concat(spec.Mounts, b.network.Mounts, i.pluginMounts(), plan.mounts, barring)
			if i.entry.Workspace != config.ModeLive {
				sealWorkspace(spec.Mounts, append([]string{options.Workspace}, env.GitDirs...), surroundings.Workspace != "")
			}
			if i.seesFolders() {
				b.guardFolders(i, c, spec, env)
			}
			return nil
		},
		Attach: func(sandbox *container.Sandbox) ([]string, func(), error) {
			err := b.network.Attach(sandbox)
			if err == nil && b.guard != nil {
				err = b.guard.Attach(sandbox)
			}
			return nil, nil, err
		},
	}
	if i.barsStandIns(plan) {
		barring = i.barStandIns(&start)
	}
	process, err := contained.Start(start)
	if errors.Is(err, contained.ErrNoProgram) && i.entry.Plugin != nil {
		err = fmt.Errorf("there is no program %q, which its manifest names; install it", i.entry.Command)
	} else if errors.Is(err, contained.ErrNoProgram) {
		err = fmt.Errorf("there is no program %q; install it, or give its full path as mcpServers.%s.command", i.entry.Command, i.name)
	} else if mountErr, isMountError := errors.AsType[*devenv.MountError](err); isMountError {
		err = fmt.Errorf("mcpServers.%s.mounts: %w", i.name, mountErr.Cause)
	}
	if err != nil {
		b.close()
		return program{}, nil, err
	}
	return program{process.Stdin, process.Stdout, process.Exited(), sync.OnceValue(func() string {
		b.network.Close()
		if process.Close(); b.guard != nil {
			b.guard.Close()
		}
		return strings.ReplaceAll(process.Ending(), "sandbox.limits", "mcpServers."+i.name+".limits")
	})}, b, nil
}

// sealWorkspace makes a workspace that is granted read-only so, while other mounts stay as they were granted.
func sealWorkspace(mounts []container.Mount, dirs []string, granted bool) {
	for i, mount := range mounts {
		if granted && mount.Watched && slices.Contains(dirs, mount.Path) {
			mounts[i].Writable, mounts[i].Watched = false, false
		}
	}
}

func (b *box) guardFolders(i *instance, c *conn, spec *container.Spec, env *devenv.Env) {
	options := i.hub.options
	b.loaded, b.home = options.Config(), env.Home
	b.guard = guard.New(guard.Options{
		Workspace: options.Workspace, GitDirs: env.GitDirs, GitHooks: env.GitHooks, Folders: env.Folders, Home: env.Home, ReadOnly: i.scope.ReadOnly,
		Rules: b.loaded.Policy.Paths(i.scope.Agent, options.Workspace, env.Home), Config: lockfile.With(b.loaded.Files),
		Memory: options.GuardMemory,
	})
	spec.BeforeWrite = func(write container.Write) container.Verdict {
		b.mu.Lock()
		b.tree = write.Tree
		b.mu.Unlock()
		var recordErr error
		decision := b.guard.Check(write, func() error {
			if beneath.Contains(options.Workspace, write.Path) || beneath.Contains(options.Workspace, write.From) {
				recordErr = i.recordWrite(c, write)
			}
			return recordErr
		})
		if recordErr == nil {
			return decision
		}
		if decision = workspace.DecisionFor(recordErr); decision.Errno == syscall.EACCES {
			b.note("A write was denied, because it could not be recorded for undo: " + recordErr.Error())
		}
		return decision
	}
}

// recordWrite stores what a write destroys: in the session that is calling, else in the
// one that called last, and else in one that the runtime opens for the purpose.
func (i *instance) recordWrite(c *conn, write container.Write) error {
	caller := i.lastCaller.Load()
	if pending := c.soleCaller(); pending != nil && pending.caller.Record != nil {
		caller = pending.caller
	}
	if caller != nil {
		select {
		case <-caller.Ended:
		default:
			return caller.Record(write)
		}
	}
	switch {
	case write.Missing && write.From == "": // creating a file destroys nothing
		return nil
	case i.hub.options.RecordWrite == nil:
		return errors.New("no session can record it")
	}
	return i.hub.options.RecordWrite(i.name, write)
}

func (i *instance) newNetwork(b *box) (*network.Network, error) {
	allowed, err := network.AllowList(i.entry.Hosts)
	if err != nil {
		return nil, fmt.Errorf("%s.network: %w", i.grantKey(), err)
	}
	options := network.Options{
		Installer: i.installer(), Home: i.hub.options.Dirs.Home, Writable: []string{i.hub.options.Workspace},
		Setting: "mcpServers." + i.name + ".network", Notify: b.note, Record: b.connections.record,
		Decide: func(hostPort string) policy.HostDecision {
			if ruled := i.hub.options.Config().Policy.DecideHost(policy.Call{Agent: i.hub.options.Profile.Agent}, hostPort); ruled.Action == policy.Deny {
				return ruled
			}
			return allowed(hostPort)
		},
	}
	if i.entry.Plugin != nil {
		options.AllowSetting = i.grantKey() + ".network"
	}
	if i.entry.Session {
		options.Peer = func() *container.Sandbox {
			if caller := i.session.Load(); caller != nil {
				return caller.Sandbox()
			}
			return nil
		}
	}
	return network.New(options)
}

// installer returns the command's name if it fetches what it runs.
func (s *server) installer() string {
	if s.entry.Plugin != nil {
		return "" // all that it runs is in its folder, under its hash
	}
	name := filepath.Base(s.entry.Command)
	fetching := map[string][]string{"npm": {"exec", "x"}, "pnpm": {"dlx"}, "yarn": {"dlx"}, "bun": {"x"}, "uv": {"run", "tool"}, "pipx": {"run"}, "go": {"run"}}
	if slices.Contains([]string{"npx", "uvx", "bunx", "pnpx"}, name) ||
		slices.ContainsFunc(s.entry.Args, func(arg string) bool { return slices.Contains(fetching[name], arg) }) {
		return name
	}
	return ""
}
