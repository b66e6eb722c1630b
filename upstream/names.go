package upstream

import (
	"cmp"
	"slices"
	"strings"

	"mcp-runtime/internal/xdg"
)

const (
	// MaxNameBytes leaves room for a client's own "mcp__mcp-runtime__" within the 64 that models accept.
	MaxNameBytes   = 46
	maxPrefixBytes = 24
	hashBytes      = 6
)

// legal keeps the characters that every client does.
func legal(name string) string {
	return strings.Map(func(c rune) rune {
		if isAlphanumeric(c) || c == '-' {
			return c
		}
		return '_'
	}, name)
}

// folded is a name as the clients that change the most compare it.
func folded(name string) string { return strings.ToLower(strings.ReplaceAll(name, "-", "_")) }

func withHash(name string, limit int, of ...string) string {
	return name[:min(len(name), limit-hashBytes-1)] + "_" + xdg.Key(of...)[:hashBytes]
}

// legalPrefix has no double underscore, at which clients split a name.
func legalPrefix(name string) string {
	prefix := strings.Join(strings.FieldsFunc(legal(name), func(c rune) bool { return c == '_' }), "_")
	if prefix == "" || len(prefix) > maxPrefixBytes {
		return withHash(cmp.Or(prefix, "mcp"), maxPrefixBytes, name)
	}
	return prefix
}

// A namer gives out names that are legal and distinct. They depend on the
// configuration and on what is offered, never on the order in which upstreams started.
type namer struct {
	servers  []*server
	reserved func(string) bool
	taken    map[string]bool // folded
}

// belongsElsewhere reports whether rules that were written for another upstream's prefix would match name.
func (n *namer) belongsElsewhere(s *server, name string) bool {
	return slices.ContainsFunc(n.servers, func(other *server) bool {
		return other != s && len(other.label) > len(s.prefix) && strings.HasPrefix(folded(name), folded(other.label)+"_")
	})
}

// names returns a name for each of one upstream's own.
func (n *namer) names(s *server, own []string) map[string]string {
	// A name that needs no change has the first claim.
	rank := func(name string) int { return strings.Count(legal(name), "_") - strings.Count(name, "_") }
	own = slices.SortedFunc(slices.Values(own), func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(b, a)) })
	names := make(map[string]string, len(own))
	for _, original := range own {
		name := legal(original)
		isFree := func() bool { return !n.taken[folded(name)] && !n.reserved(name) && len(name) <= MaxNameBytes }
		if s.prefix != "" || !isFree() || n.belongsElsewhere(s, name) {
			name = s.label + "_" + name
		}
		if s.prefix != "" && n.belongsElsewhere(s, name) {
			name = s.label + "_" + xdg.Key(original)[:hashBytes] + "_" + legal(original)
		}
		for salt := ""; !isFree(); salt += "+" {
			name = withHash(name, MaxNameBytes, s.name, original, salt)
		}
		names[original], n.taken[folded(name)] = name, true
	}
	return names
}

// Methods are what passes the gate besides tools. The rules know each as PREFIX_METHOD, which no tool can be called.
const (
	ReadResource = "resources/read"
	Subscribe    = "resources/subscribe"
	GetPrompt    = "prompts/get"
	Complete     = "completion/complete"

	elicit    = "elicitation/create"
	sample    = "sampling/createMessage"
	listRoots = "roots/list"
)

func splitMethod(name string) (prefix, method string, ok bool) {
	if strings.Contains(name, "/") {
		for _, method := range []string{ReadResource, Subscribe, GetPrompt, Complete, elicit, sample, listRoots} {
			if prefix, ok := strings.CutSuffix(name, "_"+method); ok {
				return prefix, method, true
			}
		}
	}
	return "", "", false
}

// inputCapability names what a client must have declared to be sent a method, or "" if upstreams may not send that.
func inputCapability(method string) string {
	if method != elicit && method != sample && method != listRoots {
		return ""
	}
	capability, _, _ := strings.Cut(method, "/")
	return capability
}
