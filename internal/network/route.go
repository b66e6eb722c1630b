package network

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
)

// decide asks the rules, which may spell localhost in any of its ways.
func (n *Network) decide(to egress.Endpoint) policy.HostDecision {
	decision := n.options.Decide(to.String())
	for _, alias := range []string{"127.0.0.1", "::1"} {
		if to.Host == egress.Localhost && !decision.Named {
			if other := n.options.Decide(egress.Endpoint{Host: alias, Port: to.Port}.String()); other.Named {
				decision = other
			}
		}
	}
	return decision
}

// overriddenBy reports whether a rule closes what the grant would open.
func (g *Grant) overriddenBy(decision policy.HostDecision) bool {
	return restricts(decision) && (decision.Action == policy.Deny || !g.asked)
}

// restricts reports whether one of the user's rules stands in the way.
func restricts(decision policy.HostDecision) bool {
	return decision.Action != policy.Allow && decision.Source != policy.BuiltIn
}

// route decides a connection that nothing in the sandbox would answer.
func (n *Network) route(tree uint64, to egress.Endpoint) *egress.Route {
	run := n.runOf(tree)
	grant := cmp.Or(run.grant, n.standing, &Grant{})
	if to == sshService && len(grant.logins) > 0 {
		return &egress.Route{Until: run.ctx, Serve: run.serveSSH}
	}
	decision, opened := n.decide(to), grant.hosts[to]
	forward, _ := n.options.Ports()
	allowed := decision.Named || decision.Action == policy.Allow && to.Host != egress.Localhost
	route := &egress.Route{Reaches: func(address egress.Endpoint, _ egress.Class) bool { return n.decide(address).Named }}

	switch {
	case opened != nil && !grant.overriddenBy(decision):
		decision.Rule, decision.Source = opened.why, policy.Approval
		named := route.Reaches
		route.Reaches = func(address egress.Endpoint, class egress.Class) bool {
			return address == to || named(address, class)
		}
		route.Until, route.Sites = run.ctx, slices.Clone(opened.sites)
		allowed = allowed || opened.whole
	case to.Host == egress.Localhost && slices.Contains(forward, int(to.Port)):
		decision.Rule, decision.Source, allowed = "forward", n.options.Setting, true
		route.Reaches = func(address egress.Endpoint, _ egress.Class) bool { return address == to }
	case allowed:
	case to.Host == egress.Localhost:
		// Most likely a server in the sandbox that has not started yet.
		if n.options.Peer != nil {
			if peer := n.options.Peer(); peer != nil {
				decision.Rule, decision.Source, route.Sandbox = "session", n.options.Setting, peer
			}
		}
		if route.Sandbox == nil {
			return nil
		}
	default:
		run.block(to, decision, "")
		return nil
	}

	if allowed {
		sites, err := n.credentialSites(to)
		if err != nil {
			run.fail(to, err)
			return nil
		}
		if route.Sites = append(route.Sites, sites...); route.Sites != nil {
			route.Sites = append(route.Sites, &egress.Site{URL: rootURL("https", to)}, &egress.Site{URL: rootURL("http", to)})
		}
	}
	decision.Action = policy.Allow
	if _, err := run.record(to, decision.Decision); err != nil {
		n.options.Notify(fmt.Sprintf("the connection to %s cannot be recorded, so it was not made: %v", to, err))
		return nil
	}
	return route
}

func (n *Network) failed(tree uint64, to egress.Endpoint, err error) {
	run := n.runOf(tree)
	forward, _ := n.options.Ports()
	if private, ok := errors.AsType[*egress.AddressError](err); ok {
		decision := n.decide(private.Address)
		if decision.Action == policy.Allow {
			decision.Action, decision.Rule, decision.Source = policy.Ask, "ask addresses that are not public", policy.BuiltIn
		}
		why := "it is a " + string(private.Class) + " address"
		if !to.IsAddress() {
			why = fmt.Sprintf("%s leads to this %s address", to.Host, private.Class)
		}
		run.block(private.Address, decision, why)
	} else if n.options.Peer == nil || !errors.Is(err, syscall.ECONNREFUSED) || to.Host != egress.Localhost || slices.Contains(forward, int(to.Port)) {
		run.fail(to, err)
	}
}

// block records a refusal, and says how to lift it.
func (r *Run) block(to egress.Endpoint, decision policy.HostDecision, why string) {
	options := &r.network.options
	if why != "" {
		decision.Reason, why = why, " ("+why+")"
	}
	if fresh, _ := r.record(to, decision.Decision); !fresh || !r.mayNote() {
		return
	}
	note := "network: blocked " + to.String() + r.whose + why
	if decision.Action == policy.Deny {
		options.Notify(fmt.Sprintf("%s, by the rule %s (%s): %s", note, decision.Rule, decision.Source, decision.Reason))
		return
	}
	ways := fmt.Sprintf("add %q to %s in their configuration", to.String(), cmp.Or(options.AllowSetting, options.Setting+".allow"))
	if restricts(decision) {
		ways = fmt.Sprintf("change the rule %s (%s)", decision.Rule, decision.Source)
	}
	if options.Offer != nil {
		details := fmt.Sprintf("A command tried to connect to %s%s, and was blocked. Approving lets this session's commands reach it.\n", to, why)
		if id, err := r.network.offer(Offer{Summary: "connect to " + to.String(), Details: details, Allow: to.String()}); err == nil {
			ways = "run `mcp-runtime approve " + id + "` or " + ways
		}
	}
	options.Notify(note + ". To open it the user can " + ways + "; then try again")
}

// fail reports an allowed connection that did not get through.
func (r *Run) fail(to egress.Endpoint, err error) {
	reason := printable.Line(err.Error())
	if fresh, _ := r.record(to, policy.Decision{Action: failure, Reason: reason}); fresh && r.mayNote() {
		r.network.options.Notify(fmt.Sprintf("network: %s failed%s: %s", to, r.whose, reason))
	}
}
