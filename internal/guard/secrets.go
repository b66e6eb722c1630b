package guard

import (
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/watch"
)

// A file with a secret's name that a command made, such as a test's key or a
// copy of .env.example, holds nothing that commands do not know. It stays
// readable until somebody else writes it.

func (g *Guard) claimSecret(path string) {
	_, err := g.host.Lstat(path)
	g.dirtyMu.Lock()
	defer g.dirtyMu.Unlock()
	if _, own := g.ownSecrets[path]; own || err != nil {
		g.ownSecrets[path] = true
	}
}

func (g *Guard) ownsSecret(path string) bool {
	g.dirtyMu.Lock()
	defer g.dirtyMu.Unlock()
	_, own := g.ownSecrets[path]
	return own
}

// settleSecrets makes any later write somebody else's.
func (g *Guard) settleSecrets() {
	g.dirtyMu.Lock()
	some := len(g.ownSecrets) > 0
	g.dirtyMu.Unlock()
	if !some {
		return
	}
	watch.Flush()
	g.dirtyMu.Lock()
	defer g.dirtyMu.Unlock()
	for path := range g.ownSecrets {
		g.ownSecrets[path] = false
	}
}

func (g *Guard) noticeSecret(event watch.Event) {
	var lost []string
	g.dirtyMu.Lock()
	for path, writing := range g.ownSecrets {
		if !writing && (path == event.Path || event.IsDir && (event.Path == "" || beneath.Contains(event.Path, path))) {
			delete(g.ownSecrets, path)
			lost = append(lost, path)
		}
	}
	g.dirtyMu.Unlock()
	for _, path := range lost {
		g.markDirty(path)
	}
}
