package session

import (
	"cmp"
	"path/filepath"

	"mcp-runtime/container"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/guard"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/lspbridge"
	"mcp-runtime/policy"
)

// languageServerMemory is what one language server may use, unless sandbox.limits.memory is set.
const languageServerMemory = 6 << 30

// Languages are the language servers of this process.
func (s *Session) Languages() *lspbridge.Pool { return &s.manager.languages }

// LanguageStatuses describes the language servers that serve this session.
func (s *Session) LanguageStatuses(loaded *config.Loaded) []lspbridge.Finding {
	return s.Languages().Statuses(s.viewKey(s.Policy(loaded)), s.Workspace)
}

// View is the session's workspace, for one call to [Session.Languages].
func (s *Session) View(b *Sandbox, loaded *config.Loaded) *lspbridge.View {
	rules := s.Policy(loaded)
	type reader struct {
		sandbox *Sandbox
		rules   policy.Policy
	}
	type settings struct {
		loaded *config.Loaded
		rules  policy.Policy
	}
	// Sessions share servers, so what one of them was allowed to read stays hidden from those.
	standing := rules
	standing.Remembered = nil
	past := s.Past()
	view := &lspbridge.View{
		Key: s.viewKey(rules), Settings: settings{loaded, standing}, Reader: reader{b, rules},
		Dir: s.Workspace, Home: b.Home(), Root: b.Root(), Hides: b.Files.Guard.Hides,
		Servers: lspbridge.Servers(loaded.LSP), Commands: past["bash_run"] + past["bash_exec"],
		MaxServers: cmp.Or(loaded.Sandbox.Limits.LanguageServers, lspbridge.DefaultMaxServers),
		Idle:       min(loaded.Sandbox.Idle, lspbridge.MaxIdle), Timeout: min(loaded.Sandbox.Timeout, lspbridge.MaxTimeout),
		Start: func(launch lspbridge.Launch) (*contained.Process, *guard.Guard, error) {
			return s.startLanguageServer(b, launch, loaded.Sandbox, standing)
		},
	}
	view.Path = filepath.SplitList(b.searchPath())
	return view
}

// viewKey is the session's ID if its files or its rules are its own.
func (s *Session) viewKey(rules policy.Policy) string {
	if rules.Session != nil || s.IsStaged() || s.Config().Sandbox.Image != "" {
		return s.ID
	}
	return xdg.Key(s.Workspace, s.Mode, s.Agent)
}

// startLanguageServer is the one place that says which workspace a server has, and where it learns of changes.
func (s *Session) startLanguageServer(b *Sandbox, launch lspbridge.Launch, settings config.Sandbox, rules policy.Policy) (*contained.Process, *guard.Guard, error) {
	program := contained.Program{
		Args: launch.Args, Env: launch.Env, Dir: launch.Dir, Log: launch.Log, Limits: contained.LimitsOf(settings.Limits),
		Surroundings: devenv.Options{
			Dirs: s.manager.options.Dirs, Workspace: s.Workspace, ReadOnly: true, Variables: settings.Env,
			// Its own caches, so that it can plant nothing in the commands'.
			CacheKey: xdg.Key(s.Workspace, s.Mode, "language servers"),
		},
	}
	program.Limits.Memory = cmp.Or(program.Limits.Memory, min(languageServerMemory, container.WithDefaults(container.Limits{}).Memory))
	for _, mount := range settings.Mounts {
		program.Surroundings.Folders = append(program.Surroundings.Folders, devenv.Folder{Path: mount.Path})
	}
	var covers *guard.Guard
	program.Amend = func(spec *container.Spec, env *devenv.Env) error {
		if s.task == nil {
			env.ShowDownloadsOf(xdg.Key(s.Workspace, s.Mode), spec.Mounts)
		}
		options := s.GuardOptions(env, rules)
		options.ReadOnly, options.OnEvent = true, launch.OnEvent
		b.disk.stage(&options)
		covers = guard.New(options)
		return nil
	}
	program.Attach = func(box *container.Sandbox) ([]string, func(), error) { return nil, covers.Close, covers.Attach(box) }
	release := s.lendLayers(b, &program)
	process, err := contained.Start(program)
	if err != nil {
		if release(); covers != nil {
			covers.Close()
		}
	}
	return process, covers, err
}
