package egress

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Where a sandbox is given [Trust.Bundle] and [Trust.Users].
const (
	BundlePath = "/run/mcp-runtime/certificates.pem"
	UsersPath  = "/run/mcp-runtime/user-certificates.pem"
)

// bundleVariables tell OpenSSL, Go, uv, curl, git, Python, Node and cargo which authorities to trust.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO",
}

// systemBundles are where distributions keep theirs.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// BundleVariables returns the variables that make programs trust the authorities at path.
func BundleVariables(path string) map[string]string {
	variables := map[string]string{}
	for _, name := range bundleVariables {
		variables[name] = path
	}
	return variables
}

// UserHasAuthorities reports whether the user's tools are told to trust more than the system does.
func UserHasAuthorities() bool {
	return slices.ContainsFunc(bundleVariables, func(name string) bool { return os.Getenv(name) != "" })
}

// Trust is the authorities that the user trusts, and one of a sandbox's own that
// vouches for the gateway. Its key is only ever in memory. Nothing is made until it is needed.
type Trust struct {
	users     func() []byte
	roots     func() *x509.CertPool
	authority func() (*tls.Certificate, error)
	issued    sync.Map // host -> *tls.Certificate
}

// NewTrust returns a Trust for one sandbox. files hold further authorities of the user's.
func NewTrust(files []string) *Trust {
	t := &Trust{users: sync.OnceValue(func() []byte { return usersAuthorities(slices.Clone(files)) })}
	t.roots = sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(t.users())
		return pool
	})
	t.authority = sync.OnceValues(func() (*tls.Certificate, error) {
		return issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "mcp-runtime sandbox"},
			IsCA:    true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
	})
	return t
}

type authorities struct {
	versions string // of the files
	bundle   []byte
}

// lastAuthorities spares each further sandbox the reading, and a copy.
var lastAuthorities atomic.Pointer[authorities]

// usersAuthorities takes only certificates, since the same files can hold keys.
func usersAuthorities(files []string) (bundle []byte) {
	if i := slices.IndexFunc(systemBundles, func(file string) bool { _, err := os.Stat(file); return err == nil }); i >= 0 {
		files = append(files, systemBundles[i])
	}
	for _, name := range bundleVariables {
		if file := os.Getenv(name); !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	var versions string
	files = slices.DeleteFunc(files, func(file string) bool {
		var stat syscall.Stat_t
		err := syscall.Stat(file, &stat)
		versions += fmt.Sprintln(file, stat.Ino, stat.Size, stat.Ctim)
		return err != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG
	})
	if last := lastAuthorities.Load(); last != nil && last.versions == versions {
		return last.bundle
	}
	defer func() { lastAuthorities.Store(&authorities{versions, slices.Clip(bundle)}) }()
	for _, file := range files {
		data, _ := os.ReadFile(file) // the user's own tools report that
		bundle = slices.Grow(bundle, len(data)+1)
		// Cut, not decoded, which would add milliseconds to each start.
		const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
		for _, part := range bytes.Split(data, []byte(begin))[1:] {
			if body, _, ended := bytes.Cut(part, []byte(end)); ended && !bytes.ContainsRune(body, '-') {
				bundle = fmt.Appendf(bundle, "%s%s%s\n", begin, body, end)
			}
		}
	}
	return bundle
}

// Users returns the authorities that the user trusts, as PEM.
func (t *Trust) Users() []byte { return t.users() }

// Bundle returns all the authorities, as PEM.
func (t *Trust) Bundle() ([]byte, error) {
	authority, err := t.authority()
	if err != nil {
		return nil, err
	}
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw}), t.users()...), nil
}

func (t *Trust) certificate(host string) (*tls.Certificate, error) {
	if issued, ok := t.issued.Load(host); ok {
		return issued.(*tls.Certificate), nil
	}
	authority, err := t.authority()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mcp-runtime gateway"}, DNSNames: []string{host},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	} else if host == Localhost {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	issued, err := issue(template, authority)
	if err == nil {
		t.issued.Store(host, issued)
	}
	return issued, err
}

// issue signs template with authority, or with its own key if that is nil.
func issue(template *x509.Certificate, authority *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	raw, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, &key.PublicKey, authority.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(raw)
	return &tls.Certificate{Certificate: [][]byte{raw}, PrivateKey: key, Leaf: leaf}, err
}
