package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"mcp-runtime/container"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/network"
	"mcp-runtime/internal/shell"
	"mcp-runtime/internal/workspace"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/lspbridge"
	"mcp-runtime/policy"
)

const (
	sandboxReady = "ready"
	// defaultOutputLimit caps the artifact of one command's output.
	defaultOutputLimit = 64 << 20
)

// A Sandbox is a session's container, and what lives only as long as that.
type Sandbox struct {
	*container.Sandbox
	Shell   *shell.Shell
	Files   *workspace.Workspace
	Network *network.Network

	settings config.Sandbox // what it was made from
	disk     *disk          // nil if it has no layers
	jobs     sync.WaitGroup // until each one's end is recorded

	envMu  sync.Mutex // guards the rest
	env    *devenv.Env
	rules  policy.Policy // what the guard and the grants were last judged by
	grants map[string]*grant

	scratch  scratchFiles                       // as they were copied in
	observed map[string]func() workspace.Report // by path, the client's edits that are under way
}

// Sandbox returns the session's sandbox, making it if there is none or it has died.
func (s *Session) Sandbox() (*Sandbox, error) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	select {
	case <-s.closed:
		return nil, ErrEnded
	default:
	}
	if s.sandbox != nil && s.sandbox.Ended() {
		s.endSandbox("its supervisor died")
	} else if s.sandbox != nil && s.sandbox.Files.Replaced() {
		s.endSandbox("the workspace's folder was deleted or replaced")
	}
	if s.sandbox == nil {
		return s.startSandbox()
	}
	return s.sandbox, s.refresh(s.sandbox)
}

// RunningSandbox returns the sandbox, or nil if none runs.
func (s *Session) RunningSandbox() *Sandbox {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.sandbox == nil || s.sandbox.Ended() {
		return nil
	}
	return s.sandbox
}

// DropOutdatedSandbox ends a sandbox that was made from other settings. The caller holds the turn.
func (s *Session) DropOutdatedSandbox(settings config.Sandbox) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.sandbox == nil {
		return
	}
	old := s.sandbox.settings
	if contained.LimitsOf(old.Limits) != contained.LimitsOf(settings.Limits) || !reflect.DeepEqual(old.Mounts, settings.Mounts) || !reflect.DeepEqual(old.Env, settings.Env) ||
		!maps.Equal(old.Credentials, settings.Credentials) || old.Image != settings.Image || old.User != settings.User {
		s.endSandbox("its configuration changed")
	}
}

// DefaultLimits hold where the configuration sets none.
func DefaultLimits() config.Limits {
	limits := container.WithDefaults(container.Limits{})
	return config.Limits{
		Memory: config.ByteSize(limits.Memory), Scratch: config.ByteSize(limits.Scratch),
		Pids: limits.Pids, Files: limits.Files, Output: defaultOutputLimit, Undo: workspace.DefaultBudget, LanguageServers: lspbridge.DefaultMaxServers,
	}
}

func (s *Session) startSandbox() (_ *Sandbox, err error) {
	sandbox := &Sandbox{settings: s.Config().Sandbox}
	if sandbox.disk, err = s.openDisk(sandbox.settings); err == nil {
		sandbox.env, err = s.surroundings(sandbox.settings, sandbox.disk)
	}
	if err != nil {
		return nil, fmt.Errorf("the sandbox could not start, so nothing ran: %w", err)
	}
	if err := s.prepare(sandbox); err != nil {
		sandbox.env.Close()
		sandbox.disk.close()
		return nil, err
	}

	kept, lost := s.survivors(sandbox.disk)
	if err := s.recoverFiles(sandbox); err != nil {
		sandbox.close()
		return nil, err
	}
	s.mu.Lock()
	isFirstShell := s.stored.Shell == nil
	saved, ended := cmp.Or(s.stored.Shell, &shell.Saved{Dir: s.Workspace}), s.stored.Sandbox
	if !isFirstShell {
		kept += ", and the shell's folder, variables and functions"
	} else {
		lost += ", and the shell's folder, variables and functions"
	}
	// Should this process be killed, the saved shell would be out of date.
	s.stored.Shell, s.stored.Sandbox = nil, sandboxReady
	s.mu.Unlock()
	if ended != "" {
		s.Notify("This is a new sandbox: the last one ended because %s. Lost: %s. Kept: %s.", ended, lost, kept)
	}
	sandbox.Shell = shell.New(sandbox.Sandbox, shell.Restore(*saved, sandbox.env.Variables), s.Workspace, s.NewCapture)
	s.sandbox = sandbox
	if isFirstShell && sandbox.settings.Image != "" {
		s.logIn(sandbox)
	}
	return sandbox, errors.Join(s.save(), s.Record(history.Record{Kind: history.Sandbox, Text: strings.TrimSuffix(sandboxReady+" in "+s.Image(), " in ")}))
}

