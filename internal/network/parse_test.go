package network

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseLogin(t *testing.T) {
	for address, want := range map[string]login{
		"git@host.test:acme/app.git":     {user: "git", host: "host.test", path: "acme/app.git"},
		"alias:my app":                   {host: "alias", path: "my app"},
		"ssh://git@host.test:2222/~/app": {user: "git", host: "host.test", port: "2222", path: "~/app"},
	} {
		got, ok := parseLogin(address)
		require.True(t, ok, address)
		require.Equal(t, want, got)
	}
	for _, address := range []string{"-oProxyCommand=x:app", "ssh://$(x)/app", "`x`@host:app", "host:a';b'", "host:--help", "ext::sh -c x", "ftp://host/app", "/srv/app", "./a:b"} {
		_, ok := parseLogin(address)
		require.False(t, ok, address)
	}
}

func FuzzParseLogin(f *testing.F) {
	f.Add("git@host.test:acme/app.git")
	f.Add("ssh://git@[::1]:22/app")
	f.Fuzz(func(t *testing.T, address string) {
		if l, ok := parseLogin(address); ok {
			require.False(t, strings.HasPrefix(l.destination(), "-") || strings.ContainsAny(l.destination()+l.port+l.path, "'\"`$\\;|&<>()!%\n\x00"))
		}
	})
}

func FuzzSettingsKeepPasswordsOutside(f *testing.F) {
	f.Add("[global]\nindex-url = ", "\n  https://b.test/?a,direct")
	f.Add("\uFEFF[[index]]\r\nurl = \"", "\"\r\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2-password"
		text := before + "https://me:" + password + "@a.test/simple" + after
		parseLines(text)
		if !strings.Contains(before+after, password) {
			require.NotContains(t, withoutPasswords(text), password)
		}
	})
}

func TestWithoutPasswordsKeepsTheRest(t *testing.T) {
	require.Equal(t, "https://a.test/x,https://b.test/@scope/ direct",
		withoutPasswords("https://me:p@ss@a.test/x?token=1,https://b.test/@scope/ direct"))
}

func TestUsersIndexesAreRepeatedWithoutPasswords(t *testing.T) {
	for _, name := range append([]string{"XDG_CONFIG_HOME", "PIP_CONFIG_FILE"}, indexVariables...) {
		t.Setenv(name, "")
	}
	home := t.TempDir()
	for name, content := range map[string]string{
		"pip/pip.conf": "\uFEFF[global]\r\nindex-url = https://me:pw@pip.test/simple\r\nextra-index-url =\r\n\thttps://a.test\r\n\thttps://b.test\r\n",
		"uv/uv.toml":   "[[index]]\nurl = 'https://extra.test'\n[[index]]\ndefault = true\nurl = \"https://me:pw@uv.test/simple\" # ours\n",
	} {
		path := filepath.Join(home, ".config", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	files := map[string]string{}
	for _, mount := range readSettings(home).files() {
		files[mount.Path] = string(mount.Data)
	}
	require.Equal(t, "[global]\nindex-url = https://pip.test/simple\nextra-index-url = https://a.test https://b.test\n", files["/etc/pip.conf"])
	require.Equal(t, "[[index]]\nurl = \"https://extra.test\"\n[[index]]\nurl = \"https://uv.test/simple\"\ndefault = true\n", files["/etc/uv/uv.toml"])
}

func TestOnlyGitsOwnRequestsGetTheLogin(t *testing.T) {
	for request, want := range map[string]bool{
		"GET /acme/app.git/info/refs?service=git-upload-pack": true, "POST /acme/app/git-upload-pack": true,
		"POST /acme/app.git/git-receive-pack": false, "GET /acme/app.git/info/refs?service=git-receive-pack": false,
		"POST /acme/apple.git/git-upload-pack": false, "POST /acme/app.git/../b.git/git-upload-pack": false, "GET /acme/app/settings": false,
	} {
		method, target, _ := strings.Cut(request, " ")
		u, err := url.Parse(target)
		require.NoError(t, err)
		require.Equal(t, want, isGitRequest(&http.Request{Method: method, URL: u}, "/acme/app", false), request)
	}
}
