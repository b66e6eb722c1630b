package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// imageOf makes an image with a layer for each archive.
func imageOf(t *testing.T, settings v1.Config, archives ...[]byte) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: settings})
	require.NoError(t, err)
	for _, archive := range archives {
		layer := static.NewLayer(archive, types.OCIUncompressedLayer)
		if len(archive) < 16<<20 { // compressing more would cost more than the tests
			layer, err = tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, tarball.WithCompressionLevel(gzip.BestSpeed))
			require.NoError(t, err)
		}
		image, err = mutate.AppendLayers(image, layer)
		require.NoError(t, err)
	}
	return image
}

// Registry serves images on loopback, to those who have the Docker credentials that it gives the user.
func (f *fixture) Registry() (host string, push func(tag string, image v1.Image) (pinned string)) {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != "ada" || password != "dummy" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, req)
	}))
	f.t.Cleanup(server.Close)
	host = server.Listener.Addr().String()
	f.Write("~/.docker/config.json", `{"auths": {"`+host+`": {"auth": "`+base64.StdEncoding.EncodeToString([]byte("ada:dummy"))+`"}}}`)
	return host, func(tag string, image v1.Image) string {
		reference, err := name.ParseReference(host + "/" + tag)
		require.NoError(f.t, err)
		require.NoError(f.t, remote.Write(reference, image, remote.WithAuth(&authn.Basic{Username: "ada", Password: "dummy"})))
		digest, err := image.Digest()
		require.NoError(f.t, err)
		return reference.Context().Name() + "@" + digest.String()
	}
}

// fakeServer answers a language server's first questions from the files that it sees.
const fakeServer = `#!/usr/bin/perl
$| = 1;
while (<STDIN>) {
	next unless /^Content-Length: (\d+)/;
	my $length = $1;
	until (<STDIN> eq "\r\n") {}
	read STDIN, my $message, $length;
	next unless my ($id) = $message =~ /"id":(\d+)/;
	my $seen = join " ", split " ", qx(cat /etc/marker main.x; touch main.x 2>/dev/null && echo writable);
	my $result = $message =~ /"initialize"/ ? '{"capabilities":{"hoverProvider":true}}' : $message =~ /hover/ ? qq({"contents":"$seen"}) : "null";
	my $reply = qq({"jsonrpc":"2.0","id":$id,"result":$result});
	print "Content-Length: ", length $reply, "\r\n\r\n$reply";
}
`

const installPackage = `mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin && cd /tmp/p &&
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Ada <ada@example.com>\nDescription: greets\n' > DEBIAN/control &&
printf '#!/bin/sh\nchown 5:5 /usr/bin/greet\n' > DEBIAN/postinst && printf '#!/bin/sh\necho greetings\n' > usr/bin/greet &&
chmod 755 DEBIAN/postinst usr/bin/greet && dpkg-deb -b . ../greet.deb >&2 && cd - >&2 && apt-get install -y /tmp/greet.deb >&2 && greet`

func TestWorkInADebianImage(t *testing.T) {
	t.Parallel()
	debian, err := os.ReadFile(testtools.Installed(t, "debian", "bookworm") + "/root.tar")
	require.NoError(t, err)
	f := newFixture(t)
	host, push := f.Registry()
	settings := v1.Config{Env: []string{"PATH=/opt/bin:/usr/sbin:/usr/bin", "FROM_IMAGE=yes"}, WorkingDir: "/testbed", User: "ada"}
	task := tarOf(t, "testbed/main.x=bug\n", "testbed/dir/file=1", "opt/bin/x-server="+fakeServer, "root/.profile=export FROM_PROFILE=yes\n", "usr/bin/.wh.tac=",
		"etc/passwd=root:x:0:0::/root:/bin/bash\nada:x:1234:1234::/home/ada:/bin/bash\n")
	pinned := push("task:1", imageOf(t, settings, debian, task))

	pulled := f.CLI("image", "pull", pinned)
	require.Equal(t, pinned+"\n", pulled.Stdout, pulled.Stderr)
	assert.Regexp(t, `layer 2 of 2: .* verified`, pulled.Stderr)
	f.Configure("lsp: {x: {command: [x-server], extensions: [.x]}}")
	c := f.Serve("--harness")
	assert.Equal(t, "1234 /home/ada", c.Create(args{"image": pinned}).Out("echo $UID ~"))
	b := c.Create(args{"image": pinned, "user": "root"})
	assert.Equal(t, "0 /testbed yes yes 12", b.Out("test ! -e /usr/bin/tac && echo $UID $PWD $FROM_IMAGE $FROM_PROFILE $(cut -d. -f1 /etc/debian_version)"))
	assert.Equal(t, "greetings", b.Out(installPackage))
	b.Out("echo installed > /etc/marker; mv dir moved")
	b.Must("fs_edit", args{"path": "main.x", "old_text": "bug", "new_text": "fixed"})
	assert.Equal(t, "installed\n", *b.Must("fs_read", args{"path": "/etc/marker"}).Content)
	assert.Regexp(t, `installed fixed\s*$`, b.Must("lsp_hover", args{"path": "main.x", "line": 1, "column": 1}).Text)
	assert.Contains(t, *b.Must("session_diff", nil).Diff, "-bug\n+fixed\n")
	assert.Equal(t, "greetings fixed yes", b.Fork().Out("echo $(greet) $(cat main.x) $FROM_PROFILE"))
	assert.Equal(t, "bug", c.Create(args{"image": pinned}).Out("test ! -e /usr/bin/greet && cat main.x"))
	assert.Contains(t, f.Done("log", "--session", b.Name), pinned)
	c.Rejects("has no user", "sandbox_create", args{"image": pinned, "user": "nobody-here"})
	c.Rejects("cannot be the workspace", "sandbox_create", args{"image": pinned, "workdir": "/"})

	// An everyday session, whose workspace is the host's.
	f.Configure("sandbox: {image: '" + host + "/task:1', user: root}")
	assert.Equal(t, "yes", f.Done("exec", "--", "echo $FROM_IMAGE | tee made /etc/private"))
	assert.Equal(t, "yes\n", f.Read("made"))
	_, digest, _ := strings.Cut(pinned, "@")
	assert.Contains(t, f.Read("~/.config/mcp-runtime/lock.json"), digest)
	assert.Len(t, f.Stored("layers/v1/image-*"), 1, "it was unpacked once")
	f.Done("image", "rm", pinned)
	f.Done("image", "rm", host+"/task:1")
	assert.Equal(t, "greetings", b.Out("greet"), "sessions keep it")
}

