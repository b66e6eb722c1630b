package egress

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Localhost is the one name for every loopback address.
const Localhost = "localhost"

// An Endpoint is where a connection is meant to go.
type Endpoint struct {
	Host string // a name in lower case, an address, or [Localhost]
	Port uint16
}

// NewEndpoint spells host in the one way in which endpoints are compared.
func NewEndpoint(host string, port uint16) Endpoint {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip = ip.Unmap(); ip.IsLoopback() || ip.IsUnspecified() {
			return Endpoint{Localhost, port}
		}
		host = ip.String()
	}
	return Endpoint{host, port}
}

// ParseEndpoint reads host:port.
func ParseEndpoint(text string) (Endpoint, bool) {
	host, digits, _ := net.SplitHostPort(text)
	port, err := strconv.ParseUint(digits, 10, 16)
	return NewEndpoint(host, uint16(port)), err == nil && host != ""
}

// EndpointOf returns the endpoint of an HTTP or HTTPS URL. It is zero for any other.
func EndpointOf(u *url.URL) Endpoint {
	port := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if port != "" && u.Port() != "" {
		port = u.Port()
	}
	if to, ok := ParseEndpoint(net.JoinHostPort(u.Hostname(), port)); ok {
		return to
	}
	return Endpoint{}
}

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// IsAddress reports whether the host needs no resolving.
func (e Endpoint) IsAddress() bool {
	_, err := netip.ParseAddr(e.Host)
	return err == nil || e.Host == Localhost
}

// A Class says who can be at an address. Each is more dangerous to reach than the last.
type Class string

// The classes.
const (
	Public    Class = "public"
	Private   Class = "private"
	Loopback  Class = "loopback"
	LinkLocal Class = "link-local or metadata"
)

// specialRanges are IANA's special-purpose blocks that netip has no test for,
// and the addresses at which clouds hand out credentials. The first match holds.
var specialRanges = []struct {
	prefix string
	class  Class
}{
	{"100.100.100.200/32", LinkLocal}, {"168.63.129.16/32", LinkLocal}, {"192.0.0.0/24", LinkLocal},
	{"fd00:ec2::/32", LinkLocal}, {"fd20:ce::254/128", LinkLocal},
	{"0.0.0.0/8", Loopback},
	{"100.64.0.0/10", Private}, {"198.18.0.0/15", Private}, {"240.0.0.0/4", Private},
	{"192.0.2.0/24", Private}, {"198.51.100.0/24", Private}, {"203.0.113.0/24", Private},
	{"2001::/23", Private}, {"2001:db8::/32", Private},
}

// Classify says what kind of address ip is, looking through those that wrap an IPv4 one.
func Classify(ip netip.Addr) Class {
	ip = ip.Unmap().WithZone("")
	switch raw := ip.As16(); {
	case netip.MustParsePrefix("64:ff9b::/96").Contains(ip): // NAT64
		return Classify(netip.AddrFrom4([4]byte(raw[12:])))
	case netip.MustParsePrefix("2002::/16").Contains(ip): // 6to4
		return Classify(netip.AddrFrom4([4]byte(raw[2:6])))
	}
	for _, special := range specialRanges {
		if netip.MustParsePrefix(special.prefix).Contains(ip) {
			return special.class
		}
	}
	switch {
	case ip.IsLoopback() || ip.IsUnspecified():
		return Loopback
	case ip.IsLinkLocalUnicast():
		return LinkLocal
	case ip.IsPrivate() || !ip.IsGlobalUnicast() || ip.Is6() && !netip.MustParsePrefix("2000::/3").Contains(ip):
		return Private
	}
	return Public
}
