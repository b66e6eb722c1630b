package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"
)

const (
	dialPatience = 30 * time.Second
	// lookupPatience bounds a lookup that only checks, since a company proxy will resolve the name itself.
	lookupPatience = 2 * time.Second
)

// An AddressError means that a host is at an address that was not named.
type AddressError struct {
	Address Endpoint
	Class   Class
}

func (e *AddressError) Error() string {
	return fmt.Sprintf("it is at %s, a %s address", e.Address.Host, e.Class)
}

func (r Route) checkAddress(ip netip.Addr, port uint16) error {
	class, address := Classify(ip), NewEndpoint(ip.String(), port)
	if class == Public || r.Reaches != nil && r.Reaches(address, class) {
		return nil
	}
	return &AddressError{address, class}
}

// dialDirect checks each address as it connects to it, so a name that changes meanwhile gains nothing.
func (r Route) dialDirect(ctx context.Context, to Endpoint) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialPatience, Control: func(_, address string, _ syscall.RawConn) error {
		parsed, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return r.checkAddress(parsed.Addr(), to.Port)
	}}
	return dialer.DialContext(ctx, "tcp", to.String())
}

// proxyFor returns the company proxy for a scheme, or nil.
func (g *Gateway) proxyFor(scheme string, to Endpoint) (*url.URL, error) {
	proxy, err := g.options.Proxy(&http.Request{URL: &url.URL{Scheme: scheme, Host: to.String()}})
	if err != nil || proxy != nil && EndpointOf(proxy) == (Endpoint{}) {
		// The cause would quote the setting, which may hold a password.
		return nil, errors.New("HTTP_PROXY or HTTPS_PROXY is not an http:// or https:// URL")
	}
	return proxy, nil
}

// checkForProxy refuses what this machine knows to be private. Many behind a proxy can resolve nothing public.
func (r Route) checkForProxy(ctx context.Context, to Endpoint) error {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", to.Host)
	for _, ip := range addresses {
		if err := r.checkAddress(ip, to.Port); err != nil {
			return err
		}
	}
	return nil
}

// dial connects to an endpoint, through the company proxy if there is one.
func (g *Gateway) dial(ctx context.Context, route Route, to Endpoint) (net.Conn, error) {
	proxy, err := g.proxyFor("https", to)
	if err != nil {
		return nil, err
	} else if proxy == nil {
		return route.dialDirect(ctx, to)
	} else if err := route.checkForProxy(ctx, to); err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: dialPatience}).DialContext(ctx, "tcp", EndpointOf(proxy).String())
	if err != nil {
		return nil, fmt.Errorf("the proxy: %w", err)
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: g.options.Trust.roots()})
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(dialPatience))
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{}}
	if proxy.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+basicToken(proxy.User))
	}
	tunnel := &bufferedConn{conn, bufio.NewReader(conn)}
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(tunnel.reader, request) //nolint:bodyclose // the body is the tunnel
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the proxy: %w", err)
	}
	return tunnel, conn.SetDeadline(time.Time{})
}

func basicToken(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}
