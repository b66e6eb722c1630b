// Package server is the one door: it takes calls over stdio, HTTP and other
// processes' sockets, and passes each through the same rules and history.
package server

import (
	"cmp"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/metrics"
	"mcp-runtime/internal/plugin"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/telemetry"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
	"mcp-runtime/tools"
	"mcp-runtime/upstream"
)

// Options are a person's choices. A model can change none of them.
type Options struct {
	Dirs       xdg.Dirs
	Workspace  string
	Profile    session.Profile
	Session    string     // empty lets the client's own key choose
	ConfigFile string     // empty means the user's usual one
	LogLevel   slog.Level // passed on to a detached owner

	Record, Replay string // a file for what upstreams say, or one that answers for them; empty means neither

	Candidate func(name string) bool // the extensions that run whatever their pins say, for `lock` to try them out; nil means none

	Harness      bool // sessions are staged and unattended, and the sandbox_* tools exist
	MaxSandboxes int  // with Harness; zero means [session.DefaultMaxSandboxes]

	Structured bool          // results also carry structuredContent
	AskTimeout time.Duration // for a client to answer an elicitation; zero means [DefaultAskTimeout]
}

// Resolve makes the paths absolute and real, and checks the choices.
func (o Options) Resolve() (_ Options, err error) {
	if o.Dirs, err = xdg.Find(); err != nil {
		return o, err
	}
	if o.Workspace, err = devenv.CheckWorkspace(cmp.Or(o.Workspace, "."), o.Dirs); err != nil {
		return o, err
	}
	if o.ConfigFile != "" {
		o.ConfigFile, err = filepath.Abs(o.ConfigFile)
	}
	return o, errors.Join(err, o.CheckProfile())
}

// CheckProfile reads the configuration only for an agent that is not built in.
func (o Options) CheckProfile() error {
	var agents *policy.AgentSet
	if !policy.IsBuiltInAgent(o.Profile.Agent) {
		source, err := config.Open(o.ConfigOptions())
		if err != nil {
			return err
		}
		loaded, _ := source.Current() // Open has just read it
		agents = loaded.Policy.Agents
	}
	_, err := o.Profile.Over(session.Profile{}, agents)
	return err
}

// ConfigOptions say where the configuration is.
func (o Options) ConfigOptions() config.Options {
	return config.Options{
		UserFile: cmp.Or(o.ConfigFile, filepath.Join(o.Dirs.Config, "config.yaml")), UserFileRequired: o.ConfigFile != "",
		UserAgents: o.Dirs.Agents(),
		Workspace:  o.Workspace, StateDir: o.Dirs.State, DefaultLimits: session.DefaultLimits(),
	}
}

// A Runtime serves one workspace. It is a [call.Gate].
type Runtime struct {
	options    Options
	control    string // the session that a harness's sandbox_* calls are recorded in
	config     *config.Source
	sessions   *session.Manager
	approvals  *approvals
	tools      []tools.Tool
	upstreams  *upstream.Hub
	plugins    *plugin.Host
	telemetry  telemetry.Exporter
	recording  recording
	readiness  readiness
	requests   requests
	retention  retentionWorker
	calls      metrics.Calls
	lastLoaded atomic.Pointer[config.Loaded] // for events, which must not wait for a look at the files
	serving    sync.WaitGroup                // the sessions' sockets, and the calls that came by them
}

// New reads the configuration. options must be resolved. Close the runtime when done.
func New(options Options) (*Runtime, error) {
	r := &Runtime{options: options, tools: append(tools.Builtins(), tools.CatalogueTools()...)}
	r.tools, r.telemetry.Version = append(r.tools, tools.SkillTool(options.Skills())), Version()
	r.tools = append(r.tools, tools.AgentTools()...)
	var err error
	if r.config, err = config.Open(options.ConfigOptions()); err != nil {
		return nil, err
	}
	r.prepareForHarness()
	if r.approvals, err = newApprovals(); err != nil {
		return nil, err
	}
	if err = r.openRecording(); err != nil {
		return nil, err
	}
	r.plugins = plugin.New(plugin.Options{Dirs: options.Dirs, Config: options.ConfigOptions(), Hub: r.Upstreams, Candidate: options.Candidate})
	r.upstreams = r.newHub()
	r.sessions, err = session.NewManager(session.Options{
		Dirs: options.Dirs, Workspace: options.Workspace, Config: r.config, Opened: r.opened, Recorded: r.recorded, Offer: r.offer, Candidate: options.Candidate,
		Harness: options.Harness, Profile: options.Profile, MaxSandboxes: cmp.Or(options.MaxSandboxes, session.DefaultMaxSandboxes),
	})
	return r, err
}

// Close ends every session that this process owns, and all that runs in them.
func (r *Runtime) Close() {
	r.retention.stop()
	r.sessions.Close()
	r.plugins.Close() // they hear of the sessions' ends, and run as upstreams
	r.upstreams.Close()
	r.serving.Wait()
	r.telemetry.Close()
	r.recording.close()
}
