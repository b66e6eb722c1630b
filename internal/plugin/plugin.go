// Package plugin checks plugins and calls their hooks. A plugin is an MCP server
// in a sandbox of its own, which upstream runs like any other; a hook is one of its
// tools that only the runtime calls. What a hook asks for, server judges anew.
package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
	"mcp-runtime/upstream"
)

// The hooks. Only the first two can change anything.
const (
	Before       = "tool.execute.before"
	After        = "tool.execute.after"
	SessionStart = "session.start"
	SessionEnd   = "session.end"
	Message      = "mcp.message"
	Decision     = "permission.decision"
	Result       = "tool.result"
	Patch        = "patch"
)

var hooks = []string{Before, After, SessionStart, SessionEnd, Message, Decision, Result, Patch}

const (
	// ManifestFile makes a folder a plugin.
	ManifestFile = "plugin.yaml"
	// SignatureFile is an SSH signature of the listing of all other files.
	SignatureFile = "plugin.sig"
	// LockSection is where lock.json has the plugins.
	LockSection = "plugins"

	startupTimeout = 20 * time.Second
	maxManifest    = 1 << 20
)

// A Plugin is an entry of the configuration, and its folder as it was when it was read.
type Plugin struct {
	Name     string // the entry's, and the prefix of its tools
	Entry    config.Plugin
	Manifest config.Manifest
	Bundle   bundle.Bundle
	Pin      bundle.Pin // what it is now
	Pinned   bundle.Pin // zero if the lock file has none
	Critical bool

	Unusable error // it cannot be read, or is not what it claims
	Withheld error // it is not trusted
	Mismatch error // it is not what was pinned

	kept string // the copy that runs
}

// Problem says why the plugin is disabled, or is nil.
func (p *Plugin) Problem() error { return cmp.Or(p.Unusable, p.Withheld, p.Mismatch) }

// String names the exact version, for the history.
func (p *Plugin) String() string {
	return fmt.Sprintf("%s@%s#%.12s", p.Name, cmp.Or(p.Manifest.Version, "unknown"), p.Pin.Hash)
}

// LockFile is the one that pins it.
func (p *Plugin) LockFile() string { return lockfile.Beside(p.Entry.File) }

// Inspect reads and checks a plugin. It runs and writes nothing.
func Inspect(options config.Options, name string, entry config.Plugin) *Plugin {
	p := &Plugin{Name: name, Entry: entry}
	var lockErr error
	p.Pinned, lockErr = bundle.Pinned(p.LockFile(), LockSection, name)
	readErr := p.read(options)
	if p.Unusable = cmp.Or(readErr, lockErr); p.Unusable == nil {
		p.Unusable, p.Mismatch = p.verify(), p.Pinned.Admits(p.Pin, p.LockFile())
	}
	if entry.InProject && !options.TrustedFolders().Has(p.Bundle.Dir, p.Pin.Hash) {
		p.Withheld = config.ErrUntrusted
	}
	switch {
	case entry.Critical != nil:
		p.Critical = *entry.Critical
	case p.Pinned.Hash != "":
		p.Critical = p.Pinned.Critical
	default:
		p.Critical = p.Manifest.Critical || readErr != nil || lockErr != nil // nothing says that it is not
	}
	return p
}

func (p *Plugin) read(options config.Options) error {
	dir, err := filepath.EvalSymlinks(p.Entry.Path)
	if err != nil {
		return fmt.Errorf("%w; mend plugins.%s.path in %s", err, p.Name, p.Entry.File)
	} else if p.Entry.InProject && !beneath.Contains(options.Workspace, dir) {
		return fmt.Errorf("%s lies outside the project; name it in the user's configuration instead", dir)
	} else if _, err := os.Lstat(filepath.Join(dir, ManifestFile)); err != nil {
		return fmt.Errorf("%s has no %s", dir, ManifestFile)
	}
	if p.Bundle, err = bundle.Read(dir, nil); err != nil {
		return err
	}
	p.Pin.Hash = p.Bundle.Hash()
	text, err := p.Bundle.ReadFile(ManifestFile, maxManifest)
	if err == nil {
		p.Manifest, err = config.ParseManifest(text, filepath.Join(dir, ManifestFile), hooks)
	}
	p.Pin.Version, p.Pin.Source, p.Pin.Critical = p.Manifest.Version, p.Manifest.Source, p.Manifest.Critical
	return err
}

// SourceHash is what a manifest states as source.sha256. It cannot cover the manifest itself.
func SourceHash(b bundle.Bundle) string { return b.Without(ManifestFile, SignatureFile).Hash() }

