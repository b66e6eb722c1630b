package egress

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func TestClassify(t *testing.T) {
	for class, addresses := range map[Class]string{
		Public:    "11.0.0.1 172.32.0.1 100.128.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::b00:1",
		Private:   "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 fd12::1 fec0::1 ff02::1 ::a00:1 2002:a00:1:: 2001::1 64:ff9b:1::1",
		Loopback:  "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1",
		LinkLocal: "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1%eth0 fd00:ec2::254 100.100.100.200 168.63.129.16 192.0.0.192",
	} {
		for address := range strings.FieldsSeq(addresses) {
			ip := netip.MustParseAddr(address)
			require.Equal(t, class, Classify(ip), address)
			require.Equal(t, class == Public, Route{}.checkAddress(ip, 80) == nil, address)
			require.NoError(t, Route{Reaches: func(Endpoint, Class) bool { return true }}.checkAddress(ip, 80))
		}
	}
}

func query(t testing.TB, name string) []byte {
	packed, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}).Pack()
	require.NoError(t, err)
	return packed
}

func TestStandInsLeadBackToTheirNames(t *testing.T) {
	n := &names{numbers: map[string]int{}}
	for name, want := range map[string]string{
		"Example.COM.": "example.com:443", "db.": "db:443", "app.localhost.": "localhost:443",
		"a.invalid.": "", "0x7f.1.": "", "2130706433.": "", "*.example.com.": "", "a b.example.": "", "-oProxy.example.": "",
	} {
		var reply dnsmessage.Message
		require.NoError(t, reply.Unpack(n.answer(query(t, name))))
		if want == "" {
			require.Equal(t, dnsmessage.RCodeNameError, reply.RCode, name)
			continue
		}
		ip := netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A)
		require.Equal(t, want, n.endpoint(netip.AddrPortFrom(ip, 443)).String())
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(query(f, "example.com."))
	f.Fuzz(func(t *testing.T, data []byte) {
		n := &names{numbers: map[string]int{}}
		n.answer(data)
		for _, name := range n.list {
			require.Empty(t, strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_."))
		}
	})
}

// A choppedReader returns its text in pieces of any size.
type choppedReader struct {
	io.Reader
	random *rand.Rand
}

func (r choppedReader) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:1+r.random.IntN(min(len(p), 12))])
}

func TestMaskFindsASecretHoweverItIsCut(t *testing.T) {
	const secret = "abacab1"
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text string
		for range random.IntN(8) {
			text += secret[:random.IntN(len(secret)+1)] + "x"[:random.IntN(2)]
		}
		response := &http.Response{Header: http.Header{"X": {text}}, Body: io.NopCloser(choppedReader{strings.NewReader(text), random})}
		mask(response, Secret{Value: "Bearer " + secret, Parts: []string{secret}})
		got, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, strings.ReplaceAll(text, secret, "*******"), string(got))
		require.Equal(t, string(got), response.Header.Get("X"))
	}
}

func TestSiteCoversOnlyItsFolder(t *testing.T) {
	site := &Site{URL: &url.URL{Scheme: "https", Host: "a.test", Path: "/npm/"}}
	for address, want := range map[string]bool{
		"https://a.test/npm": true, "https://A.test:443/npm/@s%2fp": true, "https://a.test/npm/p/": true,
		"http://a.test:443/npm/p": false, "https://b.test/npm/p": false, "https://a.test/npmx": false, "https://a.test/npm/../x": false,
		"https://a.test/npm/%2e%2e/x": false, "https://a.test/npm/%252e%252e/x": false, "https://a.test/npm/..;/x": false, `https://a.test/npm/..\x`: false,
	} {
		request, err := http.NewRequest(http.MethodGet, address, nil)
		require.NoError(t, err)
		require.Equal(t, want, site.covers(request), address)
	}
}

func TestKeysBesideAuthoritiesStayOutside(t *testing.T) {
	const certificate = "-----BEGIN CERTIFICATE-----\r\nQUJD\r\n-----END CERTIFICATE-----"
	const key = "\n-----BEGIN PRIVATE KEY-----\ndummykey\n-----END PRIVATE KEY-----\n"
	file := t.TempDir() + "/company.pem"
	require.NoError(t, os.WriteFile(file, []byte(key+certificate+key+"-----BEGIN CERTIFICATE-----"+key+"-----END CERTIFICATE-----"), 0o600))
	bundle := string(NewTrust([]string{file}).Users())
	require.Contains(t, bundle, certificate)
	require.NotContains(t, bundle, "dummykey")
}
