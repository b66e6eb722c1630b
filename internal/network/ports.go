package network

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"mcp-runtime/internal/history"
	"mcp-runtime/policy"
)

// A listener is a port that a command has listened on.
type listener struct {
	tree      uint64
	announced bool
	hostPort  uint16 // zero unless it is published
	approved  bool   // rather than configured
	stop      func()
}

func (n *Network) listens(tree uint64, port uint16) {
	n.mu.Lock()
	l := n.listeners[port]
	if l == nil {
		l = new(listener)
		n.listeners[port] = l
	}
	l.tree, l.announced = tree, l.announced && l.tree == tree
	n.mu.Unlock()
	if _, publish := n.options.Ports(); slices.Contains(publish, int(port)) {
		if err := n.publish(port, false); err != nil {
			n.options.Notify(err.Error())
		}
	}
}

// publish opens a port on the host's loopback: the same one, or any if that is taken.
func (n *Network) publish(port uint16, approved bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[port]
	if l == nil {
		l = &listener{announced: true}
		n.listeners[port] = l
	}
	if l.hostPort != 0 {
		return nil
	}
	hostPort, stop, err := n.gateway.Publish(port, port)
	if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES) {
		hostPort, stop, err = n.gateway.Publish(port, 0)
	}
	if err == nil && n.options.Record != nil {
		if err = n.options.Record(history.Record{
			Kind: history.Network, Summary: fmt.Sprintf("port %d at 127.0.0.1:%d", port, hostPort), Decision: string(policy.Allow), Rule: "publish",
		}); err != nil {
			stop()
		}
	}
	if err != nil {
		return fmt.Errorf("port %d could not be published: %w", port, err)
	}
	l.hostPort, l.stop, l.approved = hostPort, stop, approved
	n.options.Notify(fmt.Sprintf("port %d is published: the user can open http://127.0.0.1:%d", port, hostPort))
	return nil
}

// Announce tells of the ports that jobs have begun to listen on, and brings the
// published ones into line with the configuration. jobOf returns "" for a tree that is no running job.
func (n *Network) Announce(jobOf func(tree uint64) string) {
	n.mu.Lock()
	if len(n.listeners) == 0 {
		n.mu.Unlock()
		return
	}
	listeners := map[uint16]listener{}
	_, publish := n.options.Ports()
	for port, l := range n.listeners {
		if l.hostPort != 0 && !l.approved && !slices.Contains(publish, int(port)) {
			l.stop()
			l.hostPort = 0
		}
		if l.hostPort == 0 {
			listeners[port] = *l
		}
	}
	n.mu.Unlock()

	notes := 0
	for _, port := range slices.Sorted(maps.Keys(listeners)) {
		l := listeners[port]
		job := jobOf(l.tree)
		switch {
		case job == "" && n.runOf(l.tree) != n.untracked: // still in the foreground
		case job == "" || !l.announced && !n.sandbox.Listening(port):
			n.update(port, l.tree, func(*listener) { delete(n.listeners, port) })
		case slices.Contains(publish, int(port)):
			if err := n.publish(port, false); err != nil {
				n.options.Notify(err.Error())
			}
		case !l.announced:
			n.update(port, l.tree, func(l *listener) { l.announced = true })
			if notes++; notes <= maxNotes {
				n.offerPort(job, port)
			}
		}
	}
}

// update changes an unpublished listener, unless another tree has taken the port meanwhile.
func (n *Network) update(port uint16, tree uint64, change func(*listener)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.listeners[port]; l != nil && l.tree == tree && l.hostPort == 0 {
		change(l)
	}
}

func (n *Network) offerPort(job string, port uint16) {
	ways := fmt.Sprintf("add %d to %s.publish", port, n.options.Setting)
	if id, err := n.offer(Offer{
		Summary: fmt.Sprintf("publish port %d", port),
		Details: fmt.Sprintf("Job %s listens on port %d in the sandbox. Approving opens it on this machine's 127.0.0.1, to your browser and every local program, until the sandbox ends.\n", job, port),
		Do:      func() error { return n.publish(port, true) },
	}); err == nil {
		ways = "run `mcp-runtime approve " + id + "` or " + ways
	}
	n.options.Notify(fmt.Sprintf("job %s listens on port %d, which commands reach at localhost. To open it in a browser the user can %s", job, port, ways))
}