// prepare makes the container, with the guard's covers on before anything can run.
func (s *Session) prepare(sandbox *Sandbox) (err error) {
	loaded := s.Config()
	sandbox.rules, sandbox.grants = s.Policy(loaded), map[string]*grant{}
	if sandbox.Network, err = s.newNetwork(sandbox.settings); err != nil {
		return err
	}
	sandbox.env.SetVariables(sandbox.Network.Variables)
	if s.task != nil {
		sandbox.env.SetVariables(s.task.Env)
	}
	s.showSkills(sandbox.env)
	mounts, err := s.mount(sandbox, sandbox.env.TakeMounts())
	if err == nil && !s.IsStaged() { // while the container starts
		err = s.openFiles(sandbox)
	}
	if err != nil {
		return err
	}
	spec := container.Spec{
		Mounts: append(mounts, sandbox.Network.Mounts...), Limits: contained.LimitsOf(sandbox.settings.Limits), User: sandbox.env.User,
		BeforeWrite: func(write container.Write) container.Verdict { return sandbox.Files.BeforeWrite(write) },
	}
	if sandbox.Sandbox, err = s.manager.takeContainer(); err == nil {
		if err = sandbox.Prepare(spec); err == nil && s.IsStaged() {
			err = s.openStaged(sandbox)
		}
		if err == nil {
			err = sandbox.Files.Guard.Attach(sandbox.Sandbox)
		}
		if err == nil {
			err = sandbox.Network.Attach(sandbox.Sandbox)
		}
		if err != nil {
			sandbox.Close()
		}
	}
	if err != nil {
		if sandbox.Files != nil {
			sandbox.Files.Close()
		}
		return err
	}
	if found, err := sandbox.Files.RollBackInterrupted(); err != nil {
		s.Notify("a change to several files was cut short earlier, and could not be taken back: %v", err)
	} else if found {
		s.Notify("a change to several files was cut short earlier, and has been taken back")
	}
	if err := s.recoverApply(sandbox); err != nil {
		s.Notify("an apply was cut short earlier, and the host may have a part of it: %v", err)
	}
	if s.Mode == Live {
		if err := s.resume(sandbox); err != nil {
			sandbox.Network.Close()
			sandbox.Close()
			sandbox.Files.Close()
			return fmt.Errorf("what the last server was changing when it was killed could not be recorded, so nothing ran: %w", err)
		}
	}
	return nil
}

func (s *Session) openFiles(b *Sandbox) (err error) {
	options := s.GuardOptions(b.env, b.rules)
	options.ReadOnly = s.Mode == ReadOnly
	b.disk.stage(&options)
	b.Files, err = workspace.Open(options, s.Store, s.undoBudget)
	return err
}

// GuardOptions make the session's path rules bind any sandbox that has env's view of the host.
func (s *Session) GuardOptions(env *devenv.Env, rules policy.Policy) guard.Options {
	return guard.Options{
		Workspace: s.Workspace, GitDirs: env.GitDirs, GitHooks: env.GitHooks, Folders: env.Folders, Home: env.Home,
		Rules: rules.Paths(s.Agent, s.Workspace, env.Home), Config: lockfile.With(s.Config().Files),
		Memory: GuardMemory(s.manager.options.Dirs, s.manager.options.Workspace),
	}
}

