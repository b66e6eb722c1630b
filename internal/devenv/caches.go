package devenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/xdg"
)

// downloadCaches are shown copy-on-write: a build finds what the user has
// already fetched, and cannot plant anything that the host would later run.
var downloadCaches = []struct {
	location
	part string
}{
	{cargoHome, "registry"},
	{cargoHome, "git"},
	{location{"npm_config_cache", ".npm"}, "_cacache"},
	{pnpmHome, "store"},
	{location{usual: ".cache/pnpm"}, "."},
	{location{"COREPACK_HOME", ".cache/node/corepack"}, "."},
	{location{"YARN_CACHE_FOLDER", ".cache/yarn"}, "."},
	{location{"UV_CACHE_DIR", ".cache/uv"}, "."},
	{location{"PIP_CACHE_DIR", ".cache/pip"}, "."},
	{location{usual: ".m2"}, "repository"},
}

// shareCaches mounts the build cache, and returns where the download caches keep their changes.
func (e *Env) shareCaches() (layers string, err error) {
	if e.options.CacheKey == "" {
		return "", nil
	}
	base := filepath.Join(e.options.Dirs.Cache, "builds", e.options.CacheKey)
	if err := errors.Join(xdg.MakePrivate(e.options.Dirs.Cache), os.MkdirAll(base+"/home", 0o700)); err != nil {
		return "", err
	}
	base = realPath(base)
	e.add(container.Mount{Path: e.Home + "/.cache", Source: base + "/home", Writable: true})
	return e.claimLayers(base)
}

func (e *Env) addCaches() error {
	layers, err := e.shareCaches()
	if err != nil {
		return fmt.Errorf("make the build cache: %w", err)
	}

	goModules := location{"GOMODCACHE", "go/pkg/mod"}
	if gopath := filepath.SplitList(e.get("GOPATH")); len(gopath) > 0 && e.get("GOMODCACHE") == "" {
		e.set("GOMODCACHE", filepath.Join(gopath[0], "pkg/mod"))
	}
	e.addCache(e.locate(goModules), layers)
	for _, cache := range downloadCaches {
		e.addCache(filepath.Join(e.locate(cache.location), cache.part), layers)
	}
	e.addPackageSettings()
	return nil
}

// claimLayers returns the first set of upper layers that no running sandbox
// has, since two overlays cannot share one.
func (e *Env) claimLayers(base string) (dir string, err error) {
	for slot := 0; ; slot++ {
		dir = filepath.Join(base, "layers-"+strconv.Itoa(slot))
		if e.slot, err = xdg.TryLock(dir + ".lock"); !errors.Is(err, xdg.ErrLocked) {
			return dir, err
		}
	}
}

func (e *Env) addCache(path, layers string) {
	e.await(path, func() {
		real, ok := e.follow(path)
		layer := filepath.Join(layers, xdg.Key(real))
		if ok && !e.tooWide(real) && !e.holdsOwnFiles(real) && (layers == "" || os.MkdirAll(layer, 0o700) == nil) {
			e.add(container.Mount{Kind: container.Cache, Path: real, Source: real, Layer: layer, Optional: true})
		}
	})
}

// addPackageSettings keeps the user's choice of registries, by which caches
// are keyed, and none of the credentials that the same files hold.
func (e *Env) addPackageSettings() {
	// These would each wait for the network. An approved install turns the last two back.
	npmrc := "audit=false\nfund=false\nupdate-notifier=false\nprefer-offline=true\nfetch-retries=0\n"
	for line := range strings.Lines(strings.TrimPrefix(string(ReadSettings(e.Home+"/.npmrc")), "\uFEFF")) {
		key, _, _ := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); (key == "registry" || strings.HasSuffix(key, ":registry")) && !mayHoldPassword(line) {
			npmrc += strings.TrimSpace(line) + "\n"
		}
	}
	e.addFile(e.Home+"/.npmrc", npmrc)

	// Left alone, pnpm sees that the store is on another mount, starts a new one
	// in the workspace, and then disagrees with the host about node_modules.
	store := filepath.Join(e.locate(pnpmHome), "store")
	e.addFile(e.Home+"/.config/pnpm/rc", "store-dir="+store+"\n")
	e.addFile(e.Home+"/.config/pnpm/config.yaml", fmt.Sprintf("storeDir: %q\n", store))

	cargo := e.locate(cargoHome) + "/config.toml"
	if sources := tomlTables(ReadSettings(cargo), "[source"); sources != "" {
		e.addFile(cargo, sources)
	}
}

// ShowDownloadsOf changes mounts so that each download cache also holds what
// the sandboxes with another CacheKey have fetched so far.
func (e *Env) ShowDownloadsOf(cacheKey string, mounts []container.Mount) {
	const mostLayers = 16
	base := realPath(filepath.Join(e.options.Dirs.Cache, "builds", cacheKey))
	slots, _ := os.ReadDir(base) // none yet
	for i, mount := range mounts {
		var lower []string
		for _, slot := range slots {
			if mount.Kind != container.Cache || !slot.IsDir() || !strings.HasPrefix(slot.Name(), "layers-") {
				continue
			}
			upper := filepath.Join(base, slot.Name(), filepath.Base(mount.Layer), "upper")
			if fetched, _ := os.ReadDir(upper); len(fetched) > 0 && len(lower) < mostLayers {
				lower = append(lower, upper)
			}
		}
		if lower != nil {
			mounts[i] = container.Mount{Kind: container.Layered, Path: mount.Path, Lower: append(lower, mount.Source), Layer: mount.Layer, Writable: true, Optional: true}
		}
	}
}
