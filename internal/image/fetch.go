package image

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/hostfile"
)

const (
	settingsFile = "settings.json"
	// MaxLayerBytes bounds one unpacked layer. Images for machine learning have layers of about 10 GiB.
	MaxLayerBytes = 128 << 30
)

func platform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// Pull fetches what a registry has under reference now, with the user's Docker credentials.
func (s Store) Pull(ctx context.Context, reference string) (Image, error) {
	parsed, err := parse(reference)
	if err != nil {
		return Image{}, err
	}
	// The library checks a manifest against the digest that was asked for.
	found, err := remote.Get(parsed, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(platform()))
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w; check the name, and `docker login` if it is private", reference, err)
	}
	content, err := found.Image()
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", reference, err)
	}
	return s.add(reference, found.Digest, content)
}

// Import reads an OCI layout folder or a `docker save` archive. An empty name means the one that it carries.
func (s Store) Import(path, name string) (Image, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Image{}, err
	}
	open := openArchive
	if info.IsDir() {
		open = openLayout
	}
	content, digest, carried, err := open(path)
	if err != nil {
		return Image{}, fmt.Errorf("import %s: %w; give an OCI layout folder, or an uncompressed `docker save` archive of one image", path, err)
	}
	if name = cmp.Or(name, carried); name == "" {
		return Image{}, fmt.Errorf("%s carries no name; give one after the path", path)
	}
	return s.add(name, digest, content)
}

// openArchive names an image by its configuration's digest, as Docker does: the archive has no manifest of a registry's.
func openArchive(path string) (content v1.Image, digest v1.Hash, name string, err error) {
	opener := func() (io.ReadCloser, error) { return os.Open(path) }
	manifest, err := tarball.LoadManifest(opener)
	if err != nil {
		return nil, digest, "", err
	}
	if content, err = tarball.Image(opener, nil); err != nil {
		return nil, digest, "", err
	}
	if tags := manifest[0].RepoTags; len(tags) > 0 {
		name = tags[0]
	}
	digest, err = content.ConfigName()
	return content, digest, name, err
}

func openLayout(path string) (content v1.Image, digest v1.Hash, name string, err error) {
	index, err := layout.ImageIndexFromPath(path)
	const deepest = 4
	for depth := 0; err == nil && depth < deepest; depth++ {
		var chosen v1.Descriptor
		if chosen, err = onlyImage(index); err != nil {
			break
		}
		name = cmp.Or(name, chosen.Annotations["io.containerd.image.name"])
		if chosen.MediaType.IsIndex() {
			index, err = index.ImageIndex(chosen.Digest)
		} else if content, err = index.Image(chosen.Digest); err == nil {
			return content, chosen.Digest, name, verifyManifest(content, chosen.Digest)
		}
	}
	return nil, digest, "", cmp.Or(err, errors.New("its indexes are nested too deeply"))
}

func onlyImage(index v1.ImageIndex) (v1.Descriptor, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return v1.Descriptor{}, err
	}
	var fitting []v1.Descriptor
	for _, entry := range manifest.Manifests {
		if entry.Platform == nil || entry.Platform.Satisfies(platform()) {
			fitting = append(fitting, entry)
		}
	}
	if len(fitting) != 1 {
		return v1.Descriptor{}, fmt.Errorf("it has %d images for %s", len(fitting), platform())
	}
	return fitting[0], nil
}

// verifyManifest does for files what the library does only for a registry's answers.
func verifyManifest(content v1.Image, digest v1.Hash) error {
	manifest, err := content.Manifest()
	if err != nil {
		return err
	}
	for wanted, read := range map[v1.Hash]func() ([]byte, error){digest: content.RawManifest, manifest.Config.Digest: content.RawConfigFile} {
		data, err := read()
		if err != nil {
			return err
		}
		if got, _, _ := v1.SHA256(bytes.NewReader(data)); got != wanted {
			return fmt.Errorf("%s does not match its digest", wanted)
		}
	}
	return nil
}

func (s Store) add(reference string, digest v1.Hash, content v1.Image) (Image, error) {
	parsed, err := parse(reference)
	if err != nil {
		return Image{}, err
	}
	i := Image{Version: recordVersion, Name: reference, Digest: digest.String(), Added: time.Now().UTC()}
	holder := s.holder(parsed)
	earlier, _ := read(holder)
	if err := s.layers.Make(holder, i.Layer(), func(dir string) error { return s.unpack(content, dir) }); err != nil {
		return Image{}, fmt.Errorf("unpack %s: %w", reference, err)
	}
	data, err := json.Marshal(i)
	if err == nil {
		err = errors.Join(hostfile.Write(filepath.Join(holder, "image.json"), data), s.layers.Sync())
	}
	if err == nil && earlier.Digest != "" && earlier.Digest != i.Digest {
		err = s.layers.Release(holder, earlier.Layer())
	}
	return i, err
}

func (s Store) unpack(content v1.Image, dir string) error {
	config, err := content.ConfigFile()
	if err != nil {
		return err
	}
	if config.Architecture != "" && config.Architecture != runtime.GOARCH || config.OS != "" && config.OS != "linux" {
		return fmt.Errorf("it is for %.20s/%.20s, and this machine is %s", config.OS, config.Architecture, platform())
	}
	parts, err := content.Layers()
	if err != nil {
		return err
	}
	if len(parts) != len(config.RootFS.DiffIDs) || len(parts) == 0 {
		return fmt.Errorf("it has %d layers, and digests for %d", len(parts), len(config.RootFS.DiffIDs))
	}
	for n, part := range parts {
		meter := &meter{out: cmp.Or(s.Progress, io.Discard), label: fmt.Sprintf("layer %d of %d", n+1, len(parts)), shown: time.Now()}
		if err := unpackLayer(part, config.RootFS.DiffIDs[n], dir+"/files", meter); err != nil {
			return fmt.Errorf("%s: %w", meter.label, err)
		}
		meter.show("verified")
	}
	data, err := json.Marshal(Settings{Env: config.Config.Env, User: config.Config.User, WorkingDir: config.Config.WorkingDir})
	return errors.Join(err, os.WriteFile(filepath.Join(dir, settingsFile), data, 0o600))
}

func unpackLayer(part v1.Layer, digest v1.Hash, dir string, meter io.Writer) error {
	stream, err := part.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	hash := sha256.New()
	hashed := io.TeeReader(stream, io.MultiWriter(hash, meter))
	if err := (archive.Target{Style: archive.Image, MaxBytes: MaxLayerBytes}).UnpackAt(dir, archive.Tar(hashed)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(hashed, MaxLayerBytes)); err != nil { // the padding counts
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != digest.Hex {
		return fmt.Errorf("its content does not match its digest %s", digest)
	}
	return nil
}

// A meter counts a layer's bytes, and says so every other second.
type meter struct {
	out   io.Writer
	label string
	bytes int64
	shown time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	if m.bytes += int64(len(p)); time.Since(m.shown) > 2*time.Second {
		m.show("so far")
	}
	return len(p), nil
}

func (m *meter) show(state string) {
	m.shown = time.Now()
	fmt.Fprintf(m.out, "%s: %s %s\n", m.label, units.BytesSize(float64(m.bytes)), state)
}
