package egress

import (
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// NameServer is where a sandbox's /etc/resolv.conf must point.
	NameServer = "127.0.0.53"
	// Service is an address that stands for no name, for a [Route] that serves connections itself.
	Service = "198.18.0.1"

	// maxNames is how many different names one sandbox may look up.
	maxNames = 60_000
	// firstStandIn leaves room for Service.
	firstStandIn = 256
)

// names answers a sandbox's lookups with stand-in addresses, which say no more
// than which name was meant. No query leaves, so none can carry data out.
type names struct {
	mu      sync.Mutex // guards the rest
	numbers map[string]int
	list    []string
}

func (n *names) standIn(name string) (ip [4]byte, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.numbers[name]
	if !known {
		if len(n.list) >= maxNames {
			return ip, false
		}
		number = firstStandIn + len(n.list)
		n.numbers[name], n.list = number, append(n.list, name)
	}
	return [4]byte{198, 18, byte(number >> 8), byte(number)}, true
}

// endpoint says what a connection to address was meant to reach.
func (n *names) endpoint(address netip.AddrPort) Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	ip := address.Addr().Unmap()
	if raw := ip.AsSlice(); ip.Is4() && raw[0] == 198 && raw[1] == 18 {
		if i := int(raw[2])<<8 + int(raw[3]) - firstStandIn; i >= 0 && i < len(n.list) {
			return NewEndpoint(n.list[i], address.Port())
		}
	}
	return NewEndpoint(ip.String(), address.Port())
}

func (n *names) serve(conn net.PacketConn) {
	var query [1232]byte
	for {
		size, from, err := conn.ReadFrom(query[:])
		if err != nil {
			return
		}
		if reply := n.answer(query[:size]); reply != nil {
			_, _ = conn.WriteTo(reply, from) // the asker has gone
		}
	}
}

// answer returns nil for what is no query.
func (n *names) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true, Authoritative: true,
		Questions: []dnsmessage.Question{question},
	}
	name := strings.TrimSuffix(strings.ToLower(question.Name.String()), ".")
	switch top := name[strings.LastIndexByte(name, '.')+1:]; {
	case !IsHostName(name) || top == "invalid" || top == "arpa": // RFC 6761
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		ip, ok := [4]byte{127, 0, 0, 1}, true
		if top != Localhost {
			ip, ok = n.standIn(name)
		}
		if !ok {
			reply.RCode = dnsmessage.RCodeRefused
			break
		}
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 3600},
			Body:   &dnsmessage.AResource{A: ip},
		}}
	}
	packed, _ := reply.Pack() // nil for a name that cannot be written back
	return packed
}

// IsHostName reports whether name, in lower case, is safe to resolve, match and
// show. One that ends in a number is not: resolvers read 0x7f.1 as an address.
func IsHostName(name string) bool {
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || label[0] == '-' || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	top := labels[len(labels)-1]
	return len(name) <= 253 && strings.Trim(top, "0123456789") != "" && !strings.HasPrefix(top, "0x")
}
