// Package network decides where a sandbox's connections go: by the network
// rules, and by what a person approved along with a command. It records each
// decision and words what was blocked. container/egress carries it out.
package network

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/container/egress"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/history"
	"mcp-runtime/policy"
)

// Options describe one sandbox's network. With none set, it reaches nothing.
type Options struct {
	// Decide judges host:port. See [AllowList].
	Decide func(hostPort string) policy.HostDecision
	// Ports returns the host's ports that appear on the sandbox's localhost, and the other way round.
	Ports func() (forward, publish []int)
	// Peer returns a sandbox whose localhost answers where this one's does not, or nil.
	Peer func() *container.Sandbox
	// Installer is a program such as npx or uvx. The registries that the user
	// has configured for it can be read for as long as the sandbox lives.
	Installer   string
	Credentials map[string]config.Credential // by host, host:port or URL

	Home         string   // the user's, where their tools' settings are
	Writable     []string // folders that a sandbox can write, from which nothing is run on the host
	Setting      string   // where the allow list is in the configuration, such as sandbox.network
	AllowSetting string   // the allow list itself; empty means Setting.allow

	// Notify is told what was blocked or failed, in a sentence that says how to open it.
	Notify func(note string)
	// Offer, if set, raises an approval and returns its ID.
	Offer func(Offer) (string, error)
	// Record, if set, keeps each decision. A connection that cannot be recorded is not made.
	Record func(history.Record) error
}

// An Offer is something that a person can approve, with no call to repeat.
type Offer struct {
	Summary, Details string
	Allow            string       // host:port to remember an allow rule for; or else
	Do               func() error // what approving does
}

// Approvals that nobody asked for must leave room for those that a call waits on.
const (
	maxOffers = 40
	offerLife = 30 * time.Minute
)

func (n *Network) offer(offer Offer) (string, error) {
	n.mu.Lock()
	maps.DeleteFunc(n.offered, func(_ string, made time.Time) bool { return time.Since(made) > offerLife })
	_, repeated := n.offered[offer.Details]
	room := len(n.offered) < maxOffers
	if room && !repeated {
		n.offered[offer.Details] = time.Now()
	}
	n.mu.Unlock()
	if !room && !repeated {
		return "", errors.New("too many offers")
	}
	return n.options.Offer(offer)
}

// AllowList returns an [Options.Decide] for patterns such as *.example.com:443.
func AllowList(patterns []string) (func(string) policy.HostDecision, error) {
	var rules []policy.Rule
	for _, pattern := range patterns {
		rules = append(rules, policy.Rule{Tool: policy.PermissionNetwork, Pattern: pattern, Action: policy.Allow})
	}
	if slices.Contains(patterns, "") {
		return nil, errors.New("an allowed host is empty")
	}
	set, err := policy.Compile(rules)
	return func(hostPort string) policy.HostDecision {
		return policy.Policy{Global: set}.DecideHost(policy.Call{}, hostPort)
	}, err
}

// A Network is one sandbox's. Give the sandbox its Variables and Mounts, then Attach.
type Network struct {
	Variables []string // NAME=value, with no secret
	Mounts    []container.Mount

	options     Options
	settings    *settings
	trust       *egress.Trust
	credentials []credential
	standing    *Grant // the Installer's
	sandbox     *container.Sandbox
	gateway     *egress.Gateway
	mountBundle func() error

	mu        sync.Mutex // guards the rest
	runs      []*Run
	untracked *Run // stands for every process tree that is not a command's
	listeners map[uint16]*listener
	offered   map[string]time.Time // by details
}

// New reads the user's settings. It takes a while only if there is an Installer.
func New(options Options) (*Network, error) {
	if options.Decide == nil {
		options.Decide, _ = AllowList(nil)
	}
	if options.Ports == nil {
		options.Ports = func() (_, _ []int) { return nil, nil }
	}
	n := &Network{options: options, settings: readSettings(options.Home), listeners: map[uint16]*listener{}, offered: map[string]time.Time{}}
	n.untracked = &Run{network: n}
	if options.Offer != nil {
		n.untracked.whose = " for something in the background"
	}
	n.trust, n.credentials = egress.NewTrust(n.settings.authorities), expandCredentials(options.Credentials)
	variables := n.settings.variables()
	n.Mounts = n.settings.files()
	if kind := ecosystemOf(options.Installer); kind != "" {
		n.standing = newGrant()
		n.grantRegistries(n.standing, kind)
		maps.Copy(variables, n.standing.Env)
	}
	n.mountBundle = sync.OnceValue(func() error {
		mounts, err := n.bundleMount()
		if err != nil {
			return err
		}
		return n.sandbox.Remount(nil, mounts)
	})
	if n.standing != nil || len(n.credentials) > 0 {
		bundle, err := n.bundleMount()
		if err != nil {
			return nil, err
		}
		n.Mounts = append(n.Mounts, bundle...)
		n.mountBundle = func() error { return nil }
		maps.Copy(variables, egress.BundleVariables(egress.BundlePath))
	} else if len(n.settings.authorities) > 0 || egress.UserHasAuthorities() {
		n.Mounts = append(n.Mounts, container.Mount{Kind: container.File, Path: egress.UsersPath, Data: n.trust.Users()})
		maps.Copy(variables, egress.BundleVariables(egress.UsersPath))
	}
	for name, value := range variables {
		n.Variables = append(n.Variables, name+"="+value)
	}
	slices.Sort(n.Variables)
	return n, nil
}

func (n *Network) bundleMount() ([]container.Mount, error) {
	bundle, err := n.trust.Bundle()
	return []container.Mount{{Kind: container.File, Path: egress.BundlePath, Data: bundle}}, err
}

// Attach serves a prepared sandbox, before its first command. Close the Network before the sandbox.
func (n *Network) Attach(sandbox *container.Sandbox) (err error) {
	n.sandbox = sandbox
	n.gateway, err = egress.Attach(sandbox, egress.Options{Route: n.route, Failed: n.failed, Listens: n.listens, Trust: n.trust})
	if err != nil {
		return fmt.Errorf("set up the sandbox's network: %w", err)
	}
	return nil
}

// Close ends every connection and published port.
func (n *Network) Close() {
	if n.gateway != nil {
		n.gateway.Close()
	}
}