func TestImagesAreVerifiedAndPinned(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host, push := f.Registry()
	// With no shell, and only what cat needs.
	var system []string
	for _, path := range append(strings.Fields(f.Host("ldd /bin/cat | grep -o '/[^ ]*'")), "/bin/cat") {
		system = append(system, path+"="+f.Read(path))
	}
	version := func(text string, more ...string) v1.Image {
		return imageOf(t, v1.Config{}, tarOf(t, system...), tarOf(t, append(more, "version="+text)...))
	}
	c := f.Serve("--harness")
	versionIn := func(image string) string {
		return c.Create(args{"image": image}).Must("bash_exec", args{"program": "cat", "args": []string{"/version"}}).Stdout
	}
	push("tiny:latest", version("one"))
	assert.Equal(t, "one", versionIn(host+"/tiny"))
	assert.Contains(t, c.Create(args{"image": host + "/tiny"}).Run("true").Shown, "bash_exec")
	push("tiny:latest", version("two"))
	assert.Equal(t, "one", versionIn(host+"/tiny"), "a tag keeps its first meaning")
	f.Done("image", "pull", host+"/tiny")
	assert.Equal(t, "two", versionIn(host+"/tiny"))

	outside := f.Root + "/outside"
	f.Write(outside+"/file", "untouched")
	tag, err := name.NewTag("saved:1")
	require.NoError(t, err)
	require.NoError(t, tarball.WriteToFile(f.Root+"/saved.tar", tag, version("saved", "link -> "+outside, "link/file=changed", "up -> ../../../../../../../../.."+outside, "up/.wh.file=")))
	f.Done("image", "import", "../saved.tar")
	assert.Equal(t, "saved", versionIn("saved:1"))
	assert.Equal(t, "untouched", f.Read(outside+"/file"))
	assert.Contains(t, f.CLI("image", "pull", push("climbs:1", version("", "../escape=1"))).Stderr, "leads outside")

	folder, err := layout.Write(f.Root+"/layout", empty.Index)
	require.NoError(t, err)
	require.NoError(t, folder.AppendImage(version("laid out")))
	f.Own(f.Root + "/layout")
	layers, _ := version("").Layers()
	digest, _ := layers[0].Digest()
	blob := filepath.Join(f.Root, "layout/blobs/sha256", digest.Hex)
	sound := f.Read(blob)
	f.Write(blob, string(tarOf(t, "other=content")))
	assert.Contains(t, f.CLI("image", "import", "../layout", "laid:1").Stderr, "does not match its digest")
	f.Write(blob, sound)
	f.Done("image", "import", "../layout", "laid:1")
	assert.Equal(t, "laid out", versionIn("laid:1"))
	assert.Regexp(t, `(?s)/tiny +sha256:.*laid:1.*saved:1`, f.Done("image", "list"))

	f.Write("~/.docker/config.json", "{}")
	assert.Contains(t, f.CLI("image", "pull", host+"/tiny").Stderr, "docker login")
}