// Signed is what a signature covers.
func Signed(b bundle.Bundle) []byte { return b.Without(SignatureFile).Listing() }

func (p *Plugin) verify() error {
	if stated, hash := p.Manifest.Hash, SourceHash(p.Bundle); stated != "" && stated != hash {
		return fmt.Errorf("its files have the hash %s, and its manifest says %.64s; fetch it again", hash, stated)
	}
	if p.Entry.Signer != "" {
		signature, err := p.Bundle.ReadFile(SignatureFile, maxManifest)
		if err == nil {
			err = verifySignature(p.Entry.Signer, Signed(p.Bundle), signature)
		}
		if err != nil {
			return fmt.Errorf("it is not signed by plugins.%s.signer: %w", p.Name, err)
		}
	}
	if !p.Entry.Grant.Covers(p.Manifest.Permissions) {
		return fmt.Errorf("it needs more than it was granted; to allow that, add `grant: %v` to plugins.%s", p.Manifest.Permissions, p.Name)
	}
	if err := validate(p.Manifest.ConfigSchema, p.Entry.Config); err != nil {
		return fmt.Errorf("plugins.%s.config does not fit its config_schema: %w", p.Name, err)
	}
	return nil
}

func validate(schemaText, settings json.RawMessage) error {
	if schemaText == nil {
		return nil
	}
	// The validator follows a cycle until the process dies. It reads keys in any case.
	if lower := strings.ToLower(string(schemaText)); strings.Contains(lower, `"$ref":`) || strings.Contains(lower, `"$dynamicref":`) {
		return errors.New("that cannot use $ref; its author has to write the definitions out in place")
	}
	var schema jsonschema.Schema
	var value any
	if err := errors.Join(json.Unmarshal(schemaText, &schema), json.Unmarshal(settings, &value)); err != nil {
		return err
	}
	resolved, err := schema.Resolve(nil) // without a loader, so that nothing is fetched
	if err != nil {
		return err
	}
	return resolved.Validate(value)
}

// prepare makes the copy that runs, and pins a plugin on its first use.
func (p *Plugin) prepare(dirs xdg.Dirs, pin bool) (err error) {
	if p.kept, err = p.Bundle.Keep(dirs); err != nil || !pin || p.Pinned.Hash != "" {
		return err
	}
	err = lockfile.Update(p.LockFile(), func(file *lockfile.File) error {
		if found, err := file.Get(LockSection, p.Name, &p.Pinned); found { // by another process just now
			return cmp.Or(err, p.Pinned.Admits(p.Pin, p.LockFile()))
		}
		p.Pinned = p.Pin
		return file.Set(LockSection, p.Name, p.Pin)
	})
	if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS) {
		p.Pinned = bundle.Pin{} // a configuration that is managed elsewhere brings its own lock, or none
		return nil
	}
	if err == nil {
		_ = lockfile.GenerationsOf(dirs, p.Entry.File).Remember() // only a rollback would miss it
	}
	return err
}

// server is the plugin as an upstream.
func (p *Plugin) server() config.Server {
	s := config.Server{
		File: p.Entry.File, Transport: config.TransportStdio, Workspace: cmp.Or(p.Entry.Grant.Workspace, config.ModeNone),
		Hosts: p.Entry.Grant.Network, Limits: p.Entry.Limits, ReadOnly: p.Entry.ReadOnly, Exclude: hooks,
		StartupTimeout: startupTimeout, CallTimeout: config.DefaultCallTimeout,
		Env:    map[string]string{"PLUGIN_CONFIG": upstream.PluginConfig},
		Plugin: &config.PluginFiles{Dir: p.kept, Config: p.Entry.Config},
	}
	if err := p.Problem(); err != nil {
		s.Plugin.Problem = "it is disabled: " + err.Error()
		return s
	}
	s.Command, s.Args = p.Manifest.Command[0], p.Manifest.Command[1:]
	if strings.Contains(s.Command, "/") && !filepath.IsAbs(s.Command) {
		s.Command = filepath.Join(upstream.PluginDir, s.Command)
	}
	for _, name := range p.Entry.Grant.Env {
		s.Env[name] = "${" + name + "}"
	}
	return s
}

// Has reports whether the plugin has a hook, for calls of a tool if that is not empty.
func (p *Plugin) Has(hook, tool string) bool {
	return slices.Contains(p.Manifest.Hooks, hook) && (tool == "" || p.Manifest.Tools == nil || slices.ContainsFunc(p.Manifest.Tools, func(glob string) bool { return policy.MatchesTool(glob, tool) }))
}