func (s *Session) undoBudget() int64 {
	return int64(cmp.Or(s.Config().Sandbox.Limits.Undo, workspace.DefaultBudget))
}

func (s *Session) surroundings(settings config.Sandbox, d *disk) (*devenv.Env, error) {
	if _, err := os.Stat(s.Workspace); err != nil && !s.IsStaged() {
		return nil, fmt.Errorf("the workspace %s: %w", s.Workspace, errors.Unwrap(err))
	}
	options := devenv.Options{
		Dirs: s.manager.options.Dirs, Workspace: s.Workspace, ReadOnly: s.Mode == ReadOnly,
		Output: s.outputDir(), Variables: settings.Env,
		// By mode too, or a read-only agent could plant build results for a live one.
		CacheKey: xdg.Key(s.Workspace, s.Mode),
	}
	for _, mount := range settings.Mounts {
		options.Folders = append(options.Folders, devenv.Folder{Path: mount.Path, Writable: mount.Mode == config.ModeLive})
	}
	if err := xdg.MakePrivate(options.Output); err != nil {
		return nil, err
	}
	s.surroundLayers(d, &options)
	return devenv.New(options)
}

func (s *Session) outputDir() string { return filepath.Join(s.Dir, "output") }

// endSandbox needs s.lifecycle.
func (s *Session) endSandbox(reason string) {
	sandbox := s.sandbox
	if sandbox == nil {
		return
	}
	s.sandbox = nil
	saved := sandbox.Shell.Close().Save()
	s.Languages().Drop(s.ID)
	s.collectUpstreams(sandbox)
	sandbox.close()

	s.mu.Lock()
	s.stored.Shell, s.stored.Sandbox = &saved, reason
	s.stored.Disk.Unsettled = s.stored.Disk.Unsettled && !sandbox.Files.IsFullyCollected()
	s.mu.Unlock()
	artifacts, _ := s.CollectOutputs(true)
	// If this cannot be recorded, the files are still in the output folder.
	_ = s.Record(history.Record{Kind: history.Sandbox, Text: "ended because " + reason, Artifacts: artifacts})
}

func (b *Sandbox) close() {
	b.Network.Close()
	b.Close()
	b.jobs.Wait()
	b.Files.Close()
	b.env.Close()
	b.disk.close()
}

// NewCapture returns a capture whose artifact goes to the session's blobs.
func (s *Session) NewCapture() *shell.Capture {
	return shell.NewCapture(s.Blobs, int64(cmp.Or(s.Narrow(s.manager.options.Config.Last()).Sandbox.Limits.Output, defaultOutputLimit)))
}

// refresh brings a running sandbox up to date with the host and the rules.
func (s *Session) refresh(b *Sandbox) error {
	rules := s.Policy(s.Config())
	b.envMu.Lock()
	defer b.envMu.Unlock()
	if rules != b.rules {
		b.rules = rules
		b.Files.Guard.SetRules(rules.Paths(s.Agent, s.Workspace, b.env.Home))
		if err := s.revokeGrants(b); err != nil {
			return err
		}
	}
	if mounts, err := s.mount(b, b.env.TakeMounts()); err != nil {
		return err
	} else if len(mounts) > 0 {
		if err := b.Remount(nil, mounts); err != nil {
			return err
		}
	}
	return b.Files.Guard.Sync()
}

// CheckOutside refuses a real path of the host that no approval opens.
func (b *Sandbox) CheckOutside(real string) error {
	b.envMu.Lock()
	defer b.envMu.Unlock()
	return b.env.CheckOutside(real)
}

// Variables are those that a new shell starts with, whatever commands have set since.
func (b *Sandbox) Variables() []string {
	b.envMu.Lock()
	defer b.envMu.Unlock()
	return slices.Clone(b.env.Variables)
}

// Owns reports whether a path outside the workspace is the sandbox's own.
func (b *Sandbox) Owns(path string) bool {
	b.envMu.Lock()
	defer b.envMu.Unlock()
	return b.env.Owns(path) || b.scratch.holds(path)
}

// Home is the sandbox's private home folder.
func (b *Sandbox) Home() string { return b.env.Home }
